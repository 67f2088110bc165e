//! The dispatches that read weights. For a few tokens, a product also takes in the RMS norm before it
//! and the gated activation after it.

use std::ops::RangeInclusive;

use keel_core::Fault;
use keel_shaders::{Kernel, layout};

use super::lowering::Lowering;
use super::slabs::Slab;
use super::vectors::activation;
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{ANY_COUNT, Extent, Over};
use crate::gpu::requirements::{Requirement, products};
use crate::gpu::sizes::stride;
use crate::graph::{Lookup, Node, Op, Scope, Weight};

impl Lowering<'_> {
    pub(super) async fn embed(
        &mut self,
        node: &Node,
        table: &Weight,
        by: Lookup,
        scale: f32,
    ) -> Result<(), Fault> {
        let [_, output] = self.ends(node);
        let slabs = self.slabs.of(std::slice::from_ref(table), self.weights, &mut self.uploader).await?;
        for Slab { format, buffer, parameters } in slabs {
            let accumulate = node.onto.is_some().into();
            let parameters = layout::Slab { lookup: by as u32, scale, accumulate, ..parameters };
            let operands = [(Read, &buffer), (Read, &buffer), (Write, &output.buffer)];
            self.push(
                Requirement::weights(Kernel::Embed, format),
                parameters,
                &operands,
                output.extent(parameters.groups),
            )?;
        }
        Ok(())
    }

    /// A product, with the norm and the gate that are joined to it.
    pub(super) async fn product(
        &mut self,
        norm: Option<&Node>,
        node: &Node,
        gate: Option<&Node>,
    ) -> Result<(), Fault> {
        let Op::MatMul { weights, routing, bias } = &node.op else { return Err(Fault::misunderstood()) };
        let [input, output] = self.ends(node);
        let bias = bias.as_deref().unwrap_or_default();
        let members = routing.map(|routing| self.members(routing)).transpose()?;
        let slabs = self.slabs.of(weights, self.weights, &mut self.uploader).await?;
        let kernels = self.kernels(output.scope);
        let experts = weights[0].experts;
        let fuses = |kernel: Kernel| kernel != Kernel::MatMul;
        let fused_up_to =
            kernels.iter().filter(|(kernel, _)| fuses(*kernel)).map(|(_, counts)| *counts.end()).max();
        // A tile needs the same rows of the gate and of `up`, so they must be in one slab.
        let gate_up_to = fused_up_to.filter(|_| slabs.len() == 1);

        norm.map_or(Ok(()), |norm| self.vectors(norm, fused_up_to.unwrap_or(0)))?;
        for (kernel, counts) in kernels {
            let (gain, epsilon, source) = match norm.filter(|_| fuses(kernel)) {
                Some(Node { op: Op::Norm(norm), inputs, .. }) => {
                    (&norm.gain[..], norm.epsilon, self.operand(inputs[0]))
                }
                _ => (&[][..], 0.0, input.clone()),
            };
            let (function, target) = match gate.filter(|_| fuses(kernel) && gate_up_to.is_some()) {
                Some(&Node { op: Op::Activate { function, .. }, output: Some(gated), .. }) => {
                    (activation(function).0, self.operand(gated))
                }
                _ => (0, output.clone()),
            };
            let factors = self.factors(&[gain, bias])?;
            for Slab { format, buffer, parameters } in &slabs {
                let parameters = layout::Slab {
                    output_stride: target.stride,
                    scope: (output.scope == Scope::Outputs).into(),
                    accumulate: node.onto.is_some().into(),
                    has_bias: (!bias.is_empty()).into(),
                    bias_at: stride(gain.len()) as u32 / 4,
                    epsilon,
                    activation: function,
                    experts: experts as u32,
                    max_tokens: self.capacity.tokens as u32,
                    routes_per_input: (self.capacity.count(output.scope) / self.capacity.count(input.scope))
                        as u32,
                    ..*parameters
                };
                let mut operands =
                    vec![(Read, buffer), (Read, buffer), (Read, &source.buffer), (Write, &target.buffer)];
                operands.extend([&factors].into_iter().chain(&members).map(|buffer| (Read, buffer)));
                let extent = Extent {
                    items: parameters.rows as usize,
                    over: routing.map_or(Over::Vectors(output.scope), Over::Experts),
                    counts: counts.clone(),
                    work: parameters.rows as usize * input.width as usize,
                    bytes: buffer.size() as usize / experts,
                };
                self.push(
                    Requirement::product(kernel, *format, output.scope),
                    parameters,
                    &operands,
                    extent,
                )?;
            }
        }
        gate.map_or(Ok(()), |gate| self.vectors(gate, gate_up_to.unwrap_or(0)))
    }

    /// Each kernel, with the counts of tokens that it serves.
    fn kernels(&self, scope: Scope) -> Vec<(Kernel, RangeInclusive<usize>)> {
        if let Some(sole @ (Kernel::MatVec | Kernel::MatFew | Kernel::MatMul)) = self.choices.sole {
            return vec![(sole, ANY_COUNT)];
        }
        // A wide tile is worth its idle lanes once it saves a few passes over the weights.
        let few = if self.passes.context.is_software { 4 } else { 16 };
        let starts: Vec<usize> = (products(scope).iter())
            .map(|kernel| match kernel {
                Kernel::MatVec => 1,
                Kernel::MatFew => 2,
                _ => few + 1,
            })
            .collect();
        let ends = starts.iter().skip(1).map(|next| next - 1).chain([usize::MAX]);
        products(scope)
            .iter()
            .zip(starts.iter().zip(ends))
            .map(|(&kernel, (&start, end))| (kernel, start..=end))
            .collect()
    }
}
