//! Many faults from the faulty driver under the real core and kernels. The model stays loaded unless the device was
//! lost, which makes a fault a hundred times as quick as under a supervisor.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use keel_core::{
    Action, Candidate, Client, Core, Draw, Fault, Limits, PerGroup, Prediction, Readback, StepBudget,
};
use keel_shaders::Suits;

use super::steps::network;
use super::{ONE_TOKEN, contexts};
use crate::gpu::{Choices, Gpu, Requirement};
use crate::graph::{Backend, Capacity, Fusion};

const CAPACITY: Capacity =
    Capacity { tokens: 20, outputs: 4, context: 64, pages: PerGroup([4; 3]), ..ONE_TOKEN };
const TOKENS: usize = 5;

#[derive(Clone, PartialEq)]
struct Adapter;

impl Candidate for Adapter {
    const CPU: Self = Self;

    fn key(&self) -> String {
        "adapter".into()
    }

    fn label(&self) -> String {
        self.key()
    }
}

/// Writes down each best token and its logit, which a fault would move long before it changed the token.
struct Stream(Rc<RefCell<Vec<(u32, f32)>>>);

impl Client for Stream {
    fn readback(&self) -> Readback {
        Readback::Candidates(1)
    }

    fn advance(&mut self, _: &[u32], prediction: Prediction) -> Option<u32> {
        self.0.borrow_mut().push(prediction.candidates[0]);
        (self.0.borrow().len() < TOKENS).then_some(prediction.best)
    }

    fn run_out(&mut self, _: usize, _: usize) {
        unreachable!("there is a page for each stream");
    }

    fn reuses_prefixes(&self) -> bool {
        true
    }

    fn max_draft(&self) -> usize {
        0
    }

    fn draw(&self, ahead: usize) -> Option<Draw> {
        (self.0.borrow().len() + ahead + 1 < TOKENS).then_some(Draw::GREEDY)
    }
}

#[test]
#[ignore = "needs tests/faulty_driver/with"]
fn many_seeded_faults_give_no_wrong_token() {
    let folder = PathBuf::from(std::env::var_os("KEEL_FAULTS").expect("the faulty driver"));
    let arm = |fault: &str| {
        for (name, text) in [("chances", ""), ("log", ""), ("fault", fault)] {
            std::fs::write(folder.join(name), text).unwrap();
        }
    };
    let has_struck = || std::fs::metadata(folder.join("log")).unwrap().len() > 0;
    let number = |name, otherwise| std::env::var(name).map_or(otherwise, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(number("KEEL_FUZZ_SEED", 0));
    let network = network("llama.gguf");
    let graph = Arc::new(network.graph.whole(Fusion::On));
    let budget = StepBudget { prefill: 16, ..StepBudget::SOFTWARE };
    let pages = CAPACITY.pages;
    let limits =
        Limits { context: 64, pages, max_pages: pages, budget, queues_steps: true, ..Limits::default() };

    arm("");
    let mut context = contexts(&wgpu::Limits::default()).remove(0).1;
    // The geometries that suit the adapter, as a probe would choose.
    let unsuited = if context.is_software() { Suits::Hardware } else { Suits::Software };
    let suited = Requirement::of(&graph, CAPACITY.cache).into_iter().filter_map(|requirement| {
        let variant = requirement.variants().find(|one| one.needs.is_empty() && one.suits != unsuited)?;
        Some((requirement, variant.name.into()))
    });
    let choices = Choices { variants: suited.collect(), sole: None };
    let mut gpu = None::<Gpu>;
    let mut core = Core::new(network.graph.traits(4));
    let mut expected = Vec::new();
    let mut counts = std::collections::BTreeMap::<&str, u64>::new();
    while counts.values().sum::<u64>() < number("KEEL_FUZZ_ROUNDS", 100_000) {
        let answers = [&[1, 40, 41, 42, 43, 44][..], &[1, 99]].map(|prompt| {
            let answer = Rc::default();
            core.add(prompt.to_vec(), Stream(Rc::clone(&answer)));
            answer
        });
        let mut kind = "";
        // Few enough for the ladder's patience.
        let mut left = if expected.is_empty() { 0 } else { 4 };
        loop {
            match core.next(Duration::ZERO) {
                Action::Discover => core.discovered(vec![Adapter], Vec::new()),
                Action::Load { .. } if gpu.is_some() => core.loaded(limits),
                Action::Load { .. } => {
                    let loading = Gpu::new(
                        Arc::clone(&context),
                        Arc::clone(&graph),
                        &network.weights,
                        CAPACITY,
                        &choices,
                    );
                    gpu = Some(context.block_on(loading).unwrap());
                    core.loaded(limits);
                }
                Action::Step(batches) => {
                    if kind.is_empty() && left > 0 {
                        left -= 1;
                        kind = match random.u32(..1000) {
                            0..2 => "lost",
                            2..300 => "drop",
                            _ => "partial",
                        };
                        let skip = random.usize(..if kind == "partial" { 24 } else { 2 });
                        arm(&format!("{kind}:{} {skip} 1", random.f32()));
                    }
                    let stepped = context.block_on(async {
                        let gpu = gpu.as_mut().ok_or_else(Fault::misunderstood)?;
                        for batch in &batches {
                            gpu.submit(batch, 0, &[]).await?;
                        }
                        gpu.collect().await
                    });
                    match stepped {
                        Ok(results) => core
                            .completed(
                                keel_core::Outcome { predictions: results.predictions, hidden: Vec::new() },
                                Duration::ZERO,
                            )
                            .unwrap(),
                        Err(fault) => {
                            assert!(has_struck() || kind.is_empty(), "{fault}");
                            core.failed(&fault, Default::default(), Duration::ZERO);
                            *counts.entry(kind).or_default() += 1;
                            arm("");
                            context.block_on(gpu.as_mut().unwrap().forget_steps());
                            if std::mem::take(&mut kind) == "lost" {
                                gpu = None;
                                context = contexts(&wgpu::Limits::default()).remove(0).1;
                            }
                        }
                    }
                }
                Action::Idle => break,
                other => panic!("{other:?}"),
            }
        }
        arm("");
        let found = answers.map(|answer| answer.take()).concat();
        if expected.is_empty() {
            expected.clone_from(&found);
        }
        let agrees = |(found, expected): (&(u32, f32), &(u32, f32))| {
            found.0 == expected.0 && (found.1 - expected.1).abs() < 0.01
        };
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(agrees),
            "{found:?} after {counts:?}"
        );
    }
    println!("{counts:?}");
}
