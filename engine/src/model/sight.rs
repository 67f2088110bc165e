//! What a loaded model does with an image before its encoder gets it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use keel_core::{Digest, ImageToken, Pixels};

use crate::arch::{Markup, Vision};
use crate::conversation::Image;
use crate::error::{Problem, ProblemKind, quoted};
use crate::imaging::{self, Processor, Unreadable};
use crate::tokenizer::Tokenizer;

/// Of the tiles that are kept, so that each turn of a chat does not decode its images again.
const MAX_KEPT_BYTES: usize = 256 << 20;
/// Images with more pixels are decoded one at a time, which bounds the memory of many requests.
const LARGE_PIXELS: usize = 1 << 24;

type Tiles = Vec<Arc<Pixels>>;

pub(super) struct Sight {
    pub processor: Processor,
    pub markup: Markup,
    /// The id that is shown for each of an image's tokens.
    pub stand_in: u32,
    /// Longest unused first.
    kept: Mutex<VecDeque<(Digest, Tiles)>>,
}

impl Sight {
    pub(super) fn new(
        &Vision { processor, markup, .. }: &Vision,
        tokenizer: &Tokenizer,
    ) -> Result<Self, Problem> {
        let id = |spelling: &&str| match tokenizer.encode(spelling, true)[..] {
            [id] => Ok(id),
            _ => Err(Problem::new(
                ProblemKind::Unsupported,
                format!("its vocabulary lacks {}, which goes with its image encoder", quoted(spelling)),
                "give the projector that was published with this very model",
            )),
        };
        let ids = markup.tokens.iter().map(id).collect::<Result<Vec<u32>, _>>()?;
        Ok(Self { processor, markup, stand_in: ids[0], kept: Mutex::default() })
    }

    pub(super) fn shown(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().map(|&id| ImageToken::of(id).map_or(id, |_| self.stand_in)).collect()
    }

    /// The image has this many `pixels`. `key` stands for it at the size that `processor` gives it.
    pub(super) fn tiles(
        &self,
        key: Digest,
        image: &Image,
        pixels: usize,
        processor: Processor,
    ) -> Result<Tiles, Unreadable> {
        static LARGE: Mutex<()> = Mutex::new(());
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().iter().find(|(digest, _)| *digest == key).map(|(_, tiles)| tiles.clone());
        let tiles: Tiles = match known {
            Some(tiles) => tiles,
            None => {
                let _turn = (pixels > LARGE_PIXELS).then(|| LARGE.lock());
                processor.tiles(imaging::decode(image.bytes())?).into_iter().map(Arc::new).collect()
            }
        };
        let mut kept = kept();
        kept.retain(|(digest, _)| *digest != key);
        kept.push_back((key, tiles.clone()));
        while kept.iter().flat_map(|(_, tiles)| tiles).map(|tile| tile.rgb.len()).sum::<usize>()
            > MAX_KEPT_BYTES
        {
            kept.pop_front();
        }
        Ok(tiles)
    }
}
