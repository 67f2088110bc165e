//! Typed calls to a worker that is started when needed, and thrown away after any fault.

use std::time::Duration;

use keel_core::Fault;

use super::Policy;
use super::protocol::{Call, Reply};
use super::worker::{Launcher, Worker};
use crate::gpu::{AdapterInfo, Api, Memory};

pub(crate) struct Link {
    launcher: Launcher,
    timeout: Duration,
    worker: Option<Worker>,
    /// Faults that a second try got past, or that cost no more than speed, until someone takes them.
    pub hiccups: Vec<String>,
    /// How many workers a fault has ended, with all that they held.
    pub losses: usize,
}

impl Link {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self {
            launcher: policy.launcher.clone(),
            timeout: policy.timeout,
            worker: None,
            hiccups: Vec::new(),
            losses: 0,
        }
    }

    pub(crate) async fn call(&mut self, call: Call) -> Result<Reply, Fault> {
        let mut worker = self.worker.take().map_or_else(|| (self.launcher)(), Ok)?;
        let reply = worker.call(call, self.timeout).await.inspect_err(|_| self.losses += 1)?;
        self.worker = Some(worker);
        Ok(reply)
    }

    /// Once more on a fresh worker if it fails.
    pub(crate) async fn call_twice(&mut self, doing: &str, call: impl Fn() -> Call) -> Result<Reply, Fault> {
        let fault = match self.call(call()).await {
            Ok(reply) => return Ok(reply),
            Err(fault) => fault,
        };
        let reply = self.call(call()).await?;
        self.hiccups.push(format!("{doing} failed once: {fault}"));
        Ok(reply)
    }

    pub(crate) fn dismiss(&mut self) {
        self.worker = None;
    }

    /// None if the adapter's API does not tell.
    pub(crate) async fn memory(&mut self, adapter: &AdapterInfo) -> Result<Option<Memory>, Fault> {
        match self.call(Call::Memory(adapter.clone())).await? {
            Reply::Memory(memory) => Ok(memory),
            _ => Err(Fault::misunderstood()),
        }
    }

    /// Every adapter, best first, and a note for each API that failed when asked.
    pub(crate) async fn adapters(&mut self) -> (Vec<AdapterInfo>, Vec<String>) {
        let mut adapters = Vec::new();
        let mut notes = Vec::new();
        for api in Api::allowed() {
            match self.call_twice(&format!("listing {}'s adapters", api.name()), || Call::Adapters(api)).await
            {
                Ok(Reply::Adapters(found)) => adapters.extend(found),
                Ok(_) => notes.push(Fault::misunderstood().detail),
                Err(fault) => notes.push(format!("{} could not list its adapters: {fault}", api.name())),
            }
        }
        // OpenGL has no optional capabilities, and does not tell discrete cards from integrated ones.
        adapters.sort_by_key(|adapter| {
            (adapter.is_software(), !adapter.is_conformant, adapter.api == Api::Gl, adapter.class)
        });
        (adapters, notes)
    }
}
