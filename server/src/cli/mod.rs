//! The command line.

mod bars;
mod bench;
mod chat;
mod client;
mod convert;
mod create;
mod doctor;
mod failure;
mod inspect;
mod launch;
mod manage;
mod perplexity;
mod pictures;
mod placement;
mod profile;
mod prune;
mod report;
mod resolve;
mod run;
mod scratch;
mod serve;
mod session;
mod show;
mod signals;
mod speeds;
mod terminal;
mod text_file;
mod tokenize;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use failure::{Failure, cannot};
use placement::Placement;

/// Runs language models on any GPU.
#[derive(Parser)]
#[command(name = "keel", version, disable_version_flag = true)]
struct Arguments {
    /// Print the version
    #[arg(short = 'v', short_alias = 'V', long, action = clap::ArgAction::Version)]
    version: (),
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer a prompt, or chat if none is given
    Run(Box<run::Run>),
    /// Serve the Ollama, OpenAI, Anthropic and llama-server HTTP APIs on KEEL_HOST, else OLLAMA_HOST, else 127.0.0.1:11434
    #[command(alias = "start")]
    Serve(Box<serve::Serve>),
    /// Start a coding agent on a model, and leave its own configuration as it is
    Launch(launch::Launch),
    /// Download a model, or bring it up to date
    Pull(manage::Pull),
    /// Check and store a model, as a Modelfile describes it
    Create(create::Create),
    /// List the stored models
    #[command(alias = "ls")]
    List {
        /// Only names that start with this
        prefix: Option<String>,
    },
    /// Describe a stored model
    Show(show::Show),
    /// List the models that the running server has loaded
    Ps,
    /// Unload a model from the running server
    Stop { model: String },
    /// Give a stored model a second name
    Cp { source: String, destination: String },
    /// Remove stored models
    Rm {
        #[arg(required = true)]
        models: Vec<String>,
    },
    /// List what no stored model needs, such as replaced weights, and remove it if told to
    Prune(prune::Prune),
    /// Measure a model's prefill and decode speed
    Bench(bench::Bench),
    /// Measure how well a model predicts a text, and how far it is from a reference
    Perplexity(perplexity::Measure),
    /// Show what a model is, whether it will run, and everything that is wrong with it
    Inspect(inspect::Inspect),
    /// Write a mended copy of a GGUF file
    Repair(convert::Repair),
    /// Write a safetensors folder or a GGUF file as a GGUF file, quantised if asked
    Convert(convert::Convert),
    /// Print the token ids of standard input, as a JSON array
    Tokenize(tokenize::Tokenize),
    /// Test every kernel on every GPU adapter, and write a reproduction of each failure
    Doctor(Box<doctor::Arguments>),
    /// Test and time a GPU beside llama.cpp, in under eight minutes, and write a report to send
    Report(Box<report::Report>),
    /// Print a shell's script for completing Keel's commands
    Completions { shell: clap_complete::Shell },
    #[command(hide = true, aliases = ["signin", "signout"])]
    Push {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    #[command(hide = true)]
    Worker,
}

pub fn main() -> ExitCode {
    let mut translation = serve::Translation::of(std::env::args_os()).unwrap_or_else(|mistake| {
        Arguments::command().error(clap::error::ErrorKind::InvalidValue, terminal::harmless(&mistake)).exit()
    });
    let command = Arguments::parse_from(std::mem::take(&mut translation.arguments)).command;
    if !matches!(command, Command::Worker) {
        crate::logging::start(matches!(command, Command::Serve(_)));
        keel_engine::tools::survive_truncation();
    }
    let outcome = match command {
        Command::Run(run) => run.run(),
        Command::Serve(serve) => serve.run(translation),
        Command::Launch(launch) => match launch.run() {
            Ok(code) => return code,
            Err(failure) => Err(failure),
        },
        Command::Pull(pull) => client::Client::connect().and_then(|client| pull.run(&client)),
        Command::Create(create) => create.run(),
        Command::List { prefix } => manage::list(&prefix.unwrap_or_default()),
        Command::Show(show) => show.run(),
        Command::Ps => manage::running(),
        Command::Stop { model } => manage::stop(&model),
        Command::Cp { source, destination } => manage::copy(&source, &destination),
        Command::Rm { models } => manage::remove(&models),
        Command::Prune(prune) => prune.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "keel", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
        Command::Push { .. } => {
            Err(Failure::Other("pushing and signing in are not supported by Keel".into()))
        }
        Command::Bench(bench) => bench.run(),
        Command::Perplexity(measure) => measure.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Repair(repair) => repair.run(),
        Command::Convert(convert) => convert.run(),
        Command::Tokenize(tokenize) => tokenize.run(),
        Command::Doctor(doctor) => doctor::run(&doctor),
        Command::Report(report) => report.run(),
        Command::Worker => keel_engine::serve_worker(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as `head` does.
        Err(Failure::Io { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            let _ = writeln!(io::stderr(), "Error: {}", terminal::harmless(&failure.to_string()));
            ExitCode::FAILURE
        }
    }
}
