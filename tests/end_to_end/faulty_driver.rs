//! The whole stack above a Vulkan driver that misbehaves on request.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::support::{Server, outcome, run};

/// Rungs round differently. Every token of these prompts' answers wins by more than their tolerance of 0.05.
const PROMPTS: [&str; 4] =
    ["The harbour master kept a ledger of every ship", "Hello there", "1874 and 23", "Über dem Meer"];
const TOKENS: usize = 24;
/// Chances to let pass: none strikes the first prefill, and more strike in mid-stream.
const MOMENTS: [(&str, usize); 3] = [("load", 0), ("prefill", 0), ("mid-stream", 9)];

fn four_streams(server: &Server) -> Vec<(String, Option<String>)> {
    std::thread::scope(|scope| {
        let streams = PROMPTS.map(|prompt| scope.spawn(move || outcome(server.stream(prompt, TOKENS))));
        streams.map(|stream| stream.join().unwrap()).into()
    })
}

fn device(server: &Server) -> Value {
    server.get_json("/api/ps")["models"][0]["device"].clone()
}

fn reload(server: &Server, load: bool) {
    for keep_alive in [0, 600].into_iter().take(1 + usize::from(load)) {
        assert_eq!(
            server.post("/api/generate", json!({ "model": "llama", "keep_alive": keep_alive })).status(),
            200
        );
    }
}

/// Once with only the GPU allowed; for ever with the CPU behind it; and for ever with nothing behind it.
fn strike_submissions(fault: &str) {
    let Some(rig) = Rig::new() else { return };
    let expected = four_streams(&Server::start());
    // Probing, with its slow compiles, is done first under the usual deadline.
    reload(&rig.serve("gpu", &[]), true);
    let settings = [("KEEL_GPU_TIMEOUT", if fault == "hang" { "2" } else { "30" })];
    let (alone, backed) = (rig.serve("gpu", &settings), rig.serve("gpu,cpu", &settings));
    // Only a load allocates.
    for (moment, skip) in MOMENTS.into_iter().filter(|(moment, _)| fault != "oom" || *moment == "load") {
        for (server, count) in [(&alone, "1"), (&backed, ""), (&alone, "")] {
            let case = format!("{fault} in {moment}, {count:?} times");
            rig.arm("");
            reload(server, moment != "load");
            rig.arm(&format!("{fault} {skip} {count}"));
            let found = four_streams(server);
            assert!(rig.has_struck(), "{case}");
            if count == "1" || server.url == backed.url {
                assert_eq!(found, expected, "{case}");
                assert_eq!(device(server)["is_gpu"], count == "1", "{case}");
                continue;
            }
            for ((text, error), (whole, _)) in found.iter().zip(&expected) {
                let error = error.as_ref().unwrap_or_else(|| panic!("{case}: no error"));
                assert!(
                    whole.starts_with(text) && error.contains("no device could run the model"),
                    "{case}: {error}"
                );
            }
            assert_eq!(server.get("/health").status(), 503, "{case}");
            rig.arm("");
            assert_eq!(
                (four_streams(server), server.get("/health").status().as_u16()),
                (expected.clone(), 200),
                "{case}"
            );
        }
    }
}

#[test]
fn dropped_submissions() {
    strike_submissions("drop");
}

/// Each strike is one dispatch of a step, and not the one that closes it.
#[test]
fn a_dispatch_that_is_cut_short() {
    let Some(rig) = Rig::new() else { return };
    let expected = outcome(Server::start().stream(PROMPTS[0], TOKENS));
    let server = rig.serve("gpu", &[]);
    reload(&server, true);
    for (earlier, skip) in (0..12).map(|case| (case, 1 + 4 * case)) {
        rig.arm(&format!("partial {skip} 1"));
        assert_eq!(outcome(server.stream(PROMPTS[0], TOKENS)), expected, "dispatch {skip}");
        assert_eq!(device(&server)["faults"], earlier + 1, "dispatch {skip}");
    }
}

#[test]
fn a_lost_device() {
    strike_submissions("lost");
}

#[test]
fn a_crash() {
    strike_submissions("crash");
}

#[test]
fn a_hang() {
    strike_submissions("hang");
}

#[test]
fn no_memory() {
    strike_submissions("oom");
}

