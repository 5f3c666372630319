//! Appends to the stream, and keeps it within its size.
//!
//! Redis trims by count or by id, and not by size. So writers count the bytes of the newest
//! *segment* of the stream. When that is full, they remove all that came before it, and begin another.

use redis::Pipeline;

use super::{RedisFeed, message};
use crate::error::BoxError;
use crate::feed::{Change, Member};

/// About what Redis needs for a field's name or value besides its text.
const WORD_OVERHEAD: usize = 4;
/// The stream holds at most two segments. The third share is left for Redis's allocator.
const SEGMENTS_IN_MAX_BYTES: u64 = 3;

impl RedisFeed {
    pub(super) async fn append_and_trim(
        &self,
        member: &Member,
        changes: &[Change],
    ) -> Result<(), BoxError> {
        let stream: String = self.key(member, "stream");
        let segment: String = self.key(member, "segment");
        let mut commands: Pipeline = redis::pipe();
        let mut bytes: usize = 0;
        for change in changes {
            let words: Vec<Vec<u8>> = message::encode(change, &member.key_kind);
            bytes += words.iter().map(|word| word.len() + WORD_OVERHEAD).sum::<usize>();
            commands.cmd("XADD").arg(&stream).arg(&["MAXLEN", "~"]).arg(self.max_len);
            commands.arg("*").arg(words);
        }
        // In this order, so that a full count never comes with the start of the next segment.
        commands.hget(&segment, "start").hincr(&segment, "bytes", bytes);
        let mut replies: Vec<Option<String>> = self.query(member, &commands).await?;
        let segment_bytes: u64 = replies.pop().flatten().ok_or("no count")?.parse()?;
        let segment_start: Option<String> = replies.pop().flatten();

        if segment_bytes >= self.max_bytes / SEGMENTS_IN_MAX_BYTES
            && let Some(last_id) = replies.pop().flatten()
        {
            let oldest_kept: &str = segment_start.as_deref().unwrap_or("0");
            let mut commands: Pipeline = redis::pipe();
            commands.cmd("XTRIM").arg(&stream).arg("MINID").arg(oldest_kept);
            commands.cmd("HSET").arg(&segment).arg(&["bytes", "0", "start", &last_id]);
            self.query::<()>(member, &commands).await?;
        }
        Ok(())
    }
}
