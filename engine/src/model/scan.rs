//! Looks for the zeros of an unfinished download before a model runs, once for each state of its files.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::device::Policy;
use crate::error::{Error, Result};
use crate::format::{Checkpoint, Location, Watch};
use crate::platform;
use crate::progress::LoadStage;

/// Models that share a record take turns with it, so the folder has a bound and needs no cleaning.
const MAX_RECORDS: u64 = 1024;

/// Files that pass leave their stamps in the cache, so that a later load does not read them twice.
pub(super) fn refuse_holes(
    location: &Location,
    checkpoint: &Checkpoint,
    watch: &Watch,
    Policy { cache, meter, .. }: &Policy,
) -> Result<()> {
    let identities = location.identities();
    let mut name = DefaultHasher::new();
    location.inputs().iter().for_each(|path| std::path::absolute(path).ok().hash(&mut name));
    identities.hash(&mut name);
    let cache = cache.as_ref().filter(|_| identities.is_some());
    let record = cache.map(|cache| cache.join("scanned").join((name.finish() % MAX_RECORDS).to_string()));
    let stamps = serde_json::to_vec(&(watch.stamps(), identities)).expect("numbers and texts serialise");
    if record
        .as_ref()
        .is_some_and(|record| platform::read_cached(record).is_ok_and(|passed| passed == stamps))
    {
        return Ok(());
    }
    meter.begin(
        LoadStage::Opening,
        Some(checkpoint.tensors.values().map(|tensor| tensor.data.len() as u64).sum()),
    );
    if let Some(problem) = checkpoint.holes(&|bytes| meter.add(LoadStage::Opening, bytes).is_ok()) {
        return Err(Error::Model { path: location.path().into(), problems: vec![problem] });
    }
    if meter.is_cancelled() {
        return Err(Error::Stopped);
    }
    watch.check()?;
    // Without a record, the next load only scans again.
    record.inspect(|record| drop(platform::replace_cached(record, &stamps)));
    Ok(())
}