#[test]
fn kernels_that_do_not_build_or_do_nothing() {
    let expected = four_streams(&Server::start());
    let faults = [
        ("reject-coopmat", "matrix"),
        ("crash-coopmat", "matrix"),
        ("wrong-coopmat", "matrix"),
        ("reject-f16", "f16"),
        ("reject-subgroup", "subgroups"),
        ("wrong-subgroup", "subgroups"),
    ];
    let preferred = [("KEEL_KERNELS", "matmul_matrix8_narrow,matvec_subgroups")];
    for (fault, capability) in faults {
        for count in ["1", ""] {
            let Some(rig) = Rig::with_matrices() else { return };
            rig.arm(&format!("{fault} 0 {count}"));
            let server = rig.serve("gpu", &preferred);
            assert_eq!(
                (four_streams(&server), rig.has_struck()),
                (expected.clone(), true),
                "{fault} {count}"
            );
            let device = device(&server);
            let is_used = device["capabilities"].as_array().unwrap().contains(&capability.into());
            let is_reported = device["fallbacks"].to_string().contains("was dropped");
            assert_eq!((is_used, is_reported), (count == "1", count != "1"), "{fault} {count}: {device}");
        }
    }
}

#[test]
fn a_driver_that_turns_bad_after_its_verdicts_were_cached() {
    let Some(rig) = Rig::with_matrices() else { return };
    let server = rig.serve("gpu", &[("KEEL_KERNELS", "matmul_matrix8_narrow,matvec_subgroups")]);
    let expected = four_streams(&server);
    for fault in ["wrong-coopmat", "crash-coopmat", "wrong-subgroup"] {
        reload(&server, false);
        rig.arm(fault);
        assert_eq!(four_streams(&server), expected, "{fault}");
        // Streams that keep in step never use the kernels for one token.
        assert_eq!(outcome(server.stream(PROMPTS[0], TOKENS)), expected[0], "{fault}");
        assert!(rig.has_struck(), "{fault}");
    }
}

#[test]
fn a_miscompiled_function_is_caught_before_the_first_token_whatever_was_cached() {
    for (fault, model) in
        [("miscompile:Sin:Cos", "llama.gguf"), ("miscompile:Tanh:Atan", "architectures/gemma2.gguf")]
    {
        let Some(rig) = Rig::new() else { return };
        let ask = |device| {
            run(rig.keel(device).args(["run", model, "Hello", "--temperature", "0", "--max-tokens", "9"]))
        };
        let expected = ask("cpu").succeeded();
        ask("gpu").succeeded();
        rig.arm(fault);
        let moved = ask("gpu,cpu");
        assert!(moved.errors.contains("the audit found"), "{fault}: {}", moved.errors);
        assert_eq!(moved.succeeded(), expected, "{fault}");
    }
}

#[test]
fn an_adapter_that_the_doctor_found_unusable_is_probed_again() {
    let Some(rig) = Rig::new() else { return };
    let ask = || run(rig.keel("gpu").args(["run", "llama.gguf", "Hello", "--max-tokens", "1"]));
    ask().succeeded();
    rig.arm("reject-all");
    assert_eq!(run(rig.keel("gpu").args(["doctor", "--kernel", "rope"])).code, Some(1));
    rig.arm("miscompile:Sin:Cos");
    let refused = ask();
    assert!(!refused.errors.contains("audit"), "{}", refused.errors);
    refused.failed_with("is off by");
}

/// Each kernel in turn goes wrong between two requests. The second must hold no token from it, nor the third a page.
#[test]
fn any_kernel_that_starts_to_give_wrong_numbers_is_caught() {
    let Some(rig) = Rig::new() else { return };
    // Long enough for attention to be merged, and drawn so that the device lists candidates.
    let options = json!({ "num_predict": 4, "temperature": 0.01, "seed": 1 });
    let request = json!({ "model": "llama", "prompt": PROMPTS[0].repeat(12), "raw": true, "stream": false, "options": options });
    let ask = |server: &Server| server.ok("/api/generate", &request)["response"].take();
    let expected = ask(&Server::start());
    let server = rig.serve("gpu,cpu", &[]);
    let listed = rig.home.0.path().join("pipelines");
    reload(&server, true);
    fs::write(&listed, "").unwrap();
    reload(&server, true);
    let verdicts =
        fs::read_dir(rig.home.0.path().join("cache/kernels")).unwrap().map(|file| file.unwrap().path());
    let passes: Vec<_> = verdicts.map(|file| (file.clone(), fs::read(file).unwrap())).collect();
    let mut struck = 0;
    for pipeline in fs::read_to_string(&listed).unwrap().lines().collect::<BTreeSet<_>>() {
        passes.iter().for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
        reload(&server, true);
        outcome(server.stream(PROMPTS[1], 2));
        rig.arm(&format!("skew:1.5:{pipeline}"));
        assert_eq!(ask(&server), expected, "{pipeline}");
        struck += usize::from(rig.has_struck());
        assert_eq!(device(&server)["faults"] != 0, rig.has_struck(), "{pipeline}");
        rig.arm("");
        assert_eq!(ask(&server), expected, "{pipeline}");
    }
    assert!(struck >= 8, "{struck}");
}

