//! `keel doctor`

mod arguments;
mod baseline;
mod expectations;
mod json;
mod junit;
mod known;
mod outputs;
mod saved;
mod text;

pub(super) use arguments::Arguments;
use baseline::Baseline;
use expectations::Expectations;
use indicatif::{ProgressBar, ProgressStyle};
use keel_engine::LoadOptions;
use keel_engine::doctor::{AdapterReport, KernelReport, Outcome, Report};
use keel_engine::tools::{self, Cases, Doctor, Reproduction, Selection, Speeds};
use known::KnownFailures;
use outputs::Outputs;
pub(super) use text::describe_adapter;

use super::{Failure, resolve, terminal};
use crate::settings;
use crate::store::Depth;

/// How often a case that seems slower than its baseline is timed again.
const RETIMINGS: usize = 2;

pub(super) fn run(arguments: &Arguments) -> Result<(), Failure> {
    if arguments.list {
        return terminal::print(&(selection(arguments)?.0.cases()?.names().join("\n") + "\n"));
    }
    let outputs = Outputs::open(arguments)?;
    outputs.finish(&test(arguments, &outputs).map_err(|failure| outputs.abandon(failure))?)
}

fn selection(arguments: &Arguments) -> Result<(Selection, LoadOptions), Failure> {
    let options = settings::load_options(arguments.device.clone(), None)?;
    let model =
        arguments.model.as_deref().map(|model| resolve::source(model, Depth::Settings)).transpose()?;
    let selection = Selection {
        thorough: arguments.thorough,
        kernels: arguments.kernel.clone(),
        formats: arguments.format.clone(),
        shapes: arguments.shape.clone(),
        shard: arguments.shard,
        model: model.map(|source| (source, options.clone())),
    };
    Ok((selection, options))
}

fn test(arguments: &Arguments, outputs: &Outputs) -> Result<Report, Failure> {
    let (selection, options) = selection(arguments)?;
    let cases = selection.cases()?;
    let model = selection.model.map(|(source, _)| source);
    let reproduction = arguments.replay.as_deref().map(Reproduction::read).transpose()?;
    let expectations = Expectations {
        baseline: arguments.baseline.as_deref().map(Baseline::read).transpose()?,
        known: arguments.known_failures.as_deref().map(KnownFailures::read).transpose()?,
        has_every_adapter: options.device.list.is_none() && tools::variable("KEEL_DEVICE").is_none(),
    };
    outputs.expect(expectations.clone());

    let doctor = new_doctor(arguments, &options)?;
    if let Some(baseline) = &expectations.baseline {
        baseline.require_a_match(doctor.report())?;
    }
    let bar = progress_bar();
    let observer = &mut |report: &Report, result: Option<(&AdapterReport, &KernelReport)>| {
        show_progress(&bar, arguments, report, result);
        outputs.update(report);
    };
    let report = match (arguments.stress, reproduction, model.zip(arguments.prompt.as_deref())) {
        (Some(duration), ..) => doctor.stress(
            &cases,
            duration,
            arguments.seed.unwrap_or_else(|| fastrand::u32(..)).into(),
            observer,
        ),
        (_, Some(reproduction), _) => {
            doctor.replay(&reproduction, arguments.repeat.unwrap_or(1) as usize, observer)
        }
        (.., Some((source, prompt))) => doctor.find_divergence(source, &options, prompt, observer),
        _ => doctor.examine(&cases, arguments.speeds(), observer),
    };
    let report = report.map_err(Failure::from).and_then(|mut report| {
        if let Some(baseline) = &expectations.baseline {
            time_again(&mut report, baseline, &cases, arguments, &options)?;
        }
        Ok(report)
    });
    bar.finish_and_clear();
    report
}

fn new_doctor(arguments: &Arguments, options: &LoadOptions) -> Result<Doctor, Failure> {
    let reproductions = arguments.reproductions.clone().or_else(settings::reproductions);
    Ok(Doctor::new(&options.device, reproductions)?)
}

/// Another program may have had the device for a moment, which the spread of runs in a row does not show.
fn time_again(
    report: &mut Report,
    baseline: &Baseline,
    cases: &Cases,
    arguments: &Arguments,
    options: &LoadOptions,
) -> Result<(), Failure> {
    for adapter in &mut report.adapters {
        let mut options = options.clone();
        options.device.list = Some(adapter.number.to_string());
        for _ in 0..RETIMINGS {
            let slower: Vec<String> = baseline.slower(adapter).map(|(kernel, _)| kernel.name()).collect();
            if slower.is_empty() {
                break;
            }
            let again = new_doctor(arguments, &options)?.examine(
                &cases.among(&slower),
                Speeds::WithSpread,
                &mut |_, _| (),
            )?;
            for fresh in again.adapters.into_iter().flat_map(|adapter| adapter.kernels) {
                let is_outdone = |kernel: &&mut KernelReport| {
                    kernel.name() == fresh.name()
                        && (fresh.speed > kernel.speed || fresh.outcome.is_failure())
                };
                if let Some(kernel) = adapter.kernels.iter_mut().find(is_outdone) {
                    let is_chosen = kernel.is_chosen;
                    *kernel = fresh;
                    kernel.is_chosen = is_chosen;
                }
            }
        }
    }
    Ok(())
}

fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{percent:>3}% {bar:30} {elapsed} {wide_msg}")
        .expect("the template is valid");
    ProgressBar::new(1).with_style(style)
}

fn show_progress(
    bar: &ProgressBar,
    arguments: &Arguments,
    report: &Report,
    result: Option<(&AdapterReport, &KernelReport)>,
) {
    let kernels = || report.adapters.iter().flat_map(|adapter| &adapter.kernels);
    let stress = report.adapters.first().and_then(|adapter| adapter.stress.as_ref());
    if let Some((duration, stress)) = arguments.stress.zip(stress) {
        bar.set_length(duration.as_millis() as u64);
        bar.set_position((1e3 * stress.total.until_seconds) as u64);
        bar.set_message(format!("{} problems, {} errors", stress.total.problems, stress.total.errors));
    } else if let Some((adapter, kernel)) = result {
        // A model's dispatches are not known ahead, so its bar never quite fills.
        bar.set_length(kernels().count() as u64 + u64::from(arguments.prompt.is_some()));
        bar.set_position(kernels().filter(|kernel| kernel.outcome != Outcome::NotRun).count() as u64);
        bar.set_message(terminal::harmless(&format!("{}: {}", adapter.id, kernel.name())));
    }
}
