//! Finds the adapters to test, opens each in turn, and closes the report.

use std::path::PathBuf;

use keel_core::{Candidate, Fault};

use super::chart::{Chart, Observer};
use super::examiner::Examiner;
use super::report::{AdapterReport, Outcome, Report};
use super::subject::Subject;
use crate::device::{
    Call, Device, DeviceList, DeviceOptions, Link, Policy, Reply, Room, Target, Verdicts, open,
};
use crate::error::{Error, Result};
use crate::gpu::{AdapterInfo, Api};

/// The adapters of this machine, ready for one run of tests.
pub struct Doctor {
    pub(super) policy: Policy,
    link: Link,
    /// All of them, by their numbers.
    adapters: Vec<AdapterInfo>,
    /// One for each adapter of the report.
    targets: Vec<Target>,
    pub(super) report: Report,
    /// Why an item of the device list, or an API, gave no adapter.
    absences: Vec<String>,
    has_a_device: bool,
    reproductions: Option<PathBuf>,
}

impl Doctor {
    /// Lists the adapters that `options` names, or all of them. Each failure gets a folder in `reproductions`.
    #[cfg(not(target_family = "wasm"))]
    pub fn new(options: &DeviceOptions, reproductions: Option<PathBuf>) -> Result<Self> {
        Ok(pollster::block_on(Self::under(Policy::new(options)?, reproductions)))
    }

    pub(super) async fn under(policy: Policy, reproductions: Option<PathBuf>) -> Self {
        let mut link = Link::new(&policy);
        let (adapters, mut failures) =
            if policy.list.wants_adapters() { link.adapters().await } else { Default::default() };
        failures.extend(link.hiccups.drain(..).map(flaky));
        let list = if policy.list.is_auto() { DeviceList::parse("gpu,cpu") } else { policy.list.clone() };
        let (wanted, absences) = list.resolve(&adapters);
        let report = Report { failures, ..Report::default() };
        let (targets, has_a_device) = (Vec::new(), !wanted.is_empty());
        let mut doctor =
            Self { policy, link, adapters, targets, report, absences, has_a_device, reproductions };
        for number in 0..doctor.adapters.len() {
            if wanted.contains(&Device::Gpu(doctor.adapters[number].clone())) {
                doctor.admit(number).await;
            }
        }
        doctor
    }

    async fn admit(&mut self, number: usize) {
        let Self { policy, link, adapters, .. } = self;
        let adapter = &adapters[number];
        let memory = link.memory(adapter).await;
        let failures = Vec::from_iter(
            memory.as_ref().err().map(|fault| format!("asking for its memory failed: {fault}")),
        );
        let memory = memory.unwrap_or(None);
        let room = Room::of(adapter, memory.as_ref(), 0, policy.memory);
        let bytes = room.bytes((policy.host)());
        let capabilities = adapter.advertised - policy.disabled;
        self.targets.push(Target {
            adapter: adapter.clone(),
            capabilities,
            timeout: policy.timeout,
            room: bytes,
        });
        let report = AdapterReport::of(adapters, number);
        self.report.adapters.push(AdapterReport {
            room: memory.map(|_| bytes),
            shares_memory: room.shared > 0,
            failures,
            ..report
        });
    }

    /// The adapters, with no results yet.
    pub fn report(&self) -> &Report {
        &self.report
    }

    pub(super) fn with_a_device(self) -> Result<Self> {
        if self.has_a_device {
            Ok(self)
        } else {
            Err(Error::Device { causes: [self.report.failures, self.absences].concat() })
        }
    }

    pub(super) fn listing(mut self) -> Report {
        self.name_the_device();
        Report { is_finished: true, ..self.report }
    }

    pub(super) fn name_the_device(&mut self) {
        let works = |device: &Device| match device {
            Device::Cpu => true,
            Device::Gpu(adapter) => self
                .report
                .adapters
                .iter()
                .any(|report| self.adapters[report.number] == *adapter && report.is_usable),
        };
        let (devices, notes) = self.policy.list.resolve(&self.adapters);
        self.report.would_use = devices.into_iter().find(works).map(|device| device.label());
        self.report.notes.extend(notes);
    }

