//! Fuses small operations into those that the kernels do in one dispatch. No result changes, but for rounding.

mod rewrite;
mod rules;

use std::collections::HashSet;

use rewrite::Rewriter;

use super::node::{Node, Shape};
use super::ops::{Norm, Op};

pub(super) fn fuse(nodes: Vec<Node>, shapes: &mut Vec<Shape>) -> Vec<Node> {
    let mut nodes = Rewriter::apply(nodes, shapes, rules::ALL);
    nodes = add_in_place(nodes, shapes.len());
    join_around_products(&mut nodes, shapes.len());
    nodes
}

fn count_uses(nodes: &[Node], values: usize) -> Vec<usize> {
    let mut uses = vec![0; values];
    nodes.iter().flat_map(Node::reads).for_each(|value| uses[value.0] += 1);
    uses
}

/// `a + op(…)` becomes `a += op(…)`, where nothing reads `a` afterwards.
fn add_in_place(nodes: Vec<Node>, values: usize) -> Vec<Node> {
    let uses = count_uses(&nodes, values);
    let mut uses_left = uses.clone();
    let mut overwritten = HashSet::new();
    let (mut fused, mut made_at): (Vec<Option<Node>>, _) = (Vec::new(), vec![usize::MAX; values]);
    for mut node in nodes {
        node.reads().for_each(|value| uses_left[value.0] -= 1);
        if let (Op::Add, &[left, right]) = (&node.op, &node.inputs[..]) {
            for (onto, added) in [(left, right), (right, left)] {
                // The maker moves down to the addition, so its inputs must still be intact there.
                let can_add = |maker: &mut Node| {
                    let is_product = matches!(maker.op, Op::MatMul { routing: None, .. });
                    (is_product || matches!(maker.op, Op::Embed { .. } | Op::Norm(_) | Op::Combine(_)))
                        && (maker.onto, maker.segment) == (None, node.segment)
                        && (uses[added.0], uses_left[onto.0]) == (1, 0)
                        && maker.inputs.iter().all(|input| *input != onto && !overwritten.contains(input))
                };
                if let Some(maker) = fused[made_at[added.0]].take_if(can_add) {
                    overwritten.insert(onto);
                    node = Node { onto: Some(onto), output: node.output, ..maker };
                    break;
                }
            }
        }
        node.output.inspect(|output| made_at[output.0] = fused.len());
        fused.push(Some(node));
    }
    fused.into_iter().flatten().collect()
}

/// A product is joined to the RMS norm before it and to the gated activation after it.
fn join_around_products(nodes: &mut [Node], values: usize) {
    let uses = count_uses(nodes, values);
    for index in 1..nodes.len() {
        let maker = &nodes[index - 1];
        let taker = &nodes[index];
        let fits = match (&maker.op, &taker.op) {
            // Joined, the norm's input is read while the product's output is written.
            (Op::Norm(Norm { bias: None, .. }), Op::MatMul { routing: None, .. }) => {
                taker.onto != Some(maker.inputs[0])
            }
            (Op::MatMul { bias: None, .. }, Op::Activate { gated: true, function }) => {
                function.joins_products() && taker.inputs.len() == 1
            }
            _ => false,
        };
        nodes[index - 1].joins_next = fits
            && (maker.onto, maker.segment) == (None, taker.segment)
            && maker.output == Some(taker.inputs[0])
            && uses[taker.inputs[0].0] == 1;
    }
}
