//! Gemma, which has Llama's layers. Gemma 2, the text half of Gemma 3, and EmbeddingGemma have norms on both sides of each
//! block, and mostly local attention.

use super::blocks::Head;
use super::unimplemented::BIDIRECTIONAL;
use super::{Architecture, Conventions, Net, llama, rotary};
use crate::error::{Problem, ProblemKind};
use crate::format::Key;
use crate::graph::{Activation, Attention, Mask, Pooling, Rotary};

const NAMES: &[(&str, &str)] = &[
    ("post_attention_norm", "layers.#.post_attention_layernorm"),
    ("ffn_norm", "layers.#.pre_feedforward_layernorm"),
    ("post_ffw_norm", "layers.#.post_feedforward_layernorm"),
];

pub(super) const GEMMA: Architecture = Architecture {
    conventions: Conventions { gain_offset: 1.0, ..Conventions::new("gemma", &["gemma"]) },
    forward: gemma,
};

pub(super) const GEMMA2: Architecture = Architecture {
    conventions: Conventions {
        names: NAMES,
        gain_offset: 1.0,
        defaults: &[("attention.sliding_window", 4096.0)],
        ..Conventions::new("gemma2", &["gemma2"])
    },
    forward: gemma2,
};

pub(super) const GEMMA3: Architecture = Architecture {
    conventions: Conventions {
        names: NAMES,
        aliases: &["gemma-embedding"],
        spellings: &[("dense_2", "dense.0"), ("dense_3", "dense.1"), ("output_norm", "norm")],
        gain_offset: 1.0,
        defaults: &[
            ("context_length", 131_072.0),
            ("attention.head_count", 8.0),
            ("attention.head_count_kv", 4.0),
            ("attention.key_length", 256.0),
            ("attention.layer_norm_rms_epsilon", 1e-6),
            ("rope.freq_base", 1e6),
        ],
        ..Conventions::new("gemma3", &["gemma3", "gemma3_text"])
    },
    forward: gemma3,
};

const SCORE_CAP: Key = Key { gguf: "attn_logit_softcapping", config: &["attn_logit_softcapping"] };
pub(super) const LOGIT_CAP: Key =
    Key { gguf: "final_logit_softcapping", config: &["final_logit_softcapping"] };
const QUERY_DIVISOR: Key = Key { gguf: "", config: &["query_pre_attn_scalar"] };
pub(super) const ACTIVATION: Key = Key { gguf: "", config: &["hidden_activation"] };
pub(super) const LOCAL_BASE: Key = Key {
    gguf: "rope.freq_base_swa",
    config: &["rope_local_base_freq", "rope_parameters.sliding_attention.rope_theta"],
};
const OLLAMA_LOCAL_BASE: Key = Key { gguf: "rope.local.freq_base", config: &[] };

fn gemma(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let x = net.embed((net.settings.width as f32).sqrt());
    // The first releases name the exact GELU, and were trained with this one.
    let x = llama::layers(net, x, &rotary, net.attention(Mask::Causal), Activation::GeluTanh)?;
    net.predict(x, None)
}

fn gemma2(net: &mut Net<'_>) -> Result<(), Problem> {
    let attention =
        Attention { scale: scale(net, 46)?, soft_cap: net.number(SCORE_CAP)?, ..net.attention(Mask::Causal) };
    let rotary = rotary::read(net)?;
    let masks = net.masks(|layer| layer % 2 == 0)?;
    let cap = net.number(LOGIT_CAP)?;
    forward(net, &masks, attention, [&rotary; 2], false, Head { cap, ..Head::PLAIN })
}

fn gemma3(net: &mut Net<'_>) -> Result<(), Problem> {
    let attention = Attention { scale: scale(net, 62)?, ..net.attention(Mask::Causal) };
    let mut global = rotary::read(net)?;
    // Ollama's files leave out the scaling of the long-context models, and give the 1B a cap that it never had.
    if net.checkpoint.is_gguf() && net.settings.context >= 131_072 && !rotary::names_a_scaling(net)? {
        global.frequencies = global.frequencies.iter().map(|frequency| frequency / 8.0).collect();
    }
    let cap = net.number(LOGIT_CAP)?.filter(|cap| !net.checkpoint.is_gguf() || *cap != 30.0);

    let base = net.number(LOCAL_BASE)?.or(net.number(OLLAMA_LOCAL_BASE)?).unwrap_or(1e4);
    let local = Rotary {
        frequencies: rotary::unscaled(base.into(), attention.heads.size / 2).into(),
        ..Rotary::default()
    };
    let mut masks = net.periodic_masks(6)?;
    let embeds = looks_ahead(net)?;
    for mask in masks.iter_mut().filter(|_| embeds) {
        *mask = if let Mask::Window(window) = *mask { Mask::Around(window / 2) } else { Mask::Whole };
    }
    forward(
        net,
        &masks,
        attention,
        [&global, &local],
        true,
        Head { cap, pooling: embeds.then_some(Pooling::Mean), ..Head::PLAIN },
    )
}

/// Whether it is EmbeddingGemma. Ollama's files tell only by its Dense layers.
fn looks_ahead(net: &mut Net<'_>) -> Result<bool, Problem> {
    let has_dense = net.checkpoint.is_gguf() && net.has("dense_2.weight");
    if net.checkpoint.architecture == "gemma-embedding" && !has_dense {
        let cause = "the file lacks EmbeddingGemma's Dense layers, and without them the embeddings would not be this model's";
        let remedy = "use a GGUF that was converted with --sentence-transformers-dense-modules, or the model's own folder";
        return Err(Problem::new(ProblemKind::Unsupported, cause, remedy));
    }
    let is_bidirectional = net.checkpoint.flag(BIDIRECTIONAL)? == Some(true);
    net.export.is_known &= !is_bidirectional;
    Ok(has_dense || is_bidirectional)
}

/// GGUF does not record it. The 27B models, known by their depth, divide by more than a head's size.
fn scale(net: &mut Net<'_>, depth_of_27b: usize) -> Result<f32, Problem> {
    let heads = net.settings.heads;
    let is_27b = net.settings.layers == depth_of_27b;
    let implied = if is_27b { net.settings.width / heads.query } else { heads.size } as f32;
    let divisor = net.number(QUERY_DIVISOR)?.unwrap_or(implied);
    net.export.require(divisor == implied, "this query_pre_attn_scalar");
    Ok(divisor.powf(-0.5))
}

fn forward(
    net: &mut Net<'_>,
    masks: &[Mask],
    attention: Attention,
    [global, local]: [&Rotary; 2],
    norms_heads: bool,
    head: Head,
) -> Result<(), Problem> {
    net.only(ACTIVATION, &["gelu_pytorch_tanh"])?;
    let x = net.embed((net.settings.width as f32).sqrt());
    let x = net.layers(x, |net, layer, x| {
        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = if norms_heads { net.norm_heads([q, k]) } else { [q, k] };
        let [q, k] =
            net.rope([q, k], if matches!(masks[layer], Mask::Causal | Mask::Whole) { global } else { local });
        let attended = net.attend([q, k, v], Attention { mask: masks[layer], ..attention });
        let attended = net.rms_norm("post_attention_norm", attended);
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.feed_forward(h, Activation::GeluTanh, None);
        let fed = net.rms_norm("post_ffw_norm", fed);
        net.add(x, fed)
    });
    net.predict_with(head, x)
}
