//! Which models are loaded and who is waiting for one, and from that, whose turn it is to do what.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use keel_engine::{LoadOptions, Model, Placement, tools};

use super::KeepAlive;
use crate::store::Entry;

#[derive(Default)]
pub(super) struct State {
    /// Oldest first.
    pub loaded: Vec<Loaded>,
    /// In the order they came.
    pub waiting: Vec<Waiter>,
    /// Models load one at a time, so that each sees the room that the others have left.
    pub is_loading: bool,
    /// Why each name's latest load found no device.
    pub failures: HashMap<String, (String, Instant)>,
    pub requests_made: u64,
}

/// A request for a model.
#[derive(Clone)]
pub(super) struct Waiter {
    pub id: u64,
    pub entry: Entry,
    pub options: LoadOptions,
    pub keep_alive: Option<KeepAlive>,
}

impl Waiter {
    /// Its own context is only the least, so that requests for others can share the model.
    pub(super) fn for_loading(&self) -> LoadOptions {
        let mut options = self.options.clone();
        options.min_context = options.context.take();
        options
    }
}

#[derive(Clone)]
pub struct Loaded {
    /// What it was last asked for as. Names with the same weights share a model.
    pub entry: Entry,
    /// With the context that it was last asked for.
    pub model: Model,
    pub expires: SystemTime,
    /// That of the waiter that loaded it.
    pub(super) id: u64,
    pub(super) options: LoadOptions,
    pub(super) keep_alive: KeepAlive,
    pub(super) users: usize,
    /// The hashing of its weights goes on while this lives.
    pub(super) presence: Arc<()>,
}

pub(super) enum Turn {
    Wait,
    /// Uses the loaded model at this index.
    Share(usize),
    /// Loads one, in place of the idle model at this index.
    Load(Option<usize>),
}

impl Loaded {
    pub(super) fn renew(&mut self) {
        self.expires = SystemTime::now() + self.keep_alive.0;
    }

    /// Whether it was loaded from these files as they are now, and has not been stopped since.
    pub(super) fn holds(&self, entry: &Entry) -> bool {
        !self.is_halted() && tools::are_same_files(&self.entry.source, &entry.source)
    }

    pub(super) fn is_halted(&self) -> bool {
        tools::halt(&self.model).cause().is_some()
    }

    fn serves(&self, Waiter { entry, options, .. }: &Waiter) -> bool {
        let info = self.model.info();
        let settled = |options: &LoadOptions| {
            let mut settled = options.clone();
            settled.context = None;
            settled.gpu_layers = options.gpu_layers.filter(|count| *count < info.layers);
            settled
        };
        // Only a context that there is no room for is worth moving layers for.
        let owed = options.context.unwrap_or(LoadOptions::DEFAULT_MIN_CONTEXT).min(info.trained_context);
        self.holds(entry)
            && settled(&self.options) == settled(options)
            && owed <= self.model.with_context(None).context()
    }
}

impl State {
    /// Nobody joins a model whose place an earlier request is waiting for, so that no request starves.
    pub(super) fn turn(&self, waiter: &Waiter, max_loaded: usize) -> Turn {
        let serving = |waiter: &Waiter| self.loaded.iter().position(|loaded| loaded.serves(waiter));
        let earlier = self.waiting.iter().take_while(|other| other.id != waiter.id);
        let mut must_load = earlier.filter(|other| serving(other).is_none());
        match (serving(waiter), self.in_the_way(waiter, max_loaded)) {
            (Some(at), _) if must_load.any(|other| self.in_the_way(other, max_loaded) == Some(at)) => {
                Turn::Wait
            }
            (Some(at), _) => Turn::Share(at),
            (None, Some(at)) if self.loaded[at].users > 0 && !self.loaded[at].is_halted() => Turn::Wait,
            // An earlier request that cannot load yet holds up only those that want the same place.
            (None, place)
                if self.is_loading || must_load.any(|other| self.in_the_way(other, max_loaded) == place) =>
            {
                Turn::Wait
            }
            (None, place) => Turn::Load(place),
        }
    }

    /// The idle model that would expire first.
    pub(super) fn idlest(&self) -> Option<usize> {
        self.idlest_of(|_| true)
    }

    /// The same, among those with a part that `is_meant`.
    pub(super) fn idlest_on(&self, is_meant: impl Fn(&Placement) -> bool) -> Option<usize> {
        self.idlest_of(|loaded| loaded.model.device().placement.iter().any(&is_meant))
    }

    fn idlest_of(&self, is_meant: impl Fn(&Loaded) -> bool) -> Option<usize> {
        (0..self.loaded.len())
            .filter(|&at| self.loaded[at].users == 0 && is_meant(&self.loaded[at]))
            .min_by_key(|&at| self.loaded[at].expires)
    }

    /// The model that must go before `waiter` can be loaded.
    fn in_the_way(&self, waiter: &Waiter, max_loaded: usize) -> Option<usize> {
        let namesake = self.loaded.iter().position(|loaded| loaded.entry.name == waiter.entry.name);
        namesake.or_else(|| (self.loaded.len() >= max_loaded).then(|| self.idlest().unwrap_or(0)))
    }
}