/// The first kernel that a step uses is the lookup, whose ids are only on the device in steady decode.
#[test]
fn a_lookup_that_goes_wrong_in_mid_answer_is_caught_within_eight_steps() {
    let Some(rig) = Rig::new() else { return };
    let server = rig.serve("gpu,cpu", &[]);
    let listed = rig.home.0.path().join("pipelines");
    reload(&server, true);
    fs::write(&listed, "").unwrap();
    reload(&server, true);
    // Those that are built before the lookup store no floats.
    let pipelines = fs::read_to_string(&listed).unwrap();
    let caught = pipelines.lines().find(|pipeline| {
        rig.arm(&format!("skew:1.5:{pipeline} 4 9"));
        outcome(server.stream(PROMPTS[0], TOKENS));
        rig.has_struck()
    });
    // The fault may outlast the step, and then the probe's finding is the device's last.
    assert!(caught.is_some() && device(&server)["last_fault"].to_string().contains("embed"));
    assert!(server.log.lock().unwrap().contains("audit found that embed"));
}

/// `KEEL_FUZZ_ROUNDS` faults, each of them in a worker that is then replaced.
#[test]
#[ignore = "takes half a second for each fault"]
fn seeded_faults_of_every_kind_give_no_wrong_token() {
    let Some(rig) = Rig::new() else { return };
    let number = |name, otherwise| std::env::var(name).map_or(otherwise, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(number("KEEL_FUZZ_SEED", 0));
    let expected = four_streams(&Server::start());
    let server = rig.serve("gpu", &[]);
    reload(&server, true);
    for round in 1..=number("KEEL_FUZZ_ROUNDS", 400) {
        let fault = match random.choice(["drop", "partial", "lost", "crash"]).unwrap() {
            "partial" => format!("partial:{} {} 1", random.f32(), random.usize(..300)),
            fault => format!("{fault} {} 1", random.usize(..20)),
        };
        rig.arm(&fault);
        assert_eq!(four_streams(&server), expected, "round {round}: {fault}");
        assert!(rig.has_struck(), "round {round}: {fault}");
    }
}

#[test]
fn a_driver_that_builds_nothing() {
    let Some(rig) = Rig::new() else { return };
    rig.arm("reject-all");
    let ask = |device| {
        run(rig.keel(device).args(["run", "llama.gguf", "Hello", "--temperature", "0", "--max-tokens", "9"]))
    };
    ask("gpu").failed_with("did not build");
    assert_eq!(ask("gpu,cpu").succeeded(), ask("cpu").succeeded());
    let doctor = run(rig.keel("gpu,cpu").arg("doctor"));
    assert!(
        doctor.code == Some(1)
            && doctor.output.contains("rejected")
            && doctor.output.contains("would use the CPU")
    );
}

#[test]
fn the_cpu_never_loads_a_driver() {
    let Some(rig) = Rig::new() else { return };
    let load = |server: Server, options| {
        server.post("/api/generate", json!({ "model": "llama", "options": options })).status()
    };
    assert_eq!(load(rig.serve("cpu", &[]), json!({})), 200);
    assert_eq!(load(rig.serve("", &[("OLLAMA_LLM_LIBRARY", "cpu_avx2")]), json!({})), 200);
    assert_eq!(load(rig.serve("gpu", &[]), json!({ "num_gpu": 0 })), 200);
    assert_eq!(rig.log(), [""; 0]);
    assert_eq!(load(rig.serve("auto", &[]), json!({})), 200);
    assert_eq!(rig.log()[0], "loaded");
}
