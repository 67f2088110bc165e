//! Reads a file over several connections, since servers cap each one. The bytes still come out in order, so an
//! unfinished download is always a start of the file.

use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;
use std::sync::mpsc::{Receiver, channel};

use reqwest::blocking::Response;
use reqwest::header::{ACCEPT_RANGES, CONTENT_RANGE, HeaderMap, RANGE};
use reqwest::{StatusCode, Url};

use super::remote::Remote;
use super::retry::Failure;
use crate::http::causes;

const CONNECTIONS: u64 = 8;
const MIN_RANGE_BYTES: u64 = 512 << 10;
/// Every range but the first in line waits in memory.
const MAX_RANGE_BYTES: u64 = 16 << 20;
const PIECE_BYTES: usize = 256 << 10;

pub(super) type Piece = Result<Vec<u8>, Failure>;

pub(super) struct Ranges {
    remote: Remote,
    /// Where the redirects led, since a hub counts each request for one against its limit.
    url: Url,
    /// What no connection has been given yet.
    unasked: Range<u64>,
    range_bytes: u64,
    /// Each closes at the end of its range.
    in_line: VecDeque<Receiver<Piece>>,
}

pub(super) fn header(range: &Range<u64>) -> HeaderMap {
    format!("bytes={}-{}", range.start, range.end - 1)
        .parse()
        .map(|value| (RANGE, value))
        .into_iter()
        .collect()
}

/// Whether more connections would help with the `wanted` bytes, which `first` begins with.
pub(super) fn are_worthwhile(first: &Response, wanted: &Range<u64>) -> bool {
    let are_offered = first.headers().get(ACCEPT_RANGES).is_some_and(|unit| unit == "bytes");
    (are_offered || first.status() == StatusCode::PARTIAL_CONTENT)
        && wanted.end - wanted.start > 2 * MIN_RANGE_BYTES
}

impl Ranges {
    pub(super) fn start(remote: Remote, first: Response, wanted: Range<u64>) -> Self {
        let bytes = wanted.end - wanted.start;
        // Whole rounds, so that no range is left to be fetched alone.
        let rounds = bytes.div_ceil(CONNECTIONS * MAX_RANGE_BYTES);
        let range_bytes = bytes.div_ceil(CONNECTIONS * rounds).max(MIN_RANGE_BYTES);
        let url = first.url().clone();
        let mut ranges = Self { remote, url, unasked: wanted, range_bytes, in_line: VecDeque::new() };
        ranges.ask(Some(first));
        (1..CONNECTIONS).for_each(|_| ranges.ask(None));
        ranges
    }

    fn ask(&mut self, begun: Option<Response>) {
        let range = self.unasked.start..self.unasked.end.min(self.unasked.start + self.range_bytes);
        if range.is_empty() {
            return;
        }
        self.unasked.start = range.end;
        let (sender, pieces) = channel();
        let (remote, url, own) = (self.remote.clone(), self.url.clone(), sender.clone());
        let fetch = move || {
            let response = begun.map_or_else(|| request(&remote, url, &range), Ok);
            // Sending fails when nobody reads on.
            let _ = match response {
                Ok(response) => pieces_of(response, range.end - range.start, PIECE_BYTES)
                    .try_for_each(|piece| own.send(piece)),
                Err(failure) => own.send(Err(failure)),
            };
        };
        if let Err(cause) = std::thread::Builder::new().name("keel-download".into()).spawn(fetch) {
            drop(sender.send(Err(Failure::transient(format!("cannot start a thread: {cause}")))));
        }
        self.in_line.push_back(pieces);
    }
}

fn request(remote: &Remote, url: Url, range: &Range<u64>) -> Result<Response, Failure> {
    let response = remote.get(url, &header(range)).map_err(Failure::transient)?;
    let given = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
    let is_right = given.is_none_or(|given| given.starts_with(&format!("bytes {}-", range.start)));
    match Failure::of(&response) {
        _ if response.status() == StatusCode::PARTIAL_CONTENT && is_right => Ok(response),
        transient @ Failure::Transient { .. } => Err(transient),
        // A signed address may have expired, and the next attempt gets another.
        _ => Err(Failure::transient(format!("the server answered {} to a range", response.status()))),
    }
}

/// The first `length` bytes of a response, on its one connection. Nothing follows a failure.
pub(super) fn pieces_of(response: Response, length: u64, piece_bytes: usize) -> impl Iterator<Item = Piece> {
    let mut body = response.take(length);
    let mut buffer = vec![0; piece_bytes];
    std::iter::from_fn(move || {
        let left = Some(body.limit()).filter(|left| *left > 0)?;
        let cause = match body.read(&mut buffer) {
            Ok(0) => format!("the server stopped {left} bytes early"),
            Ok(count) => return Some(Ok(buffer[..count].into())),
            Err(error) => causes(&error),
        };
        body.set_limit(0);
        Some(Err(Failure::transient(cause)))
    })
}

impl Iterator for Ranges {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        loop {
            if let Ok(piece) = self.in_line.front()?.recv() {
                return Some(piece);
            }
            self.in_line.pop_front();
            self.ask(None);
        }
    }
}
