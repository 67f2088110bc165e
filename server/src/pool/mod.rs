//! The server's loaded models. Each is loaded on demand, and unloaded when it has been idle long enough.

mod faults;
mod keep_alive;
mod state;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use faults::Faults;
use keel_engine::{Error, LoadOptions, Model, tools};
pub use keep_alive::KeepAlive;
pub use state::Loaded;
use state::{State, Turn, Waiter};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use crate::store::{Depth, Entry};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// How long a failed load counts against health. Without an end, a balancer would never send the request
/// that finds the device working again.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);

pub struct Pool {
    pub defaults: LoadOptions,
    pub faults: Arc<Faults>,
    keep_alive: KeepAlive,
    max_loaded: usize,
    state: Mutex<State>,
    changed: Notify,
}

/// A request's hold on a model. The model's idle time starts when the last is dropped.
pub struct Lease {
    pub model: Model,
    /// Dropped after the model, so that the last to let that go is never a thread that serves connections.
    _using: Using,
}

struct Using {
    pool: Arc<Pool>,
    id: u64,
}

impl Drop for Using {
    fn drop(&mut self) {
        self.pool.change(|state| {
            for loaded in state.loaded.iter_mut().filter(|loaded| loaded.id == self.id) {
                loaded.users -= 1;
                loaded.renew();
            }
        });
    }
}

/// A waiter's place in the line, which a client that hangs up leaves.
struct InLine<'a>(&'a Pool, u64);

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.waiting.retain(|waiter| waiter.id != self.1));
    }
}

