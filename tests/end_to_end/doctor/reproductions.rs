//! Which kernel is blamed for a miscompiled instruction, and the folder that shows it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{doctor, failed, kernels, variants};
use crate::rig::Rig;
use crate::support::run;

const EXT_INST: u32 = 12;

/// Each fault, with its instruction's opcode and its number in `GLSL.std.450`, from the specifications. Then some
/// kernels that have it.
const MISCOMPILES: [(&str, u32, Option<u32>, &str); 12] = [
    ("Sin:Cos", EXT_INST, Some(13), "rope"),
    ("Tanh:Atan", EXT_INST, Some(21), "activate"),
    ("Exp:Exp2", EXT_INST, Some(27), "merge"),
    ("InverseSqrt:Sqrt", EXT_INST, Some(32), "head_norm_narrow"),
    ("RoundEven:Floor", EXT_INST, Some(2), "prepare_int8"),
    ("Fma:FMix", EXT_INST, Some(50), "norm_narrow,matfew_rows"),
    ("PackHalf2x16:PackSnorm2x16", EXT_INST, Some(58), "prepare_f16"),
    ("UnpackHalf2x16:UnpackUnorm2x16", EXT_INST, Some(62), "matvec_rows"),
    ("OpFDiv:OpFMul", 136, None, "route"),
    ("OpAtomicIAdd:OpAtomicISub", 234, None, "checksum"),
    ("OpAtomicUMax:OpAtomicUMin", 239, None, "attention_narrow"),
    ("OpFAdd:OpFSub", 129, None, "pool"),
];

fn contains(module: &[u8], opcode: u32, function: Option<u32>) -> bool {
    let words: Vec<u32> = module.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let starts = std::iter::successors(Some(5), |at| {
        Some(at + (words[*at] >> 16) as usize).filter(|next| *next < words.len())
    });
    starts
        .into_iter()
        .any(|at| words[at] & 0xffff == opcode && function.is_none_or(|function| words[at + 4] == function))
}

fn folder(kernel: &Value) -> PathBuf {
    kernel["reproduction"].as_str().unwrap_or_else(|| panic!("{kernel}")).into()
}

fn replay(rig: &Rig, folder: &Path) -> i32 {
    doctor(&mut rig.keel("0"), &format!("--replay {}", folder.display())).0
}

fn check_miscompiles(selection: impl Fn(&str) -> String) {
    for (fault, opcode, function, struck) in MISCOMPILES {
        let Some(rig) = Rig::new() else { return };
        rig.arm(&format!("miscompile:{fault}"));
        let (code, report) = doctor(&mut rig.keel("0"), &selection(struck));
        let named = failed(&report);
        println!("{fault}: {:?}", variants(named.iter().copied()));
        assert!(
            code == 1 && named.iter().any(|kernel| struck.contains(kernel["variant"].as_str().unwrap())),
            "{fault}: {named:?}"
        );
        let files = fs::read_dir(rig.home.0.path()).unwrap().map(|file| file.unwrap().path());
        let given: Vec<_> = files
            .filter(|file| file.extension().is_some_and(|end| end == "spv"))
            .map(|file| fs::read(file).unwrap())
            .collect();
        for kernel in &named {
            let module = fs::read(folder(kernel).join("kernel.spv")).unwrap();
            assert!(given.contains(&module) && contains(&module, opcode, function), "{fault}: {kernel}");
            assert_eq!(replay(&rig, &folder(kernel)), 1, "{fault}: {kernel}");
        }
        rig.arm("");
        named.iter().for_each(|kernel| assert_eq!(replay(&rig, &folder(kernel)), 0, "{fault}: {kernel}"));
    }
}

#[test]
fn a_miscompiled_instruction_is_blamed_on_kernels_that_have_it() {
    check_miscompiles(|struck| format!("--correctness-only --kernel {struck},elementwise"));
}

#[test]
#[ignore = "runs every kernel for each fault"]
fn no_other_kernel_is_blamed_for_a_miscompiled_instruction() {
    check_miscompiles(|_| "--correctness-only".into());
}

#[test]
fn attention_is_not_blamed_for_rope_even_if_rope_was_not_asked_for() {
    let Some(rig) = Rig::new() else { return };
    rig.arm("miscompile:Sin:Cos");
    for asked in ["rope,merge,attention_narrow,flash_lanes", "attention_narrow"] {
        let (_, report) = doctor(&mut rig.keel("0"), &format!("--kernel {asked}"));
        assert_eq!(variants(failed(&report)), ["rope"]);
        assert!(kernels(&report).iter().all(|kernel| kernel["speed"].is_null()));
    }
}

