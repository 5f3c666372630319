//! Reads a page of the stream, together with what proves that it is whole.

use redis::{InfoDict, Value};
use tokio::time::Instant;

use super::connection::{on_primary, random};
use super::position::{EntryId, Extent, Fields, Position, field};
use super::pulse::{self, LastRead};
use super::{Entries, RedisFeed, message, millis};
use crate::error::BoxError;
use crate::feed::{Change, ChangeFeed, Member, Page};
use crate::sync::lock;

const PAGE_ENTRIES: u64 = 128;
/// A consumer group that nobody reads through. It dies with its stream, and its last delivered id
/// is a random number, which so names this stream among all that have had its key.
const NAME_GROUP: &str = "miss-guard-name";
/// The group with which release 0.1 marked a stream.
const RELEASE_0_1_GROUP: &str = "miss-guard";

/// What one transaction returned.
struct Reply {
    extent: Extent,
    entries: Entries,
    marked_by_release_0_1: bool,
    read: LastRead,
}

impl RedisFeed {
    pub(super) async fn page(&self, member: &Member, from: Option<&str>) -> Result<Page, BoxError> {
        // Another feed's position has no epoch here, and so reads as a gap.
        let mut from = from.map(|from| from.parse::<Position>().unwrap_or_default());
        let last = {
            let mut last = lock(&self.last_read);
            last.waiting_since.get_or_insert_with(Instant::now);
            last.clone()
        };
        let mut reply = self.fetch(member, from.as_ref(), &last).await?;
        if last.shows_outage(&reply.read, &member.id, member.timeout) {
            // Paused instances and later users of a snapshot must learn of it too. A peer's `resync`
            // will not do, as this instance may have written to an old primary since.
            self.append(member, &[Change::gap()]).await?;
            // The next read is compared with the first of these, so no second outage slips by.
            reply = Reply { read: reply.read, ..self.fetch(member, from.as_ref(), &last).await? };
        }
        *lock(&self.last_read) = reply.read.clone();

        let end = reply.extent.end.to_string();
        let Some(from) = &mut from else { return Ok(Page::new(Vec::new(), end, true)) };
        if self.is_current_in_release_0_1(member, from, &reply).await? {
            from.epoch.clone_from(&reply.extent.end.epoch);
        }
        let returned = reply.entries.len() as u64;
        if reply.extent.kept_after(from).is_none_or(|kept| kept.min(PAGE_ENTRIES) != returned) {
            return Ok(Page::new(vec![Change::gap()], end, true));
        }
        if let Some((id, _)) = reply.entries.last() {
            (from.id, from.count) = (id.parse()?, from.count + returned);
        }
        let decode = |(_, words): &(_, Vec<_>)| {
            message::decode(words, &member.key_kind).unwrap_or_else(Change::gap)
        };
        let caught_up = from.count == reply.extent.end.count;
        Ok(Page::new(reply.entries.iter().map(decode).collect(), from.to_string(), caught_up))
    }

    async fn fetch(
        &self,
        member: &Member,
        from: Option<&Position>,
        last: &LastRead,
    ) -> Result<Reply, BoxError> {
        let (stream, pulse) = (self.key(member, "stream"), self.key(member, "pulse"));
        let mut connection = self.connector.connection(&stream).await?;
        let new_pulse = format!("{}:{:x}", member.id, fastrand::u64(..));
        let life = millis(pulse::life(member.timeout));
        let prolong = last.should_prolong(member.timeout);

        let mut commands = redis::pipe();
        commands.atomic().ignore_errors();
        if prolong {
            commands.cmd("PEXPIRE").arg(&pulse).arg(life).ignore();
        }
        // As a write, this also fails the read on a replica, and on a server that refuses appends.
        commands.cmd("SET").arg(&pulse).arg(&new_pulse).arg(&["NX", "GET", "PX"]).arg(life);
        commands.cmd("XINFO").arg("GROUPS").arg(&stream).cmd("XINFO").arg("STREAM").arg(&stream);
        let after = from.map_or("+".into(), |from| format!("({}", from.id));
        commands.cmd("XRANGE").arg(&stream).arg(after).arg(&["+", "COUNT"]).arg(PAGE_ENTRIES);
        if connection.has_info {
            commands.cmd("INFO").arg("replication");
        }

        for _ in 0..2 {
            let prolonged = if prolong { Some(Instant::now()) } else { last.prolonged };
            let replies: Vec<Value> = self.connector.query(&mut connection, &commands).await?;
            let mut replies = replies.into_iter();
            let mut next = || replies.next().unwrap_or(Value::Nil).extract_error();
            let old_pulse: Option<String> = redis::from_redis_value(next()?)?;
            // An error here means that there is no stream.
            let groups: Vec<Fields> = next().map_or(Ok(Vec::new()), redis::from_redis_value)?;
            let group = |name| {
                groups.iter().find(|group| field::<String>(group, "name").is_ok_and(|n| n == name))
            };
            let Some(named) = group(NAME_GROUP) else {
                self.name_stream(member).await?;
                continue;
            };
            let fields = redis::from_redis_value(next()?)?;
            let entries = redis::from_redis_value(next()?)?;
            let info: Option<InfoDict> = next().map_or(Ok(None), redis::from_redis_value)?;
            let replication_id = info.and_then(|info| info.get::<String>("master_replid"));

            // Without a replication id, only an unbroken connection shows an unbroken history.
            let history = replication_id.clone().unwrap_or_else(|| format!("{:x}", connection.id));
            let epoch = format!("{}@{history}", field::<String>(named, "last-delivered-id")?);
            let pulse = Some(old_pulse.unwrap_or(new_pulse));
            return Ok(Reply {
                extent: Extent::new(epoch, &fields)?,
                entries,
                marked_by_release_0_1: group(RELEASE_0_1_GROUP).is_some(),
                read: LastRead { pulse, replication_id, prolonged, waiting_since: None },
            });
        }
        Err("the stream is removed as soon as it is made".into())
    }

    /// Of the instances that do this at once, the first succeeds.
    async fn name_stream(&self, member: &Member) -> Result<(), BoxError> {
        let bits = random()?;
        let name = EntryId((bits >> 65) as u64, bits as u64 >> 1).to_string();
        let mut commands = redis::pipe();
        commands.ignore_errors().cmd("XGROUP").arg("CREATE").arg(self.key(member, "stream"));
        commands.arg(&[NAME_GROUP, &name, "MKSTREAM"]);
        match self.query(member, &commands).await? {
            (Value::ServerError(error),) if error.code() != "BUSYGROUP" => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Release 0.1 kept its epoch in a hash, beside the replication id that it was good for.
    async fn is_current_in_release_0_1(
        &self,
        member: &Member,
        from: &Position,
        reply: &Reply,
    ) -> Result<bool, BoxError> {
        if from.epoch.contains('@') || !reply.marked_by_release_0_1 {
            return Ok(false);
        }
        let mut commands = on_primary(&self.key(member, "stream"));
        commands.cmd("HMGET").arg(self.key(member, "state")).arg(&["epoch", "history"]);
        let ([epoch, history],): ([Option<String>; 2],) = self.query(member, &commands).await?;
        Ok(epoch.as_ref() == Some(&from.epoch) && history == reply.read.replication_id)
    }
}
