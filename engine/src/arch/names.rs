//! Hugging Face's names for tensors. Architectures ask for them by their names in GGUF.

use super::Conventions;

/// Names here omit the model's prefix, and the `.weight` or `.bias` if both have it. `#` is the layer, and `*` the expert.
const COMMON: &[(&str, &str)] = &[
    ("token_embd", "embed_tokens"),
    ("token_types", "embeddings.token_type_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("cls", "pooler.dense"),
    ("cls.output", "classifier"),
    ("dense_2", "2_Dense/linear"),
    ("dense_3", "3_Dense/linear"),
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
    ("ffn_gate_up_exps.weight", "layers.#.mlp.experts.gate_up_proj"),
    ("ffn_down_exps.weight", "layers.#.mlp.experts.down_proj"),
    ("exp_probs_b.bias", "layers.#.mlp.gate.e_score_correction_bias"),
    ("ffn_gate_shexp", "layers.#.mlp.shared_experts.gate_proj"),
    ("ffn_up_shexp", "layers.#.mlp.shared_experts.up_proj"),
    ("ffn_down_shexp", "layers.#.mlp.shared_experts.down_proj"),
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
    "roberta.",
    "mpnet.",
    "backbone.",
    "nomic_bert.",
    "language_model.model.",
    "model.language_model.",
    "model.text_model.",
    "language_model.",
];

/// The names, less their prefix, that a tensor such as `blk.3.ffn_up.7.weight` may have.
pub(super) fn in_folders(conventions: &Conventions, name: &str) -> Vec<String> {
    let own = listed(conventions.names, name);
    let mut names = if own.is_empty() { listed(COMMON, name) } else { own };
    // BERT's first checkpoints have TensorFlow's words.
    let older = |name: &String| {
        let (norm, kind) = name.split_once("LayerNorm.")?;
        Some(format!("{norm}LayerNorm.{}", if kind == "bias" { "beta" } else { "gamma" }))
    };
    names.extend(names.first().and_then(older));
    names
}

/// The names under `mtp` that a tensor of this `layer`, a draft head, may have. Nemotron's head is two layers there, and
/// Ollama's files mix GGUF's names with the folder's.
pub(super) fn in_head(conventions: &Conventions, name: &str, layer: usize) -> Vec<String> {
    let Some(own) = name.strip_prefix(&format!("blk.{layer}.")) else { return Vec::new() };
    let moved = |stem: String| match stem.strip_prefix(&format!("layers.{layer}.")) {
        Some(rest) => vec![format!("mtp.layers.0.{rest}"), format!("mtp.layers.1.{rest}")],
        None => vec![stem],
    };
    in_folders(conventions, name).into_iter().flat_map(moved).chain([format!("mtp.layers.0.{own}")]).collect()
}

/// What a table has for a tensor.
pub(super) fn listed(table: &[(&str, &str)], name: &str) -> Vec<String> {
    let (layer, whole) =
        name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')).unwrap_or(("", name));
    let (stem, kind) = whole.rsplit_once('.').unwrap_or_default();
    let expert = stem.rsplit_once('.').filter(|(_, last)| last.parse::<usize>().is_ok());
    let (stem, expert) = expert.map_or((stem.into(), ""), |(stem, expert)| (format!("{stem}.*"), expert));
    let spelt = |&(gguf, other): &(&str, &str)| {
        let other = (gguf == whole)
            .then(|| other.into())
            .or_else(|| (gguf == stem).then(|| format!("{other}.{kind}")))?;
        Some(other.replace('#', layer).replace('*', expert))
    };
    table.iter().filter_map(spelt).collect()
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
