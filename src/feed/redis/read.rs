//! Reads a page of the stream, together with what proves that no entry was lost.

use redis::{InfoDict, Pipeline, Value};
use tokio::time::Instant;

use super::connection::{Connection, random};
use super::position::{EntryId, Extent, Fields, Position, field};
use super::pulse::{self, LastRead};
use super::{Entries, RedisFeed, message, millis};
use crate::error::BoxError;
use crate::feed::{Change, ChangeFeed, Member, Page};
use crate::sync::lock;

const PAGE_ENTRIES: u64 = 128;
/// A consumer group that nobody reads through. It is deleted with its stream, and its last delivered
/// id is a random number. That number tells this stream from any other that has had its key.
const NAME_GROUP: &str = "miss-guard-name";

/// What one transaction returned.
struct Reply {
    extent: Extent,
    entries: Entries,
    read: LastRead,
}

impl Reply {
    /// The entries after `from`, or a gap if any of them has been lost.
    fn page_after(&self, mut from: Position, key_kind: &str) -> Result<Page, BoxError> {
        let returned: u64 = self.entries.len() as u64;
        let expected: Option<u64> =
            self.extent.kept_after(&from).map(|kept| kept.min(PAGE_ENTRIES));
        if expected != Some(returned) {
            return Ok(Page::new(vec![Change::gap()], self.extent.end.to_string(), true));
        }
        if let Some((last_id, _)) = self.entries.last() {
            from.id = last_id.parse()?;
            from.count += returned;
        }
        let mut changes: Vec<Change> = Vec::with_capacity(self.entries.len());
        for (_, words) in &self.entries {
            changes.push(message::decode(words, key_kind).unwrap_or_else(Change::gap));
        }
        let caught_up: bool = from.count == self.extent.end.count;
        Ok(Page::new(changes, from.to_string(), caught_up))
    }
}

impl RedisFeed {
    pub(super) async fn page(&self, member: &Member, from: Option<&str>) -> Result<Page, BoxError> {
        // Another feed's position has no epoch here, and so reads as a gap.
        let from: Option<Position> = from.map(|from| from.parse().unwrap_or_default());
        let last: LastRead = {
            let mut last = lock(&self.last_read);
            last.waiting_since.get_or_insert_with(Instant::now);
            last.clone()
        };
        let mut reply: Reply = self.fetch(member, from.as_ref(), &last).await?;
        if last.shows_outage(&reply.read, &member.id, member.timeout) {
            // Paused instances and later users of a snapshot must learn of it too. A peer's `resync`
            // will not do, as this instance may have written to an old primary since.
            self.append(member, &[Change::gap()]).await?;
            // The next read is compared with the first of these two, so no second outage is missed.
            reply = Reply { read: reply.read, ..self.fetch(member, from.as_ref(), &last).await? };
        }
        *lock(&self.last_read) = reply.read.clone();

        match from {
            Some(from) => reply.page_after(from, &member.key_kind),
            None => Ok(Page::new(Vec::new(), reply.extent.end.to_string(), true)),
        }
    }

    /// Makes the stream first, if there is none.
    async fn fetch(
        &self,
        member: &Member,
        from: Option<&Position>,
        last: &LastRead,
    ) -> Result<Reply, BoxError> {
        let mut connection: Connection =
            self.connector.connection(&self.key(member, "stream")).await?;
        for _ in 0..2 {
            if let Some(reply) = self.transact(&mut connection, member, from, last).await? {
                return Ok(reply);
            }
            self.name_stream(member).await?;
        }
        Err("the stream is removed as soon as it is made".into())
    }

    /// Gives `None` if there is no stream, or it has no name yet.
    async fn transact(
        &self,
        connection: &mut Connection,
        member: &Member,
        from: Option<&Position>,
        last: &LastRead,
    ) -> Result<Option<Reply>, BoxError> {
        let stream: String = self.key(member, "stream");
        let pulse: String = self.key(member, "pulse");
        let new_pulse: String = format!("{}:{:x}", member.id, fastrand::u64(..));
        let life: u64 = millis(pulse::life(member.timeout));
        let mut prolonged: Option<Instant> = last.prolonged;

        let mut commands: Pipeline = redis::pipe();
        commands.atomic().ignore_errors();
        if last.should_prolong(member.timeout) {
            commands.cmd("PEXPIRE").arg(&pulse).arg(life).ignore();
            prolonged = Some(Instant::now());
        }
        // As a write, this also fails the read on a replica, and on a server that refuses appends.
        commands.cmd("SET").arg(&pulse).arg(&new_pulse).arg(&["NX", "GET", "PX"]).arg(life);
        commands.cmd("XINFO").arg("GROUPS").arg(&stream);
        commands.cmd("XINFO").arg("STREAM").arg(&stream);
        let after: String = from.map_or("+".into(), |from| format!("({}", from.id));
        commands.cmd("XRANGE").arg(&stream).arg(after).arg(&["+", "COUNT"]).arg(PAGE_ENTRIES);
        if connection.has_info {
            commands.cmd("INFO").arg("replication");
        }

        let replies: Vec<Value> = self.connector.query(connection, &commands).await?;
        let mut replies = replies.into_iter();
        let mut next = || replies.next().unwrap_or(Value::Nil).extract_error();
        let old_pulse: Option<String> = redis::from_redis_value(next()?)?;
        // An error here means that there is no stream.
        let Ok(groups) = next() else { return Ok(None) };
        let groups: Vec<Fields> = redis::from_redis_value(groups)?;
        let Some(name) = stream_name(&groups)? else { return Ok(None) };
        let fields: Fields = redis::from_redis_value(next()?)?;
        let entries: Entries = redis::from_redis_value(next()?)?;
        let info: Option<InfoDict> = next().map_or(Ok(None), redis::from_redis_value)?;
        let replication_id: Option<String> = info.and_then(|info| info.get("master_replid"));

        let epoch: String = match &replication_id {
            Some(replication_id) => format!("{name}@{replication_id}"),
            // Then only an unbroken connection shows that the server's history is unbroken.
            None => format!("{name}@{:x}", connection.id),
        };
        let pulse: Option<String> = Some(old_pulse.unwrap_or(new_pulse));
        Ok(Some(Reply {
            extent: Extent::new(epoch, &fields)?,
            entries,
            read: LastRead { pulse, replication_id, prolonged, waiting_since: None },
        }))
    }

    /// Of the instances that do this at once, the first succeeds.
    async fn name_stream(&self, member: &Member) -> Result<(), BoxError> {
        let bits: u128 = random()?;
        let name: String =
            EntryId { millis: (bits >> 65) as u64, sequence: bits as u64 >> 1 }.to_string();
        let mut commands: Pipeline = redis::pipe();
        commands.ignore_errors().cmd("XGROUP").arg("CREATE").arg(self.key(member, "stream"));
        commands.arg(&[NAME_GROUP, &name, "MKSTREAM"]);
        match self.query(member, &commands).await? {
            (Value::ServerError(error),) if error.code() != "BUSYGROUP" => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn stream_name(groups: &[Fields]) -> Result<Option<String>, BoxError> {
    for group in groups {
        if field::<String>(group, "name").is_ok_and(|name| name == NAME_GROUP) {
            return field(group, "last-delivered-id").map(Some);
        }
    }
    Ok(None)
}