    /// For a test that one adapter is enough for. It is the best of those that were asked for.
    pub(super) fn keep_the_first(&mut self) {
        self.targets.truncate(1);
        self.report.adapters.truncate(1);
    }

    pub(super) async fn on_each_adapter(
        &mut self,
        observer: &mut Observer<'_>,
        mut test: impl AsyncFnMut(&mut Examiner<'_>) -> Result<(), Fault>,
    ) -> Result<()> {
        observer(&self.report, None);
        for (index, wanted) in self.targets.iter().enumerate() {
            let (target, refusal, stopped) = match open(&mut self.link, wanted.clone()).await {
                Ok((target, refusal)) => (target, refusal, None),
                Err(fault) => (wanted.clone(), None, Some(fault)),
            };
            let mut examiner = Examiner {
                subject: Subject {
                    link: &mut self.link,
                    target,
                    offered: wanted.capabilities,
                    refusal,
                    stopped,
                },
                chart: Chart {
                    report: &mut self.report,
                    index,
                    observer: &mut |report, result| observer(report, result),
                },
                policy: &self.policy,
                reproductions: self.reproductions.as_deref(),
            };
            test(&mut examiner)
                .await
                .map_err(|fault| Error::Invalid(format!("the test cannot be made: {fault}")))?;
            let stopped = examiner.subject.stopped;
            let adapter = &mut self.report.adapters[index];
            adapter.is_usable &= stopped.is_none();
            adapter.failures.extend(self.link.hiccups.drain(..).map(flaky));
            adapter.failures.extend(stopped.map(|fault| format!("it runs nothing: {fault}")));
            self.link.dismiss();
        }
        Ok(())
    }

    /// What passed a probe before would otherwise let models use a kernel that has now failed.
    pub(super) fn forget_passes_after_failures(&self) {
        for (adapter, target) in self.report.adapters.iter().zip(&self.targets) {
            if !adapter.failures.is_empty()
                || adapter.kernels.iter().any(|kernel| kernel.outcome.is_failure())
            {
                Verdicts::open(self.policy.cache.as_deref(), &target.adapter).forget_passes();
            }
        }
    }

    /// A run that tested nothing has failed, and so has one that was asked for an adapter that is not there.
    pub(super) async fn finish(mut self) -> Report {
        let mut explanations = Api::misspellings();
        let has_vulkan = self.adapters.iter().any(|adapter| adapter.api == Api::Vulkan);
        if self.policy.list.wants_adapters()
            && Api::allowed().contains(&Api::Vulkan)
            && !has_vulkan
            && let Ok(Reply::Reason(reason)) = self.link.call(Call::WhyNoVulkanAdapter).await
        {
            explanations.push(format!("Vulkan has no adapter: {reason}"));
        }
        explanations
            .extend((!self.policy.list.wants_adapters()).then(|| "the device list has only the CPU".into()));
        let Report { adapters, notes, failures, .. } = &mut self.report;
        notes.retain(|note| !self.absences.contains(note));
        if adapters.is_empty() {
            failures.push(format!(
                "no adapter was tested: {}",
                [explanations, self.absences].concat().join("; ")
            ));
        } else {
            notes.extend(explanations);
            failures.extend(self.absences);
            let mut kernels = adapters.iter().flat_map(|adapter| &adapter.kernels);
            if kernels.all(|kernel| kernel.outcome == Outcome::Unsupported)
                && adapters.iter().all(|adapter| adapter.failures.is_empty())
            {
                failures.push("nothing was tested: no adapter has what these kernels need".into());
            }
        }
        Report { is_finished: true, ..self.report }
    }
}

fn flaky(hiccup: String) -> String {
    format!("flaky: {hiccup}")
}
