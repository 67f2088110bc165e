//! Notices that a model's files have been written to, which changes the bytes under a memory map.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::history::History;
use super::truncation::Reading;
use super::{Location, Stamp};
use crate::error::{Error, Problem, ProblemKind, Result};

/// The files are held open, so one that is only removed, or replaced by a rename, still counts as sound.
pub(crate) struct Watch {
    location: Location,
    files: Vec<Watched>,
    reading: Arc<Reading>,
    history: OnceLock<Option<Mutex<History>>>,
}

struct Watched {
    path: PathBuf,
    file: File,
    opened_as: Stamp,
    latest: Mutex<Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    stamp: Stamp,
    /// The count of links, the mode and the owners.
    attributes: [u64; 4],
    is_at_its_path: bool,
    /// How many of the history's events on attributes this accounts for.
    events: u64,
}

impl Watch {
    /// Runs `read` on the files at `location`. Whatever it makes of files that change meanwhile is thrown away.
    pub(crate) fn during<T>(location: &Location, read: impl FnOnce(&Arc<Self>) -> Result<T>) -> Result<T> {
        let files = location.inputs().into_iter().filter_map(Watched::open).collect();
        let watch = Arc::new(Self {
            location: location.clone(),
            files,
            reading: Arc::default(),
            history: OnceLock::new(),
        });
        if location.stamps.as_ref().is_some_and(|expected| !Stamp::all_resemble(expected, &watch.stamps())) {
            return Err(Error::Changed { path: location.path().into() });
        }
        let outcome = watch.again(|| read(&watch));
        watch.check_paths().and(outcome)
    }

    /// Runs `read` on the maps that were made [`during`](Self::during) the first reading.
    pub(crate) fn again<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = self.reading.surviving(read);
        self.check()?;
        outcome.unwrap_or_else(|| {
            let cause = "a part of it could not be read";
            let problem = Problem::new(ProblemKind::Unreadable, cause, "check its disk, and copy it again");
            Err(Error::Model { path: self.location.path().into(), problems: vec![problem] })
        })
    }

    /// Has the system record what is done to the files. Ending that takes milliseconds, so brief readers do without.
    pub(crate) fn keep_history(&self) {
        self.history.get_or_init(|| History::begin(self.files.iter().map(|file| &file.file)).map(Mutex::new));
    }

    pub(crate) fn stamps(&self) -> Vec<Stamp> {
        self.files.iter().map(|file| file.opened_as).collect()
    }

    /// A write moves a file's times before its bytes. So whatever was computed before this passes came from the
    /// bytes that were opened.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(problem) = self.location.read_failure() {
            return Err(Error::Model { path: self.location.path().into(), problems: vec![problem] });
        }
        let history = self.history.get().and_then(Option::as_ref);
        let written = self.files.iter().enumerate().find(|(index, file)| file.is_written(history, *index));
        written.map_or(Ok(()), |(_, file)| Err(Error::Changed { path: file.path.clone() }))
    }

    /// Checks that the paths still lead to these files, for whoever has opened them again.
    pub(crate) fn check_paths(&self) -> Result<()> {
        if let Some(moved) = self.files.iter().find(|file| !is_at(&file.path, file.opened_as)) {
            return Err(Error::Changed { path: moved.path.clone() });
        }
        let is_new = |path: &PathBuf| {
            self.files.iter().all(|file| file.path != *path) && Watched::open(path.clone()).is_some()
        };
        self.location.inputs().into_iter().find(is_new).map_or(Ok(()), |path| Err(Error::Changed { path }))
    }
}

impl Watched {
    /// None for a file that cannot be read, which its reader will report.
    fn open(path: PathBuf) -> Option<Self> {
        // Opening a named pipe would block.
        let file = path.is_file().then(|| File::open(&path).ok())??;
        let metadata = file.metadata().ok()?;
        let stamp = Stamp::of(&metadata);
        let sighting = Sighting { stamp, attributes: attributes(&metadata), is_at_its_path: true, events: 0 };
        Some(Self { path, file, opened_as: stamp, latest: Mutex::new(sighting) })
    }

    /// This is file `index` of the history.
    fn is_written(&self, history: Option<&Mutex<History>>, index: usize) -> bool {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if self.file.metadata().is_ok_and(|metadata| Stamp::of(&metadata) == latest.stamp) {
            return false;
        }
        let mut history = history.map(|history| history.lock().unwrap_or_else(PoisonError::into_inner));
        // Events are counted before the file is looked at and writes after, so that none falls between the two.
        let events = history.as_mut().map_or(0, |history| history.attributes_beyond(index, latest.events));
        let Ok(metadata) = self.file.metadata() else { return true };
        let is_vouched_for =
            events > latest.events && history.is_some_and(|mut history| !history.may_be_written(index));

        let stamp = Stamp::of(&metadata);
        let now = Sighting {
            stamp,
            attributes: attributes(&metadata),
            is_at_its_path: is_at(&self.path, stamp),
            events,
        };
        // A `ctime` that moves with nothing to show for it is a write whose time was set back.
        let is_harmless = stamp.resembles(latest.stamp)
            && (is_vouched_for
                || now.attributes != latest.attributes
                || now.is_at_its_path != latest.is_at_its_path);
        if is_harmless {
            *latest = now;
        }
        !is_harmless
    }
}

