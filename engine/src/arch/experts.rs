//! A mixture of experts: its settings, its tensors and its block.

use keel_shaders::layout::MAX_EXPERTS;

use super::Net;
use super::net::placeholder;
use crate::error::{Problem, quoted};
use crate::format::{Key, Matrix, Original};
use crate::graph::{Activation, Gating, Groups, Routing, Scope, Value, Weight};

const EXPERTS: Key =
    Key { gguf: "expert_count", config: &["num_local_experts", "num_experts", "n_routed_experts"] };
const USED: Key = Key { gguf: "expert_used_count", config: &["num_experts_per_tok", "top_k_experts"] };
const NORMALISED: Key = Key { gguf: "expert_weights_norm", config: &["norm_topk_prob"] };
const OLLAMA_NORMALISED: Key = Key { gguf: "norm_top_k_prob", config: &[] };
const SCALE: Key = Key { gguf: "expert_weights_scale", config: &["routed_scaling_factor"] };
const FUNCTION_NUMBER: Key = Key { gguf: "expert_gating_func", config: &[] };
const FUNCTION: Key = Key { gguf: "", config: &["scoring_func"] };
const METHOD: Key = Key { gguf: "", config: &["topk_method"] };
const GROUPS: Key = Key { gguf: "expert_group_count", config: &["n_group"] };
const USED_GROUPS: Key = Key { gguf: "expert_group_used_count", config: &["topk_group"] };

pub(super) struct Mixture {
    pub routing: Routing,
    /// Of each expert's MLP.
    pub width: usize,
    /// Without what each layer has learnt.
    gating: Gating,
}

/// What an architecture does where its files do not say.
#[derive(Clone, Copy)]
pub(super) struct Router {
    pub is_sigmoid: bool,
    pub normalised: bool,
}

impl Router {
    pub(super) const SOFTMAX: Self = Self { is_sigmoid: false, normalised: true };
    pub(super) const SIGMOID: Self = Self { is_sigmoid: true, normalised: true };
}

