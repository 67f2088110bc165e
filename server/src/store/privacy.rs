//! Who may read a stored conversation. All else in the store follows the umask, so that it can be shared.
//!
//! On Windows a file has the rights of its folder, and a user's own folder is private.

use std::fs::File;
use std::io;
use std::path::Path;

use super::Store;
use super::manifest::Kind;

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
        if self.own.root.join(CLOSED).exists() {
            return;
        }
        for (manifest, _) in self.own.names().0.iter().filter_map(|name| self.own.manifest(name).ok()) {
            for layer in manifest.layers.iter().filter(|layer| layer.is(Kind::Messages)) {
                let _ = restrict(&self.own.blob(&layer.digest));
            }
        }
        self.mark_conversations_closed();
    }

    pub(super) fn mark_conversations_closed(&self) {
        // The store may be absent, or read-only.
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
/// a group of its own.
#[cfg(unix)]
fn restrict(path: &Path) -> io::Result<()> {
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
    let _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode));
    Ok(())
}

#[cfg(not(unix))]
fn restrict(_: &Path) -> io::Result<()> {
    Ok(())
}
