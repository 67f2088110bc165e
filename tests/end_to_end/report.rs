//! `keel report`, on one small model and beside a make-believe llama.cpp.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Home, Ran, eventually, fixture, read_json, run, skip_for_want_of_a_gpu};

/// None if there is no adapter. The report is in the home's folder `out`.
fn report(home: &Home, flags: &str) -> Option<(Ran, Vec<Value>, String)> {
    let mut command = home.keel();
    command.env_remove("KEEL_DEVICE").env("KEEL_GPU_MEMORY", "16MiB").current_dir(home.0.path());
    let ran = run(command.args(["report", "--output", "out"]).args(flags.split(' ')));
    if ran.errors.contains("no GPU adapter") {
        skip_for_want_of_a_gpu();
        return None;
    }
    let read = |name| fs::read_to_string(home.0.path().join("out").join(name)).expect(&ran.errors);
    let (records, page) = (read("report.jsonl"), read("report.md"));
    Some((ran, records.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), page))
}

#[test]
fn a_wrong_answer_fails_the_report_on_every_rung() {
    let (home, answers) = (Home::new(), read_json(&fixture("answers.json")));
    let mut wrong = answers["llama.gguf"].clone();
    wrong[0]["tops"][0][0][1] = json!(-99.0);
    for (folder, list) in [
        ("", json!({ "llama.gguf": answers["llama.gguf"] })),
        ("architectures", json!({ "../llama.gguf": wrong })),
        ("encoders", json!({})),
    ] {
        let folder = home.0.path().join("few").join(folder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("answers.json"), list.to_string()).unwrap();
    }
    fs::copy(fixture("llama.gguf"), home.0.path().join("few/llama.gguf")).unwrap();
    let Some((ran, records, page)) = report(&home, "--only fixtures --fixtures few") else { return };
    let advertised = records[1]["adapters"]["adapters"][0]["capabilities"].as_array().unwrap();
    for rung in advertised.iter().map(|rung| rung.as_str().unwrap()).chain(["core"]) {
        // The model's weights are f16, which int8 products do not serve.
        let row = format!("| {rung} | 1 of 2 | {} | ../llama.gguf, by 9.", if rung == "dot" { 0 } else { 2 });
        assert!(
            page.contains(&row) && page.contains(&format!("- Failed on {rung}: ../llama.gguf")),
            "{page}"
        );
    }
    assert!(ran.code == Some(1) && ran.output.ends_with("report.md\n"), "{}", ran.errors);
    assert!(report(&home, "--only fixtures").unwrap().0.errors.contains("holds a report already"));
}

#[test]
fn what_does_not_fit_is_left_out_and_a_killed_report_says_where_it_was() {
    let home = Home::new();
    let weights = || {
        home.0
            .path()
            .join("cache")
            .read_dir()
            .unwrap()
            .flatten()
            .filter(|it| it.path().join("lock").exists())
            .count()
    };
    let flags = "--only speed --shape smollm2-135m:Q4_0 --peer /bin/false";
    let Some((ran, _, page)) = report(&home, flags) else { return };
    assert!(ran.code == Some(0) && page.contains("Keel at depth was left out: it needs"), "{page}");

    let mut command = home.keel();
    command.env_remove("KEEL_DEVICE").current_dir(home.0.path()).stderr(std::process::Stdio::null());
    let mut killed = command.args(["report", "--output", "cut"]).args(flags.split(' ')).spawn().unwrap();
    let page = || fs::read_to_string(home.0.path().join("cut/report.md")).unwrap_or_default();
    eventually("a step has begun", || page().contains("Keel | - | unfinished"));
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert_eq!((page().matches("unfinished").count(), weights()), (1, 1));
    fs::remove_dir_all(home.0.path().join("out")).unwrap();
    report(&home, flags);
    assert_eq!(weights(), 0);
}

#[test]
fn a_peer_that_hangs_costs_only_what_it_had_not_printed() {
    let home = Home::new();
    let flags = format!(
        "--only speed --model {} --prefill 16 --decode 4 --depth 64 --runs 1",
        fixture("llama.gguf").display()
    );
    // This also fills the probe's cache, so that the steps below need little of their time.
    let Some((_, records, _)) = report(&home, &format!("{flags} --peer /bin/false")) else { return };
    fs::remove_dir_all(home.0.path().join("out")).unwrap();

    let (name, peer) =
        (records[1]["adapters"]["adapters"][0]["name"].as_str().unwrap(), home.0.path().join("llama-bench"));
    let line = json!({ "build_commit": "0", "flash_attn": true, "n_prompt": 16, "n_depth": 0, "samples_ts": [1.0, 9.0, 2.0] });
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in\n--list-devices) echo '  Other0: other'; echo '  Some1: {name} (1 MiB)';;\n\
         *'-d 64'*) echo 'no | depth' >&2; exit 3;;\n*'-dev Some1'*) echo '{line}'; exec sleep 600;;\nesac\n"
    );
    fs::write(&peer, script).unwrap();
    fs::set_permissions(&peer, fs::Permissions::from_mode(0o755)).unwrap();
    let (ran, records, page) = report(&home, &format!("{flags} --peer . --minutes 0.9")).unwrap();

    let speeds = records.iter().map(|record| &record["speed"]).filter(|speed| speed.is_object());
    let speeds: Vec<_> =
        speeds.map(|speed| format!("{} {}", speed["program"], speed["measure"]).replace('"', "")).collect();
    assert_eq!(
        speeds,
        ["keel decode", "keel prefill", "keel streams", "llama_cpp prefill", "keel depth"],
        "{page}"
    );
    for words in [
        " | 2.0 | ",
        "failed: it was stopped at the end",
        "failed: no \\| depth (exit status: 3)",
        "with decode after 64 tokens",
    ] {
        assert!(page.contains(words), "{words}: {page}");
    }
    assert_eq!(ran.code, Some(1));
}
