//! `keel serve`

mod flags;
mod llama;
mod llama_tables;

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::Args;
use flags::Flags;
pub(super) use llama::Translation;
use tokio_util::sync::CancellationToken;

use super::signals::signals;
use super::{Failure, Placement, cannot, resolve};
use crate::api::{Connections, Guard, Presets, Server};
use crate::catalog::{self, Catalog};
use crate::store::Entry;
use crate::{logging, settings};

const SPARE_THREADS: usize = 64;

#[derive(Args)]
#[command(
    args_override_self = true,
    after_help = "llama-server's other flags work too, such as -c, -hf, -ngl, -np, -ctk and --temp."
)]
pub(super) struct Serve {
    /// Models to serve besides the stored ones. A file or folder is served under its own name, less .gguf
    #[arg(conflicts_with = "only")]
    models: Vec<PathBuf>,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    flags: Flags,
}

impl Serve {
    pub(super) fn run(self, Translation { presets, notices, .. }: Translation) -> Result<(), Failure> {
        notices.iter().for_each(|notice| log::warn!("{notice}"));
        let served = self.serve(presets);
        if !logging::flush() && served.is_err() {
            // Nobody reads standard error, so to write the failure there would never end.
            std::process::exit(1);
        }
        served
    }

    fn serve(self, presets: Presets) -> Result<(), Failure> {
        let options = self.flags.amend(self.placement.load_options()?)?;
        let drain = settings::drain_timeout()?;
        keel_engine::tools::validate(&options)?;
        let access = settings::access(self.flags.keys()?)?;
        let listener = listen(self.flags.address()?)?;
        let guard = Guard::new(listener.local_addr().map_err(cannot("listen"))?.ip(), access);
        let (given, only) = match self.flags.only_model()? {
            Some((entry, alias)) => (vec![entry], Some(alias)),
            None => (self.entries()?, None),
        };
        let catalog = Catalog { store: settings::store()?, given, only };
        if catalog.only.is_none() {
            catalog.store.tidy();
            catalog.store.close_conversations();
            catalog.store.announce();
        }
        // Every request in the queue may be holding a thread, as an upload does.
        let threads = settings::max_requests(&options)?.saturating_add(SPARE_THREADS).min(1 << 20);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().max_blocking_threads(threads).enable_all().build();
        let runtime = runtime.map_err(cannot("start the server"))?;
        let served = runtime.block_on(async {
            let server = Server::new(catalog, options, guard, presets)?;
            server.load_only_model().await?;
            serve(listener, server, drain).await.map_err(cannot("serve"))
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

fn listen((host, port): (String, u16)) -> Result<TcpListener, Failure> {
    TcpListener::bind((host.as_str(), port)).map_err(|cause| {
        let advice = match cause.kind() {
            ErrorKind::AddrInUse => {
                "Ollama or another Keel probably holds it: stop that, or set KEEL_HOST or --port"
            }
            _ => "check --host, KEEL_HOST and OLLAMA_HOST",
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
