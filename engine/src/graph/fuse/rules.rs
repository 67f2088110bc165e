//! The patterns that are rewritten. Each is named for what it matches.

use super::rewrite::{Rewriter, Rule};
use crate::graph::node::{Node, Value};
use crate::graph::ops::{Op, Rotary};

pub(super) const ALL: &[Rule] = &[
    rejoined_slices,
    biased_product,
    joined_products,
    joined_sums,
    nested_sum,
    gated_activation,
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

/// Attention takes in the RoPE of its queries and keys, and then the norms before that.
fn attention_after_rope_or_norms(graph: &mut Rewriter<'_>, node: &Node) -> Option<Vec<Node>> {
    let Op::Attention { attention, norms: None, rotary } = &node.op else { return None };
    let concat = graph.sole_maker(node.inputs[0]).filter(|maker| matches!(maker.op, Op::Concat))?;
    let &[queries, keys, values] = &concat.inputs[..] else { return None };
    let queries = graph.sole_maker(queries)?;
    let keys = graph.sole_maker(keys)?;
    let size = attention.heads.size;
    let (norms, rotary) = match (&queries.op, &keys.op) {
        (Op::Rope { rotary: one, head_size: a }, Op::Rope { rotary: other, head_size: b })
            if one == other && [*a, *b] == [size; 2] && *rotary == Rotary::default() =>
        {
            (None, one.clone())
        }
        (Op::HeadNorm(one), Op::HeadNorm(other))
            if one.epsilon == other.epsilon && [one.gain.len(), other.gain.len()] == [size; 2] =>
        {
            (Some([one.clone(), other.clone()]), rotary.clone())
        }
        _ => return None,
    };
    let (concat, qkv) = graph.concat(vec![queries.inputs[0], keys.inputs[0], values]);
    Some(vec![concat, like(node, Op::Attention { attention: *attention, norms, rotary }, vec![qkv])])
}
