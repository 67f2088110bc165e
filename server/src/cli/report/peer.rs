//! Times llama.cpp on the same adapter and the same file.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use keel_engine::doctor::AdapterReport;
use serde::Deserialize;

use super::child;
use super::record::{Measure, Program, Record, Timed};
use super::work::ModelFile;
use crate::cli::speeds::{Sizes, median};

pub(super) struct Peer {
    bench: PathBuf,
    /// llama.cpp's name for the adapter, such as `Vulkan0`.
    pub device: String,
    is_software: bool,
}

/// A line of `llama-bench --output jsonl`.
#[derive(Deserialize)]
struct BenchLine {
    build_commit: String,
    flash_attn: serde_json::Value,
    n_prompt: usize,
    n_depth: usize,
    samples_ts: Vec<f64>,
}

/// A line of `llama-batched-bench --output-format jsonl`.
#[derive(Deserialize)]
struct BatchedLine {
    speed_tg: f64,
}

/// `llama-bench`, given itself, its folder, or the folder above that.
pub(super) fn find_in(place: &Path) -> Option<PathBuf> {
    let program = format!("llama-bench{EXE_SUFFIX}");
    let found = [place.into(), place.join(&program), place.join("bin").join(&program)]
        .into_iter()
        .find(|path| path.is_file());
    std::path::absolute(found?).ok()
}

impl Peer {
    /// llama.cpp is never timed on another device than `adapter`, nor on the CPU that it falls back to in silence.
    pub(super) fn on(adapter: &AdapterReport, bench: PathBuf, deadline: Instant) -> Result<Self, String> {
        let mut peer = Self { bench, device: String::new(), is_software: adapter.is_software };
        let mut listed = Vec::new();
        child::run(peer.command(&peer.bench).arg("--list-devices"), deadline, |line| {
            listed.extend(
                line.split_once(": ").map(|(id, description)| (id.to_string(), description.to_string())),
            );
        })?;
        let same = listed.iter().filter(|(_, description)| description.starts_with(&adapter.name));
        let (device, _) = same.min_by_key(|(id, _)| !id.starts_with(&adapter.backend)).ok_or_else(|| {
            let all: Vec<_> = listed.iter().map(|(id, description)| format!("{id}: {description}")).collect();
            format!("llama.cpp does not list {}; it has [{}]", adapter.name, all.join(", "))
        })?;
        peer.device = device.clone();
        Ok(peer)
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // llama.cpp passes over a software adapter unless that is named, and is fastest there without matrices.
        let settings = [
            ("GGML_VK_VISIBLE_DEVICES", "0"),
            ("GGML_VK_DISABLE_COOPMAT", "1"),
            ("GGML_VK_DISABLE_COOPMAT2", "1"),
        ];
        command.envs(
            settings.into_iter().filter(|(name, _)| self.is_software && std::env::var_os(name).is_none()),
        );
        command
    }

    fn loading(&self, program: &Path, file: &ModelFile) -> Command {
        let mut command = self.command(program);
        command.arg("-m").arg(&file.path).args(["-ngl", "999", "-dev", &self.device]);
        command
    }

    /// The same speeds as Keel's for these `sizes`. Prefill and decode are timed with flash attention and without.
    pub(super) fn time(
        &self,
        file: &ModelFile,
        sizes: Sizes,
        deadline: Instant,
        add: &mut dyn FnMut(Record),
    ) -> Result<(), String> {
        let Sizes { prefill, decode, depth, streams, runs } = sizes;
        let mut add = |measure, runs: Vec<f64>, method: String| {
            let model = file.name.clone();
            let method = format!("{}, {method}", self.device);
            add(Record::Speed(Timed {
                model,
                program: Program::LlamaCpp,
                measure,
                tokens_per_second: median(&runs),
                runs,
                method,
            }));
        };
        let mut bench = |flags: String, of_prompt: Measure| {
            let mut command = self.loading(&self.bench, file);
            let mut results = 0;
            child::run(command.args(format!("{flags} -r {runs} -o jsonl").split(' ')), deadline, |line| {
                let Some(line) =
                    serde_json::from_str::<BenchLine>(line).ok().filter(|line| !line.samples_ts.is_empty())
                else {
                    return;
                };
                let measure = match (line.n_prompt, line.n_depth) {
                    (0, 0) => Measure::Decode,
                    (0, _) => Measure::Depth,
                    _ => of_prompt,
                };
                add(
                    measure,
                    line.samples_ts,
                    format!("commit {}, flash attention {}", line.build_commit, line.flash_attn),
                );
                results += 1;
            })?;
            if results == 0 {
                Err("llama-bench printed no result that Keel can read".to_string())
            } else {
                Ok(())
            }
        };
        if let Some(depth) = depth {
            return bench(format!("-fa 1,0 -p 0 -n {decode} -d {depth}"), Measure::Prefill);
        }
        bench(format!("-fa 1,0 -p {prefill} -n {decode}"), Measure::Prefill)?;
        let Some(streams) = streams else { return Ok(()) };
        let batched = self.bench.with_file_name(format!("llama-batched-bench{EXE_SUFFIX}"));
        if !batched.is_file() {
            return bench(format!("-fa 1 -p {streams} -n 0"), Measure::Batch);
        }
        let context = streams * (decode + 1).next_multiple_of(256);
        let each_run = vec![streams.to_string(); runs].join(",");
        let flags = format!("-c {context} -npp 1 -ntg {decode} -npl {each_run} --output-format jsonl");
        let mut speeds = Vec::new();
        let ended = child::run(self.loading(&batched, file).args(flags.split(' ')), deadline, |line| {
            speeds.extend(serde_json::from_str::<BatchedLine>(line).map(|line| line.speed_tg));
        });
        if speeds.is_empty() {
            return ended.and(Err("llama-batched-bench printed no result that Keel can read".into()));
        }
        add(Measure::Streams, speeds, "llama-batched-bench".into());
        ended
    }
}
