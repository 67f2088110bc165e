//! The id, the protocol and the account of the request that the current task serves.

use std::sync::Arc;

use super::memory::Account;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Ollama,
    OpenAi,
    Anthropic,
}

tokio::task_local! {
    static ID: String;
    static PROTOCOL: Protocol;
    static ACCOUNT: Arc<Account>;
}

impl Protocol {
    pub(super) fn of(path: &str) -> Self {
        match path.strip_prefix("/v1/") {
            Some(rest) if rest.starts_with("messages") => Self::Anthropic,
            Some(_) => Self::OpenAi,
            None => Self::Ollama,
        }
    }
}

pub(super) async fn within<T>(id: String, protocol: Protocol, work: impl Future<Output = T>) -> T {
    ID.scope(id, PROTOCOL.scope(protocol, work)).await
}

pub(super) async fn charging<T>(account: Arc<Account>, work: impl Future<Output = T>) -> T {
    ACCOUNT.scope(account, work).await
}

/// Only a route's own task may ask, and the router gives each of those an account.
pub(super) fn account() -> Arc<Account> {
    ACCOUNT.get()
}

pub(super) fn request_id() -> String {
    ID.try_get().unwrap_or_default()
}

pub(super) fn protocol() -> Protocol {
    PROTOCOL.try_get().unwrap_or(Protocol::Ollama)
}
