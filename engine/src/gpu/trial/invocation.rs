//! One dispatch, with its source and all the bytes that it binds.

use keel_core::{Fault, FaultKind};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use wgpu::BufferUsages;

use crate::gpu::context::{Access, Context};
use crate::gpu::errors::driver;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub name: String,
    pub wgsl: String,
    pub grid: [u32; 3],
    pub operands: Vec<Operand>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Operand {
    /// Weights have two, to be read as two types.
    pub bindings: Vec<u32>,
    pub access: Access,
    pub bytes: ByteBuf,
}

/// What each operand that can be written holds afterwards, by its first binding.
pub(crate) type Written = Vec<(u32, ByteBuf)>;

impl Invocation {
    /// In the order of their numbers.
    pub(super) fn bindings(&self) -> Vec<(u32, usize)> {
        let each = self.operands.iter().enumerate();
        let mut bindings: Vec<_> = each
            .flat_map(|(index, operand)| operand.bindings.iter().map(move |&binding| (binding, index)))
            .collect();
        bindings.sort_unstable();
        bindings
    }

    /// It takes no other kernel, not even the receipt's, since that may be the one at fault.
    pub(crate) async fn run(&self, context: &Context) -> Result<Written, Fault> {
        let upload = |bytes: &[u8], usage: BufferUsages| {
            let buffer = context.buffer(
                "an operand",
                bytes.len(),
                usage | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
            )?;
            context.queue.write_buffer(&buffer, 0, bytes);
            context.healthy().map(|()| buffer)
        };
        let buffers = self.operands.iter().map(|Operand { access, bytes, .. }| {
            upload(
                bytes,
                if *access == Access::Uniform { BufferUsages::UNIFORM } else { BufferUsages::STORAGE },
            )
        });
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let bound = |(binding, index): (u32, usize)| (binding, self.operands[index].access, &buffers[index]);
        let bindings = context.bind(&self.bindings().into_iter().map(bound).collect::<Vec<_>>())?;
        let pipeline = context.compile(&self.name, self.wgsl.clone(), &bindings)?;

        let mut encoder = context.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bindings.group, &[]);
        pass.dispatch_workgroups(self.grid[0], self.grid[1], self.grid[2]);
        drop(pass);
        // It is copied last, and tells a submission that was dropped from a kernel that is wrong.
        let nonce = fastrand::u128(1..).to_le_bytes();
        let last = upload(&nonce, BufferUsages::empty())?;
        let written =
            || self.operands.iter().zip(&buffers).filter(|(operand, _)| operand.access == Access::Write);
        let readbacks = written().map(|(_, buffer)| buffer).chain([&last]).map(|buffer| {
            let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
            let readback = context.buffer("a readback", buffer.size() as usize, usage)?;
            encoder.copy_buffer_to_buffer(buffer, 0, &readback, 0, buffer.size());
            Ok(readback)
        });
        let readbacks = readbacks.collect::<Result<Vec<_>, Fault>>()?;
        // A mapping that fails shows when the buffer cannot be read.
        let map = || readbacks.iter().for_each(|readback| readback.map_async(wgpu::MapMode::Read, .., drop));
        context.wait(context.submit([encoder.finish()], map)?).await?;

        let read = readbacks.iter().map(|readback| {
            let mapped = readback.get_mapped_range(..);
            mapped
                .map(|bytes| ByteBuf::from(&bytes[..]))
                .map_err(|error| driver(format!("the results cannot be read: {error}")))
        });
        let mut read = read.collect::<Result<Vec<_>, _>>()?;
        if read.pop().is_none_or(|last| last[..] != nonce) {
            return Err(Fault::new(
                FaultKind::Unproven,
                "the device reported success, and did not run the work",
            ));
        }
        Ok(written().map(|(operand, _)| operand.bindings[0]).zip(read).collect())
    }
}
