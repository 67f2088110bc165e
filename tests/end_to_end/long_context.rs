//! Contexts far beyond 4,096 tokens, with no setting for them.

use keel_engine::{LoadOptions, MemoryPlan};
use serde_json::{Value, json};

use crate::operations::ENDLESS;
use crate::scripted;
use crate::support::{Home, Server, fixture, read_json, skip_for_want_of_a_gpu};

const NAMES: [&str; 2] = ["gemma3_text", "lfm2"];

fn serve(device: &str) -> Server {
    let home = Home::new();
    let files = NAMES.map(|name| format!("long/{name}.gguf"));
    Server::from(home.keel().arg("serve").args(files).env("KEEL_DEVICE", device)).owning(home)
}

fn listed(server: &Server, name: &str) -> Value {
    let models = server.get_json("/api/ps")["models"].take();
    models.as_array().unwrap().iter().find(|model| model["name"] == format!("{name}:latest")).unwrap().clone()
}

fn cache(server: &Server, name: &str) -> u64 {
    listed(server, name)["device"]["placement"][0]["memory"]["cache"].as_u64().unwrap()
}

fn gives_llama_cpps_log_probabilities_after_16_000_tokens(device: &str) {
    let (server, answers) = (serve(device), read_json(&fixture("long/answers.json")));
    let prompt = std::fs::read_to_string(fixture("long/prompt.txt")).unwrap();
    for name in NAMES {
        if server.post("/api/generate", json!({ "model": name })).text().unwrap().contains("no GPU adapter") {
            return skip_for_want_of_a_gpu();
        }
        let (at_first, steps) = (cache(&server, name), answers[name]["tops"].as_array().unwrap());
        let options = json!({ "temperature": 0, "num_predict": steps.len() });
        let request = json!({
            "model": name, "prompt": prompt, "raw": true, "stream": false, "logprobs": true, "top_logprobs": 5, "options": options,
        });
        // The second time, it starts from the pages and the snapshot that the first left.
        for reply in [(); 2].map(|()| server.ok("/api/generate", &request)) {
            assert_eq!(reply["prompt_eval_count"], answers[name]["prompt_tokens"]);
            for (step, tops) in steps.iter().enumerate() {
                for (rank, expected) in tops.as_array().unwrap().iter().enumerate() {
                    let found = &reply["logprobs"][step]["top_logprobs"][rank]["logprob"];
                    let gap = found.as_f64().unwrap() - expected[1].as_f64().unwrap();
                    assert!(gap.abs() < 0.02, "{name}, step {step}: {found} and not {expected}");
                }
            }
        }
        let model = listed(&server, name);
        assert_eq!((&model["context_length"], &model["device"]["faults"]), (&json!(32_768), &json!(0)));
        assert!(cache(&server, name) > at_first);
    }
}

#[test]
fn on_the_cpu() {
    gives_llama_cpps_log_probabilities_after_16_000_tokens("cpu");
}

#[test]
fn on_the_gpu() {
    gives_llama_cpps_log_probabilities_after_16_000_tokens("gpu");
}

#[test]
fn an_idle_model_gives_up_its_memory_to_a_cache_that_has_to_grow() {
    let home = Home::new();
    let mut command = home.keel();
    command.arg("serve").args(NAMES.map(|name| format!("long/{name}.gguf"))).env("KEEL_DEVICE", "gpu");
    let roomy = Server::from(&mut command);
    let mut taken = 0;
    for name in NAMES {
        if roomy.post("/api/generate", json!({ "model": name })).text().unwrap().contains("no GPU adapter") {
            return skip_for_want_of_a_gpu();
        }
        let plan = listed(&roomy, name)["device"]["placement"][0]["memory"].take();
        taken += plan.as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>();
    }
    let tight = Server::from(command.env("KEEL_GPU_MEMORY", (taken + 1000).to_string()));
    NAMES.into_iter().for_each(|name| drop(tight.ok("/api/generate", json!({ "model": name }))));
    let count = || tight.get_json("/api/ps")["models"].as_array().unwrap().len();
    assert_eq!(count(), 2);
    let prompt = std::fs::read_to_string(fixture("long/prompt.txt")).unwrap();
    let third = &prompt[..prompt.floor_char_boundary(prompt.len() / 3)];
    tight.ok("/v1/completions", json!({ "model": NAMES[0], "prompt": third, "max_tokens": 1 }));
    assert_eq!(count(), 1);
}

#[test]
fn window_layers_hold_their_window_and_not_the_context() {
    let mut options = LoadOptions::default();
    options.context = Some(32_768);
    // Six layers of keys and values, each one head of 16 halves.
    let every_position = 6 * 2 * 16 * 2 * 32_768;
    assert!(3 * MemoryPlan::of(fixture("long/gemma3_text.gguf"), &options).unwrap().cache < every_position);
}

#[test]
fn an_answer_with_no_limit_ends_after_ten_times_4096_tokens_whatever_the_context() {
    let request = json!({ "model": "scripted", "prompt": "Hi", "stream": false });
    let reply = scripted::serve(ENDLESS).ok("/api/generate", request);
    assert_eq!((&reply["eval_count"], &reply["done_reason"]), (&json!(40_960), &json!("length")));
}
