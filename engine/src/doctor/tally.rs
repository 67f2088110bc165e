//! Adds up a stress run, by periods.

use std::time::{Duration, Instant};

use super::report::{Period, StressReport};

const HOUR: Duration = Duration::from_secs(60 * 60);
/// A few rounds.
const SHORTEST_PERIOD: Duration = Duration::from_secs(10);

pub(super) enum Event {
    Progress,
    Solved,
    Checked { bytes: u64, seconds: f64 },
    Multiplied { speed: f64 },
    Error,
}

pub(super) struct Tally {
    started: Instant,
    seed: u64,
    period: Duration,
    most_periods: usize,
    periods: Vec<Period>,
    /// Those of the latest period, each in rising order.
    speeds: Vec<f64>,
    bandwidths: Vec<f64>,
}

impl Tally {
    pub(super) fn new(duration: Duration, seed: u64) -> Self {
        let period = if duration >= 2 * HOUR { HOUR } else { (duration / 10).max(SHORTEST_PERIOD) };
        let most_periods = (duration.div_duration_f64(period).round() as usize).max(1);
        let (periods, speeds, bandwidths) = (vec![Period::default()], Vec::new(), Vec::new());
        Self { started: Instant::now(), seed, period, most_periods, periods, speeds, bandwidths }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn add(&mut self, event: Event) {
        self.add_at(self.elapsed(), event);
    }

    fn add_at(&mut self, time: Duration, event: Event) {
        if self.periods.len() < self.most_periods && time > self.period * self.periods.len() as u32 {
            self.periods.push(Period::default());
            self.speeds.clear();
            self.bandwidths.clear();
        }
        let Some(latest) = self.periods.last_mut() else { return };
        latest.until_seconds = time.as_secs_f64();
        match event {
            Event::Progress => {}
            Event::Solved => latest.problems += 1,
            Event::Checked { bytes, seconds } => {
                latest.checked_bytes += bytes;
                latest.bandwidth =
                    Some(median_with(&mut self.bandwidths, 2e-9 * bytes as f64 / seconds.max(1e-9)));
            }
            Event::Multiplied { speed } => latest.speed = Some(median_with(&mut self.speeds, speed)),
            Event::Error => latest.errors += 1,
        }
    }

    pub(super) fn report(&self, filled_bytes: u64) -> StressReport {
        let sum = |count: fn(&Period) -> u64| self.periods.iter().map(count).sum();
        let median = |rate: fn(&Period) -> Option<f64>| {
            let mut rates = Vec::new();
            self.periods
                .iter()
                .filter_map(rate)
                .map(|rate| median_with(&mut rates, rate))
                .reduce(|_, latest| latest)
        };
        let total = Period {
            until_seconds: self.periods.last().map_or(0.0, |latest| latest.until_seconds),
            problems: sum(|period| period.problems),
            checked_bytes: sum(|period| period.checked_bytes),
            errors: sum(|period| period.errors),
            speed: median(|period| period.speed),
            bandwidth: median(|period| period.bandwidth),
        };
        let mut speeds = self.periods.iter().filter_map(|period| period.speed);
        StressReport {
            seed: self.seed,
            filled_bytes,
            errors_per_hour: total.errors as f64 * HOUR.as_secs_f64() / total.until_seconds.max(1.0),
            drift: speeds.next().zip(speeds.next_back()).map(|(first, last)| last / first - 1.0),
            total,
            periods: self.periods.clone(),
        }
    }
}

fn median_with(sorted: &mut Vec<f64>, value: f64) -> f64 {
    sorted.insert(sorted.partition_point(|other| *other < value), value);
    sorted[sorted.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_has_a_period_for_each_hour() {
        let mut tally = Tally::new(3 * HOUR, 0);
        for minute in 1..=180 {
            let time = Duration::from_secs(60 * minute);
            tally.add_at(time, Event::Multiplied { speed: if minute > 120 { 75.0 } else { 100.0 } });
            if minute > 174 {
                tally.add_at(time, Event::Error);
            }
        }
        let report = tally.report(0);
        assert_eq!(report.periods.iter().map(|period| period.errors).collect::<Vec<_>>(), [0, 0, 6]);
        assert_eq!((report.errors_per_hour, report.drift), (2.0, Some(-0.25)));
    }
}
