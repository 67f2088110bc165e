//! Resizes to the very bytes that Pillow gives, since models were trained on those.

use std::f64::consts::PI;

use keel_core::Pixels;
use rayon::prelude::*;

/// Of a weight, after its point.
const BITS: u32 = 22;
const HALF: i32 = 1 << (BITS - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

/// What one pixel of the result is made of.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

impl Filter {
    fn reach(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match (self, distance.abs()) {
            (_, x) if x >= self.reach() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }

    /// The filter widens as the image shrinks, so that every pixel counts.
    fn taps(self, from: usize, to: usize) -> Vec<Taps> {
        let scale = from as f64 / to as f64;
        let spread = scale.max(1.0);
        let of_pixel = |pixel: usize| {
            let centre = (pixel as f64 + 0.5) * scale;
            let [first, end] =
                [-1.0, 1.0].map(|side| ((centre + side * self.reach() * spread + 0.5) as usize).min(from));
            let weights = (first..end).map(|at| self.weight((at as f64 - centre + 0.5) * spread.recip()));
            let total: f64 = weights.clone().sum();
            Taps {
                first,
                weights: weights
                    .map(|weight| (weight / total * f64::from(1 << BITS)).round() as i32)
                    .collect(),
            }
        };
        (0..to).map(of_pixel).collect()
    }

    /// Each of the two passes rounds to bytes.
    pub(super) fn resize(self, image: &Pixels, [width, height]: [usize; 2]) -> Pixels {
        // The order is Pillow 13's, under which the first pass never gives more pixels than the larger image has.
        if height < image.height && image.height - height > 2 * image.width.saturating_sub(width) {
            self.across(&self.down(image, height), width)
        } else {
            self.down(&self.across(image, width), height)
        }
    }

    fn across(self, image: &Pixels, width: usize) -> Pixels {
        let taps = self.taps(image.width, width);
        let mut rgb = vec![0; 3 * width * image.height];
        rgb.par_chunks_mut(3 * width).zip(image.rgb.par_chunks(3 * image.width)).for_each(
            |(line, source)| {
                let source = source.as_chunks::<3>().0;
                for (pixel, Taps { first, weights }) in line.as_chunks_mut::<3>().0.iter_mut().zip(&taps) {
                    let (mut red, mut green, mut blue) = (HALF, HALF, HALF);
                    for (&[r, g, b], weight) in source[*first..].iter().zip(weights) {
                        red += i32::from(r) * weight;
                        green += i32::from(g) * weight;
                        blue += i32::from(b) * weight;
                    }
                    *pixel = [to_byte(red), to_byte(green), to_byte(blue)];
                }
            },
        );
        Pixels { width, height: image.height, rgb }
    }

    fn down(self, image: &Pixels, height: usize) -> Pixels {
        let length = 3 * image.width;
        let mut rgb = vec![0; length * height];
        rgb.par_chunks_mut(length).zip(self.taps(image.height, height)).for_each(
            |(line, Taps { first, weights })| {
                let mut sums = vec![HALF; length];
                for (source, weight) in image.rgb[first * length..].chunks(length).zip(weights) {
                    sums.iter_mut().zip(source).for_each(|(sum, &byte)| *sum += i32::from(byte) * weight);
                }
                line.iter_mut().zip(sums).for_each(|(byte, sum)| *byte = to_byte(sum));
            },
        );
        Pixels { width: image.width, height, rgb }
    }
}

fn to_byte(sum: i32) -> u8 {
    (sum >> BITS).clamp(0, 255) as u8
}
