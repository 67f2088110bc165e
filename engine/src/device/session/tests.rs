//! Two graphs on one device, against llama.cpp's answers for each.

use std::collections::VecDeque;

use keel_core::{Batch, PerGroup, Readback};
use keel_shaders::{CacheFormat, Capabilities};
use serde::Deserialize;

use super::*;
use crate::bench::TOLERANCE;
use crate::device::protocol::Holding;
use crate::device::worker::Handler;
use crate::format::Source;
use crate::gpu::Choices;
use crate::testing::{fixture, fixture_json, skip};

const PAGES: usize = 4;

#[derive(Deserialize)]
struct Reference {
    tokens: Vec<u32>,
    /// The top five at each step of the greedy continuation.
    tops: Vec<Vec<(usize, f32)>>,
}

/// A graph that is fed its reference's tokens. Every graph uses the same page numbers.
struct Feed {
    graph: GraphId,
    waiting: VecDeque<Batch>,
    expected: VecDeque<Vec<(usize, f32)>>,
}

impl Feed {
    fn load(session: &mut Session, graph: GraphId, [folder, name]: [&str; 2], target: Target) -> Self {
        let Source(location) = fixture(folder).join(name).into();
        let fingerprint = Checkpoint::open(&location).unwrap().fingerprint();
        let pages = PerGroup::from_fn(|_| PAGES);
        let capacity =
            Capacity { tokens: 64, outputs: 4, context: 256, pages, cache: CacheFormat::F16, image_width: 0 };
        let holding = Holding { stages: 0..usize::MAX, cpu_experts: 0, is_cpu: false };
        let parts =
            vec![Part { holding, gpu: Some((target, Choices::default())), precision: Default::default() }];
        session
            .handle(Call::Load {
                graph,
                role: Default::default(),
                location: location.into(),
                fingerprint,
                capacity,
                fusion: Fusion::On,
                parts,
            })
            .unwrap();

        let answers = fixture_json(&format!("./{folder}/answers.json"));
        let Reference { mut tokens, tops } = Reference::deserialize(&answers[name][0]).unwrap();
        let table: Vec<_> = (0..PAGES as u32).map(|page| PerGroup::from_fn(|_| page)).collect();
        let mut position = 0;
        let step = |top: &Vec<(usize, f32)>| {
            let mut batch = Batch::default();
            batch.push_run(&tokens, position, &table);
            batch.push_outputs(1, Readback::Logits);
            position += std::mem::replace(&mut tokens, vec![top[0].0 as u32]).len();
            batch
        };
        Self { graph, waiting: tops.iter().map(step).collect(), expected: tops.into() }
    }

    /// Submits up to `count` steps, and checks the oldest that is in flight.
    fn step(&mut self, session: &mut Session, count: usize) {
        let batches = self.waiting.drain(..count.min(self.waiting.len())).collect();
        let Ok(Reply::Stepped(keel_core::Outcome { predictions, .. })) =
            session.handle(Call::Step(self.graph, batches))
        else {
            panic!("{:?} gave no predictions", self.graph)
        };
        let logits = &predictions[0].logits;
        let total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln() as f32;
        for (id, expected) in self.expected.pop_front().unwrap() {
            let found = logits[id] - total;
            assert!((found - expected).abs() < TOLERANCE, "{:?}: {found}, not {expected}", self.graph);
        }
    }
}

#[test]
fn graphs_share_a_device_and_keep_their_own_caches_and_steps() {
    let mut session = Session::new(Signals { heartbeat: Arc::new(|| ()), announce: Arc::new(|_| ()) });
    let first = Api::allowed()
        .into_iter()
        .find_map(|api| Some(pollster::block_on(session.adapters(api)).first()?.0.clone()));
    let Some(adapter) = first else {
        assert!(
            std::env::var_os("KEEL_TEST_NEEDS_GPU").is_none(),
            "there is no adapter to run the kernels on"
        );
        return skip("there is no GPU adapter; tests/run installs a software one");
    };
    let timeout = Duration::from_secs(300);
    let target =
        |room| Target { adapter: adapter.clone(), capabilities: Capabilities::empty(), timeout, room };
    let mut dense = Feed::load(&mut session, GraphId::MAIN, ["", "llama.gguf"], target(2 << 30));
    dense.step(&mut session, 2);
    // The second comes while a step of the first is in flight, and finds less room.
    let mut hybrid = Feed::load(&mut session, GraphId(1), ["architectures", "lfm2.gguf"], target(1 << 30));
    hybrid.step(&mut session, 2);
    session.handle(Call::Grow(hybrid.graph, PerGroup::from_fn(|_| 2 * PAGES))).unwrap();
    dense.step(&mut session, 1);

    // The first goes while each has a step in flight, and the second has more to submit.
    session.handle(Call::Unload(dense.graph)).unwrap();
    assert!(!hybrid.waiting.is_empty());
    while !hybrid.expected.is_empty() {
        hybrid.step(&mut session, 1);
    }
    assert_eq!(session.contexts.len(), 1);
    assert!(session.handle(Call::Grow(dense.graph, PerGroup::from_fn(|_| 2 * PAGES))).is_err());
}
