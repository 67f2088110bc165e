//! Who may read a stored conversation. All else in the store follows the umask, so that it can be shared.
//!
//! On Windows a file has the rights of its folder, and a user's own folder is private.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;

use super::Store;
use super::manifest::{Kind, Manifest};

/// An empty file, in a store whose conversations have the readers that are meant.
const CLOSED: &str = "conversations-closed";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readers {
    Anyone,
    /// The owner, and those whom the folder was opened to on purpose.
    Trusted,
}

impl Store {
    /// Migrates a store whose conversations follow the umask. It does so once, so that they can be opened again.
    pub fn close_conversations(&self) {
        // The store may be absent, or read-only.
        if !self.own.root.join("lock").is_file() || self.own.root.join(CLOSED).exists() {
            return;
        }
        let models =
            self.own.names().0.into_iter().filter_map(|name| Some((self.own.manifest(&name).ok()?.0, name)));
        // `/save` always builds on another model, so the messages of one that was made from files are a Modelfile's.
        let (saved, others): (Vec<_>, Vec<_>) = models.partition(|(Manifest { layers, .. }, _)| {
            layers.iter().any(|layer| layer.is(Kind::Messages))
                && layers.iter().any(|layer| layer.parent().is_some())
        });
        let public: HashSet<_> =
            others.iter().flat_map(|(manifest, _)| manifest.blobs()).map(|layer| &layer.digest).collect();
        for (manifest, name) in &saved {
            let said =
                manifest.layers.iter().filter(|layer| layer.is(Kind::Messages) || layer.is(Kind::System));
            for path in
                said.filter(|layer| !public.contains(&layer.digest)).map(|layer| self.own.blob(&layer.digest))
            {
                if restrict(&path).is_ok_and(|has_changed| has_changed) {
                    log::info!(
                        "{} holds messages of {name}, and is now private; chmod shares it again",
                        path.display()
                    );
                }
            }
        }
        let _ = File::create_new(self.own.root.join(CLOSED));
    }
}

pub(super) fn create(path: &Path, readers: Readers) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    if readers == Readers::Trusted {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    let file = options.write(true).create_new(true).open(path)?;
    if readers == Readers::Trusted {
        restrict(path)?;
    }
    Ok(file)
}

/// A usual umask lets everyone read, which shows no purpose. A folder that all may write does, and so does one that has
/// a group of its own. Gives whether the file lost any readers.
#[cfg(unix)]
pub(super) fn restrict(path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    const SET_GROUP: u32 = 0o2000;
    let (file, folder) = (path.metadata()?, path.parent().unwrap_or(path).metadata()?);
    let has_group = folder.mode() & SET_GROUP != 0 || folder.gid() != file.gid();
    let mode = match folder.mode() & 0o002 {
        0 if has_group && chown(path, None, Some(folder.gid())).is_ok() => 0o640,
        0 => 0o600,
        _ => 0o644,
    };
    // A file system without modes, such as FAT, refuses a change.
    let is_set = std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).is_ok();
    Ok(is_set && file.mode() & 0o044 & !mode != 0)
}

#[cfg(not(unix))]
pub(super) fn restrict(_: &Path) -> io::Result<bool> {
    Ok(false)
}
