//! Removes from Keel's own store. A whole blob goes only when its model is deleted, or when the user has seen it listed.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::shelf::{Shelf, children};
use super::{Digest, Name, Store, StoreError, disk};

/// Manifests lie four deep. The rest is for those that were moved, and the end is for links that lead in a circle.
const DEEPEST_MANIFEST: usize = 12;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// Something in the store that no listed model needs.
#[derive(Serialize, Deserialize)]
pub struct Unused {
    /// A replaced model's name, or a file's.
    pub name: String,
    pub kind: UnusedKind,
    /// The bytes that removing this item frees, beyond the items before it.
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnusedKind {
    ReplacedModel,
    Blob,
    PartialDownload,
}

impl Store {
    pub fn delete(&self, name: &Name) -> Result<(), StoreError> {
        let (shelf, stored) = self.locate(name).ok_or_else(|| StoreError::Absent(name.to_string()))?;
        if shelf.root != self.own.root {
            return Err(StoreError::ReadOnly { name: stored.to_string(), root: shelf.root.clone() });
        }
        let path = shelf.manifest_path(&stored);
        let mut released = HashSet::new();
        self.changing(|| {
            released.extend(shelf.manifest(&stored).iter().flat_map(|(_, bytes)| digests_in(bytes)));
            std::fs::remove_file(&path).map_err(disk(&path))
        })?;
        let free = || {
            let _lock = self.lock_alone()?;
            let named = [self.own.named()?, self.replaced.named()?];
            released.retain(|digest| named.iter().all(|named| !named.contains(digest)));
            released.iter().try_for_each(|digest| remove(&self.own.blob(digest)))
        };
        if let Err(cause) = { free }() {
            log::warn!("the files of {stored} are left for `keel prune`: {cause}");
        }
        Ok(())
    }

    /// Replaced models, and then blobs and partial downloads that no manifest names.
    pub fn unused(&self) -> Result<Vec<Unused>, StoreError> {
        let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
        let mut counted = self.own.named()?;
        let mut unused = Vec::new();
        for name in self.replaced.names().0 {
            let digests = digests_in(&self.replaced.manifest(&name)?.1)
                .filter(|digest| counted.insert(digest.clone()))
                .collect::<Vec<_>>();
            let size = digests.iter().map(|digest| size(&self.own.blob(digest))).sum();
            unused.push(Unused { name: name.to_string(), kind: UnusedKind::ReplacedModel, size });
        }
        counted.extend(self.replaced.named()?);
        let mut files = listed(&self.own.blobs())?;
        files.sort();
        for path in files {
            let name = file_name(&path);
            let kind = match Digest::try_from(name.clone()) {
                Ok(digest) if name.starts_with("sha256-") && !counted.contains(&digest) => UnusedKind::Blob,
                Err(_) if name.starts_with("sha256-") && name.ends_with(".partial") => {
                    UnusedKind::PartialDownload
                }
                _ => continue,
            };
            unused.push(Unused { name, kind, size: size(&path) });
        }
        Ok(unused)
    }

    /// Removes those of the [unused](Self::unused) things that are `chosen` by name. Gives the bytes that were freed.
    pub fn prune(&self, chosen: &HashSet<String>) -> Result<u64, StoreError> {
        let _lock = self.lock_alone()?;
        let mut released = HashSet::new();
        for name in self.replaced.names().0.into_iter().filter(|name| chosen.contains(&name.to_string())) {
            released.extend(
                digests_in(&self.replaced.manifest(&name)?.1)
                    .map(|digest| file_name(&self.own.blob(&digest))),
            );
            remove(&self.replaced.manifest_path(&name))?;
        }
        let is_file = |unused: &Unused| unused.kind != UnusedKind::ReplacedModel;
        let doomed = self
            .unused()?
            .into_iter()
            .filter(|it| is_file(it) && (chosen.contains(&it.name) || released.contains(&it.name)));
        doomed.map(|file| remove(&self.own.blobs().join(&file.name)).map(|()| file.size)).sum()
    }

    pub(super) fn announce_unused(&self) {
        let bytes: u64 = self.unused().unwrap_or_default().iter().map(|unused| unused.size).sum();
        if bytes >= 1 << 20 {
            log::info!("no listed model needs {} of the store; `keel prune` lists it", HumanBytes(bytes));
        }
    }

    pub(super) fn lock_alone(&self) -> Result<File, StoreError> {
        let (lock, _) = self.lock_file()?;
        lock.try_lock().map(|()| lock).map_err(|_| StoreError::Busy)
    }
}

impl Shelf {
    /// Every digest in any file among the manifests, since one in a folder such as `mine (old)` has no name and still counts.
    fn named(&self) -> Result<HashSet<Digest>, StoreError> {
        // A damaged manifest may have lost some.
        self.names().0.iter().try_for_each(|name| self.manifest(name).map(drop))?;
        let mut named = HashSet::new();
        let mut waiting = vec![(self.manifests.clone(), 0)];
        while let Some((path, depth)) = waiting.pop() {
            if !path.is_file() {
                if depth == DEEPEST_MANIFEST {
                    return Err(StoreError::Unlisted {
                        path,
                        cause: io::Error::other("its folders nest too deep"),
                    });
                }
                waiting.extend(listed(&path)?.into_iter().map(|inner| (inner, depth + 1)));
            } else if path.metadata().map_err(disk(&path))?.len() <= MAX_MANIFEST_BYTES {
                named.extend(digests_in(&std::fs::read(&path).map_err(disk(&path))?));
            }
        }
        Ok(named)
    }
}

/// Empty for a folder that is not there, unless it is a link to one, as to a disk that is not mounted.
fn listed(folder: &Path) -> Result<Vec<PathBuf>, StoreError> {
    match children(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound && !folder.is_symlink() => Ok(Vec::new()),
        listed => listed.map_err(|cause| StoreError::Unlisted { path: folder.into(), cause }),
    }
}

fn digests_in(manifest: &[u8]) -> impl Iterator<Item = Digest> + use<> {
    let words = manifest
        .split(|byte| !byte.is_ascii_hexdigit())
        .filter_map(|word| String::from_utf8(word.into()).ok());
    words.filter_map(|word| word.try_into().ok()).collect::<Vec<_>>().into_iter()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn remove(path: &Path) -> Result<(), StoreError> {
    std::fs::remove_file(path)
        .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(disk(path)(cause)) })
}