impl Pool {
    pub fn start(defaults: LoadOptions, keep_alive: KeepAlive, max_loaded: usize) -> Arc<Self> {
        let pool = Arc::new(Self {
            defaults,
            faults: Arc::default(),
            keep_alive,
            max_loaded,
            state: Mutex::default(),
            changed: Notify::new(),
        });
        let swept = Arc::clone(&pool);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                swept.unload_idle(|loaded| loaded.expires <= SystemTime::now() || loaded.is_halted()).await;
            }
        });
        pool
    }

    /// Loads the model if it is not loaded with these options, once those who are in the way are done.
    pub async fn lease(
        self: &Arc<Self>,
        entry: Entry,
        options: LoadOptions,
        keep_alive: Option<KeepAlive>,
    ) -> Result<Lease, Error> {
        let waiter = {
            let mut state = self.state();
            state.requests_made += 1;
            let waiter = Waiter { id: state.requests_made, entry, options, keep_alive };
            state.waiting.push(waiter.clone());
            waiter
        };
        let in_line = InLine(self, waiter.id);
        let displaced = loop {
            let changed = self.changed.notified();
            {
                let mut state = self.state();
                match state.turn(&waiter, self.max_loaded) {
                    Turn::Wait => {}
                    Turn::Share(at) => return Ok(self.join(&mut state.loaded[at], waiter)),
                    Turn::Load(place) => {
                        state.is_loading = true;
                        break place.map(|at| state.loaded.remove(at));
                    }
                }
            }
            changed.await;
        };
        drop(in_line);
        // Away from this future, so that a load is not wasted when its client hangs up.
        let pool = Arc::clone(self);
        tokio::spawn(async move { pool.load(waiter, displaced).await }).await.unwrap_or(Err(Error::Stopped))
    }

    /// Unloads the models that are `meant` now, or else as soon as they are idle.
    pub async fn unload(&self, meant: impl Fn(&Entry) -> bool) {
        for loaded in self.state().loaded.iter_mut().filter(|loaded| meant(&loaded.entry)) {
            loaded.keep_alive = KeepAlive(Duration::ZERO);
        }
        self.unload_idle(|loaded| meant(&loaded.entry)).await;
    }

    /// The model of this entry, if it is loaded.
    pub fn peek(&self, entry: &Entry) -> Option<Model> {
        self.state().loaded.iter().find(|loaded| loaded.holds(entry)).map(|loaded| loaded.model.clone())
    }

    /// Latest expiry first.
    pub fn loaded(&self) -> Vec<Loaded> {
        let mut loaded = self.state().loaded.clone();
        loaded.sort_by_key(|loaded| std::cmp::Reverse(loaded.expires));
        loaded
    }

    /// Each model for which no device could be found when it was last asked for, with the causes.
    pub fn failures(&self) -> Vec<(String, String)> {
        let mut state = self.state();
        state.failures.retain(|_, (_, time)| time.elapsed() < FAILURE_MEMORY);
        state.failures.iter().map(|(name, (causes, _))| (name.clone(), causes.clone())).collect()
    }

    fn join(self: &Arc<Self>, loaded: &mut Loaded, waiter: Waiter) -> Lease {
        // The source stays, since it says which state of the files was loaded.
        loaded.entry = Entry { source: loaded.entry.source.clone(), ..waiter.entry };
        loaded.keep_alive = waiter.keep_alive.unwrap_or(loaded.keep_alive);
        loaded.model = loaded.model.with_context(waiter.options.context);
        loaded.users += 1;
        loaded.renew();
        Lease { model: loaded.model.clone(), _using: Using { pool: Arc::clone(self), id: loaded.id } }
    }

    async fn load(self: Arc<Self>, waiter: Waiter, mut displaced: Option<Loaded>) -> Result<Lease, Error> {
        let model = loop {
            free(displaced.into_iter().collect()).await;
            self.make_room(&waiter).await;
            log::info!("loading {}", waiter.entry.name);
            let source = waiter.entry.source.clone();
            let options = waiter.for_loading();
            let pool = Arc::downgrade(&self);
            let id = waiter.id;
            let evict =
                move |devices: &[String]| pool.upgrade().is_some_and(|pool| pool.evict_for(id, devices));
            let (faults, name) = (Arc::clone(&self.faults), waiter.entry.name.to_string());
            let on_fault = move |cause: &str| faults.record(&name, cause);
            let integrity = waiter.entry.integrity.clone();
            let load = move || {
                integrity.check(Depth::Settings)?;
                tools::load_among_others(source, &options, evict, on_fault)
            };
            let model = spawn_blocking(load).await.unwrap_or(Err(Error::Stopped));
            // It may have lacked only the memory that another model holds.
            let found_no_device = matches!(model, Err(Error::Device { .. }));
            displaced = self
                .change(|state| state.idlest().filter(|_| found_no_device).map(|at| state.loaded.remove(at)));
            if displaced.is_none() {
                break model;
            }
        };
        self.change(|state| {
            state.is_loading = false;
            let name = waiter.entry.name.to_string().to_lowercase();
            match &model {
                Err(error @ Error::Device { .. }) => {
                    state.failures.insert(name, (error.to_string(), Instant::now()))
                }
                _ => state.failures.remove(&name),
            };
            let mut loaded = Loaded {
                entry: waiter.entry.clone(),
                model: model?,
                expires: SystemTime::now(),
                id: waiter.id,
                options: waiter.options.clone(),
                keep_alive: self.keep_alive,
                users: 0,
                presence: Arc::default(),
            };
            let halt = tools::halt(&loaded.model).clone();
            waiter.entry.integrity.clone().check_in_background(halt, Arc::downgrade(&loaded.presence));
            let lease = self.join(&mut loaded, waiter);
            state.loaded.push(loaded);
            Ok(lease)
        })
    }

    /// Unloads idle models from the GPUs for as long as the requested one would otherwise land on something slower.
    async fn make_room(&self, waiter: &Waiter) {
        while self.state().idlest_on(|part| part.is_gpu).is_some() {
            let source = waiter.entry.source.clone();
            let options = waiter.for_loading();
            // A model that cannot be planned cannot be loaded either, and that says why.
            let Ok(Ok(crowded)) = spawn_blocking(move || Model::crowded_adapters(source, &options)).await
            else {
                return;
            };
            let idle = self.change(|state| {
                state.idlest_on(|part| crowded.contains(&part.device)).map(|at| state.loaded.remove(at))
            });
            let Some(idle) = idle else { return };
            free(vec![idle]).await;
        }
    }

    /// Unloads an idle model so that the KV cache of model `id` can grow. It blocks until the memory is free.
    fn evict_for(&self, id: u64, devices: &[String]) -> bool {
        let idle = self.change(|state| {
            let idlest = state.idlest_on(|part| devices.contains(&part.device));
            idlest.filter(|&at| state.loaded[at].id != id).map(|at| state.loaded.remove(at))
        });
        idle.inspect(|idle| log::info!("unloading {}", idle.entry.name)).is_some()
    }

    async fn unload_idle(&self, is_due: impl Fn(&Loaded) -> bool) {
        let due = self.change(|state| {
            state.loaded.extract_if(.., |loaded| loaded.users == 0 && is_due(loaded)).collect()
        });
        free(due).await;
    }

    /// Has those who wait look again afterwards.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn free(models: Vec<Loaded>) {
    for loaded in models {
        log::info!("unloading {}", loaded.entry.name);
        // Dropping a model waits for its device to be freed.
        let _ = spawn_blocking(move || drop(loaded)).await;
    }
}
