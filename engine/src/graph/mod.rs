//! A model as a list of small operations: the only language that `arch`, `cpu` and `gpu` share.
//!
//! An architecture writes a [`Graph`]. Each device gets a [`Subgraph`] of it, which is fused and given buffers.

mod attention;
mod backend;
mod builder;
mod chain;
mod fuse;
mod node;
mod ops;
mod recurrence;
mod routing;
mod subgraph;
#[cfg(test)]
mod tests;
mod times;
mod weights;
mod whole;

pub(crate) use attention::{Attention, Heads, Mask, Pairing, Rotary, ScoreBiases, Temperature};
pub(crate) use backend::{Backend, Capacity, Heartbeat, Results};
pub(crate) use builder::Builder;
pub(crate) use chain::{Announce, Chain, Part};
pub(crate) use node::{Node, Scope, Shape, Value};
pub(crate) use ops::{Activation, Lookup, Norm, Op, Pooling};
pub(crate) use recurrence::{Convolution, Decay, Recurrence, RecurrentHeads, UpdateRule};
pub(crate) use routing::{Gating, Groups, Routing};
pub(crate) use subgraph::{CacheShape, Subgraph};
pub use times::{Ceilings, KernelTime, StepTimes};
pub(crate) use weights::{Weight, Weights};
pub(crate) use whole::{Fusion, Graph};
