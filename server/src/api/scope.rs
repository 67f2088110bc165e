//! The id, the protocol and the account of the request that the current task serves, and what was left out of it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::memory::Account;

const MAX_LEFT_OUT: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const LLAMA_ROUTES: &str = "completion completions infill tokenize detokenize apply-template embedding embeddings \
    rerank reranking props slots lora-adapters";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Ollama,
    OpenAi,
    Anthropic,
    Llama,
    Cohere,
}

tokio::task_local! {
    static ID: String;
    static PROTOCOL: Protocol;
    static ACCOUNT: Arc<Account>;
    static LEFT_OUT: RefCell<BTreeSet<String>>;
}

impl Protocol {
    pub(super) fn of(path: &str) -> Self {
        match path.split('/').nth(1).unwrap_or_default() {
            "v1" if path.starts_with("/v1/messages") => Self::Anthropic,
            "v1" | "chat" | "models" | "responses" => Self::OpenAi,
            "v2" => Self::Cohere,
            first if LLAMA_ROUTES.split(' ').any(|route| route == first) => Self::Llama,
            _ => Self::Ollama,
        }
    }
}

/// Gives the result of `work`, and the names of what that left out of the request.
pub(super) async fn within<T>(
    id: String,
    protocol: Protocol,
    work: impl Future<Output = T>,
) -> (T, Vec<String>) {
    let work = LEFT_OUT
        .scope(RefCell::default(), async { (work.await, Vec::from_iter(LEFT_OUT.with(RefCell::take))) });
    ID.scope(id, PROTOCOL.scope(protocol, work)).await
}

/// Notes a field, a tool or a part that the answer is given without. The name may be the client's, and goes into a header.
pub(super) fn leave_out(name: &str) {
    let plain =
        |letter: char| if letter.is_ascii_alphanumeric() || "_-.".contains(letter) { letter } else { '_' };
    let name: String = name.chars().take(MAX_NAME_BYTES).map(plain).collect();
    let _ = LEFT_OUT.try_with(|names| {
        let mut names = names.borrow_mut();
        if names.len() < MAX_LEFT_OUT {
            names.insert(name);
        }
    });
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
