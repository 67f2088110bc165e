//! Modelfiles, in Ollama's grammar, with one more instruction for what that cannot say.

mod read;
mod write;

pub use read::{Modelfile, each_parameter, set_parameter};
pub use write::write;
