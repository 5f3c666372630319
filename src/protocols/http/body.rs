use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::buffered::Buffered;
use super::write_body::WriteBody;
use crate::lookup::OpenWrite;

pin_project! {
    /// The body of the inner service's response, or of one that a guard made.
    pub struct ResponseBody<B: Body> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProj]
    enum Kind<B: Body> {
        Inner { #[pin] body: B },
        Buffered { body: Box<Buffered<B>> },
        Writing { body: Box<WriteBody<B>> },
        Made { data: Bytes },
    }
}

impl<B: Body<Data = Bytes>> ResponseBody<B> {
    pub(crate) fn inner(body: B) -> Self {
        Self { kind: Kind::Inner { body } }
    }

    pub(crate) fn made(data: Bytes) -> Self {
        Self { kind: Kind::Made { data } }
    }

    /// Switches to a form whose start can be read. `None` for a made body.
    pub(crate) fn buffered(&mut self) -> Option<&mut Buffered<B>> {
        self.kind = match mem::take(self).kind {
            Kind::Inner { body } => Kind::Buffered { body: Box::new(Buffered::new(body)) },
            kind => kind,
        };
        if let Kind::Buffered { body } = &mut self.kind { Some(body) } else { None }
    }

    /// Most bodies are whole already, and then the write needs no second announcement.
    pub(super) fn end_write_with_it(
        &mut self,
        len: Option<u64>,
        write: impl FnOnce() -> OpenWrite,
    ) {
        let is_whole = |body: &mut Buffered<B>| {
            body.poll_fill(0, &mut Context::from_waker(Waker::noop())).is_ready()
                && body.is_exhausted()
        };
        if !self.is_end_stream()
            && !self.buffered().is_none_or(is_whole)
            && let Kind::Buffered { body } = mem::take(self).kind
        {
            self.kind = Kind::Writing { body: Box::new(WriteBody::new(*body, len, write())) };
        }
    }

    /// The trailers, if reading the start of the body came to them.
    #[cfg(feature = "tonic")]
    pub(crate) fn trailers(&self) -> Option<&http::HeaderMap> {
        if let Kind::Buffered { body } = &self.kind { body.stop()?.trailers_ref() } else { None }
    }
}

/// An empty body.
impl<B: Body> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { kind: Kind::Made { data: Bytes::new() } }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project().kind.project() {
            KindProj::Inner { body } => body.poll_frame(cx),
            KindProj::Buffered { body } => Pin::new(&mut **body).poll_frame(cx),
            KindProj::Writing { body } => Pin::new(&mut **body).poll_frame(cx),
            KindProj::Made { data } => {
                Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(mem::take(data)))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Inner { body } => body.is_end_stream(),
            Kind::Buffered { body } => body.is_end_stream(),
            Kind::Writing { body } => body.is_end_stream(),
            Kind::Made { data } => data.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Inner { body } => body.size_hint(),
            Kind::Buffered { body } => body.size_hint(),
            Kind::Writing { body } => body.size_hint(),
            Kind::Made { data } => SizeHint::with_exact(data.len() as u64),
        }
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
