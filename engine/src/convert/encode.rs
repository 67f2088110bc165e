//! Packs weights into blocks: the inverse of the decoders in `format/blocks.rs`.

use std::array::from_fn;

use half::f16;
use half::vec::HalfFloatVecExt;

use super::fit::{self, Line, peak};
use crate::format::Format;

/// `values` are finite, and a whole number of blocks. None if one is beyond what an f16 scale reaches.
pub(super) fn encode(format: Format, values: &[f32]) -> Option<Vec<u8>> {
    if format == Format::F32 {
        return Some(bytemuck::cast_slice(values).into());
    }
    if peak(values).abs() > f16::MAX.to_f32() {
        return None;
    }
    let mut output = Vec::with_capacity(format.bytes_for(values.len()));
    let (small, large) = (values.as_chunks().0.iter(), values.as_chunks().0.iter());
    match format {
        Format::F16 => output.extend(bytemuck::cast_slice(&Vec::<f16>::from_f32_slice(values))),
        Format::Q8_0 => small.for_each(|block| q8_0(block, &mut output)),
        Format::Q4_0 => small.for_each(|block| q4_0(block, &mut output)),
        Format::Q5_0 => small.for_each(|block| q5_0(block, &mut output)),
        Format::Q4K => large.for_each(|block| q4_k(block, &mut output)),
        Format::Q6K => large.for_each(|block| q6_k(block, &mut output)),
        _ => unreachable!("no mix converts to {format:?}"),
    }
    Some(output)
}

/// Writes `scale` as an f16, and gives what a decoder will read.
fn put_scale(scale: f32, output: &mut Vec<u8>) -> f32 {
    let half = f16::from_f32(scale);
    output.extend(half.to_le_bytes());
    half.to_f32()
}

fn q8_0(values: &[f32; 32], output: &mut Vec<u8>) {
    let scale = peak(values).abs() / 127.0;
    put_scale(scale, output);
    let inverse = fit::inverse(scale);
    output.extend(values.map(|value| ((value * inverse).round() as i8).cast_unsigned()));
}

/// There is one more level below `zero` than above, so the scale's sign puts the peak on that side.
fn centred(values: &[f32; 32], zero: u8, output: &mut Vec<u8>) -> [u8; 32] {
    let scale = peak(values) / -f32::from(zero);
    put_scale(scale, output);
    let inverse = fit::inverse(scale);
    values.map(|value| ((value * inverse + (f32::from(zero) + 0.5)) as u8).min(2 * zero - 1))
}

/// The low four bits of the first half of `quants`, under those of the second.
fn put_nibbles(quants: &[u8], output: &mut Vec<u8>) {
    let (low, high) = quants.split_at(quants.len() / 2);
    output.extend(low.iter().zip(high).map(|(low, high)| low & 15 | high << 4));
}

fn q4_0(values: &[f32; 32], output: &mut Vec<u8>) {
    put_nibbles(&centred(values, 8, output), output);
}

fn q5_0(values: &[f32; 32], output: &mut Vec<u8>) {
    let quants = centred(values, 16, output);
    let fifths = quants.iter().rev().fold(0u32, |bits, quant| bits << 1 | u32::from(quant >> 4));
    output.extend(fifths.to_le_bytes());
    put_nibbles(&quants, output);
}

/// The whole multiples of `unit` on either side of `value`.
fn around(value: f32, unit: f32, lowest: f32, highest: f32) -> [f32; 2] {
    let below = (value * fit::inverse(unit)).floor();
    [below, below + 1.0].map(|factor| factor.clamp(lowest, highest))
}

fn q4_k(values: &[f32; 256], output: &mut Vec<u8>) {
    let groups: [_; 8] = from_fn(|part| fit::Group::<32>::new(&values.as_chunks().0[part], 0.0..=15.0));
    let lines = groups.each_ref().map(fit::Group::line);
    let scale_unit = put_scale(peak(&lines.map(|line| line.scale)) / 63.0, output);
    let offset_unit = put_scale(peak(&lines.map(|line| line.offset)) / 63.0, output);
    let line =
        |&(scale, offset): &(f32, f32)| Line { scale: scale * scale_unit, offset: offset * offset_unit };
    let factors: [_; 8] = from_fn(|part| {
        let scales = around(lines[part].scale, scale_unit, 0.0, 63.0);
        let offsets = around(lines[part].offset, offset_unit, 0.0, 63.0);
        groups[part].closest(from_fn::<_, 4, _>(|pair| (scales[pair / 2], offsets[pair % 2])), line)
    });

    let [scales, offsets] = [factors.map(|pair| pair.0 as u8), factors.map(|pair| pair.1 as u8)];
    for six_bits in [scales, offsets] {
        output.extend((0..4).map(|part| six_bits[part] | six_bits[part + 4] >> 4 << 6));
    }
    put_nibbles(&[&scales[4..], &offsets[4..]].concat(), output);
    let quants: [_; 8] = from_fn(|part| groups[part].levels(line(&factors[part])).map(|level| level as u8));
    quants.as_flattened().chunks(64).for_each(|pair| put_nibbles(pair, output));
}

fn q6_k(values: &[f32; 256], output: &mut Vec<u8>) {
    let groups: [_; 16] = from_fn(|part| fit::Group::<16>::new(&values.as_chunks().0[part], -32.0..=31.0));
    let scales = groups.each_ref().map(fit::Group::scale);
    let unit = f16::from_f32(peak(&scales) / -128.0).to_f32();
    let line = |factor: &f32| Line { scale: factor * unit, offset: 0.0 };
    let factors: [_; 16] =
        from_fn(|part| groups[part].closest(around(scales[part], unit, -128.0, 127.0), line));

    let quants: [_; 16] =
        from_fn(|part| groups[part].levels(line(&factors[part])).map(|level| (level + 32.0) as u8));
    let sides = quants.as_flattened().chunks(128);
    sides.clone().for_each(|side| put_nibbles(side, output));
    for side in sides {
        output.extend(
            (0..32).map(|at| (0..4).map(|quarter| side[quarter * 32 + at] >> 4 << (2 * quarter)).sum::<u8>()),
        );
    }
    output.extend(factors.map(|factor| (factor as i8).cast_unsigned()));
    put_scale(unit, output);
}
