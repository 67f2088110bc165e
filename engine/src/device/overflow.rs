//! Decides by measurement whether the layers that the first GPU has no room for go to another, or to the CPU.

use std::collections::HashMap;

use keel_core::{Candidate, Fault, FaultKind};
use keel_shaders::Kernel;

use super::Policy;
use super::choose::choose;
use super::link::Link;
use super::list::Device;
use super::opening::open;
use super::placement::{Demand, Shard};
use super::planning::Rooms;
use super::protocol::{Call, Reply, Target};
use crate::format::Format;
use crate::gpu::probe::Timing;
use crate::gpu::{AdapterInfo, Requirement};
use crate::graph::Graph;

/// The products of decode and of prefill, with how many tokens of each a typical exchange has for one of its answer.
const EXCHANGE: [(Kernel, f64); 2] = [(Kernel::MatVec, 1.0), (Kernel::MatMul, 4.0)];
/// One more GPU costs every step a submission and a wait, so it has to be this much faster than the CPU.
const HANDICAP: f64 = 1.1;

/// The shards, and a note for each GPU that was left out. A list that the user wrote is followed as it stands.
pub(super) async fn place(
    link: &mut Link,
    policy: &Policy,
    demand: Demand<'_>,
    rooms: &Rooms,
) -> Result<(Vec<Shard>, Vec<String>), Fault> {
    let placed = demand.place(&rooms.each, rooms.host);
    let mut shards = placed.map_err(|figures| Fault::new(FaultKind::Permanent, figures))?;
    let mut kept = rooms.each.clone();
    let mut notes = Vec::new();
    let mut cpu_seconds = None;
    for room in rooms.each.iter().skip(1).filter(|_| policy.list.is_auto()) {
        let Device::Gpu(adapter) = &room.device else { continue };
        if shards.iter().all(|shard| shard.device != room.device) {
            continue;
        }
        let others: Vec<_> = kept.iter().filter(|other| other.device != room.device).cloned().collect();
        // It stays, however slow, if the model does not fit without it.
        let Ok(without) = demand.place(&others, rooms.host) else { continue };
        let needs = EXCHANGE.map(|(kernel, _)| Requirement::weights(kernel, commonest_format(demand.graph)));
        let on_gpu = seconds_on_gpu(link, policy, adapter, room.bytes(rooms.host), needs).await;
        let on_gpu = on_gpu.map_err(|fault| fault.on(&room.device.key()))?;
        let on_cpu = match cpu_seconds {
            Some(seconds) => seconds,
            None => *cpu_seconds.insert(seconds_on_cpu(link, policy, needs).await?),
        };
        if on_gpu * HANDICAP > on_cpu {
            notes.push(format!(
                "{} gets no layers, because it ran at {:.2} times the CPU's speed",
                adapter.label(),
                on_cpu / on_gpu
            ));
            (kept, shards) = (others, without);
        }
    }
    Ok((shards, notes))
}

fn commonest_format(graph: &Graph) -> Format {
    let mut weights = HashMap::<Format, usize>::new();
    for weight in graph.nodes.iter().flat_map(|node| node.op.weights()) {
        *weights.entry(weight.format).or_default() += weight.experts * weight.rows * weight.columns;
    }
    Format::ALL.iter().copied().max_by_key(|format| weights.get(format)).unwrap_or(Format::F32)
}

/// For each weight, and each token of an answer.
fn exchange_seconds(timings: impl IntoIterator<Item = Timing>) -> f64 {
    timings.into_iter().zip(EXCHANGE).map(|(timing, (_, tokens))| tokens * timing.pace()).sum()
}

async fn seconds_on_gpu(
    link: &mut Link,
    policy: &Policy,
    adapter: &AdapterInfo,
    room: u64,
    needs: [Requirement; 2],
) -> Result<f64, Fault> {
    let capabilities = adapter.advertised - policy.disabled;
    let (target, _) =
        open(link, Target { adapter: adapter.clone(), capabilities, timeout: policy.timeout, room }).await?;
    Ok(exchange_seconds(choose(link, policy, &target, &needs).await?.timings.into_iter().flatten()))
}

/// It is measured at each load, since other programs may have been using the CPU at an earlier one.
async fn seconds_on_cpu(link: &mut Link, policy: &Policy, needs: [Requirement; 2]) -> Result<f64, Fault> {
    let mut timings = Vec::new();
    for requirement in needs {
        match link.call(Call::TimeCpu { requirement, precision: policy.precision }).await {
            Ok(Reply::CpuTiming(timing)) => timings.push(timing),
            other => return Err(other.err().unwrap_or_else(Fault::misunderstood).on(&Device::Cpu.key())),
        }
    }
    Ok(exchange_seconds(timings))
}
