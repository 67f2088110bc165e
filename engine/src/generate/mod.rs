//! From a request to its stream of events.

mod answer;
mod contract;
mod cuts;
mod engine;
mod events;
mod halt;
mod handles;
mod opening;
mod outbox;
mod preview;
mod request;
mod rules;
mod scores;
mod work;

pub(crate) use answer::{Answer, Extent, Prompt};
use contract::Contract;
pub(crate) use cuts::Cuts;
pub(crate) use engine::Engine;
pub use events::{
    CallPiece, Chunk, Drafted, Event, FinishReason, Prefill, PromptToken, Summary, TokenLogprob,
};
pub use halt::Halt;
pub use handles::{EventStream, Generation, Ticket};
pub(crate) use opening::Opening;
pub use request::{Input, MAX_TOOLS, Overflow, Request};
pub(crate) use rules::Rulebook;
pub(crate) use work::Work;
