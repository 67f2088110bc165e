//! The HTTP routes. Each protocol is an adapter from its JSON to an [`ask::Ask`], and from the events back.

mod answer;
mod anthropic;
mod ask;
mod backlog;
mod body;
mod client;
mod connections;
mod error;
mod guard;
mod health;
mod lanes;
mod memory;
mod meter;
mod metrics;
mod model_name;
mod observe;
mod ollama;
mod openai;
mod options;
mod prepared;
mod routes;
mod scope;
mod server;
mod tally;
mod tap;
mod target;
mod vectors;
mod web;
mod wire;

pub use connections::Connections;
use error::Reply;
pub use guard::Guard;
pub use routes::router;
pub use server::Server;
use server::Shared;
