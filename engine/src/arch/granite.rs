//! Granite: Llama's layers with four multipliers, perhaps with experts, and in the hybrids mostly with Mamba-2 for attention.

use super::blocks::Head;
use super::experts::Router;
use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Mask, Rotary, UpdateRule};

const CONVENTIONS: Conventions = Conventions {
    names: &[
        ("ffn_gate_inp", "layers.#.block_sparse_moe.router.layer"),
        ("ffn_gate_up_exps", "layers.#.block_sparse_moe.input_linear"),
        ("ffn_down_exps", "layers.#.block_sparse_moe.output_linear"),
        ("ffn_up_shexp", "layers.#.shared_mlp.input_linear"),
        ("ffn_down_shexp", "layers.#.shared_mlp.output_linear"),
        ("ssm_in", "layers.#.mamba.in_proj"),
        ("ssm_conv1d", "layers.#.mamba.conv1d"),
        ("ssm_a", "layers.#.mamba.A_log"),
        ("ssm_d", "layers.#.mamba.D"),
        ("ssm_dt.bias", "layers.#.mamba.dt_bias"),
        ("ssm_norm", "layers.#.mamba.norm"),
        ("ssm_out", "layers.#.mamba.out_proj"),
    ],
    reorders_heads: true,
    is_exported: false,
    ..Conventions::new("granite", &["granite"])
};

pub(super) const GRANITE: Architecture =
    Architecture { conventions: Conventions { is_exported: true, ..CONVENTIONS }, forward };
pub(super) const GRANITE_MOE: Architecture = Architecture {
    conventions: Conventions { name: "granitemoe", model_types: &["granitemoe"], ..CONVENTIONS },
    forward,
};
pub(super) const GRANITE_HYBRID: Architecture = Architecture {
    conventions: Conventions { name: "granitehybrid", model_types: &["granitemoehybrid"], ..CONVENTIONS },
    forward,
};

const EMBEDDING_SCALE: Key = Key { gguf: "embedding_scale", config: &["embedding_multiplier"] };
const RESIDUAL_SCALE: Key = Key { gguf: "residual_scale", config: &["residual_multiplier"] };
const SCORE_SCALE: Key = Key { gguf: "attention.scale", config: &["attention_multiplier"] };
const LOGIT_DIVISOR: Key = Key { gguf: "logit_scale", config: &["logits_scaling"] };
const HAS_ROPE: Key = Key { gguf: "rope.scaling.finetuned", config: &[] };
const POSITIONS: Key = Key { gguf: "", config: &["position_embedding_type"] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let has_rope = match net.checkpoint.architecture.as_str() {
        "granitemoehybrid" => net.only(POSITIONS, &["rope", "nope"])? == Some("rope"),
        _ => net.checkpoint.flag(HAS_ROPE)? != Some(false),
    };
    let rotary = if has_rope { rotary::read(net)? } else { Rotary::default() };
    let plain = net.attention(Mask::Causal);
    let attention = Attention { scale: net.number(SCORE_SCALE)?.unwrap_or(plain.scale), ..plain };
    let activation = net.activation(Activation::Silu)?;
    let mixture = net.mixture(Router::SOFTMAX)?;
    let is_hybrid =
        (0..net.settings.layers).any(|layer| net.tensors.has(&format!("blk.{layer}.ssm_in.weight")));
    let space = is_hybrid.then(|| net.state_space(UpdateRule::Mamba2)).transpose()?;
    let divisor = net.required(LOGIT_DIVISOR, Net::number)?;
    // Each block's result is to be scaled. Keeping the residual that much larger instead takes no operation,
    // since only norms read it, and only their epsilon notices.
    let residual_scale = net.number(RESIDUAL_SCALE)?.unwrap_or(1.0);
    net.settings.epsilon /= residual_scale * residual_scale;
    let embedding_scale = net.number(EMBEDDING_SCALE)?.unwrap_or(1.0);

    let x = net.embed(embedding_scale / residual_scale);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let mixed = if let Some(space) = space.filter(|_| net.has("ssm_in.weight")) {
            net.mamba2(h, space)
        } else {
            let [q, k, v] = net.qkv(h);
            let [q, k] = if has_rope { net.rope([q, k], &rotary) } else { [q, k] };
            net.attend([q, k, v], attention)
        };
        let x = net.add(x, mixed);

        let h = net.rms_norm("ffn_norm", x);
        let is_only_shared = mixture.is_none() && net.has("ffn_up_shexp.weight");
        let fed = if is_only_shared {
            net.mlp(h, "_shexp", activation)
        } else {
            net.feed_forward(h, activation, mixture.as_ref())
        };
        net.add(x, fed)
    });
    net.predict_with(Head { divisor, ..Head::PLAIN }, x)
}
