//! Cuts a tile into the patches that a tower takes as its tokens.

use keel_core::Pixels;

use crate::format::Matrix;

pub(crate) struct Patches {
    /// In pixels.
    pub side: usize,
    /// A square with this many on a side becomes one of the language model's tokens.
    pub merge: usize,
    /// What each byte of each channel becomes.
    pub(super) levels: Box<[[f32; 256]; 3]>,
    /// Otherwise a patch has all of its red first.
    pub(super) is_interleaved: bool,
    pub(super) positions: Option<Positions>,
}

/// Learnt vectors that are added to the patches'.
pub(super) enum Positions {
    /// A square of them, which is stretched to the tile with its corners in place.
    Square(Matrix),
    /// One for each column, and after those one for each row.
    Axes(Matrix),
}

impl Patches {
    /// The column and the row of each. Those of a square are neighbours, so that merging moves nothing.
    pub(crate) fn places(&self, tile: &Pixels) -> impl Iterator<Item = [usize; 2]> + use<> {
        let (merge, across) = (self.merge, tile.width / self.side / self.merge);
        (0..tile.width / self.side * (tile.height / self.side)).map(move |patch| {
            let (square, within) = (patch / merge.pow(2), patch % merge.pow(2));
            [square % across * merge + within % merge, square / across * merge + within / merge]
        })
    }

    /// The tower's inputs: the patches' pixels, and their positions' vectors if it has any.
    pub(crate) fn inputs(&self, tile: &Pixels) -> Vec<Vec<f32>> {
        let area = self.side.pow(2);
        let [pixel_step, channel_step] = if self.is_interleaved { [3, 1] } else { [1, area] };
        let mut values = vec![0.0; tile.rgb.len()];
        for (patch, [column, row]) in values.chunks_mut(3 * area).zip(self.places(tile)) {
            for line in 0..self.side {
                let start = (row * self.side + line) * tile.width + column * self.side;
                for (at, pixel) in
                    (line * self.side..).zip(&tile.rgb.as_chunks::<3>().0[start..][..self.side])
                {
                    for (channel, &byte) in pixel.iter().enumerate() {
                        patch[at * pixel_step + channel * channel_step] =
                            self.levels[channel][usize::from(byte)];
                    }
                }
            }
        }
        let grid = [tile.width, tile.height].map(|side| side / self.side);
        let positions = self.positions.as_ref().map(|positions| positions.of(self.places(tile), grid));
        [values].into_iter().chain(positions).collect()
    }
}

impl Positions {
    fn of(&self, places: impl Iterator<Item = [usize; 2]>, grid: [usize; 2]) -> Vec<f32> {
        let (Self::Square(table) | Self::Axes(table)) = self;
        let mut sums = vec![0.0; grid[0] * grid[1] * table.columns];
        let mut vector = vec![0.0; table.columns];
        for (sum, place) in sums.chunks_mut(table.columns).zip(places) {
            for (row, weight) in self.terms(place, grid).into_iter().filter(|(_, weight)| *weight > 0.0) {
                table.format.decode(table.row(row), &mut vector);
                sum.iter_mut().zip(&vector).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        sums
    }

    /// The table's rows that a patch takes, with their weights.
    fn terms(&self, place: [usize; 2], grid: [usize; 2]) -> Vec<(usize, f32)> {
        match self {
            Self::Axes(table) => {
                let each = table.rows / 2;
                vec![(place[0].min(each - 1), 1.0), (each + place[1].min(each - 1), 1.0)]
            }
            Self::Square(table) => {
                let side = table.rows.isqrt();
                let [columns, rows] = [0, 1].map(|axis| {
                    let exact = (place[axis] * (side - 1)) as f32 / (grid[axis] - 1).max(1) as f32;
                    [
                        (exact as usize, 1.0 - exact.fract()),
                        ((exact as usize + 1).min(side - 1), exact.fract()),
                    ]
                });
                let of_row = |(row, share): (usize, f32)| {
                    columns.map(|(column, own)| (row * side + column, share * own))
                };
                rows.into_iter().flat_map(of_row).collect()
            }
        }
    }
}
