//! The latest faults of any model, which outlive its unloading.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use serde::Serialize;

const KEPT: usize = 32;

#[derive(Clone, Serialize)]
pub struct Fault {
    time: String,
    model: String,
    cause: String,
}

#[derive(Default)]
pub struct Faults(Mutex<VecDeque<Fault>>);

impl Faults {
    pub(super) fn record(&self, model: &str, cause: &str) {
        let mut faults = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        faults.truncate(KEPT - 1);
        faults.push_front(Fault {
            time: jiff::Timestamp::now().to_string(),
            model: model.into(),
            cause: cause.into(),
        });
    }

    /// Newest first.
    pub fn recent(&self) -> VecDeque<Fault> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_faults_make_room() {
        let faults = Faults::default();
        (0..100).for_each(|number| faults.record("llama", &number.to_string()));
        let recent = faults.recent();
        assert_eq!((recent.len(), &*recent[0].cause, &*recent[31].cause), (32, "99", "68"));
    }
}
