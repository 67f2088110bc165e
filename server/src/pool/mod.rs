//! The server's loaded models. Each is loaded on demand, and unloaded when it has been idle long enough.

mod keep_alive;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use keel_engine::{Error, LoadOptions, Model};
pub use keep_alive::KeepAlive;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::task::spawn_blocking;

use crate::store::{Entry, Name};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// How long a failed load counts against health. Without an end, a balancer would never send the request
/// that finds the device working again.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);

pub struct Pool {
    pub defaults: LoadOptions,
    keep_alive: KeepAlive,
    most_loaded: usize,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    /// Models load one at a time, so that each sees the room that the others have left.
    loading: tokio::sync::Mutex<()>,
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
    failure: Mutex<Option<(String, Instant)>>,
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
    _using: Using,
}

type Using = OwnedRwLockReadGuard<()>;

impl Drop for Lease {
    fn drop(&mut self) {
        self.slot.expire_after(self.keep_alive);
    }
}

impl Pool {
    pub fn start(defaults: LoadOptions, keep_alive: KeepAlive, most_loaded: usize) -> Arc<Self> {
        let pool = Arc::new(Self {
            defaults,
            keep_alive,
            most_loaded,
            slots: Mutex::default(),
            loading: Default::default(),
        });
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
            let slot = pool.slot(&entry.name);
            let _turn = slot.turn.lock().await;
            let (model, using) = match slot.share(&entry, &options).await {
                Some(present) => present,
                None => pool.load(&slot, entry, options).await?,
            };
            slot.expire_after(keep_alive);
            Ok(Lease { model, slot: Arc::clone(&slot), keep_alive, _using: using })
        });
        leasing.await.unwrap_or(Err(Error::Stopped))
    }

    /// Unloads a model now, or as soon as those who asked for it earlier are done. It waits only in the first case.
    pub async fn unload(&self, name: &Name) {
        let Some(slot) = lock(&self.slots).get(&key(name)).cloned() else { return };
        if !slot.unload_if(|_| true).await {
            tokio::spawn(async move {
                let _turn = slot.turn.lock().await;
                slot.drain().await;
            });
        }
    }

    /// The model of this entry, if it is loaded.
    pub fn peek(&self, entry: &Entry) -> Option<Model> {
        self.loaded()
            .into_iter()
            .find(|loaded| loaded.entry.source == entry.source)
            .map(|loaded| loaded.model)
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
        let recent =
            |slot: &Slot| lock(&slot.failure).clone().filter(|(_, time)| time.elapsed() < FAILURE_MEMORY);
        slots.iter().filter_map(|(name, slot)| Some((name.clone(), recent(slot)?.0))).collect()
    }

    async fn load(&self, slot: &Slot, entry: Entry, options: LoadOptions) -> Result<(Model, Using), Error> {
        slot.drain().await;
        let _loading = self.loading.lock().await;
        while self.loaded().len() >= self.most_loaded {
            if !self.unload_an_idle_one().await
                && let Some(idlest) = self.loaded().pop().map(|loaded| self.slot(&loaded.entry.name))
            {
                idlest.drain().await;
            }
        }

        log::info!("loading {}", entry.name);
        let model = loop {
            let (source, wanted) = (entry.source.clone(), options.clone());
            match spawn_blocking(move || Model::load_with(source, &wanted))
                .await
                .unwrap_or(Err(Error::Stopped))
            {
                // It may have lacked only the memory that another model holds.
                Err(Error::Device { .. }) if self.unload_an_idle_one().await => {}
                model => break model,
            }
        };
        let failure = model.as_ref().err().filter(|error| matches!(error, Error::Device { .. }));
        *lock(&slot.failure) = failure.map(|error| (error.to_string(), Instant::now()));
        let (model, using) = (model?, Arc::clone(&slot.users).read_owned().await);
        *lock(&slot.loaded) =
            Some(Loaded { entry, model: model.clone(), expires: SystemTime::now(), options });
        Ok((model, using))
    }

    /// Takes the one that would expire first. Gives whether there was any.
    async fn unload_an_idle_one(&self) -> bool {
        let names: Vec<Name> = self.loaded().into_iter().rev().map(|loaded| loaded.entry.name).collect();
        for name in names {
            if self.slot(&name).unload_if(|_| true).await {
                return true;
            }
        }
        false
    }

    fn slot(&self, name: &Name) -> Arc<Slot> {
        Arc::clone(lock(&self.slots).entry(key(name)).or_default())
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

    /// The loaded model, if it has these weights and options. Its template or system message may have changed.
    async fn share(&self, entry: &Entry, options: &LoadOptions) -> Option<(Model, Using)> {
        let using = Arc::clone(&self.users).read_owned().await;
        let mut loaded = lock(&self.loaded);
        let loaded = loaded
            .as_mut()
            .filter(|loaded| loaded.entry.source == entry.source && loaded.options == *options)?;
        loaded.entry.clone_from(entry);
        Some((loaded.model.clone(), using))
    }

    /// Leaves a model that is in use, or about to be. Gives whether it unloaded one.
    async fn unload_if(&self, condition: impl Fn(&Loaded) -> bool) -> bool {
        if let (Ok(_turn), Ok(_alone)) = (self.turn.try_lock(), self.users.try_write())
            && lock(&self.loaded).as_ref().is_some_and(condition)
        {
            self.empty().await;
            return true;
        }
        false
    }

    /// Unloads the model when its users are done. No others join them.
    async fn drain(&self) {
        let _alone = self.users.write().await;
        self.empty().await;
    }

    async fn empty(&self) {
        let Some(loaded) = lock(&self.loaded).take() else { return };
        log::info!("unloading {}", loaded.entry.name);
        // Dropping a model waits for its device to be freed.
        let _ = spawn_blocking(move || drop(loaded)).await;
    }
}

fn key(name: &Name) -> String {
    name.to_string().to_lowercase()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
