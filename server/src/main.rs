//! The `keel` program: a command line and an HTTP server around `keel-engine`.

mod api;
mod catalog;
mod cli;
mod environment;
mod http;
mod logging;
mod modelfile;
mod pool;
mod settings;
mod store;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main()
}
