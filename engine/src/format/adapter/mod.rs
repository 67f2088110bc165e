//! LoRA adapters: a GGUF file, or a folder as PEFT or MLX saves it.

mod read;
mod settings;
#[cfg(test)]
mod tests;
mod whole;

pub(crate) use read::Adapter;
pub(super) use whole::apply;
