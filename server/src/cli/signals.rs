//! Requests to stop.

use std::io;

/// Gives an item for each Ctrl-C or SIGTERM.
pub(super) fn signals() -> io::Result<tokio::sync::mpsc::UnboundedReceiver<()>> {
    let (sender, signals) = tokio::sync::mpsc::unbounded_channel();
    #[cfg(unix)]
    let sources = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
    };
    #[cfg(windows)]
    let sources = [tokio::signal::windows::ctrl_c()?];
    for mut source in sources {
        let sender = sender.clone();
        tokio::spawn(async move { while source.recv().await.is_some_and(|()| sender.send(()).is_ok()) {} });
    }
    Ok(signals)
}
