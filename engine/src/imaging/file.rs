//! An image's file: its limits, and why it may be refused.

use std::path::Path;

use crate::conversation::Image;
use crate::error::{Error, Result};

/// Phones take up to 200 million.
pub(super) const MAX_PIXELS: usize = 210_000_000;
/// Resampling keeps a few weights for each pixel of a side.
pub(super) const MAX_SIDE: usize = 1 << 20;
/// That many pixels of four bytes. With 16 bits a channel there can be fewer.
pub(super) const MAX_DECODED_BYTES: usize = 4 * MAX_PIXELS;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it has over {} bytes; send a smaller file", Image::MAX_BYTES)]
    TooLong,
    #[error("it is not a PNG, JPEG, WebP or GIF file; save it as one of those")]
    OtherFormat,
    #[error(
        "it has {0} by {1} pixels, and may have {MAX_PIXELS} in all, {MAX_SIDE} on a side and {MAX_DECODED_BYTES} bytes decoded; scale it down"
    )]
    TooLarge(usize, usize),
    #[error("there is no memory for its {0} bytes of pixels; scale it down, or close other programs")]
    NoMemory(usize),
    #[error("it is damaged or cut short ({}); save or send it again", .0.escape_debug())]
    Damaged(String),
    #[cfg(not(feature = "images"))]
    #[error("{}", crate::error::unbuilt("image decoders", "images"))]
    Unbuilt,
}

impl Unreadable {
    /// `name` must be safe to show.
    pub(crate) fn of(&self, name: impl ToString) -> Error {
        Error::Image { name: name.to_string(), cause: self.to_string() }
    }
}

impl Image {
    /// Reads a file, whose path becomes the image's name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.to_string_lossy();
        let refusal = |cause: String| Error::Image { name: name.escape_debug().to_string(), cause };
        let unreadable =
            |error: std::io::Error| refusal(format!("{error}; check the path and its permissions"));
        match path.metadata().map_err(unreadable)? {
            // Opening a named pipe would block.
            metadata if !metadata.is_file() => Err(refusal(Unreadable::OtherFormat.to_string())),
            metadata if metadata.len() > Self::MAX_BYTES as u64 => {
                Err(refusal(Unreadable::TooLong.to_string()))
            }
            _ => Ok(Self::new(std::fs::read(path).map_err(unreadable)?).named(&*name)),
        }
    }
}
