//! Hugging Face's names for tensors. Architectures ask for them by their names in GGUF.

use super::Conventions;

/// Names here omit the model's prefix and the `.weight` or `.bias`. `#` is the layer, and `*` the expert.
const COMMON: &[(&str, &str)] = &[
    ("token_embd", "embed_tokens"),
    ("token_types", "embeddings.token_type_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("cls", "pooler.dense"),
    ("cls.output", "classifier"),
    ("attn_norm", "layers.#.input_layernorm"),
    ("attn_qkv", "layers.#.self_attn.qkv_proj"),
    ("attn_q", "layers.#.self_attn.q_proj"),
    ("attn_k", "layers.#.self_attn.k_proj"),
    ("attn_v", "layers.#.self_attn.v_proj"),
    ("attn_q_norm", "layers.#.self_attn.q_norm"),
    ("attn_k_norm", "layers.#.self_attn.k_norm"),
    ("attn_output", "layers.#.self_attn.o_proj"),
    ("ffn_norm", "layers.#.post_attention_layernorm"),
    ("ffn_gate", "layers.#.mlp.gate_proj"),
    ("ffn_up", "layers.#.mlp.up_proj"),
    ("ffn_down", "layers.#.mlp.down_proj"),
    ("ffn_gate_inp", "layers.#.mlp.gate"),
    ("ffn_gate.*", "layers.#.mlp.experts.*.gate_proj"),
    ("ffn_up.*", "layers.#.mlp.experts.*.up_proj"),
    ("ffn_down.*", "layers.#.mlp.experts.*.down_proj"),
    ("ffn_gate_inp", "layers.#.block_sparse_moe.gate"),
    ("ffn_gate.*", "layers.#.block_sparse_moe.experts.*.w1"),
    ("ffn_up.*", "layers.#.block_sparse_moe.experts.*.w3"),
    ("ffn_down.*", "layers.#.block_sparse_moe.experts.*.w2"),
];

/// What may come before those names: it depends on the class that the model was saved from.
pub(super) const PREFIXES: &[&str] = &[
    "model.",
    "",
    "bert.",
    "nomic_bert.",
    "language_model.model.",
    "model.language_model.",
    "language_model.",
];

/// The names, less their prefix, that a tensor such as `blk.3.ffn_up.7.weight` may have.
pub(super) fn in_folders(conventions: &Conventions, name: &str) -> Vec<String> {
    let (stem, kind) = name.rsplit_once('.').unwrap_or_default();
    let (layer, stem) = stem.strip_prefix("blk.").and_then(|rest| rest.split_once('.')).unwrap_or(("", stem));
    let expert = stem.rsplit_once('.').filter(|(_, last)| last.parse::<usize>().is_ok());
    let (stem, expert) = expert.map_or((stem.into(), ""), |(stem, expert)| (format!("{stem}.*"), expert));
    let own = conventions.names.iter().any(|(gguf, _)| *gguf == stem);
    let known = if own { conventions.names } else { COMMON }.iter().filter(|(gguf, _)| *gguf == stem);
    known.map(|(_, name)| format!("{}.{kind}", name.replace('#', layer).replace('*', expert))).collect()
}

/// For each row of GGUF's queries or keys, the row that it was in the folder.
pub(super) fn reordered_rows(rows: usize, head_size: usize) -> impl Iterator<Item = usize> {
    (0..rows).map(move |row| {
        let within = row % head_size;
        row - within + within / 2 + within % 2 * (head_size / 2)
    })
}

pub(super) fn is_query_or_key(name: &str) -> bool {
    name.contains(".attn_q.") || name.contains(".attn_k.")
}
