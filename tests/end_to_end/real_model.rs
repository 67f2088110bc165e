//! SmolLM2-135M-Instruct through `keel serve`, on whichever backend is present. It runs on every platform.

use serde_json::{Value, json};
use sysinfo::{Pid, ProcessRefreshKind, RefreshKind, System};

use crate::support::{Home, Server, fixture, lines, outside, read_json, skip_for_want_of_a_gpu};

fn kill_workers(server: &Server) {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_processes(ProcessRefreshKind::nothing().without_tasks()),
    );
    let system = system.unwrap();
    let children = system
        .processes()
        .values()
        .filter(|process| process.parent() == Some(Pid::from_u32(server.process.id())));
    assert_eq!(children.filter(|worker| worker.kill()).count(), 1);
}

#[test]
fn smollm2_gives_llama_cpps_greedy_answer_on_the_gpu_even_when_its_worker_is_killed() {
    let Some(models) = outside("KEEL_TEST_MODELS") else { return };
    let (home, expected) = (Home::new(), read_json(&fixture("smollm2.json")));
    let server = Server::from(home.keel().arg("serve").arg(models.join("smollm2")).env("KEEL_DEVICE", "gpu"));
    let options = json!({ "temperature": 0, "repeat_penalty": 1, "num_predict": expected["tokens"] });
    let ask = || {
        server.post(
            "/api/chat",
            json!({ "model": "smollm2", "messages": expected["messages"], "options": options }),
        )
    };
    let text = |lines: Vec<Value>| {
        lines
            .iter()
            .map(|line| line["message"]["content"].as_str().unwrap_or_else(|| panic!("{line}")))
            .collect::<String>()
    };
    let device = || server.get_json("/api/ps")["models"][0]["device"].take();

    let first: Vec<Value> = lines(ask()).collect();
    if first[0]["error"].as_str().is_some_and(|error| error.contains("no GPU adapter")) {
        return skip_for_want_of_a_gpu();
    }
    let (answer, clean) = (text(first), device());
    println!("{answer:?} on {} with {}: {}", clean["name"], clean["backend"], clean["kernels"]);
    assert_eq!(
        (&json!(answer), &clean["faults"], &clean["fallbacks"]),
        (&expected["text"], &json!(0), &json!([]))
    );

    // A fast device may be done before the kill, and then it is the next answer that meets it.
    let mut stream = lines(ask());
    let begun = stream.next();
    kill_workers(&server);
    assert_eq!(
        [text(begun.into_iter().chain(stream).collect()), text(lines(ask()).collect())],
        [&*answer; 2]
    );
    assert_eq!((&device()["faults"], &device()["kernels"]), (&json!(1), &clean["kernels"]));
}
