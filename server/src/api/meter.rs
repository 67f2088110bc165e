//! Gives each request its account of memory, and charges that for what no route does: uploads and unsent replies.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;

use super::client::Client;
use super::memory::Account;
use super::tap::tapped;
use super::{Reply, Shared, lanes, scope};

/// An upload has a thread, a place in the queue and open files. This charge keeps the count of those low, and lets a
/// new upload take the place of a stalled one.
const UPLOAD_BYTES: usize = 5 << 20;
/// The count of connections bounds the pieces of replies that are shorter.
const MIN_CHARGED_BYTES: usize = 64 << 10;

pub(super) async fn meter(State(server): Shared, request: Request, next: Next) -> Response {
    let account = server.memory.open(request.extensions().get::<Arc<Client>>().cloned());
    let mut handling = pin!(scope::charging(Arc::clone(&account), next.run(request)));
    let response = poll_fn(|context| lanes::aside(account.size(), || handling.as_mut().poll(context))).await;
    response.map(|body| {
        tapped(body, move |bytes| {
            if bytes.len() < MIN_CHARGED_BYTES {
                return bytes;
            }
            account.overdraw(bytes.len());
            Bytes::from_owner(Unsent { bytes, account: Arc::clone(&account) })
        })
    })
}

pub(super) async fn meter_upload(request: Request, next: Next) -> Reply {
    if request.method() == Method::POST {
        scope::account().charge(UPLOAD_BYTES)?;
    }
    Ok(next.run(request).await)
}

/// A piece of a reply, which the connection drops when it has sent all of it.
struct Unsent {
    bytes: Bytes,
    account: Arc<Account>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.account.release(self.bytes.len());
    }
}
