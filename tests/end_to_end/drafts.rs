//! Draft models and draft heads change no answer, and users can ask for them and see what they do.

use std::fs;

use keel_engine::{Event, Generation, LoadOptions, Model, Request, Source, Summary};
use serde_json::{Value, json};

use crate::answers::{check_one, named, options};
use crate::rig::Rig;
use crate::store::{answer, blobs, create, from, keel};
use crate::support::{Home, Server, eventually, fixture, merged, outside, read_json, run};

fn load(name: &str, draft: Option<&str>, options: &LoadOptions) -> Model {
    let source = draft.map(fixture).into_iter().fold(Source::from(fixture(name)), Source::with_draft);
    Model::load_with(source, options).unwrap()
}

fn greedy(prompt: &str, tokens: usize) -> Request {
    let mut request = Request::text(prompt);
    (request.sampling.temperature, request.sampling.repeat_penalty) = (0.0, 1.0);
    (request.max_tokens, request.ignore_end) = (Some(tokens), true);
    request
}

fn summary(generation: Generation) -> Summary {
    let Some(Ok(Event::Done(summary))) = generation.last() else { panic!("it did not finish") };
    summary
}

/// All at once, and then alone with no drafts. Gives the count of drafted tokens that were accepted, and of the others.
fn assert_unchanged(model: &Model, requests: &[Request]) -> [usize; 2] {
    let streams: Vec<_> = requests.iter().map(|request| model.generate(request.clone()).unwrap()).collect();
    let mut counts = [0; 2];
    for (found, request) in streams.into_iter().map(summary).zip(requests).collect::<Vec<_>>() {
        let mut plain = request.clone();
        (plain.speculate, plain.reuse_prefix) = (false, false);
        let expected = summary(model.generate(plain).unwrap());
        assert_eq!((&found.tokens, expected.drafted.tokens), (&expected.tokens, 0));
        counts[0] += found.drafted.accepted_tokens;
        counts[1] += found.drafted.tokens - found.drafted.accepted_tokens;
    }
    let status = model.device();
    assert_eq!((status.faults, status.draft.map(|draft| draft.faults)), (0, Some(0)));
    counts
}

fn has_a_gpu() -> bool {
    check_one(&named("llama.gguf"), &options("gpu", ""), 1.0).is_some()
}

#[test]
fn greedy_text_is_the_same_with_a_good_draft_a_bad_one_and_a_head() {
    let known = read_json(&fixture("draft_heads/guesses.json"))["qwen3_5_text"]["known"].take();
    let prompts = [known.as_str().unwrap(), "Who measured them?", "The tide turns. The tide turns. The"];
    let requests = prompts.map(|prompt| greedy(prompt, 40));
    // A window, two kinds of recurrent state and a latent cache each undo a miss in their own way.
    let pairs = [
        ("llama.gguf", Some("llama")),
        ("architectures/gemma2.gguf", Some("architectures/gemma2")),
        ("architectures/lfm2.gguf", Some("architectures/lfm2")),
        ("architectures/qwen2.gguf", Some("llama.gguf")),
        ("draft_heads/qwen3_5_text.gguf", None),
        ("draft_heads/glm4_moe_lite.gguf", None),
    ];
    for device in ["cpu", "gpu"].into_iter().take_while(|device| *device == "cpu" || has_a_gpu()) {
        for (name, draft) in pairs {
            let model = load(name, draft, &options(device, ""));
            // A seeded draft is unsure even where it is right. One of the model's own size is also too dear to be
            // tried often, so the scheduler takes about 40 answers to learn that, and more on a busy machine.
            let is_kept =
                (0..400).any(|_| assert_unchanged(&model, &requests[..1])[0] > 0 || name.contains("qwen2"));
            assert!(is_kept, "{name} on {device}");
            assert_unchanged(&model, &requests);
        }
        // Those models' drafts may be paused by now, but a new one's are not.
        let misses = |(name, draft)| assert_unchanged(&load(name, draft, &options(device, "")), &requests)[1];
        let round = |_| pairs.into_iter().map(misses).sum::<usize>();
        assert!((0..20).map(round).any(|missed| missed > 0), "{device}");
    }
}

