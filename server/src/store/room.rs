//! Keeps downloads and uploads from taking the last of a disk.

use std::path::Path;

use super::StoreError;

const MAX_RESERVE_BYTES: u64 = 1 << 30;
/// Asking costs a round trip on a network's file system.
const BYTES_BETWEEN_CHECKS: u64 = 1 << 20;

/// The room in one folder, for one transfer.
pub(super) struct Room<'a> {
    folder: &'a Path,
    /// What is left of the bytes that the latest check found room for.
    granted: u64,
}

impl<'a> Room<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self { folder, granted: 0 }
    }

    /// Refuses `bytes` that would reach into the reserve. A disk that does not tell its size refuses nothing.
    pub(super) fn check(&self, bytes: u64) -> Result<(), StoreError> {
        let Ok(disk) = fs4::statvfs(self.folder) else { return Ok(()) };
        let free = disk.available_space();
        let reserve = (disk.total_space() / 20).min(MAX_RESERVE_BYTES);
        if disk.total_space() == 0 || bytes.saturating_add(reserve) <= free {
            return Ok(());
        }
        Err(StoreError::Full { folder: self.folder.into(), needed: bytes, free, reserve })
    }

    /// Counts `bytes` that are about to be written, since other writers use the disk too.
    pub(super) fn take(&mut self, bytes: usize) -> Result<(), StoreError> {
        let bytes = bytes as u64;
        if bytes > self.granted {
            let wanted = bytes.max(BYTES_BETWEEN_CHECKS);
            self.check(wanted)?;
            self.granted = wanted;
        }
        self.granted -= bytes;
        Ok(())
    }
}
