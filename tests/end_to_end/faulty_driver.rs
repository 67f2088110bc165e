//! The whole stack above a Vulkan driver that misbehaves on request.
//!
//! `KEEL_TEST_FAULTY_DRIVER` names the driver's folder, and `KEEL_TEST_REAL_DRIVER` the library
//! that it forwards to, which must have cooperative matrices.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Home, Server, outcome, outside, run};

/// Rungs round differently. Every token of these prompts' answers wins by more than their tolerance of 0.05.
const PROMPTS: [&str; 4] =
    ["The harbour master kept a ledger of every ship", "Hello there", "1874 and 23", "Über dem Meer"];
const TOKENS: usize = 24;
/// Submissions to let pass: none strikes the first prefill, and more strike in mid-stream.
const MOMENTS: [(&str, usize); 3] = [("load", 0), ("prefill", 0), ("mid-stream", 9)];

struct Rig {
    home: Home,
    folder: PathBuf,
    real: PathBuf,
}

impl Rig {
    fn new() -> Option<Self> {
        Some(Self {
            folder: outside("KEEL_TEST_FAULTY_DRIVER")?,
            real: outside("KEEL_TEST_REAL_DRIVER")?,
            home: Home::new(),
        })
    }

    fn keel(&self, device: &str) -> Command {
        let (plain, mut command) = (self.home.keel(), Command::new(self.folder.join("with-faulty-driver")));
        command
            .arg(&self.real)
            .arg(self.home.0.path())
            .arg(plain.get_program())
            .current_dir(plain.get_current_dir().unwrap());
        for (name, value) in plain.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
            .envs([("WGPU_BACKEND", "vulkan"), ("KEEL_DEVICE", device)])
            .stdin(std::process::Stdio::null());
        command
    }

    fn serve(&self, device: &str, settings: &[(&str, &str)]) -> Server {
        Server::from(self.keel(device).args(["serve", "llama.gguf"]).envs(settings.iter().copied()))
    }

    /// Starts the driver's counters and its log afresh.
    fn arm(&self, fault: &str) {
        fs::write(self.home.0.path().join("log"), "").unwrap();
        fs::write(self.home.0.path().join("fault"), fault).unwrap();
    }

    fn log(&self) -> Vec<String> {
        fs::read_to_string(self.home.0.path().join("log"))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    fn has_struck(&self) -> bool {
        self.log().iter().any(|line| line != "loaded")
    }
}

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
            let Some(rig) = Rig::new() else { return };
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
    let Some(rig) = Rig::new() else { return };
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
