//! Which kernels a graph needs, and which variant serves each.

use std::fmt;

use keel_shaders::{Capabilities, Kernel, Specialization, VARIANTS, Variant};
use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::graph::{Fault, FaultKind, Graph, Heads, Op};

/// A kernel, with whatever a model fixes in its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Need {
    pub kernel: Kernel,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Detail {
    None,
    Weights(Format),
    Heads { size: usize, together: usize, wide: bool },
}

impl Need {
    pub(crate) const RECEIPT: Self = Self::plain(Kernel::Receipt);
    pub(super) const CHECKSUM: Self = Self::plain(Kernel::Checksum);

    pub(crate) const fn plain(kernel: Kernel) -> Self {
        Self { kernel, detail: Detail::None }
    }

    pub(crate) fn weights(kernel: Kernel, format: Format) -> Self {
        Self { kernel, detail: Detail::Weights(format) }
    }

    pub(crate) fn heads(kernel: Kernel, heads: Heads, wide: bool) -> Self {
        Self { kernel, detail: Detail::Heads { size: heads.size, together: heads_together(heads), wide } }
    }

    /// Everything that `graph` needs, each once, with the kernels that prove the others first.
    pub(crate) fn of(graph: &Graph, wide_cache: bool) -> Vec<Self> {
        let mut needs = vec![Self::RECEIPT, Self::CHECKSUM];
        for need in graph.nodes.iter().flat_map(|node| Self::of_op(&node.op, wide_cache)) {
            if !needs.contains(&need) {
                needs.push(need);
            }
        }
        needs
    }

    /// A need for every kernel, as typical models have them. Unless `thorough`, the products come
    /// in just two formats; embedding covers the other decoders.
    pub(crate) fn sample(thorough: bool) -> Vec<Self> {
        let plain = [
            Kernel::Receipt,
            Kernel::Checksum,
            Kernel::RmsNorm,
            Kernel::Gated,
            Kernel::Select,
            Kernel::Argmax,
        ];
        let mut needs = Vec::from(plain.map(Self::plain));
        for (size, together, wide) in [(128, 4, false), (64, 3, true)] {
            let detail = Detail::Heads { size, together, wide };
            needs.extend([Kernel::Rope, Kernel::Attention].map(|kernel| Self { kernel, detail }));
        }
        needs.extend(Format::ALL.iter().map(|&format| Self::weights(Kernel::Embed, format)));
        let formats = if thorough { Format::ALL } else { &[Format::Q8_0, Format::Q4K] };
        needs.extend(
            PRODUCTS
                .iter()
                .flat_map(|&kernel| formats.iter().map(move |&format| Self::weights(kernel, format))),
        );
        needs
    }

    fn of_op(op: &Op, wide_cache: bool) -> Vec<Self> {
        match op {
            Op::Embed { table } => vec![Self::weights(Kernel::Embed, table.format)],
            Op::RmsNorm { .. } => vec![Self::plain(Kernel::RmsNorm)],
            Op::Linear { weights, .. } => {
                let both = |format| PRODUCTS.map(|kernel| Self::weights(kernel, format));
                weights.iter().flat_map(|matrix| both(matrix.format)).collect()
            }
            Op::Rope { heads, .. } => vec![Self::heads(Kernel::Rope, *heads, wide_cache)],
            Op::Attention { heads, .. } => vec![Self::heads(Kernel::Attention, *heads, wide_cache)],
            Op::Gated => vec![Self::plain(Kernel::Gated)],
            Op::Select => vec![Self::plain(Kernel::Select)],
            Op::Argmax => vec![Self::plain(Kernel::Argmax)],
        }
    }

    /// The variants that can serve it, in order of preference.
    pub(crate) fn variants(self) -> impl Iterator<Item = &'static Variant> {
        let has_quants = matches!(self.detail, Detail::Weights(format) if format.is_quantised());
        let serves = move |variant: &&Variant| {
            variant.kernel == self.kernel && (has_quants || !variant.needs.contains(Capabilities::DOT))
        };
        VARIANTS.iter().filter(serves)
    }

    pub(crate) fn wgsl(self, variant: &Variant) -> Result<String, Fault> {
        let specialization = match self.detail {
            Detail::None => Specialization::None,
            Detail::Weights(format) => Specialization::Weights(format.spec().decoder),
            Detail::Heads { size, together, wide } => {
                Specialization::Heads { size: size as u32, together: together as u32, wide }
            }
        };
        variant.wgsl(specialization).map_err(|error| Fault::new(FaultKind::Driver, error.to_string()))
    }
}

/// The kernels that multiply by a matrix, from the one for the fewest tokens to the one for the most.
pub(super) const PRODUCTS: [Kernel; 2] = [Kernel::MatVec, Kernel::MatMul];

/// How many query heads one attention workgroup takes: as many of a group as its registers allow.
pub(super) fn heads_together(heads: Heads) -> usize {
    const MOST: usize = 8;
    (1..=MOST).rev().find(|&count| heads.group().is_multiple_of(count)).unwrap_or(1)
}

impl fmt::Display for Detail {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::None => Ok(()),
            Self::Weights(format) => out.write_str(format.spec().name),
            Self::Heads { size, together, wide } => {
                write!(out, "{together}x{size} {}", if wide { "f32" } else { "f16" })
            }
        }
    }
}

/// The variant for each need, by name. A need that is not listed gets its first core variant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Choices(pub Vec<(Need, String)>);

impl Choices {
    pub(crate) fn variant(&self, need: Need) -> Result<&'static Variant, Fault> {
        let variant = match self.0.iter().find(|(listed, _)| *listed == need) {
            Some((_, name)) => Variant::named(name),
            None => need.variants().find(|variant| variant.needs.is_empty()),
        };
        variant.ok_or_else(|| Fault::new(FaultKind::Driver, format!("no kernel serves {need:?}")))
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.0.iter().filter_map(|(_, name)| Variant::named(name)).map(|variant| variant.needs).collect()
    }
}
