//! Files that are damaged, or changed while they are served, give an error and never an answer.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::download::{Hub, serve_files};
use crate::operations::{ENDLESS, endless};
use crate::scripted;
use crate::store::{answer, blobs, create, from, keel};
use crate::support::{Home, Ran, Server, fixture, lines, outcome, run};

const MISMATCH: &str = "does not match its SHA-256";

fn blob_holding(home: &Home, words: &str) -> PathBuf {
    let holds =
        |blob: &PathBuf| fs::read(blob).unwrap().windows(words.len()).any(|at| at == words.as_bytes());
    blobs(home).into_iter().find(holds).unwrap()
}

fn file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// Flips a low bit of the last weight, which leaves it finite, and sets the file's time back.
fn flip_a_bit(path: &Path) {
    let modified = path.metadata().unwrap().modified().unwrap();
    let mut bytes = fs::read(path).unwrap();
    let at = bytes.len() - 4;
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
    // Only Unix has a time that cannot be set.
    if cfg!(unix) {
        fs::File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
    }
}

fn ask(home: &Home, model: &str) -> Ran {
    run(home.keel().args(["run", model, "Hello", "--max-tokens", "4"]))
}

#[test]
fn damaged_weights_are_refused_by_every_command_until_they_are_created_again() {
    let home = Home::new();
    create(&home, "boat", from("llama.gguf")).succeeded();
    create(&home, "ship", "FROM boat\nSYSTEM Be brief").succeeded();
    let expected = answer(&home, "ship");
    let blob = blob_holding(&home, "GGUF");
    flip_a_bit(&blob);

    for words in [MISMATCH, file_name(&blob), "pull or create boat:latest again"] {
        ask(&home, "ship").failed_with(words);
    }
    let inspected = run(home.keel().args(["inspect", "boat", "--json"]));
    let report: Value = serde_json::from_str(&inspected.output).unwrap();
    assert_eq!((inspected.code, &report["runs"]), (Some(1), &json!(false)));
    assert_eq!(report["problems"][0]["kind"], "damaged");
    let copy = home.0.path().join("copy.gguf");
    run(home.keel().args(["convert", "boat", "-o"]).arg(copy)).failed_with(MISMATCH);
    for command in ["cp boat raft", "tokenize boat", "bench boat"] {
        run(home.keel().args(command.split(' '))).failed_with(MISMATCH);
    }
    create(&home, "raft", "FROM boat").failed_with(MISMATCH);

    create(&home, "boat", from("llama.gguf")).succeeded();
    assert_eq!(answer(&home, "ship"), expected);
}

#[test]
fn an_emptied_or_missing_blob_of_any_kind_is_named_and_replaced() {
    let home = Home::new();
    let modelfile = from("llama")
        + "TEMPLATE {{ .System }}>{{ .Prompt }}\nSYSTEM Be brief\nPARAMETER top_k 3\nMESSAGE user Hi\nLICENSE Free";
    create(&home, "boat", &modelfile).succeeded();
    let expected = answer(&home, "boat");
    for (index, blob) in blobs(&home).iter().enumerate() {
        fs::write(blob, "").unwrap();
        ask(&home, "boat").failed_with(file_name(blob));
        if index % 4 == 0 {
            fs::remove_file(blob).unwrap();
            ask(&home, "boat").failed_with("is missing; to replace it");
        }
        create(&home, "boat", &modelfile).succeeded();
    }
    assert_eq!(answer(&home, "boat"), expected);
}

#[test]
fn a_running_server_refuses_a_blob_that_is_damaged_under_it_until_it_is_pulled_again() {
    let home = Home::new();
    let hub = Hub::answering(serve_files);
    let server = Server::from(home.keel().arg("serve").env("HF_ENDPOINT", &hub.url));
    let model = "hf.co/me/folder";
    let pull = || server.ok("/api/pull", json!({ "model": model, "stream": false }));
    let options = json!({ "temperature": 0, "num_predict": 8 });
    let request = json!({ "model": model, "prompt": "Hello", "stream": false, "options": options });
    pull();
    let expected = server.ok("/api/generate", &request)["response"].take();
    for words in ["\"merges\"", "data_offsets"] {
        let blob = blob_holding(&home, words);
        if cfg!(windows) {
            // It does not let a mapped file be written.
            server.ok("/api/generate", json!({ "model": model, "keep_alive": 0 }));
        }
        flip_a_bit(&blob);
        server.refuses("/api/generate", &request, 500, file_name(&blob));
        server.refuses("/api/tokenize", json!({ "model": model, "content": "a" }), 500, MISMATCH);
        pull();
        assert_eq!(server.ok("/api/generate", &request)["response"], expected);
    }
}

