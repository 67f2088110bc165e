//! Submits dispatches, and accepts their results only with a receipt.
//!
//! wgpu can report success for work that never ran. So every dispatch, and one more at the end of
//! every pass, folds the step's nonce into a word on the device. That word is copied back after
//! the results, and must equal the host's own count.

use std::ops::Range;
use std::sync::Arc;

use keel_shaders::layout::{self, Pick, RECEIPT_FACTOR};
use wgpu::{Buffer, BufferUsages};

use super::context::{Access, Bindings, Pipeline, driver};
use super::{Choices, Context, Need};
use crate::graph::{Batch, Capacity, Fault, FaultKind};

const WORD: usize = size_of::<u32>();
const STEP_HEAD_WORDS: usize = size_of::<layout::Step>() / WORD;

/// One dispatch: a kernel on `items` items for each of `tokens` tokens.
pub(super) struct Launch<'a> {
    pub pipeline: &'a Pipeline,
    pub bindings: &'a Bindings,
    pub items: usize,
    pub tokens: usize,
}

pub(super) struct Readout {
    pub report: layout::Report,
    pub picks: Vec<Pick>,
    /// One for each range that was asked for.
    pub vectors: Vec<Vec<f32>>,
}

pub(super) struct Passes {
    pub context: Arc<Context>,
    step: Buffer,
    report: Buffer,
    readback: Buffer,
    closing: (Pipeline, Bindings),
    words: Vec<u32>,
    nonce: u32,
    expected_receipt: u32,
    in_flight: Option<wgpu::SubmissionIndex>,
}

impl Passes {
    pub(super) fn new(context: Arc<Context>, capacity: Capacity) -> Result<Self, Fault> {
        let words = STEP_HEAD_WORDS + 3 * capacity.tokens + capacity.sequences * (1 + capacity.pages);
        let step = context.storage("the step", words * WORD)?;
        let report_bytes = size_of::<layout::Report>() + capacity.sequences * size_of::<Pick>();
        let report = context.storage("the report", report_bytes)?;
        let bindings = context.bind(&[(1, Access::Read, &step), (2, Access::Write, &report)])?;
        let pipeline =
            context.pipeline(Need::RECEIPT, Choices::default().variant(Need::RECEIPT)?, &bindings)?;
        Ok(Self {
            readback: readback_buffer(&context, report.size())?,
            context,
            step,
            report,
            closing: (pipeline, bindings),
            words: Vec::with_capacity(words),
            nonce: 0,
            expected_receipt: 0,
            in_flight: None,
        })
    }

    /// Binds a kernel's parameters and operands, in the places that `step.wgsl` leaves for them.
    pub(super) fn bind(
        &self,
        parameters: Option<&Buffer>,
        operands: &[(Access, &Buffer)],
    ) -> Result<Bindings, Fault> {
        let mut buffers = Vec::from_iter(parameters.map(|buffer| (0, Access::Uniform, buffer)));
        buffers.extend([(1, Access::Read, &self.step), (2, Access::Write, &self.report)]);
        buffers.extend((3..).zip(operands).map(|(binding, &(access, buffer))| (binding, access, buffer)));
        self.context.bind(&buffers)
    }

    /// Sends a step's tokens, with a fresh nonce.
    pub(super) fn begin(&mut self, batch: &Batch) {
        self.nonce = fastrand::u32(..) | 1;
        let (tokens, outputs) = (batch.tokens.len() as u32, batch.outputs.len() as u32);
        let head = layout::Step { nonce: self.nonce, counts: [tokens, outputs], outputs_at: 3 * tokens };
        let tables_at = head.outputs_at + outputs;
        self.words.clear();
        self.words.extend(bytemuck::cast_slice::<_, u32>(&[head]));
        self.words.extend(
            batch.tokens.iter().flat_map(|token| [token.id, token.position, tables_at + token.table]),
        );
        self.words.extend(batch.outputs.iter().map(|output| output.token));
        self.words.extend(&batch.pages);
        self.context.queue.write_buffer(&self.step, 0, bytemuck::cast_slice(&self.words));
    }

