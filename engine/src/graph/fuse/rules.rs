//! The patterns that are rewritten. Each is named for what it matches.

use super::rewrite::{Rewriter, Rule};
use crate::graph::attention::Rotary;
use crate::graph::node::{Node, Value};
use crate::graph::ops::Op;

pub(super) const ALL: &[Rule] = &[
    rejoined_slices,
    biased_product,
    joined_products,
    joined_sums,
    nested_sum,
    gated_activation,
    gate_of_two_values,
    joined_selections,
    attention_after_rope_or_norms,
];

/// A node in place of `node`, with the same output.
fn like(node: &Node, op: Op, inputs: Vec<Value>) -> Node {
    Node::new(op, inputs, node.output)
}

/// The makers of a concatenation's parts, if it alone uses them.
fn parts<'a>(graph: &'a Rewriter<'_>, node: &Node) -> Option<Vec<&'a Node>> {
    let Op::Concat = node.op else { return None };
    node.inputs.iter().map(|&part| graph.sole_maker(part)).collect()
}

/// `concat(split(x))` is `x`.
fn rejoined_slices(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let whole_of = |value: Value| {
        let concat = graph.maker(value).filter(|maker| matches!(maker.op, Op::Concat))?;
        let whole = *graph.maker(concat.inputs[0])?.inputs.first()?;
        let mut end = 0;
        for &part in &concat.inputs {
            graph.maker(part).filter(
                |maker| matches!(maker.op, Op::Slice(start) if start == end && maker.inputs[0] == whole),
            )?;
            end += graph.shape(part).width;
        }
        (end == graph.shape(whole).width).then_some(whole)
    };
    let inputs: Vec<_> = node.inputs.iter().map(|&input| whole_of(input).unwrap_or(input)).collect();
    // Whoever reads a value from outside knows it by its own name.
    (inputs != node.inputs && !matches!(node.op, Op::Send)).then(|| vec![like(node, node.op.clone(), inputs)])
}

/// `x·W + b` is one product.
fn biased_product(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let Op::Bias(bias) = &node.op else { return None };
    let product = graph.sole_maker(node.inputs[0])?;
    let Op::MatMul { weights, routing: None, bias: None } = &product.op else { return None };
    let op = Op::MatMul { weights: weights.clone(), routing: None, bias: Some(bias.clone()) };
    Some(vec![like(node, op, product.inputs.clone())])
}

/// `concat(x·A, x·B)` is one product.
fn joined_products(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let products = parts(graph, node)?;
    let Op::MatMul { routing, .. } = products[0].op else { return None };
    let mut all_weights = Vec::new();
    let mut biases = Vec::new();
    let mut has_bias = false;
    for (product, &part) in products.iter().zip(&node.inputs) {
        let Op::MatMul { weights, bias, .. } = &product.op else { return None };
        (product.inputs == products[0].inputs).then_some(())?;
        all_weights.extend_from_slice(weights);
        biases.extend(bias.as_deref().map_or_else(|| vec![0.0; graph.shape(part).width], <[f32]>::to_vec));
        has_bias |= bias.is_some();
    }
    let op = Op::MatMul { weights: all_weights, routing, bias: has_bias.then(|| biases.into()) };
    Some(vec![like(node, op, products[0].inputs.clone())])
}

/// `concat(a + b, c + d)` is `concat(a, c) + concat(b, d)`, so that products with adapters can still be joined.
fn joined_sums(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let terms = |sum: &Node| matches!(sum.op, Op::Add).then(|| (sum.inputs[0], sum.inputs[1]));
    let (lefts, rights) = parts(graph, node)?.into_iter().map(terms).collect::<Option<_>>()?;
    let [(first, left), (second, right)] = [lefts, rights].map(|terms| graph.concat(terms));
    Some(vec![first, second, like(node, Op::Add, vec![left, right])])
}

/// `a + (b + c)` is `(a + b) + c`, so that each term can be added in place.
fn nested_sum(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let (Op::Add, &[first, rest]) = (&node.op, &node.inputs[..]) else { return None };
    let inner = graph.sole_maker(rest).filter(|maker| matches!(maker.op, Op::Add))?.inputs.clone();
    let (sum, partial) = graph.node(Op::Add, vec![first, inner[0]], graph.shape(first).width);
    Some(vec![sum, like(node, Op::Add, vec![partial, inner[1]])])
}

/// `f(gate) · up` is one activation of `concat(gate, up)`.
fn gated_activation(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let (Op::Mul, &[activated, up]) = (&node.op, &node.inputs[..]) else { return None };
    let activation = graph.sole_maker(activated)?;
    let Op::Activate { function, gated: false } = activation.op else { return None };
    let (concat, both) = graph.concat(vec![activation.inputs[0], up]);
    Some(vec![concat, like(node, Op::Activate { function, gated: true }, vec![both])])
}

/// Where that concatenation did not become a product, the activation reads its parts where they are.
fn gate_of_two_values(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let (Op::Activate { gated: true, .. }, &[both]) = (&node.op, &node.inputs[..]) else { return None };
    let concat = graph.sole_maker(both).filter(|maker| matches!(maker.op, Op::Concat))?;
    let &[gate, up] = &concat.inputs[..] else { return None };
    (graph.shape(gate) == graph.shape(up)).then(|| vec![like(node, node.op.clone(), vec![gate, up])])
}

/// `concat(select(x), select(x))` is one selection.
fn joined_selections(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let selections = parts(graph, node).filter(|_| graph.shape(node.inputs[0]).scope.vectors_each() == 1)?;
    let mut all = Vec::new();
    for selection in &selections {
        let Op::Select(places) = &selection.op else { return None };
        (selection.inputs == selections[0].inputs).then(|| all.extend_from_slice(places))?;
    }
    Some(vec![like(node, Op::Select(all.into()), selections[0].inputs.clone())])
}

/// Attention takes in the RoPE of its queries and keys, and then the norms before that.
fn attention_after_rope_or_norms(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let Op::Attention { attention, biases, norms, rotary } = &node.op else { return None };
    let concat = graph
        .sole_maker(node.inputs[0])
        .filter(|maker| matches!(maker.op, Op::Concat) && norms.is_empty())?;
    let &[queries, keys, mut values] = &concat.inputs[..] else { return None };
    let queries = graph.sole_maker(queries)?;
    let keys = graph.sole_maker(keys)?;
    let size = attention.heads.size;
    let (norms, rotary) = match (&queries.op, &keys.op) {
        (Op::Rope { rotary: one, head_size: a }, Op::Rope { rotary: other, head_size: b })
            if one == other && [*a, *b] == [size; 2] && *rotary == Rotary::default() =>
        {
            (Vec::new(), one.clone())
        }
        (Op::HeadNorm(first), _) => {
            let norm_of = |maker: &Node| match &maker.op {
                Op::HeadNorm(norm) if (norm.epsilon, norm.gain.len()) == (first.epsilon, size) => {
                    Some(norm.clone())
                }
                _ => None,
            };
            let mut norms = vec![norm_of(queries)?, norm_of(keys)?];
            if let Some((norm, input)) =
                graph.sole_maker(values).and_then(|maker| Some((norm_of(maker)?, maker.inputs[0])))
            {
                norms.push(norm);
                values = input;
            }
            (norms, rotary.clone())
        }
        _ => return None,
    };
    let op = Op::Attention { attention: *attention, biases: biases.clone(), norms, rotary };
    let (concat, qkv) = graph.concat(vec![queries.inputs[0], keys.inputs[0], values]);
    Some(vec![concat, like(node, op, vec![qkv])])
}
