//! `keel report`: everything that Keel can learn about one GPU in a few minutes, as two files to send.

mod arguments;
mod child;
mod journal;
mod markdown;
mod peer;
mod plan;
mod record;
mod work;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

pub(super) use arguments::Report;
use arguments::STREAMS;
use indicatif::HumanBytes;
use journal::Journal;
use keel_engine::MemoryPlan;
use keel_engine::doctor::AdapterReport;
use peer::Peer;
use plan::{Action, Plan, Step};
use record::Record;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use work::Work;

use super::scratch::Scratch;
use super::speeds;
use super::{Failure, terminal};
use crate::settings;

impl Report {
    pub(super) fn run(self) -> Result<(), Failure> {
        if let Some(work) = self.work {
            return work.run(self.device);
        }
        let end = Instant::now() + self.minutes;
        speeds::catch_interrupts();
        let fixtures = self.find_fixtures()?;
        let bench = self.find_peer()?;
        self.model.iter().try_for_each(|model| keel_engine::ModelInfo::read(model).map(drop))?;
        let listing = list_adapters(self.device.as_deref(), end)?;
        let Some(adapter) = listing.adapters.first().cloned() else {
            let causes = listing.failures.iter().map(|failure| format!("; {failure}")).collect::<String>();
            return Err(Failure::Other(format!(
                "there is no GPU adapter to report on; install a graphics driver, and do not ask for the device `cpu`{causes}"
            )));
        };

        let now = jiff::Timestamp::now();
        let folder = self
            .output
            .clone()
            .unwrap_or_else(|| now.strftime("keel-report-%Y-%m-%d-%H%M%S").to_string().into());
        let mut journal = Journal::create(&folder)?;
        let scratch = Scratch::new()?;
        for record in [describe_machine(now), Record::Adapters(listing), self.describe_subject(&adapter)] {
            journal.add(&record)?;
        }
        let plan = Plan::new(&self, &adapter, fixtures.as_deref(), bench.is_some(), scratch.path());
        if plan.steps.is_empty() {
            return Err(Failure::Other(format!("there is nothing to do. {}", plan.omissions.join(". "))));
        }
        plan.omissions.into_iter().try_for_each(|note| journal.add(&Record::Note(note)))?;
        Runner { journal: &mut journal, adapter, bench, peer: None }.run(plan.steps, end)?;

        terminal::print(&format!("{}\n", folder.join("report.md").display()))?;
        match journal.records.iter().filter(|record| record.is_failure()).count() {
            0 => Ok(()),
            count => Err(Failure::Other(format!("{count} checks or steps failed; the report says which"))),
        }
    }

    fn find_fixtures(&self) -> Result<Option<PathBuf>, Failure> {
        let has_them = |folder: &PathBuf| folder.join("answers.json").is_file();
        match &self.fixtures {
            Some(folder) if !has_them(folder) => Err(Failure::Other(format!(
                "{} has no answers.json; give --fixtures a copy of tests/fixtures",
                folder.display()
            ))),
            given => Ok(given
                .clone()
                .into_iter()
                .chain(beside_program("fixtures"))
                .chain(["tests/fixtures".into()])
                .find(has_them)),
        }
    }

    fn find_peer(&self) -> Result<Option<PathBuf>, Failure> {
        if let Some(place) = &self.peer {
            let absent = || {
                Failure::Other(format!(
                    "there is no llama-bench at {}; give --peer the program or its folder",
                    place.display()
                ))
            };
            return peer::find_in(place).map(Some).ok_or_else(absent);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = beside_program("llama.cpp").into_iter().chain(std::env::split_paths(&path));
        Ok(folders
            .filter(|folder| folder.is_absolute() && folder.is_dir())
            .find_map(|folder| peer::find_in(&folder)))
    }

    fn describe_subject(&self, adapter: &AdapterReport) -> Record {
        let Self { prefill, decode, depth, runs, .. } = self;
        let kind = if adapter.is_software {
            "It runs on the CPU, so its speeds say nothing about a GPU's. "
        } else {
            ""
        };
        let method = format!(
            "{kind}Speeds are medians of {runs}: prefill of {prefill} tokens, and decode of {decode}, alone, after {depth}, \
             and in {STREAMS} streams."
        );
        Record::Subject {
            number: adapter.number,
            label: format!("{} on {}", adapter.name, adapter.backend),
            method,
        }
    }
}

fn beside_program(name: &str) -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.with_file_name(name))
}

