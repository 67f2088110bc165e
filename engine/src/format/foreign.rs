//! Recognises what people save under a model's name by mistake.

use crate::error::{Problem, ProblemKind};

/// What `file` is instead of a model, if its first bytes tell.
pub(super) fn recognise(file: &[u8]) -> Option<Problem> {
    let head = file[..file.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    let starts = |prefixes: &[&[u8]]| prefixes.iter().any(|prefix| head.starts_with(prefix));
    let (cause, remedy) = if file.is_empty() {
        ("the file is empty", "download it again")
    } else if starts(&[b"version https://git-lfs"]) {
        ("this is a Git LFS pointer, not the file it stands for", "run `git lfs pull` in its repository")
    } else if starts(&[b"<!doctype", b"<html", b"<?xml", b"<head"]) {
        ("this is a web page, not a model", "download the file itself rather than the page about it")
    } else if starts(&[b"pk\x03\x04"]) {
        ("this is a zip archive or a PyTorch checkpoint", "use the model's GGUF or safetensors files")
    } else if starts(&[b"lmgg", b"fmgg", b"tjgg"]) {
        ("this is a GGML file, the format before GGUF", "use a GGUF build of the model")
    } else {
        return None;
    };
    Some(Problem::new(ProblemKind::NotAModel, cause, remedy))
}
