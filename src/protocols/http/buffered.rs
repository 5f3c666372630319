//! Reads the start of a body, and gives all of it back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};

/// A body that is always ready with empty frames must not hold the thread.
const FRAMES_PER_POLL: usize = 256;

pub(crate) struct Buffered<B: Body> {
    data: BytesMut,
    /// What stopped the reading: trailers, an error, or data that would pass the cap.
    stop: Option<Result<Frame<Bytes>, B::Error>>,
    rest: Option<Pin<Box<B>>>,
    /// hyper turns an exact size into `content-length`, which reading must not add to a message.
    sized: bool,
}

// Only `rest` is ever pinned, and that is boxed.
impl<B: Body> Unpin for Buffered<B> {}

impl<B: Body<Data = Bytes>> Buffered<B> {
    pub(crate) fn new(body: B) -> Self {
        Self {
            data: BytesMut::new(),
            stop: None,
            sized: body.size_hint().exact().is_some(),
            rest: (!body.is_end_stream()).then(|| Box::pin(body)),
        }
    }

    /// Reads until the body ends, or has something other than `cap` bytes of data.
    pub(crate) fn poll_fill(&mut self, cap: usize, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_fill_while(cap, |_| true, cx)
    }

    /// As [`poll_fill`](Self::poll_fill), but stops as soon as the data so far is not `wanted`.
    pub(crate) fn poll_fill_while(
        &mut self,
        cap: usize,
        wanted: impl Fn(&[u8]) -> bool,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        for _ in 0..FRAMES_PER_POLL {
            if self.stop.is_some() || !wanted(&self.data) {
                return Poll::Ready(());
            }
            let Some(rest) = &mut self.rest else { return Poll::Ready(()) };
            let Some(frame) = ready!(rest.as_mut().poll_frame(cx)) else {
                self.rest = None;
                return Poll::Ready(());
            };
            match frame.as_ref().ok().and_then(Frame::data_ref) {
                Some(data) if self.data.len() + data.len() <= cap => {
                    self.data.extend_from_slice(data)
                }
                _ => self.stop = Some(frame),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// The data, if that was the whole body.
    pub(crate) fn whole(&self) -> Option<&[u8]> {
        (self.rest.is_none() && self.stop.is_none()).then_some(&self.data)
    }

    /// Whether the body's source has nothing more to give.
    pub(super) fn is_exhausted(&self) -> bool {
        self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    pub(crate) fn stop(&self) -> Option<&Frame<Bytes>> {
        self.stop.as_ref()?.as_ref().ok()
    }
}

impl<B: Body<Data = Bytes>> Body for Buffered<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(self.data.split().freeze()))));
        }
        if let Some(stop) = self.stop.take() {
            return Poll::Ready(Some(stop));
        }
        match &mut self.rest {
            Some(rest) => rest.as_mut().poll_frame(cx),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty() && self.stop.is_none() && self.is_exhausted()
    }

    fn size_hint(&self) -> SizeHint {
        let held =
            (self.data.len() + self.stop().and_then(Frame::data_ref).map_or(0, Bytes::len)) as u64;
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), |rest| rest.size_hint());
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(held));
        if self.sized
            && let Some(upper) = rest.upper()
        {
            hint.set_upper(upper.saturating_add(held));
        }
        hint
    }
}
