//! Keel's part of a report. Each piece runs in a process of its own, which prints its records.

use std::path::{Path, PathBuf};

use keel_engine::tools::{self, Fixture, Shape};
use keel_engine::{LoadOptions, Model, doctor};
use serde::{Deserialize, Serialize};

use super::record::{Checked, Measure, Program, Record, Timed};
use crate::cli::speeds::{Sizes, Speed, Stopwatch};
use crate::cli::{Failure, terminal};
use crate::settings;

/// Room for any fixture. It also keeps the probe's timings small, which a check of answers has no use for.
const FIXTURE_BYTES: u64 = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    Adapters,
    Doctor,
    /// The verdicts go to a `cache` of their own.
    Fixtures {
        rung: String,
        folder: PathBuf,
        cache: PathBuf,
    },
    Write(ModelFile),
    /// At depth if `sizes` has one, and else all the other speeds.
    Speeds(ModelFile, Sizes),
    Profile(ModelFile, usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ModelFile {
    /// The model's shape, or its file's name.
    pub name: String,
    pub path: PathBuf,
}

impl Work {
    pub(super) fn run(self, device: Option<String>) -> Result<(), Failure> {
        let mut options = LoadOptions::default();
        options.device = settings::device_options(device)?;
        match self {
            Self::Adapters => emit(&Record::Adapters(doctor::list(&options.device)?)),
            Self::Doctor => {
                let report = doctor::examine(&options.device, false, |_, kernel| {
                    drop(emit(&Record::Kernel(kernel.clone())))
                })?;
                emit(&Record::Doctor(report))
            }
            Self::Fixtures { rung, folder, cache } => check_fixtures(&rung, &folder, cache, options),
            Self::Write(file) => Ok(file.name.parse::<Shape>()?.write(&file.path, true, || false)?),
            Self::Speeds(file, sizes) => time(&file, sizes, options),
            Self::Profile(file, context) => {
                options.context = Some(context + 1);
                emit(&Record::Profile {
                    profile: tools::profile(file.path.into(), &options)?,
                    model: file.name,
                    context,
                })
            }
        }
    }
}

fn emit(record: &Record) -> Result<(), Failure> {
    terminal::print(&format!("{}\n", serde_json::json!(record)))
}

fn check_fixtures(
    rung: &str,
    folder: &Path,
    cache: PathBuf,
    mut options: LoadOptions,
) -> Result<(), Failure> {
    let tolerance = tools::hold_to_rung(rung, &mut options.device);
    options.device.cache = Some(cache);
    options.device.memory = Some(FIXTURE_BYTES);
    let fixtures = Fixture::all_in(folder)?;
    let total = fixtures.len();
    for fixture in fixtures {
        let model = Model::load_with(fixture.source.clone(), &options);
        let difference = model.clone().and_then(|model| fixture.difference(&model));
        let status = model.map(|model| model.device()).unwrap_or_default();
        let dropped = status.dropped_kernels.into_iter();
        let problems =
            dropped.chain(status.last_fault).chain(difference.as_ref().err().map(ToString::to_string));
        emit(&Record::Fixture(Checked {
            rung: rung.into(),
            total,
            limit: fixture.limit(tolerance),
            model: fixture.name,
            used_the_rung: rung == "core" || status.capabilities.iter().any(|used| used == rung),
            problems: problems.collect(),
            difference: difference.ok(),
        }))?;
    }
    Ok(())
}

fn time(file: &ModelFile, sizes: Sizes, options: LoadOptions) -> Result<(), Failure> {
    let stopwatch = Stopwatch::load(file.path.clone().into(), options, sizes)?;
    let loaded = stopwatch.model.device();
    if sizes.depth.is_none() {
        let notes = [format!("loaded in {:.1} s on {loaded}", stopwatch.load_seconds)]
            .into_iter()
            .chain(loaded.fallbacks.clone());
        notes.map(|note| Record::Note(format!("{}: {note}", file.name))).try_for_each(|note| emit(&note))?;
    }
    let record = |measure, Speed { tokens_per_second, runs, .. }| {
        let status = stopwatch.model.device();
        let model = file.name.clone();
        let method = status.kernels.join(", ");
        emit(&Record::Speed(Timed {
            model,
            program: Program::Keel,
            measure,
            tokens_per_second,
            runs,
            method,
        }))
    };
    if let Some(depth) = sizes.depth {
        return record(Measure::Depth, stopwatch.at_depth(depth)?.decode);
    }
    record(Measure::Decode, stopwatch.decode()?)?;
    record(Measure::Prefill, stopwatch.prefill()?)?;
    sizes.streams.map_or(Ok(()), |streams| record(Measure::Streams, stopwatch.streams(streams)?))
}
