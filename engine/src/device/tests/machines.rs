//! Devices and memory on machines that are only described.

use keel_core::{Fault, FaultKind};

use keel_core::{Candidate, PerGroup, StepBudget};

use super::rig::{Rig, adapter, one_heap};
use crate::device::host::Host;
use crate::device::link::Link;
use crate::device::list::DeviceList;
use crate::device::overflow;
use crate::device::placement::Demand;
use crate::device::planning::Rooms;
use crate::device::room::{MemoryLimit, Room, blame_memory};
use crate::device::{Job, crowded_adapters};
use crate::doctor;
use crate::gpu::{AdapterInfo, Api, Class, Heap, MatrixShape, Memory};
use crate::graph::{Capacity, Op};
use crate::model::job_for;
use crate::testing::fixture;
use crate::{LoadOptions, Model};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Six layers, with heads of a real model's size, which take the same bytes on every device.
fn job() -> Job {
    let mut job = job_for(fixture("architectures/gemma3_text.gguf").into(), &LoadOptions::default()).unwrap();
    for node in &mut job.graph.nodes {
        if let Op::Attention { attention, .. } = &mut node.op {
            attention.heads.size = 128;
        }
    }
    job
}

/// Where a model of that size would go: the start of each device's label, and the bytes there.
/// The fixture grows to it through its KV cache, of which nothing is allocated.
fn plan(rig: &Rig, list: &str, bytes: u64) -> Result<Vec<(String, u64)>, String> {
    let (job, policy) = (job(), rig.policy(list));
    let mut demand = Demand {
        graph: &job.graph,
        capacity: Capacity {
            image_width: 0,
            pages: PerGroup([1; 3]),
            ..job.capacity(StepBudget::HARDWARE, job.cache, job.min_context)
        },
        fusion: policy.fusion,
        gpu_layers: None,
    };
    demand.capacity.pages = PerGroup([(bytes / demand.whole().cache) as usize; 3]);
    let mut link = Link::new(&policy);
    let devices = policy.list.resolve(&pollster::block_on(link.adapters()).0).0;
    let rooms = pollster::block_on(Rooms::survey(&mut link, &policy, &devices, demand, 0)).unwrap();
    let (shards, _) = pollster::block_on(overflow::place(&mut link, &policy, demand, &rooms))
        .map_err(|fault| fault.detail)?;
    let name = |label: String| label.split(" on ").next().unwrap().to_string();
    Ok(shards.iter().map(|shard| (name(shard.device.label()), shard.memory.total())).collect())
}

fn devices(rig: &Rig, list: &str, bytes: u64) -> Vec<String> {
    plan(rig, list, bytes).unwrap().into_iter().map(|(name, _)| name).collect()
}

fn machine(host: Host, adapters: impl Into<Vec<(AdapterInfo, Memory)>>) -> Rig {
    let mut rig = Rig::new();
    (rig.host, rig.adapters) = (host, adapters.into());
    rig
}

fn heaps(heaps: &[(u64, bool)], carved_out: u64) -> Memory {
    let heaps = heaps.iter().map(|&(size, is_local)| Heap { size, budget: size, usage: 0, is_local });
    Memory { heaps: heaps.collect(), carved_out }
}

/// Metal recommends two thirds of 16 GiB.
fn mac() -> Rig {
    machine(
        Host::with_total(16 * GIB, 8 * GIB),
        [(adapter(0, "M2", Class::Integrated), one_heap(32 * GIB / 3))],
    )
}

fn laptop() -> Rig {
    let integrated = (adapter(0, "Iris", Class::Integrated), one_heap(24 * GIB));
    machine(
        Host::with_available(28 * GIB, 0, None),
        [integrated, (adapter(1, "RTX", Class::Discrete), one_heap(8 * GIB))],
    )
}

#[test]
fn unified_memory_counts_once() {
    assert_eq!(devices(&mac(), "auto", 10 * GIB), ["M2"]);
    assert_eq!(devices(&mac(), "auto", 13 * GIB), ["M2", "the CPU"]);
    // The GPU's share would leave the CPU's too little.
    assert_eq!(devices(&mac(), "auto", 15 * GIB), ["the CPU"]);
    let refusal = plan(&mac(), "auto", 20 * GIB).unwrap_err();
    assert!(
        refusal.contains("does not fit") && refusal.contains("which share the system's memory"),
        "{refusal}"
    );
}

