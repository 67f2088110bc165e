// What IQ4_NL and IQ4_XS share: each nibble names one of sixteen unevenly spaced levels.
#import quantised

// Signed bytes, from -127 to 113.
const LEVELS = vec4(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u);

fn looked_up(bytes: vec4<u32>) -> vec4<u32> {
    var found = vec4(0u);
    #unroll j 4
    let name = bytes >> vec4(8u * j);
    let odd = (name & vec4(4u)) != vec4(0u);
    let word = select(select(LEVELS.xxxx, LEVELS.yyyy, odd), select(LEVELS.zzzz, LEVELS.wwww, odd), (name & vec4(8u)) != vec4(0u));
    found |= ((word >> (8u * (name & vec4(3u)))) & vec4(255u)) << vec4(8u * j);
    #end
    return found;
}

fn levels(vector: vec4<u32>) -> array<vec4<u32>, 2> {
    let names = nibbles(vector);
    return array(looked_up(names[0]), looked_up(names[1]));
}
