//! Changes Keel's own store.
//!
//! Every writer holds the file `lock` shared, and blobs are removed only by a process that holds it
//! alone. So no blob goes between being found present and being named in a manifest.

use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use keel_engine::{Inspection, ModelInfo};
use tempfile::NamedTempFile;

use super::json::to_json;
use super::manifest::{Kind, Layer, Manifest};
use super::partial::{self, UPLOAD_PREFIX};
use super::privacy::{self, Readers};
use super::room::Room;
use super::{Config, Digest, Name, Progress, Recipe, Report, Store, StoreError, disk};

impl Store {
    pub(super) fn lock_file(&self) -> Result<(File, PathBuf), StoreError> {
        let path = self.own.root.join("lock");
        create_parent(&path)?;
        let file = File::options().read(true).append(true).create(true).open(&path).map_err(disk(&path))?;
        Ok((file, path))
    }

    /// No blob is removed while `change` runs.
    pub(super) fn changing<T>(
        &self,
        change: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.tidy();
        let (lock, path) = self.lock_file()?;
        lock.lock_shared().map_err(disk(&path))?;
        self.close_conversations();
        let outcome = change();
        drop(lock);
        outcome.inspect_err(|_| self.tidy())
    }

    /// Tells of what was kept, if that replaces a model.
    pub fn copy(&self, source: &Name, destination: &Name) -> Result<Option<Progress>, StoreError> {
        self.changing(|| {
            let (shelf, stored) =
                self.locate(source).ok_or_else(|| StoreError::Absent(source.to_string()))?;
            let (manifest, bytes) = shelf.manifest(&stored)?;
            for layer in manifest.blobs() {
                shelf.layer(&stored, layer).verify_if_changed()?;
                self.adopt(&layer.digest)?;
            }
            self.put_manifest(destination, &manifest, &bytes)
        })
    }

    /// Stores what `body` holds, if it has this digest.
    pub fn receive(&self, digest: &Digest, body: impl Read) -> Result<(), StoreError> {
        self.changing(|| self.put_checked(digest, body))
    }

    fn put_checked(&self, digest: &Digest, body: impl Read) -> Result<(), StoreError> {
        let path = self.own.blob(digest);
        let folder = create_parent(&path)?;
        let upload = tempfile::Builder::new().prefix(UPLOAD_PREFIX).make_in(folder, partial::lock);
        let mut file = upload.map_err(disk(&path))?;
        let mut room = Room::new(folder);
        let mut unwritten = None;
        let found = Digest::of_stream(body, |bytes| {
            unwritten =
                room.take(bytes.len()).and_then(|()| file.write_all(bytes).map_err(disk(&path))).err();
            if unwritten.is_some() { Err(ErrorKind::Other.into()) } else { Ok(()) }
        });
        let cut_short = |cause| StoreError::Invalid(format!("the blob did not arrive whole: {cause}"));
        let found = found.map_err(|cause| unwritten.unwrap_or_else(|| cut_short(cause)))?;
        if found != *digest {
            let [expected, found] = [digest.clone(), found].map(String::from);
            return Err(StoreError::Invalid(format!(
                "digest mismatch, expected {expected:?}, got {found:?}"
            )));
        }
        persist(&file, &path)?;
        self.own.unnamed(digest).vouch(file.as_file());
        Ok(())
    }

    /// Makes sure that a blob is sound and in Keel's own store, so that it outlives Ollama's. Gives its size.
    pub(super) fn adopt(&self, digest: &Digest) -> Result<u64, StoreError> {
        let path = self.own.blob(digest);
        if !path.is_file() {
            let found = self.shelves().map(|shelf| shelf.unnamed(digest)).find(|blob| blob.path.is_file());
            let absent = || format!("the blob sha256:{} is not in the store; upload it first", digest.hex());
            let found = found.ok_or_else(|| StoreError::Invalid(absent()))?;
            found.verify_if_changed()?;
            // The link has moved the times of both names.
            self.link_or_copy(&found.path, digest)?.inspect(|original| found.vouch(original));
        }
        self.own.unnamed(digest).verify_if_changed()?;
        Ok(path.metadata().map_err(disk(&path))?.len())
    }

    /// Stores a file that is known to have this digest. Gives the file, if the blob is only another name for it.
    pub(super) fn link_or_copy(&self, source: &Path, digest: &Digest) -> Result<Option<File>, StoreError> {
        let path = self.own.blob(digest);
        let original = File::open(source).map_err(disk(source))?;
        create_parent(&path)?;
        if source.is_symlink() || std::fs::hard_link(source, &path).is_err() {
            return self.put_checked(digest, original).map(|()| None);
        }
        self.own.unnamed(digest).vouch(&original);
        Ok(Some(original))
    }

