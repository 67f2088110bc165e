//! What differs between an operating system and a browser, which has no threads to block and no files.

#[cfg(target_family = "wasm")]
mod browser;
#[cfg(not(target_family = "wasm"))]
mod native;

#[cfg(target_family = "wasm")]
pub use browser::*;
#[cfg(not(target_family = "wasm"))]
pub(crate) use native::*;

pub(crate) const IS_BROWSER: bool = cfg!(target_family = "wasm");
