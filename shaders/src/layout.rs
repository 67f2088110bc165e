//! The data that host and kernels share. A test checks each struct against its WGSL namesake.

use bytemuck::{Pod, Zeroable};

/// Weights decode in groups of this many, and activations are padded to a multiple of it.
pub const GROUP: usize = 32;
/// How many rows of a weight matrix alternate in memory.
pub const INTERLEAVE: usize = 8;
/// Positions in a page of the KV cache.
pub const PAGE_TOKENS: usize = 64;
/// The kinds of cache, for each of which a page table has a column.
pub const CACHE_GROUPS: usize = 3;
/// The most positions that one workgroup attends to in decode.
pub const MAX_SPAN_TOKENS: usize = 256;
/// How many vectors of a prepared input alternate in memory.
pub const BAND: usize = 16;
/// Tokens that one workgroup attends from in prefill.
pub const FLASH_TOKENS: usize = 32;
/// The most query heads that one workgroup attends from in decode, as its registers allow.
pub const MAX_HEADS_TOGETHER: usize = 8;
/// The most logits that `pick.wgsl` lists for an output.
pub const MAX_CANDIDATES: usize = 256;
/// The most experts that a layer can route between.
pub const MAX_EXPERTS: usize = 512;
/// The most tokens that a convolution spans.
pub const MAX_TAPS: usize = 4;
/// The most rows in a head's recurrent state, which is the size of its keys.
pub const MAX_STATE_ROWS: usize = 128;
/// How many columns of a recurrent state lie side by side in memory.
pub const STRIP: usize = 16;
/// The words that the step buffer has for each token; see `step.wgsl`.
pub const TOKEN_WORDS: usize = 12;
/// The same for each output.
pub const OUTPUT_WORDS: usize = 8;
/// The most outputs that a step can have.
pub const MAX_OUTPUTS: usize = 64;

/// How many octets of eight values a head takes in the cache. They come in pairs; see `cache.wgsl`.
pub const fn octets(head_size: usize) -> usize {
    2 * head_size.div_ceil(16)
}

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
    Step { nonce: u32, counts: [u32; 2], outputs_at: u32, singles_at: u32, tiles_at: u32, span_tokens: u32 }
    /// The head of the report buffer, which [`MAX_OUTPUTS`] of [`Pick`] follow, and then the marks.
    Report { receipt: u32, checksum: u32, overflowed: u32 }
    /// What `pick.wgsl` finds.
    Pick { token: u32, drawn: u32, logit: f32, finite: u32, candidates: u32 }
    /// Parameters of the kernels that read weights; see `weights.wgsl`.
    Slab {
        rows: u32,
        columns: u32,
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
        lookup: u32,
        scale: f32,
        has_bias: u32,
        bias_at: u32,
        epsilon: f32,
        activation: u32,
        experts: u32,
        max_tokens: u32,
        routes_per_input: u32,
    }
    /// Parameters of RoPE and attention; see `cache.wgsl`.
    Heads {
        query_heads: u32,
        kv_heads: u32,
        stride: u32,
        pairs: u32,
        paired_by_halves: u32,
        magnitude: f32,
        epsilon: f32,
        normed_heads: u32,
        score_scale: f32,
        soft_cap: f32,
        window: u32,
        ahead: u32,
        reach: u32,
        max_singles: u32,
        cache_group: u32,
        growth: f32,
        period: u32,
    }
    /// Parameters of the kernels that route between experts; see `routing.wgsl`.
    Routing {
        experts: u32,
        used: u32,
        normalised: u32,
        routes_stride: u32,
        stride: u32,
        max_tokens: u32,
        accumulate: u32,
        is_sigmoid: u32,
        ranks_shares: u32,
        groups: u32,
        used_groups: u32,
        leaders: u32,
    }
    /// Parameters of a linear recurrence; see `recurrence.wgsl`.
    Scan {
        is_delta: u32,
        key_heads: u32,
        value_heads: u32,
        sharers: u32,
        key_quads: u32,
        value_size: u32,
        queries_at: u32,
        keys_at: u32,
        values_at: u32,
        input_stride: u32,
        gates_stride: u32,
        output_stride: u32,
        cache_group: u32,
    }
    /// Parameters of `select.wgsl`.
    Select { count: u32, input_stride: u32, output_stride: u32 }
    /// Parameters of `prepare.wgsl`.
    Prepare { width: u32, groups: u32, epsilon: f32 }
    /// Parameters of `norm.wgsl`.
    Norm { width: u32, quads: u32, epsilon: f32, centred: u32, accumulate: u32 }
    /// Parameters of `activate.wgsl`.
    Activate {
        width: u32,
        input_stride: u32,
        output_stride: u32,
        kind: u32,
        cap: f32,
        floor: f32,
        gated: u32,
        ups_start: u32,
        ups_stride: u32,
    }
    /// Parameters of `head_norm.wgsl`.
    HeadNorm { heads: u32, head_size: u32, stride: u32, epsilon: f32 }
    /// Parameters of `rotate.wgsl`.
    Rotate { width: u32, stride: u32, head_size: u32, pairs: u32, paired_by_halves: u32, magnitude: f32 }
    /// Parameters of `elementwise.wgsl`.
    Elementwise {
        width: u32,
        kind: u32,
        left_start: u32,
        left_stride: u32,
        right_stride: u32,
        output_start: u32,
        output_stride: u32,
    }
    /// Parameters of `splice.wgsl`.
    Splice { width: u32, stride: u32, plane: u32 }
    /// Parameters of `conv.wgsl`.
    Conv { width: u32, stride: u32, cache_group: u32, has_silu: u32 }
    /// Parameters of `pool.wgsl`.
    Pool { quads: u32, from_first: u32, to_last: u32 }
    /// Parameters of `patterns.wgsl`.
    Pattern { salt: u32, round: u32 }
    /// Parameters of `pick.wgsl`.
    Logits { width: u32, stride: u32 }
}
