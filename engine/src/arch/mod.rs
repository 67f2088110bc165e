//! One short file per architecture, each turning a checkpoint into a graph.

mod llama;
mod rotary;
mod settings;
mod weights;

use settings::Settings;
use weights::Weights;

use crate::error::{Problem, quoted};
use crate::format::Checkpoint;
use crate::graph::{Builder, Graph};

type Forward = fn(&Checkpoint, &Settings, &mut Weights<'_>, &mut Builder) -> Result<(), Problem>;

/// By the name that GGUF's `general.architecture` or `config.json`'s `model_type` gives.
const ARCHITECTURES: &[(&str, Forward)] = &[("llama", llama::forward)];

pub(crate) struct Network {
    pub graph: Graph,
    pub settings: Settings,
}

/// Checks every tensor against the settings, so that a network that builds will run.
pub(crate) fn build(checkpoint: &Checkpoint) -> Result<Network, Vec<Problem>> {
    let Some((_, forward)) = ARCHITECTURES.iter().find(|(name, _)| *name == checkpoint.architecture) else {
        let known: Vec<&str> = ARCHITECTURES.iter().map(|(name, _)| *name).collect();
        let what = format!("the architecture {}", quoted(&checkpoint.architecture));
        return Err(vec![Problem::unsupported(what, known.join(", "))]);
    };
    let mut weights = Weights::new(checkpoint);
    let settings = Settings::read(checkpoint, &weights).map_err(|problem| vec![problem])?;
    let mut builder = Builder::default();
    forward(checkpoint, &settings, &mut weights, &mut builder).map_err(|problem| vec![problem])?;
    weights.finish()?;
    Ok(Network { graph: builder.finish(), settings })
}