fn is_at(path: &Path, stamp: Stamp) -> bool {
    Stamp::at(path).is_ok_and(|found| found.resembles(stamp))
}

#[cfg(unix)]
fn attributes(metadata: &Metadata) -> [u64; 4] {
    use std::os::unix::fs::MetadataExt;
    [metadata.nlink(), metadata.mode().into(), metadata.uid().into(), metadata.gid().into()]
}

/// These move no time of a stamp here.
#[cfg(not(unix))]
fn attributes(_: &Metadata) -> [u64; 4] {
    [0; 4]
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;
    use crate::format::{Bytes, Format, Source, pieces, truncation};

    fn watched(folder: &Path) -> (PathBuf, Arc<Watch>) {
        let path = folder.join("model.gguf");
        fs::write(&path, vec![1; 1 << 18]).unwrap();
        // Some kernels keep a file's times in ticks of 10 ms.
        std::thread::sleep(std::time::Duration::from_millis(30));
        let watch = Watch::during(&Source::from(&path).0, |watch| Ok(Arc::clone(watch))).unwrap();
        watch.keep_history();
        (path, watch)
    }

    #[test]
    fn a_write_is_noticed_even_if_its_time_is_set_back() {
        let folder = tempfile::tempdir().unwrap();
        let (path, watch) = watched(folder.path());
        let modified = path.metadata().unwrap().modified().unwrap();
        fs::write(&path, vec![2; 1 << 18]).unwrap();
        File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
        assert!(matches!(watch.check(), Err(Error::Changed { path: named }) if named == path));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_chmod_that_changes_nothing_is_no_write_and_hides_none() {
        let folder = tempfile::tempdir().unwrap();
        let (path, watch) = watched(folder.path());
        let before = path.metadata().unwrap();
        let chmod = || {
            std::thread::sleep(std::time::Duration::from_millis(30));
            fs::set_permissions(&path, before.permissions()).unwrap();
        };
        for _ in 0..2 {
            chmod();
            watch.check().unwrap();
        }
        fs::write(&path, vec![2; 1 << 18]).unwrap();
        let times = fs::FileTimes::new().set_accessed(before.accessed().unwrap());
        File::open(&path).unwrap().set_times(times.set_modified(before.modified().unwrap())).unwrap();
        chmod();
        assert!(matches!(watch.check(), Err(Error::Changed { .. })));
    }

    #[test]
    fn a_file_that_is_truncated_while_every_core_reads_it_gives_an_error() {
        use rayon::prelude::*;
        truncation::survive_truncation();
        let folder = tempfile::tempdir().unwrap();
        let (path, _) = watched(folder.path());
        let outcome = Watch::during(&Source::from(&path).0, |_| {
            let bytes = Bytes::map(&path).unwrap();
            File::create(&path).unwrap();
            Ok(pieces(Format::F32, &bytes).map(|values| values[0]).sum::<f32>())
        });
        assert!(matches!(outcome, Err(Error::Changed { .. })), "{outcome:?}");
    }

    #[test]
    fn links_modes_and_names_are_no_writes() {
        let folder = tempfile::tempdir().unwrap();
        let (path, watch) = watched(folder.path());
        let before = Source::from(&path).stamped();
        fs::hard_link(&path, folder.path().join("link")).unwrap();
        assert!(before.has_the_files_of(&Source::from(&path).stamped()));
        Watch::during(&before.0, |_| Ok(())).unwrap();
        watch.check().unwrap();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o400)).unwrap();
        watch.check().and(watch.check_paths()).unwrap();
        fs::rename(&path, folder.path().join("moved")).unwrap();
        fs::write(&path, vec![2; 1 << 18]).unwrap();
        watch.check().unwrap();
        assert!(matches!(watch.check_paths(), Err(Error::Changed { .. })));
    }

    #[test]
    fn a_file_that_is_truncated_under_its_reader_gives_an_error() {
        truncation::survive_truncation();
        let folder = tempfile::tempdir().unwrap();
        let (path, _) = watched(folder.path());
        let outcome = Watch::during(&Source::from(&path).0, |_| {
            let bytes = Bytes::map(&path).unwrap();
            File::create(&path).unwrap();
            Ok(bytes.iter().map(|byte| u64::from(*byte)).sum::<u64>())
        });
        assert!(matches!(outcome, Err(Error::Changed { .. })), "{outcome:?}");
    }
}
