//! What each family's file declares, and how that turns an encoder's checkpoint into graphs.

use keel_core::ImageTraits;

use super::encoder::{Encoder, Vision};
use super::markup::Markup;
use super::names;
use super::tower::Tower;
use crate::arch::{Conventions, Net};
use crate::error::{Problem, ProblemKind};
use crate::format::Checkpoint;
use crate::imaging::{Processor, Sizing};

/// A step of the language model has room for a tile whose tokens see each other.
const MAX_TWO_WAY_TOKENS: usize = 2048;
/// With the most images in a request, tiles still have numbers.
const MAX_TILES_ACROSS: usize = 8;

pub(super) struct Family {
    /// Its name is llama.cpp's `projector_type`, and its model types are those of files that bundle it.
    pub conventions: Conventions,
    /// The architectures that take its vectors.
    pub serves: &'static [&'static str],
    pub markup: Markup,
    pub has_axes: bool,
    /// Of the text half's layers with a full cache, and of those with a window.
    pub is_two_way: fn(&Net<'_>) -> Result<[bool; 2], Problem>,
    pub forward: fn(&mut Tower<'_>) -> Result<(Encoder, Processor), Problem>,
}

impl Family {
    pub(super) const fn conventions(name: &'static str, model_types: &'static [&'static str]) -> Conventions {
        Conventions { is_renamed: true, ..Conventions::new(name, model_types) }
    }

    pub(super) fn build(&self, checkpoint: &Checkpoint, text: &Net<'_>) -> Result<Vision, Problem> {
        let foreign = |cause: String| {
            Problem::new(
                ProblemKind::Unsupported,
                cause,
                "give the projector that was published with this very model",
            )
        };
        if !self.serves.contains(&text.conventions.name) {
            return Err(foreign(format!(
                "{} does not serve {}",
                self.conventions.name, text.conventions.name
            )));
        }
        let checkpoint = names::renamed(checkpoint);
        let mut tower = Tower::new(&checkpoint, &self.conventions)?;
        let (encoder, processor) = (self.forward)(&mut tower)?;
        let width = tower.finish()?;
        let planes = encoder.projector.outputs.len();
        if width != text.settings.width || planes > text.settings.layers + 1 {
            return Err(foreign(format!(
                "it makes vectors of {width}, and the model takes {}",
                text.settings.width
            )));
        }
        let is_two_way = (self.is_two_way)(text)?;
        let traits = ImageTraits {
            width: planes * width,
            longest: processor.longest_tile(),
            has_axes: self.has_axes,
            is_two_way,
        };
        let is_sound = match processor.sizing {
            Sizing::Tiled { tile, longest } => {
                tile.is_multiple_of(processor.unit)
                    && longest <= MAX_TILES_ACROSS * tile
                    && traits.longest <= MAX_TWO_WAY_TOKENS
            }
            Sizing::Square(side) => {
                side.is_multiple_of(processor.unit) && traits.longest <= MAX_TWO_WAY_TOKENS
            }
            Sizing::Filling(tokens) => tokens <= MAX_TWO_WAY_TOKENS,
            Sizing::Between(..) | Sizing::Within(_) => true,
        };
        if !is_sound {
            return Err(Problem::unsupported(
                format!("the image size {:?}", processor.sizing),
                "those that were published",
            ));
        }
        Ok(Vision { processor, encoder, markup: self.markup, traits })
    }
}
