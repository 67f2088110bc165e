//! How an architecture's files name and store things, apart from what it computes.

pub(super) struct Conventions {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// What `config.json` may give as `model_type`.
    pub model_types: &'static [&'static str],
    /// Hugging Face's names for tensors, where they differ from those in `names.rs`.
    pub names: &'static [(&'static str, &'static str)],
    /// Values for the settings that files may leave out, by their names in GGUF.
    pub defaults: &'static [(&'static str, f64)],
    /// Whether GGUF reorders the rows of queries and keys, so that RoPE turns neighbours.
    pub reorders_heads: bool,
    /// What GGUF has added to each norm's gain, and safetensors have not.
    pub gain_offset: f32,
}

impl Conventions {
    pub(super) const fn new(name: &'static str, model_types: &'static [&'static str]) -> Self {
        Self { name, model_types, names: &[], defaults: &[], reorders_heads: false, gain_offset: 0.0 }
    }
}
