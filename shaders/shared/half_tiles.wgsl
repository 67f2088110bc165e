#import narrow

fn staged(values: vec4<f32>) -> vec4<f16> {
    check_f16_range(values);
    return vec4<f16>(round_to_f16(values));
}
