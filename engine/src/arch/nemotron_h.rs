//! Nemotron-H and Nemotron 3: each layer is one block, of Mamba-2, of attention without RoPE, or of an MLP or experts.

use super::experts::Router;
use super::{Architecture, Conventions, Net, Role};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Mask, UpdateRule};

pub(super) const NEMOTRON_H: Architecture = Architecture {
    conventions: Conventions {
        aliases: &["nemotron_h_moe", "nemotron_h_omni"],
        names: &[
            ("token_embd", "embeddings"),
            ("output_norm", "norm_f"),
            ("attn_norm", "layers.#.norm"),
            ("attn_q", "layers.#.mixer.q_proj"),
            ("attn_k", "layers.#.mixer.k_proj"),
            ("attn_v", "layers.#.mixer.v_proj"),
            ("attn_output", "layers.#.mixer.o_proj"),
            ("ssm_in", "layers.#.mixer.in_proj"),
            ("ssm_conv1d", "layers.#.mixer.conv1d"),
            ("ssm_a", "layers.#.mixer.A_log"),
            ("ssm_d", "layers.#.mixer.D"),
            ("ssm_dt.bias", "layers.#.mixer.dt_bias"),
            ("ssm_norm", "layers.#.mixer.norm"),
            ("ssm_out", "layers.#.mixer.out_proj"),
            ("ffn_up", "layers.#.mixer.up_proj"),
            ("ffn_down", "layers.#.mixer.down_proj"),
            ("ffn_gate_inp", "layers.#.mixer.gate"),
            ("exp_probs_b.bias", "layers.#.mixer.gate.e_score_correction_bias"),
            ("ffn_up.*", "layers.#.mixer.experts.*.up_proj"),
            ("ffn_down.*", "layers.#.mixer.experts.*.down_proj"),
            ("ffn_up_shexp", "layers.#.mixer.shared_experts.up_proj"),
            ("ffn_down_shexp", "layers.#.mixer.shared_experts.down_proj"),
            ("ffn_latent_down", "layers.#.mixer.fc1_latent_proj"),
            ("ffn_latent_up", "layers.#.mixer.fc2_latent_proj"),
            ("nextn.eh_proj", "mtp.layers.0.eh_proj"),
            ("nextn.enorm", "mtp.layers.0.enorm"),
            ("nextn.hnorm", "mtp.layers.0.hnorm"),
            ("post_attention_norm", "mtp.layers.1.norm"),
            ("nextn.shared_head_norm", "mtp.layers.1.final_layernorm"),
        ],
        spellings: &[("ffn_latent_down", "blk.#.ffn_latent_in"), ("ffn_latent_up", "blk.#.ffn_latent_out")],
        is_exported: false,
        runs_draft_head: true,
        ..Conventions::new("nemotron_h", &["nemotron_h"])
    },
    forward,
};

const ACTIVATION: Key = Key { gguf: "", config: &["mlp_hidden_act"] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    net.only(ACTIVATION, &["relu2"])?;
    let space = net.state_space(UpdateRule::Mamba2)?;
    let mixture = net.mixture(Router::SIGMOID)?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let mixed = if net.has("ssm_in.weight") {
            net.mamba2(h, space)
        } else if net.has("attn_output.weight") {
            let qkv = net.qkv(h);
            net.attend(qkv, net.attention(Mask::Causal))
        } else if let Some(mixture) = mixture.as_ref().filter(|_| !net.has("ffn_up.weight")) {
            net.sparse(h, mixture, Activation::ReluSquared)
        } else {
            net.mlp(h, "", Activation::ReluSquared)
        };
        let x = net.add(x, mixed);
        // A draft head is a block of attention and one of experts.
        let Some(mixture) = mixture.as_ref().filter(|_| net.role == Role::Head) else { return x };
        let h = net.rms_norm("post_attention_norm", x);
        let fed = net.sparse(h, mixture, Activation::ReluSquared);
        net.add(x, fed)
    });
    net.predict(x, None)
}
