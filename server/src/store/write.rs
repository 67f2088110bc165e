//! Changes Keel's own store.
//!
//! Every writer holds the file `lock` shared, and blobs are removed only by a process that holds it
//! alone. So no blob goes between being found present and being named in a manifest.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use keel_engine::{Inspection, ModelInfo};
use tempfile::NamedTempFile;

use super::manifest::{Kind, Layer, Manifest};
use super::shelf::children;
use super::{Config, Digest, Name, Progress, Recipe, Report, Store, StoreError, disk};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a blob that no manifest names is kept for a `create` or a pull that is yet to finish.
const BLOB_GRACE: Duration = DAY;
const PARTIAL_GRACE: Duration = DAY.saturating_mul(7);

impl Store {
    fn lock_file(&self) -> Result<(File, PathBuf), StoreError> {
        let path = self.own.root.join("lock");
        create_parent(&path)?;
        let file = File::options().read(true).append(true).create(true).open(&path).map_err(disk(&path))?;
        Ok((file, path))
    }

    /// Runs a change to `name`, and then removes the blobs that only its earlier self needed.
    pub(super) fn changing(
        &self,
        name: &Name,
        change: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let (lock, path) = self.lock_file()?;
        lock.lock_shared().map_err(disk(&path))?;
        let earlier = self.own.spelling(name).and_then(|stored| self.own.manifest(&stored).ok());
        change()?;
        drop(lock);
        let released = earlier.iter().flat_map(|(manifest, _)| manifest.blobs());
        self.sweep(&released.map(|layer| self.own.blob(&layer.digest)).collect::<Vec<_>>());
        Ok(())
    }

    /// Removes the blobs that no manifest names, if they are old or among `released`. It does nothing
    /// while another writer is at work, or if a manifest cannot be read.
    pub fn sweep(&self, released: &[PathBuf]) {
        let blobs = self.own.root.join("blobs");
        let Some(Ok((lock, _))) = blobs.is_dir().then(|| self.lock_file()) else { return };
        if lock.try_lock().is_err() {
            return;
        }
        let (names, None) = self.own.names() else { return };
        let manifests = names.into_iter().map(|name| self.own.manifest(&name).map(|read| read.0));
        let Ok(manifests) = manifests.collect::<Result<Vec<_>, _>>() else { return };
        let named: HashSet<_> =
            manifests.iter().flat_map(Manifest::blobs).map(|layer| self.own.blob(&layer.digest)).collect();
        for path in children(&blobs).into_iter().flatten().filter(|path| !named.contains(path)) {
            let grace = match path.file_name().unwrap_or_default().to_string_lossy() {
                name if name.ends_with(".partial") => PARTIAL_GRACE,
                name if name.starts_with("sha256-") => BLOB_GRACE,
                // Its writer was killed, or it would hold the lock.
                name if name.starts_with('.') => Duration::ZERO,
                _ => continue,
            };
            let age = path
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if released.contains(&path) || age.is_some_and(|age| age >= grace) {
                let _ = std::fs::remove_file(path);
            }
        }
    }

    pub fn delete(&self, name: &Name) -> Result<(), StoreError> {
        let (shelf, stored) = self.locate(name).ok_or_else(|| StoreError::Absent(name.to_string()))?;
        if shelf.root != self.own.root {
            return Err(StoreError::ReadOnly { name: stored.to_string(), root: shelf.root.clone() });
        }
        let path = shelf.manifest_path(&stored);
        self.changing(name, || std::fs::remove_file(&path).map_err(disk(&path)))
    }

    pub fn copy(&self, source: &Name, destination: &Name) -> Result<(), StoreError> {
        self.changing(destination, || {
            let (shelf, stored) =
                self.locate(source).ok_or_else(|| StoreError::Absent(source.to_string()))?;
            let (manifest, bytes) = shelf.manifest(&stored)?;
            manifest.blobs().try_for_each(|layer| self.adopt(&layer.digest).map(drop))?;
            self.put_manifest(destination, &bytes)
        })
    }

    /// Stores what `body` holds, if it has this digest.
    pub fn receive(&self, digest: &Digest, body: impl Read) -> Result<(), StoreError> {
        let (lock, path) = self.lock_file()?;
        lock.lock_shared().map_err(disk(&path))?;
        self.put_checked(digest, body)
    }

