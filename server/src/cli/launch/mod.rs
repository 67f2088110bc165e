//! `keel launch`

mod agents;

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use agents::{Agent, Endpoint};
use axum::http::StatusCode;
use clap::Args;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::client::{Client, is_this_machine};
use super::manage::Pull;
use super::signals::{Signal, signals};
use super::{Failure, Placement, cannot, resolve};
use crate::api::{self, Connections, Guard, Server};
use crate::catalog::{self, Catalog};
use crate::settings::{self, Access};
use crate::store::Entry;

/// An agent's instructions and tools alone take about half of this.
const ROOMY_CONTEXT: u64 = 32_768;
const EXIT_CHECKS: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Launch {
    agent: Agent,
    /// A stored model's name, which is pulled if need be, or the path of a GGUF file or a safetensors folder
    #[arg(long, short)]
    model: PathBuf,
    #[command(flatten)]
    placement: Placement,
    /// The agent's own arguments, after --
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Launch {
    /// Gives the agent's own exit code.
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        let [name, package] = self.agent.names();
        let program = which::which(name).map_err(|_| {
            Failure::Other(format!(
                "{name} is not on the PATH; install it, as with `npm install -g {package}`"
            ))
        })?;
        let runtime = Runtime::new().map_err(cannot("start a thread"))?;
        let (model, given) = match resolve::name(&self.model) {
            Some(name) => (name.to_string(), Vec::new()),
            None => catalog::checked_entry(&self.model).map(|entry| (entry.name.to_string(), vec![entry]))?,
        };
        // A running server takes neither paths nor a choice of device, and the agent would not tell it the context.
        let can_share =
            given.is_empty() && self.placement.device.is_none() && self.placement.context.is_none();
        let (client, key) = match if can_share { Client::running()? } else { None } {
            Some(client) => (client, settings::api_key().unwrap_or("keel".into())),
            None => self.serve(&runtime, given)?,
        };
        let context = load(&client, &model)?;
        let endpoint = Endpoint { url: client.url().into(), key, model, context };

        let scratch = tempfile::tempdir().map_err(cannot("make a temporary folder"))?;
        let mut command = Command::new(program);
        self.agent.configure(&mut command, &endpoint, scratch.path()).map_err(cannot("set the agent up"))?;
        bypass_proxy(&mut command, &endpoint.url);
        // The terminal is the agent's from here on, and each failure reaches it in a reply.
        log::set_max_level(log::LevelFilter::Off);
        let status =
            runtime.block_on(attend(command.args(&self.arguments))).map_err(cannot(format!("run {name}")))?;
        runtime.shutdown_background();
        Ok(status.code().map_or(ExitCode::FAILURE, |code| u8::try_from(code).unwrap_or(1).into()))
    }

    /// Starts a server that lasts as long as this command, on a free port and with a key of its own.
    fn serve(&self, runtime: &Runtime, given: Vec<Entry>) -> Result<(Client, String), Failure> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(cannot("listen"))?;
        let address = listener.local_addr().map_err(cannot("listen"))?;
        let key = api::id("keel_");
        let guard = Guard::new(address.ip(), Access { keys: vec![key.clone()], ..Access::default() });
        let _inside = runtime.enter();
        let catalog = Catalog { store: settings::store()?, given, only: None };
        catalog.store.close_conversations();
        let server = Server::new(catalog, self.placement.load_options()?, guard, Default::default())?;
        let connections = Connections::new(listener, Arc::clone(&server)).map_err(cannot("serve"))?;
        runtime.spawn(connections.serve(CancellationToken::new()));
        Ok((Client::at(format!("http://{address}"), Some(key.clone()), true)?, key))
    }
}

/// Gives the model's context.
fn load(client: &Client, model: &str) -> Result<u64, Failure> {
    let named = json!({ "model": model });
    let card = match client.post("/api/show", &named) {
        Err(Failure::Refused { status: StatusCode::NOT_FOUND, .. }) => {
            Pull { model: model.into(), insecure: false, limit_rate: None }.run(client)?;
            client.post("/api/show", &named)?
        }
        card => card?,
    };
    let listed = |list: &Value| list.as_array().cloned().unwrap_or_default();
    if !listed(&card["capabilities"]).contains(&json!("tools")) {
        return Err(Failure::Other(format!(
            "{model} was not taught to call tools, which an agent needs; choose a model whose `keel show` lists tools"
        )));
    }
    log::info!("loading {model}");
    client.post("/api/generate", &named)?;
    let is_this =
        |loaded: &Value| loaded["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(model));
    let loaded = listed(&client.get("/api/ps")?["models"]).into_iter().find(is_this);
    let context = loaded.and_then(|loaded| loaded["context_length"].as_u64()).ok_or_else(|| {
        Failure::Other(format!("the server unloaded {model} at once; give it a KEEL_KEEP_ALIVE above 0"))
    })?;
    if context < ROOMY_CONTEXT {
        log::warn!(
            "warning: {model} has a context of {context} tokens here, and agents need about {ROOMY_CONTEXT}; \
             raise its num_ctx or --context, or choose a model that leaves more room"
        );
    }
    Ok(context)
}

/// Agents send even loopback through a proxy that the environment names, and the proxy would see the user's code.
fn bypass_proxy(command: &mut Command, url: &str) {
    if reqwest::Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_this_machine)) {
        let given = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY")).unwrap_or_default();
        let hosts = if given == "*" { given } else { format!("localhost,127.0.0.1,::1,{given}") };
        command.envs(["no_proxy", "NO_PROXY"].map(|name| (name, hosts.trim_end_matches(','))));
    }
}

/// Ctrl-C reaches the agent from the terminal, and is the agent's to act on. A request to end is passed on to it.
async fn attend(command: &mut Command) -> io::Result<ExitStatus> {
    let mut signals = signals()?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Ok(Some(Signal::Terminate)) = tokio::time::timeout(EXIT_CHECKS, signals.recv()).await {
            terminate(&mut child);
        }
    }
}

#[cfg(unix)]
fn terminate(child: &mut Child) {
    // SAFETY: the call takes no pointer, and the id is still the child's, which has not been waited for.
    unsafe { libc::kill(child.id().cast_signed(), libc::SIGTERM) };
}

#[cfg(not(unix))]
fn terminate(child: &mut Child) {
    let _ = child.kill();
}
