//! `keel tokenize`, `inspect`, `repair` and `convert`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Home, Ran, fixture, read_json, run};

/// Renames a key or a tensor, or edits a string, in a way that moves nothing.
fn edit(file: &mut [u8], old: &str, new: &str) {
    let at = file.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    file[at..at + old.len()].copy_from_slice(new.as_bytes());
}

fn edited(home: &Home, edits: &[(&str, &str)]) -> PathBuf {
    let (path, mut file) = (home.0.path().join("模型 é.gguf"), fs::read(fixture("llama.gguf")).unwrap());
    edits.iter().for_each(|(old, new)| edit(&mut file, old, new));
    fs::write(&path, file).unwrap();
    path
}

fn answer(home: &Home, model: &Path, flags: &[&str]) -> Ran {
    let greedy = ["The harbour master's 3333 ships", "--temperature", "0", "--max-tokens", "12"];
    run(home.keel().arg("run").arg(model).args(greedy).args(flags))
}

fn inspect(home: &Home, model: &Path) -> Value {
    let ran = run(home.keel().args(["inspect", "--json"]).arg(model));
    let report: Value = serde_json::from_str(&ran.output).unwrap();
    assert_eq!(ran.code, Some(i32::from(report["runs"] == false)));
    report
}

fn write(home: &Home, command: &str, model: &Path, flags: &[&str]) -> (Ran, PathBuf) {
    let output = home.0.path().join("written.gguf");
    (run(home.keel().arg(command).arg(model).args(["--force", "-o"]).arg(&output).args(flags)), output)
}

#[test]
fn tokenize_prints_ids_and_reads_them_back() {
    let home = Home::new();
    let piped = |input: &[u8], arguments: &[&str]| {
        let path = home.0.path().join("input");
        fs::write(&path, input).unwrap();
        run(home.keel().arg("tokenize").args(arguments).stdin(File::open(path).unwrap()))
    };
    let ids = |text: &str, arguments: &[&str]| -> Value {
        serde_json::from_str(&piped(text.as_bytes(), arguments).succeeded()).unwrap()
    };
    let case = &read_json(&fixture("tokens.json"))["mixed.gguf"][2];
    let text = case[0].as_str().unwrap();
    assert_eq!(ids(text, &["mixed.gguf"]), case[1]);
    assert_eq!(piped(case[1].to_string().as_bytes(), &["mixed.gguf", "--decode"]).succeeded(), text);
    assert_eq!(ids("</s>", &["mixed.gguf", "--add-special", "--parse-special"]), json!([1, 2]));
    assert_ne!(ids("<|im_end|>", &["llama/tokenizer.json"]), json!([2]));
    piped(b"caf\xe9", &["llama"]).failed_with("not UTF-8 at byte 3");
    piped(b"[384]", &["llama", "--decode"]).failed_with("no token 384");
}

#[test]
fn inspect_reports_every_problem_at_once() {
    let home = Home::new();
    let sound = inspect(&home, &fixture("llama.gguf"));
    assert_eq!((&sound["problems"], &sound["info"]["vocabulary"]), (&json!([]), &json!(384)));

    let edits =
        [("blk.0.ffn_up", "blk.0.ffn_\x1bc"), ("{% endfor %}", "{% endfur %}"), ("ggml.pre", "ggml.per")];
    let path = edited(&home, &edits);
    let (mut file, length) = (fs::read(&path).unwrap(), fs::metadata(&path).unwrap().len().to_string());
    let middle = file.len() / 2;
    file[middle..middle + 8].fill(0xff);
    fs::write(&path, &file[..file.len() - 1024]).unwrap();

    let problems = inspect(&home, &path)["problems"].as_array().unwrap().clone();
    let words =
        [&length, "ffn_up.weight\" is missing", "has no place", "NaN", "ggml.pre is missing", "endfur"];
    assert_eq!(problems.len(), words.len(), "{problems:#?}");
    for (problem, words) in problems.iter().zip(words) {
        assert!(problem["cause"].as_str().unwrap().contains(words) && problem["remedy"] != "", "{problem}");
    }
    let ran = run(home.keel().arg("inspect").arg(&path));
    assert!(
        ran.output.contains("truncated") && !ran.output.contains('\x1b') && ran.errors.contains("6 problems")
    );
    write(&home, "repair", &path, &[]).0.failed_with("truncated");
}

#[test]
fn missing_merges_are_mended_at_load_and_for_good() {
    let home = Home::new();
    let expected = answer(&home, &fixture("llama.gguf"), &[]).succeeded();
    let broken = edited(&home, &[("ggml.merges", "ggml.merged")]);
    let (before, ran) = (fs::read(&broken).unwrap(), answer(&home, &broken, &[]));
    assert!(ran.errors.contains("repaired: rebuilt the 125 missing merges"), "{}", ran.errors);
    assert_eq!(ran.succeeded(), expected);

    let (ran, mended) = write(&home, "repair", &broken, &[]);
    assert!(ran.errors.contains("missing merges"), "{}", ran.errors);
    assert_eq!(inspect(&home, &mended)["repairs"], json!([]));
    assert_eq!(answer(&home, &mended, &[]).succeeded(), expected);

    let itself = home.0.path().join(".").join(broken.file_name().unwrap());
    run(home.keel().arg("repair").arg(&broken).arg("-o").arg(itself)).failed_with("never altered");
    assert!(fs::read(&broken).unwrap() == before);
}

#[test]
fn a_tokenizer_supplies_what_cannot_be_inferred() {
    let (home, supplied) = (Home::new(), ["--tokenizer", "llama/tokenizer.json"]);
    let expected = answer(&home, &fixture("llama.gguf"), &[]).succeeded();
    let broken = edited(&home, &[("ggml.merges", "ggml.merged"), ("ggml.pre", "ggml.per")]);
    answer(&home, &broken, &[]).failed_with("--tokenizer");
    answer(&home, &broken, &["--tokenizer", "text/qwen2.json"]).failed_with("another model's");
    assert_eq!(answer(&home, &broken, &supplied).succeeded(), expected);
    let (_, mended) = write(&home, "repair", &broken, &supplied);
    assert_eq!(answer(&home, &mended, &[]).succeeded(), expected);
}

#[test]
fn an_image_encoder_of_an_unknown_kind_leaves_a_model_that_takes_text() {
    let home = Home::new();
    let bundled = edited(&home, &[("rope_freqs.weight", "v.position.weight")]);
    assert!(answer(&home, &bundled, &[]).errors.contains("the model takes text only: its image encoder"));
    let (_, mended) = write(&home, "repair", &bundled, &[]);
    assert_eq!(inspect(&home, &mended)["warnings"], json!([]));
}

#[test]
fn a_gguf_is_quantised_to_each_format() {
    let (home, mixed) = (Home::new(), fixture("mixed.gguf"));
    for format in ["F16", "Q8_0", "Q4_0", "Q4_K_M"] {
        let (ran, output) = write(&home, "convert", &mixed, &["--quantize", &format.to_lowercase()]);
        assert_eq!(ran.errors.contains("already quantised"), format != "F16", "{}", ran.errors);
        let report = inspect(&home, &output);
        assert_eq!((&report["runs"], &report["info"]["quantization"]), (&json!(true), &json!(format)));
    }
    assert!(write(&home, "convert", &mixed, &["--quantize", "Q3"]).0.errors.contains("choose from F16"));
    run(home.keel().args(["convert", "mixed.gguf", "-o", "absent/out.gguf"]))
        .failed_with("cannot write absent");
}
