//! A body whose bytes pass through a function, and whose length stays known.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};

/// `tap` is dropped at the end of the body, so what it owns lasts just as long.
pub(super) fn tapped(body: Body, tap: impl FnMut(Bytes) -> Bytes + Send + Unpin + 'static) -> Body {
    let tap = (!body.is_end_stream()).then_some(tap);
    Body::new(Tapped { body, tap })
}

struct Tapped<F> {
    body: Body,
    tap: Option<F>,
}

impl<F: FnMut(Bytes) -> Bytes + Unpin> HttpBody for Tapped<F> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(match (frame, &mut self.tap) {
            (Some(Ok(frame)), Some(tap)) => Some(Ok(frame.map_data(tap))),
            (last, tap) => {
                *tap = None;
                last
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
