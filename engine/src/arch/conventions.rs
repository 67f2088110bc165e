//! How an architecture's files name and store things, apart from what it computes.

pub(super) struct Conventions {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// Its other names in GGUF, such as Ollama's.
    pub aliases: &'static [&'static str],
    /// What `config.json` may give as `model_type`.
    pub model_types: &'static [&'static str],
    /// Hugging Face's names for tensors, where they differ from those in `names.rs`.
    pub names: &'static [(&'static str, &'static str)],
    /// Other names that GGUF files have for tensors, written in the same way.
    pub spellings: &'static [(&'static str, &'static str)],
    /// Whether its tensors already have the names that it asks for, whatever their files call them.
    pub is_renamed: bool,
    /// Values for the settings that files may leave out, by either of their names.
    pub defaults: &'static [(&'static str, f64)],
    /// Whether GGUF reorders the rows of queries and keys, so that RoPE turns neighbours.
    pub reorders_heads: bool,
    /// What GGUF has added to each norm's gain, and safetensors have not.
    pub gain_offset: f32,
    /// Whether its forward pass finds the sizes of its heads, where the usual settings do not give them.
    pub measures_heads: bool,
    /// Whether what it notes for export is the GGUF that llama.cpp expects.
    pub is_exported: bool,
    /// Whether its layers' own code also serves for a multi-token-prediction head.
    pub runs_draft_head: bool,
}

impl Conventions {
    pub(super) const fn new(name: &'static str, model_types: &'static [&'static str]) -> Self {
        Self {
            name,
            aliases: &[],
            model_types,
            names: &[],
            spellings: &[],
            is_renamed: false,
            defaults: &[],
            reorders_heads: false,
            gain_offset: 0.0,
            measures_heads: false,
            is_exported: true,
            runs_draft_head: false,
        }
    }
}
