//! An adapter's settings: how much its changes are scaled, and whether it is of a kind that Keel runs.

use regex::Regex;
use serde_json::Value as Json;

use crate::error::{Problem, ProblemKind, quoted};
use crate::format::model_files::ADAPTER_CONFIG;

pub(super) const MERGE: &str =
    "merge it into its model with PEFT's merge_and_unload() or mlx_lm.fuse, and run the result";
const OTHER_KIND: &str = "train a plain LoRA, or run this one with PEFT";

/// PEFT's settings that change an adapter's output in ways that Keel lacks, and what to do about each.
const LACKING: &[(&str, &str)] = &[
    ("use_dora", MERGE),
    ("lora_bias", MERGE),
    ("trainable_token_indices", MERGE),
    ("target_parameters", MERGE),
    ("use_bdlora", MERGE),
    ("kasa_config", MERGE),
    ("use_qalora", OTHER_KIND),
    ("layer_replication", OTHER_KIND),
    ("alora_invocation_tokens", OTHER_KIND),
    ("arrow_config", OTHER_KIND),
];
/// These values of `init_lora_weights` change the model's own weights, and the adapter is trained on the result.
const REBASING: &[&str] = &["pissa", "olora", "corda", "astra", "loftq", "lora_ga"];

pub(super) enum Scaling {
    Fixed(f32),
    Alpha {
        alpha: f32,
        /// The first that matches a module's name gives its alpha instead.
        patterns: Vec<(Regex, f32)>,
        /// Whether alpha is divided by the root of the rank, and not by the rank.
        is_rank_stabilised: bool,
    },
}

impl Scaling {
    pub(super) fn of_gguf(alpha: Option<f64>) -> Self {
        let plain =
            |alpha| Self::Alpha { alpha: alpha as f32, patterns: Vec::new(), is_rank_stabilised: false };
        alpha.filter(|alpha| *alpha != 0.0).map_or(Self::Fixed(1.0), plain)
    }

    pub(super) fn of_mlx(config: &Json) -> Result<Self, Problem> {
        match &config["fine_tune_type"] {
            kind if kind.is_null() || kind == "lora" => {
                number(&config["lora_parameters"]["scale"], "lora_parameters.scale").map(Self::Fixed)
            }
            kind => Err(lacking(&named("fine_tune_type", kind), MERGE)),
        }
    }

    pub(super) fn of_peft(config: &Json) -> Result<Self, Problem> {
        if config["peft_type"] != "LORA" {
            let remedy = format!("Keel runs LoRA; if PEFT can, {MERGE}");
            return Err(lacking(&named("peft_type", &config["peft_type"]), &remedy));
        }
        if let Some((key, remedy)) = LACKING.iter().find(|(key, _)| is_set(&config[key])) {
            return Err(lacking(key, remedy));
        }
        let start = &config["init_lora_weights"];
        if REBASING.iter().any(|kind| start.as_str().unwrap_or_default().to_lowercase().starts_with(kind)) {
            let remedy = format!("save it with path_initial_model_for_weight_conversion, or {MERGE}");
            return Err(lacking(&named("init_lora_weights", start), &remedy));
        }
        let pattern = |(key, alpha): (&String, &Json)| {
            let name = format!("the alpha_pattern {}", quoted(key));
            let regex = Regex::new(&format!(r"^(.*\.)?({key})$"))
                .map_err(|_| lacking(&name, "write it as a plain regular expression, with no lookaround"))?;
            Ok((regex, number(alpha, &name)?))
        };
        let patterns = config["alpha_pattern"].as_object().into_iter().flatten().map(pattern);
        const PEFTS_ALPHA: f32 = 8.0;
        Ok(Self::Alpha {
            alpha: config.get("lora_alpha").map_or(Ok(PEFTS_ALPHA), |alpha| number(alpha, "lora_alpha"))?,
            patterns: patterns.collect::<Result<_, Problem>>()?,
            is_rank_stabilised: config["use_rslora"] == true,
        })
    }

    pub(super) fn of(&self, module: &str, rank: usize) -> f32 {
        match self {
            Self::Fixed(scale) => *scale,
            Self::Alpha { alpha, patterns, is_rank_stabilised } => {
                let own = patterns.iter().find(|(pattern, _)| pattern.is_match(module));
                let divisor = if *is_rank_stabilised { (rank as f32).sqrt() } else { rank as f32 };
                own.map_or(alpha, |(_, alpha)| alpha) / divisor
            }
        }
    }
}

fn is_set(value: &Json) -> bool {
    !value.is_null() && value != false && value.as_array().is_none_or(|items| !items.is_empty())
}

fn named(key: &str, value: &Json) -> String {
    format!("{key} {}", quoted(value.as_str().unwrap_or_default()))
}

fn number(value: &Json, name: &str) -> Result<f32, Problem> {
    let number = value.as_f64().map(|number| number as f32).filter(|number| number.is_finite());
    number.ok_or_else(|| {
        let cause = format!("{name} in {ADAPTER_CONFIG} must be a number");
        Problem::new(ProblemKind::Damaged, cause, "give it the value that the adapter was trained with")
    })
}

fn lacking(setting: &str, remedy: &str) -> Problem {
    Problem::new(ProblemKind::Unsupported, format!("{setting} in {ADAPTER_CONFIG} is not supported"), remedy)
}