#[test]
fn a_real_models_text_is_the_same_with_a_rougher_copy_as_its_draft() {
    let Some(folder) = outside("KEEL_TEST_MODELS") else { return };
    let source =
        Source::from(folder.join("smollm2-Q8_0.gguf")).with_draft(folder.join("smollm2-Q4_K_M.gguf"));
    let model = Model::load_with(source, &options("cpu", "")).unwrap();
    let requests = ["def fibonacci(n):", "The capital of France is"].map(|prompt| greedy(prompt, 12));
    assert!(assert_unchanged(&model, &requests)[0] > 0);
}

/// llama.cpp gave the five likeliest tokens at each step of the greedy answer. So among the answers that have kept to it,
/// the odds of the next token are known.
#[test]
fn sampled_tokens_keep_the_odds_that_llama_cpp_gives_them() {
    let case = read_json(&fixture("answers.json"))["llama.gguf"][0].take();
    let steps: Vec<Vec<(u32, f64)>> = serde_json::from_value(case["tops"].clone()).unwrap();
    for draft in ["llama", "architectures/qwen3.gguf"] {
        let (mut answers, mut drafted) = (Vec::new(), 0);
        for first_seed in (0..3000).step_by(100) {
            // A new one has yet to learn that so large a draft does not pay.
            let model = load("llama.gguf", Some(draft), &options("cpu", ""));
            for seed in first_seed..first_seed + 100 {
                let mut request = greedy(case["text"].as_str().unwrap(), 5);
                let sampling = &mut request.sampling;
                (sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p) = (1.0, 5, 1.0, 0.0);
                sampling.seed = Some(seed);
                let done = summary(model.generate(request).unwrap());
                drafted += done.drafted.tokens;
                answers.push(done.tokens[done.prompt_tokens..].to_vec());
            }
        }
        println!("{draft}: {drafted} tokens drafted");
        assert!(drafted > 100, "{draft}: {drafted}");
        for (step, tops) in steps.iter().enumerate() {
            let total: f64 = tops.iter().map(|(_, logprob)| logprob.exp()).sum();
            let chi_square = tops.iter().map(|(token, logprob)| {
                let expected = answers.len() as f64 * logprob.exp() / total;
                let found = answers.iter().filter(|answer| answer[step] == *token).count();
                (found as f64 - expected).powi(2) / expected
            });
            // With four degrees of freedom, chance passes this once in a thousand times.
            assert!(
                chi_square.clone().sum::<f64>() < 18.47,
                "{draft}, {step}: {:?}",
                chi_square.collect::<Vec<_>>()
            );
            answers.retain(|answer| answer[step] == tops[0].0);
        }
    }
}

fn generate(server: &Server, model: &str, prompt: &Value, options: Value) -> Value {
    let options = merged(json!({ "num_predict": 24, "temperature": 0, "repeat_penalty": 1 }), options);
    server.ok(
        "/api/generate",
        json!({ "model": model, "prompt": prompt, "raw": true, "stream": false, "options": options }),
    )
}

