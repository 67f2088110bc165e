//! The dispatches of the operations that read no matrix, no cache and no routes.

use std::f64::consts::TAU;

use keel_core::Fault;
use keel_shaders::{Kernel, layout};

use super::lowering::{Lowering, Operand};
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{Extent, Over};
use crate::gpu::requirements::Requirement;
use crate::graph::{Activation, Node, Norm, Op, Pairing, Pooling, Rotary, Scope};

/// The kinds in `elementwise.wgsl`.
const COPY: u32 = 0;
const ADD: u32 = 1;
const MULTIPLY: u32 = 2;

impl Lowering<'_> {
    /// In a step of up to `fused_up_to` vectors, a product does this node's work.
    pub(super) fn vectors(&mut self, node: &Node, fused_up_to: usize) -> Result<(), Fault> {
        let [input, output] = &self.ends(node);
        let reads = (Read, input.buffer);
        let writes = (Write, output.buffer);
        let plain = Requirement::plain;
        let each = |items: u32| Extent {
            counts: fused_up_to.saturating_add(1)..=usize::MAX,
            ..output.extent(items)
        };
        let quads = input.stride / 4;
        let accumulate = node.onto.is_some().into();
        match &node.op {
            Op::Norm(Norm { gain, bias, epsilon }) => {
                let factors = self.factors(&[gain, bias.as_deref().unwrap_or_default()]);
                let centred = bias.is_some().into();
                let parameters =
                    layout::Norm { width: input.width, quads, epsilon: *epsilon, centred, accumulate };
                self.push(plain(Kernel::Norm), parameters, &[(Read, factors), reads, writes], each(1))
            }
            Op::Splice(plane) => {
                let parameters =
                    layout::Splice { width: output.width, stride: output.stride, plane: *plane as u32 };
                self.push(
                    plain(Kernel::Splice),
                    parameters,
                    &[writes],
                    Extent::new(output.width as usize, Over::Images),
                )
            }
            Op::HeadNorm(Norm { gain, epsilon, .. }) => {
                let head_size = gain.len() as u32;
                let gain = self.factors(&[gain]);
                let heads = input.width / head_size;
                let parameters =
                    layout::HeadNorm { heads, head_size, stride: input.stride, epsilon: *epsilon };
                self.push(plain(Kernel::HeadNorm), parameters, &[(Read, gain), reads, writes], each(heads))
            }
            Op::Rope { rotary, head_size } => {
                let rates = self.constant(&rates(rotary).collect::<Vec<_>>());
                let parameters = layout::Rotate {
                    width: input.width,
                    stride: input.stride,
                    head_size: *head_size as u32,
                    pairs: rotary.frequencies.len() as u32,
                    paired_by_halves: (rotary.pairing == Pairing::Halves).into(),
                    magnitude: rotary.magnitude,
                };
                self.push(
                    plain(Kernel::Rotate),
                    parameters,
                    &[(Read, rates), reads, writes],
                    each(input.width),
                )
            }
            Op::Bias(bias) => {
                let bias = Operand { buffer: self.factors(&[bias]), stride: 0, ..*input };
                self.elementwise(ADD, [input, &bias, output], [0, 0])
            }
            Op::Scale(factors) => {
                let factors = Operand { buffer: self.factors(&[factors]), stride: 0, ..*input };
                self.elementwise(MULTIPLY, [input, &factors, output], [0, 0])
            }
            Op::Select(places) => {
                let padded = |operand: &Operand, place: u32| {
                    place / operand.width * operand.stride + place % operand.width
                };
                let moves = (0..).zip(&**places).map(|(to, &from)| [padded(input, from), padded(output, to)]);
                let moves = self.constant(&moves.collect::<Vec<_>>());
                let [input_stride, output_stride] =
                    [input, output].map(|operand| operand.stride * operand.scope.vectors_each() as u32);
                let parameters = layout::Select { count: places.len() as u32, input_stride, output_stride };
                let extent = Extent::new(places.len(), Over::Vectors(Scope::Tokens));
                self.push(plain(Kernel::Select), parameters, &[(Read, moves), reads, writes], extent)
            }
            Op::Add => self.elementwise(ADD, [input, &self.operand(node.inputs[1]), output], [0, 0]),
            Op::Mul => self.elementwise(MULTIPLY, [input, &self.operand(node.inputs[1]), output], [0, 0]),
            Op::Slice(start) => self.elementwise(COPY, [input, input, output], [*start as u32, 0]),
            Op::Concat => {
                let mut start = 0;
                node.inputs.iter().try_for_each(|&part| {
                    let part = self.operand(part);
                    start += part.width;
                    self.elementwise(COPY, [&part, &part, output], [0, start - part.width])
                })
            }
            Op::Activate { function, gated } => {
                let (kind, cap) = activation(*function);
                let ups = self.operand(node.inputs[node.inputs.len() - 1]);
                let parameters = layout::Activate {
                    width: output.width,
                    input_stride: input.stride,
                    output_stride: output.stride,
                    kind,
                    cap,
                    floor: if let Activation::Clamp(floor, _) = function { *floor } else { 0.0 },
                    gated: (*gated).into(),
                    ups_start: ups.width - output.width,
                    ups_stride: ups.stride,
                };
                self.push(
                    plain(Kernel::Activate),
                    parameters,
                    &[reads, (Read, ups.buffer), writes],
                    each(output.width),
                )
            }
            Op::Pool(pooling) => {
                let from_first = (*pooling != Pooling::Last).into();
                let to_last = (*pooling != Pooling::First).into();
                self.push(
                    plain(Kernel::Pool),
                    layout::Pool { quads, from_first, to_last },
                    &[reads, writes],
                    each(quads),
                )
            }
            Op::Pick => {
                let parameters = layout::Logits { width: input.width, stride: input.stride };
                let operands = [reads, (Write, self.plan.candidates)];
                self.push(plain(Kernel::Pick), parameters, &operands, each(1))
            }
            Op::Receive | Op::Send => Ok(()),
            _ => Err(Fault::misunderstood()),
        }
    }

    /// Over as many values as the narrower of `left` and `output` has, from these places in them.
    fn elementwise(
        &mut self,
        kind: u32,
        [left, right, output]: [&Operand; 3],
        [left_start, output_start]: [u32; 2],
    ) -> Result<(), Fault> {
        let parameters = layout::Elementwise {
            width: left.width.min(output.width),
            kind,
            left_start,
            left_stride: left.stride,
            right_stride: right.stride,
            output_start,
            output_stride: output.stride,
        };
        let operands = [(Read, left.buffer), (Read, right.buffer), (Write, output.buffer)];
        self.push(
            Requirement::plain(Kernel::Elementwise),
            parameters,
            &operands,
            output.extent(parameters.width),
        )
    }
}

/// Each pair's turn per position as `turn.wgsl` takes it: in a short sequence, and in a long one. Then their axes.
pub(super) fn rates(rotary: &Rotary) -> impl Iterator<Item = u32> {
    let frequencies = [false, true].into_iter().flat_map(|is_long| rotary.frequencies_for(is_long));
    let rate = |frequency: &f64| ((frequency / TAU).rem_euclid(1.0) * 2f64.powi(32)).round() as u64 as u32;
    frequencies.map(rate).chain((0..rotary.frequencies.len()).map(|pair| rotary.axis(pair) as u32))
}

/// Its number in `activation.wgsl`, and its cap.
pub(super) fn activation(function: Activation) -> (u32, f32) {
    match function {
        Activation::Silu => (1, 0.0),
        Activation::GeluTanh => (2, 0.0),
        Activation::Gelu => (3, 0.0),
        Activation::SoftCap(cap) => (4, cap),
        Activation::Sigmoid => (5, 0.0),
        Activation::ReluSquared => (6, 0.0),
        Activation::ClampedSwiglu(limit) => (7, limit),
        Activation::Clamp(_, cap) => (8, cap),
    }
}
