//! Which kernels a graph needs, and which variant serves each.

use std::fmt;

use keel_core::{Fault, FaultKind};
use keel_shaders::layout::MAX_HEADS_TOGETHER;
use keel_shaders::{CacheFormat, Capabilities, Kernel, PREPARATIONS, Specialization, VARIANTS, Variant};
use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::graph::{Heads, Node, Op, Scope, Subgraph};

/// A kernel, with whatever a model fixes in its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Requirement {
    pub kernel: Kernel,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Detail {
    None,
    Weights { format: Format, routed: bool },
    Heads { size: usize, together: usize, cache: CacheFormat, biased: bool },
}

impl Requirement {
    pub(crate) const RECEIPT: Self = Self::plain(Kernel::Receipt);
    pub(crate) const CHECKSUM: Self = Self::plain(Kernel::Checksum);
    pub(crate) const PREPARE: Self = Self::plain(Kernel::Prepare);

    pub(crate) const fn plain(kernel: Kernel) -> Self {
        Self { kernel, detail: Detail::None }
    }

    pub(crate) fn weights(kernel: Kernel, format: Format) -> Self {
        Self::product(kernel, format, Scope::Tokens)
    }

    pub(crate) fn product(kernel: Kernel, format: Format, scope: Scope) -> Self {
        Self { kernel, detail: Detail::Weights { format, routed: matches!(scope, Scope::Routes(_)) } }
    }

    pub(crate) fn heads(kernel: Kernel, heads: Heads, cache: CacheFormat, biased: bool) -> Self {
        Self::of_heads(kernel, [heads.size, heads_together(heads)], cache, biased)
    }

    /// Biases change only the kernels that compute scores.
    pub(crate) fn of_heads(
        kernel: Kernel,
        [size, together]: [usize; 2],
        cache: CacheFormat,
        biased: bool,
    ) -> Self {
        let biased = biased && matches!(kernel, Kernel::Attention | Kernel::Flash);
        Self { kernel, detail: Detail::Heads { size, together, cache, biased } }
    }

    /// Everything to choose a variant for in `graph`, each once, with the kernels that prove the others first.
    pub(crate) fn of(graph: &Subgraph, cache: CacheFormat) -> Vec<Self> {
        let mut needs = vec![Self::RECEIPT, Self::CHECKSUM];
        for requirement in graph.nodes.iter().flat_map(|node| Self::of_node(graph, node, cache)) {
            if !needs.contains(&requirement) {
                needs.push(requirement);
            }
        }
        needs
    }

    /// The kernels that it cannot run without. They have one variant each, and its probe proves them too.
    pub(crate) fn companions(self) -> Vec<Self> {
        match self.detail {
            Detail::Heads { size, together, cache, .. } => [Kernel::Rope, Kernel::Merge]
                .map(|kernel| Self::of_heads(kernel, [size, together], cache, false))
                .into(),
            Detail::Weights { routed: true, .. } => ROUTING.map(Self::plain).into(),
            _ => Vec::new(),
        }
    }

    /// A requirement for every kernel, as typical models have them. Unless `thorough`, the products come
    /// in just two formats; embedding covers the other decoders.
    pub(crate) fn sample(thorough: bool) -> Vec<Self> {
        use Kernel::*;
        let plain = [Receipt, Checksum, Norm, HeadNorm, Rotate, Conv, Scan, Elementwise, Select, Activate]
            .into_iter()
            .chain([Splice, ExpertBias, Pool, Pick, Prepare])
            .chain(ROUTING);
        let mut needs: Vec<Self> = plain.map(Self::plain).collect();
        let [f32, f16, q8] = [CacheFormat::F32, CacheFormat::F16, CacheFormat::Q8];
        let shapes = [
            (128, 4, f16),
            (64, 3, q8),
            (64, 1, f32),
            (80, 1, f16),
            (64, 8, f16),
            (256, 2, f16),
            (512, 8, f16),
        ];
        for &(size, together, cache) in &shapes[..if thorough { shapes.len() } else { 1 }] {
            // As gpt-oss has them, with sinks.
            let biased = (size, together) == (64, 8);
            needs.extend(
                [Rope, Merge, Attention, Flash]
                    .map(|kernel| Self::of_heads(kernel, [size, together], cache, biased)),
            );
        }
        needs.extend(Format::ALL.iter().map(|&format| Self::weights(Embed, format)));
        for &kernel in products(Scope::Tokens) {
            let formats = if thorough { Format::ALL } else { &[Format::Q8_0, Format::Q4K] };
            needs.extend(formats.iter().map(|&format| Self::weights(kernel, format)));
        }
        let routed = Scope::Routes(2);
        needs.extend(
            products(routed)
                .iter()
                .filter(|_| thorough)
                .map(|&kernel| Self::product(kernel, Format::Q4K, routed)),
        );
        needs
    }

