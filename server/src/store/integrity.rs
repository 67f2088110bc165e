//! Checks the files that the engine reads of a stored model.

use std::sync::Weak;

use keel_engine::tools::{self, Halt};
use keel_engine::{Error, Problem, ProblemKind};

use super::blob::Blob;
use super::error::{Flaw, StoreError};

/// A model that is not stored has no digests, and passes.
#[derive(Clone, Debug, Default)]
pub struct Integrity {
    pub(super) model: String,
    /// The small files beside the weights, such as `config.json`.
    pub(super) settings: Vec<Blob>,
    pub(super) weights: Vec<Blob>,
}

/// Which files are hashed, besides those whose size or times have changed since they last were.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Changed,
    Settings,
    Everything,
}

impl Integrity {
    pub fn check(&self, depth: Depth) -> Result<(), Error> {
        let problems = self.problems(depth);
        if problems.is_empty() { Ok(()) } else { Err(tools::refusal(&self.model, problems)) }
    }

    pub fn problems(&self, depth: Depth) -> Vec<Problem> {
        let settings = self.settings.iter().map(|blob| (blob, Depth::Settings));
        let blobs = settings.chain(self.weights.iter().map(|blob| (blob, Depth::Everything)));
        let verify = |(blob, from): (&Blob, Depth)| {
            if depth >= from { blob.verify() } else { blob.verify_if_changed() }
        };
        blobs.map(verify).filter_map(Result::err).map(problem).collect()
    }

    /// Hashes the weights on another thread while `loaded` lives, since a failing disk changes no file's times.
    pub fn check_in_background(self, halt: Halt, loaded: Weak<()>) {
        if self.weights.is_empty() {
            return;
        }
        let check = move || {
            for blob in &self.weights {
                match blob.verify_gently(&|| loaded.strong_count() > 0) {
                    Err(error @ StoreError::Blob { flaw: Flaw::Mismatch, .. }) => {
                        return halt.trigger(tools::refusal(&self.model, vec![problem(error)]));
                    }
                    Err(error) => log::warn!("{} was not hashed: {error}", blob.role),
                    Ok(()) => {}
                }
            }
        };
        if let Err(cause) = std::thread::Builder::new().name("keel-hash".into()).spawn(check) {
            log::warn!("cannot start a thread to hash the weights: {cause}");
        }
    }
}

fn problem(error: StoreError) -> Problem {
    match error {
        StoreError::Blob { path, role, flaw, remedy } => {
            let kind = if flaw == Flaw::Missing { ProblemKind::Unreadable } else { ProblemKind::Damaged };
            tools::problem(kind, format!("{}, {role}, {flaw}", path.display()), remedy)
        }
        StoreError::Disk { path, cause } => {
            let remedy = "check its permissions and its disk".into();
            tools::problem(ProblemKind::Unreadable, format!("{}: {cause}", path.display()), remedy)
        }
        other => tools::problem(ProblemKind::Unreadable, other.to_string(), "get the model again".into()),
    }
}