    fn put_checked(&self, digest: &Digest, body: impl Read) -> Result<(), StoreError> {
        let path = self.own.blob(digest);
        let mut file = temporary(&path)?;
        let mut is_the_disks = false;
        let found =
            Digest::of_stream(body, |bytes| file.write_all(bytes).inspect_err(|_| is_the_disks = true));
        let cut_short = |cause| StoreError::Invalid(format!("the blob did not arrive whole: {cause}"));
        let found =
            found.map_err(|cause| if is_the_disks { disk(&path)(cause) } else { cut_short(cause) })?;
        if found != *digest {
            let [expected, found] = [digest.clone(), found].map(String::from);
            return Err(StoreError::Invalid(format!(
                "digest mismatch, expected {expected:?}, got {found:?}"
            )));
        }
        persist(file, &path)
    }

    /// Makes sure that a blob is in Keel's own store, so that it outlives Ollama's. Gives its size.
    pub(super) fn adopt(&self, digest: &Digest) -> Result<u64, StoreError> {
        let path = self.own.blob(digest);
        if !path.is_file() {
            let found = self.shelves().map(|shelf| shelf.blob(digest)).find(|path| path.is_file());
            let absent = || format!("the blob sha256:{} is not in the store; upload it first", digest.hex());
            let found = found.ok_or_else(|| StoreError::Invalid(absent()))?;
            create_parent(&path)?;
            if found.is_symlink() || std::fs::hard_link(&found, &path).is_err() {
                self.put_checked(digest, File::open(&found).map_err(disk(&found))?)?;
            }
        }
        Ok(path.metadata().map_err(disk(&path))?.len())
    }

    pub(super) fn put(&self, kind: Kind, bytes: &[u8]) -> Result<Layer, StoreError> {
        let digest = Digest::of(bytes);
        replace(&self.own.blob(&digest), bytes)?;
        Ok(Layer::new(kind, digest, bytes.len() as u64))
    }

    pub(super) fn put_manifest(&self, name: &Name, bytes: &[u8]) -> Result<(), StoreError> {
        // The blobs' names must reach the disk before the manifest's does. Windows cannot open a folder.
        let _ = File::open(self.own.root.join("blobs")).and_then(|folder| folder.sync_all());
        replace(&self.own.manifest_path(self.own.spelling(name).as_ref().unwrap_or(name)), bytes)
    }

    /// The full diagnosis of stored blobs. What is mended, and what may make answers worse, is reported.
    pub(super) fn diagnose(
        &self,
        name: &Name,
        layers: &[Layer],
        config: &Config,
        report: Report<'_>,
    ) -> Result<ModelInfo, StoreError> {
        let template = Recipe::read(&self.own, layers)?.go_template(config)?;
        let mut inspection = Inspection::of(self.own.source(name, layers));
        if template.is_some() {
            inspection = inspection.ignoring_template();
        }
        let repairs =
            std::mem::take(&mut inspection.repairs).into_iter().map(|repair| format!("repaired: {repair}"));
        let warnings =
            std::mem::take(&mut inspection.warnings).into_iter().map(|warning| format!("warning: {warning}"));
        let info = inspection.accept()?;
        repairs.chain(warnings).try_for_each(|notice| report(Progress::status(notice)))?;
        Ok(info)
    }

    /// Names blobs that are already stored, if they make a model that runs.
    pub(super) fn publish(
        &self,
        name: &Name,
        layers: Vec<Layer>,
        config: Config,
        report: Report<'_>,
    ) -> Result<(), StoreError> {
        let config = config.describing(&self.diagnose(name, &layers, &config, report)?);
        report(Progress::status("writing manifest"))?;
        let config = self.put(Kind::Config, &to_json(&config))?;
        self.put_manifest(name, &to_json(&Manifest::new(config, layers)))
    }
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("strings, numbers and JSON serialise")
}

pub(super) fn create_parent(path: &Path) -> Result<&Path, StoreError> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map_err(disk(folder)).map(|()| folder)
}

/// A hidden file beside `path`. It is made by `File::create_new`, so that other users can read it as
/// far as the umask allows.
pub(super) fn temporary(path: &Path) -> Result<NamedTempFile, StoreError> {
    tempfile::Builder::new().make_in(create_parent(path)?, |path| File::create_new(path)).map_err(disk(path))
}

fn persist(file: NamedTempFile, path: &Path) -> Result<(), StoreError> {
    // `tempfile`'s own renaming fails on Windows for paths of over 260 characters.
    file.as_file().sync_all().and_then(|()| std::fs::rename(&file, path)).map_err(disk(path))
}

fn replace(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let mut file = temporary(path)?;
    file.write_all(bytes).map_err(disk(path))?;
    persist(file, path)
}