#[test]
fn the_heaps_of_integrated_gpus_are_read_as_their_drivers_mean_them() {
    let room = |memory: Memory, available: u64| {
        let room = Room::of(&adapter(0, "integrated", Class::Integrated), Some(&memory), 0, None);
        room.bytes(Host::with_available(available, 0, None)).div_ceil(GIB)
    };
    // Strix Halo on Windows cuts a carve-out of 96 GiB in two, and leaves the system little.
    assert_eq!(room(heaps(&[(32 * GIB, true), (64 * GIB, true), (16 * GIB, false)], 96 * GIB), 4 * GIB), 100);
    // A small carve-out is not all that it can use.
    assert_eq!(room(heaps(&[(512 * MIB, true), (16 * GIB, false)], 512 * MIB), 28 * GIB), 17);
    // RADV calls two thirds of the sum local.
    assert_eq!(room(heaps(&[(27 * GIB, false), (54 * GIB, true)], 512 * MIB), 90 * GIB), 81);
    // Intel's one heap is the system's memory, however much of that is in use.
    assert_eq!(room(one_heap(24 * GIB), 6 * GIB), 6);
}

#[test]
fn a_card_leaves_a_margin_for_its_display_unless_the_user_has_set_a_limit() {
    let room = |size: u64, limit| {
        let memory = heaps(&[(size, true), (32 * GIB, false), (256 * MIB, true)], 0);
        Room::of(&adapter(0, "card", Class::Discrete), Some(&memory), 0, limit).own
    };
    assert_eq!([2, 6, 24].map(|size| size * GIB - room(size * GIB, None)), [512 * MIB, 768 * MIB, GIB]);
    assert_eq!(room(8 * GIB, Some(MemoryLimit::Process(8 * GIB))), 8 * GIB - 256 * MIB);
}

#[test]
fn dropped_work_is_put_down_to_memory_when_that_has_run_out() {
    let kind = |class, usage: u64, available| {
        let memory = Memory { heaps: vec![Heap { usage, ..one_heap(10 * GIB).heaps[0] }], carved_out: 0 };
        let receipt = Fault::new(FaultKind::Unproven, "a bad receipt");
        blame_memory(receipt, &adapter(0, "any", class), &memory, Host::with_total(16 * GIB, available)).kind
    };
    assert_eq!(kind(Class::Integrated, 11 * GIB, GIB), FaultKind::OutOfMemory);
    assert_eq!(kind(Class::Integrated, 9 * GIB, 50 * MIB), FaultKind::OutOfMemory);
    assert_eq!(kind(Class::Integrated, 9 * GIB, GIB), FaultKind::Unproven);
    assert_eq!(kind(Class::Discrete, 9 * GIB, 50 * MIB), FaultKind::Unproven);
}

#[test]
fn what_overflows_a_card_goes_to_whichever_is_faster() {
    let mut rig = laptop();
    assert_eq!(devices(&rig, "auto", 12 * GIB), ["RTX", "Iris"]);
    rig.cpu_seconds = 0.01;
    assert_eq!(devices(&rig, "auto", 12 * GIB), ["RTX", "the CPU"]);
    assert_eq!(devices(&rig, "rtx,iris,cpu", 12 * GIB), ["RTX", "Iris"]);
    // Here the system's memory alone cannot hold the rest.
    (rig.host, rig.adapters[0].1.carved_out) = (Host::with_available(2 * GIB, 0, None), 16 * GIB);
    assert_eq!(devices(&rig, "auto", 12 * GIB), ["RTX", "Iris"]);
}

#[test]
fn a_gpu_that_is_left_out_is_named_with_its_speed() {
    let mut rig = laptop();
    let whole = rig.load("auto").unwrap().device().placement[0].memory.total();
    (rig.limit, rig.cpu_seconds) = (Some(MemoryLimit::Model(whole - 1)), 0.01);
    let notes = rig.load("auto").unwrap().device().fallbacks;
    assert!(notes[1].starts_with("Iris") && notes[1].contains("times the CPU's speed"), "{notes:?}");
}

#[test]
fn one_card_under_two_drivers_counts_once_and_two_of_one_model_count_twice() {
    let card = |index, driver: &str, address: Option<&str>| {
        let known = AdapterInfo {
            vendor: Some(0x1002),
            model: Some(0x744c),
            ..adapter(index, driver, Class::Discrete)
        };
        (
            AdapterInfo { driver: driver.into(), address: address.map(String::from), ..known },
            one_heap(8 * GIB),
        )
    };
    let (here, there) = (Some("0000:03:00.0"), Some("0000:04:00.0"));
    let spread = |adapters: [_; 2]| {
        devices(&machine(Host::with_available(28 * GIB, 0, None), adapters), "auto", 12 * GIB)
    };
    assert_eq!(spread([card(0, "radv", here), card(1, "amdvlk", here)]), ["radv", "the CPU"]);
    assert_eq!(spread([card(0, "radv", None), card(1, "amdvlk", None)]), ["radv", "the CPU"]);
    assert_eq!(spread([card(0, "radv", here), card(1, "radv", here)]), ["radv", "the CPU"]);
    assert_eq!(spread([card(0, "radv", here), card(1, "radv", there)]), ["radv", "radv"]);
    assert_eq!(spread([card(0, "radv", None), card(1, "radv", None)]), ["radv", "radv"]);
    let on_dx12 = AdapterInfo { api: Api::Dx12, ..card(0, "31.0", None).0 };
    assert!(on_dx12.is_same_card(&card(0, "amd", here).0));
}

