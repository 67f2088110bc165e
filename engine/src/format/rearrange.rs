//! Matrices that files hold in another order than the kernels read.

use half::f16;

use super::{Bytes, Format, Matrix};

impl Matrix {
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
