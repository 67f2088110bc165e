//! The dispatches that read weights. For a few tokens, a product also takes in the RMS norm before it
//! and the gated activation after it. For many, the dispatch that rounds its input takes in the norm.

use std::ops::RangeInclusive;

use keel_core::Fault;
use keel_shaders::layout::GROUP;
use keel_shaders::{Kernel, Variant, layout};

use super::lowering::{Lowering, Operand};
use super::slabs::Slab;
use super::vectors::activation;
use crate::gpu::adapter::Class;
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{Extent, Over};
use crate::gpu::requirements::{Requirement, products};
use crate::gpu::sizes::stride;
use crate::graph::{Lookup, Node, Op, Scope, Weight};

impl Lowering<'_> {
    pub(super) fn embed(&mut self, node: &Node, table: &Weight, by: Lookup, scale: f32) -> Result<(), Fault> {
        let [_, output] = self.ends(node);
        let slabs = self.slabs.of(std::slice::from_ref(table), self.weights, self.profile, &mut self.plan);
        for Slab { format, buffer, parameters, .. } in slabs {
            let accumulate = node.onto.is_some().into();
            let parameters = layout::Slab { lookup: by as u32, scale, accumulate, ..parameters };
            let operands = [(Read, buffer), (Read, buffer), (Write, output.buffer)];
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
    pub(super) fn product(
        &mut self,
        norm: Option<&Node>,
        node: &Node,
        gate: Option<&Node>,
    ) -> Result<(), Fault> {
        let Op::MatMul { weights, routing, bias } = &node.op else { return Err(Fault::misunderstood()) };
        let [input, output] = self.ends(node);
        let bias = bias.as_deref().unwrap_or_default();
        let members = routing.map(|routing| self.members(routing));
        let slabs = self.slabs.of(weights, self.weights, self.profile, &mut self.plan);
        let parts = self.parts(&slabs, output.scope)?;
        let experts = weights[0].experts;
        let fused_up_to = |fuses: fn(&Variant) -> bool| {
            let unfused = parts.iter().filter(|part| !fuses(part.variant));
            unfused.map(|part| part.counts.start() - 1).min().unwrap_or(usize::MAX)
        };
        let norm_up_to =
            fused_up_to(|variant| variant.kernel != Kernel::MatMul || variant.preparation().is_some());
        // A tile needs the same rows of the gate and of `up`, so they must be in one slab.
        let gate_up_to =
            if slabs.len() == 1 { fused_up_to(|variant| variant.kernel != Kernel::MatMul) } else { 0 };

        norm.map_or(Ok(()), |norm| self.vectors(norm, norm_up_to))?;
        for alike in parts.chunk_by(|one, next| one.input() == next.input()) {
            let Part { variant, ref counts, .. } = alike[0];
            let mut source = match norm.filter(|_| *counts.start() <= norm_up_to) {
                Some(Node { op: Op::Norm(norm), inputs, .. }) => {
                    Source { operand: self.operand(inputs[0]), gain: &norm.gain, epsilon: norm.epsilon }
                }
                _ => Source::plain(input),
            };
            if let Some(preparation) = variant.preparation() {
                source = self.prepare(preparation, source, counts.clone());
            }
            let (function, target) = match gate.filter(|_| *counts.start() <= gate_up_to) {
                Some(&Node { op: Op::Activate { function, .. }, output: Some(gated), .. }) => {
                    (activation(function).0, self.operand(gated))
                }
                _ => (0, output),
            };
            let factors = self.factors(&[source.gain, bias]);
            for Part { slab: Slab { buffer, bytes, parameters, .. }, requirement, .. } in alike {
                let of_outputs = output.scope == Scope::Outputs;
                let parameters = layout::Slab {
                    output_stride: target.stride,
                    scope: of_outputs.into(),
                    accumulate: node.onto.is_some().into(),
                    has_bias: (!bias.is_empty()).into(),
                    bias_at: stride(source.gain.len()) as u32 / 4,
                    epsilon: source.epsilon,
                    activation: function,
                    experts: experts as u32,
                    max_tokens: if of_outputs { self.capacity.outputs } else { self.capacity.tokens } as u32,
                    routes_per_input: (self.capacity.count(output.scope) / self.capacity.count(input.scope))
                        as u32,
                    ..*parameters
                };
                let mut operands = vec![
                    (Read, *buffer),
                    (Read, *buffer),
                    (Read, source.operand.buffer),
                    (Write, target.buffer),
                ];
                operands.extend([factors].into_iter().chain(members).map(|buffer| (Read, buffer)));
                let extent = Extent {
                    items: parameters.rows as usize,
                    over: routing.map_or(Over::Vectors(output.scope), Over::Experts),
                    counts: counts.clone(),
                    work: parameters.rows as usize * input.width as usize,
                    bytes: bytes / experts,
                };
                self.push(*requirement, parameters, &operands, extent)?;
            }
        }
        gate.map_or(Ok(()), |gate| self.vectors(gate, gate_up_to))
    }

    fn prepare(
        &mut self,
        preparation: &'static Variant,
        Source { operand, gain, epsilon }: Source<'_>,
        counts: RangeInclusive<usize>,
    ) -> Source<'static> {
        let parameters =
            layout::Prepare { width: operand.width, groups: operand.stride / GROUP as u32, epsilon };
        let prepared = Operand { buffer: self.prepared, ..operand };
        let operands = [(Read, self.factors(&[gain])), (Read, operand.buffer), (Write, prepared.buffer)];
        let extent = Extent { counts, ..operand.extent(1) };
        self.push_variant(Requirement::PREPARE, preparation, parameters, &operands, extent);
        Source::plain(prepared)
    }

    /// Each slab for each kernel. Those that take the same input are neighbours.
    fn parts<'s>(&self, slabs: &'s [Slab], scope: Scope) -> Result<Vec<Part<'s>>, Fault> {
        let sole = self.choices.sole.filter(|sole| products(Scope::Tokens).contains(sole));
        let mut parts = Vec::new();
        let mut kernels = sole.as_ref().map_or(products(scope), std::slice::from_ref).iter().peekable();
        let mut start = 1;
        while let Some(&kernel) = kernels.next() {
            let requirements = slabs.iter().map(|slab| Requirement::product(kernel, slab.format, scope));
            let variants: Vec<_> =
                requirements.clone().map(|one| self.choices.variant(one)).collect::<Result<_, _>>()?;
            let end = match kernels.peek() {
                None => usize::MAX,
                Some(Kernel::MatFew) => 1,
                Some(_) if self.profile.class == Class::Software => 4,
                // A wide tile is worth its idle lanes once it saves a few passes over the weights.
                Some(_) => variants.iter().map(|one| 4 * one.tile.tokens as usize).min().unwrap_or(0).max(16),
            };
            let each = slabs.iter().zip(requirements).zip(variants);
            parts.extend(each.map(|((slab, requirement), variant)| Part {
                slab,
                requirement,
                variant,
                counts: start..=end,
            }));
            start = end.saturating_add(1);
        }
        parts.sort_by_key(Part::input);
        Ok(parts)
    }
}

/// One slab's product, in steps of some counts of tokens.
struct Part<'a> {
    slab: &'a Slab,
    requirement: Requirement,
    variant: &'static Variant,
    counts: RangeInclusive<usize>,
}

impl Part<'_> {
    /// What tells its input from another part's.
    fn input(&self) -> (usize, Option<&'static str>) {
        (*self.counts.start(), self.variant.preparation().map(|preparation| preparation.name))
    }
}

/// A product's input, with the RMS norm that it still needs. An `epsilon` of zero means none.
struct Source<'a> {
    operand: Operand,
    gain: &'a [f32],
    epsilon: f32,
}

impl Source<'_> {
    fn plain(operand: Operand) -> Self {
        Self { operand, gain: &[], epsilon: 0.0 }
    }
}
