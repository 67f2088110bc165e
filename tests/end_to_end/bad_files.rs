//! Files that cannot run are refused with the cause, and files that were merely saved oddly run.

use std::fs;
use std::path::{Path, PathBuf};

use keel_engine::ModelInfo;
use tempfile::TempDir;

use crate::support::fixture;

#[track_caller]
fn assert_refused(path: &Path, words: &[&str]) {
    let message = ModelInfo::read(path).unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes.splice(at..at + old.len(), new.bytes());
    bytes
}

/// A copy of the safetensors fixture, at a path that is not ASCII.
fn folder() -> (TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("模型 é");
    fs::create_dir(&folder).unwrap();
    for file in fixture("llama").read_dir().unwrap().map(Result::unwrap) {
        fs::write(folder.join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    (scratch, folder)
}

#[test]
fn a_gguf_that_cannot_run_is_refused_with_the_cause() {
    let (scratch, whole) = (tempfile::tempdir().unwrap(), fs::read(fixture("llama.gguf")).unwrap());
    let (path, length) = (scratch.path().join("model.gguf"), whole.len().to_string());
    assert_refused(&path, &["model.gguf", "no such file"]);
    let cases: [(Vec<u8>, &[&str]); 8] = [
        (whole[..whole.len() - 1024].into(), &["truncated", &length]),
        (Vec::new(), &["empty"]),
        (b"\x89PNG\r\n".into(), &["not a GGUF"]),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), &["Git LFS pointer"]),
        (b"\n<!DOCTYPE html>".into(), &["web page"]),
        (replaced(&whole, "GGUF\x03", "GGUF\x01"), &["version 1"]),
        (replaced(&whole, "llama", "mamba"), &["architecture \"mamba\" is not supported"]),
        (
            replaced(&whole, "blk.1.ffn_up", "blk.1.ffn_ZZ"),
            &["\"blk.1.ffn_up.weight\" is missing", "blk.1.ffn_ZZ"],
        ),
    ];
    for (bytes, words) in cases {
        fs::write(&path, bytes).unwrap();
        assert_refused(&path, words);
    }
    fs::write(&path, replaced(&whole, "GGUF\x03", "GGUF\x02")).unwrap();
    assert_eq!(ModelInfo::read(&path).unwrap(), ModelInfo::read(fixture("llama.gguf")).unwrap());
}

#[test]
fn a_folder_that_cannot_run_is_refused_with_the_cause() {
    let shard = "model-00002-of-00003.safetensors";
    let [weights, config] = [shard, "config.json"].map(|name| fs::read(fixture("llama").join(name)).unwrap());
    let cases = [
        (shard, None::<Vec<u8>>, &[shard, "missing"][..]),
        (shard, Some(weights[..weights.len() - 9].into()), &[shard, "truncated"]),
        ("tokenizer.json", None, &["tokenizer.json", "missing"]),
        ("config.json", Some(b"{\"a\": }".into()), &["config.json", "line 1"]),
        (
            "config.json",
            Some(replaced(&config, "size\": 72", "size\": 73")),
            &["layers.0.mlp.up_proj", "[73, 48]"],
        ),
    ];
    for (name, contents, words) in cases {
        let (_scratch, folder) = folder();
        contents
            .map_or_else(|| fs::remove_file(folder.join(name)), |bytes| fs::write(folder.join(name), bytes))
            .unwrap();
        assert_refused(&folder, words);
    }
}

#[test]
fn settings_saved_by_notepad_are_read_alike() {
    let (_scratch, folder) = folder();
    let config =
        format!("\u{feff}{}", fs::read_to_string(folder.join("config.json")).unwrap().replace('\n', "\r\n"));
    for bytes in [config.clone().into_bytes(), config.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fs::write(folder.join("config.json"), bytes).unwrap();
        assert_eq!(ModelInfo::read(&folder).unwrap(), ModelInfo::read(fixture("llama")).unwrap());
    }
}

#[test]
fn a_template_that_is_not_utf_8_is_refused_by_name() {
    let (scratch, folder) = folder();
    fs::write(folder.join("chat_template.jinja"), b"caf\xe9 {{ messages[0].content }}").unwrap();
    assert_refused(&folder, &["chat_template.jinja", "not UTF-8"]);

    let mut gguf = fs::read(fixture("llama.gguf")).unwrap();
    let at = gguf.windows(6).position(|window| window == b"endfor").unwrap();
    gguf[at] = 0xe9;
    let path = scratch.path().join("model.gguf");
    fs::write(&path, gguf).unwrap();
    assert_refused(&path, &["tokenizer.chat_template is not UTF-8"]);
}
