//! Multi-token prediction: one more layer, which takes a token with the hidden vector before it and predicts the next.
//!
//! It is a second graph of the same checkpoint. An architecture's own forward pass writes it, with that layer in place of
//! all the others.

use super::{Net, Role};
use crate::graph::{Norm, Value};

impl Net<'_> {
    pub(super) fn has_draft_head(&self) -> bool {
        self.conventions.runs_draft_head && self.has(&self.in_head("eh_proj.weight"))
    }

    fn in_head(&self, name: &str) -> String {
        format!("blk.{}.nextn.{name}", self.settings.layers)
    }

    /// The input of its layer. The hidden vectors come with a step as an image's do.
    pub(super) fn enter_head(&mut self, embedded: Value) -> Value {
        let width = self.settings.width;
        let room = self.graph.scale(embedded, self.filled(1.0, width).into());
        let hidden = self.graph.splice(room, 0);
        let both = [("nextn.enorm", embedded), ("nextn.hnorm", hidden)]
            .map(|(name, value)| self.rms_norm(name, value));
        let both = self.graph.concat(&both);
        self.linear(both, "nextn.eh_proj", width)
    }

    /// The norm before the logits, which is called `name` in the model itself. A head takes what that makes of `hidden`.
    pub(super) fn last_norm(&mut self, name: &str, hidden: Value) -> Norm {
        let own = self.in_head("shared_head_norm");
        let has_own = self.role == Role::Head && self.has(&format!("{own}.weight"));
        let norm = self.norm(if has_own { &own } else { name }, self.settings.width);
        self.hidden = (self.role != Role::Model).then(|| self.graph.norm(hidden, norm.clone()));
        norm
    }
}
