//! Whole steps of a model on a device: how many dispatches they take, and how they are queued.

use std::sync::Arc;
use std::task::{self, Poll, Waker};

use keel_core::{Batch, Draw, Follow, PerGroup, Readback};

use super::{ONE_TOKEN, contexts};
use crate::arch::{self, Network};
use crate::format::Checkpoint;
use crate::gpu::{Choices, Context, Gpu, Requirement, probe};
use crate::graph::{Backend, Capacity, Fusion};
use crate::testing::fixture;

const CAPACITY: Capacity = Capacity { tokens: 8, outputs: 4, context: 64, ..ONE_TOKEN };

pub(super) fn network(name: &str) -> Network {
    arch::build(&Checkpoint::open(&crate::Source::from(fixture(name)).0).unwrap()).ok().unwrap()
}

async fn load(context: &Arc<Context>, Network { graph, weights, .. }: &Network) -> Gpu {
    let subgraph = Arc::new(graph.whole(Fusion::On));
    Gpu::new(Arc::clone(context), subgraph, weights, CAPACITY, &Choices::default()).await.unwrap()
}

fn one_token(id: u32, position: usize) -> Batch {
    let mut batch = Batch::default();
    batch.push_run(&[id], position, &[PerGroup::default()]);
    batch.push_outputs(1, Readback::Logits);
    let uniform = (position as f64 * 0.618).fract();
    batch.outputs[0].draw = Some(Draw { top_k: 40, top_p: 0.9, min_p: 0.0, temperature: 0.8, uniform });
    batch
}

#[test]
fn a_dense_layer_decodes_in_six_dispatches() {
    for (_, context) in contexts(&wgpu::Limits::default()) {
        for name in
            ["llama.gguf", "architectures/qwen2.gguf", "architectures/qwen3.gguf", "architectures/phi3.gguf"]
        {
            let network = network(name);
            let dispatches = context.block_on(load(&context, &network)).dispatches(&one_token(1, 0));
            // The embedding; and the last token's vector, its logits and the pick.
            assert_eq!(dispatches, 1 + 6 * network.settings.layers + 3, "{name}");
        }
    }
}

#[test]
fn a_step_that_is_queued_takes_the_token_that_the_device_drew() {
    let network = network("llama.gguf");
    for (_, context) in contexts(&wgpu::Limits::default()) {
        context.block_on(async {
            let (mut queued, mut plain) = (load(&context, &network).await, load(&context, &network).await);
            let (mut id, mut unlikely) = (1, 0);
            queued.submit(&one_token(id, 0), 0, &[]).await.unwrap();
            for position in 0..30 {
                let follower =
                    Batch { follows: vec![Follow { token: 0, output: 0 }], ..one_token(0, position + 1) };
                queued.submit(&follower, 0, &[]).await.unwrap();
                let batch = one_token(id, position);
                let expected = plain.step(&batch, 0, &[]).await.unwrap().predictions.remove(0);
                assert_eq!(queued.collect().await.unwrap().predictions[0], expected);
                id = batch.outputs[0].draw.unwrap().among(&expected.logits);
                assert_eq!(expected.drawn, id);
                unlikely += usize::from(id != expected.best);
            }
            assert!(unlikely > 5);
        });
    }
}

/// As a browser does: the device is only ever polled, between turns of the future.
#[test]
fn an_event_loop_can_probe_load_and_step() {
    let network = network("llama.gguf");
    for (_, context) in contexts(&wgpu::Limits::default()) {
        let work = async || {
            let requirement = Requirement::plain(keel_shaders::Kernel::Norm);
            let variant = Choices::default().variant(requirement).unwrap();
            let error =
                probe::measure(&context, requirement, variant, None, probe::Runs::Few).await.unwrap().error;
            let stepped = load(&context, &network).await.step(&one_token(1, 0), 0, &[]).await;
            (error, stepped.unwrap().predictions)
        };
        let (mut future, mut turns) = (std::pin::pin!(work()), 0);
        let polled = loop {
            match future.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => break result,
                Poll::Pending => turns += 1,
            }
            context.device.poll(wgpu::PollType::Poll).unwrap();
        };
        assert!(turns > 0);
        assert_eq!(polled, context.block_on(work()));
    }
}