#[test]
fn a_kernel_that_does_not_build_or_that_crashes_has_a_reproduction() {
    let Some(rig) = Rig::with_matrices() else { return };
    for (fault, outcome) in
        [("reject-subgroup", "rejected"), ("crash-subgroup", "crashed"), ("wrong-subgroup", "wrong")]
    {
        rig.arm(fault);
        let (_, report) =
            doctor(&mut rig.keel("0"), "--kernel matvec_subgroups --correctness-only --format Q8_0");
        assert_eq!(kernels(&report)[0]["outcome"], outcome);
        assert_eq!(replay(&rig, &folder(&kernels(&report)[0])), 1);
        rig.arm("");
        assert_eq!(replay(&rig, &folder(&kernels(&report)[0])), 0);
    }
}

#[test]
fn a_reproduction_is_small_and_is_refused_when_it_is_damaged() {
    let Some(rig) = Rig::new() else { return };
    rig.arm("miscompile:Sin:Cos");
    let folder = folder(&kernels(&doctor(&mut rig.keel("0"), "--kernel rotate").1)[0]);
    rig.arm("");
    let values = fs::read_to_string(folder.join("values.csv")).unwrap();
    // It began with 80 tokens of over 1,000 values.
    assert!(values.lines().count() < 100 && values.contains(",yes"), "{values}");
    assert!(fs::read_to_string(folder.join("README.md")).unwrap().contains("| result | 5 | "));

    let with = |file: &str, change: &dyn Fn(Vec<u8>) -> Vec<u8>| {
        let whole = fs::read(folder.join(file)).unwrap();
        fs::write(folder.join(file), change(whole.clone())).unwrap();
        let ran = run(rig.keel("0").args(["doctor", "--replay"]).arg(&folder));
        fs::write(folder.join(file), whole).unwrap();
        ran
    };
    let replaced = |from: &'static str, to: &'static str| {
        move |bytes| String::from_utf8(bytes).unwrap().replace(from, to).into_bytes()
    };
    for file in ["reproduction.json", "values.csv", "binding-4.bin", "kernel.wgsl"] {
        with(file, &|bytes| bytes[..bytes.len() / 2].into()).failed_with(file);
        if !file.ends_with(".bin") {
            with(file, &|bytes| [b"\xef\xbb\xbf".into(), replaced("\n", "\r\n")(bytes)].concat()).succeeded();
        }
    }
    with("reproduction.json", &|_| b"[]".into()).failed_with("is not Keel's");
    with("reproduction.json", &replaced("reproduction 1", "reproduction 9")).failed_with("another release");
    let edited = with("kernel.wgsl", &replaced("sin(", "cos("));
    assert!(edited.code == Some(1) && edited.output.contains("has been edited"), "{}", edited.output);
    run(rig.keel("0").args(["doctor", "--replay", "."])).failed_with("has no reproduction.json");
}

#[test]
fn the_first_divergence_of_a_model_is_named_and_reproduced() {
    let Some(rig) = Rig::new() else { return };
    let diverge =
        |model: &str| doctor(&mut rig.keel("0"), &format!("--model {model} --prompt The_harbour_master"));
    for model in [
        "llama.gguf",
        "architectures/gemma2.gguf",
        "architectures/qwen3_next.gguf",
        "architectures/glm4_moe_lite.gguf",
    ] {
        let (code, report) = diverge(model);
        assert!(
            code == 0 && report["notes"].to_string().contains("no divergence"),
            "{model}: {:?}",
            failed(&report)
        );
    }
    rig.arm("miscompile:Sin:Cos");
    let (code, report) = diverge("llama.gguf");
    let [kernel] = failed(&report)[..] else { panic!("{report}") };
    assert!(
        code == 1
            && kernel["variant"] == "rope"
            && kernel["cause"].to_string().contains("layer 0, attention, in prefill"),
        "{kernel}"
    );
    assert_eq!(replay(&rig, &folder(kernel)), 1);
    rig.arm("");
    assert_eq!(replay(&rig, &folder(kernel)), 0);
}

#[test]
fn a_miscompiled_sum_is_not_blamed_on_the_checksum_that_is_probed_beside_it() {
    let Some(rig) = Rig::new() else { return };
    rig.arm("miscompile:OpFAdd:OpFSub");
    let (_, report) = doctor(&mut rig.keel("0"), "--kernel checksum --correctness-only");
    assert_eq!(variants(failed(&report)), ["embed"]);
}
