//! `keel serve`

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use axum::serve::ListenerExt;
use clap::Args;

use super::{Failure, Placement, cannot, resolve};
use crate::api::{self, Server};
use crate::catalog::{self, Catalog};
use crate::pool::Pool;
use crate::settings;
use crate::store::{Entry, Store};

#[derive(Args)]
pub(super) struct Serve {
    /// Models to serve besides the stored ones. A file or folder is served under its own name, less .gguf
    models: Vec<PathBuf>,
    #[command(flatten)]
    placement: Placement,
}

impl Serve {
    pub(super) fn run(self) -> Result<(), Failure> {
        let (options, keep_alive) = (self.placement.load_options()?, settings::keep_alive()?);
        let most_loaded = settings::most_loaded_models()?;
        options.device.validate()?;
        let listener = listen()?;
        let catalog = Catalog { store: Store::new(&settings::home()?), given: self.entries()? };
        let runtime = tokio::runtime::Runtime::new().map_err(cannot("start the server"))?;
        let served = runtime.block_on(async {
            let server = Arc::new(Server { catalog, pool: Pool::start(options, keep_alive, most_loaded) });
            serve(listener, server).await
        });
        served.map_err(cannot("serve"))
    }

    fn entries(&self) -> Result<Vec<Entry>, Failure> {
        let mut entries: Vec<Entry> = Vec::new();
        for model in &self.models {
            let entry = resolve::stored(model)?.map_or_else(|| catalog::entry_for(model), Ok)?;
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

async fn serve(listener: TcpListener, server: Arc<Server>) -> io::Result<()> {
    server.catalog.given.iter().for_each(|entry| log::info!("serving {}", entry.name));
    log::info!("listening on http://{}", listener.local_addr()?);
    listener.set_nonblocking(true)?;
    // Without this, a token could wait for the next one to fill its packet.
    let listener =
        tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, api::router(server)).await
}
