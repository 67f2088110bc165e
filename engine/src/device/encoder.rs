//! An image encoder, as a worker holds it.

use keel_core::{Batch, Fault, PerGroup, Pixels};
use keel_shaders::layout::PAGE_TOKENS;

use super::local::Local;
use crate::arch::{Encoder, Stage};
use crate::graph::Backend;

pub(super) struct LoadedEncoder {
    pub encoder: Encoder,
    /// The tower's, and the projector's.
    pub backends: [Local; 2],
    /// What its faults are put down to.
    pub device: String,
}

impl LoadedEncoder {
    /// The vector of each of the tile's tokens, plane after plane.
    pub(super) async fn encode(&mut self, tile: &Pixels) -> Result<Vec<f32>, Fault> {
        let Self { encoder: Encoder { patches, tower, pools, projector }, backends: [first, second], .. } =
            self;
        let places: Vec<[usize; 2]> = patches.places(tile).collect();
        let (count, merged) = (places.len(), patches.merge.pow(2));
        let mut batch = one_run(count);
        for (token, [column, row]) in batch.tokens.iter_mut().zip(places) {
            token.axes = [0, row as u32, column as u32];
        }
        let mut squares = run(first, tower, &batch, patches.inputs(tile)).await?;
        if *pools {
            squares = squares.iter().map(|vectors| means(vectors, vectors.len() / count, merged)).collect();
        }
        let planes = run(second, projector, &one_run(count / merged), squares).await?;
        let width = planes[0].len() / (count / merged);
        let of_token = |token: usize| planes.iter().flat_map(move |plane| &plane[token * width..][..width]);
        Ok((0..count / merged).flat_map(of_token).copied().collect())
    }
}

fn one_run(tokens: usize) -> Batch {
    let pages: Vec<_> = (0..tokens.div_ceil(PAGE_TOKENS) as u32).map(|page| PerGroup([page, 0, 0])).collect();
    let mut batch = Batch { needs_audit: true, ..Batch::default() };
    batch.push_run(&vec![0; tokens], 0, &pages);
    batch
}

async fn run(
    backend: &mut Local,
    stage: &Stage,
    batch: &Batch,
    inputs: Vec<Vec<f32>>,
) -> Result<Vec<Vec<f32>>, Fault> {
    stage.inputs.iter().zip(inputs).try_for_each(|(&input, vectors)| backend.write(input, &vectors))?;
    Ok(backend.step(batch, 0, &stage.outputs).await?.values)
}

/// Of each `count` vectors in a row.
fn means(vectors: &[f32], width: usize, count: usize) -> Vec<f32> {
    let mut means = vec![0.0; vectors.len() / count];
    for (index, vector) in vectors.chunks(width).enumerate() {
        let mean = &mut means[index / count * width..];
        mean.iter_mut().zip(vector).for_each(|(mean, value)| *mean += value / count as f32);
    }
    means
}
