//! A model with a recurrent state, on a GPU: a second turn, faults, and the audit.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::support::Server;

fn serve(rig: &Rig, device: &str) -> Server {
    Server::from(rig.keel(device).args(["serve", "architectures/qwen3_5_text.gguf"]))
}

fn ask(server: &Server, prompt: &str, tokens: usize) -> Value {
    let options = json!({ "num_predict": tokens, "temperature": 0 });
    let request = json!({ "model": "qwen3_5_text", "prompt": prompt, "raw": true, "stream": false, "options": options });
    server.ok("/api/generate", request)["response"].take()
}

fn reload(server: &Server) {
    for keep_alive in [0, 600] {
        server.ok("/api/generate", json!({ "model": "qwen3_5_text", "keep_alive": keep_alive }));
    }
}

#[test]
fn a_second_turn_starts_from_a_snapshot_and_a_fault_costs_no_token() {
    let Some(rig) = Rig::new() else { return };
    let [cpu, gpu] = ["cpu", "gpu"].map(|device| serve(&rig, device));
    // The second leaves the first near its end, as when a template drops the thinking.
    let first = "The tide turns at noon, and the ships wait. ".repeat(60);
    let second = format!("{}Who measured them?", &first[..first.len() - 10]);
    let expected = ask(&cpu, &second, 12);
    reload(&gpu);
    let [whole, resumed] = [&first, &second].map(|prompt| {
        rig.arm("drop 1000000");
        ask(&gpu, prompt, 1);
        fs::metadata(rig.home.0.path().join("chances")).unwrap().len()
    });
    assert!(resumed > 0 && 3 * resumed < whole, "{resumed} submissions, and {whole} for the first turn");
    for fault in ["", "partial 60 1", "lost 5 1"] {
        rig.arm(fault);
        assert_eq!(
            (ask(&gpu, &second, 12), rig.has_struck()),
            (expected.clone(), !fault.is_empty()),
            "{fault}"
        );
    }
}

#[test]
#[ignore = "probes again after each of twenty kernels"]
fn the_kernels_that_keep_a_state_are_audited() {
    let Some(rig) = Rig::new() else { return };
    let [cpu, gpu] = ["cpu", "gpu,cpu"].map(|device| serve(&rig, device));
    let expected = ask(&cpu, "Hello there", 4);
    reload(&gpu);
    let listed = rig.home.0.path().join("pipelines");
    fs::write(&listed, "").unwrap();
    reload(&gpu);
    let verdicts =
        fs::read_dir(rig.home.0.path().join("cache/kernels")).unwrap().map(|file| file.unwrap().path());
    let passes: Vec<_> = verdicts.map(|file| (file.clone(), fs::read(file).unwrap())).collect();
    let mut caught = String::new();
    for pipeline in fs::read_to_string(&listed).unwrap().lines().collect::<BTreeSet<_>>() {
        passes.iter().for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
        rig.arm("");
        reload(&gpu);
        ask(&gpu, "Über", 2);
        rig.arm(&format!("skew:1.5:{pipeline}"));
        assert_eq!(ask(&gpu, "Hello there", 4), expected, "{pipeline}");
        let device = gpu.get_json("/api/ps")["models"][0]["device"].take();
        assert_eq!(device["faults"] != 0, rig.has_struck(), "{pipeline}");
        caught += &format!("{} {}", device["dropped_kernels"], device["last_fault"]);
    }
    for kernel in ["conv", "scan", "select", "head_norm"] {
        assert!(caught.contains(kernel), "{kernel}: {caught}");
    }
}
