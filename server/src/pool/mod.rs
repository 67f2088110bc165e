//! The server's loaded models. Each is loaded on demand, and unloaded when it has been idle long enough.

mod keep_alive;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use keel_engine::{Error, LoadOptions, Model};
pub use keep_alive::KeepAlive;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::task::spawn_blocking;

use crate::store::Entry;

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub struct Pool {
    pub defaults: LoadOptions,
    keep_alive: KeepAlive,
    most_loaded: usize,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
}

/// The place of one name.
#[derive(Default)]
struct Slot {
    /// Held while a request decides whether to load, so that requests go in the order they came.
    turn: tokio::sync::Mutex<()>,
    /// Each request that is using the model holds this for reading.
    users: Arc<RwLock<()>>,
    loaded: Mutex<Option<Loaded>>,
    /// Why the latest load failed.
    failure: Mutex<Option<String>>,
}

#[derive(Clone)]
pub struct Loaded {
    pub entry: Entry,
    pub model: Model,
    pub expires: SystemTime,
    options: LoadOptions,
}

/// A request's hold on a model. The model's idle time starts when the last is dropped.
pub struct Lease {
    pub model: Model,
    slot: Arc<Slot>,
    keep_alive: KeepAlive,
    _using: OwnedRwLockReadGuard<()>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.slot.expire_after(self.keep_alive);
    }
}

impl Pool {
    pub fn start(defaults: LoadOptions, keep_alive: KeepAlive, most_loaded: usize) -> Arc<Self> {
        let pool = Arc::new(Self { defaults, keep_alive, most_loaded, slots: Mutex::default() });
        let swept = Arc::clone(&pool);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                for slot in swept.slots() {
                    slot.unload_if(|loaded| loaded.expires <= SystemTime::now()).await;
                }
            }
        });
        pool
    }

    /// Loads the model if it is not loaded with these options, once those who are using it are done.
    pub async fn lease(
        self: &Arc<Self>,
        entry: Entry,
        options: LoadOptions,
        keep_alive: Option<KeepAlive>,
    ) -> Result<Lease, Error> {
        let (pool, keep_alive) = (Arc::clone(self), keep_alive.unwrap_or(self.keep_alive));
        // A task of its own, so that a load is not wasted when its client hangs up.
        let leasing = tokio::spawn(async move {
            let slot = pool.slot(&entry);
            let _turn = slot.turn.lock().await;
            let fits = |loaded: &&Loaded| loaded.entry.digest == entry.digest && loaded.options == options;
            let present = lock(&slot.loaded).as_ref().filter(fits).map(|loaded| loaded.model.clone());
            let model = match present {
                Some(model) => model,
                None => pool.load(&slot, entry, options).await?,
            };
            slot.expire_after(keep_alive);
            let using = Arc::clone(&slot.users).read_owned().await;
            Ok(Lease { model, slot: Arc::clone(&slot), keep_alive, _using: using })
        });
        leasing.await.unwrap_or(Err(Error::Stopped))
    }

    /// Unloads a model now, or as soon as nobody is using it.
    pub async fn unload(&self, entry: &Entry) {
        let slot = self.slot(entry);
        let _turn = slot.turn.lock().await;
        let _alone = slot.users.write().await;
        slot.empty().await;
    }

    /// Latest expiry first.
    pub fn loaded(&self) -> Vec<Loaded> {
        let mut loaded: Vec<Loaded> =
            self.slots().iter().filter_map(|slot| lock(&slot.loaded).clone()).collect();
        loaded.sort_by_key(|loaded| std::cmp::Reverse(loaded.expires));
        loaded
    }

    /// Each model for which no device could be found when it was last asked for, with the causes.
    pub fn failures(&self) -> Vec<(String, String)> {
        let slots = lock(&self.slots);
        slots.iter().filter_map(|(name, slot)| Some((name.clone(), lock(&slot.failure).clone()?))).collect()
    }

    async fn load(&self, slot: &Slot, entry: Entry, options: LoadOptions) -> Result<Model, Error> {
        let _alone = slot.users.write().await;
        slot.empty().await;
        for idlest in self.loaded().into_iter().rev().map(|loaded| loaded.entry).collect::<Vec<_>>() {
            if self.loaded().len() >= self.most_loaded {
                self.slot(&idlest).unload_if(|_| true).await;
            }
        }

        log::info!("loading {}", entry.name);
        let (source, wanted) = (entry.source.clone(), options.clone());
        let model =
            spawn_blocking(move || Model::load_with(source, &wanted)).await.unwrap_or(Err(Error::Stopped));
        let failure = model.as_ref().err().filter(|error| matches!(error, Error::Device { .. }));
        *lock(&slot.failure) = failure.map(ToString::to_string);
        let model = model?;
        *lock(&slot.loaded) =
            Some(Loaded { entry, model: model.clone(), expires: SystemTime::now(), options });
        Ok(model)
    }

    fn slot(&self, entry: &Entry) -> Arc<Slot> {
        Arc::clone(lock(&self.slots).entry(entry.name.to_string()).or_default())
    }

    fn slots(&self) -> Vec<Arc<Slot>> {
        lock(&self.slots).values().cloned().collect()
    }
}

impl Slot {
    fn expire_after(&self, keep_alive: KeepAlive) {
        if let Some(loaded) = &mut *lock(&self.loaded) {
            loaded.expires = SystemTime::now() + keep_alive.0;
        }
    }

    /// Leaves a model that is in use, or about to be.
    async fn unload_if(&self, condition: impl Fn(&Loaded) -> bool) {
        if let (Ok(_turn), Ok(_alone)) = (self.turn.try_lock(), self.users.try_write())
            && lock(&self.loaded).as_ref().is_some_and(condition)
        {
            self.empty().await;
        }
    }

    async fn empty(&self) {
        let Some(loaded) = lock(&self.loaded).take() else { return };
        log::info!("unloading {}", loaded.entry.name);
        // Dropping a model waits for its device to be freed.
        let _ = spawn_blocking(move || drop(loaded)).await;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
