//! The worker process is killed and frozen under a server that is streaming.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Home, Server, eventually, outcome};

pub fn workers(server: &Server) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap().map(Result::unwrap);
    let lists: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

fn signal(name: &str, id: u32) {
    // The process may have just ended by itself.
    Command::new("sh").args(["-c", "kill -s $0 $1", name, &id.to_string()]).output().unwrap();
}

fn figure(id: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.split_whitespace().next()?.into()))
}

fn faults(server: &Server) -> u64 {
    server.get_json("/health")["models"][0]["device"]["faults"].as_u64().unwrap()
}

#[test]
fn a_frozen_worker_is_replaced() {
    let home = Home::new();
    let server = Server::from(home.keel().args(["serve", "llama.gguf"]).env("KEEL_GPU_TIMEOUT", "1"));
    let expected = outcome(server.stream("Hello", 20));
    let frozen = workers(&server)[0];
    signal("STOP", frozen);
    assert_eq!(outcome(server.stream("Hello", 20)), expected);
    assert_eq!((faults(&server), figure(frozen, "State:")), (1, None));

    let cause = server.get_json("/health")["models"][0]["device"]["last_fault"].take();
    server.ok("/api/generate", json!({ "model": "llama", "keep_alive": 0 }));
    eventually("it is unloaded", || server.get_json("/health")["models"] == json!([]));
    let remembered = server.get_json("/health")["faults"].take();
    assert_eq!(
        [&remembered[0]["cause"], &remembered[0]["model"], &remembered[1]],
        [&cause, &json!("llama:latest"), &json!(null)]
    );
}

#[test]
fn no_worker_outlives_its_server() {
    for state in ["CONT", "STOP"] {
        let mut server = Server::start();
        outcome(server.stream("Hello", 1));
        let worker = workers(&server)[0];
        signal(state, worker);
        server.process.kill().unwrap();
        eventually("the worker is gone", || figure(worker, "State:").is_none_or(|state| state == "Z"));
    }
}

#[test]
fn five_hundred_kills_change_no_answer_and_leak_nothing() {
    let (server, mut random) = (Server::start(), fastrand::Rng::with_seed(1));
    let prompts = ["Hello", "The harbour", "1874", "Über"];
    let expected = prompts.map(|prompt| outcome(server.stream(prompt, 40)));
    let mut usage_after = |count| {
        while faults(&server) < count {
            let mut streams = prompts.map(|prompt| server.stream(prompt, 40));
            let read: Vec<_> = streams[3].by_ref().take(random.usize(..8)).collect();
            workers(&server).into_iter().for_each(|worker| signal("KILL", worker));
            let mut read = [Vec::new(), Vec::new(), Vec::new(), read].into_iter();
            assert_eq!(streams.map(|rest| outcome(read.next().unwrap().into_iter().chain(rest))), expected);
        }
        let id = server.process.id();
        let files = fs::read_dir(format!("/proc/{id}/fd")).unwrap().count();
        (figure(id, "RssAnon:").unwrap().parse::<usize>().unwrap(), files)
    };
    let (warm, last) = (usage_after(100), usage_after(600));
    println!("kB of memory and open files: {warm:?} after 100 kills, and {last:?} after 600");
    assert!(last.0 < warm.0 + 2048 && last.1 < warm.1 + 8, "{warm:?} grew to {last:?}");
    assert!(workers(&server).len() <= 1);
}
