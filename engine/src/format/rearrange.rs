//! Matrices that files hold in another order than the kernels read.

use half::f16;

use super::{Bytes, Format, Matrix};

/// Of an MXFP4 block, after its exponent.
pub(crate) const MXFP4_CODE_BYTES: usize = 16;

impl Matrix {
    /// From MXFP4 as safetensors hold it: the exponents apart, and neighbouring weights in one byte.
    pub(crate) fn of_split_mxfp4(columns: usize, codes: Bytes, exponents: Bytes) -> Self {
        let format = Format::Mxfp4;
        let length = codes.len() + exponents.len();
        let data = Bytes::deferred(length, move || {
            let mut joined = Vec::with_capacity(length);
            for (codes, &exponent) in codes.as_chunks::<MXFP4_CODE_BYTES>().0.iter().zip(&*exponents) {
                let code = |at: usize| (codes[at / 2] >> (4 * (at % 2))) & 0xf;
                joined.push(exponent);
                joined.extend((0..MXFP4_CODE_BYTES).map(|at| code(at) | (code(at + MXFP4_CODE_BYTES) << 4)));
            }
            joined
        });
        Self { format, rows: length / format.bytes_for(columns), columns, data }
    }

    /// The sums of a video's filters over its frames, for a still image that stands for them all. Each of `parts` has some
    /// of the frames, as [row][channel][frame][pixel].
    pub(crate) fn summed_over_frames(parts: Vec<Self>, [rows, channels, pixels]: [usize; 3]) -> Self {
        let columns = channels * pixels;
        let data = Bytes::deferred(rows * columns * size_of::<f32>(), move || {
            let mut sums = vec![0f32; rows * columns];
            for values in parts.iter().map(Self::decoded) {
                for (sums, frames) in
                    sums.chunks_mut(pixels).zip(values.chunks(values.len() / (rows * channels)))
                {
                    frames.iter().enumerate().for_each(|(at, value)| sums[at % pixels] += value);
                }
            }
            bytemuck::cast_slice(&sums).into()
        });
        Self { format: Format::F32, rows, columns, data }
    }

    /// Blocks run along rows, so a quantised matrix becomes F16.
    pub(crate) fn transposed(self) -> Self {
        let Self { rows, columns, .. } = self;
        let format = if self.format.spec().block_weights == 1 { self.format } else { Format::F16 };
        let data = Bytes::deferred(format.bytes_for(rows * columns), move || {
            let narrowed =
                || self.decoded().into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect();
            let values: Bytes = if format == self.format { self.data.clone() } else { Vec::into(narrowed()) };
            let (values, size): (&[u8], _) = (&values, format.bytes_for(1));
            let places = (0..columns).flat_map(|column| (0..rows).map(move |row| row * columns + column));
            places.flat_map(|place| &values[place * size..][..size]).copied().collect()
        });
        Self { format, rows: columns, columns: rows, data }
    }
}
