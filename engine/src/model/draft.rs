//! Finds what is to draft for a model: the draft model that its source names, or else its own head.

use std::sync::Arc;

use serde::Serialize;

use super::info::ModelInfo;
use super::opened::Opened;
use super::options::LoadOptions;
use crate::arch::{self, Role, Task};
use crate::device::Job;
use crate::error::{Error, Problem, ProblemKind, Result, quoted};
use crate::format::{Location, Watch};
use crate::tokenizer::Tokenizer;

/// What drafts a model's tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum DraftInfo {
    /// Its own multi-token-prediction head.
    Head,
    /// A draft model.
    Model(ModelInfo),
}

/// What would draft for the `model`, and why its draft model would not.
pub(super) fn describe(location: &Location, model: &Opened) -> (Option<DraftInfo>, Option<Error>) {
    let read = |(draft, _)| with_checked(draft, model, |opened, _| Ok(ModelInfo::of(&opened)));
    match location.draft().map(read).transpose() {
        Ok(Some(info)) => (Some(DraftInfo::Model(info)), None),
        other => {
            let runs = has_head(model) && arch::build_as(&model.checkpoint, Role::Head).is_ok();
            (runs.then_some(DraftInfo::Head), other.err())
        }
    }
}

fn has_head(model: &Opened) -> bool {
    model.network.has_draft_head && model.network.settings.task == Task::Generate
}

/// The job of the `model`'s drafter. With a head, the model's own graph is replaced by one that feeds it.
pub(super) fn job_for(
    location: &Location,
    model: &mut Opened,
    watch: &Arc<Watch>,
    options: &LoadOptions,
) -> Result<Option<Job>> {
    if options.skips_drafts {
        return Ok(None);
    }
    // The user's count of layers is the model's, though with none no driver is to be loaded at all.
    let options =
        LoadOptions { gpu_layers: options.gpu_layers.filter(|layers| *layers == 0), ..options.clone() };
    if let Some((draft, is_optional)) = location.draft() {
        let job = with_checked(draft, model, |Opened { checkpoint, network, .. }, watch| {
            watch.keep_history();
            options.job(draft.clone(), Arc::clone(watch), &checkpoint, network)
        });
        match job {
            Err(error) if is_optional => log::warn!("the model runs without its draft: {error}"),
            job => return job.map(Some),
        }
    }
    if !has_head(model) {
        return Ok(None);
    }
    let build = |role| arch::build_as(&model.checkpoint, role);
    match build(Role::Head).and_then(|head| Ok((head, build(Role::ModelWithHead)?))) {
        Ok((head, network)) => {
            model.network = network;
            options.job(location.clone(), Arc::clone(watch), &model.checkpoint, head).map(Some)
        }
        Err(problems) => {
            problems
                .first()
                .inspect(|problem| log::warn!("the model runs without its draft head: {problem}"));
            Ok(None)
        }
    }
}

/// Checks that the draft model of these files, if they have one, can draft for them.
pub(crate) fn check(location: &Location) -> Result<()> {
    let Some((draft, _)) = location.draft() else { return Ok(()) };
    Opened::with(location, |model, _| with_checked(draft, &model, |_, _| Ok(())))
}

/// Opens the `draft` for `read`, if it can draft for the `model`.
pub(super) fn with_checked<T>(
    draft: &Location,
    model: &Opened,
    read: impl FnOnce(Opened, &Arc<Watch>) -> Result<T>,
) -> Result<T> {
    Opened::with(draft, |opened, watch| {
        let cause = match [&opened, model].map(|one| one.network.settings.task) {
            [Task::Generate, Task::Generate] => {
                difference(&opened.prompter.tokenizer, &model.prompter.tokenizer)
            }
            _ => Some("both it and the model must write text".into()),
        };
        let Some(cause) = cause else { return read(opened, watch) };
        let remedy = "choose a smaller model of the same family, or leave the draft out";
        let problem =
            Problem::new(ProblemKind::Unsupported, format!("it cannot draft for the model: {cause}"), remedy);
        Err(Error::Model { path: draft.path().into(), problems: vec![problem] })
    })
}

/// The models of one family differ in their control tokens and their padding, which costs only a few misses.
fn difference(draft: &Tokenizer, model: &Tokenizer) -> Option<String> {
    let counts = [draft, model].map(Tokenizer::count);
    let shared = counts[0].min(counts[1]);
    if counts[0].abs_diff(counts[1]) > shared / 16 {
        return Some(format!("its vocabulary has {} tokens, and the model's {}", counts[0], counts[1]));
    }
    let is_text =
        |tokenizer: &Tokenizer, id: u32| !tokenizer.is_control(id) && !tokenizer.piece(id).is_empty();
    let id = (0..shared as u32)
        .find(|&id| is_text(draft, id) && is_text(model, id) && draft.piece(id) != model.piece(id))?;
    let [own, other] = [draft, model].map(|tokenizer| quoted(&String::from_utf8_lossy(tokenizer.piece(id))));
    Some(format!("its vocabulary has {own} as token {id}, and the model's has {other}"))
}
