//! The images of one request: how they get into its text, and from there among its tokens.

use std::collections::HashSet;

use keel_core::{ImageToken, Tile};
use sha2::{Digest, Sha256};

use super::sight::Sight;
use crate::arch::Piece;
use crate::chat::{ImageTags, Written};
use crate::conversation::{Image, Message};
use crate::error::{Error, Result};
use crate::generate::{Input, Request};
use crate::imaging::{self, Layout, Processor, Unreadable};
use crate::tokenizer::Tokenizer;

/// In all of a request's images. It bounds the time that small files can take to decode.
const MAX_PIXELS: usize = 4_000_000_000;

pub(super) struct Album<'a> {
    sight: &'a Sight,
    pub tags: ImageTags,
    /// Each different image, in order.
    entries: Vec<Entry>,
}

struct Entry {
    image: Image,
    pixels: usize,
    processor: Processor,
    layout: Layout,
    first_tile: usize,
}

impl<'a> Album<'a> {
    /// It reads only the images' headers, so that a prompt is known to fit before any is decoded.
    pub(super) fn new(sight: &'a Sight, request: &Request, context: usize) -> Result<Self> {
        let mut album = Self { sight, tags: ImageTags::new(), entries: Vec::new() };
        for (index, image) in request.all_images().enumerate() {
            if album.number(image).is_some() {
                continue;
            }
            let name = if image.name.is_empty() {
                format!("image {} of the request", index + 1)
            } else {
                image.name.escape_debug().to_string()
            };
            let image = image.clone().named(name);
            let size = imaging::measure(image.bytes()).map_err(|cause| cause.of(&image.name))?;
            let pixels = size[0] * size[1];
            if album.entries.iter().map(|entry| entry.pixels).sum::<usize>() > MAX_PIXELS - pixels {
                let cause = format!(
                    "with it the request's images have over {MAX_PIXELS} pixels; send fewer or smaller ones"
                );
                return Err(Error::Image { name: image.name, cause });
            }
            let first_tile = album.entries.last().map_or(0, |last| last.first_tile + last.layout.tiles());
            let processor = sight.processor.fitting(size, context);
            album.entries.push(Entry {
                image,
                pixels,
                processor,
                layout: processor.layout(size),
                first_tile,
            });
        }
        Ok(album)
    }

    fn number(&self, image: &Image) -> Option<usize> {
        self.entries.iter().position(|entry| entry.image.digest == image.digest)
    }

    /// The request with a tag in its text for each of its images, which are among the album's.
    pub(super) fn tagged(&self, request: &Request) -> Request {
        let tag = |text: &mut String, mut images: Vec<Image>| {
            images.sort_by_key(|image| image.offset);
            let places: Vec<usize> =
                images.iter().map(|image| text.floor_char_boundary(image.offset)).collect();
            for (image, place) in images.iter().zip(places).rev() {
                text.insert_str(place, &self.tags.tag(self.number(image).unwrap_or_default()));
            }
        };
        let mut request = request.clone();
        match &mut request.input {
            Input::Text(text) => tag(text, std::mem::take(&mut request.images)),
            Input::Chat(messages) => messages
                .iter_mut()
                .for_each(|message| tag(&mut message.content, std::mem::take(&mut message.images))),
            _ => {}
        }
        request
    }

    /// The text and the tokens of what was `written` of the tagged `request`, with each tag as its image.
    pub(super) fn expand(
        &self,
        request: &Request,
        written: &Written,
        tokenizer: &Tokenizer,
    ) -> Result<(String, Vec<u32>)> {
        let placeholder = Written::own(self.sight.markup.placeholder.into(), tokenizer);
        let (mut text, mut tokens, mut shown) = (String::new(), Vec::new(), HashSet::new());
        // The text since the last of an image's tokens, which is tokenized in one piece.
        let mut pending = written.part(0..0);
        let mut done = 0;
        for (span, number) in self.tags.find(&written.text).filter(|(_, number)| *number < self.entries.len())
        {
            let Entry { layout, first_tile, .. } = self.entries[number];
            // A template that knows of images has written its own placeholder just before.
            let end = done + written.text[done..span.start].trim_end().len();
            let start = written.text[..end].strip_suffix(&placeholder.text).map(str::len);
            let start = start
                .filter(|start| *start >= done && written.part(*start..end).controls == placeholder.controls);
            let [start, end] = start.map_or([span.start; 2], |start| [start, end]);
            pending.append(&written.part(done..start));
            for piece in (self.sight.markup.spell)(layout) {
                match piece {
                    Piece::Text(own) => pending.append(&Written::own(own, tokenizer)),
                    Piece::Tokens(tile, indices) => {
                        let before = std::mem::replace(&mut pending, written.part(0..0));
                        text.extend([&before.text, self.sight.markup.tokens[0]]);
                        tokens.extend(before.tokens(tokenizer));
                        tokens
                            .extend(indices.map(|index| ImageToken { tile: first_tile + tile, index }.id()));
                    }
                }
            }
            pending.append(&written.part(end..span.start));
            done = span.end;
            shown.insert(number);
        }
        pending.append(&written.part(done..written.text.len()));
        tokens.extend(pending.tokens(tokenizer));
        match request
            .all_images()
            .filter_map(|image| self.number(image))
            .find(|number| !shown.contains(number))
        {
            Some(lost) => Err(Error::Template(format!(
                "it leaves out {}; put that in a user's message",
                self.entries[lost].image.name
            ))),
            None => Ok((text + &pending.text, tokens)),
        }
    }

    /// Every tile, by its number. Only the images that are left in `tokens` are decoded.
    pub(super) fn tiles(&self, tokens: &[u32]) -> Result<Vec<Tile>, (Image, Unreadable)> {
        let used: HashSet<usize> = tokens.iter().filter_map(|&id| Some(ImageToken::of(id)?.tile)).collect();
        let mut tiles = Vec::new();
        for Entry { image, pixels, processor, layout, first_tile } in &self.entries {
            let sizes =
                [layout.cuts, layout.grid].as_flattened().iter().map(|size| *size as u64).collect::<Vec<_>>();
            let key = Sha256::new().chain_update(image.digest).chain_update(bytemuck::cast_slice(&sizes));
            let each = match used.contains(first_tile) {
                true => (self.sight.tiles(key.clone().finalize().into(), image, *pixels, *processor))
                    .map_err(|cause| (image.clone(), cause))?,
                false => vec![Default::default(); layout.tiles()],
            };
            tiles.extend((0u64..).zip(each).map(|(number, pixels)| {
                let digest = key.clone().chain_update(number.to_le_bytes()).finalize().into();
                Tile { digest, grid: layout.grid, pixels }
            }));
        }
        Ok(tiles)
    }
}

/// Puts its stand-in in the place of each copy of this image that has one. False if none has.
pub(super) fn leave_out(request: &mut Request, damaged: &Image) -> bool {
    let Input::Chat(messages) = &mut request.input else { return false };
    let is_spared = |image: &Image| image.digest == damaged.digest && image.stand_in.is_some();
    let mut has_any = false;
    for Message { content, images, .. } in messages {
        while let Some(index) = images.iter().position(is_spared) {
            let Image { offset, stand_in, .. } = images.remove(index);
            let (place, text) = (content.floor_char_boundary(offset), stand_in.unwrap_or_default());
            content.insert_str(place, &text);
            images[index..].iter_mut().for_each(|later| later.offset += text.len());
            has_any = true;
        }
    }
    has_any
}
