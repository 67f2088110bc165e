//! The shapes of cooperative matrices that a driver offers, and which of them Keel can use.

use std::fmt;

use keel_shaders::Capabilities;
use serde::{Deserialize, Serialize};

/// An M x K matrix times a K x N one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct MatrixShape {
    /// M, N and K.
    pub sizes: [u32; 3],
    /// The types of the two operands, and of the sums, such as `f16` or `i8`.
    pub types: [String; 3],
    /// Whether a subgroup holds a matrix, and not a whole workgroup.
    pub is_per_subgroup: bool,
}

impl MatrixShape {
    /// wgpu leaves out every shape that is not made of eights and sixteens, so those that Vulkan lists come first.
    pub(super) fn offered_by(adapter: &wgpu::Adapter, by_vulkan: Option<Vec<Self>>) -> Vec<Self> {
        let from_wgpu = |shape: &wgpu::CooperativeMatrixProperties| Self {
            sizes: [shape.m_size, shape.n_size, shape.k_size],
            types: [shape.ab_type, shape.ab_type, shape.cr_type]
                .map(|scalar| format!("{scalar:?}").to_lowercase()),
            is_per_subgroup: true,
        };
        let listed = by_vulkan
            .unwrap_or_else(|| adapter.cooperative_matrix_properties().iter().map(from_wgpu).collect());
        let mut distinct = Vec::new();
        for shape in listed {
            if !distinct.contains(&shape) {
                distinct.push(shape);
            }
        }
        distinct
    }

    /// The capability whose kernels use this shape.
    pub(crate) fn capability(&self) -> Option<Capabilities> {
        match self.sizes {
            _ if !self.is_per_subgroup || self.types != ["f16", "f16", "f32"] => None,
            [8, 8, 8] => Some(Capabilities::MATRIX_8),
            [16, 16, 16] => Some(Capabilities::MATRIX_16),
            _ => None,
        }
    }

    /// Why Keel does not use it on an adapter that advertises these capabilities.
    pub(crate) fn obstacle(&self, advertised: Capabilities) -> Option<&'static str> {
        let is_in_wgsl = self.is_per_subgroup
            && [[8; 3], [16; 3]].contains(&self.sizes)
            && self.types[0] == self.types[1]
            && self.types.iter().all(|scalar| scalar == "f16" || scalar == "f32");
        match self.capability() {
            Some(capability) if advertised.contains(capability) => None,
            Some(_) => Some("the adapter lacks the memory model or the workgroup memory that it takes"),
            None if is_in_wgsl => Some("Keel's kernels take f16 and sum in f32"),
            None => Some("WGSL cannot express it"),
        }
    }
}

impl fmt::Display for MatrixShape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sizes: [m, n, k], types: [left, right, sums], is_per_subgroup } = self;
        let operands = if left == right { left.clone() } else { format!("{left} and {right}") };
        write!(
            out,
            "{m}x{n}x{k} {operands} to {sums}{}",
            if *is_per_subgroup { "" } else { " per workgroup" }
        )
    }
}
