//! Requests to stop.

use std::io;

#[derive(Clone, Copy)]
pub(super) enum Signal {
    Interrupt,
    #[cfg_attr(windows, expect(dead_code, reason = "Windows has no such signal"))]
    Terminate,
}

/// Gives an item for each Ctrl-C or SIGTERM.
pub(super) fn signals() -> io::Result<tokio::sync::mpsc::UnboundedReceiver<Signal>> {
    let (sender, signals) = tokio::sync::mpsc::unbounded_channel();
    #[cfg(unix)]
    let sources = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            (signal(SignalKind::terminate())?, Signal::Terminate),
            (signal(SignalKind::interrupt())?, Signal::Interrupt),
        ]
    };
    #[cfg(windows)]
    let sources = [(tokio::signal::windows::ctrl_c()?, Signal::Interrupt)];
    for (mut source, signal) in sources {
        let sender = sender.clone();
        tokio::spawn(
            async move { while source.recv().await.is_some_and(|()| sender.send(signal).is_ok()) {} },
        );
    }
    Ok(signals)
}
