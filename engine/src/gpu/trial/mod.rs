//! Tries one dispatch at a time, on inputs from the CPU, so that no kernel is blamed for another's numbers.
//!
//! A trial is made and judged without a device. So there is one to report even if its kernel kills the driver.

mod invocation;
mod outputs;
mod rehearsal;
mod seeded;
#[cfg(not(target_family = "wasm"))]
mod translate;
mod twins;

pub(crate) use invocation::{Invocation, Operand, Written};
pub(crate) use outputs::{Element, Output};
pub(crate) use rehearsal::{Rehearsal, Site, Trial, Visitor};
pub(crate) use seeded::{model_shapes, rehearse};
#[cfg(not(target_family = "wasm"))]
pub(crate) use translate::{parse, translate};
