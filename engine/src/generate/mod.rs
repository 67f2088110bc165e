//! From a request to its stream of events.

mod answer;
mod contract;
mod cuts;
mod engine;
mod events;
mod halt;
mod handles;
mod outbox;
mod request;
mod rules;
mod work;

pub(crate) use answer::{Answer, Extent, Prompt};
use contract::Contract;
pub(crate) use cuts::Cuts;
pub(crate) use engine::Engine;
pub use events::{Chunk, Event, FinishReason, Summary, TokenLogprob};
pub use halt::Halt;
pub use handles::{Generation, Ticket};
pub use request::{Input, Overflow, Request};
pub(crate) use rules::Rulebook;
pub(crate) use work::Work;
