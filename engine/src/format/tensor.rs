//! Tensors as a file describes them, and as checked matrices.

use std::ops::Range;

use super::{Bytes, Format};

#[derive(Clone)]
pub(crate) struct Tensor {
    /// Outermost dimension first.
    pub shape: Vec<usize>,
    /// The format, or the name of one that Keel cannot decode. Then `data` is empty.
    pub format: Result<Format, String>,
    pub data: Bytes,
}

/// Rows of weights in a format that Keel decodes, each row a whole number of blocks.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub data: Bytes,
}

impl Matrix {
    pub(crate) fn row_bytes(&self) -> usize {
        self.format.bytes_for(self.columns)
    }

    pub(crate) fn row(&self, row: usize) -> &[u8] {
        &self.data[row * self.row_bytes()..][..self.row_bytes()]
    }

    pub(crate) fn of_floats(columns: usize, values: &[f32]) -> Self {
        let data = bytemuck::cast_slice(values).to_vec().into();
        Self { format: Format::F32, rows: values.len() / columns, columns, data }
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        let data = self.data.slice(rows.start * self.row_bytes()..rows.end * self.row_bytes());
        Self { rows: rows.len(), data, ..*self }
    }

    /// These `rows` of matrices that lie one after another.
    pub(crate) fn slices(matrices: &[Self], rows: Range<usize>) -> Vec<Self> {
        let each = matrices.iter().scan(0, |end, matrix| {
            let start = std::mem::replace(end, *end + matrix.rows);
            Some((matrix, rows.start.clamp(start, *end) - start..rows.end.clamp(start, *end) - start))
        });
        each.filter(|(_, own)| !own.is_empty()).map(|(matrix, own)| matrix.slice(own)).collect()
    }

    pub(crate) fn decoded(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.columns];
        self.format.decode(&self.data, &mut values);
        values
    }
}

/// A tensor under its GGUF name, in the format that it came in.
pub(crate) struct Original {
    pub name: String,
    pub shape: Vec<usize>,
    pub format: Format,
    /// Whole rows, in the order that GGUF has them.
    pub pieces: Vec<Bytes>,
}

impl Original {
    pub(crate) fn layer(&self) -> Option<usize> {
        self.name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
    }

    /// The name less its layer and its `.weight`, such as `attn_v`.
    pub(crate) fn role(&self) -> &str {
        self.name.rsplit('.').nth(1).unwrap_or_default()
    }
}
