//! The log-probabilities of a prompt's own tokens, against llama.cpp's, and `keel perplexity`.

use std::fs;

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::scripted;
use crate::support::{Home, Server, events, fixture, merged, read_json, run};

/// Each prompt with the greedy tokens that follow it, and the log-probabilities of those.
fn continuations(list: &str, model: &str) -> (Vec<Vec<Value>>, Vec<Vec<f64>>) {
    let whole = |case: &Value| {
        let best = || case["tops"].as_array().unwrap().iter().map(|top| &top[0]);
        let tokens = case["tokens"].as_array().unwrap().iter().chain(best().map(|best| &best[0]));
        (tokens.cloned().collect(), best().map(|best| best[1].as_f64().unwrap()).collect())
    };
    read_json(&fixture(list))[model].as_array().unwrap().iter().map(whole).unzip()
}

fn scores(server: &Server, prompts: &[Vec<Value>]) -> Vec<Vec<f64>> {
    let reply = server
        .ok("/v1/completions", json!({ "prompt": prompts, "echo": true, "logprobs": 1, "max_tokens": 0 }));
    assert_eq!(reply["usage"]["total_tokens"], prompts.iter().map(Vec::len).sum::<usize>());
    let read = |(choice, prompt): (&Value, &Vec<Value>)| {
        let logprobs = choice["logprobs"]["token_logprobs"].as_array().unwrap();
        assert!(logprobs.len() == prompt.len() && logprobs[0].is_null());
        logprobs[1..].iter().map(|logprob| logprob.as_f64().unwrap()).collect()
    };
    reply["choices"].as_array().unwrap().iter().zip(prompts).map(read).collect()
}

#[track_caller]
fn assert_ends_with(found: &[Vec<f64>], expected: &[Vec<f64>], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let is_close =
            found.iter().rev().zip(expected.iter().rev()).all(|(one, other)| (one - other).abs() < tolerance);
        assert!(is_close, "{found:?} does not end with {expected:?}");
    }
}

#[test]
fn a_list_of_prompts_is_scored_whatever_the_cache_holds() {
    for (folder, model) in [("", "llama.gguf"), ("architectures/", "qwen3_5_text.gguf")] {
        let (prompts, expected) = continuations(&format!("{folder}answers.json"), model);
        let home = Home::new();
        let server = Server::from(home.keel().args(["serve", &format!("{folder}{model}")]));
        let first = scores(&server, &prompts);
        assert_ends_with(&first, &expected, 0.05);
        assert_eq!(scores(&server, &prompts), first);
    }
}

#[test]
fn a_fault_in_the_middle_of_a_prompt_costs_no_score() {
    let Some(rig) = Rig::new() else { return };
    let (prompts, expected) = continuations("answers.json", "llama.gguf");
    let server = rig.serve("gpu", &[]);
    let sound = scores(&server, &prompts);
    assert_ends_with(&sound, &expected, 0.3);
    rig.arm("lost 12 1");
    assert_ends_with(&scores(&server, &prompts), &sound, 0.05);
    assert!(rig.has_struck());
}

#[test]
fn an_echo_has_every_token_once_and_the_one_that_ends_the_answer() {
    let server = scripted::serve(&["Aye"]);
    let request = json!({ "prompt": "港?", "echo": true, "logprobs": 2, "temperature": 0 });
    let choice = server.ok("/v1/completions", &request)["choices"][0].take();
    assert_eq!(choice["text"], "港?Aye");
    let logprobs = &choice["logprobs"];
    assert_eq!(
        logprobs["tokens"],
        json!([r"bytes:\xe6", r"bytes:\xb8", r"bytes:\xaf", "?", "Aye", "<|im_end|>"])
    );
    assert_eq!(logprobs["text_offset"], json!([0, 1, 1, 1, 2, 5]));
    assert!(logprobs["top_logprobs"][0].is_null() && logprobs["top_logprobs"][1]["Aye"].is_number());

    let streamed = events(server.post("/v1/completions", merged(request, json!({ "stream": true }))));
    let choices = || streamed.iter().map(|event| &event["choices"][0]);
    assert_eq!(choices().filter_map(|choice| choice["text"].as_str()).collect::<String>(), "港?Aye");
    let each = choices().filter_map(|choice| choice["logprobs"]["token_logprobs"].as_array());
    assert_eq!(each.flatten().cloned().collect::<Value>(), logprobs["token_logprobs"]);

    let several =
        server.ok("/v1/completions", json!({ "prompt": ["a", "b"], "n": 2, "echo": true, "temperature": 0 }));
    let texts: Vec<_> = several["choices"].as_array().unwrap().iter().map(|choice| &choice["text"]).collect();
    assert_eq!(
        (texts, &several["usage"]["prompt_tokens"]),
        (["aAye", "aAye", "bAye", "bAye"].map(Value::from).iter().collect(), &json!(2))
    );
}

#[test]
fn a_model_is_no_distance_from_its_own_reference_and_a_wrong_one_is_refused() {
    let home = Home::new();
    let [text, saved, cut] =
        ["text", "saved", "cut"].map(|name| home.0.path().join(name).to_str().unwrap().to_string());
    let words = "The tide turns at noon,\nand the ships wait. ".repeat(8);
    let keel = |arguments: &[&str]| run(home.keel().args(["perplexity", "--json"]).args(arguments));
    let figures = |arguments: &[&str]| keel(arguments).succeeded().parse::<Value>().unwrap();
    fs::write(&text, &words).unwrap();
    let own = figures(&["llama.gguf", "-f", &text, "-c", "32", "--save-reference", &saved]);
    fs::write(&text, format!("\u{feff}{}", words.replace('\n', "\r\n"))).unwrap();
    let again = figures(&["llama.gguf", "-f", &text, "--reference", &saved]);
    assert_eq!([&again["perplexity"], &again["agreement"]], [&own["perplexity"], &json!(1.0)]);
    assert!(again["mean_divergence"].as_f64().unwrap().abs() < 1e-4, "{again}");

    keel(&["llama.gguf", "-f", &text, "-c", "32", "--save-reference", &saved]).failed_with("--force");
    keel(&["llama.gguf", "-f", &text]).failed_with("a chunk takes 512");
    keel(&["llama.gguf", "--reference", &saved, "-c", "16"]).failed_with("a context of 32");
    keel(&["llama.gguf", "--reference", &text]).failed_with("not a file of logits");
    keel(&["encoders/bert", "-f", &text, "-c", "8"]).failed_with("made to make embeddings");
    fs::write(&cut, &fs::read(&saved).unwrap()[..2000]).unwrap();
    keel(&["llama.gguf", "--reference", &cut]).failed_with("cut short");
    fs::write(&text, "Other words. ".repeat(90)).unwrap();
    keel(&["llama.gguf", "-f", &text, "--reference", &saved]).failed_with("other tokens");
}
