//! Retries transient failures, with exponential backoff.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Response;

/// This many attempts in a row may fail without getting further than any before them.
const MAX_ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);

pub(super) enum Attempt<T> {
    Final(T),
    /// The `outcome` stands only if no attempt is left. Reaching a new offset starts the count again.
    Transient {
        outcome: T,
        offset: u64,
    },
}

pub(super) fn with_backoff<T>(mut attempt: impl FnMut() -> Attempt<T>) -> T {
    let mut failures = 0;
    let mut furthest = 0;
    loop {
        match attempt() {
            Attempt::Final(outcome) => return outcome,
            Attempt::Transient { outcome, offset } => {
                failures = if offset > furthest { 1 } else { failures + 1 };
                furthest = furthest.max(offset);
                if failures == MAX_ATTEMPTS {
                    return outcome;
                }
            }
        }
        std::thread::sleep(FIRST_BACKOFF * (1 << (failures - 1)));
    }
}

/// Sends a request that has nothing to resume.
pub(super) fn request(send: impl Fn() -> Result<Response, String>) -> Result<Response, String> {
    with_backoff(|| match send() {
        Ok(response) if !is_transient(response.status()) => Attempt::Final(Ok(response)),
        outcome => Attempt::Transient { outcome, offset: 0 },
    })
}

pub(super) fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}
