//! Everything that is wrong with a model's files, found in one pass and without a device.

use std::path::PathBuf;

use serde::Serialize;

use super::prompt::Prompter;
use super::{DraftInfo, ModelInfo, Opened, draft};
use crate::arch::{self, Network, Task};
use crate::chat::ChatTemplate;
use crate::error::{Echo, Error, Problem, ProblemKind, Result};
use crate::format::{Checkpoint, Location, Notices, Source, Watch, non_finite};
use crate::tokenizer::Vocabulary;

/// What a model is, and whether it will run.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    #[serde(skip)]
    path: PathBuf,
    /// The architecture that the files name, if they could be read that far.
    pub architecture: Option<String>,
    /// The rest of what the model is, if its settings, tensors and tokenizer are sound.
    pub info: Option<ModelInfo>,
    /// What drafts its tokens, if anything can.
    pub draft: Option<DraftInfo>,
    /// What keeps it from running.
    pub problems: Vec<Problem>,
    /// What does not, but limits what it can be asked.
    pub warnings: Vec<Problem>,
    /// What its files lack or have wrong, and is mended whenever they are loaded.
    pub repairs: Vec<String>,
}

impl Inspection {
    /// Checks all that loading does, and also reads every weight and tries the chat template.
    pub fn of(source: impl Into<Source>) -> Self {
        let location = source.into().0;
        Watch::during(&location, |_| Ok(Self::open(&location).0)).unwrap_or_else(|error| {
            let problems = match error {
                Error::Model { problems, .. } => problems,
                _ => {
                    let cause = "its files were changed while they were read";
                    vec![Problem::new(ProblemKind::Unreadable, cause, "try again when they are whole")]
                }
            };
            Self { path: location.path().into(), problems, ..Self::default() }
        })
    }

    /// Drops the chat template's problems, for a model that will be given another.
    pub(crate) fn ignoring_template(mut self) -> Self {
        for list in [&mut self.problems, &mut self.warnings] {
            list.retain(|problem| problem.kind != ProblemKind::Template);
        }
        self
    }

    /// Logs the repairs and warnings of a model that will run, or gives every problem of one that will not.
    pub(crate) fn accept(self) -> Result<ModelInfo> {
        match self.info {
            Some(info) if self.problems.is_empty() => {
                Notices { repairs: self.repairs, warnings: self.warnings }.announce();
                Ok(info)
            }
            _ => Err(Error::Model { path: self.path, problems: self.problems }),
        }
    }

    fn open(location: &Location) -> (Self, Option<Opened>) {
        let mut inspection = Self { path: location.path().into(), ..Self::default() };
        let surveyed = Checkpoint::survey(location, &mut inspection.problems);
        let opened = match surveyed {
            Ok((checkpoint, is_listed)) => inspection.examine(checkpoint, is_listed),
            Err(problem) => {
                inspection.problems.push(problem);
                None
            }
        };
        let (draft, refusal) =
            opened.as_ref().map(|opened| draft::describe(location, opened)).unwrap_or_default();
        inspection.draft = draft;
        if let Some((Error::Model { path, problems }, (_, is_optional))) = refusal.zip(location.draft()) {
            let list = if is_optional { &mut inspection.warnings } else { &mut inspection.problems };
            list.extend(problems.into_iter().map(|problem| problem.in_file(&path.to_string_lossy())));
        }
        inspection.info = opened.as_ref().map(ModelInfo::of);
        (inspection, opened)
    }

    fn examine(&mut self, checkpoint: Checkpoint, is_listed: bool) -> Option<Opened> {
        self.architecture = Some(checkpoint.architecture.clone());
        // A file that is cut short or absent is one problem, not one for each tensor in it.
        let is_echo = |problem: &Problem| {
            problem.echo == Echo::OfTruncation || (!is_listed && problem.echo == Echo::OfAbsentFile)
        };
        let is_whole = self.problems.is_empty();
        let network = arch::build(&checkpoint).map_err(|problems| {
            self.problems.extend(problems.into_iter().filter(|problem| is_whole || !is_echo(problem)))
        });
        self.problems.extend(non_finite(&checkpoint.tensors).into_iter().chain(checkpoint.holes(&|_| true)));
        self.problems.extend(checkpoint.encoder_tensors().into_iter().flat_map(non_finite));

        let unbuilt = Problem::damaged("its text half cannot run");
        let vision = network.as_ref().map_or(Err(&unbuilt), |network| network.vision.as_ref());
        let prompter = Prompter::new(&checkpoint, vision).map_err(|problem| self.problems.push(problem)).ok();
        let notices = prompter.as_ref().map(|prompter| checkpoint.notices.and(&prompter.notices));
        Notices { repairs: self.repairs, warnings: self.warnings } =
            notices.unwrap_or(checkpoint.notices.clone());

        match Vocabulary::template_in(&checkpoint) {
            Some(template) => self.problems.extend(try_template(&template)),
            None if network.as_ref().is_ok_and(|network| network.settings.task == Task::Generate) => {
                self.warnings.push(Problem::new(
                    ProblemKind::Template,
                    "there is no chat template, so messages are continued as plain text",
                    "if the model was taught to chat, give it a TEMPLATE or a RENDERER in a Modelfile",
                ))
            }
            None => {}
        }
        Some(Opened { checkpoint, network: network.ok()?, prompter: prompter? })
    }
}

fn try_template(source: &str) -> Option<Problem> {
    let error = ChatTemplate::try_out(source).err()?;
    let remedy = "mend the template, or replace it with a TEMPLATE in a Modelfile";
    Some(Problem::new(ProblemKind::Template, error.to_string(), remedy))
}

/// A model that is fit to be written out, with what was mended in reading it.
pub(crate) fn checked(location: &Location) -> Result<(Checkpoint, Network, Vec<String>)> {
    let (Inspection { path, mut problems, mut warnings, repairs, .. }, opened) = Inspection::open(location);
    warnings.extend(problems.extract_if(.., |problem| problem.kind == ProblemKind::Template));
    match opened {
        Some(Opened { checkpoint, network, .. }) if problems.is_empty() => {
            warnings.iter().for_each(|warning| log::warn!("{warning}"));
            if network.vision.is_ok() {
                log::warn!(
                    "the image encoder is left out, so the new file sees only with a projector (mmproj) beside it"
                );
            }
            Ok((checkpoint, network, repairs))
        }
        _ => Err(Error::Model { path, problems }),
    }
}
