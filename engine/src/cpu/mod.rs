//! Every operation in Rust: the oracle for the kernels, and the device of last resort.

mod attention;
mod backend;
mod cache;
mod ceilings;
mod conv;
mod cores;
mod experts;
mod plain;
mod precision;
mod prefetch;
// Some of it is for instructions that only these two have.
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused))]
mod products;
mod rope;
mod scan;
pub(crate) mod single;
mod stateless;
mod team;
#[cfg(test)]
mod tests;
mod tiles;
mod vectors;

pub(crate) use backend::{Cpu, footprint};
pub use precision::CpuPrecision;
pub(crate) use products::Multiplier;
