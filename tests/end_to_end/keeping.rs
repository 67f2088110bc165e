//! Weights and files go only when the user says so.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::store::{answer, blobs, create, from, keel};
use crate::support::{Home, Ran, Server, eventually, fixture, run};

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

/// Sends the first half of a blob, and gives the rest.
fn begin_upload(server: &Server, home: &Home, byte: u8) -> (TcpStream, Vec<u8>) {
    let mut blob = vec![byte; 1 << 20];
    let before = blobs(home);
    let digest = hex::encode(Sha256::digest(&blob));
    let mut stream = TcpStream::connect(&server.url["http://".len()..]).unwrap();
    let length = blob.len();
    write!(
        stream,
        "POST /api/blobs/sha256:{digest} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    )
    .unwrap();
    let rest = blob.split_off(length / 2);
    stream.write_all(&blob).unwrap();
    eventually("the upload has begun", || blobs(home).iter().any(|file| !before.contains(file)));
    (stream, rest)
}

#[test]
fn what_was_abandoned_goes_while_what_is_being_written_stays() {
    let home = Home::new();
    create(&home, "mine", from("llama.gguf")).succeeded();
    let folder = home.0.path().join("models/blobs");
    let live = Server::from(home.keel().arg("serve"));
    let (mut upload, rest) = begin_upload(&live, &home, 1);
    let mut kept = blobs(&home);
    let killed = Server::from(home.keel().arg("serve"));
    let abandoned = begin_upload(&killed, &home, 2);
    drop((killed, abandoned));

    let partial = |hours: u64| {
        let path = folder.join(format!("sha256-{hours:064}.partial"));
        let mut file = fs::File::create(&path).unwrap();
        file.write_all(b"begun").unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours * 60 * 60)).unwrap();
        (path, file)
    };
    kept.extend((1..20).map(|hours| partial(hours).0).collect::<Vec<_>>().drain(..8));
    let (stalled, writer) = partial(1000);
    writer.lock().unwrap();
    kept.push(stalled);

    keel(&home, "cp mine copy");
    let mut left = blobs(&home);
    left.sort();
    kept.sort();
    assert_eq!(left, kept);
    upload.write_all(&rest).unwrap();
    let whole = folder.join(format!("sha256-{}", hex::encode(Sha256::digest(vec![1; 1 << 20]))));
    eventually("the upload is stored", || whole.exists());
}

#[test]
fn mending_a_template_does_not_lose_the_conversation_beside_it() {
    let home = Home::new();
    create(&home, "mine", from("llama.gguf") + "TEMPLATE >{{ .Prompt }}\nMESSAGE user Hi").succeeded();
    let template = blobs(&home).into_iter().find(|blob| fs::read(blob).unwrap().starts_with(b">"));
    fs::write(template.unwrap(), "").unwrap();
    let kept = kept_name(&create(&home, "mine", from("llama.gguf") + "TEMPLATE >{{ .Prompt }}"));
    assert!(keel(&home, &format!("show {kept} --modelfile")).contains("MESSAGE user Hi"));
}
