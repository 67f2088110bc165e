//! Retries transient failures, after as long as the server asks or else with exponential backoff.

use std::time::{Duration, Instant, SystemTime};

use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::RETRY_AFTER;

use super::remote::refusal;
use super::{Progress, Report, StoreError};

/// This many attempts in a row may fail without getting further than any before them.
const MAX_ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// Hugging Face counts requests over five minutes.
const MAX_WAIT: Duration = Duration::from_secs(330);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Why an attempt failed.
pub(super) enum Failure {
    /// Reaching a new `offset` starts the count of attempts again.
    Transient {
        cause: String,
        wait: Option<Duration>,
        offset: u64,
    },
    Permanent(String),
    /// A token might help.
    Denied(String),
    Stopped(StoreError),
}

impl Failure {
    pub(super) fn transient(cause: String) -> Self {
        Self::Transient { cause, wait: None, offset: 0 }
    }

    /// For a response that is no success.
    pub(super) fn of(response: &Response) -> Self {
        match response.status() {
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Self::Transient { cause: refusal(response), wait: asked_wait(response), offset: 0 }
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Self::Denied(refusal(response)),
            _ => Self::Permanent(refusal(response)),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Stopped(error)
    }
}

/// `what` names the download in an error.
pub(super) fn with_backoff<T>(
    what: &str,
    report: Report<'_>,
    mut attempt: impl FnMut(Report<'_>) -> Result<T, Failure>,
) -> Result<T, StoreError> {
    let failed = |cause| StoreError::Download { what: what.into(), cause };
    let (mut failures, mut furthest) = (0, 0);
    loop {
        let (cause, wait, offset) = match attempt(report) {
            Ok(done) => return Ok(done),
            Err(Failure::Transient { cause, wait, offset }) => (cause, wait, offset),
            Err(Failure::Permanent(cause)) => return Err(failed(cause)),
            Err(Failure::Denied(cause)) => return Err(StoreError::Denied { what: what.into(), cause }),
            Err(Failure::Stopped(error)) => return Err(error),
        };
        failures = if offset > furthest { 1 } else { failures + 1 };
        furthest = furthest.max(offset);
        let backoff = FIRST_BACKOFF * (1 << (failures - 1));
        match wait {
            Some(wait) if wait > MAX_WAIT => {
                return Err(failed(format!(
                    "{cause}; it asks for a wait of {} s, so try again then",
                    wait.as_secs()
                )));
            }
            _ if failures == MAX_ATTEMPTS => return Err(failed(cause)),
            Some(wait) => pause(wait.max(backoff), report)?,
            None => std::thread::sleep(backoff),
        }
    }
}

/// It reports as it waits, so that a client that has hung up is noticed.
fn pause(wait: Duration, report: Report<'_>) -> Result<(), StoreError> {
    let end = Instant::now() + wait;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        report(Progress::status(format!("waiting {} s, as the server asks", wait.as_secs_f64().ceil())))?;
        std::thread::sleep(left.min(REPORT_INTERVAL));
    }
    Ok(())
}

/// From `Retry-After`, in seconds or as a date, or from the `t` of Hugging Face's `RateLimit`.
fn asked_wait(response: &Response) -> Option<Duration> {
    let header = |name: &str| response.headers().get(name)?.to_str().ok();
    let limit = || header("ratelimit")?.split(';').find_map(|field| field.trim().strip_prefix("t="));
    let text = header(RETRY_AFTER.as_str()).or_else(limit)?.trim();
    let date = || {
        let time = SystemTime::from(jiff::fmt::rfc2822::parse(text).ok()?.timestamp());
        Some(time.duration_since(SystemTime::now()).unwrap_or_default())
    };
    text.parse().ok().map(Duration::from_secs).or_else(date)
}