#[test]
fn damage_in_ollamas_store_is_refused_and_not_adopted() {
    let theirs = Home::new();
    let home = Home::new();
    create(&theirs, "old", from("llama.gguf")).succeeded();
    flip_a_bit(&blob_holding(&theirs, "GGUF"));
    for command in ["run old Hello", "cp old kept"] {
        run(home.keel().args(command.split(' ')).env("OLLAMA_MODELS", theirs.0.path().join("models")))
            .failed_with("again with Ollama");
    }
}

/// Leaves damage that moved no time, as a failing disk does: Keel's record says that the file is sound as it is now.
fn rot(home: &Home, blob: &Path) {
    flip_a_bit(blob);
    ask(home, "scripted").failed_with(MISMATCH);
    forget_damage(home, blob);
}

fn forget_damage(home: &Home, blob: &Path) {
    let record = home.0.path().join("models/verified/keel").join(&file_name(blob)["sha256-".len()..]);
    let verdict = fs::read_to_string(&record).unwrap();
    assert!(verdict.contains("false"), "{verdict}");
    fs::write(record, verdict.replace("false", "true")).unwrap();
}

#[test]
fn damage_that_moves_no_time_is_found_by_inspect_and_stops_a_running_model() {
    let home = Home::new();
    scripted::write(home.0.path(), ENDLESS);
    create(&home, "scripted", "FROM ./scripted").succeeded();
    let blob = blob_holding(&home, "data_offsets");
    rot(&home, &blob);
    assert!(run(home.keel().args(["inspect", "scripted"])).output.contains(MISMATCH));

    forget_damage(&home, &blob);
    let ran = run(home.keel().args(["run", "scripted", "Hi"]));
    assert!(ran.errors.contains("running on") && ran.errors.contains(MISMATCH), "{}", ran.errors);
    assert_eq!(ran.code, Some(1));

    forget_damage(&home, &blob);
    let server = Server::from(home.keel().arg("serve"));
    let (_, error) = outcome(lines(server.post("/api/generate", endless(json!({})))));
    assert!(error.unwrap().contains(file_name(&blob)));
    server.refuses("/api/generate", endless(json!({})), 500, MISMATCH);

    // The small files are hashed before every load.
    create(&home, "scripted", "FROM ./scripted").succeeded();
    rot(&home, &blob_holding(&home, "hidden_size"));
    ask(&home, "scripted").failed_with(MISMATCH);
}

#[test]
fn a_store_that_takes_no_records_is_checked_all_the_same() {
    let home = Home::new();
    create(&home, "boat", from("llama.gguf")).succeeded();
    let expected = answer(&home, "boat");
    // Permissions would not stop root.
    let records = home.0.path().join("models/verified");
    fs::remove_dir_all(&records).and_then(|()| fs::write(&records, "")).unwrap();
    assert_eq!(answer(&home, "boat"), expected);
    flip_a_bit(&blob_holding(&home, "GGUF"));
    ask(&home, "boat").failed_with(MISMATCH);
    keel(&home, "rm boat");
}

#[test]
fn a_file_with_a_zeroed_stretch_is_refused_though_it_passed_before() {
    let home = Home::new();
    let path = home.0.path().join("model.gguf");
    let mut bytes = fs::read(fixture("mixed.gguf")).unwrap();
    fs::write(&path, &bytes).unwrap();
    ask(&home, path.to_str().unwrap()).succeeded();
    bytes[200_000..216_384].fill(0);
    fs::write(&path, &bytes).unwrap();
    for words in ["model.gguf", "a long run of zero bytes", "finish the download"] {
        ask(&home, path.to_str().unwrap()).failed_with(words);
    }
}

/// Windows lets nobody write to a mapped file.
#[cfg(unix)]
mod in_place {
    use super::*;

