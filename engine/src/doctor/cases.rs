//! Which kernels are tested, and at which sizes.

use keel_core::StepBudget;
use keel_shaders::layout::MAX_HEADS_TOGETHER;
use keel_shaders::{CacheFormat, Kernel, Variant};
use wildmatch::WildMatch;

use super::report::KernelReport;
use crate::device::Policy;
use crate::error::{Error, Result, quoted};
use crate::format::Source;
use crate::gpu::probe::{Sizes, Sketch, error_budget};
use crate::gpu::trial::model_shapes;
use crate::gpu::{Detail, Requirement};
use crate::graph::Heads;
use crate::model::{LoadOptions, job_and_weights};

/// The most weights in a matrix that is asked for, and the most of either side.
const MAX_WEIGHTS: usize = 1 << 28;
const MAX_SIDE: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Case {
    pub requirement: Requirement,
    pub variant: &'static Variant,
    /// A model's, or those that were asked for.
    pub sizes: Option<Sizes>,
}

/// What a user asks to test. A list that is empty allows everything, and its patterns may have `*` and `?`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Every weight format and head size, instead of a few.
    pub thorough: bool,
    /// Names of variants.
    pub kernels: Vec<String>,
    /// Of weights, or of the KV cache.
    pub formats: Vec<String>,
    /// `AxB`: A heads of B values if A is at most 8, and otherwise a matrix of A rows and B columns.
    pub shapes: Vec<String>,
    /// Which of how many parts, counted from one.
    pub shard: Option<[usize; 2]>,
    /// Only its kernels, at its sizes.
    pub model: Option<(Source, LoadOptions)>,
}

/// Kernel variants to test, with the rivals for each job side by side.
#[derive(Clone)]
pub struct Cases {
    pub(super) all: Vec<Case>,
    /// Whether they have every kernel, and so tell whether an adapter can run models.
    pub(super) is_whole: bool,
}

impl Cases {
    /// As their results will be named.
    pub fn names(&self) -> Vec<String> {
        self.all.iter().map(|case| case.untried().name()).collect()
    }

    /// Only those with these names.
    #[must_use]
    pub fn among(&self, names: &[String]) -> Self {
        let all = self.all.iter().filter(|case| names.contains(&case.untried().name()));
        Self { all: all.copied().collect(), is_whole: false }
    }
}

impl Selection {
    /// It touches no device.
    pub fn cases(&self) -> Result<Cases> {
        let jobs = match &self.model {
            Some((source, options)) => of_model(source, options)?,
            None => self.catalogue()?,
        };
        let variants = |(requirement, sizes): (Requirement, _)| {
            requirement.variants().map(move |variant| Case { requirement, variant, sizes })
        };
        let mut all = Vec::<Case>::new();
        let mut names = std::collections::HashSet::new();
        all.extend(jobs.into_iter().flat_map(variants).filter(|case| names.insert(case.untried().name())));
        keep(&mut all, "kernel", &self.kernels, |case| {
            vec![case.untried().name(), case.variant.name.into()]
        })?;
        keep(&mut all, "format", &self.formats, Case::formats)?;
        keep(&mut all, "shape", &self.shapes, Case::shapes)?;
        if let Some([shard, shards]) = self.shard {
            let jobs = all.chunk_by(Case::is_rival_of).skip(shard.saturating_sub(1)).step_by(shards.max(1));
            all = jobs.flatten().copied().collect();
            if all.is_empty() {
                return Err(Error::Invalid(format!(
                    "shard {shard} of {shards} has no cases; use fewer shards"
                )));
            }
        }
        let is_filtered = [&self.kernels, &self.formats, &self.shapes].iter().any(|list| !list.is_empty());
        Ok(Cases { all, is_whole: !is_filtered && self.shard.is_none() && self.model.is_none() })
    }

    /// A format or a shape is looked for among all that there are, and a shape that is spelt out is made to order.
    fn catalogue(&self) -> Result<Vec<(Requirement, Option<Sizes>)>> {
        let sample = Requirement::sample(self.thorough || !self.formats.is_empty());
        let named = Requirement::sample(self.thorough || !self.formats.is_empty() || !self.shapes.is_empty());
        let mut jobs: Vec<_> = named.into_iter().map(|requirement| (requirement, None)).collect();
        for shape in &self.shapes {
            let sides = shape
                .to_lowercase()
                .split_once('x')
                .map(|(first, second)| [first, second].map(str::parse::<usize>));
            match sides {
                Some([Ok(together @ 1..=MAX_HEADS_TOGETHER), Ok(size @ 2..=Heads::LARGEST)])
                    if size % 2 == 0 =>
                {
                    let caches = [CacheFormat::F16, CacheFormat::Q8, CacheFormat::F32];
                    for cache in caches.into_iter().take(if self.formats.is_empty() { 1 } else { 3 }) {
                        let detail = Detail::Heads { size, together, cache, biased: false };
                        let kernels = [Kernel::Rope, Kernel::Merge, Kernel::Attention, Kernel::Flash];
                        jobs.extend(kernels.map(|kernel| (Requirement { kernel, detail }, None)));
                    }
                }
                Some([Ok(rows @ 9..=MAX_SIDE), Ok(columns @ Sizes::LEAST..=MAX_SIDE)])
                    if rows * columns <= MAX_WEIGHTS =>
                {
                    let fits = |requirement: &&Requirement| {
                        matches!(requirement.detail, Detail::Weights { routed: false, .. })
                            && (requirement.kernel != Kernel::Embed || !self.formats.is_empty())
                            && columns % requirement.format().spec().block_weights == 0
                    };
                    jobs.extend(
                        sample
                            .iter()
                            .filter(fits)
                            .map(|&requirement| (requirement, Some(Sizes::new(rows, columns)))),
                    );
                }
                Some([Ok(_), Ok(_)]) => {
                    return Err(Error::Invalid(format!(
                        "there is no shape {shape}; give up to {MAX_HEADS_TOGETHER} heads of an even size up to {}, or a \
                         matrix of up to {MAX_WEIGHTS} weights with sides from 9 to {MAX_SIDE}",
                        Heads::LARGEST
                    )));
                }
                _ => {}
            }
        }
        Ok(jobs)
    }
}