    /// Submits a pass that more will follow. At most two are on the device at once.
    pub(super) fn submit(&mut self, launches: &[Launch<'_>]) -> Result<(), Fault> {
        let commands = self.encode(launches).finish();
        let submission = self.context.submit(Some(commands))?;
        self.in_flight.replace(submission).map_or(Ok(()), |earlier| self.context.wait(earlier))
    }

    /// Submits the step's last pass, waits, and reads back the report and the given ranges of floats.
    pub(super) fn finish(
        &mut self,
        launches: &[Launch<'_>],
        wanted: &[(&Buffer, Range<usize>)],
    ) -> Result<Readout, Fault> {
        let report_bytes = self.report.size();
        let total = report_bytes + wanted.iter().map(|(_, range)| (range.len() * WORD) as u64).sum::<u64>();
        if total > self.readback.size() {
            self.readback = readback_buffer(&self.context, total)?;
        }
        let mut encoder = self.encode(launches);
        let mut at = report_bytes;
        for (buffer, range) in wanted {
            let bytes = (range.len() * WORD) as u64;
            encoder.copy_buffer_to_buffer(buffer, (range.start * WORD) as u64, &self.readback, at, bytes);
            at += bytes;
        }
        // Last, so that the receipt vouches for the copies too.
        encoder.copy_buffer_to_buffer(&self.report, 0, &self.readback, 0, report_bytes);
        let submission = self.context.submit(Some(encoder.finish()))?;
        // A mapping that fails shows below, when the range cannot be read.
        self.readback.map_async(wgpu::MapMode::Read, ..total, drop);
        self.in_flight = None;
        self.context.wait(submission)?;

        let readout = self.read(total, wanted.iter().map(|(_, range)| range.len()))?;
        self.readback.unmap();
        if readout.report.receipt != self.expected_receipt {
            let detail =
                "the device reported success, but its receipt shows that some of the work did not run";
            return Err(Fault::new(FaultKind::Unproven, detail));
        }
        Ok(readout)
    }

    fn encode(&mut self, launches: &[Launch<'_>]) -> wgpu::CommandEncoder {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        let closing = Launch { pipeline: &self.closing.0, bindings: &self.closing.1, items: 1, tokens: 1 };
        for Launch { pipeline, bindings, items, tokens } in launches.iter().chain([&closing]) {
            pass.set_pipeline(&pipeline.compiled);
            pass.set_bind_group(0, &bindings.group, &[]);
            let (across, down) = (*items as u32, *tokens as u32);
            pass.dispatch_workgroups(
                across.div_ceil(pipeline.tile.width),
                down.div_ceil(pipeline.tile.tokens),
                1,
            );
            self.expected_receipt =
                self.expected_receipt.wrapping_mul(RECEIPT_FACTOR).wrapping_add(self.nonce);
        }
        drop(pass);
        encoder
    }

    fn read(&self, total: u64, lengths: impl Iterator<Item = usize>) -> Result<Readout, Fault> {
        let mapped = self.readback.get_mapped_range(..total);
        let mapped = mapped.map_err(|error| driver(format!("the results cannot be read: {error}")))?;
        let (report, mut rest) = mapped.split_at(self.report.size() as usize);
        let (head, picks) = report.split_at(size_of::<layout::Report>());
        let vectors = lengths.map(|length| {
            let vector;
            (vector, rest) = rest.split_at(length * WORD);
            bytemuck::pod_collect_to_vec(vector)
        });
        Ok(Readout {
            report: bytemuck::pod_read_unaligned(head),
            picks: picks.chunks_exact(size_of::<Pick>()).map(bytemuck::pod_read_unaligned).collect(),
            vectors: vectors.collect(),
        })
    }
}

fn readback_buffer(context: &Context, bytes: u64) -> Result<Buffer, Fault> {
    context.buffer("the readback", bytes as usize, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
}