    /// A blob that is already there gains no readers, and only a conversation loses any.
    pub(super) fn put(&self, kind: Kind, bytes: &[u8], readers: Readers) -> Result<Layer, StoreError> {
        let digest = Digest::of(bytes);
        let path = self.own.blob(&digest);
        if !std::fs::read(&path).is_ok_and(|stored| stored == bytes) {
            replace(&path, bytes, readers)?;
        } else if (kind, readers) == (Kind::Messages, Readers::Trusted) {
            privacy::restrict(&path).map_err(disk(&path))?;
        }
        Ok(Layer::new(kind, digest, bytes.len() as u64))
    }

    /// Tells of what was kept, if that replaces a model.
    pub(super) fn put_manifest(
        &self,
        name: &Name,
        manifest: &Manifest,
        bytes: &[u8],
    ) -> Result<Option<Progress>, StoreError> {
        // The blobs' names must reach the disk before the manifest's does. Windows cannot open a folder.
        let _ = File::open(self.own.blobs()).and_then(|folder| folder.sync_all());
        let name = self.own.spelling(name).unwrap_or(name.clone());
        let kept = self.keep_earlier(&name, manifest)?;
        replace(&self.own.manifest_path(&name), bytes, Readers::Anyone)?;
        Ok(kept.map(|name| Progress::kept(&name.to_string())))
    }

    /// Sets the model of this name aside, if it has weights or messages that neither `newer` nor any other model has.
    fn keep_earlier(&self, name: &Name, newer: &Manifest) -> Result<Option<Name>, StoreError> {
        let Ok((earlier, bytes)) = self.own.manifest(name) else { return Ok(None) };
        let others = self.own.names().0.into_iter().filter(|other| other != name);
        let others: Vec<_> =
            others.filter_map(|other| self.own.manifest(&other).ok()).map(|read| read.0).collect();
        let named: HashSet<_> =
            others.iter().chain([newer]).flat_map(Manifest::blobs).map(|layer| &layer.digest).collect();
        let mut weights = earlier
            .layers
            .iter()
            .filter(|layer| layer.holds_weights() || layer.is(Kind::Adapter) || layer.is_of_draft());
        let messages = |manifest: &Manifest| {
            let layers = manifest.layers.iter().filter(|layer| layer.is(Kind::Messages));
            Recipe::read(&self.own, name, layers).map(|recipe| recipe.messages)
        };
        let keeps_messages =
            earlier.layers.iter().any(|layer| layer.is(Kind::Messages) && named.contains(&layer.digest))
                || messages(&earlier)
                    .is_ok_and(|said| messages(newer).unwrap_or_default().starts_with(&said));
        if keeps_messages && weights.all(|layer| named.contains(&layer.digest)) {
            return Ok(None);
        }
        let kept = name.ending_in(&format!("-replaced-{}", &Digest::of(&bytes).hex()[..8]));
        replace(&self.replaced.manifest_path(&kept), &bytes, Readers::Anyone).map(|()| Some(kept))
    }

    /// The full diagnosis of stored blobs. What is mended, and what limits the model, is reported.
    pub(super) fn diagnose(
        &self,
        name: &Name,
        layers: &[Layer],
        config: &Config,
        report: Report<'_>,
    ) -> Result<ModelInfo, StoreError> {
        let template = Recipe::read(&self.own, name, layers)?.chat_format(config)?;
        let mut inspection = Inspection::of(self.own.source(name, layers));
        if template.is_some() {
            inspection = keel_engine::tools::ignoring_template(inspection);
        }
        let repairs =
            std::mem::take(&mut inspection.repairs).into_iter().map(|repair| format!("repaired: {repair}"));
        let warnings =
            std::mem::take(&mut inspection.warnings).into_iter().map(|warning| format!("warning: {warning}"));
        let info = keel_engine::tools::accept(inspection)?;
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
        let config = self.put(Kind::Config, &to_json(&config), Readers::Anyone)?;
        let manifest = Manifest::new(config, layers);
        self.put_manifest(name, &manifest, &to_json(&manifest))?.map_or(Ok(()), report)
    }
}

pub(super) fn create_parent(path: &Path) -> Result<&Path, StoreError> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map_err(disk(folder)).map(|()| folder)
}

/// A hidden file beside `path`.
pub(super) fn temporary(path: &Path, readers: Readers) -> Result<NamedTempFile, StoreError> {
    tempfile::Builder::new()
        .make_in(create_parent(path)?, |path| privacy::create(path, readers))
        .map_err(disk(path))
}

fn persist(file: &NamedTempFile, path: &Path) -> Result<(), StoreError> {
    // `tempfile`'s own renaming fails on Windows for paths of over 260 characters.
    file.as_file().sync_all().and_then(|()| std::fs::rename(file, path)).map_err(disk(path))
}

fn replace(path: &Path, bytes: &[u8], readers: Readers) -> Result<(), StoreError> {
    let mut file = temporary(path, readers)?;
    file.write_all(bytes).map_err(disk(path))?;
    persist(&file, path)
}
