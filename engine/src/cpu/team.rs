//! The threads that compute a step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use web_time::Instant;

/// A thread that finds no work for this long sleeps as usual. It may itself be what the step is waiting for.
const PATIENCE: Duration = Duration::from_micros(500);

/// A browser has no pool. There rayon does everything on the one thread.
pub(super) struct Team(pub Option<rayon::ThreadPool>);

impl Team {
    pub(super) fn start() -> Result<Self, rayon::ThreadPoolBuildError> {
        if crate::platform::IS_BROWSER {
            return Ok(Self(None));
        }
        // With zero, rayon reads the variable itself.
        let count = if std::env::var_os("RAYON_NUM_THREADS").is_some() { 0 } else { super::cores::threads() };
        rayon::ThreadPoolBuilder::new()
            .num_threads(count)
            .thread_name(|index| format!("keel-cpu-{index}"))
            .build()
            .map(Some)
            .map(Self)
    }

    pub(super) fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }

    /// Runs `work` on one of the pool's threads, while the others keep looking for its parallel parts. They would otherwise
    /// sleep between two operations, and waking one takes as long as a small product.
    pub(super) fn awake<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let Some(pool) = &self.0 else { return work() };
        let is_done = Arc::new(AtomicBool::new(false));
        pool.install(|| {
            let (leader, seen) = (rayon::current_thread_index(), is_done.clone());
            rayon::spawn_broadcast(move |thread| {
                let mut busy = Instant::now();
                while Some(thread.index()) != leader
                    && !seen.load(Ordering::Relaxed)
                    && busy.elapsed() < PATIENCE
                {
                    match rayon::yield_now() {
                        Some(rayon::Yield::Executed) => busy = Instant::now(),
                        _ => std::hint::spin_loop(),
                    }
                }
            });
            let result = work();
            is_done.store(true, Ordering::Relaxed);
            result
        })
    }
}
