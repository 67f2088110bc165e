//! `keel run` and `keel bench`.

use std::io::{Seek, Write};

use serde_json::Value;

use crate::support::{Home, run};

#[test]
fn run_prints_only_the_answer_and_repeats_it_for_a_seed() {
    let home = Home::new();
    let ask = |seed| {
        run(home.keel().args([
            "run",
            "llama.gguf",
            "Hello",
            "--max-tokens",
            "20",
            "--verbose",
            "--seed",
            seed,
        ]))
    };
    let first = ask("1");
    assert!(
        ["running on the CPU", "answer: 20 tokens"].iter().all(|words| first.errors.contains(words)),
        "{}",
        first.errors
    );
    assert!(!first.output.contains("tokens/s"));
    assert_eq!(first.output, ask("1").succeeded());
    assert_ne!(first.output, ask("2").succeeded());
}

#[test]
fn piped_input_goes_before_the_prompt() {
    let (home, mut piped) = (Home::new(), tempfile::tempfile().unwrap());
    piped.write_all("\u{feff}one\r\ntwo\r\n".as_bytes()).and_then(|()| piped.rewind()).unwrap();
    let greedy = ["run", "llama", "--temperature", "0", "--max-tokens", "9"];
    let typed = run(home.keel().args(greedy).arg("one\ntwo\n\nsum up")).succeeded();
    assert_eq!(run(home.keel().args(greedy).args(["sum", "up"]).stdin(piped)).succeeded(), typed);
}

#[test]
fn a_schema_is_read_as_an_editor_saved_it_and_an_empty_one_is_refused() {
    let home = Home::new();
    let ask = |format: &str| run(home.keel().args(["run", "llama.gguf", "Hi", "--format", format]));
    assert_eq!(ask("\u{feff}{\r\n  \"const\": \"aye\"\r\n}\r").succeeded().trim(), "\"aye\"");
    let mistakes =
        [("", "is empty"), ("\u{feff}\r", "is empty"), ("null", "not an object"), ("{\n,}", "line 2")];
    for (format, words) in mistakes {
        let ran = ask(format);
        assert!(ran.code == Some(2) && ran.errors.contains(words), "{format:?}: {}", ran.errors);
    }
}

#[test]
fn mistakes_are_named() {
    let (home, long) = (Home::new(), "word ".repeat(70));
    let cases: [(&[&str], &str); 7] = [
        (&["run", "absent.gguf", "Hi"], "absent.gguf: no such file"),
        (&["run", "absent", "Hi"], "cannot download absent:latest"),
        (&["run", "llama.gguf"], "the prompt is empty"),
        (&["run", "llama.gguf", "Hi", "--temperature", "-1"], "temperature is -1"),
        (&["run", "llama.gguf", &long, "--context", "64"], "the context holds 64"),
        (&["serve", "tokens.json"], "not a GGUF"),
        (&["serve", "llama", "llama.gguf"], "two models would be named llama:latest"),
    ];
    for (arguments, words) in cases {
        run(home.keel().args(arguments)).failed_with(words);
    }
    for (name, value, words) in [
        ("KEEL_DISABLE", "f32", "choose from matrix"),
        ("KEEL_GPU_TIMEOUT", "0", "seconds"),
        ("KEEL_CPU_PRECISION", "8", "int16 or int8"),
    ] {
        run(home.keel().arg("serve").env(name, value)).failed_with(words);
    }
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    run(home.keel().arg("serve").env_remove("KEEL_HOST").env("OLLAMA_HOST", address))
        .failed_with("probably holds it");
}

#[test]
fn bench_reports_both_speeds_as_json() {
    let arguments = ["bench", "llama.gguf", "--json", "--prefill", "70", "--decode", "5", "--runs", "2"];
    let report: Value = serde_json::from_str(&run(Home::new().keel().args(arguments)).succeeded()).unwrap();
    for (phase, tokens) in [("prefill", 70), ("decode", 5)] {
        assert_eq!(
            (&report[phase]["tokens"], report[phase]["runs"].as_array().unwrap().len()),
            (&tokens.into(), 2)
        );
        assert!(report[phase]["tokens_per_second"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(report["device"]["name"], "CPU");
}
