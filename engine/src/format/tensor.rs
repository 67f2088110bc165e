//! Tensors as a file describes them, and as checked matrices.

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

    pub(crate) fn decoded(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.columns];
        self.format.decode(&self.data, &mut values);
        values
    }
}
