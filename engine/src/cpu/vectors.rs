//! The operations that take each vector on its own.

use rayon::prelude::*;

use crate::format::Matrix;
use crate::graph::{Batch, Fault, Prediction};

pub(super) fn embed(table: &Matrix, batch: &Batch, output: &mut [f32]) {
    output
        .par_chunks_mut(table.columns)
        .zip(&batch.tokens)
        .for_each(|(output, token)| table.format.decode(table.row(token.id as usize), output));
}

pub(super) fn rms_norm(input: &[f32], gain: &[f32], epsilon: f32, output: &mut [f32]) {
    output.par_chunks_mut(gain.len()).zip(input.par_chunks(gain.len())).for_each(|(output, input)| {
        let squares: f64 = input.iter().map(|&value| f64::from(value).powi(2)).sum();
        let scale = (squares / gain.len() as f64 + f64::from(epsilon)).powf(-0.5) as f32;
        for ((output, value), gain) in output.iter_mut().zip(input).zip(gain) {
            *output = value * scale * gain;
        }
    });
}

pub(super) fn gated(input: &[f32], width: usize, output: &mut [f32]) {
    output.par_chunks_mut(width).zip(input.par_chunks(2 * width)).for_each(|(output, input)| {
        let (gates, ups) = input.split_at(width);
        for ((output, gate), up) in output.iter_mut().zip(gates).zip(ups) {
            *output = gate / (1.0 + (-gate).exp()) * up;
        }
    });
}

pub(super) fn select(input: &[f32], width: usize, batch: &Batch, output: &mut [f32]) {
    for (output, wanted) in output.chunks_mut(width).zip(&batch.outputs) {
        output.copy_from_slice(&input[wanted.token as usize * width..][..width]);
    }
}

pub(super) fn argmax(logits: &[f32], width: usize, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
    let predictions = logits.par_chunks(width).zip(&batch.outputs).map(|(logits, output)| {
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(Fault::non_finite());
        }
        let best = (1..width).fold(0, |best, token| if logits[token] > logits[best] { token } else { best });
        Ok(Prediction {
            best: best as u32,
            logits: if output.wants_logits { logits.to_vec() } else { Vec::new() },
        })
    });
    predictions.collect()
}