    fn of_node(graph: &Subgraph, node: &Node, cache: CacheFormat) -> Vec<Self> {
        let plain = |kernel| vec![Self::plain(kernel)];
        match &node.op {
            Op::Embed { table, .. } => vec![Self::weights(Kernel::Embed, table.format)],
            Op::MatMul { weights, .. } => {
                let scope = node.output.map_or(Scope::Tokens, |output| graph.shape(output).scope);
                let each =
                    |format| products(scope).iter().map(move |&kernel| Self::product(kernel, format, scope));
                weights.iter().flat_map(|weight| each(weight.format)).collect()
            }
            Op::Attention { attention, biases, .. } => [Kernel::Attention, Kernel::Flash]
                .map(|kernel| Self::heads(kernel, attention.heads, cache, biases.is_some()))
                .into(),
            Op::TopK(..) | Op::Combine(_) | Op::Receive | Op::Send => Vec::new(),
            Op::HeadNorm(_) => plain(Kernel::HeadNorm),
            Op::Rope { .. } => plain(Kernel::Rotate),
            Op::Conv1d(_) => plain(Kernel::Conv),
            Op::Scan(_) => plain(Kernel::Scan),
            Op::Select(_) => plain(Kernel::Select),
            Op::Splice(_) => plain(Kernel::Splice),
            Op::ExpertBias(..) => plain(Kernel::ExpertBias),
            Op::Bias(_) | Op::Scale(_) | Op::Add | Op::Mul | Op::Slice(_) | Op::Concat => {
                plain(Kernel::Elementwise)
            }
            Op::Norm(_) => plain(Kernel::Norm),
            Op::Activate { .. } => plain(Kernel::Activate),
            Op::Pool(_) => plain(Kernel::Pool),
            Op::Pick => plain(Kernel::Pick),
        }
    }

    /// Whether its kernel only runs beside another, and so has no time of its own.
    pub(crate) fn is_companion(self) -> bool {
        matches!(self.kernel, Kernel::Rope | Kernel::Merge | Kernel::Prepare)
            || ROUTING.contains(&self.kernel)
    }

    pub(crate) fn has_experts(self) -> bool {
        ROUTING.contains(&self.kernel) || matches!(self.detail, Detail::Weights { routed: true, .. })
    }

    /// Of its weights. F32 if it has none.
    pub(crate) fn format(self) -> Format {
        if let Detail::Weights { format, .. } = self.detail { format } else { Format::F32 }
    }

    /// Whether it has a problem of a model's size to be timed on. The kernels that prove the others do not.
    pub(crate) fn is_timed(self) -> bool {
        ![Self::RECEIPT, Self::CHECKSUM].contains(&self)
    }

    /// The variants that can serve it, in order of preference.
    pub(crate) fn variants(self) -> impl Iterator<Item = &'static Variant> {
        (VARIANTS.iter().chain(PREPARATIONS))
            .filter(move |variant| variant.kernel == self.kernel && variant.serves(self.specialization()))
    }

    /// A variant's name, with what it is compiled for.
    pub(crate) fn label(self, variant: &str) -> String {
        format!("{variant} {}", self.detail).trim().into()
    }

    pub(crate) fn wgsl(self, variant: &Variant) -> Result<String, Fault> {
        let write = if crate::platform::IS_BROWSER { Variant::standard_wgsl } else { Variant::wgsl };
        write(variant, self.specialization())
            .map_err(|error| Fault::new(FaultKind::Driver, error.to_string()))
    }

    fn specialization(self) -> Specialization {
        match self.detail {
            Detail::None => Specialization::None,
            Detail::Weights { format, routed } => {
                Specialization::Weights { decoder: format.spec().decoder, routed }
            }
            Detail::Heads { size, together, cache, biased } => {
                Specialization::Heads { size: size as u32, together: together as u32, cache, biased }
            }
        }
    }
}

/// The kernels that multiply by a matrix, from the one for the fewest tokens to the one for the most.
pub(super) fn products(scope: Scope) -> &'static [Kernel] {
    match scope {
        Scope::Tokens => &[Kernel::MatVec, Kernel::MatFew, Kernel::MatMul],
        Scope::Outputs => &[Kernel::MatVec, Kernel::MatFew],
        // A few tokens seldom share an expert.
        Scope::Routes(_) => &[Kernel::MatVec, Kernel::MatMul],
    }
}

const ROUTING: [Kernel; 3] = [Kernel::Route, Kernel::Gather, Kernel::Combine];

/// How many query heads one attention workgroup takes: as many of a group as its registers allow.
pub(crate) fn heads_together(heads: Heads) -> usize {
    (1..=MAX_HEADS_TOGETHER).rev().find(|&count| heads.group().is_multiple_of(count)).unwrap_or(1)
}

impl fmt::Display for Detail {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::None => Ok(()),
            Self::Weights { format, routed } => {
                write!(out, "{}{}", format.spec().name, if routed { " experts" } else { "" })
            }
            Self::Heads { size, together, cache, biased } => {
                write!(out, "{together}x{size} {cache:?}{}", if biased { " biased" } else { "" })
            }
        }
    }
}

/// The variant for each requirement, by name. One that is not listed gets its first core variant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Choices {
    pub variants: Vec<(Requirement, String)>,
    /// For a probe: a kernel that stands in for its siblings, at every count of tokens.
    pub sole: Option<Kernel>,
}

impl Choices {
    /// For a probe of one variant.
    pub(super) fn only(requirement: Requirement, variant: &Variant) -> Self {
        Self { variants: vec![(requirement, variant.name.into())], sole: Some(requirement.kernel) }
    }

    /// The longest run of tokens that attention takes with the kernel for decode.
    pub(super) fn longest_single_run(&self) -> usize {
        match self.sole {
            None => 8,
            Some(Kernel::Flash) => 0,
            Some(_) => usize::MAX,
        }
    }
    pub(crate) fn variant(&self, requirement: Requirement) -> Result<&'static Variant, Fault> {
        let variant = match self.variants.iter().find(|(listed, _)| *listed == requirement) {
            Some((_, name)) => Variant::named(name),
            None => requirement.variants().find(|variant| variant.needs.is_empty()),
        };
        variant.ok_or_else(|| Fault::new(FaultKind::Driver, format!("no kernel serves {requirement:?}")))
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.variants
            .iter()
            .filter_map(|(_, name)| Variant::named(name))
            .map(|variant| variant.needs)
            .collect()
    }
}
