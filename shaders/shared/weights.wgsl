// Access to a slab: consecutive rows of a weight matrix, in one format and one buffer.
//
// A slab has three planes: 16-byte vectors (the quants), words and halves (the scales). In each,
// the items of INTERLEAVE consecutive rows alternate, so neighbouring lanes load neighbouring bytes.
//
// Each format decodes a row in groups of 32 weights, through the same three functions:
//     fetch(row, index) -> Packed      only loads, so that a kernel can ask well before it needs them
//     unpack(packed, index) -> Group
//     quad(group, i) -> vec4<f32>      weights 4i to 4i + 3, before scaling
// A weight is `quad * group.scales[i / 4] - group.offsets[i / 4]`. The format also says whether it
// HAS_OFFSET, and how many VECTOR_BITS of each weight are in the first plane.

struct Slab {
    // Of each expert, if there are several.
    rows: u32,
    columns: u32,
    // Groups in a row. Also the input's stride, in units of 32 values.
    groups: u32,
    // Items per row in each plane, and the word at which the later two planes start.
    row_vectors: u32,
    row_words: u32,
    row_half_pairs: u32,
    words_at: u32,
    halves_at: u32,
    // Where the slab's rows start in the whole matrix.
    first_row: u32,
    output_stride: u32,
    scope: u32,
    accumulate: u32,
    // For a lookup: which of a token's words names the row, and what the row is multiplied by.
    // A product leaves `lookup` zero, which `matvec.wgsl` relies on.
    lookup: u32,
    scale: f32,
    // For a product; see `linear.wgsl` and `fused.wgsl`. Zero turns a norm or an activation off.
    has_bias: u32,
    bias_at: u32,
    epsilon: f32,
    activation: u32,
    experts: u32,
    max_tokens: u32,
    routes_per_input: u32,
}

@group(0) @binding(0) var<uniform> slab: Slab;
// One buffer, seen as two types.
@group(0) @binding(3) var<storage, read> slab_vectors: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read> slab_words: array<u32>;

fn interleaved(row: u32, row_items: u32, index: u32) -> u32 {
    return (row / INTERLEAVE * row_items + index) * INTERLEAVE + row % INTERLEAVE;
}

fn load_vector(row: u32, index: u32) -> vec4<u32> {
    return slab_vectors[interleaved(row, slab.row_vectors, index)];
}

fn load_word(row: u32, index: u32) -> u32 {
    return slab_words[slab.words_at + interleaved(row, slab.row_words, index)];
}

// The word that holds a half, and then that half.
fn load_halves(row: u32, index: u32) -> u32 {
    return slab_words[slab.halves_at + interleaved(row, slab.row_half_pairs, index / 2u)];
}

fn half_of(pair: u32, index: u32) -> f32 {
    return unpack2x16float(pair >> (16u * (index % 2u))).x;
}

#import format

fn load_group(row: u32, index: u32) -> Group {
    return unpack(fetch(row, index), index);
}

fn scaled_quad(group: Group, i: u32) -> vec4<f32> {
    let scale = select(group.scales.x, group.scales.y, i >= 4u);
    if HAS_OFFSET {
        return fma(quad(group, i), vec4(scale), vec4(-select(group.offsets.x, group.offsets.y, i >= 4u)));
    }
    return quad(group, i) * scale;
}

// Reads a word from each cache line that group `index` is in, for all the rows interleaved with `row`.
fn touch(row: u32, index: u32) -> u32 {
    const LINE_WORDS = 16u;
    const LINES = VECTOR_BITS * INTERLEAVE / LINE_WORDS;
    let first = row - row % INTERLEAVE;
    var touched = word_near(slab.words_at, slab.row_words, first, index);
    touched ^= word_near(slab.halves_at, slab.row_half_pairs, first, index);
    #unroll line 16
    if line < LINES {
        touched ^= slab_words[4u * first * slab.row_vectors + (index * LINES + line) * LINE_WORDS];
    }
    #end
    return touched;
}

// A word from about where a group is in a plane, or the slab's first if that plane is empty.
fn word_near(plane: u32, row_items: u32, first_row: u32, index: u32) -> u32 {
    let within = first_row * row_items + index * (row_items * INTERLEAVE / slab.groups);
    return slab_words[select(0u, plane, row_items > 0u) + within];
}
