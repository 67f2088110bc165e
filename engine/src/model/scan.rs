//! Looks for the zeros of an unfinished download before a model runs, once for each state of its files.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use crate::error::{Error, Result};
use crate::format::{Checkpoint, Location, Watch};

/// Models that share a record take turns with it, so the folder has a bound and needs no cleaning.
const MAX_RECORDS: u64 = 1024;

/// Files that pass leave their stamps in `cache`, so that a later load does not read them twice.
pub(super) fn refuse_holes(
    location: &Location,
    checkpoint: &Checkpoint,
    watch: &Watch,
    cache: Option<&Path>,
) -> Result<()> {
    let mut name = DefaultHasher::new();
    location.inputs().iter().for_each(|path| std::path::absolute(path).ok().hash(&mut name));
    let cache = cache.filter(|_| !location.is_in_memory());
    let record = cache.map(|cache| cache.join("scanned").join((name.finish() % MAX_RECORDS).to_string()));
    let stamps = serde_json::to_vec(&watch.stamps()).expect("numbers serialise");
    if record.as_ref().is_some_and(|record| std::fs::read(record).is_ok_and(|passed| passed == stamps)) {
        return Ok(());
    }
    if let Some(problem) = checkpoint.holes() {
        return Err(Error::Model { path: location.path().into(), problems: vec![problem] });
    }
    // Without a record, the next load only scans again.
    if let Some(record) = record {
        let _ = record.parent().map(std::fs::create_dir_all);
        let _ = std::fs::write(record, stamps);
    }
    Ok(())
}
