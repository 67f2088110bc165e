//! What probing found out about kernel variants, and the file that remembers it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use keel_core::{Fault, FaultKind};
use keel_shaders::Variant;
use serde::{Deserialize, Serialize};
use web_time::SystemTime;

use super::link::Link;
use super::protocol::{Call, Reply, Target};
use crate::gpu::probe::{Measured, Runs, Sizes, error_budget};
use crate::gpu::{AdapterInfo, Choices, Requirement};
use crate::platform;

/// After this a failed variant is tried again, in case the fault was a passing one.
const FAILURE_MEMORY: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Passed(Measured),
    Wrong(Measured),
    Failed(Fault),
}

impl Verdict {
    /// Runs a variant, and once more on a fresh device if that fails. The error is a fault of
    /// the adapter as a whole, which says nothing about the variant.
    pub(crate) async fn reach(
        link: &mut Link,
        target: &Target,
        requirement: Requirement,
        variant: &Variant,
    ) -> Result<Self, Fault> {
        let attempt = async |link: &mut Link, requirement, variant| {
            Self::attempt(link, target, requirement, variant, None, Runs::Few).await
        };
        let first = attempt(link, requirement, variant).await;
        let Some(complaint) = first.complaint() else { return Ok(first) };
        link.dismiss();
        match attempt(link, requirement, variant).await {
            passed @ Self::Passed(_) => {
                link.hiccups
                    .push(format!("probing {} failed once: {complaint}", requirement.label(variant.name)));
                Ok(passed)
            }
            Self::Failed(fault)
                if requirement == Requirement::RECEIPT || fault.kind == FaultKind::OutOfMemory =>
            {
                Err(fault)
            }
            failed @ Self::Failed(_) => {
                match attempt(link, Requirement::RECEIPT, Choices::default().variant(Requirement::RECEIPT)?)
                    .await
                {
                    Self::Failed(fault) => Err(fault),
                    _ => Ok(failed),
                }
            }
            verdict => Ok(verdict),
        }
    }

    pub(crate) async fn attempt(
        link: &mut Link,
        target: &Target,
        requirement: Requirement,
        variant: &Variant,
        sizes: Option<Sizes>,
        runs: Runs,
    ) -> Self {
        match link
            .call(Call::Probe {
                target: target.clone(),
                requirement,
                variant: variant.name.into(),
                sizes,
                runs,
            })
            .await
        {
            Ok(Reply::Measured(measured)) if measured.error <= error_budget(variant) => {
                Self::Passed(measured)
            }
            Ok(Reply::Measured(measured)) => Self::Wrong(measured),
            Ok(_) => Self::Failed(Fault::misunderstood()),
            Err(fault) => Self::Failed(fault),
        }
    }

    /// Why the variant cannot be used.
    pub(crate) fn complaint(&self) -> Option<String> {
        match self {
            Self::Passed(_) => None,
            Self::Wrong(measured) => Some(format!("its result is off by {:.2e} of its size", measured.error)),
            Self::Failed(fault) => Some(fault.detail.clone()),
        }
    }
}

/// The verdicts on one adapter under one driver, by a hash of each module's source.
pub(crate) struct Verdicts {
    path: Option<PathBuf>,
    entries: BTreeMap<String, Entry>,
    changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    verdict: Verdict,
    reached: SystemTime,
    /// How long the device was given.
    timeout: Duration,
}

impl Verdicts {
    /// The cache is only ever a shortcut, so a file that cannot be read counts as empty.
    pub(crate) fn open(cache: Option<&Path>, adapter: &AdapterInfo) -> Self {
        let name = format!("{}.json", hash(&(adapter, env!("CARGO_PKG_VERSION"))));
        let path = cache.map(|cache| cache.join("kernels").join(name));
        let saved =
            path.as_ref().and_then(|path| serde_json::from_slice(&platform::read_cached(path).ok()?).ok());
        Self { path, entries: saved.unwrap_or_default(), changed: false }
    }

    pub(crate) fn key(requirement: Requirement, variant: &Variant) -> Result<String, Fault> {
        let companions =
            requirement.companions().into_iter().map(|other| other.wgsl(Choices::default().variant(other)?));
        let preparation = variant.preparation().map(|preparation| Requirement::PREPARE.wgsl(preparation));
        let sources = companions
            .chain(preparation)
            .chain([requirement.wgsl(variant)])
            .collect::<Result<Vec<_>, _>>()?;
        Ok(format!("{} {}", variant.name, hash(&sources)))
    }

    /// The verdict that still holds for a device that is now waited for as long as `timeout`.
    pub(crate) fn get(&self, key: &str, timeout: Duration) -> Option<Verdict> {
        let entry = self.entries.get(key)?;
        let holds = match &entry.verdict {
            Verdict::Passed(_) => true,
            Verdict::Failed(fault) if fault.kind == FaultKind::Timeout && timeout > entry.timeout => false,
            _ => entry.reached.elapsed().is_ok_and(|age| age < FAILURE_MEMORY),
        };
        holds.then(|| entry.verdict.clone())
    }

    pub(crate) fn insert(&mut self, key: String, verdict: Verdict, timeout: Duration) {
        self.entries.insert(key, Entry { verdict, reached: SystemTime::now(), timeout });
        self.changed = true;
    }

    /// For when a kernel that passed has failed in use. The driver is then not what it was.
    pub(crate) fn forget_passes(&mut self) {
        self.entries.retain(|_, entry| !matches!(entry.verdict, Verdict::Passed(_)));
        self.changed = true;
    }

    fn save(&self, path: &Path) -> std::io::Result<()> {
        platform::replace_cached(path, &serde_json::to_vec(&self.entries)?)
    }
}

impl Drop for Verdicts {
    fn drop(&mut self) {
        if let Some(path) = self.path.as_ref().filter(|_| self.changed)
            && let Err(error) = self.save(path)
        {
            log::warn!("cannot save {}, so the next start will probe again: {error}", path.display());
        }
    }
}

fn hash(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
