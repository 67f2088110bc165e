//! From a request to its stream of events.

mod answer;
mod engine;
mod events;
mod handles;
mod request;
mod work;

pub(crate) use answer::Answer;
pub(crate) use engine::Engine;
pub use events::{Chunk, Event, FinishReason, Summary, TokenLogprob};
pub use handles::{Generation, Ticket};
pub use request::{Input, Message, Request};
pub(crate) use work::Work;
