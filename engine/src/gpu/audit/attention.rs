//! Checks one head of one token for each attention kernel: its RoPE, its writes to the cache, and its result.
//!
//! The result is computed from the device's own query and cache, since a large key would magnify their rounding.

use std::ops::Range;

use half::f16;
use keel_core::Token;
use keel_shaders::layout::PAGE_TOKENS;
use keel_shaders::{Kernel, Rounding};

use super::site::{Check, MAX_WORDS, Site, is_close};
use crate::cpu::single::prepared_head;
use crate::gpu::attended::{Attended, Offsets, TOLERANCE};
use crate::gpu::budget::{SUBNORMAL, peak};
use crate::gpu::sheets::SheetLayout;
use crate::gpu::sizes::{octets, stride};
use crate::graph::Attention;

/// One query head of one token of the step.
#[derive(Clone, Copy)]
struct Head {
    attention: Attention,
    token: usize,
    number: usize,
}

/// Some positions of one KV head, as they were tapped.
struct Sheets {
    layout: SheetLayout,
    positions: Range<usize>,
    /// The keys and the values of each page.
    pages: Vec<[Range<usize>; 2]>,
    offsets: Offsets,
}

pub(super) fn check(site: &mut Site<'_>) -> Option<Check> {
    let attention = site.nodes[0].op.attention()?;
    let split = site.step.split;
    let tokens = &site.step.batch.tokens;
    let seen = |token: usize| attention.mask.of(tokens[token]);
    let head = |token: usize| Head { attention, token, number: fastrand::usize(..attention.heads.query) };
    let mut checks = vec![rope(site, head(fastrand::usize(..tokens.len())))?];

    let layout = SheetLayout { heads: attention.heads, format: site.step.capacity.cache };
    let most = MAX_WORDS / (2 * layout.words()) * PAGE_TOKENS;
    let tiled = split.tiles.iter().flat_map(|&[first, count]| first as usize..(first + count) as usize);
    if let Some(token) =
        fastrand::choice(tiled.filter(|&token| seen(token).len() <= most).collect::<Vec<_>>())
    {
        let flash = site.dispatches.iter().find(|bound| bound.dispatch.variant.kernel == Kernel::Flash)?;
        checks.push(whole(site, head(token), flash.dispatch.variant.rounding())?);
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
    let op = site.nodes[0].op.clone();
    let heads = head.attention.heads;
    let token = head.token(site);
    let position = token.position as usize;
    let input = site.input(site.nodes[0].inputs[0], head.token);
    let query = head.tap_query(site)?;
    let sheets = head.tap_sheets(site, position..position + 1)?;
    Some(Box::new(move |tapped| {
        let kv = heads.query + head.number / heads.group();
        let [key, value] = [0, 1].map(|plane| sheets.read(tapped, plane, position));
        [(tapped[query].to_vec(), head.number), (key, kv), (value, kv + heads.kv)].iter().all(
            |(found, number)| {
                let expected = prepared_head(&op, &tapped[input.clone()], *number, token);
                expected.is_some_and(|expected| {
                    are_close(found, &expected, TOLERANCE * peak(&expected) + SUBNORMAL)
                })
            },
        )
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
        let (log_weight, mean) = Attended::of_partial(&tapped[partials[span].clone()]);
        let expected = sheets.attend(tapped, &tapped[query], head.attention);
        let merged = Attended::merged(partials.iter().map(|at| &tapped[at.clone()]));
        let mut places = (head.number * heads.size..).zip(&merged.mean);
        are_close(&mean, &expected.mean, expected.tolerance())
            && is_close(log_weight, expected.highest + expected.total.ln(), TOLERANCE + expected.score_error)
            && places.all(|(at, &mean)| outcome.agrees_at(tapped, at, mean, merged.tolerance()))
    }))
}

fn are_close(found: &[f32], expected: &[f32], tolerance: f32) -> bool {
    found.iter().zip(expected).all(|(&found, &expected)| is_close(found, expected, tolerance))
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
        let layout = SheetLayout { heads, format: site.step.capacity.cache };
        let planes = [site.binding(Kernel::Rope, 6)?, site.binding(Kernel::Rope, 7)?];
        let offsets = Offsets::of(&site.nodes[0].op, self.number, self.token(site), positions.clone());
        let pages = (positions.start / PAGE_TOKENS..positions.end.div_ceil(PAGE_TOKENS)).map(|page| {
            let slot = site.step.batch.slot(mask.group(), self.token(site), page * PAGE_TOKENS);
            planes.map(|plane| {
                site.tap_after(plane, layout.start(slot, self.number / heads.group()), layout.words())
            })
        });
        Some(Sheets { layout, pages: pages.collect(), positions, offsets })
    }
}

impl Sheets {
    fn read(&self, tapped: &[f32], plane: usize, position: usize) -> Vec<f32> {
        let page = position / PAGE_TOKENS - self.positions.start / PAGE_TOKENS;
        self.layout.read(&tapped[self.pages[page][plane].clone()], plane, position)
    }

    fn attend(&self, tapped: &[f32], query: &[f32], attention: Attention) -> Attended {
        let [keys, values] = [0, 1]
            .map(|plane| self.positions.clone().map(move |position| self.read(tapped, plane, position)));
        Attended::new(query, keys, values, attention, &self.offsets)
    }
}
