//! Takes the place of `decode` without the feature `images`.

use keel_core::Pixels;

use super::file::Unreadable;

pub(crate) fn measure(_: &[u8]) -> Result<[usize; 2], Unreadable> {
    Err(Unreadable::Unbuilt)
}

pub(crate) fn decode(_: &[u8]) -> Result<Pixels, Unreadable> {
    Err(Unreadable::Unbuilt)
}
