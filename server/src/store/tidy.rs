//! Removes what writers have abandoned: never a whole blob, and never a file that some process is writing.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::partial::{self, UPLOAD_PREFIX};
use super::shelf::children;
use super::{Digest, Store};

/// How long a download can be resumed.
const PARTIAL_GRACE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_PARTIALS: usize = 8;
/// Besides the newest, unfinished downloads may hold one part in this many of the free space.
const PARTIALS_SHARE: u64 = 10;

impl Store {
    pub fn tidy(&self) {
        let Ok(files) = children(&self.own.blobs()) else { return };
        let named = |is_meant: fn(&str) -> bool| {
            files
                .iter()
                .filter(move |path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_meant))
        };
        named(|name| name.starts_with(UPLOAD_PREFIX))
            .for_each(|path| partial::remove_if_abandoned(path, |_| true));
        let partials = named(|name| name.starts_with("sha256-") && name.ends_with(".partial"));
        thin_out(partials.collect(), fs4::available_space(self.own.blobs()).unwrap_or(u64::MAX));

        // These have no lock of their own, so only the store's shows that their writers are gone.
        let Ok(_lock) = self.lock_alone() else { return };
        for path in named(|name| name.starts_with(".tmp") || name.starts_with(".keel-")) {
            let _ = std::fs::remove_file(path);
        }
        for shelf in self.shelves() {
            let has_blob = |record: &Path| {
                let digest = Digest::try_from(record.file_stem()?.to_str()?.to_string()).ok()?;
                Some(shelf.blob(&digest).exists())
            };
            for record in children(&shelf.records.folder).into_iter().flatten() {
                if has_blob(&record) != Some(true) {
                    let _ = std::fs::remove_file(record);
                }
            }
        }
    }
}

/// Keeps the newest abandoned downloads, for as long as `free` bytes allow.
fn thin_out(mut partials: Vec<&PathBuf>, free: u64) {
    partials.sort_by_cached_key(|path| Reverse(path.metadata().and_then(|file| file.modified()).ok()));
    let mut kept = 0;
    let mut allowance = free / PARTIALS_SHARE;
    for path in partials {
        partial::remove_if_abandoned(path, |file| {
            let age = file.modified().ok().and_then(|time| SystemTime::now().duration_since(time).ok());
            let cost = if kept == 0 { 0 } else { file.len() };
            let is_kept =
                file.len() > 0 && age <= Some(PARTIAL_GRACE) && kept < MAX_PARTIALS && cost <= allowance;
            if is_kept {
                kept += 1;
                allowance -= cost;
            }
            !is_kept
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_a_full_disk_only_the_newest_download_and_small_ones_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let paths = [(0, 900), (1, 60), (2, 60), (3, 40)].map(|(minutes, size)| {
            let path = folder.path().join(minutes.to_string());
            let file = std::fs::File::create(&path).unwrap();
            file.set_len(size).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(60 * minutes)).unwrap();
            path
        });
        thin_out(paths.iter().rev().collect(), 1000);
        assert_eq!(paths.map(|path| path.exists()), [true, true, false, true]);
    }
}
