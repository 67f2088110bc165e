//! Each family's way of sizing and tiling an image, as its processor in `transformers` has it. Sizes are width and height.

use keel_core::Pixels;

use super::resample::Filter;

/// No image is scaled to fewer tokens unasked, since an answer about a thumbnail would pass for one about the image.
const MIN_SCALED_TOKENS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Processor {
    pub sizing: Sizing,
    pub filter: Filter,
    /// The side of the square of pixels that becomes one token.
    pub unit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sizing {
    /// SmolVLM: the longer side becomes `longest`, and both are stretched to whole tiles. The whole image is one more.
    Tiled { tile: usize, longest: usize },
    /// Gemma 3: it is stretched to this side.
    Square(usize),
    /// Gemma 4: it grows or shrinks to as many of these tokens as its shape allows.
    Filling(usize),
    /// Qwen: it keeps its size, within these counts of pixels.
    Between(usize, usize),
    /// Pixtral: it shrinks until neither side is over this.
    Within(usize),
}

/// What an image of some size becomes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// How many tiles it is cut into, across and down, before the one that shows it all. Zeros if there is only that.
    pub cuts: [usize; 2],
    /// The tokens of each tile.
    pub grid: [usize; 2],
}

impl Layout {
    pub(crate) fn tiles(self) -> usize {
        self.cuts[0] * self.cuts[1] + 1
    }
}

impl Processor {
    /// The same, with images of no more than this many tokens, unless that is less than one fixed square.
    pub(crate) fn limited_to(self, tokens: usize) -> Self {
        let sizing = match self.sizing {
            Sizing::Tiled { tile, longest } => {
                let side = (tokens / self.longest_tile()).saturating_sub(1).isqrt().max(1);
                Sizing::Tiled { tile, longest: longest.min(side * tile) }
            }
            Sizing::Square(side) => Sizing::Square(side),
            Sizing::Filling(own) => Sizing::Filling(own.min(tokens)),
            Sizing::Between(least, most) => {
                let most = most.min(tokens * self.unit.pow(2));
                Sizing::Between(least.min(most), most)
            }
            Sizing::Within(side) => Sizing::Within(side.min(tokens.isqrt() * self.unit)),
        };
        Self { sizing, ..self }
    }

    /// The same, unless an image of this `size` would leave a prompt no room in the `context`. It then takes half.
    pub(crate) fn fitting(self, size: [usize; 2], context: usize) -> Self {
        let layout = self.layout(size);
        let fits = layout.tiles() * layout.grid[0] * layout.grid[1] <= context - context / 8;
        if fits { self } else { self.limited_to((context / 2).max(MIN_SCALED_TOKENS)) }
    }

    /// The most tokens in a tile.
    pub(crate) fn longest_tile(self) -> usize {
        match self.sizing {
            Sizing::Tiled { tile: side, .. } | Sizing::Square(side) | Sizing::Within(side) => {
                side.div_ceil(self.unit).pow(2)
            }
            Sizing::Filling(tokens) => tokens,
            Sizing::Between(_, most) => (most / self.unit.pow(2)).max(1),
        }
    }

    pub(crate) fn layout(self, size: [usize; 2]) -> Layout {
        let last = self.resizes(size).pop().unwrap_or(size);
        match self.sizing {
            Sizing::Tiled { tile, .. } if last != [tile; 2] => {
                Layout { cuts: last.map(|side| side / tile), grid: [tile / self.unit; 2] }
            }
            _ => Layout { cuts: [0; 2], grid: last.map(|side| side / self.unit) },
        }
    }

    /// Line by line, and then the one that shows it all.
    pub(crate) fn tiles(self, image: Pixels) -> Vec<Pixels> {
        let size = [image.width, image.height];
        let Layout { cuts: [across, down], grid } = self.layout(size);
        let resized = |image: Pixels, size: [usize; 2]| {
            if size == [image.width, image.height] { image } else { self.filter.resize(&image, size) }
        };
        let image = self.resizes(size).into_iter().fold(image, resized);
        let [width, height] = grid.map(|tokens| tokens * self.unit);
        let cut = |number: usize| {
            let lines = image.rgb.chunks(3 * image.width).skip(number / across * height).take(height);
            let parts: Vec<&[u8]> =
                lines.map(|line| &line[3 * (number % across) * width..][..3 * width]).collect();
            Pixels { width, height, rgb: parts.concat() }
        };
        let mut tiles: Vec<Pixels> = (0..across * down).map(cut).collect();
        tiles.push(resized(image, [width, height]));
        tiles
    }

    /// Each size that it is given in turn. A strip that a processor refuses, or shrinks to nothing, keeps one token's width.
    pub(super) fn resizes(self, size: [usize; 2]) -> Vec<[usize; 2]> {
        let sides = size.map(|side| side as f64);
        let (area, unit) = (sides[0] * sides[1], self.unit as f64);
        let units = match self.sizing {
            Sizing::Tiled { tile, longest } => {
                let first = in_proportion(size, longest, |short| short.next_multiple_of(2).max(1));
                let long = first[0].max(first[1]).next_multiple_of(tile);
                return vec![first, in_proportion(first, long, |short| short.max(1).next_multiple_of(tile))];
            }
            Sizing::Square(side) => return vec![[side; 2]],
            Sizing::Filling(tokens) => {
                let factor = ((tokens * self.unit.pow(2)) as f64 / area).sqrt();
                match sides.map(|side| (factor * side / unit).floor()) {
                    [_, 0.0] => [(sides[0] / sides[1]).floor(), 1.0],
                    [0.0, _] => [1.0, (sides[1] / sides[0]).floor()],
                    units => units,
                }
            }
            Sizing::Between(least, most) => {
                let units = sides.map(|side| (side / unit).round_ties_even());
                match (units[0] * units[1] * unit * unit) as usize {
                    pixels if pixels > most => {
                        sides.map(|side| (side / (area / most as f64).sqrt() / unit).floor())
                    }
                    pixels if pixels < least => {
                        sides.map(|side| (side * (least as f64 / area).sqrt() / unit).ceil())
                    }
                    _ => units,
                }
            }
            Sizing::Within(longest) => {
                let ratio = (sides[0].max(sides[1]) / longest as f64).max(1.0);
                sides.map(|side| ((side / ratio).floor() / unit).ceil())
            }
        };
        let [mut across, mut down] = units.map(|units| (units as usize).clamp(1, self.longest_tile()));
        if across > down {
            across = across.min(self.longest_tile() / down).max(1);
        } else {
            down = down.min(self.longest_tile() / across).max(1);
        }
        vec![[across * self.unit, down * self.unit]]
    }
}

/// With this `long` side, and the other in proportion and then rounded.
fn in_proportion([width, height]: [usize; 2], long: usize, round: impl Fn(usize) -> usize) -> [usize; 2] {
    let ratio = width as f64 / height as f64;
    if width >= height {
        [long, round((long as f64 / ratio) as usize)]
    } else {
        [round((long as f64 * ratio) as usize), long]
    }
}
