//! The data that host and kernels share. A test checks each struct against its WGSL namesake.

use bytemuck::{Pod, Zeroable};

/// Weights decode in groups of this many, and activations are padded to a multiple of it.
pub const GROUP: usize = 32;
/// How many rows of a weight matrix alternate in memory.
pub const INTERLEAVE: usize = 8;
/// Positions in a page of the KV cache.
pub const PAGE_TOKENS: usize = 64;
/// Each dispatch multiplies the receipt by this, then adds the step's nonce.
pub const RECEIPT_FACTOR: u32 = 0x9e37_79b1;

macro_rules! shared_structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $kind:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
            pub struct $name { $(pub $field: $kind),* }
        )*

        /// Every shared struct's name, with the names and offsets of its fields.
        pub const STRUCTS: &[(&str, &[(&str, usize)])] = &[
            $((stringify!($name), &[$((stringify!($field), std::mem::offset_of!($name, $field))),*])),*
        ];
    };
}

shared_structs! {
    /// The head of the step buffer; see `step.wgsl`.
    Step { nonce: u32, counts: [u32; 2], outputs_at: u32 }
    /// The head of the report buffer, which one [`Pick`] per output follows.
    Report { receipt: u32, checksum: u32, overflowed: u32 }
    /// What `argmax.wgsl` finds.
    Pick { token: u32, logit: f32, finite: u32 }
    /// Parameters of the kernels that read weights; see `weights.wgsl`.
    Slab {
        rows: u32,
        groups: u32,
        row_vectors: u32,
        row_words: u32,
        row_half_pairs: u32,
        words_at: u32,
        halves_at: u32,
        first_row: u32,
        output_stride: u32,
        scope: u32,
        accumulate: u32,
    }
    /// Parameters of RoPE and attention; see `cache.wgsl`.
    Heads {
        query_heads: u32,
        kv_heads: u32,
        stride: u32,
        pairs: u32,
        paired_by_halves: u32,
        score_scale: f32,
    }
    /// Parameters of `rms_norm.wgsl`.
    RmsNorm { width: u32, quads: u32, epsilon: f32 }
    /// Parameters of `gated.wgsl`.
    Gated { width: u32, input_stride: u32, output_stride: u32 }
    /// Parameters of `select.wgsl`.
    Select { quads: u32 }
    /// Parameters of `argmax.wgsl`.
    Argmax { width: u32, stride: u32 }
}
