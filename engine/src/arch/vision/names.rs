//! Gives an encoder's tensors one set of names, close to those of llama.cpp's `mmproj` files.

use crate::format::Checkpoint;

const PREFIXES: &[&str] = &["model.", "vision_tower.", "vision_model.", "visual.", "v."];

/// Each of our names, and what `transformers`, Ollama and llama.cpp have for it. They apply in this order.
const SPELLINGS: &[(&str, &[&str])] = &[
    ("blk", &["encoder.layers", "transformer.layers", "blocks"]),
    (
        "patch_embd",
        &[
            "embeddings.patch_embedding",
            "patch_embedding",
            "patch_embed.proj",
            "patch_embed",
            "patch_conv",
            "patch_embedder.input_proj",
        ],
    ),
    ("position_embd", &["embeddings.position_embedding", "position_embedding", "pos_embed"]),
    ("position_embd.weight", &["patch_embedder.position_embedding_table"]),
    ("pre_ln", &["ln_pre", "encoder_norm"]),
    ("post_ln", &["post_layernorm", "merger.norm"]),
    ("ln1", &["layer_norm1", "norm1", "input_layernorm", "attention_norm", "attn_norm"]),
    ("ln2", &["layer_norm2", "norm2", "pre_feedforward_layernorm", "ffn_norm"]),
    ("attn_post_norm", &["post_attention_layernorm"]),
    ("ffn_post_norm", &["post_feedforward_layernorm"]),
    ("self_attn", &["attention"]),
    ("attn_q", &["self_attn.q_proj"]),
    ("attn_k", &["self_attn.k_proj"]),
    ("attn_v", &["self_attn.v_proj"]),
    ("attn_qkv", &["attn.qkv"]),
    ("attn_q_norm", &["self_attn.q_norm"]),
    ("attn_k_norm", &["self_attn.k_norm"]),
    ("attn_output", &["self_attn.out_proj", "self_attn.o_proj", "attn.proj", "attn_out"]),
    ("mlp", &["feed_forward"]),
    ("ffn_gate", &["mlp.gate_proj"]),
    ("ffn_up", &["mlp.up_proj", "mlp.fc1", "mlp.linear_fc1"]),
    ("ffn_down", &["mlp.down_proj", "mlp.fc2", "mlp.linear_fc2"]),
    ("weight", &["linear.weight"]),
    ("mm", &["multi_modal_projector", "embed_vision"]),
    ("mm.model.fc", &["connector.modality_projection.proj"]),
    ("mm.input_projection", &["mm.mm_input_projection", "mm.embedding_projection"]),
    ("mm.input_projection.weight", &["mm.mm_input_projection_weight"]),
    ("mm.soft_emb_norm", &["mm.mm_soft_emb_norm"]),
    ("mm.input_norm", &["mm.norm"]),
    ("mm.patch_merger", &["mm.patch_merger.merging_layer"]),
    ("mm.0", &["merger.linear_fc1"]),
    ("mm.1", &["mm.linear_1"]),
    ("mm.2", &["merger.linear_fc2", "mm.linear_2"]),
    ("deepstack", &["deepstack_merger_list", "deepstack_merger"]),
    ("fc1", &["linear_fc1"]),
    ("fc2", &["linear_fc2"]),
];

/// SigLIP's head for pooling, and what llama.cpp and Ollama keep a second copy of.
const UNNEEDED: &[&str] = &["head.", "token_embd.img_break", "clamp_data"];

pub(super) fn renamed(checkpoint: &Checkpoint) -> Checkpoint {
    let tensors = checkpoint.tensors.iter().map(|(name, tensor)| (ours(name), tensor.clone()));
    let needed = tensors.filter(|(name, _)| !UNNEEDED.iter().any(|start| name.starts_with(start)));
    Checkpoint::bare(checkpoint.architecture.clone(), checkpoint.metadata.clone(), needed.collect())
}

fn ours(name: &str) -> String {
    let bare = PREFIXES.iter().fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    let mut dotted = format!(".{bare}.");
    for (own, others) in SPELLINGS {
        if let Some(other) =
            others.iter().find(|other| dotted.contains(*other) && dotted.contains(&format!(".{other}.")))
        {
            dotted = dotted.replace(&format!(".{other}."), &format!(".{own}."));
        }
    }
    dotted[1..dotted.len() - 1].into()
}
