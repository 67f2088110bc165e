//! A stored file, held to the SHA-256 that is its name.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use keel_engine::tools::Stamp;
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest as _, Sha256};

use super::error::{Flaw, StoreError, disk};
use super::manifest::Digest;
use super::records::{Midway, Records};
use super::throttle::Throttle;

/// A pass in the background takes a small part of one core, and of the memory's bandwidth.
const BACKGROUND_RATE: Option<NonZeroU64> = NonZeroU64::new(256 << 20);
/// How often it notes how far it has come.
const STRIDE_BYTES: u64 = 32 << 20;
/// Hashing this much is a wait that the log should explain.
const LARGE_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub(super) struct Blob {
    pub path: PathBuf,
    pub digest: Digest,
    /// What it is to its model, such as `the template of smol:latest`.
    pub role: String,
    pub remedy: String,
    pub records: Arc<Records>,
}

impl Blob {
    pub(super) fn read(&self) -> Result<Vec<u8>, StoreError> {
        let bytes = std::fs::read(&self.path).map_err(|cause| self.unreadable(cause))?;
        self.judge(Digest::of(&bytes) == self.digest).map(|()| bytes)
    }

    pub(super) fn text(&self) -> Result<String, StoreError> {
        String::from_utf8(self.read()?).map_err(|error| StoreError::NotText {
            path: self.path.clone(),
            role: self.role.clone(),
            offset: error.utf8_error().valid_up_to(),
        })
    }

    pub(super) fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, StoreError> {
        let damaged = |cause| StoreError::Damaged { path: self.path.clone(), cause };
        serde_json::from_slice(&self.read()?).map_err(damaged)
    }

    /// Hashes it, unless that was done while it had the size and the times that it has now.
    pub(super) fn verify_if_changed(&self) -> Result<(), StoreError> {
        let turn = self.records.turn(&self.digest);
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        let metadata = self.path.metadata().map_err(|cause| self.unreadable(cause))?;
        if let Some(is_sound) = self.records.is_sound(&self.digest, Stamp::of(&metadata)) {
            return self.judge(is_sound);
        }
        if metadata.len() >= LARGE_BYTES {
            log::info!("hashing {}, which is new to Keel or has been touched", self.role);
        }
        self.verify()
    }

    pub(super) fn verify(&self) -> Result<(), StoreError> {
        let (file, stamp) = self.open()?;
        let found = Digest::of_stream(file, |_| Ok(())).map_err(disk(&self.path))?;
        self.conclude(stamp, &found)
    }

    /// Hashes it slowly for as long as that `is_wanted`. It goes on where the last pass was broken off, so that even
    /// short runs come to the end.
    pub(super) fn verify_gently(&self, is_wanted: &dyn Fn() -> bool) -> Result<(), StoreError> {
        let (mut file, stamp) = self.open()?;
        let resumed =
            self.records.midway(&self.digest, stamp).and_then(|Midway { offset, state, .. }| {
                Some((offset, Sha256::deserialize(state[..].try_into().ok()?).ok()?))
            });
        let (start, mut hasher) = resumed.unwrap_or_default();
        let mut offset = file.seek(SeekFrom::Start(start)).map_err(disk(&self.path))?;
        let mut throttle = Throttle::start(BACKGROUND_RATE);
        let mut buffer = vec![0; throttle.read_size()];
        while is_wanted() {
            let count = file.read(&mut buffer).map_err(disk(&self.path))?;
            if count == 0 {
                let found = Digest::finish(hasher);
                // A record is too weak a witness to condemn a blob on.
                return if start > 0 && found != self.digest {
                    self.verify()
                } else {
                    self.conclude(stamp, &found)
                };
            }
            hasher.update(&buffer[..count]);
            offset += count as u64;
            if offset % STRIDE_BYTES < count as u64 {
                let midway = Midway { stamp, offset, state: hasher.serialize().to_vec() };
                self.records.note_midway(&self.digest, &midway);
            }
            throttle.pace(count as u64);
        }
        Ok(())
    }

    /// Notes that `file`, which was hashed as it was written, is now this blob.
    pub(super) fn vouch(&self, file: &File) {
        if let Ok(metadata) = file.metadata() {
            self.records.note(&self.digest, Stamp::of(&metadata), true);
        }
    }

    /// The stamp is from before any reading, so a write during the hash voids its record.
    fn open(&self) -> Result<(File, Stamp), StoreError> {
        let file = File::open(&self.path).map_err(|cause| self.unreadable(cause))?;
        let stamp = Stamp::of(&file.metadata().map_err(disk(&self.path))?);
        Ok((file, stamp))
    }

    fn conclude(&self, stamp: Stamp, found: &Digest) -> Result<(), StoreError> {
        let is_sound = *found == self.digest;
        self.records.note(&self.digest, stamp, is_sound);
        self.judge(is_sound)
    }

    fn judge(&self, is_sound: bool) -> Result<(), StoreError> {
        if is_sound { Ok(()) } else { Err(self.flawed(Flaw::Mismatch)) }
    }

    fn unreadable(&self, cause: io::Error) -> StoreError {
        if cause.kind() == ErrorKind::NotFound { self.flawed(Flaw::Missing) } else { disk(&self.path)(cause) }
    }

    fn flawed(&self, flaw: Flaw) -> StoreError {
        StoreError::Blob {
            path: self.path.clone(),
            role: self.role.clone(),
            flaw,
            remedy: self.remedy.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const READS_A_STRIDE: usize = (STRIDE_BYTES >> 18) as usize;

    fn stored(folder: &std::path::Path, bytes: &[u8]) -> Blob {
        let path = folder.join("blob");
        std::fs::write(&path, bytes).unwrap();
        let records = Records::in_folder(folder.join("records"));
        Blob { path, digest: Digest::of(bytes), role: String::new(), remedy: String::new(), records }
    }

    /// The outcome of a pass that may read this often.
    fn pass(blob: &Blob, reads: usize) -> Result<(), StoreError> {
        let done = Cell::new(0);
        blob.verify_gently(&|| done.replace(done.get() + 1) < reads)
    }

    #[test]
    fn short_passes_add_up_to_a_verdict() {
        let folder = tempfile::tempdir().unwrap();
        let sound = stored(folder.path(), &vec![7; STRIDE_BYTES as usize + 100]);
        let damaged = Blob { digest: Digest::of(b"other"), ..sound.clone() };
        let stamp = Stamp::at(&sound.path).unwrap();
        for (blob, is_sound) in [(&sound, true), (&damaged, false)] {
            pass(blob, READS_A_STRIDE).unwrap();
            assert_eq!(blob.records.is_sound(&blob.digest, stamp), None);
            assert_eq!(pass(blob, 2).is_ok(), is_sound);
            assert_eq!(blob.records.is_sound(&blob.digest, stamp), Some(is_sound));
        }
    }

    #[test]
    fn a_wrong_record_of_progress_condemns_no_blob() {
        let folder = tempfile::tempdir().unwrap();
        let blob = stored(folder.path(), b"weights");
        let stamp = Stamp::at(&blob.path).unwrap();
        let state = Sha256::new().serialize().to_vec();
        blob.records.note_midway(&blob.digest, &Midway { stamp, offset: 3, state });
        pass(&blob, 9).unwrap();
        assert_eq!(blob.records.is_sound(&blob.digest, stamp), Some(true));
    }
}
