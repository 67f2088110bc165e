//! What a kernel variant may need beyond core WebGPU.

bitflags::bitflags! {
    /// A set of optional GPU capabilities.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
    pub struct Capabilities: u8 {
        /// Subgroup operations, at any subgroup size.
        const SUBGROUPS = 1;
        /// The `f16` type.
        const F16 = 1 << 1;
        /// Packed int8 dot products.
        const DOT = 1 << 2;
        /// Cooperative matrices of 8 x 8, with f16 operands and f32 sums.
        const MATRIX_8 = 1 << 3;
        /// The same, of 16 x 16.
        const MATRIX_16 = 1 << 4;
    }
}

impl Capabilities {
    /// The workgroup memory that the kernels on cooperative matrices may use: twice WebGPU's default.
    pub const MATRIX_WORKGROUP_BYTES: u32 = 32 << 10;

    /// Cooperative matrices of either size.
    pub const MATRIX: Self = Self::MATRIX_8.union(Self::MATRIX_16);

    /// The rungs by the names that users know, in the order in which they are given up.
    pub const LADDER: [(&str, Self); 4] =
        [("matrix", Self::MATRIX), ("dot", Self::DOT), ("f16", Self::F16), ("subgroups", Self::SUBGROUPS)];

    pub fn names(self) -> Vec<&'static str> {
        Self::LADDER.iter().filter(|(_, rung)| self.intersects(*rung)).map(|(name, _)| *name).collect()
    }

    /// The lines that a module with these capabilities must start with.
    pub(crate) fn directives(self) -> String {
        // naga counts a branch on the subgroup's id as divergent, though whole subgroups take it.
        let matrix = "enable wgpu_cooperative_matrix;\ndiagnostic(off, derivative_uniformity);\n";
        let all = [(Self::F16, "enable f16;\n"), (Self::MATRIX, matrix)];
        all.iter().filter(|(needed, _)| self.intersects(*needed)).map(|(_, lines)| *lines).collect()
    }
}
