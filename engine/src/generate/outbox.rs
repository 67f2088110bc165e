//! Hands an answer's events on, in order. A check against a schema can take long, so the engine's task makes none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_channel::oneshot;

use super::Event;
use crate::error::{Error, Result};
use crate::platform;

type Sink = Box<dyn FnMut(Result<Event>) + Send>;
/// It gives the event, if that passes.
type Pending = Box<dyn FnOnce() -> Result<Event> + Send>;

pub(super) struct Outbox {
    route: Route,
    /// Set when a check has failed, which ends the answer.
    cancelled: Arc<AtomicBool>,
}

enum Route {
    Direct(Sink),
    /// From the first check on, a task of the answer's own has the sink.
    Relayed(UnboundedSender<Pending>),
}

impl Outbox {
    pub(super) fn new(sink: Sink, cancelled: Arc<AtomicBool>) -> Self {
        Self { route: Route::Direct(sink), cancelled }
    }

    pub(super) fn send(&mut self, event: Result<Event>) {
        match &mut self.route {
            Route::Direct(sink) => sink(event),
            Route::Relayed(relay) => drop(relay.unbounded_send(Box::new(|| event))),
        }
    }

    /// Sends what `check` gives. If that is an error, nothing follows it.
    pub(super) fn send_checked(
        &mut self,
        check: impl FnOnce() -> Result<Event> + Send + 'static,
    ) -> Result<()> {
        if let Route::Direct(_) = self.route {
            self.start_relay()?;
        }
        if let Route::Relayed(relay) = &self.route {
            drop(relay.unbounded_send(Box::new(check)));
        }
        Ok(())
    }

    fn start_relay(&mut self) -> Result<()> {
        let (relay, mut pending) = unbounded::<Pending>();
        // The sink goes over only once there is a task, so that it can be told if there is none.
        let (hand_over, handed) = oneshot::channel::<Sink>();
        let cancelled = Arc::clone(&self.cancelled);
        let spawned = platform::spawn("keel-checks", async move || {
            let Ok(mut sink) = handed.await else { return };
            while let Ok(event) = pending.recv().await.map(|check| check()) {
                if event.is_err() {
                    cancelled.store(true, Ordering::Relaxed);
                    return sink(event);
                }
                sink(event);
            }
        });
        spawned.map_err(Error::no_thread)?;
        if let Route::Direct(sink) = std::mem::replace(&mut self.route, Route::Relayed(relay)) {
            drop(hand_over.send(sink));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::generate::Chunk;

    #[test]
    fn a_check_holds_up_only_the_events_behind_it() {
        let chunk = |text: &str| Event::Chunk(Chunk { text: text.into(), ..Chunk::default() });
        let (sender, events) = mpsc::channel();
        let cancelled = Arc::<AtomicBool>::default();
        let mut outbox = Outbox::new(Box::new(move |event| drop(sender.send(event))), Arc::clone(&cancelled));
        let (release, released) = mpsc::channel();
        outbox.send(Ok(chunk("a")));
        outbox.send_checked(move || released.recv().map(chunk).or(Err(Error::Stopped))).unwrap();
        outbox.send(Ok(chunk("c")));
        outbox.send_checked(|| Err(Error::Violation("d".into()))).unwrap();
        outbox.send(Ok(chunk("e")));
        release.send("b").unwrap();
        let texts: Vec<_> =
            events.iter().map(|event| event.ok().map(|event| event.text().to_string())).collect();
        assert_eq!(texts, [Some("a".into()), Some("b".into()), Some("c".into()), None]);
        assert!(cancelled.load(Ordering::Relaxed));
    }
}
