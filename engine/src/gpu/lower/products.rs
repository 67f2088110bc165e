//! The dispatches that read weights. For a few tokens, a product also takes in the RMS norm before it
//! and the gated activation after it.

use std::ops::RangeInclusive;

use keel_shaders::{Kernel, layout};

use super::slabs::Slab;
use super::{Lowering, Operand, activation};
use crate::format::Matrix;
use crate::gpu::Requirement;
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{ANY_COUNT, Extent, Over};
use crate::gpu::requirements::products;
use crate::gpu::sizes::stride;
use crate::graph::{Activation, Fault, Lookup, Node, Norm, Op, Scope};

impl<'a> Lowering<'a> {
    pub(super) fn embed(
        &mut self,
        table: &Matrix,
        by: Lookup,
        scale: f32,
        adds: bool,
        output: &Operand,
    ) -> Result<(), Fault> {
        for Slab { format, buffer, parameters } in
            self.slabs.of(&[vec![table.clone()]], &mut self.uploader)?
        {
            let parameters = layout::Slab { lookup: by as u32, scale, accumulate: adds.into(), ..parameters };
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

    pub(super) fn product(
        &mut self,
        index: usize,
        experts: &[Vec<Matrix>],
        input: &Operand,
        output: &Operand,
    ) -> Result<(), Fault> {
        let node = &self.graph.nodes[index];
        let (bias, routing) = match &node.op {
            Op::Linear { bias, .. } => (bias.as_deref().unwrap_or_default(), None),
            Op::Experts { routing, .. } => (&[][..], Some(*routing)),
            _ => (&[][..], None),
        };
        let members = routing.map(|routing| self.members(routing)).transpose()?;
        let slabs = self.slabs.of(experts, &mut self.uploader)?;
        let gate = self.gate_for(index).filter(|_| slabs.len() == 1 && bias.is_empty());
        self.gate_is_fused = gate.is_some();

        for (kernel, counts) in self.kernels(output.scope) {
            let norm = self.norm_for(index).filter(|_| kernel != Kernel::MatMul);
            let gate = gate.as_ref().filter(|_| kernel != Kernel::MatMul);
            let gain = norm.as_ref().map_or(&[][..], |(norm, _)| &norm.gain);
            let factors = self.factors(&[gain, bias])?;
            let (source, target) =
                (norm.as_ref().map_or(input, |norm| &norm.1), gate.map_or(output, |gate| &gate.1));
            for Slab { format, buffer, parameters } in &slabs {
                let parameters = layout::Slab {
                    output_stride: target.stride,
                    scope: (output.scope == Scope::Outputs).into(),
                    accumulate: node.accumulates.into(),
                    has_bias: (!bias.is_empty()).into(),
                    bias_at: stride(gain.len()) as u32 / 4,
                    epsilon: norm.as_ref().map_or(0.0, |(norm, _)| norm.epsilon),
                    activation: gate.map_or(0, |(function, _)| activation(*function).0),
                    experts: experts.len() as u32,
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
                    bytes: buffer.size() as usize / experts.len(),
                };
                self.push(
                    Requirement::product(kernel, *format, output.scope),
                    parameters,
                    &operands,
                    extent,
                )?;
            }
        }
        Ok(())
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

    pub(super) fn max_fused(&self, scope: Scope) -> usize {
        let fusing = self.kernels(scope).into_iter().filter(|(kernel, _)| *kernel != Kernel::MatMul);
        fusing.map(|(_, counts)| *counts.end()).max().unwrap_or(0)
    }

    /// The norm that the product at `index` can take in, with that norm's input.
    pub(super) fn norm_for(&self, index: usize) -> Option<(&'a Norm, Operand)> {
        let (before, product) = (&self.graph.nodes[index.checked_sub(1)?], self.graph.nodes.get(index)?);
        let (Op::Norm(norm @ Norm { bias: None, .. }), Op::Linear { .. }) = (&before.op, &product.op) else {
            return None;
        };
        // Fused, the norm's input is read while the product's output, or the gate's, is written.
        let written = self.graph.nodes[index..].iter().take(2).filter_map(|node| node.output);
        let is_apart = written
            .map(|value| self.graph.buffer(value))
            .all(|buffer| buffer != self.graph.buffer(before.inputs[0]));
        (is_apart && self.feeds_only(before, product)).then(|| (norm, self.operand(before.inputs[0])))
    }

    /// The gated activation that the product at `index` can take in, with that activation's output.
    fn gate_for(&self, index: usize) -> Option<(Activation, Operand)> {
        let (product, after) = (&self.graph.nodes[index], self.graph.nodes.get(index + 1)?);
        let Op::Activate { function, gated: true } = after.op else { return None };
        let is_apart = self.graph.buffer(after.output?) != self.graph.buffer(product.inputs[0]);
        (is_apart && self.feeds_only(product, after)).then_some((function, self.operand(after.output?)))
    }

    fn feeds_only(&self, maker: &Node, taker: &Node) -> bool {
        let uses = self.graph.nodes.iter().flat_map(|node| node.inputs.iter().chain(&node.output));
        !maker.accumulates
            && maker.output == Some(taker.inputs[0])
            && uses.filter(|&&value| value == taker.inputs[0]).count() == 2
    }
}