    /// The weights of a model that says `tock` for ever, and fits the tokenizer of [`ENDLESS`].
    fn other_weights(home: &Home) -> Vec<u8> {
        let folder = scripted::write(&home.0.path().join("other"), ENDLESS);
        let mut bytes = fs::read(folder.join("model.safetensors")).unwrap();
        let header = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        let tensors: Value = serde_json::from_slice(&bytes[8..header]).unwrap();
        let end = header + tensors["lm_head.weight"]["data_offsets"][1].as_u64().unwrap() as usize;
        // The last row is the newest token's.
        bytes[end - 64 * 4..end].as_chunks_mut().0.fill(99f32.to_le_bytes());
        bytes
    }

    fn say(server: &Server) -> Value {
        let short = json!({ "stream": false, "options": { "num_predict": 3 } });
        server.ok("/api/generate", endless(short))["response"].take()
    }

    #[test]
    fn no_token_of_new_weights_is_sent_and_the_next_request_has_them() {
        for truncates in [true, false] {
            let home = Home::new();
            let weights = scripted::write(home.0.path(), ENDLESS).join("model.safetensors");
            let other = other_weights(&home);
            let server = Server::from(home.keel().arg("serve").arg(weights.parent().unwrap()));
            let mut stream = lines(server.post("/api/generate", endless(json!({}))));
            let first = stream.next();
            let mut file = fs::File::options().write(true).truncate(truncates).open(&weights).unwrap();
            std::io::Write::write_all(&mut file, &other).unwrap();

            let (text, error) = outcome(first.into_iter().chain(stream));
            assert!("tick tock ".repeat(text.len()).starts_with(&text), "{text:.200}");
            assert!(
                error.as_ref().is_some_and(|error| error.contains("model.safetensors was changed")),
                "{error:?}"
            );
            assert_eq!(say(&server), "tock tock tock ");
        }
    }

    #[test]
    fn a_rename_spares_the_answer_in_flight_and_a_removal_spares_the_loaded_model() {
        let home = Home::new();
        let weights = scripted::write(home.0.path(), ENDLESS).join("model.safetensors");
        let newer = home.0.path().join("newer");
        fs::write(&newer, other_weights(&home)).unwrap();
        let server = Server::from(home.keel().arg("serve").arg(weights.parent().unwrap()));
        let long = json!({ "options": { "num_predict": 1000 } });
        let mut stream = lines(server.post("/api/generate", endless(long)));
        let first = stream.next();
        fs::rename(newer, &weights).unwrap();
        assert_eq!(outcome(first.into_iter().chain(stream)), ("tick tock ".repeat(500), None));
        assert_eq!(say(&server), "tock tock tock ");
        fs::remove_dir_all(weights.parent().unwrap()).unwrap();
        assert_eq!(say(&server), "tock tock tock ");
    }

    #[test]
    fn every_answer_is_one_files_or_an_error_while_two_are_copied_over_each_other() {
        let home = Home::new();
        let path = home.0.path().join("llama.gguf");
        let originals = ["llama.gguf", "mixed.gguf"].map(fixture);
        fs::copy(&originals[0], &path).unwrap();
        let server = Server::from(home.keel().arg("serve").arg(&path));
        let tokens = || server.ok("/api/tokenize", json!({ "model": "llama", "content": "Hello" }));
        let [(ones_tokens, one), (others_tokens, other)] = originals.each_ref().map(|original| {
            fs::copy(original, &path).unwrap();
            (tokens(), outcome(server.stream("Hello", 24)).0)
        });
        assert!(one != other && ones_tokens != others_tokens);

        std::thread::scope(|scope| {
            let copier = scope.spawn(|| {
                let mut random = fastrand::Rng::with_seed(1);
                for round in 0..200 {
                    fs::copy(&originals[round % 2], &path).unwrap();
                    std::thread::sleep(std::time::Duration::from_micros(1 << random.u32(..16)));
                }
            });
            while !copier.is_finished() {
                let (text, error) = outcome(server.stream("Hello", 24));
                let is_right =
                    |whole: &String| if error.is_some() { whole.starts_with(&text) } else { *whole == text };
                assert!(is_right(&one) || is_right(&other), "{text:?} {error:?}");
            }
        });
        assert_eq!(outcome(server.stream("Hello", 24)), (other, None));
    }
}
