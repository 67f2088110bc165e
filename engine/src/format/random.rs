//! Seeded weights in any format, for checking and timing kernels.

use half::{bf16, f16};

use super::codebooks::IQ1_M_UNIT_AT;
use super::{Format, Matrix};

impl Matrix {
    /// Weights of about the size that keeps a product as large as its input.
    pub(crate) fn random(format: Format, rows: usize, columns: usize, random: &mut fastrand::Rng) -> Self {
        let size = (columns as f32).powf(-0.5);
        let mut data = vec![0; format.bytes_for(rows * columns)];
        let mut float = || (random.f32() - 0.5) * 3.5 * size;
        match format {
            Format::F32 => data.as_chunks_mut().0.fill_with(|| float().to_le_bytes()),
            Format::F16 => data.as_chunks_mut().0.fill_with(|| f16::from_f32(float()).to_le_bytes()),
            Format::Bf16 => data.as_chunks_mut().0.fill_with(|| bf16::from_f32(float()).to_le_bytes()),
            _ => {
                let unit = size / unscaled_size(format, random);
                random.fill(&mut data);
                // Scales take either sign, so that formats whose quants are all positive still average zero.
                format.set_scales(&mut data, |_| {
                    unit * (0.5 + random.f32()) * if random.bool() { 1.0 } else { -1.0 }
                });
            }
        }
        Self { format, rows, columns, data: data.into() }
    }
}

/// The root mean square of random blocks whose scales are one.
fn unscaled_size(format: Format, random: &mut fastrand::Rng) -> f32 {
    let mut values = vec![0.0; 4096];
    let mut blocks = vec![0; format.bytes_for(values.len())];
    random.fill(&mut blocks);
    format.set_scales(&mut blocks, |_| 1.0);
    format.decode(&blocks, &mut values);
    (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt()
}

impl Format {
    /// Gives each block's first scale, and its second if it has one, the nearest value that the format can hold.
    pub(crate) fn set_scales(self, blocks: &mut [u8], mut scale: impl FnMut(usize) -> f32) {
        let spec = self.spec();
        for block in blocks.chunks_mut(spec.block_bytes) {
            match self {
                Self::Mxfp4 => block[0] = (scale(0).abs().log2().round() + 128.0) as u8,
                Self::Iq1M => {
                    let bits = f16::from_f32(scale(0)).to_bits();
                    for (nibble, at) in IQ1_M_UNIT_AT.into_iter().enumerate() {
                        block[at] = block[at] & 15 | ((bits >> (4 * nibble)) as u8) << 4;
                    }
                }
                _ => {
                    for (which, &at) in spec.halves_at.iter().enumerate() {
                        block[at..at + 2].copy_from_slice(&f16::from_f32(scale(which)).to_le_bytes());
                    }
                }
            }
        }
    }
}
