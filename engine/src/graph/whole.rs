//! A whole model, and how it is divided between devices.

use std::collections::HashSet;

use keel_core::{CacheLayout, ImageTraits, Traits};
use serde::{Deserialize, Serialize};

use super::attention::Mask;
use super::fuse::fuse;
use super::node::{Node, Shape, Value};
use super::ops::{Op, Pooling};
use super::subgraph::Subgraph;

#[derive(Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub(super) shapes: Vec<Shape>,
    pub images: ImageTraits,
    /// The last hidden vectors, if each step is to give them.
    pub hidden: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fusion {
    On,
    /// Each operation runs as it was written.
    Off,
}

impl Graph {
    pub(crate) fn stages(&self) -> usize {
        self.nodes.last().map_or(0, |node| node.stage + 1)
    }

    /// What the scheduler must know of it.
    pub(crate) fn traits(&self, max_running: usize) -> Traits {
        let ops = || self.nodes.iter().map(|node| &node.op);
        let masks = || ops().filter_map(Op::attention).map(|attention| attention.mask);
        let window = |mask| if let Mask::Window(window) = mask { Some(window) } else { None };
        let long_after =
            |op: &Op| if let Op::Rope { rotary, .. } = op { Some(rotary.long.as_ref()?.0) } else { None };
        Traits {
            caches: CacheLayout {
                has_full: masks().any(|mask| window(mask).is_none()),
                window: masks().filter_map(window).max(),
                has_state: ops().any(|op| matches!(op, Op::Conv1d(_) | Op::Scan(_))),
            },
            long_after: ops().find_map(long_after),
            needs_whole_sequences: masks().any(Mask::looks_ahead)
                || ops().any(|op| matches!(op, Op::Pool(Pooling::First | Pooling::Mean))),
            max_running,
            images: self.images,
            has_drafter: false,
            hidden_width: self.hidden.map_or(0, |hidden| self.shapes[hidden.0].width),
        }
    }

    /// All of it, for one device.
    pub(crate) fn whole(&self, fusion: Fusion) -> Subgraph {
        self.subgraph(|_| true, true, fusion)
    }

    /// The owner of each segment: each run of nodes that have the same one.
    pub(crate) fn segments<Owner: PartialEq>(&self, owner_of: impl Fn(&Node) -> Owner) -> Vec<Owner> {
        let mut owners: Vec<Owner> = self.nodes.iter().map(owner_of).collect();
        owners.dedup();
        owners
    }

    /// The nodes of one `owner`, with a transfer for each value that crosses to or from another.
    pub(crate) fn subgraph<Owner: PartialEq>(
        &self,
        owner_of: impl Fn(&Node) -> Owner,
        owner: Owner,
        fusion: Fusion,
    ) -> Subgraph {
        let foreign = self.nodes.iter().filter(|node| owner_of(node) != owner);
        let wanted_elsewhere: HashSet<_> = foreign.flat_map(Node::reads).collect();
        let mut nodes = Vec::new();
        let mut present = HashSet::new();
        let segments = self.nodes.chunk_by(|a, b| owner_of(a) == owner_of(b)).enumerate();
        for (segment, own) in segments.filter(|(_, nodes)| owner_of(&nodes[0]) == owner) {
            let made = || own.iter().filter_map(|node| node.output);
            present.extend(made());
            let received = own.iter().flat_map(Node::reads).filter(|value| present.insert(*value));
            let sent = made().filter(|value| wanted_elsewhere.contains(value));
            let all = (received.map(|value| Node::new(Op::Receive, Vec::new(), Some(value))))
                .chain(own.iter().cloned())
                .chain(sent.map(|value| Node::new(Op::Send, vec![value], None)));
            nodes.extend(all.map(|node| Node { segment, ..node }));
        }
        let mut shapes = self.shapes.clone();
        let nodes = if fusion == Fusion::On { fuse(nodes, &mut shapes) } else { nodes };
        Subgraph::new(nodes, shapes)
    }
}