impl Net<'_> {
    /// A dense model has none.
    pub(super) fn mixture(&mut self, implied: Router) -> Result<Option<Mixture>, Problem> {
        let Some(experts) = self.count(EXPERTS)? else { return Ok(None) };
        let used = self.required(USED, Self::count)?;
        if experts > MAX_EXPERTS || used > experts {
            let what = format!("using {used} of {experts} experts");
            return Err(Problem::unsupported(what, format!("some or all of up to {MAX_EXPERTS}")));
        }
        let is_sigmoid = match (self.count(FUNCTION_NUMBER)?, self.only(FUNCTION, &["softmax", "sigmoid"])?) {
            (None, None) => implied.is_sigmoid,
            (Some(2), _) | (_, Some("sigmoid")) => true,
            (Some(1), _) | (_, Some(_)) => false,
            (Some(other), _) => {
                let what = format!("{} = {other}", quoted(&self.checkpoint.name_of(FUNCTION_NUMBER)));
                return Err(Problem::unsupported(
                    what,
                    "experts that are chosen by a softmax (1) or a sigmoid (2)",
                ));
            }
        };
        let normalised = self.checkpoint.flag(NORMALISED)?.or(self.checkpoint.flag(OLLAMA_NORMALISED)?);
        let routing = Routing { experts, used, normalised: normalised.unwrap_or(implied.normalised) };
        self.export.require(routing.normalised, "experts' shares that do not add up to one");
        let scales = self.number(SCALE)?.map(|scale| vec![scale; experts].into());
        let gating = Gating { is_sigmoid, biases: None, scales, groups: self.groups(routing, is_sigmoid)? };
        Ok(Some(Mixture { routing, width: self.settings.feed_forward, gating }))
    }

    fn groups(
        &mut self,
        Routing { experts, used: chosen, .. }: Routing,
        is_sigmoid: bool,
    ) -> Result<Option<Groups>, Problem> {
        let method = self.only(METHOD, &["greedy", "group_limited_greedy", "noaux_tc"])?;
        let count = self.count(GROUPS)?.unwrap_or(1);
        let used = self.count(USED_GROUPS)?.unwrap_or(count);
        if used >= count || method == Some("greedy") {
            return Ok(None);
        }
        if !experts.is_multiple_of(count) || experts / count < 2 || used * (experts / count) < chosen {
            let cause =
                format!("{chosen} of {experts} experts cannot be chosen from {used} of {count} equal groups");
            return Err(Problem::damaged(cause));
        }
        // DeepSeek-V2 judges a group by its best expert, and the models with a sigmoid by their two best.
        Ok(Some(Groups { count, used, leaders: 1 + usize::from(is_sigmoid) }))
    }

    /// The routed experts, and the shared one if the layer has one.
    pub(super) fn sparse(&mut self, input: Value, mixture: &Mixture, activation: Activation) -> Value {
        let routes = self.route(input, mixture);
        let routed = if self.has("ffn_latent_down.weight") {
            let [latent, _] = self.measure("ffn_latent_down");
            let narrowed = self.linear(input, "ffn_latent_down", latent);
            let results = self.experts(narrowed, routes, mixture, activation);
            self.linear(results, "ffn_latent_up", self.settings.width)
        } else {
            self.experts(input, routes, mixture, activation)
        };
        if !self.has("ffn_up_shexp.weight") {
            return routed;
        }
        let mut shared = self.mlp(input, "_shexp", activation);
        if self.has("ffn_gate_inp_shexp.weight") {
            let gate = self.linear(input, "ffn_gate_inp_shexp", 1);
            let gate = self.select(gate, Scope::Tokens, self.settings.width, |_| 0);
            shared = self.gated([gate, shared], Activation::Sigmoid);
        }
        self.add(routed, shared)
    }

    /// Each token's experts, with their weights.
    pub(super) fn route(&mut self, input: Value, Mixture { routing, gating, .. }: &Mixture) -> Value {
        let scores = self.linear(input, "ffn_gate_inp", routing.experts);
        let mut learnt = |name| self.has(name).then(|| self.vector(name, routing.experts, 0.0));
        let biases = learnt("exp_probs_b.bias");
        let scaled = |own: std::sync::Arc<[f32]>| {
            (0..).zip(&*own).map(|(expert, own)| own * gating.bias_and_scale(expert)[1]).collect()
        };
        let scales = learnt("ffn_down_exps.scale").map(scaled).or(gating.scales.clone());
        self.graph.top_k(scores, *routing, Gating { biases, scales, ..gating.clone() })
    }

    /// The weighted sum of the routes' MLPs.
    pub(super) fn experts(
        &mut self,
        input: Value,
        routes: Value,
        mixture: &Mixture,
        activation: Activation,
    ) -> Value {
        let Mixture { routing, width: inner, .. } = *mixture;
        let product = |net: &mut Self, input: Value, name: &str, rows: usize| {
            let weight = net.expert_matrices(name, [routing.experts, rows, net.graph.width(input)]);
            net.graph.expert_matmul(input, routes, weight, routing)
        };
        let activated = if activation == Activation::ReluSquared {
            let projected = product(self, input, "ffn_up", inner);
            self.graph.activate(projected, activation)
        } else if self.has("ffn_gate_up_exps.weight") {
            self.export.require(false, "experts whose gates are joined to their other rows");
            let joined = product(self, input, "ffn_gate_up", 2 * inner);
            self.graph.gate_halves(joined, activation)
        } else {
            let gate_and_up = ["ffn_gate", "ffn_up"].map(|name| product(self, input, name, inner));
            self.gated(gate_and_up, activation)
        };
        let results = product(self, activated, "ffn_down", self.graph.width(input));
        self.graph.combine(results, routes, routing)
    }

    /// One matrix for each expert: from one tensor, or from one each as in most folders and in old GGUFs.
    pub(super) fn expert_matrices(&mut self, name: &str, shape: [usize; 3]) -> Weight {
        let stacked = format!("{name}_exps.weight");
        let matrices =
            if self.has(&stacked) || (self.checkpoint.is_gguf() && !self.has(&format!("{name}.0.weight"))) {
                self.stack(&stacked, shape)
            } else {
                let each = (0..shape[0]).map(|expert| {
                    self.tensors.take(&self.full_name(&format!("{name}.{expert}.weight")), &shape[1..])
                });
                each.collect::<Vec<_>>().into_iter().collect()
            };
        if let Some(matrices) = &matrices {
            let format = matrices[0].format;
            if matrices.iter().any(|matrix| matrix.format != format) {
                self.tensors.note(Problem::unsupported(
                    "a layer whose experts differ in format",
                    "layers whose experts are alike",
                ));
            }
            let pieces = matrices.iter().map(|matrix| matrix.data.clone()).collect();
            self.export.tensors.push(Original {
                name: self.full_name(&stacked),
                shape: shape.into(),
                format,
                pieces,
            });
        }
        self.named(&stacked, matrices, shape)
    }

    /// The matrices of a tensor with three dimensions.
    pub(super) fn stack(
        &mut self,
        name: &str,
        shape @ [count, rows, columns]: [usize; 3],
    ) -> Option<Vec<Matrix>> {
        let name = self.full_name(name);
        // Qwen3-VL was published with its experts transposed.
        let transposed = [count, columns, rows];
        if self.checkpoint.architecture.starts_with("qwen3_vl_moe")
            && self.tensors.find(&name).is_some_and(|tensor| tensor.shape == transposed)
        {
            let whole = self.tensors.take(&name, &transposed)?;
            return Some(
                (0..count).map(|at| whole.slice(at * columns..(at + 1) * columns).transposed()).collect(),
            );
        }
        let whole = self.tensors.take(&name, &shape)?;
        Some((0..count).map(|at| whole.slice(at * rows..(at + 1) * rows)).collect())
    }

    /// A weight of these matrices, or a placeholder.
    pub(super) fn named(
        &mut self,
        name: &str,
        matrices: Option<Vec<Matrix>>,
        [_, rows, columns]: [usize; 3],
    ) -> Weight {
        self.graph.weight(&self.full_name(name), matrices.unwrap_or_else(|| vec![placeholder(rows, columns)]))
    }
}
