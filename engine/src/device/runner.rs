//! Drives the core: does what it asks on a worker, and tells it what came of that.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keel_core::{
    Action, Batch, Candidate, Client, Core, Digest, Exhaustion, Fault, FaultKind, Incident, Limits, Round,
    Shortage, Tile,
};
use keel_shaders::Capabilities;
use web_time::Instant;

use super::encoding::{EncoderLoading, Outcome};
use super::guesser::Guesser;
use super::job::Job;
use super::link::Link;
use super::list::{Device, DeviceList};
use super::loading::Loading;
use super::options::Policy;
use super::protocol::{Call, GraphId, Reply, Target};
use super::resident::Resident;
use super::room::MemoryLimit;
use super::status::DeviceStatus;
use super::verdicts::Verdicts;
use crate::error::{Error, Problem, ProblemKind, Result};
use crate::gpu::Choices;
use crate::graph::StepTimes;
use crate::platform;

pub(crate) struct Runner<C> {
    pub core: Core<C, Device>,
    /// As they were at the latest load.
    pub limits: Limits,
    job: Job,
    policy: Policy,
    link: Link,
    /// Dropped after the link, whose worker holds its memory.
    resident: Option<Resident>,
    encoder_kernels: Option<(Target, Choices)>,
    drafter: Option<Box<dyn Guesser>>,
    /// What its lines in the log start with.
    name: &'static str,
    /// What the kernels now loaded need.
    in_use: Capabilities,
    started: Instant,
    status: Arc<Mutex<DeviceStatus>>,
}

impl<C: Client> Runner<C> {
    pub(crate) fn new(job: Job, mut policy: Policy, status: Arc<Mutex<DeviceStatus>>) -> Self {
        if job.gpu_layers == Some(0) {
            policy.list = DeviceList::parse("cpu");
        }
        Self {
            core: Core::new(job.traits),
            limits: Limits::default(),
            drafter: None,
            name: "",
            job,
            link: Link::new(&policy),
            policy,
            resident: None,
            encoder_kernels: None,
            in_use: Capabilities::empty(),
            started: Instant::now(),
            status,
        }
    }

    pub(super) fn drafted_by(self, drafter: Option<Box<dyn Guesser>>) -> Self {
        Self { drafter, ..self }
    }

    pub(super) fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// For its next load.
    pub(super) fn limit_memory(&mut self, limit: MemoryLimit) {
        self.policy.memory = Some(limit);
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.resident.is_some()
    }

    /// Frees its memory, until it next advances.
    pub(super) fn unload(&mut self) {
        self.dismiss();
        self.core.unload();
    }

    /// Does the next thing that the core asks. False if that is nothing, and an error if every device is spent
    /// or the model's files have changed.
    pub(crate) async fn advance(&mut self) -> Result<bool> {
        let done = match self.core.next(self.started.elapsed()) {
            Action::Idle => return Ok(false),
            Action::GiveUp(exhaustion) => return Err(self.give_up(exhaustion)),
            Action::Discover => {
                self.discover().await;
                Ok(())
            }
            Action::Load { pauses } => {
                platform::sleep(self.policy.pause * pauses).await;
                let loaded = self.load().await;
                // A worker opens the files by their paths.
                self.job.watch.check().and_then(|()| self.job.watch.check_paths())?;
                self.with_drafter(async |_| Ok(())).await;
                loaded
            }
            Action::Grow(shortage) => self.grow(shortage).await,
            Action::Encode(tile) => {
                let encoded = self.encode(&tile).await;
                self.job.watch.check().and_then(|()| self.job.watch.check_paths())?;
                encoded
            }
            Action::Draft(round) => {
                self.draft(round).await;
                Ok(())
            }
            Action::Step(batches) => {
                let began = Instant::now();
                let outcome = self.step(batches).await;
                // Neither results nor faults count if the weights changed under the step.
                self.job.watch.check()?;
                outcome.and_then(|outcome| self.core.completed(outcome, began.elapsed()))
            }
        };
        // What that interrupted is no fault of the device's.
        if self.policy.meter.is_cancelled() {
            return Err(Error::Stopped);
        }
        for hiccup in std::mem::take(&mut self.link.hiccups) {
            log::warn!("{}{hiccup}", self.name);
            self.count_fault(hiccup);
        }
        if let Err(fault) = done {
            self.record(&fault);
        }
        Ok(true)
    }

