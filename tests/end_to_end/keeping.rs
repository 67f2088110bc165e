//! Weights and files go only when the user says so.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::store::{answer, blobs, create, from, keel};
use crate::support::{Home, Ran, Server, fixture, run};

fn age_blobs(home: &Home) {
    for blob in blobs(home) {
        let month = Duration::from_secs(30 * 24 * 60 * 60);
        fs::File::options().write(true).open(blob).unwrap().set_modified(SystemTime::now() - month).unwrap();
    }
}

#[track_caller]
fn kept_name(ran: &Ran) -> String {
    let (_, rest) =
        ran.errors.split_once("kept the earlier model as ").unwrap_or_else(|| panic!("{}", ran.errors));
    rest.split(';').next().unwrap().into()
}

#[test]
fn a_model_whose_folder_was_renamed_or_moved_keeps_its_weights() {
    let home = Home::new();
    create(&home, "mine", from("llama.gguf")).succeeded();
    let (expected, library) =
        (answer(&home, "mine"), home.0.path().join("models/manifests/registry.ollama.ai/library"));
    age_blobs(&home);
    let before = blobs(&home);
    fs::rename(library.join("mine"), library.join("mine (old)")).unwrap();
    drop(Server::from(home.keel().arg("serve")));
    fs::rename(library.join("mine (old)"), home.0.path().join("away")).unwrap();
    drop(Server::from(home.keel().arg("serve")));
    assert_eq!(blobs(&home), before);

    fs::rename(home.0.path().join("away"), library.join("mine (old)")).unwrap();
    create(&home, "twin", from("llama.gguf")).succeeded();
    keel(&home, "rm twin");
    assert_eq!(keel(&home, "prune --yes"), "nothing is unused\n");
    fs::rename(library.join("mine (old)"), library.join("mine")).unwrap();
    assert_eq!(answer(&home, "mine"), expected);
}

#[test]
fn replacing_a_name_keeps_its_weights_until_they_are_pruned() {
    let home = Home::new();
    let modelfile = home.0.path().join("Requantise");
    fs::write(&modelfile, "FROM mine").unwrap();
    create(&home, "other", from("architectures/qwen3.gguf")).succeeded();
    let others = blobs(&home).len();
    let replacements: [&dyn Fn() -> Ran; 3] = [
        &|| create(&home, "mine", from("llama.gguf")),
        &|| run(home.keel().args(["cp", "other", "mine"])),
        &|| run(home.keel().args(["create", "mine", "-q", "q8_0", "-f"]).arg(&modelfile)),
    ];
    for replace in replacements {
        create(&home, "mine", from("mixed.gguf")).succeeded();
        let (expected, before) = (answer(&home, "mine"), blobs(&home));
        let replaced = replace();
        assert!(before.iter().all(|blob| blob.exists()));
        let kept = kept_name(&replaced);
        assert!(!keel(&home, "list").contains(&kept));
        keel(&home, "rm mine");
        age_blobs(&home);
        drop(Server::from(home.keel().arg("serve")));
        assert!(keel(&home, "prune").starts_with(&kept));

        keel(&home, &format!("cp {kept} restored"));
        assert_eq!(answer(&home, "restored"), expected);
        keel(&home, "rm restored");
        assert!(keel(&home, "prune --yes").contains("freed"));
        assert_eq!(blobs(&home).len(), others);
    }
    assert!(!create(&home, "other", "FROM other\nSYSTEM Be brief").errors.contains("kept"));
    assert!(!answer(&home, "other").is_empty());
}

#[test]
fn the_server_says_what_it_kept_and_prunes_only_what_is_still_unused() {
    let home = Home::new();
    for (name, weights) in [("mine", "mixed.gguf"), ("other", "llama.gguf")] {
        create(&home, name, from(weights)).succeeded();
    }
    let (expected, server) = (answer(&home, "mine"), Server::from(home.keel().arg("serve")));
    // As `/save` asks.
    let saving = json!({ "model": "mine", "from": "other", "messages": [{ "role": "user", "content": "Hi" }], "stream": false });
    let kept = server.ok("/api/create", saving)["kept"].take();
    assert_eq!(server.get_json("/api/prune")["unused"][0]["name"], kept);
    server.post("/api/copy", json!({ "source": kept, "destination": "back" }));
    let files = blobs(&home).into_iter().map(|blob| json!(blob.file_name().unwrap().to_str()));
    assert_eq!(server.ok("/api/prune", json!({ "remove": Vec::from_iter(files.chain([kept])) }))["freed"], 0);
    assert_eq!(answer(&home, "back"), expected);
}

#[test]
fn replacing_a_conversation_keeps_it_unless_it_only_grew() {
    let home = Home::new();
    create(&home, "base", from("llama.gguf")).succeeded();
    create(&home, "mine", "FROM base\nMESSAGE user Hi").succeeded();
    assert!(
        !create(&home, "mine", "FROM base\nMESSAGE user Hi\nMESSAGE assistant Ho").errors.contains("kept")
    );
    let kept = kept_name(&run(home.keel().args(["cp", "base", "mine"])));
    assert!(keel(&home, &format!("show {kept} --modelfile")).contains("Ho"));
}

#[test]
fn no_command_writes_over_a_file_unless_forced() {
    let (home, precious) = (Home::new(), fs::read(fixture("mixed.gguf")).unwrap());
    let file = home.0.path().join("precious.gguf");
    for command in ["convert llama -o", "repair llama.gguf -o", "bench --shape smollm2-135m:Q4_0 --write"] {
        fs::write(&file, &precious).unwrap();
        run(home.keel().args(command.split(' ')).arg(&file))
            .failed_with("it exists; choose another name, or replace it with --force");
        assert!(fs::read(&file).unwrap() == precious);
        run(home.keel().args(command.split(' ')).arg(&file).arg("--force")).succeeded();
        assert!(fs::read(&file).unwrap() != precious);
    }
    run(home.keel().args(["doctor", "--junit"]).arg(&file)).failed_with("is not a report");
}