fn describe_machine(now: jiff::Timestamp) -> Record {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::everything());
    let system = System::new_with_specifics(wanted).ok();
    let processor = system.as_ref().and_then(|system| Some(system.cpus().first()?.brand().to_string()));
    Record::Machine {
        keel: env!("CARGO_PKG_VERSION").into(),
        time: format!("{now:.0}"),
        system: format!(
            "{} {}",
            System::long_os_version().unwrap_or(std::env::consts::OS.into()),
            std::env::consts::ARCH
        ),
        processor: processor.unwrap_or_default(),
        threads: std::thread::available_parallelism().map_or(1, usize::from),
        memory: system.map_or(0, |system| system.total_memory()),
    }
}

/// Has a child do `work`, and hands on its records.
fn delegate(
    work: &Work,
    device: Option<&str>,
    deadline: Instant,
    add: &mut dyn FnMut(Record),
) -> Result<(), String> {
    let mut command = Command::new(std::env::current_exe().map_err(|cause| cause.to_string())?);
    let work = serde_json::to_string(work).map_err(|cause| cause.to_string())?;
    command.args(["report", "--work", &work]).args(device.map(|device| format!("--device={device}")));
    child::run(&mut command, deadline, |line| serde_json::from_str(line).into_iter().for_each(&mut *add))
}

fn list_adapters(device: Option<&str>, deadline: Instant) -> Result<keel_engine::doctor::Report, Failure> {
    let mut listing = None;
    let ended = delegate(&Work::Adapters, device, deadline, &mut |record| {
        if let Record::Adapters(report) = record {
            listing = Some(report);
        }
    });
    listing.ok_or_else(|| {
        Failure::Other(format!("the adapters cannot be listed: {}", ended.err().unwrap_or_default()))
    })
}

struct Runner<'a> {
    journal: &'a mut Journal,
    adapter: AdapterReport,
    bench: Option<PathBuf>,
    peer: Option<Peer>,
}

impl Runner<'_> {
    fn run(mut self, steps: Vec<Step>, end: Instant) -> Result<(), Failure> {
        for (index, step) in steps.iter().enumerate().take_while(|_| !speeds::is_interrupted()) {
            log::info!("{} of {}: {}", index + 1, steps.len(), step.title);
            if let Some(shortage) = self.shortage(&step.action) {
                self.journal.add(&Record::Note(format!("{} was left out: {shortage}", step.title)))?;
            } else {
                self.journal.add(&Record::Started(step.title.clone()))?;
                let started = Instant::now();
                let deadline =
                    started + plan::allowance(&steps[index..], end.saturating_duration_since(started));
                let failure = self.take(&step.action, deadline)?.err();
                failure.iter().for_each(|failure| log::warn!("{} failed: {failure}", step.title));
                let title = step.title.clone();
                let seconds = started.elapsed().as_secs_f64();
                self.journal.add(&Record::Step { title, seconds, failure })?;
            }
            // Two shapes at once would take twice the disk.
            step.frees.iter().for_each(|file| drop(std::fs::remove_file(file)));
        }
        Ok(())
    }

    /// What a step's model needs, if the adapter has less room. That is no fault of the card's.
    fn shortage(&self, action: &Action) -> Option<String> {
        let (file, context) = action.load()?;
        let room = self.adapter.room?;
        let options = settings::load_options(None, Some(context)).ok()?;
        let needed = MemoryPlan::of(&file.path, &options).ok()?.total();
        (needed > room)
            .then(|| format!("it needs {}, and there is room for {}", HumanBytes(needed), HumanBytes(room)))
    }

    /// The outer error ends the report, and the inner one only this step.
    fn take(&mut self, action: &Action, deadline: Instant) -> Result<Result<(), String>, Failure> {
        let mut written = Ok(());
        let mut add = |record: Record| {
            if written.is_ok() {
                written = self.journal.add(&record);
            }
        };
        let ended = match action {
            Action::Keel(work) => delegate(work, Some(&self.adapter.number.to_string()), deadline, &mut add),
            Action::Peer(file, sizes) => {
                let bench = self.bench.clone().unwrap_or_default();
                let is_new = self.peer.is_none();
                let peer = self.peer.take().map_or_else(|| Peer::on(&self.adapter, bench, deadline), Ok);
                let peer = peer.inspect(|peer| {
                    if is_new {
                        add(Record::Note(format!("llama.cpp runs on {}", peer.device)))
                    }
                });
                peer.and_then(|peer| self.peer.insert(peer).time(file, *sizes, deadline, &mut add))
            }
        };
        written.map(|()| ended)
    }
}
