#import sixteen_bit

fn widen(word: u32) -> vec2<f32> {
    return unpack2x16float(word);
}
