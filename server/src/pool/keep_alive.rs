//! How long a model stays loaded after its last request.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// Stands for "for ever", and keeps every sum with a time far from overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
const UNITS: [(&str, f64); 7] =
    [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeepAlive(pub Duration);

impl Default for KeepAlive {
    fn default() -> Self {
        Self(Duration::from_secs(5 * 60))
    }
}

impl KeepAlive {
    /// A negative time means for ever.
    pub fn from_seconds(seconds: f64) -> Self {
        Self(Duration::try_from_secs_f64(seconds).map_or(CENTURY, |time| time.min(CENTURY)))
    }

    /// A duration as Go writes it, such as `1h30m` or `-1s`.
    pub fn parse(text: &str) -> Option<Self> {
        let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
        let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
        if rest == "0" {
            return Some(Self(Duration::ZERO));
        }
        let mut seconds = None;
        while !rest.is_empty() {
            let (number, tail) = rest.split_at(rest.find(|character| !is_numeric(character))?);
            let unit;
            (unit, rest) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
            *seconds.get_or_insert(0.0) +=
                number.parse::<f64>().ok()? * UNITS.iter().find(|known| known.0 == unit)?.1;
        }
        seconds.map(|seconds| Self::from_seconds(if text.starts_with('-') { -seconds } else { seconds }))
    }
}

impl<'de> Deserialize<'de> for KeepAlive {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let parsed = value.as_f64().map(Self::from_seconds).or_else(|| Self::parse(value.as_str()?));
        parsed.ok_or_else(|| de::Error::custom("expected a number of seconds, or a duration such as \"5m\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        let seconds = |text| KeepAlive::parse(text).map(|time| time.0.as_secs_f64());
        assert_eq!(["1h30m", "1.5s", "0", "250ms"].map(seconds), [5400.0, 1.5, 0.0, 0.25].map(Some));
        assert_eq!(KeepAlive::parse("-1m"), Some(KeepAlive(CENTURY)));
        assert_eq!(["300", "-1", "", "5 m", "m", "1d"].map(seconds), [None; 6]);
    }
}
