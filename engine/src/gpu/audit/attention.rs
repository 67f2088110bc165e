//! Checks one head of one token for each attention kernel: its RoPE, its writes to the cache, and its result.
//!
//! The result is computed from the device's own query and cache, since a large key would magnify their rounding.

use std::ops::Range;

use half::f16;
use keel_core::Token;
use keel_shaders::layout::PAGE_TOKENS;
use keel_shaders::{CacheFormat, Kernel, Rounding};

use super::site::{Check, MAX_WORDS, SUBNORMAL, Site, is_close, peak};
use crate::cpu::single::{activated, normalised, turned};
use crate::gpu::sizes::{cached_position, octets, stride};
use crate::graph::{Activation, Attention, Heads, Op};

/// Of the largest value in a head. It covers a Q8 cache, and a device's `sin` and `exp`.
const TOLERANCE: f32 = 1e-2;

/// One query head of one token of the step.
#[derive(Clone, Copy)]
struct Head {
    attention: Attention,
    token: usize,
    number: usize,
}

/// Some positions of one KV head, as they were tapped.
struct Sheets {
    heads: Heads,
    format: CacheFormat,
    positions: Range<usize>,
    /// The keys and the values of each page.
    pages: Vec<[Range<usize>; 2]>,
}

/// Attention over some positions.
struct Attended {
    mean: Vec<f32>,
    /// The logarithm of the sum of their weights.
    log_weight: f32,
    /// How far a score may be off.
    score_error: f32,
    /// The same mean, of the largest magnitude in each value.
    largest_value: f32,
}

pub(super) fn check(site: &mut Site<'_>) -> Option<Check> {
    let attention = site.nodes[0].op.attention()?;
    let split = site.step.split;
    let tokens = &site.step.batch.tokens;
    let seen = |token: usize| attention.mask.of(tokens[token]);
    let head = |token: usize| Head { attention, token, number: fastrand::usize(..attention.heads.query) };
    let mut checks = vec![rope(site, head(fastrand::usize(..tokens.len())))?];

    let most = MAX_WORDS / (2 * sheet_words(attention.heads, site.step.capacity.cache)) * PAGE_TOKENS;
    let tiled = split.tiles.iter().flat_map(|&[first, count]| first as usize..(first + count) as usize);
    if let Some(token) =
        fastrand::choice(tiled.filter(|&token| seen(token).len() <= most).collect::<Vec<_>>())
    {
        let flash = site.dispatches.iter().find(|dispatch| dispatch.variant.kernel == Kernel::Flash)?;
        checks.push(whole(site, head(token), flash.variant.rounding())?);
    }
    // If any token has several spans, one that has is taken, so that the merge is checked too.
    let singles = split.singles.iter().map(|&token| token as usize).enumerate();
    let (merged, plain): (Vec<_>, Vec<_>) = singles.partition(|&(_, token)| seen(token).len() > split.span);
    match (fastrand::choice(merged), fastrand::choice(plain)) {
        (Some((single, token)), _) => checks.push(in_spans(site, head(token), single)?),
        (None, Some((_, token))) => checks.push(whole(site, head(token), Rounding::None)?),
        (None, None) => {}
    }
    Some(Box::new(move |tapped| checks.into_iter().all(|check| check(tapped))))
}

fn rope(site: &mut Site<'_>, head: Head) -> Option<Check> {
    let Op::Attention { norms, rotary, .. } = site.nodes[0].op.clone() else { return None };
    let heads = head.attention.heads;
    let token = head.token(site);
    let position = token.position as usize;
    let input = site.input(site.nodes[0].inputs[0], head.token);
    let query = head.tap_query(site)?;
    let sheets = head.tap_sheets(site, position..position + 1)?;
    Some(Box::new(move |tapped| {
        let kv = heads.query + head.number / heads.group();
        let part = |number: usize| &tapped[input.start + number * heads.size..][..heads.size];
        let prepared = |number: usize, which: usize| {
            let normed =
                norms.as_ref().map_or(part(number).to_vec(), |norms| normalised(&norms[which], part(number)));
            turned(&normed, &rotary, heads.size, token)
        };
        let [key, value] = sheets.read(tapped, position);
        let pairs = [
            (tapped[query].to_vec(), prepared(head.number, 0)),
            (key, prepared(kv, 1)),
            (value, part(kv + heads.kv).to_vec()),
        ];
        pairs
            .iter()
            .all(|(found, expected)| are_close(found, expected, TOLERANCE * peak(expected) + SUBNORMAL))
    }))
}