#[test]
fn models_see_the_memory_that_others_hold_though_the_driver_does_not_tell() {
    let mut rig = Rig::new();
    rig.adapters.truncate(1);
    let whole = rig.load("auto").unwrap().device().placement[0].memory.total();
    let job = job_for(fixture("llama.gguf").into(), &LoadOptions::default()).unwrap();
    let is_whole = |model: &Model| matches!(&model.device().placement[..], [only] if only.is_gpu);
    for (size, limit) in
        [(512 * MIB + whole * 3 / 2, None), (8 * GIB, Some(MemoryLimit::Process(whole * 3 / 2)))]
    {
        (rig.adapters[0].1, rig.limit) = (one_heap(size), limit);
        let first = rig.load("auto").unwrap();
        assert!(is_whole(&first) && !is_whole(&rig.load("auto").unwrap()));
        assert_eq!(
            pollster::block_on(crowded_adapters(&job, &rig.policy("auto"))),
            [first.device().placement[0].device.clone()]
        );
        drop(first);
        assert!(
            pollster::block_on(crowded_adapters(&job, &rig.policy("auto"))).is_empty()
                && is_whole(&rig.load("auto").unwrap())
        );
    }
}

#[test]
fn a_driver_that_is_not_conformant_is_named_and_used_when_asked_for() {
    let mut rig = Rig::new();
    rig.adapters[0].0 = AdapterInfo { is_conformant: false, ..adapter(0, "Dozen", Class::Discrete) };
    rig.adapters[1].0 = adapter(1, "llvmpipe", Class::Software);
    let status = rig.load("auto").unwrap().device();
    let note = &status.fallbacks[1];
    assert!(!status.is_gpu && note.starts_with("Dozen") && note.ends_with("KEEL_DEVICE=0,cpu"), "{status:?}");
    assert_eq!(rig.load("gpu").unwrap().device().name, "Dozen");
    let report = doctor::list_under(rig.policy("auto")).unwrap();
    assert!(!report.adapters[0].is_conformant && report.notes.contains(note));

    let twin = AdapterInfo {
        api: Api::Gl,
        vendor: None,
        model: None,
        address: None,
        ..adapter(0, "D3D12", Class::Other)
    };
    let notes = DeviceList::parse("auto").resolve(&[twin, rig.adapters[0].0.clone()]).1;
    assert!(notes[0].starts_with("Dozen"), "{notes:?}");
}

#[test]
fn a_carve_out_that_another_model_holds_is_not_counted_again() {
    let (halo, memory) = (adapter(0, "Halo", Class::Integrated), heaps(&[(112 * GIB, true)], 96 * GIB));
    let room = Room::of(&halo, Some(&memory), 90 * GIB, None);
    assert_eq!((room.own.div_ceil(GIB), room.shared), (6, 16 * GIB));
}

#[test]
fn the_doctor_names_each_matrix_shape_with_what_keeps_keel_from_it() {
    let shape = |sizes, types: [&str; 3]| MatrixShape {
        sizes,
        types: types.map(String::from),
        is_per_subgroup: true,
    };
    let mut rig = Rig::new();
    rig.adapters[0].0.matrices = vec![
        shape([8, 16, 16], ["f16", "f16", "f32"]),
        shape([16; 3], ["i8", "u8", "i32"]),
        shape([16; 3], ["f16"; 3]),
        shape([16; 3], ["f16", "f16", "f32"]),
    ];
    let report = doctor::list_under(rig.policy("0")).unwrap();
    let found =
        report.adapters[0].matrices.iter().map(|matrix| (matrix.shape.as_str(), matrix.obstacle.as_deref()));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [
            ("8x16x16 f16 to f32", Some("WGSL cannot express it")),
            ("16x16x16 i8 and u8 to i32", Some("WGSL cannot express it")),
            ("16x16x16 f16 to f16", Some("Keel's kernels take f16 and sum in f32")),
            ("16x16x16 f16 to f32", None),
        ]
    );
}
