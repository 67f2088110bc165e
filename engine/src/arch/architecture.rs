//! What each architecture's file declares, and how that turns a checkpoint into a network.

use super::{Conventions, Net, Network, Role, unimplemented, vision};
use crate::error::Problem;
use crate::format::Checkpoint;

pub(super) struct Architecture {
    pub conventions: Conventions,
    pub forward: fn(&mut Net<'_>) -> Result<(), Problem>,
}

impl Architecture {
    pub(super) fn is_named_by(&self, checkpoint: &Checkpoint) -> bool {
        let name = checkpoint.architecture.as_str();
        match checkpoint.is_gguf() {
            true => self.conventions.name == name || self.conventions.aliases.contains(&name),
            false => self.conventions.model_types.contains(&name),
        }
    }

    pub(super) fn build(&self, checkpoint: &Checkpoint, role: Role) -> Result<Network, Vec<Problem>> {
        let mut net = Net::new(checkpoint, &self.conventions);
        net.settings = net.read_settings().map_err(|problem| vec![problem])?;
        net.role = role;
        net.tensors.name_head_after(net.settings.layers);
        let vision = if role == Role::Head {
            Err(Problem::damaged("it is a draft head"))
        } else {
            vision::build(&net)
        };
        net.images = vision.as_ref().map(|vision| vision.traits).unwrap_or_default();
        (self.forward)(&mut net).map_err(|problem| vec![problem])?;
        let network = net.finish(vision)?;
        unimplemented::refuse(checkpoint, &network.graph).map_err(|problem| vec![problem])?;
        Ok(network)
    }
}