fn whole(site: &mut Site<'_>, head: Head, rounding: Rounding) -> Option<Check> {
    let query = head.tap_query(site)?;
    let sheets = head.tap_sheets(site, head.attention.mask.of(head.token(site)))?;
    let outcome = site.outcome(head.token)?;
    Some(Box::new(move |tapped| {
        let mut query = tapped[query].to_vec();
        if rounding == Rounding::F16 {
            query.iter_mut().for_each(|value| *value = f16::from_f32(*value).into());
        }
        let expected = sheets.attend(tapped, &query, head.attention);
        let mut places = (head.number * expected.mean.len()..).zip(&expected.mean);
        places.all(|(at, &mean)| outcome.agrees_at(tapped, at, mean, expected.tolerance()))
    }))
}

/// One span against its partial result, and all the partial results against their merge. So a long context costs little.
fn in_spans(site: &mut Site<'_>, head: Head, single: usize) -> Option<Check> {
    let heads = head.attention.heads;
    let seen = head.attention.mask.of(head.token(site));
    let span_tokens = site.step.split.span;
    let spans = seen.len().div_ceil(span_tokens);
    let span = fastrand::usize(..spans);
    let first = seen.start + span * span_tokens;
    let query = head.tap_query(site)?;
    let sheets = head.tap_sheets(site, first..seen.end.min(first + span_tokens))?;
    let buffer = site.binding(Kernel::Attention, 7)?;
    let partials = (0..spans).map(|span| {
        let at = (span * site.step.capacity.outputs + single) * heads.query + head.number;
        site.tap_after(buffer, at * (heads.size + 2), heads.size + 2)
    });
    let partials: Vec<_> = partials.collect();
    let outcome = site.outcome(head.token)?;
    Some(Box::new(move |tapped| {
        let partial = |at: &Range<usize>| {
            let (sums, rest) = tapped[at.clone()].split_at(heads.size);
            (rest[0] + rest[1].ln(), sums.iter().map(|sum| sum / rest[1]).collect::<Vec<_>>())
        };
        let (log_weights, means): (Vec<_>, Vec<_>) = partials.iter().map(partial).unzip();
        let expected = sheets.attend(tapped, &tapped[query], head.attention);
        let merged = Attended::mix(&log_weights, means.iter().cloned(), 1e-6 * peak(&log_weights));
        let mut places = (head.number * heads.size..).zip(&merged.mean);
        are_close(&means[span], &expected.mean, expected.tolerance())
            && is_close(log_weights[span], expected.log_weight, TOLERANCE + expected.score_error)
            && places.all(|(at, &mean)| outcome.agrees_at(tapped, at, mean, merged.tolerance()))
    }))
}

fn are_close(found: &[f32], expected: &[f32], tolerance: f32) -> bool {
    found.iter().zip(expected).all(|(&found, &expected)| is_close(found, expected, tolerance))
}

/// Of one page of one head's keys.
fn sheet_words(heads: Heads, format: CacheFormat) -> usize {
    PAGE_TOKENS * cached_position(heads, format) / heads.kv / size_of::<u32>()
}

impl Head {
    fn token(self, site: &Site<'_>) -> Token {
        site.step.batch.tokens[self.token]
    }

    fn tap_query(self, site: &mut Site<'_>) -> Option<Range<usize>> {
        let heads = self.attention.heads;
        let padded = 8 * octets(heads);
        let start = self.token * stride(heads.query * padded) + self.number * padded;
        Some(site.tap_after(site.binding(Kernel::Rope, 5)?, start, heads.size))
    }

