//! Submits dispatches, and accepts their results only with a receipt.
//!
//! wgpu can report success for work that never ran. So every workgroup leaves a mark when it has finished, and a last
//! dispatch adds a pass's marks and the step's nonce to the receipt. That is copied back after the results, and must
//! equal the host's own count.

use std::ops::Range;
use std::sync::Arc;

use keel_core::{Batch, Fault, FaultKind};
use keel_shaders::layout::{self, MAX_OUTPUTS, Pick, TOKEN_WORDS};
use wgpu::{Buffer, BufferUsages, CommandBuffer};

use super::context::{Access, Bindings, Context, Pipeline};
use super::dispatch::{Launch, Tap};
use super::errors::driver;
use super::requirements::{Choices, Requirement};
use super::split::AttentionSplit;
use super::wait::Submission;
use super::{sizes, step};
use crate::graph::Capacity;

const WORD: usize = size_of::<u32>();
/// The part of the report that is read back.
pub(super) const REPORT_BYTES: usize = size_of::<layout::Report>() + MAX_OUTPUTS * size_of::<Pick>();
/// Enough for the kernels that run outside a step.
const FIRST_MARKS: usize = 1 << 15;

/// Fewer of attention's tiles would leave most of a device idle.
const FEWEST_TILES: u32 = 8;

/// A range of floats to read back.
pub(super) type Wanted = (Buffer, Range<usize>);

/// A step's last pass, encoded ahead of time, and what it must be the same as to be used.
struct Prepared {
    commands: CommandBuffer,
    launches: Vec<(wgpu::BindGroup, [u32; 3])>,
}

/// A step's last pass, on its way through the device.
pub(super) struct Sent {
    submission: Submission,
    readback: Buffer,
    /// Of each range that was asked for.
    lengths: Vec<usize>,
    receipt: u32,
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
    /// Those that no step in flight is using.
    readbacks: Vec<Buffer>,
    /// Copies that go before the next pass, whose receipt covers them.
    copies: Option<wgpu::CommandEncoder>,
    closing: (Pipeline, Bindings),
    /// How many marks a workgroup of the closing dispatch takes.
    closing_tile: usize,
    /// What a step's launches copy aside.
    pub taps: Buffer,
    words: Vec<u32>,
    nonce: u32,
    expected_receipt: u32,
    in_flight: Option<Submission>,
    prepared: Option<Prepared>,
}

