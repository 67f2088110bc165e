//! A browser's worker, which runs within its caller's task. The browser keeps drivers in a process of their own, and
//! each wait for a device has a deadline.

use std::sync::Arc;
use std::time::Duration;

use keel_core::Fault;

use super::protocol::{Call, Reply};
use super::session::Session;
use super::signals::Signals;

pub(super) type Launcher = Arc<dyn Fn() -> Result<Worker, Fault> + Send + Sync>;

pub(super) struct Worker(Box<Session>);

impl Worker {
    pub(super) fn beside(session: impl FnOnce(Signals) -> Session) -> Result<Self, Fault> {
        Ok(Self(session(Signals { heartbeat: Arc::new(|| ()), announce: Arc::new(|_| ()) }).into()))
    }

    pub(super) async fn call(&mut self, call: Call, _: Duration) -> Result<Reply, Fault> {
        Box::pin(self.0.respond(call)).await
    }
}