    fn tap_sheets(self, site: &mut Site<'_>, positions: Range<usize>) -> Option<Sheets> {
        let Attention { heads, mask, .. } = self.attention;
        let format = site.step.capacity.cache;
        let words = sheet_words(heads, format);
        let planes = [site.binding(Kernel::Rope, 6)?, site.binding(Kernel::Rope, 7)?];
        let pages = (positions.start / PAGE_TOKENS..positions.end.div_ceil(PAGE_TOKENS)).map(|page| {
            let page = site.step.batch.slot(mask.group(), self.token(site), page * PAGE_TOKENS) / PAGE_TOKENS;
            planes.map(|plane| {
                site.tap_after(plane, (page * heads.kv + self.number / heads.group()) * words, words)
            })
        });
        Some(Sheets { heads, format, pages: pages.collect(), positions })
    }
}

impl Sheets {
    /// A position's key and its value, from the layout of `cache.wgsl`.
    fn read(&self, tapped: &[f32], position: usize) -> [Vec<f32>; 2] {
        [0, 1].map(|plane| self.read_plane(tapped, position, plane))
    }

    fn read_plane(&self, tapped: &[f32], position: usize, plane: usize) -> Vec<f32> {
        let octets = octets(self.heads);
        let slot = position % PAGE_TOKENS;
        let page = position / PAGE_TOKENS - self.positions.start / PAGE_TOKENS;
        let sheet = &tapped[self.pages[page][plane].clone()];
        let mut values = vec![0.0; 8 * octets];
        for (octet, values) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let at = if plane == 0 {
                (octet / 2 * PAGE_TOKENS + slot) * 2 + octet % 2
            } else {
                slot * octets + octet
            };
            *values = match self.format {
                CacheFormat::F32 => bytemuck::cast_slice::<_, [f32; 8]>(sheet)[at],
                CacheFormat::F16 => bytemuck::cast_slice::<_, [u16; 8]>(sheet)[at]
                    .map(|bits| f16::from_bits(bits).to_f32_const()),
                CacheFormat::Q8 => {
                    let scale = sheet[(2 * octets + octet / 4) * PAGE_TOKENS + slot];
                    bytemuck::cast_slice::<_, [i8; 8]>(sheet)[at].map(|quant| f32::from(quant) * scale)
                }
            };
        }
        values.truncate(self.heads.size);
        values
    }

    fn attend(
        &self,
        tapped: &[f32],
        query: &[f32],
        Attention { scale, soft_cap, .. }: Attention,
    ) -> Attended {
        let size: f32 = scale.abs() * query.iter().map(|value| value.abs()).sum::<f32>();
        let mut largest_key = 0f32;
        let scores = self.positions.clone().map(|position| {
            let key = self.read_plane(tapped, position, 0);
            largest_key = largest_key.max(peak(&key));
            let score = scale * query.iter().zip(&key).map(|(query, key)| query * key).sum::<f32>();
            soft_cap.map_or(score, |cap| activated(Activation::SoftCap(cap), score))
        });
        let scores: Vec<f32> = scores.collect();
        let capping = soft_cap.map_or(0.0, |_| 1e-3 * peak(&scores));
        let values = self.positions.clone().map(|position| self.read_plane(tapped, position, 1));
        Attended::mix(&scores, values, size * (1e-6 * largest_key + SUBNORMAL) + capping)
    }
}

impl Attended {
    /// The mean of `values` by the softmax of `scores`.
    fn mix(scores: &[f32], values: impl Iterator<Item = Vec<f32>>, score_error: f32) -> Self {
        let highest = scores.iter().copied().fold(f32::MIN, f32::max);
        let total: f32 = scores.iter().map(|score| (score - highest).exp()).sum();
        let mut mean = Vec::new();
        let mut largest_value = 0.0;
        for (score, value) in scores.iter().zip(values) {
            let weight = (score - highest).exp() / total;
            mean.resize(value.len(), 0.0);
            mean.iter_mut().zip(&value).for_each(|(mean, value)| *mean += weight * value);
            largest_value += weight * peak(&value);
        }
        Self { mean, log_weight: highest + total.ln(), score_error, largest_value }
    }

    fn tolerance(&self) -> f32 {
        (TOLERANCE / 2.0 + 2.0 * self.score_error) * self.largest_value + SUBNORMAL
    }
}
