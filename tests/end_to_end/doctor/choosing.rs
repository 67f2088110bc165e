//! Which cases run.

use super::{doctor, failed, kernels};
use crate::rig::Rig;
use crate::support::{Home, run};

fn list(arguments: &str) -> Vec<String> {
    let listed =
        run(Home::new().keel().args(["doctor", "--list"]).args(arguments.split_whitespace())).succeeded();
    listed.lines().map(String::from).collect()
}

#[test]
fn filters_narrow_the_list_and_one_that_matches_nothing_is_refused() {
    assert_eq!(list("--kernel matvec_r*,conv"), ["conv", "matvec_rows Q8_0", "matvec_rows Q4_K"]);
    assert_eq!(list("--kernel matvec_rows --format q6_k"), ["matvec_rows Q6_K"]);
    assert_eq!(list("--kernel rope --shape 64"), ["rope 3x64 Q8", "rope 1x64 F32", "rope 8x64 F16"]);
    assert_eq!(list("--kernel rope --shape 7x96 --format q8_0"), ["rope 7x96 Q8"]);
    assert_eq!(list("--kernel matmul_tiled --shape 100x96"), ["matmul_tiled Q8_0 100x96"]);
    let refusals = [
        ("--kernel=ropes", "choose from receipt"),
        ("--format=Q9", "Q4_K"),
        ("--shape=4x129", "even size"),
        ("--shard=900/900", "no cases"),
    ];
    refusals
        .iter()
        .for_each(|(flag, cause)| run(Home::new().keel().args(["doctor", flag])).failed_with(cause));
}

#[test]
fn shards_hold_each_case_once() {
    let mut shards = [1, 2, 3].map(|shard| list(&format!("--thorough --shard {shard}/3"))).concat();
    let mut all = list("--thorough");
    shards.sort();
    all.sort();
    all.dedup();
    assert_eq!(shards, all);
}

#[test]
fn a_model_has_its_own_kernels_and_shapes() {
    let listed = list("--model llama.gguf --kernel matvec_rows,rope,embed");
    // By `gguf`'s reading of the file: Q, K and V together, their output, gate and up together, down, and the head.
    let products =
        ["160x48", "48x96", "144x48", "48x72", "384x48"].map(|shape| format!("matvec_rows F16 {shape}"));
    assert_eq!(listed, [&["rope 3x16 F16 6:2".into(), "embed F16 384x48".into()], &products[..]].concat());
    let Some(rig) = Rig::new() else { return };
    let arguments = "--model architectures/qwen3_moe.gguf --correctness-only --kernel route,gather,combine,pick,*_rows,*_narrow";
    let (code, report) = doctor(rig.keel("0").env("KEEL_DISABLE", "matrix"), arguments);
    assert_eq!((code, failed(&report), kernels(&report).len()), (0, Vec::new(), list(arguments).len()));
    assert!(kernels(&report).iter().all(|kernel| kernel["speed"].is_null()));
}
