//! The folder that says which fault to commit. Its counts outlast a process, and it can be changed while one runs.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;

/// The file `fault` holds `NAME[:ARGUMENT...] [SKIP [COUNT]]`.
#[derive(Default)]
pub(crate) struct Order {
    pub name: String,
    pub arguments: Vec<String>,
    skip: u64,
    count: u64,
}

fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("KEEL_FAULTS").unwrap_or_default()).join(name)
}

/// Gives the file's length afterwards.
pub(crate) fn append(name: &str, text: &str) -> u64 {
    let opened = File::options().create(true).append(true).open(path(name));
    let length =
        opened.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.stream_position()));
    length.expect("KEEL_FAULTS must name a folder that can be written")
}

/// Saves a module as the driver was given it.
pub(crate) fn keep(name: &str, module: &[u32]) {
    let bytes: Vec<u8> = module.iter().flat_map(|word| word.to_le_bytes()).collect();
    fs::write(path(name), bytes).expect("KEEL_FAULTS must name a folder that can be written");
}

impl Order {
    pub(crate) fn now() -> Self {
        let text = fs::read_to_string(path("fault")).unwrap_or_default();
        let mut words = text.split_whitespace();
        let mut parts = words.next().unwrap_or_default().split(':').map(String::from);
        let mut number = |otherwise| words.next().map_or(otherwise, |word| word.parse().expect("a count"));
        Self {
            name: parts.next().unwrap_or_default(),
            arguments: parts.collect(),
            skip: number(0),
            count: number(u64::MAX),
        }
    }

    pub(crate) fn factor(&self, otherwise: f32) -> f32 {
        self.arguments.first().map_or(otherwise, |factor| factor.parse().expect("a factor"))
    }

    /// Counts a chance to commit the fault `name`, and says whether to take it.
    pub(crate) fn strikes(&self, name: &str) -> bool {
        let is_due = |chance: u64| chance > self.skip && chance - self.skip <= self.count;
        let strikes = self.name == name && is_due(append("chances", "."));
        if strikes {
            append("log", &format!("{name}\n"));
        }
        strikes
    }
}
