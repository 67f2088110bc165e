//! The dispatches of the operations that read no matrix and no KV cache.

use std::f64::consts::TAU;

use keel_core::{CacheGroup, Fault};
use keel_shaders::{Kernel, layout};

use super::lowering::{Lowering, Operand};
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{Extent, Over};
use crate::gpu::requirements::Requirement;
use crate::gpu::sizes::stride;
use crate::graph::{Activation, Node, Norm, Op, Pairing, Pooling, Rotary, Routing};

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
                let parameters = layout::Activate {
                    width: output.width,
                    input_stride: input.stride,
                    output_stride: output.stride,
                    kind,
                    cap,
                    gated: (*gated).into(),
                };
                self.push(plain(Kernel::Activate), parameters, &[reads, writes], each(output.width))
            }
            Op::Conv1d(taps) => {
                let taps = self.constant(taps);
                let states = self.caches[node.cache][0];
                let parameters = layout::Conv {
                    width: input.width,
                    stride: input.stride,
                    cache_group: CacheGroup::State as u32,
                };
                let operands = [(Read, taps), reads, (Write, states), writes];
                self.push(plain(Kernel::Conv), parameters, &operands, each(input.width))
            }
            Op::TopK(routing) => {
                let parameters = self.routing(*routing, input);
                self.push(plain(Kernel::Route), parameters, &[reads, writes], each(1))?;
                let operands = [(Read, output.buffer), (Write, self.members(*routing))];
                self.push(plain(Kernel::Gather), parameters, &operands, Extent::new(1, Over::Step))
            }
            Op::Combine(routing) => {
                let parameters = layout::Routing { accumulate, ..self.routing(*routing, input) };
                let operands = [reads, (Read, self.operand(node.inputs[1]).buffer), writes];
                self.push(plain(Kernel::Combine), parameters, &operands, each(quads))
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
            Op::Embed { .. } | Op::MatMul { .. } | Op::Attention { .. } => Err(Fault::misunderstood()),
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

    fn routing(&self, Routing { experts, used, normalised }: Routing, strided: &Operand) -> layout::Routing {
        layout::Routing {
            experts: experts as u32,
            used: used as u32,
            normalised: normalised.into(),
            routes_stride: stride(2 * used) as u32,
            stride: strided.stride,
            max_tokens: self.capacity.tokens as u32,
            accumulate: 0,
        }
    }
}

/// Each pair's turn per position as `turn.wgsl` takes it: in a short sequence, and then in a long one.
pub(super) fn rates(rotary: &Rotary) -> impl Iterator<Item = u32> {
    let frequencies = [false, true].into_iter().flat_map(|is_long| rotary.frequencies_for(is_long));
    frequencies.map(|frequency| ((frequency / TAU).rem_euclid(1.0) * 2f64.powi(32)).round() as u64 as u32)
}

/// Its number in `activation.wgsl`, and its cap.
pub(super) fn activation(function: Activation) -> (u32, f32) {
    match function {
        Activation::Silu => (1, 0.0),
        Activation::GeluTanh => (2, 0.0),
        Activation::Gelu => (3, 0.0),
        Activation::SoftCap(cap) => (4, cap),
    }
}
