//! Long chains of `else if`. Each link lies inside the one before, and only so many levels can be run.

use gotmpl::parse::{ActionNode, BranchNode, Expr, ListNode, Node, PipeNode};

use super::tree::{NOWHERE, pipe_of};

/// A chain is cut after this many links.
const LINKS: usize = 16;
/// Whether no branch has been taken so far. No template can spell it.
const UNDECIDED: &str = "$keel.undecided";

/// Moves the far links of each chain out, to follow the near ones as their equals.
pub(super) fn flatten(list: &mut ListNode) {
    for node in &mut list.nodes {
        if let Some(mut rest) = cut(node) {
            let first = std::mem::replace(node, Node::Break(NOWHERE));
            let mut parts = vec![set_undecided(false, false), first];
            loop {
                let later = cut(&mut rest);
                let undecided = Expr::Variable(NOWHERE, UNDECIDED.into(), Vec::new());
                parts.push(when(undecided, vec![set_undecided(false, true), rest]));
                let Some(later) = later else { break };
                rest = later;
            }
            // The block gives the variable a scope of its own, apart from that of a chain around this one.
            *node = when(Expr::Bool(NOWHERE, true), parts);
        }
        match node {
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                [&mut branch.body].into_iter().chain(&mut branch.else_body).for_each(flatten);
            }
            Node::List(inner) => flatten(inner),
            _ => {}
        }
    }
}

/// Takes the links beyond the first few, and leaves a note in their place that none of those few was taken.
fn cut(mut node: &mut Node) -> Option<Node> {
    for _ in 0..LINKS {
        // A later link may read a variable that this one declares.
        let (Node::If(branch) | Node::With(branch)) = node else { return None };
        let [next] = &mut branch.else_body.as_mut().filter(|_| branch.pipe.decl.is_empty())?.nodes[..] else {
            return None;
        };
        node = next;
    }
    matches!(node, Node::If(_) | Node::With(_)).then(|| std::mem::replace(node, set_undecided(true, true)))
}

fn set_undecided(value: bool, is_assign: bool) -> Node {
    let pipe =
        PipeNode { decl: vec![UNDECIDED.into()], is_assign, ..pipe_of(vec![Expr::Bool(NOWHERE, value)]) };
    Node::Action(ActionNode { pos: NOWHERE, pipe })
}

fn when(condition: Expr, nodes: Vec<Node>) -> Node {
    let body = ListNode { pos: NOWHERE, nodes };
    Node::If(BranchNode { pos: NOWHERE, pipe: pipe_of(vec![condition]), body, else_body: None })
}