impl Passes {
    pub(super) fn new(context: Arc<Context>, capacity: Capacity) -> Result<Self, Fault> {
        let step = context.storage("the step", sizes::step(capacity))?;
        let report = context.storage("the report", REPORT_BYTES + FIRST_MARKS * WORD)?;
        let bindings = context.bind(&[(1, Access::Read, &step), (2, Access::Write, &report)])?;
        let variant = Choices::default().variant(Requirement::RECEIPT)?;
        let pipeline = context.pipeline(Requirement::RECEIPT, variant, &bindings)?;
        Ok(Self {
            closing_tile: variant.tile.width as usize,
            taps: context.storage("the audit", 0)?,
            readbacks: Vec::new(),
            copies: None,
            context,
            step,
            report,
            closing: (pipeline, bindings),
            words: Vec::new(),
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

    /// Makes room for the marks of a dispatch. If that takes a new report, it gives the old one and the new, to rebind.
    pub(super) fn reserve_marks(&mut self, workgroups: usize) -> Result<Option<[Buffer; 2]>, Fault> {
        if workgroups
            <= (self.report.size() as usize - REPORT_BYTES) / WORD / self.closing_tile * self.closing_tile
        {
            return Ok(None);
        }
        let new = self.context.storage("the report", REPORT_BYTES + workgroups.next_power_of_two() * WORD)?;
        let old = std::mem::replace(&mut self.report, new.clone());
        self.copy(&old, 0, &new, 0, REPORT_BYTES as u64);
        self.context.rebind(&mut self.closing.1, &old, &new)?;
        Ok(Some([old, new]))
    }

    #[cfg(test)]
    pub(super) fn clear_receipt(&mut self) {
        self.context.queue.write_buffer(&self.report, 0, &vec![0; self.report.size() as usize]);
        self.expected_receipt = 0;
    }

    pub(super) fn clear_checksum(&self) {
        let at = std::mem::offset_of!(layout::Report, checksum);
        self.context.queue.write_buffer(&self.report, at as u64, &[0; WORD]);
    }

    pub(super) fn reserve_taps(&mut self, words: usize) -> Result<(), Fault> {
        if (words * WORD) as u64 > self.taps.size() {
            self.taps = self.context.storage("the audit", (words + words / 4) * WORD)?;
        }
        Ok(())
    }

    /// Sends a step's tokens, with a fresh nonce.
    pub(super) fn begin(&mut self, batch: &Batch, split: &AttentionSplit) {
        self.nonce = fastrand::u32(..) | 1;
        step::encode(batch, split, self.nonce, &mut self.words);
        self.context.queue.write_buffer(&self.step, 0, bytemuck::cast_slice(&self.words));

        // The report still holds the picks of the step before.
        let report = self.report.clone();
        let step = self.step.clone();
        for follow in &batch.follows {
            let pick = size_of::<layout::Report>() + follow.output as usize * size_of::<Pick>();
            let id = size_of::<layout::Step>() + follow.token as usize * TOKEN_WORDS * WORD;
            self.copy(
                &report,
                (pick + std::mem::offset_of!(Pick, drawn)) as u64,
                &step,
                id as u64,
                WORD as u64,
            );
        }
    }

    /// Has the step that was begun prove that the copies before it were made: its nonce arrives only with them, through
    /// the first word of `relay`.
    pub(super) fn vouch_for_copies(&mut self, relay: &Buffer) {
        let at = std::mem::offset_of!(layout::Step, nonce) as u64;
        self.context.queue.write_buffer(relay, 0, bytemuck::bytes_of(&self.nonce));
        self.context.queue.write_buffer(&self.step, at, &[0; WORD]);
        self.copy(relay, 0, &self.step.clone(), at, WORD as u64);
    }

    /// It happens before the next pass.
    pub(super) fn copy(&mut self, source: &Buffer, from: u64, target: &Buffer, to: u64, bytes: u64) {
        let encoder = self
            .copies
            .get_or_insert_with(|| self.context.device.create_command_encoder(&Default::default()));
        encoder.copy_buffer_to_buffer(source, from, target, to, bytes);
    }

    /// Submits a pass that more will follow. At most two of them are on the device at once.
    pub(super) async fn submit(&mut self, launches: &[Launch<'_>]) -> Result<(), Fault> {
        let commands = self.encode(launches, None).finish();
        self.context.take_turn().await?;
        let submission = self.send([commands], launches, || ())?;
        let Some(earlier) = self.in_flight.replace(submission) else { return Ok(()) };
        self.context.wait(earlier).await
    }

    /// Submits attention's dispatch for prefill in about this many `pieces`, each of which the step tells its first tile.
    pub(super) async fn submit_by_tiles(
        &mut self,
        launch: &mut Launch<'_>,
        pieces: u32,
    ) -> Result<(), Fault> {
        const AT: usize = std::mem::offset_of!(layout::Step, tiles_at);
        let (tiles_at, [heads, tiles, _]) = (self.words[AT / WORD], launch.grid);
        let each = tiles.div_ceil(pieces).max(FEWEST_TILES);
        for first in (0..tiles).step_by(each as usize) {
            let next = tiles.min(first + each);
            let mut piece = Launch::new(launch.pipeline, launch.bindings, [heads, next - first, 1]);
            if next == tiles {
                piece.after = std::mem::take(&mut launch.after);
            }
            self.submit(&[piece]).await?;
            self.context.queue.write_buffer(
                &self.step,
                AT as u64,
                &(tiles_at + 2 * (next % tiles)).to_le_bytes(),
            );
        }
        Ok(())
    }

    /// Submits a step's last pass, and has the report and what is `wanted` copied out. If the next step
    /// `will_repeat` this one's dispatches, it is encoded now, while the device is busy.
    pub(super) fn submit_last(
        &mut self,
        launches: &[Launch<'_>],
        wanted: &[Wanted],
        will_repeat: bool,
    ) -> Result<Sent, Fault> {
        let lengths: Vec<usize> = wanted.iter().map(|(_, range)| range.len()).collect();
        let total = (REPORT_BYTES + lengths.iter().sum::<usize>() * WORD) as u64;
        let readback = match self.readbacks.pop().filter(|buffer| buffer.size() >= total) {
            Some(buffer) => buffer,
            None => self.context.buffer(
                "the readback",
                total as usize,
                BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            )?,
        };

        let identity = |launch: &Launch<'_>| (launch.bindings.group.clone(), launch.grid);
        let is_same = |(earlier, launch): (&(_, _), &Launch<'_>)| {
            earlier.0 == launch.bindings.group && earlier.1 == launch.grid && !launch.is_tapped()
        };
        let prepared = (self.prepared.take()).filter(|prepared| {
            prepared.launches.len() == launches.len() && prepared.launches.iter().zip(launches).all(is_same)
        });
        let pass =
            prepared.map_or_else(|| self.encode(launches, None).finish(), |prepared| prepared.commands);
        // A mapping that fails shows when the range cannot be read.
        let map = || readback.map_async(wgpu::MapMode::Read, ..total, drop);
        let submission = self.send([pass, self.encode_readback(wanted, &readback)], launches, map)?;
        self.in_flight = None;
        if will_repeat {
            let untapped =
                launches.iter().map(|launch| Launch::new(launch.pipeline, launch.bindings, launch.grid));
            let commands = self.encode(&untapped.collect::<Vec<_>>(), None).finish();
            self.prepared = Some(Prepared { commands, launches: launches.iter().map(identity).collect() });
        }
        Ok(Sent { submission, readback, lengths, receipt: self.expected_receipt })
    }

    pub(super) async fn collect(
        &mut self,
        Sent { submission, readback, lengths, receipt }: Sent,
    ) -> Result<Readout, Fault> {
        self.context.wait(submission).await?;
        let readout = self.read(&readback, &lengths)?;
        readback.unmap();
        self.readbacks.push(readback);
        if readout.report.receipt != receipt {
            let detail =
                "the device reported success, but its receipt shows that some of the work did not run";
            return Err(Fault::new(FaultKind::Unproven, detail));
        }
        Ok(readout)
    }

    /// Submits a last pass, and waits for its results.
    pub(super) async fn finish(
        &mut self,
        launches: &[Launch<'_>],
        wanted: &[Wanted],
    ) -> Result<Readout, Fault> {
        let sent = self.submit_last(launches, wanted, false)?;
        self.collect(sent).await
    }

    /// Submits a pass of `launches` and the dispatch that closes it.
    pub(super) fn send(
        &mut self,
        commands: impl IntoIterator<Item = CommandBuffer>,
        launches: &[Launch<'_>],
        then: impl FnOnce(),
    ) -> Result<Submission, Fault> {
        let marks = launches.iter().map(Launch::workgroups).sum::<usize>() as u32;
        let nonces = self.nonce.wrapping_mul(self.closing_workgroups(launches));
        self.expected_receipt = self.expected_receipt.wrapping_add(marks).wrapping_add(nonces);
        let copies = self.copies.take().map(wgpu::CommandEncoder::finish);
        self.context.submit(copies.into_iter().chain(commands), then)
    }

    fn closing_workgroups(&self, launches: &[Launch<'_>]) -> u32 {
        launches.iter().map(Launch::workgroups).fold(1, usize::max).div_ceil(self.closing_tile) as u32
    }

    fn encode_readback(&self, wanted: &[Wanted], readback: &Buffer) -> CommandBuffer {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let mut at = REPORT_BYTES as u64;
        for (buffer, range) in wanted {
            let bytes = (range.len() * WORD) as u64;
            encoder.copy_buffer_to_buffer(buffer, (range.start * WORD) as u64, readback, at, bytes);
            at += bytes;
        }
        // Last, so that the receipt vouches for the copies too.
        encoder.copy_buffer_to_buffer(&self.report, 0, readback, 0, REPORT_BYTES as u64);
        encoder.finish()
    }

    /// With `times`, each launch gets a pass of its own, whose start and end are written there.
    pub(super) fn encode(
        &self,
        launches: &[Launch<'_>],
        times: Option<&wgpu::QuerySet>,
    ) -> wgpu::CommandEncoder {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let closing =
            Launch::new(&self.closing.0, &self.closing.1, [self.closing_workgroups(launches), 1, 1]);
        let all: Vec<_> = launches.iter().chain([&closing]).collect();
        let are_together = |one: &&Launch<'_>, next: &&Launch<'_>| {
            times.is_none() && one.after.is_empty() && next.before.is_empty()
        };
        for (index, launches) in (0..).zip(all.chunk_by(are_together)) {
            self.encode_taps(&mut encoder, &launches[0].before);
            let timestamp_writes = times.map(|query_set| wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(2 * index),
                end_of_pass_write_index: Some(2 * index + 1),
            });
            let mut pass =
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for &&Launch { pipeline, bindings, grid: [across, down, deep], .. } in launches {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, &bindings.group, &[]);
                pass.dispatch_workgroups(across, down, deep);
            }
            drop(pass);
            self.encode_taps(&mut encoder, &launches[launches.len() - 1].after);
        }
        encoder
    }

    fn encode_taps(&self, encoder: &mut wgpu::CommandEncoder, taps: &[Tap]) {
        for Tap { buffer, words, to } in taps {
            let [from, to, bytes] = [words.start, *to, words.len()].map(|words| (words * WORD) as u64);
            encoder.copy_buffer_to_buffer(buffer, from, &self.taps, to, bytes);
        }
    }

    fn read(&self, readback: &Buffer, lengths: &[usize]) -> Result<Readout, Fault> {
        let mapped =
            readback.get_mapped_range(..(REPORT_BYTES + lengths.iter().sum::<usize>() * WORD) as u64);
        let mapped = mapped.map_err(|error| driver(format!("the results cannot be read: {error}")))?;
        let (report, mut rest) = mapped.split_at(REPORT_BYTES);
        let (head, picks) = report.split_at(size_of::<layout::Report>());
        let vectors = lengths.iter().map(|length| {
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