#[test]
fn a_gpu_that_drops_work_under_a_head_and_a_recurrent_state_costs_no_token() {
    let Some(rig) = Rig::new() else { return };
    let prompt = read_json(&fixture("draft_heads/guesses.json"))["qwen3_5_text"]["known"].take();
    let [cpu, gpu] = ["cpu", "gpu,cpu"]
        .map(|device| Server::from(rig.keel(device).args(["serve", "draft_heads/qwen3_5_text.gguf"])));
    let expected =
        generate(&cpu, "qwen3_5_text", &prompt, json!({ "draft_num_predict": 0 }))["response"].take();
    for fault in ["", "drop 3 1", "drop 6 1", "partial 150 1", "partial 260 1", "lost 7 1"] {
        rig.arm("");
        for keep_alive in [0, 600] {
            gpu.ok("/api/generate", json!({ "model": "qwen3_5_text", "keep_alive": keep_alive }));
        }
        rig.arm(fault);
        let reply = generate(&gpu, "qwen3_5_text", &prompt, json!({}));
        assert_eq!((&reply["response"], rig.has_struck()), (&expected, !fault.is_empty()), "{fault}");
        assert!(!fault.is_empty() || reply["draft_accepted_count"].as_u64() > Some(0), "{reply}");
    }
}

#[test]
fn replies_and_metrics_count_drafts_under_each_spelling_of_the_flag() {
    let (home, prompt) = (Home::new(), json!("Who measured them?"));
    for flag in ["--draft", "-md", "--model-draft"] {
        let server =
            Server::from(home.keel().args(["serve", "-m", "llama.gguf", flag, "llama", "--alias", "llama"]));
        let reply = generate(&server, "llama", &prompt, json!({}));
        let [drafted, accepted] =
            ["draft_count", "draft_accepted_count"].map(|name| reply[name].as_u64().unwrap());
        assert!((1..=drafted).contains(&accepted), "{reply}");
        let counted = format!("accepted_draft_tokens_total{{model=\"llama:latest\"}} {accepted}\n");
        eventually("the metrics count it", || server.get("/metrics").text().unwrap().contains(&counted));

        let plain = generate(&server, "llama", &prompt, json!({ "draft_num_predict": 0 }));
        assert_eq!((&plain["response"], &plain["draft_count"]), (&reply["response"], &Value::Null));
        // By now it has found that a draft of the model's own size is dear, and only tries it.
        let request = json!({ "prompt": prompt, "n_predict": 8, "temperature": 0 });
        eventually("a try is accepted", || {
            server.ok("/completion", &request)["timings"]["draft_n_accepted"].as_u64() > Some(0)
        });
        let forbidding =
            json!({ "prompt": prompt, "n_predict": 8, "temperature": 0, "speculative.n_max": 0 });
        assert_eq!(server.ok("/completion", forbidding)["timings"]["draft_n"], Value::Null);
        assert_eq!(server.get_json("/api/ps")["models"][0]["device"]["draft"]["faults"], 0);
    }
    let server = Server::from(home.keel().args([
        "serve",
        "-m",
        "llama.gguf",
        "-md",
        "llama",
        "--draft",
        "0",
        "--alias",
        "llama",
    ]));
    assert_eq!(generate(&server, "llama", &prompt, json!({}))["draft_count"], Value::Null);
    assert_eq!(server.get_json("/api/ps")["models"][0]["device"]["draft"], Value::Null);
}

fn accepts_drafts(home: &Home, arguments: &str) -> bool {
    let line = format!("run {arguments} Hello --temperature 0 --max-tokens 16 --verbose");
    let ran = run(home.keel().args(line.split(' ')));
    assert_eq!(ran.output, answer(home, "llama.gguf"), "{}", ran.errors);
    ran.errors.contains("the draft: running on") && ran.errors.contains("tokens accepted")
}

#[test]
fn a_modelfiles_draft_is_stored_inherited_and_shown() {
    let home = Home::new();
    assert!(accepts_drafts(&home, "llama.gguf --draft llama"));
    create(&home, "small", from("llama")).succeeded();
    for draft in
        [fixture("llama.gguf").display().to_string(), fixture("llama").display().to_string(), "small".into()]
    {
        create(&home, "quick", format!("{}DRAFT {draft}\n", from("llama.gguf"))).succeeded();
        create(&home, "heir", "FROM quick\n").succeeded();
        create(&home, "again", keel(&home, "show quick --modelfile")).succeeded();
        assert!(["quick", "heir", "again"].iter().all(|name| accepts_drafts(&home, name)), "{draft}");
    }
    keel(&home, "rm small heir again");
    assert!(accepts_drafts(&home, "quick"));
}

