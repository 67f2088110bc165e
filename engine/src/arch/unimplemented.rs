//! Settings that would change a model's output, and that no architecture here implements.

use crate::error::Problem;
use crate::format::{Checkpoint, Key};
use crate::graph::Graph;

pub(super) const BIDIRECTIONAL: Key = Key { gguf: "", config: &["use_bidirectional_attention"] };
pub(super) const GROWTH: Key = Key {
    gguf: "attention.temperature_scale",
    config: &["rope_parameters.llama_4_scaling_beta", "rope_scaling.llama_4_scaling_beta"],
};
const CAUSAL: Key = Key { gguf: "attention.causal", config: &["is_causal", "causal"] };
const IS_DECODER: Key = Key { gguf: "", config: &["is_decoder"] };
const LOCAL_SCALING: Key = Key { gguf: "", config: &["rope_parameters.sliding_attention.rope_type"] };
/// Each does nothing while it is absent or zero.
const NUMBERS: &[Key] = &[
    Key { gguf: "attention.clamp_kqv", config: &["clip_qkv"] },
    Key { gguf: "attention.max_alibi_bias", config: &["alibi_bias_max"] },
    Key { gguf: "", config: &["rotary_scaling_factor"] },
    Key { gguf: "", config: &["rotary_emb_scale_base"] },
];
/// Each does nothing while it is absent or false.
const FLAGS: &[Key] = &[
    Key { gguf: "use_parallel_residual", config: &["parallel_block"] },
    Key { gguf: "", config: &["rotary_emb_interleaved"] },
    Key { gguf: "", config: &["prenorm"] },
    Key { gguf: "", config: &["add_cross_attention"] },
];

/// `graph` is what the architecture made of the checkpoint.
pub(super) fn refuse(checkpoint: &Checkpoint, graph: &Graph) -> Result<(), Problem> {
    let attentions = || graph.nodes.iter().filter_map(|node| node.op.attention());
    let looks_ahead = attentions().any(|attention| attention.mask.looks_ahead());
    let has_temperature = attentions().any(|attention| attention.temperature.is_some());
    let mut found = vec![
        (CAUSAL, checkpoint.flag(CAUSAL)? == Some(looks_ahead)),
        (IS_DECODER, looks_ahead && checkpoint.flag(IS_DECODER)? == Some(true)),
        // Gemma 4 has a word here, and judges it.
        (BIDIRECTIONAL, !looks_ahead && checkpoint.flag(BIDIRECTIONAL) == Ok(Some(true))),
        (GROWTH, !has_temperature && checkpoint.positive(GROWTH)?.is_some()),
        (LOCAL_SCALING, checkpoint.text(LOCAL_SCALING)?.is_some_and(|kind| kind != "default")),
    ];
    for &key in NUMBERS {
        found.push((key, checkpoint.positive(key)?.is_some()));
    }
    for &key in FLAGS {
        found.push((key, checkpoint.flag(key)? == Some(true)));
    }
    found.into_iter().find(|(_, is_set)| *is_set).map_or(Ok(()), |(key, _)| {
        Err(Problem::unsupported(
            format!("this value of {}", checkpoint.name_of(key)),
            "the architecture as it was published",
        ))
    })
}
