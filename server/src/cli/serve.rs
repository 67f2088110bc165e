//! `keel serve`

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::Args;
use tokio_util::sync::CancellationToken;

use super::signals::signals;
use super::{Failure, Placement, cannot, resolve};
use crate::api::{Connections, Guard, Server};
use crate::catalog::{self, Catalog};
use crate::store::Entry;
use crate::{logging, settings};

const SPARE_THREADS: usize = 64;

#[derive(Args)]
pub(super) struct Serve {
    /// Models to serve besides the stored ones. A file or folder is served under its own name, less .gguf
    models: Vec<PathBuf>,
    #[command(flatten)]
    placement: Placement,
}

impl Serve {
    pub(super) fn run(self) -> Result<(), Failure> {
        let served = self.serve();
        if !logging::flush() && served.is_err() {
            // Nobody reads standard error, so to write the failure there would never end.
            std::process::exit(1);
        }
        served
    }

    fn serve(self) -> Result<(), Failure> {
        let options = self.placement.load_options()?;
        let drain = settings::drain_timeout()?;
        keel_engine::tools::validate(&options)?;
        let access = settings::access()?;
        let listener = listen()?;
        let guard = Guard::new(listener.local_addr().map_err(cannot("listen"))?.ip(), access);
        let catalog = Catalog { store: settings::store()?, given: self.entries()? };
        catalog.store.tidy();
        catalog.store.close_conversations();
        catalog.store.announce();
        // Every request in the queue may be holding a thread, as an upload does.
        let threads = settings::max_requests(&options)?.saturating_add(SPARE_THREADS).min(1 << 20);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().max_blocking_threads(threads).enable_all().build();
        let runtime = runtime.map_err(cannot("start the server"))?;
        let served = runtime.block_on(async {
            serve(listener, Server::new(catalog, options, guard)?, drain).await.map_err(cannot("serve"))
        });
        // A pull or a load may be at work, and neither leaves anything half done.
        runtime.shutdown_timeout(Duration::from_secs(1));
        served
    }

    fn entries(&self) -> Result<Vec<Entry>, Failure> {
        let mut entries: Vec<Entry> = Vec::new();
        for model in &self.models {
            if resolve::stored(model)?.is_some() {
                continue;
            }
            let entry = catalog::checked_entry(model)?;
            match entries.iter().find(|earlier| earlier.name == entry.name) {
                Some(earlier) if earlier.digest == entry.digest => {}
                Some(_) => {
                    return Err(Failure::Other(format!(
                        "two models would be named {}; rename one",
                        entry.name
                    )));
                }
                None => entries.push(entry),
            }
        }
        Ok(entries)
    }
}

fn listen() -> Result<TcpListener, Failure> {
    let (host, port) = settings::listen_address()?;
    TcpListener::bind((host.as_str(), port)).map_err(|cause| {
        let advice = match cause.kind() {
            ErrorKind::AddrInUse => "Ollama or another Keel probably holds it: stop that, or set KEEL_HOST",
            _ => "check KEEL_HOST and OLLAMA_HOST",
        };
        Failure::Other(format!("cannot listen on {host}:{port}: {cause}; {advice}"))
    })
}

async fn serve(listener: TcpListener, server: Arc<Server>, drain: Duration) -> io::Result<()> {
    let mut signals = signals()?;
    server.catalog.given.iter().for_each(|entry| log::info!("serving {}", entry.name));
    let address = listener.local_addr()?;
    let connections = Connections::new(listener, Arc::clone(&server))?;
    log::info!("listening on http://{address}");
    let draining = CancellationToken::new();
    let impatience = async {
        signals.recv().await;
        log::info!("draining: answers in progress have {drain:?} to finish, unless the signal comes again");
        server.is_draining.store(true, Ordering::Relaxed);
        draining.cancel();
        let _ = tokio::time::timeout(drain, signals.recv()).await;
    };
    tokio::select! {
        () = connections.serve(draining.clone()) => {
            log::info!("stopped");
            Ok(())
        }
        () = impatience => Err(io::Error::other("answers were still in progress when it had to stop")),
    }
}
