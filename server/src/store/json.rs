//! Reads and writes the store's JSON files.

use std::path::Path;

use super::{StoreError, disk};

pub(super) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<(T, Vec<u8>), StoreError> {
    let bytes = std::fs::read(path).map_err(disk(path))?;
    let value =
        serde_json::from_slice(&bytes).map_err(|cause| StoreError::Damaged { path: path.into(), cause })?;
    Ok((value, bytes))
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("strings, numbers and JSON serialise")
}
