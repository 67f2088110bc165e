//! Submits dispatches, and accepts their results only with a receipt.
//!
//! wgpu can report success for work that never ran. So every dispatch, and one more at the end of
//! every pass, folds the step's nonce into a word on the device. That word is copied back after
//! the results, and must equal the host's own count.

use std::ops::Range;
use std::sync::Arc;

use keel_shaders::layout::{self, PAGE_TOKENS, Pick, RECEIPT_FACTOR};
use wgpu::{Buffer, BufferUsages};

use super::context::{Access, Bindings, Pipeline, driver};
use super::dispatch::{Launch, Shares};
use super::{Choices, Context, Requirement};
use crate::graph::{Batch, Capacity, Fault, FaultKind, Readback};

const WORD: usize = size_of::<u32>();
const STEP_HEAD_WORDS: usize = size_of::<layout::Step>() / WORD;

/// A range of floats to read back.
pub(super) type Wanted = (Buffer, Range<usize>);

/// A step's last pass, encoded ahead of time, and what it must be the same as to be used.
struct Prepared {
    commands: wgpu::CommandBuffer,
    launches: Vec<(wgpu::BindGroup, [u32; 3])>,
    wanted: Vec<Wanted>,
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
    prepared: Option<Prepared>,
}

impl Passes {
    pub(super) fn new(context: Arc<Context>, capacity: Capacity) -> Result<Self, Fault> {
        let words = STEP_HEAD_WORDS
            + 7 * capacity.tokens
            + capacity.outputs * (4 + capacity.context.div_ceil(PAGE_TOKENS));
        let step = context.storage("the step", words * WORD)?;
        let report_bytes = size_of::<layout::Report>() + capacity.outputs * size_of::<Pick>();
        let report = context.storage("the report", report_bytes)?;
        let bindings = context.bind(&[(1, Access::Read, &step), (2, Access::Write, &report)])?;
        let pipeline = context.pipeline(
            Requirement::RECEIPT,
            Choices::default().variant(Requirement::RECEIPT)?,
            &bindings,
        )?;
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
            prepared: None,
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
    pub(super) fn begin(&mut self, batch: &Batch, Shares { singles, tiles }: &Shares) {
        self.nonce = fastrand::u32(..) | 1;
        let counts = [batch.tokens.len() as u32, batch.outputs.len() as u32];
        let (outputs_at, singles_at) = (5 * counts[0], 5 * counts[0] + 3 * counts[1]);
        let tiles_at = singles_at + singles.len() as u32;
        let tables_at = tiles_at + 2 * tiles.len() as u32;
        let head = layout::Step { nonce: self.nonce, counts, outputs_at, singles_at, tiles_at };

        self.words.clear();
        self.words.extend(bytemuck::cast_slice::<_, u32>(&[head]));
        for token in &batch.tokens {
            self.words.extend([
                token.id,
                token.position,
                token.segment,
                token.length,
                tables_at + token.table,
            ]);
        }
        for output in &batch.outputs {
            let candidates = if let Readback::Candidates(count) = output.readback { count as u32 } else { 0 };
            self.words.extend([output.token, batch.tokens[output.token as usize].position, candidates]);
        }
        self.words.extend(singles.iter().chain(tiles.as_flattened()).chain(&batch.pages));
        self.context.queue.write_buffer(&self.step, 0, bytemuck::cast_slice(&self.words));
    }

    /// Submits a pass that more will follow. At most two are on the device at once.
    pub(super) fn submit(&mut self, launches: &[Launch<'_>]) -> Result<(), Fault> {
        let submission = self.send(self.encode(launches, None).finish(), launches.len())?;
        self.in_flight.replace(submission).map_or(Ok(()), |earlier| self.context.wait(earlier))
    }

    /// Submits the step's last pass, waits, and reads back the report and what is `wanted`. If the
    /// next step `will_repeat` this one's dispatches, it is encoded during the wait.
    pub(super) fn finish(
        &mut self,
        launches: &[Launch<'_>],
        wanted: &[Wanted],
        will_repeat: bool,
    ) -> Result<Readout, Fault> {
        let total =
            self.report.size() + wanted.iter().map(|(_, range)| (range.len() * WORD) as u64).sum::<u64>();
        if total > self.readback.size() {
            (self.readback, self.prepared) = (readback_buffer(&self.context, total)?, None);
        }

        let is_same = |prepared: &Prepared| {
            let same = |((group, grid), launch): (&(_, _), &Launch<'_>)| {
                *group == launch.bindings.group && *grid == launch.grid
            };
            prepared.wanted == wanted
                && prepared.launches.len() == launches.len()
                && prepared.launches.iter().zip(launches).all(same)
        };
        let prepared = self.prepared.take_if(|prepared| is_same(prepared));
        let commands =
            prepared.map_or_else(|| self.encode_last(launches, wanted), |prepared| prepared.commands);
        let submission = self.send(commands, launches.len())?;
        // A mapping that fails shows below, when the range cannot be read.
        self.readback.map_async(wgpu::MapMode::Read, ..total, drop);
        self.in_flight = None;
        if will_repeat {
            let (commands, wanted) = (self.encode_last(launches, wanted), wanted.to_vec());
            let launches =
                launches.iter().map(|launch| (launch.bindings.group.clone(), launch.grid)).collect();
            self.prepared = Some(Prepared { commands, wanted, launches });
        }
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

    /// Submits a pass of `launches` dispatches and the one that closes it.
    pub(super) fn send(
        &mut self,
        commands: wgpu::CommandBuffer,
        launches: usize,
    ) -> Result<wgpu::SubmissionIndex, Fault> {
        let stamp = |receipt: u32, _| receipt.wrapping_mul(RECEIPT_FACTOR).wrapping_add(self.nonce);
        self.expected_receipt = (0..=launches).fold(self.expected_receipt, stamp);
        self.context.submit(Some(commands))
    }

    fn encode_last(&self, launches: &[Launch<'_>], wanted: &[Wanted]) -> wgpu::CommandBuffer {
        let (mut encoder, mut at) = (self.encode(launches, None), self.report.size());
        for (buffer, range) in wanted {
            let bytes = (range.len() * WORD) as u64;
            encoder.copy_buffer_to_buffer(buffer, (range.start * WORD) as u64, &self.readback, at, bytes);
            at += bytes;
        }
        // Last, so that the receipt vouches for the copies too.
        encoder.copy_buffer_to_buffer(&self.report, 0, &self.readback, 0, self.report.size());
        encoder.finish()
    }

    /// With `times`, each launch gets a pass of its own, whose start and end are written there.
    pub(super) fn encode(
        &self,
        launches: &[Launch<'_>],
        times: Option<&wgpu::QuerySet>,
    ) -> wgpu::CommandEncoder {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let closing = Launch { pipeline: &self.closing.0, bindings: &self.closing.1, grid: [1; 3] };
        let all: Vec<_> = launches.iter().chain([&closing]).collect();
        for (index, launches) in (0..).zip(all.chunks(if times.is_some() { 1 } else { all.len() })) {
            let timestamp_writes = times.map(|query_set| wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(2 * index),
                end_of_pass_write_index: Some(2 * index + 1),
            });
            let mut pass =
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for &&Launch { pipeline, bindings, grid: [across, down, deep] } in launches {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, &bindings.group, &[]);
                pass.dispatch_workgroups(across, down, deep);
            }
        }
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
