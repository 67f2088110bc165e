//! Copies bytes to the device through two mapped buffers, one filling while the other is read.
//!
//! `Queue::write_buffer` takes fresh memory for every write, and faulting that in costs more than the copy.

use std::sync::Arc;

use keel_core::Fault;
use wgpu::{Buffer, BufferUsages, CommandEncoder, MapMode};

use super::context::Context;
use super::errors::driver;
use super::wait::Submission;

const MAX_BYTES: usize = 4 << 20;

pub(super) struct Staging {
    context: Arc<Context>,
    bytes: usize,
    filling: Option<Filling>,
    /// It is mapped again once its submission has completed.
    sent: Option<(Buffer, Submission)>,
    spare: Option<Buffer>,
}

struct Filling {
    buffer: Buffer,
    filled: usize,
    copies: CommandEncoder,
}

impl Staging {
    /// It takes no more memory than `expected_bytes` need.
    pub(super) fn new(context: Arc<Context>, expected_bytes: usize) -> Self {
        let bytes = expected_bytes.clamp(1, MAX_BYTES).next_multiple_of(wgpu::MAP_ALIGNMENT as usize);
        Self { context, bytes, filling: None, sent: None, spare: None }
    }

    /// The words arrive by the first submission after [`Self::flush`].
    pub(super) async fn write(
        &mut self,
        target: &Buffer,
        first_word: usize,
        words: &[u32],
    ) -> Result<(), Fault> {
        let (mut rest, mut at) = (bytemuck::cast_slice::<_, u8>(words), 4 * first_word as u64);
        while !rest.is_empty() {
            let filling = match self.filling.take() {
                Some(filling) => filling,
                None => self.start().await?,
            };
            let Filling { buffer, filled, copies } = self.filling.insert(filling);
            let (piece, start);
            ((piece, rest), start) = (rest.split_at(rest.len().min(self.bytes - *filled)), *filled as u64);
            let length = piece.len() as u64;
            let mapped = buffer.get_mapped_range_mut(start..start + length);
            mapped
                .map_err(|error| driver(format!("the weights cannot be staged: {error}")))?
                .copy_from_slice(piece);
            copies.copy_buffer_to_buffer(buffer, start, target, at, length);
            (*filled, at) =
                ((*filled + piece.len()).next_multiple_of(wgpu::MAP_ALIGNMENT as usize), at + length);
            if *filled == self.bytes {
                self.flush().await?;
            }
        }
        self.context.healthy()
    }

    async fn start(&mut self) -> Result<Filling, Fault> {
        let buffer = match self.spare.take() {
            Some(buffer) => buffer,
            None => {
                let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
                let buffer = self.context.buffer("staging for the weights", self.bytes, usage)?;
                let mapping = self.context.submit(None, || buffer.map_async(MapMode::Write, .., drop))?;
                self.context.wait(mapping).await?;
                buffer
            }
        };
        Ok(Filling {
            buffer,
            filled: 0,
            copies: self.context.device.create_command_encoder(&Default::default()),
        })
    }

    pub(super) async fn flush(&mut self) -> Result<(), Fault> {
        let Some(Filling { buffer, copies, .. }) = self.filling.take() else { return Ok(()) };
        buffer.unmap();
        // A mapping that fails shows when the buffer is next written.
        let submission =
            self.context.submit([copies.finish()], || buffer.map_async(MapMode::Write, .., drop))?;
        if let Some((earlier, submission)) = self.sent.replace((buffer, submission)) {
            self.context.wait(submission).await?;
            self.spare = Some(earlier);
        }
        Ok(())
    }
}
