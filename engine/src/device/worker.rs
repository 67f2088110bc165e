//! A handle on a worker. No call to it can block beyond its deadline, and none can panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keel_core::{Fault, FaultKind};

use super::protocol::{Call, Message, Reply};
use super::session::Session;
use super::signals::Signals;

/// Added to a deadline, so that a worker's own timeout, which can say more, comes first.
const GRACE: Duration = Duration::from_millis(500);
/// How long a dismissed worker gets to free its memory before another may need it.
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);
const MIN_HEARTBEAT_GAP: Duration = Duration::from_millis(100);

pub(super) type Launcher = Arc<dyn Fn() -> Result<Worker, Fault> + Send + Sync>;

pub(super) trait Handler {
    fn handle(&mut self, call: Call) -> Result<Reply, Fault>;
}

impl Handler for Session {
    fn handle(&mut self, call: Call) -> Result<Reply, Fault> {
        pollster::block_on(self.respond(call))
    }
}

pub(super) struct Worker {
    calls: Option<Sender<Call>>,
    messages: Receiver<Message>,
    /// Ends a child process. A thread cannot be ended, and is abandoned if it is stuck.
    kill: Option<Box<dyn FnOnce() + Send>>,
    stuck: bool,
}

impl Worker {
    /// Runs `body` on a new thread, with the worker's ends of the two channels.
    pub(super) fn spawn(
        body: impl FnOnce(Receiver<Call>, Sender<Message>) + Send + 'static,
        kill: Option<Box<dyn FnOnce() + Send>>,
    ) -> Result<Self, Fault> {
        let (calls, incoming) = mpsc::channel();
        let (outgoing, messages) = mpsc::channel();
        let worker = Self { calls: Some(calls), messages, kill, stuck: false };
        // Shader compilers recurse deeply.
        let thread = std::thread::Builder::new().name("keel-device".into()).stack_size(16 << 20);
        thread
            .spawn(|| body(incoming, outgoing))
            .map_err(|error| crash(format!("cannot start a thread: {error}")))?;
        Ok(worker)
    }

    pub(super) fn thread<H: Handler>(
        handler: impl FnOnce(Signals) -> H + Send + 'static,
    ) -> Result<Self, Fault> {
        let body = |calls: Receiver<Call>, messages: Sender<Message>| {
            serve(handler, calls.into_iter(), move |message| drop(messages.send(message)));
        };
        Self::spawn(body, None)
    }

    /// In this process.
    pub(super) fn beside(session: impl FnOnce(Signals) -> Session + Send + 'static) -> Result<Self, Fault> {
        Self::thread(session)
    }

    /// Blocks for as long as the worker sends heartbeats, and for `timeout` after that.
    pub(super) async fn call(&mut self, call: Call, timeout: Duration) -> Result<Reply, Fault> {
        // If the worker is gone, its last message or its silence says so below.
        let _ = self.calls.as_ref().and_then(|calls| calls.send(call).ok());
        let mut in_use = None;
        let reply = loop {
            match self.messages.recv_timeout(timeout + GRACE.min(timeout)) {
                Ok(Message::Heartbeat) => {}
                Ok(Message::Using(device)) => in_use = Some(device),
                Ok(Message::Done(reply)) => break reply,
                Err(RecvTimeoutError::Disconnected) => break Err(crash("the device's worker is gone")),
                Err(RecvTimeoutError::Timeout) => {
                    self.stuck = true;
                    break Err(Fault::timeout(timeout));
                }
            }
        };
        reply.map_err(|fault| Fault { device: fault.device.or(in_use), ..fault })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.calls = None;
        match self.kill.take() {
            Some(kill) => kill(),
            None if self.stuck => return,
            None => {}
        }
        let deadline = Instant::now() + TIME_TO_LEAVE;
        while self.messages.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {}
    }
}

/// Answers calls until they end or one fails.
pub(super) fn serve<H: Handler>(
    handler: impl FnOnce(Signals) -> H,
    calls: impl Iterator<Item = Call>,
    send: impl Fn(Message) + Send + Sync + 'static,
) {
    let send = Arc::new(send);
    let heartbeat_send = Arc::downgrade(&send);
    let last_heartbeat = Mutex::new(Instant::now());
    let heartbeat = Arc::new(move || {
        if let Ok(mut last) = last_heartbeat.try_lock()
            && last.elapsed() >= MIN_HEARTBEAT_GAP
            && let Some(send) = heartbeat_send.upgrade()
        {
            *last = Instant::now();
            send(Message::Heartbeat);
        }
    });
    let announce_send = Arc::downgrade(&send);
    let announce = Arc::new(move |device: &str| {
        announce_send.upgrade().inspect(|send| send(Message::Using(device.into())));
    });
    let mut handler = handler(Signals { heartbeat, announce });
    for call in calls {
        let reply = catch_unwind(AssertUnwindSafe(|| handler.handle(call)));
        let reply = reply.unwrap_or_else(|panic| Err(Fault::panicked(&*panic)));
        let fault = reply.as_ref().err().map(|fault| fault.kind);
        send(Message::Done(reply));
        match fault {
            None => {}
            // wgpu waits without limit when its queue is dropped, so a hung device is leaked.
            Some(FaultKind::Timeout) => return std::mem::forget(handler),
            Some(_) => break,
        }
    }
    let _ = catch_unwind(AssertUnwindSafe(|| drop(handler)));
}

pub(super) fn crash(detail: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Crash, detail)
}
