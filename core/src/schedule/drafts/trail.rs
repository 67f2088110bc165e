//! A model's last hidden vectors for a stretch of positions, which its own draft head takes as input.

#[derive(Clone, Debug, Default)]
pub(super) struct Trail {
    pub start: usize,
    pub end: usize,
    vectors: Vec<f32>,
}

impl Trail {
    pub(super) fn at(start: usize) -> Self {
        Self { start, end: start, vectors: Vec::new() }
    }

    pub(super) fn get(&self, position: usize) -> Option<&[f32]> {
        let width = self.width();
        (self.start..self.end)
            .contains(&position)
            .then(|| &self.vectors[(position - self.start) * width..][..width])
    }

    /// A position that it has is passed over, and after a gap it starts again.
    pub(super) fn push(&mut self, position: usize, vector: &[f32]) {
        if position > self.end {
            *self = Self::at(position);
        }
        if position == self.end {
            self.vectors.extend(vector);
            self.end += 1;
        }
    }

    /// Keeps only these positions, as far as it has them.
    pub(super) fn narrow(&mut self, start: usize, end: usize) {
        let (width, end) = (self.width(), end.clamp(self.start, self.end));
        let start = start.clamp(self.start, end);
        self.vectors.truncate((end - self.start) * width);
        self.vectors.drain(..(start - self.start) * width);
        (self.start, self.end) = (start, end);
    }

    fn width(&self) -> usize {
        self.vectors.len() / (self.end - self.start).max(1)
    }
}
