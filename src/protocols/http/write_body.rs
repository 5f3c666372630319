//! The body of a write's response, which is still being made. The write ends when it does.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body::{Body, Frame, SizeHint};

use super::buffered::Buffered;
use crate::lookup::OpenWrite;
use crate::sync::lock;

type Polled<B> = Option<Result<Frame<Bytes>, <B as Body>::Error>>;

pub(super) struct WriteBody<B: Body> {
    body: Buffered<B>,
    write: Option<OpenWrite>,
    /// Of a declared `Content-Length`. For the client, the response ends with the last of these.
    bytes_left: Option<u64>,
    /// The last frame is held back until the write is announced. The lock keeps the body `Sync`.
    ending: Option<(Mutex<BoxFuture<'static, ()>>, Polled<B>)>,
}

// Nothing in it is pinned.
impl<B: Body> Unpin for WriteBody<B> {}

impl<B: Body> WriteBody<B> {
    pub(super) fn new(body: Buffered<B>, len: Option<u64>, write: OpenWrite) -> Self {
        Self { body, write: Some(write), bytes_left: len, ending: None }
    }
}

impl<B: Body<Data = Bytes>> Body for WriteBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled<B>> {
        if self.ending.is_none() {
            let polled: Polled<B> = ready!(Pin::new(&mut self.body).poll_frame(cx));
            let data: Option<&Bytes> = match &polled {
                Some(Ok(frame)) => frame.data_ref(),
                _ => None,
            };
            let is_over: bool = data.is_none() || self.body.is_end_stream();
            let len: u64 = data.map_or(0, Bytes::len) as u64;
            self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(len));
            let looks_over: bool = is_over || self.bytes_left.take_if(|left| *left == 0).is_some();
            if let Some(Err(_)) = polled {
                // Dropped while open, as a write that may still commit.
                self.write = None;
            }
            if !looks_over {
                return Poll::Ready(polled);
            }
            let Some(OpenWrite(announce)) = &mut self.write else { return Poll::Ready(polled) };
            self.ending = Some((Mutex::new(announce(is_over)), polled));
            if is_over {
                self.write = None;
            }
        }
        if let Some((announcement, _)) = &self.ending {
            ready!(lock(announcement).poll_unpin(cx));
        }
        Poll::Ready(self.ending.take().and_then(|(_, polled)| polled))
    }

    fn is_end_stream(&self) -> bool {
        self.write.is_none() && self.ending.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.ending.is_some() { SizeHint::new() } else { self.body.size_hint() }
    }
}
