// Reads keys and values, an octet at a time. Fetching only loads, so that a kernel can ask for several at once.
#import cache

@group(0) @binding(4) var<storage, read> keys: array<Stored>;
@group(0) @binding(5) var<storage, read> values: array<Stored>;

#if CACHE_Q8
alias Fetched = vec3<u32>;

fn fetch_key(cell: u32, octet: u32) -> Fetched {
    let at = key_at(cell, octet);
    return vec3(keys[at], keys[at + 1u], keys[block_scale_at(cell, octet)]);
}

fn fetch_value(cell: u32, octet: u32) -> Fetched {
    let at = value_at(cell, octet);
    return vec3(values[at], values[at + 1u], values[block_scale_at(cell, octet)]);
}

fn widened(fetched: Fetched) -> Octet {
    let scale = bitcast<f32>(fetched.z);
    return Octet(vec4<f32>(unpack4xI8(fetched.x)) * scale, vec4<f32>(unpack4xI8(fetched.y)) * scale);
}
#else
alias Fetched = Stored;

fn fetch_key(cell: u32, octet: u32) -> Fetched {
    return keys[key_at(cell, octet)];
}

fn fetch_value(cell: u32, octet: u32) -> Fetched {
    return values[value_at(cell, octet)];
}

fn widened(fetched: Fetched) -> Octet {
#if CACHE_F32
    return fetched;
#else
    return Octet(
        vec4(unpack2x16float(fetched.x), unpack2x16float(fetched.y)),
        vec4(unpack2x16float(fetched.z), unpack2x16float(fetched.w)),
    );
#end
}
#end