fn of_model(source: &Source, options: &LoadOptions) -> Result<Vec<(Requirement, Option<Sizes>)>> {
    let (job, weights) = job_and_weights(source.clone(), options)?;
    let graph = job.graph.whole(Policy::new(&options.device)?.fusion);
    let shapes =
        model_shapes(&graph, &weights, job.capacity(StepBudget::HARDWARE, job.cache, job.min_context));
    let mut shapes = shapes.map_err(|fault| Error::Device { causes: vec![fault.detail] })?;
    // A kernel's companions are judged first, so that it is not blamed for them.
    shapes.sort_by_key(|(requirement, _)| !requirement.is_companion());
    let always = [Requirement::RECEIPT, Requirement::CHECKSUM, Requirement::PREPARE]
        .map(|requirement| (requirement, None));
    Ok(always
        .into_iter()
        .chain(shapes.into_iter().map(|(requirement, sizes)| (requirement, Some(sizes))))
        .collect())
}

/// A pattern that matches nothing is a mistake, which must not pass for a test.
fn keep(
    cases: &mut Vec<Case>,
    what: &str,
    patterns: &[String],
    names: impl Fn(&Case) -> Vec<String>,
) -> Result<()> {
    let matchers: Vec<_> =
        patterns.iter().map(|pattern| WildMatch::new_case_insensitive(pattern.trim())).collect();
    let matches = |matcher: &WildMatch, case: &Case| names(case).iter().any(|name| matcher.matches(name));
    let unmatched =
        patterns.iter().zip(&matchers).find(|(_, matcher)| !cases.iter().any(|case| matches(matcher, case)));
    if let Some((pattern, _)) = unmatched {
        let mut known = Vec::new();
        for name in cases.iter().filter_map(|case| names(case).pop()) {
            known.extend(Some(name).filter(|name| !known.contains(name)));
        }
        let choice = if known.is_empty() {
            format!("those that are chosen have no {what}")
        } else {
            format!("choose from {}", known.join(", "))
        };
        return Err(Error::Invalid(format!("no case has the {what} {}; {choice}", quoted(pattern))));
    }
    cases.retain(|case| matchers.is_empty() || matchers.iter().any(|matcher| matches(matcher, case)));
    Ok(())
}

impl Case {
    pub(super) fn is_rival_of(&self, other: &Self) -> bool {
        (self.requirement, self.sizes) == (other.requirement, other.sizes)
    }

    pub(super) fn untried(&self) -> KernelReport {
        let Self { requirement, variant, .. } = *self;
        let report = KernelReport::untried(
            variant.name,
            requirement.detail.to_string(),
            variant.needs,
            error_budget(variant),
        );
        KernelReport { shape: self.shape(), ..report }
    }

    /// The small problem that each of its dispatches is tried on. Its own matrix is left for the problem at full size.
    pub(super) fn sketch(&self) -> Sketch {
        let small = Sketch::to_check(self.requirement, 0);
        let sizes = match (self.sizes, self.requirement.detail) {
            (None, _) => small.sizes,
            (Some(sizes), Detail::Weights { .. }) => {
                Sizes { rows: small.sizes.rows, columns: small.sizes.columns, ..sizes }
            }
            (Some(sizes), _) => sizes,
        };
        Sketch { sizes, ..small }
    }

    fn shape(&self) -> String {
        let Some(Sizes { rows, columns, kv_heads, shares, head_size, experts, used_experts }) = self.sizes
        else {
            return String::new();
        };
        let routes = format!("{used_experts}of{experts}");
        match (self.requirement.kernel, self.requirement.detail) {
            (_, Detail::Heads { together, .. }) => format!("{}:{kv_heads}", kv_heads * shares * together),
            (_, Detail::Weights { routed: true, .. }) => format!("{rows}x{columns} {routes}"),
            (_, Detail::Weights { .. }) => format!("{rows}x{columns}"),
            (Kernel::Route | Kernel::Gather, _) => routes,
            (Kernel::Combine, _) => format!("{rows} {routes}"),
            (Kernel::HeadNorm | Kernel::Rotate, _) => format!("{}x{head_size}", columns / head_size),
            _ => columns.to_string(),
        }
    }

    /// The ways that each may be written. The last is how it is listed.
    fn formats(&self) -> Vec<String> {
        match self.requirement.detail {
            Detail::None => Vec::new(),
            Detail::Weights { format, .. } => vec![format.spec().name.into()],
            Detail::Heads { cache: CacheFormat::Q8, .. } => vec!["Q8".into(), "Q8_0".into()],
            Detail::Heads { cache, .. } => vec![format!("{cache:?}")],
        }
    }

    fn shapes(&self) -> Vec<String> {
        let mut shapes: Vec<String> = self.shape().split_whitespace().rev().map(String::from).collect();
        if let Detail::Heads { size, together, .. } = self.requirement.detail {
            shapes.extend([size.to_string(), format!("{together}x{size}")]);
        }
        shapes
    }
}
