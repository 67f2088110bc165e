//! The vectors of the tiles that were encoded last, for whoever has the same pixels.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::image::Digest;

/// Beyond this many bytes only the newest is kept.
const MAX_BYTES: usize = 256 << 20;

/// Longest unused first.
#[derive(Default)]
pub(super) struct Gallery(VecDeque<(Digest, Arc<[f32]>)>);

impl Gallery {
    pub(super) fn add(&mut self, digest: Digest, vectors: Arc<[f32]>) {
        self.0.push_back((digest, vectors));
        let mut bytes: usize = self.0.iter().map(|(_, vectors)| size_of_val(&**vectors)).sum();
        while let Some((_, oldest)) = self.0.pop_front_if(|(other, _)| bytes > MAX_BYTES && *other != digest)
        {
            bytes -= size_of_val(&*oldest);
        }
    }

    pub(super) fn find(&mut self, digest: Digest) -> Option<Arc<[f32]>> {
        let (_, vectors) = self.0.remove(self.0.iter().rposition(|(known, _)| *known == digest)?)?;
        self.0.push_back((digest, Arc::clone(&vectors)));
        Some(vectors)
    }
}
