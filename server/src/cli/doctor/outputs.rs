//! Keeps the report's files up to date while the run goes on, and prints it at the end, or when it is stopped.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use keel_engine::doctor::Report;

use super::arguments::Arguments;
use super::expectations::{Assessment, Expectations};
use super::{json, junit, text};
use crate::cli::signals::signals;
use crate::cli::{Failure, cannot, terminal};

/// The most that a file is behind the run.
const LAG: Duration = Duration::from_millis(250);

type Render = fn(&Assessment<'_>) -> String;

pub(super) struct Outputs(Arc<Mutex<State>>);

struct State {
    report: Report,
    is_saved: bool,
    is_printed: bool,
    expectations: Expectations,
    files: Vec<(PathBuf, File, Render)>,
    printed: Render,
}

impl Outputs {
    /// A file that cannot be written is found out now, before any test.
    pub(super) fn open(arguments: &Arguments) -> Result<Self, Failure> {
        let kinds = [
            (&arguments.json, json::text as Render, json::START),
            (&arguments.junit, junit::xml, junit::START),
        ];
        let asked =
            kinds.into_iter().filter_map(|(path, render, start)| Some((path.as_ref()?, render, start)));
        let (printed, saved): (Vec<_>, Vec<_>) = asked.partition(|(path, ..)| *path == "-");
        let printed = match printed[..] {
            [] if arguments.verbose => text::verbose,
            [] if arguments.chooses_cases() && arguments.stress.is_none() => text::tabled,
            [] => text::brief,
            [(_, render, _)] => render,
            _ => {
                return Err(Failure::Other(
                    "--json and --junit cannot both be printed; give one of them a file".into(),
                ));
            }
        };
        let mut taken = Vec::from_iter(&arguments.baseline);
        let mut files = Vec::new();
        for (path, render, start) in saved {
            let is_taken = path.is_file()
                && taken.iter().any(|other| same_file::is_same_file(path, other).unwrap_or(false));
            if is_taken || holds_other_data(path, start) {
                let why = if is_taken { "is given twice" } else { "exists and is not a report" };
                return Err(Failure::Other(format!("{} {why}; choose another name", path.display())));
            }
            taken.push(path);
            let file = File::options().write(true).create(true).truncate(false).open(path);
            files.push((path.clone(), file.map_err(cannot(format!("write {}", path.display())))?, render));
        }
        let mut state = State {
            report: Report::default(),
            is_saved: false,
            is_printed: false,
            expectations: Expectations::default(),
            files,
            printed,
        };
        state.save(false)?;
        let outputs = Self(Arc::new(Mutex::new(state)));
        Self(Arc::clone(&outputs.0)).watch().map_err(cannot("watch for signals"))?;
        Ok(outputs)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn expect(&self, expectations: Expectations) {
        self.state().expectations = expectations;
    }

    /// Leaves the cause in the files, where an earlier run's pass would otherwise stand.
    pub(super) fn abandon(&self, failure: Failure) -> Failure {
        let mut state = self.state();
        state.report.failures.push(failure.to_string());
        // The first failure is the one to report.
        let _ = state.save(true);
        state.is_printed = true;
        failure
    }

    pub(super) fn update(&self, report: &Report) {
        let mut state = self.state();
        state.report.clone_from(report);
        state.is_saved = false;
    }

    pub(super) fn finish(&self, report: &Report) -> Result<(), Failure> {
        self.update(report);
        self.state().finish()
    }

    /// On a thread of its own, since a driver may hold the run up for as long as its timeout.
    fn watch(self) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut signals = runtime.block_on(async { signals() })?;
        let watching = move || {
            while runtime.block_on(async { tokio::time::timeout(LAG, signals.recv()).await }).is_err() {
                // If this fails, so does the last write, which reports it.
                let _ = self.state().save(false);
            }
            let mut state = self.state();
            if !state.is_printed {
                let _ = state.finish().map_err(|failure| writeln!(io::stderr(), "Error: {failure}"));
                std::process::exit(1);
            }
        };
        std::thread::Builder::new().spawn(watching).map(drop)
    }
}

impl State {
    /// A pipe or a device cannot be rewritten, and gets only the last.
    fn save(&mut self, is_last: bool) -> Result<(), Failure> {
        if (self.is_saved && !is_last) || self.is_printed {
            return Ok(());
        }
        self.is_saved = true;
        let assessment = self.expectations.assess(&self.report);
        for (path, file, render) in &mut self.files {
            let text = render(&assessment);
            let written = match file.metadata().is_ok_and(|metadata| metadata.is_file()) {
                true => file
                    .rewind()
                    .and_then(|()| file.write_all(text.as_bytes()))
                    .and_then(|()| file.set_len(text.len() as u64)),
                false if is_last => file.write_all(text.as_bytes()),
                false => Ok(()),
            };
            written.map_err(cannot(format!("write {}", path.display())))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Failure> {
        let saved = self.save(true);
        self.is_printed = true;
        let assessment = self.expectations.assess(&self.report);
        let printed = terminal::print(&(self.printed)(&assessment));
        // A reader that has seen enough must not turn a failure into a pass.
        saved.and(assessment.failure().map_or(printed, |failure| Err(Failure::Other(failure))))
    }
}

fn holds_other_data(path: &Path, start: &str) -> bool {
    let mut found = Vec::new();
    let read = || File::open(path)?.take(256).read_to_end(&mut found);
    path.is_file()
        && { read }().is_ok_and(|length| length > 0)
        && !encoding_rs::UTF_8.decode(&found).0.replace('\r', "").starts_with(start)
}
