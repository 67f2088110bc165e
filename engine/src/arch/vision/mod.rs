//! One short file for each family of image encoders, each turning a checkpoint into a tower and a projector.

mod encoder;
mod family;
mod gemma4;
mod markup;
mod names;
mod patches;
mod pixtral;
mod qwen;
mod siglip;
mod tower;

pub(crate) use encoder::{Encoder, Stage, Vision};
use family::Family;
pub(crate) use markup::{Markup, Piece};

use super::Net;
use crate::error::{Problem, ProblemKind, quoted};
use crate::format::{Checkpoint, Key, PROJECTOR};

const FAMILIES: &[Family] =
    &[siglip::IDEFICS3, siglip::GEMMA3, gemma4::GEMMA4, qwen::QWEN3_VL, pixtral::PIXTRAL];

const KIND: Key = Key { gguf: "projector_type", config: &[] };
const VISION_KIND: Key = Key { gguf: "vision.projector_type", config: &[] };

/// The encoder of the model whose `text` half is about to be built.
pub(super) fn build(text: &Net<'_>) -> Result<Vision, Problem> {
    let Some(encoder) = &text.checkpoint.encoder else {
        let remedy = "choose a model that sees; or, if this one was published with a projector, pull it again, or name \
                      that mmproj file with --mmproj or a second FROM";
        return Err(Problem::new(ProblemKind::Unsupported, "its files have no image encoder", remedy));
    };
    let built =
        encoder.as_ref().map_err(Problem::clone).and_then(|encoder| family(encoder)?.build(encoder, text));
    built.map_err(|problem| problem.in_file("its image encoder"))
}

fn family(encoder: &Checkpoint) -> Result<&'static Family, Problem> {
    let stated =
        encoder.text(KIND)?.or(encoder.text(VISION_KIND)?).filter(|_| encoder.architecture == PROJECTOR);
    let is_it = |family: &&Family| match &stated {
        Some(kind) => family.conventions.name == kind,
        None => family.conventions.model_types.contains(&encoder.architecture.as_str()),
    };
    FAMILIES.iter().find(is_it).ok_or_else(|| {
        let known: Vec<&str> = FAMILIES.iter().map(|family| family.conventions.name).collect();
        Problem::unsupported(
            format!("the kind {}", quoted(stated.as_ref().unwrap_or(&encoder.architecture))),
            known.join(", "),
        )
    })
}
