//! Where requests are parsed and prepared: away from the threads that serve connections, a few at a time, and in lanes
//! by their cost, so that a cheap one never queues behind a dear one.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use tokio::sync::{Semaphore, oneshot};

use super::error::ApiError;
use super::memory::{Account, Size};

/// Threads for small requests beyond one a core, so that a few slow ones hold nobody up.
const SPARE_THREADS: usize = 6;
/// Tokenizing can take seventy times the memory of its text, so cores alone must not decide how many do it.
const MAX_MEDIUM_THREADS: usize = 4;

/// Whether the size of some work tells how long it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Even,
    /// A few bytes may take seconds, as those of a schema, a template or a compressed body can.
    Unknown,
    /// It also waits for a model, so nothing else may queue behind it.
    Waits,
}

pub(super) struct Lanes {
    /// For the paces `Even` and `Unknown`.
    small: [Arc<Lane>; 2],
    medium: [Arc<Lane>; 2],
    large: Arc<Lane>,
    waiting: Arc<Lane>,
}

/// It keeps its threads. The allocator keeps memory for each thread that has used it, so dear work must stay on a few.
struct Lane {
    /// A permit for each thread.
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<mpsc::Sender<Job>>>,
}

type Job = Box<dyn FnOnce() + Send>;

impl Lane {
    fn idle(&self) -> MutexGuard<'_, Vec<mpsc::Sender<Job>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lanes {
    pub(super) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let lane =
            |threads| Arc::new(Lane { permits: Arc::new(Semaphore::new(threads)), idle: Mutex::default() });
        Self {
            small: [cores + SPARE_THREADS; 2].map(lane),
            medium: [(cores / 2).clamp(1, MAX_MEDIUM_THREADS); 2].map(lane),
            large: lane(1),
            waiting: lane(1),
        }
    }

    /// Runs a stage of the request that `account` is for. That stays open until the stage ends, even if its client goes.
    pub(super) async fn run_for<T: Send + 'static>(
        &self,
        account: &Arc<Account>,
        pace: Pace,
        work: impl FnOnce(&Account) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let account = Arc::clone(account);
        self.run(account.size(), pace, move || work(&account)).await
    }

    /// Work that has not begun is dropped with this future, as when its client hangs up.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        size: Size,
        pace: Pace,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let lane = match size {
            _ if pace == Pace::Waits => &self.waiting,
            Size::Small => &self.small[pace as usize],
            Size::Medium => &self.medium[pace as usize],
            Size::Large => &self.large,
        };
        let permit = Arc::clone(&lane.permits).acquire_owned().await.map_err(ApiError::internal)?;
        if size == Size::Small && pace == Pace::Even {
            // The runtime's own threads have the usual priority.
            return tokio::task::spawn_blocking(move || (work(), permit).0)
                .await
                .map_err(ApiError::internal)?;
        }
        let failed = |cause| ApiError::internal(format!("cannot start a thread for the request: {cause}"));
        let thread = lane.idle().pop().map_or_else(start_thread, Ok).map_err(failed)?;
        let (sender, result) = oneshot::channel();
        let lane = Arc::clone(lane);
        let own_thread = thread.clone();
        // If the thread has gone, so does `sender`.
        let _ = thread.send(Box::new(move || {
            drop(sender.send(work()));
            lane.idle().push(own_thread);
            drop(permit);
        }));
        result.await.map_err(|_| ApiError::internal("the thread that prepared the request panicked"))?
    }
}

fn start_thread() -> io::Result<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    std::thread::Builder::new().name("keel-prepare".into()).spawn(move || {
        lower_priority();
        jobs.into_iter().for_each(|job| job());
    })?;
    Ok(sender)
}

/// Runs `work` here. Even copying a large request takes a while, so other connections first move to another thread.
pub(super) fn aside<T>(size: Size, work: impl FnOnce() -> T) -> T {
    if size == Size::Large { tokio::task::block_in_place(work) } else { work() }
}

/// Answers that are running get the cores first. Elsewhere than on Linux, this call would slow the whole process.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer, and changes only how this thread is scheduled.
    unsafe {
        libc::nice(10);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn cheap_work_passes_dear_work_and_abandoned_work_never_runs() {
        let lanes = Lanes::new();
        let (finish, finished) = mpsc::channel();
        let mut running = Box::pin(lanes.run(Size::Large, Pace::Even, move || Ok(finished.recv().is_ok())));
        assert!(running.as_mut().now_or_never().is_none());
        let (ran, has_run) = mpsc::channel();
        assert!(lanes.run(Size::Large, Pace::Unknown, move || Ok(ran.send(()))).now_or_never().is_none());
        for size in [Size::Small, Size::Medium] {
            assert_eq!(lanes.run(size, Pace::Even, || Ok(7)).await.unwrap(), 7);
        }
        finish.send(()).unwrap();
        assert!(running.await.unwrap() && has_run.recv().is_err());
    }
}
