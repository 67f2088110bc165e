//! Applies rules to each node in turn, and drops the nodes that they leave unused.

use crate::graph::node::{Node, Shape, Value};
use crate::graph::ops::Op;

/// Gives the nodes to put in place of one, the last of which makes its output.
pub(super) type Rule = fn(&mut Rewriter<'_>, &Node) -> Option<Vec<Node>>;

pub(super) struct Rewriter<'a> {
    shapes: &'a mut Vec<Shape>,
    /// Those that no rule applies to. A node that has fallen out of use leaves a gap.
    settled: Vec<Option<Node>>,
    made_at: Vec<usize>,
    /// By settled nodes, and by those still to come.
    uses: Vec<usize>,
}

impl<'a> Rewriter<'a> {
    pub(super) fn apply(mut pending: Vec<Node>, shapes: &'a mut Vec<Shape>, rules: &[Rule]) -> Vec<Node> {
        let (made_at, uses) = (vec![0; shapes.len()], vec![0; shapes.len()]);
        let mut rewriter = Self { shapes, settled: Vec::new(), made_at, uses };
        rewriter.hold_inputs(&pending);
        pending.reverse();
        while let Some(node) = pending.pop() {
            if let Some(replacements) = rules.iter().find_map(|rule| rule(&mut rewriter, &node)) {
                rewriter.hold_inputs(&replacements);
                rewriter.release_inputs(&node);
                pending.extend(replacements.into_iter().rev().map(|new| Node {
                    stage: node.stage,
                    segment: node.segment,
                    ..new
                }));
            } else {
                node.output.inspect(|output| rewriter.made_at[output.0] = rewriter.settled.len());
                rewriter.settled.push(Some(node));
            }
        }
        rewriter.settled.into_iter().flatten().collect()
    }

    pub(super) fn shape(&self, value: Value) -> Shape {
        self.shapes[value.0]
    }

    pub(super) fn maker(&self, value: Value) -> Option<&Node> {
        self.settled[self.made_at[value.0]].as_ref()
    }

    /// The maker of a value that has just one use.
    pub(super) fn sole_maker(&self, value: Value) -> Option<&Node> {
        self.maker(value).filter(|_| self.uses[value.0] == 1)
    }

    /// A node that makes a new value of this width, and that value.
    pub(super) fn node(&mut self, op: Op, inputs: Vec<Value>, width: usize) -> (Node, Value) {
        let output = Value(self.shapes.len());
        self.shapes.push(Shape { width, ..self.shape(inputs[0]) });
        self.made_at.push(0);
        self.uses.push(0);
        (Node::new(op, inputs, Some(output)), output)
    }

    pub(super) fn concat(&mut self, parts: Vec<Value>) -> (Node, Value) {
        let width = parts.iter().map(|&part| self.shape(part).width).sum();
        self.node(Op::Concat, parts, width)
    }

    fn hold_inputs(&mut self, nodes: &[Node]) {
        nodes.iter().flat_map(Node::reads).for_each(|value| self.uses[value.0] += 1);
    }

    fn release_inputs(&mut self, node: &Node) {
        for value in node.reads() {
            self.uses[value.0] -= 1;
            if let Some(unused) = self.settled[self.made_at[value.0]].take_if(|_| self.uses[value.0] == 0) {
                self.release_inputs(&unused);
            }
        }
    }
}
