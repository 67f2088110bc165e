//! The drafted tokens that a step also checks: from the sequence's own text, or from a draft model.
//!
//! A drafted token saves a step only when the sampler draws that very token, so no answer's odds change.

mod account;
mod choice;
mod costs;
mod drafting;
mod following;
mod lookup;
mod odds;
mod proposal;
mod prospects;
mod trail;

pub(super) use costs::Costs;
pub(super) use drafting::Drafting;
pub use odds::Guess;
pub use proposal::{Drafts, Proposal, Round};
pub(super) use prospects::Prospects;
