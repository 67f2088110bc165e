//! One head of a linear recurrence on the CPU, with how far a device may be from it.

use keel_shaders::layout::STRIP;

use crate::cpu::single::scanned;
use crate::graph::Recurrence;

const TOLERANCE: f32 = 1e-3;

pub(super) struct Scanned<'a> {
    recurrence: &'a Recurrence,
    head: usize,
    state: Vec<f32>,
    /// The largest magnitude that each column has held, which its errors follow.
    peaks: Vec<f32>,
}

impl<'a> Scanned<'a> {
    /// A sequence starts with no `state`.
    pub(super) fn new(recurrence: &'a Recurrence, head: usize, state: Option<&[f32]>) -> Self {
        let state = state.map_or_else(|| vec![0.0; recurrence.shape.head_state()], <[f32]>::to_vec);
        let mut scanned =
            Self { recurrence, head, state, peaks: vec![0.0; recurrence.shape.strips() * STRIP] };
        scanned.note_peaks();
        scanned
    }

    /// Takes a token in. Gives each of its outputs, with a tolerance.
    pub(super) fn advance(&mut self, inputs: [&[f32]; 2]) -> Vec<(f32, f32)> {
        let (output, query) = scanned(self.recurrence, self.head, &mut self.state, inputs);
        self.note_peaks();
        let each = output.into_iter().zip(&self.peaks);
        each.map(|(value, peak)| (value, tolerance(peak * query + value.abs()))).collect()
    }

    /// Each of its numbers, with a tolerance.
    pub(super) fn state(&self) -> impl Iterator<Item = (f32, f32)> {
        let strips = self.state.chunks(self.recurrence.shape.key_size * STRIP).zip(self.peaks.chunks(STRIP));
        strips
            .flat_map(|(strip, peaks)| strip.iter().zip(peaks.iter().cycle()))
            .map(|(&value, &peak)| (value, tolerance(peak)))
    }

    fn note_peaks(&mut self) {
        let strips =
            self.state.chunks(self.recurrence.shape.key_size * STRIP).zip(self.peaks.chunks_mut(STRIP));
        for (strip, peaks) in strips {
            for row in strip.chunks(STRIP) {
                peaks.iter_mut().zip(row).for_each(|(peak, value)| *peak = peak.max(value.abs()));
            }
        }
    }
}

/// The least covers a rate whose sigmoid is cut off, or flushed to zero.
fn tolerance(size: f32) -> f32 {
    TOLERANCE * size + 1e-20
}