    /// Returns once the model is on a device, and every request is answered.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        while self.advance().await? {}
        Ok(())
    }

    pub(crate) async fn step(&mut self, batches: Vec<Batch>) -> Result<keel_core::Outcome, Fault> {
        let Reply::Stepped(outcome) = self.link.call(Call::Step(GraphId::MAIN, batches)).await? else {
            return Err(Fault::misunderstood());
        };
        Ok(outcome)
    }

    pub(crate) async fn time(&mut self, batch: Batch) -> Result<StepTimes, Fault> {
        let Reply::Times(times) = self.link.call(Call::Time(GraphId::MAIN, batch)).await? else {
            return Err(Fault::misunderstood());
        };
        Ok(times)
    }

    pub(crate) fn status(&self) -> MutexGuard<'_, DeviceStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn dismiss(&mut self) {
        self.link.dismiss();
        self.resident = None;
    }

    async fn discover(&mut self) {
        self.dismiss();
        self.encoder_kernels = None;
        let (adapters, mut notes) =
            if self.policy.list.wants_adapters() { self.link.adapters().await } else { Default::default() };
        let (devices, unmatched) = self.policy.list.resolve(&adapters);
        notes.extend(unmatched);
        self.core.discovered(devices, notes);
    }

    async fn load(&mut self) -> Result<(), Fault> {
        if self.resident.is_some() {
            self.dismiss();
        }
        // The model has the first choice of memory.
        let adapters = self
            .status()
            .draft
            .iter()
            .flat_map(|draft| &draft.placement)
            .filter(|part| part.is_gpu)
            .map(|part| part.device.clone())
            .collect::<Vec<_>>();
        self.unload_drafter(&adapters);
        let Self { core, job, policy, link, in_use, .. } = self;
        let recovery = core.recovery();
        let loading = Loading { job, policy, ladder: &recovery.ladder, link, in_use };
        let (status, resident, limits) =
            loading.load(recovery.fallbacks.clone(), core.context_in_use()).await?;
        self.resident = Some(resident);
        self.limits = limits;
        self.publish(status);
        self.core.loaded(limits);
        Ok(())
    }

    async fn draft(&mut self, round: Round) {
        let drafts = self.with_drafter(async |drafter| drafter.guess(round).await).await;
        self.core.drafted(drafts);
    }

    /// None if there is no drafter, or this was the end of it.
    async fn with_drafter<T>(&mut self, work: impl AsyncFnOnce(&mut dyn Guesser) -> Result<T>) -> Option<T> {
        let (drafter, resident) = self.drafter.as_mut().zip(self.resident.as_ref())?;
        let done = async {
            drafter.load_beside(resident).await?;
            work(drafter.as_mut()).await
        }
        .await;
        let own = done.is_ok().then(|| drafter.status().into());
        self.status().draft = own;
        let lost = |error| {
            let note = format!("the model runs without its draft: {error}");
            log::warn!("{note}");
            self.status().fallbacks.push(note);
            self.drafter = None;
        };
        done.map_err(lost).ok()
    }

    /// False if the drafter is on none of these devices.
    fn unload_drafter(&mut self, devices: &[String]) -> bool {
        self.drafter.as_mut().is_some_and(|drafter| drafter.make_way(devices))
    }

    async fn encode(&mut self, tile: &Tile) -> Result<(), Fault> {
        let tokens = tile.grid[0] * tile.grid[1];
        let seat = self.resident.as_ref().and_then(|resident| resident.encoder.as_ref());
        let Some(device) = seat.filter(|seat| seat.tokens.contains(&tokens)).map(|seat| seat.device.clone())
        else {
            return self.load_encoder(tile.digest, tokens).await;
        };
        let Reply::Vectors(vectors) = self.link.call(Call::Encode(Arc::clone(&tile.pixels))).await? else {
            return Err(Fault::misunderstood());
        };
        let cause = "the image's vectors are not finite";
        match device {
            _ if vectors.iter().all(|value| value.is_finite()) => return self.core.encoded(tile, vectors),
            Device::Gpu(_) => return Err(Fault::new(FaultKind::NonFinite, cause).on(&device.key())),
            Device::Cpu => {}
        }
        self.core.unencodable(
            tile.digest,
            &format!("{cause}, even on the CPU; run `keel inspect` to find damaged weights"),
        );
        Ok(())
    }

    /// For the tile with this `digest`, which the core then asks for again.
    async fn load_encoder(&mut self, digest: Digest, tokens: usize) -> Result<(), Fault> {
        self.unload_encoder().await?;
        let Self { core, job, policy, link, resident, encoder_kernels: chosen, .. } = self;
        let (Some(encoder), Some(resident)) = (&job.encoder, resident) else {
            return Err(Fault::misunderstood());
        };
        let outcome =
            EncoderLoading { job, encoder, policy, ladder: &core.recovery().ladder, link, resident, chosen }
                .load(tokens)
                .await;
        self.in_use |= self.encoder_kernels.iter().map(|(_, choices)| choices.capabilities()).collect();
        match outcome? {
            Outcome::Loaded(placement, mut notes) => {
                let mut status = self.status();
                notes.retain(|note| !status.fallbacks.contains(note));
                notes.iter().for_each(|note| log::warn!("{note}"));
                log::info!("the image encoder is on {}, and takes {}", placement.device, placement.memory);
                status.fallbacks.extend(notes);
                status.image_encoder = Some(placement);
            }
            Outcome::Displaced => self.core.unload(),
            Outcome::NoRoom(cause) => self.core.unencodable(digest, &cause),
        }
        Ok(())
    }

    /// False if it was not loaded.
    async fn unload_encoder(&mut self) -> Result<bool, Fault> {
        let Some(_seat) = self.resident.as_mut().and_then(|resident| resident.encoder.take()) else {
            return Ok(false);
        };
        self.status().image_encoder = None;
        self.link.call(Call::UnloadEncoder).await.map(|_| true)
    }

    async fn grow(&mut self, shortage: Shortage) -> Result<(), Fault> {
        let affordable = loop {
            let resident = self.resident.as_ref().ok_or_else(Fault::misunderstood)?;
            let devices: Vec<String> = resident.shards.iter().map(|shard| shard.device.label()).collect();
            let pages = resident.affordable(shortage, &mut self.link, &self.policy).await?;
            if pages.is_some()
                || shortage.is_optional
                || !(self.unload_drafter(&devices)
                    || (self.policy.evict)(&devices)
                    || self.unload_encoder().await?)
            {
                break pages;
            }
        };
        let mut resident = self.resident.take().ok_or_else(Fault::misunderstood)?;
        if let Some(pages) = affordable {
            resident = resident.grown(pages, &self.policy);
            let Reply::Allocated(allocated) = self.link.call(Call::Grow(GraphId::MAIN, pages)).await? else {
                return Err(Fault::misunderstood());
            };
            for ((placement, shard), bytes) in
                self.status().placement.iter_mut().zip(&resident.shards).zip(allocated)
            {
                placement.memory = shard.memory;
                placement.allocated = bytes;
            }
        }
        self.core.grown(shortage, resident.capacity.pages[shortage.group]);
        self.resident = Some(resident);
        Ok(())
    }

    fn give_up(&mut self, Exhaustion { causes, is_damaged }: Exhaustion) -> Error {
        self.dismiss();
        let mut status = self.status();
        status.is_working = is_damaged;
        status.fallbacks.clone_from(&self.core.recovery().fallbacks);
        if !is_damaged {
            return Error::Device { causes };
        }
        let problem = Problem::new(
            ProblemKind::NonFinite,
            "the logits are not finite, even on the CPU",
            "run `keel inspect` to find damaged weights",
        );
        Error::Model { path: self.job.location.path().into(), problems: vec![problem] }
    }

    /// Logs only what is new.
    fn publish(&self, new: DeviceStatus) {
        let mut status = self.status();
        let unheard = |note: &&String| !status.fallbacks.contains(note);
        new.fallbacks.iter().filter(unheard).for_each(|note| log::warn!("{}{note}", self.name));
        if !status.is_working || new.to_string() != status.to_string() {
            log::info!("{}running on {new}", self.name);
        }
        if new.context != status.context && !self.job.is_draft {
            log::info!("the context is {} tokens, {}", new.context, new.context_limit);
        }
        *status = DeviceStatus { faults: status.faults, last_fault: status.last_fault.take(), ..new };
    }

    fn record(&mut self, fault: &Fault) {
        self.dismiss();
        self.encoder_kernels = None;
        let Incident { culprit, cause, is_retried, belies_probes } =
            self.core.failed(fault, self.in_use, self.started.elapsed());
        if let (Device::Gpu(adapter), true) = (&culprit, belies_probes) {
            Verdicts::open(self.policy.cache.as_deref(), adapter).forget_passes();
        }
        if is_retried {
            log::warn!("{}{cause}; rebuilding", self.name);
        }
        self.count_fault(cause);
    }

    fn count_fault(&self, cause: String) {
        (self.policy.on_fault)(&cause);
        let mut status = self.status();
        status.faults += 1;
        status.last_fault = Some(cause);
    }
}