#[test]
fn show_and_inspect_name_what_drafts() {
    let home = Home::new();
    let draft = fixture("architectures/qwen3.gguf");
    create(&home, "quick", format!("{}DRAFT {}\n", from("llama.gguf"), draft.display())).succeeded();
    create(&home, "headed", from("draft_heads/qwen3_5_text.gguf")).succeeded();
    create(&home, "plain", from("llama.gguf")).succeeded();
    let words = |command: &str| keel(&home, command).split_whitespace().collect::<Vec<_>>().join(" ");
    for (command, expected) in [
        ("show quick", "Draft kind model architecture qwen3 "),
        ("show headed", "Draft kind head Capabilities"),
        ("inspect quick", " draft qwen3, "),
        ("inspect headed", " draft its own head "),
    ] {
        assert!(words(command).contains(expected), "{}", words(command));
    }
    assert!(!words("show plain").contains("Draft") && !words("inspect plain").contains(" draft "));
}

#[test]
fn a_stored_draft_that_is_damaged_costs_only_speed() {
    let home = Home::new();
    let draft = fixture("architectures/qwen3.gguf");
    create(&home, "quick", format!("{}DRAFT {}\n", from("llama.gguf"), draft.display())).succeeded();
    let bytes = fs::read(draft).unwrap();
    let blob = blobs(&home).into_iter().find(|blob| fs::read(blob).unwrap() == bytes).unwrap();
    fs::remove_file(&blob).unwrap();
    fs::write(&blob, &bytes[..bytes.len() / 2]).unwrap();
    let ran = run(home.keel().args(["run", "quick", "Hello", "--temperature", "0", "--max-tokens", "16"]));
    assert!(ran.errors.contains("runs without its draft"), "{}", ran.errors);
    assert_eq!(ran.succeeded(), answer(&home, "llama.gguf"));
    assert!(!keel(&home, "show quick").contains("Draft"));
    create(&home, "quick", format!("FROM quick\nDRAFT {}\n", fixture("llama").display())).succeeded();
    assert!(accepts_drafts(&home, "quick"));
}

#[test]
fn a_draft_that_cannot_serve_is_refused_by_name() {
    let home = Home::new();
    for (draft, cause) in [("mixed.gguf", "its vocabulary has"), ("encoders/bert", "must write text")] {
        let ran = run(home.keel().args(["run", "llama.gguf", "Hello", "--draft", draft]));
        [draft, cause].into_iter().for_each(|words| ran.failed_with(words));
        run(home.keel().args(["serve", "-m", "llama.gguf", "-md", draft])).failed_with(cause);
        create(&home, "quick", format!("{}DRAFT {}\n", from("llama.gguf"), fixture(draft).display()))
            .failed_with(cause);
    }
    create(&home, "quick", format!("{}DRAFT ./absent.gguf\n", from("llama.gguf"))).failed_with("absent.gguf");
    assert!(!keel(&home, "list").contains("quick"));
}

#[test]
fn ps_says_when_the_experts_are_on_the_cpu() {
    let Some(whole) = check_one(&named("mixtral.gguf"), &options("gpu", ""), 1.0) else { return };
    let (home, memory) = (Home::new(), whole.device().placement[0].memory);
    let room = (memory.total() - memory.weights / 4).to_string();
    let settings = [("KEEL_DEVICE", "0,cpu"), ("KEEL_GPU_MEMORY", &room)];
    let server = Server::from(home.keel().args(["serve", "architectures/mixtral.gguf"]).envs(settings));
    generate(&server, "mixtral", &json!("Hello"), json!({}));
    let listed = run(home.keel().arg("ps").env("KEEL_HOST", &server.url)).succeeded();
    assert!(listed.contains("CPU/GPU, experts on CPU"), "{listed}");
}
