//! Modelfiles, and the store that `create`, `cp` and `rm` change.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::scripted;
use crate::support::{Home, Ran, Server, fixture, outcome, run};

const TUNED: &str = r#"FROM "./tuned model.gguf"
TEMPLATE """{{- if .System }}
<|im_start|>system {{ .System }}<|im_end|>
{{- end }}
<|im_start|>user
{{ .Prompt }}<|im_end|>
<|im_start|>assistant
"""
SYSTEM """"""
PARAMETER stop <|im_start|>
PARAMETER stop <|im_end|>
"#;

pub fn create(home: &Home, name: &str, modelfile: impl AsRef<[u8]>) -> Ran {
    let path = home.0.path().join("Modelfile");
    fs::write(&path, modelfile).unwrap();
    run(home.keel().args(["create", name, "-f"]).arg(path))
}

pub fn from(name: &str) -> String {
    format!("FROM {}\n", fixture(name).display())
}

pub fn keel(home: &Home, arguments: &str) -> String {
    run(home.keel().args(arguments.split(' '))).succeeded()
}

pub fn answer(home: &Home, model: &str) -> String {
    keel(home, &format!("run {model} Hello --temperature 0 --max-tokens 16"))
}

pub fn blobs(home: &Home) -> Vec<PathBuf> {
    home.0.path().join("models/blobs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_fine_tuners_modelfile_works_however_it_was_saved_and_without_merges() {
    let (home, mut weights) = (Home::new(), fs::read(fixture("llama.gguf")).unwrap());
    let at = weights.windows(11).position(|window| window == b"ggml.merges").unwrap();
    weights[at + 10] = b'd';
    fs::write(home.0.path().join("tuned model.gguf"), weights).unwrap();
    let notepad = format!("\u{feff}{}", TUNED.replace('\n', "\r\n"));
    let wide = |bytes: fn(u16) -> [u8; 2]| notepad.encode_utf16().flat_map(bytes).collect();
    for (index, saved) in
        [TUNED.into(), notepad.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
            .iter()
            .enumerate()
    {
        let ran = create(&home, &format!("tuned:{index}"), saved);
        assert!(ran.code == Some(0) && ran.errors.contains("missing merges"), "{}", ran.errors);
    }
    let server = Server::from(home.keel().args(["serve", "llama.gguf"]));
    let listed = server.get_json("/api/tags")["models"].take();
    assert!((1..4).all(|index| listed[index]["digest"] == listed[0]["digest"]), "{listed}");

    let (expected, _) =
        outcome(server.stream("\n<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n", 16));
    assert_eq!(answer(&home, "tuned:3"), expected + "\n");
    let stops = format!("{0:30} \"<|im_start|>\"\n{0:30} \"<|im_end|>\"\n", "stop");
    assert_eq!(keel(&home, "show tuned:0 --parameters"), stops);
}

#[test]
fn a_model_is_built_on_copied_and_removed_without_a_server() {
    let home = Home::new();
    create(&home, "base", from("llama.gguf") + "PARAMETER top_k 5\nPARAMETER seed 1\nLICENSE one")
        .succeeded();
    let more =
        "FROM base\nSYSTEM Be brief\nPARAMETER top_k 1\nMESSAGE user Hi\nMESSAGE assistant Ho\nLICENSE two";
    create(&home, "me/brief:v1", more).succeeded();
    create(&home, "folder", from("llama")).succeeded();
    assert_eq!(
        [answer(&home, "base"), answer(&home, "folder")],
        [answer(&home, "llama.gguf"), answer(&home, "llama")]
    );
    assert_eq!(keel(&home, "show me/brief:v1 --license"), "one\ntwo\n");
    assert_eq!(
        keel(&home, "show me/brief:v1 --parameters").split_whitespace().collect::<Vec<_>>(),
        ["seed", "1", "top_k", "1"]
    );

    create(&home, "again", keel(&home, "show me/brief:v1 --modelfile")).succeeded();
    keel(&home, "cp again copy");
    keel(&home, "rm base me/brief:v1 again folder");
    let server = Server::from(home.keel().args(["serve", "llama.gguf"]));
    let turns = ["system\nBe brief", "user\nHi", "assistant\nHo", "user\nHello"]
        .map(|turn| format!("<|im_start|>{turn}<|im_end|>\n"));
    assert_eq!(
        answer(&home, "copy"),
        outcome(server.stream(&(turns.concat() + "<|im_start|>assistant\n"), 16)).0 + "\n"
    );
    assert!(
        keel(&home, "list").lines().skip(1).map(|line| line.split(' ').next().unwrap()).eq(["copy:latest"])
    );
    keel(&home, "rm copy");
    assert_eq!(blobs(&home), [""; 0].map(PathBuf::from));
    run(home.keel().args(["rm", "copy"])).failed_with("not found");
}

#[test]
fn create_quantises() {
    let (home, modelfile) = (Home::new(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&modelfile, from("mixed.gguf")).unwrap();
    run(home.keel().args(["create", "small", "-q", "q8_0", "-f"]).arg(modelfile.path())).succeeded();
    assert!(keel(&home, "show small").contains("Q8_0") && answer(&home, "small").len() > 8);
}

#[test]
fn an_adapter_is_applied_from_a_modelfile_and_from_the_command_line() {
    let home = Home::new();
    let (model, adapter) =
        (scripted::write(home.0.path(), &["one ", "two ", "three"]), home.0.path().join("lora"));
    // Attention is uniform and adds its values, and the adapter makes each value point at the state after "two ".
    let unit = |at: usize, size: f32| (0..64).map(|index| if index == at { size } else { 0.0 }).collect();
    let pairs = [("v_proj", vec![1.0; 64], unit(0, 1.0)), ("o_proj", unit(0, 1.0), unit(2, 9.0))];
    let tensors = pairs.into_iter().flat_map(|(name, down, up)| {
        let name = |side| format!("base_model.model.model.layers.0.self_attn.{name}.lora_{side}");
        [(name("A"), vec![1, 64], down), (name("B"), vec![64, 1], up)]
    });
    fs::create_dir(&adapter).unwrap();
    scripted::write_tensors(&adapter.join("adapter_model.safetensors"), tensors.collect());
    fs::write(adapter.join("adapter_config.json"), r#"{"peft_type": "LORA", "lora_alpha": 1}"#).unwrap();

    create(&home, "plain", "FROM scripted").succeeded();
    create(&home, "adapted", "FROM plain\nADAPTER ./lora").succeeded();
    let adapted = "three".repeat(16) + "\n";
    assert_eq!([answer(&home, "plain"), answer(&home, "adapted")], ["one two three\n", &adapted]);
    let given =
        run(home.keel().arg("run").arg(model).args(["Hi", "--max-tokens", "16", "--adapter"]).arg(adapter));
    assert_eq!(given.succeeded(), adapted);
    run(home.keel().args(["convert", "plain", "-o"]).arg(home.0.path().join("plain.gguf"))).succeeded();
    create(&home, "adapted", "FROM plain.gguf\nADAPTER ./lora").succeeded();
    create(&home, "again", keel(&home, "show adapted --modelfile")).succeeded();
    assert_eq!(answer(&home, "again"), adapted);
    create(&home, "other", from("llama.gguf") + "ADAPTER lora")
        .failed_with("that the adapter was trained on");
}

#[test]
fn create_fails_where_the_model_would() {
    let (home, whole) = (Home::new(), fs::read(fixture("llama.gguf")).unwrap());
    fs::write(home.0.path().join("cut.gguf"), &whole[..whole.len() - 1024]).unwrap();
    let cases = [
        ("FROM cut.gguf".into(), "truncated"),
        ("FROM ./absent.gguf".into(), "absent.gguf is not found"),
        (from("tokens.json"), "not a GGUF"),
        (from("blocks.gguf"), "architecture"),
        (from("llama.gguf") + "TEMPLATE {{ if .Prompt }}", "exactly one {{ end }}"),
        (from("llama.gguf") + "TEMPLATE {{ .System }}{{ end }}{{ .Prompt }}", "exactly one {{ end }}"),
        (from("llama.gguf") + "TEMPLATE {{ shout .Prompt }}", "\"shout\" not defined"),
        (from("llama.gguf") + "TEMPLATE {% for m in messages %}{% endfor %}", "it is Jinja"),
        (from("llama.gguf") + "PARAMETER heat 1", "(line 2): unknown parameter 'heat'"),
        (from("llama.gguf") + &"PARAMETER stop a\n".repeat(257), "at most 256 stop strings"),
        (from("llama.gguf") + "PARAMETER stop " + &"a".repeat(1025), "up to 1024 bytes"),
        (from("llama.gguf") + &"MESSAGE user a\n".repeat(10_000), "at most 10000 messages"),
    ];
    for (modelfile, words) in cases {
        create(&home, "bad", modelfile).failed_with(words);
    }
    assert_eq!(keel(&home, "list").lines().count(), 1);
}

#[test]
fn no_name_digest_or_file_name_leaves_the_store() {
    let (home, weights) = (Home::new(), fs::read(fixture("llama.gguf")).unwrap());
    let (server, digest) =
        (Server::from(home.keel().arg("serve")), format!("sha256:{}", hex::encode(Sha256::digest(&weights))));
    let upload = |digest: &str, bytes: &[u8]| {
        server.post_bytes(&format!("/api/blobs/{digest}"), bytes.into()).status()
    };
    assert_eq!(
        [
            upload(&digest, b"other"),
            upload("sha256:..%2F..%2Fx", b""),
            upload(&digest, &weights),
            upload(&digest, &weights)
        ],
        [400, 400, 201, 200]
    );

    let creation = |model: &str, file: &str, digest: &str| json!({ "model": model, "files": { file: digest }, "stream": false });
    server.ok("/api/create", creation("good", "m.gguf", &digest));
    for path in ["../x", "/tmp/x", "a/../../x", "..\\x", "C:\\x"] {
        server.refuses("/api/create", creation(path, "m.gguf", &digest), 400, "invalid model name");
        server.refuses("/api/create", creation("bad", path, &digest), 400, "must be relative");
        server.refuses("/api/create", creation("bad", "m.gguf", path), 400, "not a SHA-256");
        server.refuses("/api/create", json!({ "model": "bad", "from": path }), 400, "invalid model name");
        server.refuses(
            "/api/copy",
            json!({ "source": "good", "destination": path }),
            400,
            "invalid model name",
        );
        server.refuses("/api/pull", json!({ "model": path }), 400, "invalid model name");
    }
    assert_eq!((home.0.path().read_dir().unwrap().count(), blobs(&home).len()), (1, 2));
}

#[test]
fn writers_that_race_and_are_killed_leave_only_whole_models() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let modelfile = home.0.path().join("Modelfile");
    let started = std::time::Instant::now();
    create(&home, "a", from("mixed.gguf")).succeeded();
    let (duration, mut seen) = (started.elapsed(), 0);
    for round in 0..40 {
        fs::write(&modelfile, format!("{}SYSTEM {round}", from(["llama.gguf", "mixed.gguf"][round % 2])))
            .unwrap();
        let path = modelfile.to_str().unwrap();
        let commands = [
            &["create", "a", "-f", path][..],
            &["create", "b", "-f", path],
            &["cp", "a", "c"],
            &["rm", "c", "b"],
        ];
        let quiet = std::process::Stdio::null;
        let mut writers = commands
            .map(|command| home.keel().args(command).stdout(quiet()).stderr(quiet()).spawn().unwrap());
        std::thread::sleep(duration.mul_f64(3.0 * random.f64()));
        writers.iter_mut().for_each(|writer| drop((writer.kill(), writer.wait())));

        let models = home.0.path().join("models");
        let manifest =
            |name| fs::read(models.join(format!("manifests/registry.ollama.ai/library/{name}/latest"))).ok();
        for manifest in ["a", "b", "c"].into_iter().filter_map(manifest) {
            let manifest: Value = serde_json::from_slice(&manifest).unwrap();
            for layer in manifest["layers"].as_array().unwrap().iter().chain([&manifest["config"]]) {
                let digest = layer["digest"].as_str().unwrap().replace(':', "-");
                let blob = fs::read(models.join("blobs").join(&digest)).unwrap();
                assert_eq!(format!("sha256-{}", hex::encode(Sha256::digest(blob))), digest);
            }
            seen += 1;
        }
    }
    assert!(seen >= 40);
}

#[cfg(unix)]
#[test]
fn a_disk_that_fills_changes_nothing() {
    let home = Home::new();
    create(&home, "a", from("llama.gguf")).succeeded();
    let (before, expected) = (blobs(&home).len(), answer(&home, "a"));
    fs::write(home.0.path().join("Modelfile"), from("mixed.gguf")).unwrap();
    // A write past this many blocks fails, as it would on a full disk.
    let mut capped = home.keel_after("trap '' XFSZ; ulimit -f 100");
    run(capped.args(["create", "a", "-f"]).arg(home.0.path().join("Modelfile"))).failed_with("free space");
    assert_eq!((blobs(&home).len(), answer(&home, "a")), (before, expected));
}

#[cfg(target_os = "linux")]
#[test]
fn uploads_of_any_size_leave_a_twentieth_of_the_disk_free() {
    use sha2::{Digest, Sha256};
    const DISK_BYTES: usize = 20 << 20;
    let home = Home::new();
    // The disk exists only for the server, in a namespace of its own.
    let on_a_small_disk = |arguments: &[&str]| {
        let mount = format!("mount -t tmpfs -o size={DISK_BYTES} tmpfs \"$KEEL_HOME\"; exec \"$0\" \"$@\"");
        let mut command = home.configured(std::process::Command::new("unshare"));
        command.args(["-rm", "sh", "-ec", &mount, env!("CARGO_BIN_EXE_keel")]).args(arguments);
        command
    };
    if !on_a_small_disk(&["--version"]).output().is_ok_and(|ran| ran.status.success()) {
        return crate::support::skip("this user cannot mount a tmpfs in a namespace");
    }
    let server = Server::from(&mut on_a_small_disk(&["serve"]));
    let upload = |blob: Vec<u8>| {
        let reply =
            server.post_bytes(&format!("/api/blobs/sha256:{}", hex::encode(Sha256::digest(&blob))), blob);
        if reply.status() == 201 { Ok(()) } else { Err(reply.text().unwrap()) }
    };
    let assert_refused = |outcome: Result<(), String>| {
        assert!(outcome.as_ref().is_err_and(|text| text.contains("1.00 MiB must stay so")), "{outcome:?}");
    };
    assert_refused(upload(vec![0; DISK_BYTES - (1 << 19)]));
    // The refused one has left nothing behind, so these fit until they come near the reserve.
    let piece = DISK_BYTES / 80;
    let stored = (1..80).take_while(|&byte| upload(vec![byte; piece]).is_ok()).count();
    assert!((68..=76).contains(&stored), "{stored}");
    assert_refused(upload(vec![0; piece]));
}

#[test]
fn ollamas_store_is_served_and_never_altered() {
    let (theirs, home) = (Home::new(), Home::new());
    create(&theirs, "old", from("llama.gguf")).succeeded();
    let (expected, before) = (answer(&theirs, "old"), blobs(&theirs));
    let beside = |arguments: &str| {
        run(home.keel().args(arguments.split(' ')).env("OLLAMA_MODELS", theirs.0.path().join("models")))
    };
    assert_eq!(beside("run old Hello --temperature 0 --max-tokens 16").succeeded(), expected);
    beside("rm old").failed_with("which Keel never alters");
    beside("cp old kept").succeeded();
    assert_eq!(blobs(&theirs), before);
    drop(theirs);
    assert_eq!(answer(&home, "kept"), expected);
}

#[test]
fn commands_use_a_running_server() {
    let (home, server) = (Home::new(), Server::start());
    let keel = |arguments: &str| {
        run(home.keel().args(arguments.split(' ')).env("KEEL_HOST", &server.url)).succeeded()
    };
    assert_eq!(
        keel("run llama:latest Hello --temperature 0 --max-tokens 16 --keepalive -1s"),
        answer(&home, "llama.gguf")
    );
    let running = keel("ps");
    assert!(
        ["llama:latest", "100% CPU", "2048", "Forever"].iter().all(|cell| running.contains(cell)),
        "{running}"
    );
    keel("stop llama");
    assert_eq!(keel("ps").lines().count(), 1);
    assert!(keel("completions bash").contains("--limit-rate"));
}

#[test]
fn a_damaged_blob_is_replaced_by_the_next_create() {
    let home = Home::new();
    create(&home, "boat", from("llama.gguf")).succeeded();
    let (expected, weights) = (answer(&home, "boat"), fs::read(fixture("llama.gguf")).unwrap());
    let blob = blobs(&home).into_iter().find(|blob| fs::read(blob).unwrap() == weights).unwrap();
    fs::write(&blob, vec![0; weights.len()]).unwrap();
    create(&home, "boat", from("llama.gguf")).succeeded();
    assert_eq!(answer(&home, "boat"), expected);
}

#[cfg(unix)]
#[test]
fn no_blob_is_removed_while_a_folder_of_manifests_cannot_be_listed() {
    let home = Home::new();
    for name in ["team/kept", "spare"] {
        create(&home, name, from("llama.gguf")).succeeded();
    }
    let (team, away) =
        (home.0.path().join("models/manifests/registry.ollama.ai/team"), home.0.path().join("away"));
    fs::rename(&team, &away).unwrap();
    std::os::unix::fs::symlink("unmounted", &team).unwrap();
    keel(&home, "rm spare");
    assert!(run(home.keel().arg("list")).errors.contains("cannot list the models in"));
    fs::remove_file(&team).and_then(|()| fs::rename(away, team)).unwrap();
    assert_eq!(answer(&home, "team/kept"), answer(&home, "llama.gguf"));
}

#[test]
fn a_stored_name_wins_over_a_folder_and_a_misspelt_field_fails_at_create() {
    let home = Home::new();
    create(&home, "encoders", from("llama.gguf")).succeeded();
    assert_eq!(answer(&home, "encoders"), answer(&home, "llama.gguf"));
    assert_eq!(run(home.keel().args(["run", "encoders", ""])).succeeded(), "");
    for template in ["{{ .prompt }}", "{{ range .Messages }}{{ .Contnt }}{{ end }}"] {
        create(&home, "boat", format!("{}TEMPLATE {template}", from("llama.gguf"))).failed_with("spelling");
    }
}

#[test]
fn every_legal_name_is_stored_listed_and_removed_as_it_was_written() {
    let (home, long) = (Home::new(), "n".repeat(96));
    create(&home, "base", from("llama.gguf")).succeeded();
    let longest = format!("{}:65535/{long}/{long}:{long}", "h".repeat(247));
    let names = [
        "localhost:5000/me/tuned:q4",
        "con:nul",
        "aux/com1.v2:prn.",
        "dotted.:latest",
        "dotted:latest",
        &longest,
    ];
    for name in names {
        keel(&home, &format!("cp base {name}"));
    }
    // Wine allows names that Windows does not, so the spelling is checked too.
    let folder = if cfg!(windows) { "localhost%3A5000" } else { "localhost:5000" };
    assert!(home.0.path().join("models/manifests").join(folder).is_dir());
    let listed = keel(&home, "list");
    for name in names {
        assert_eq!(
            listed.lines().filter(|line| line.starts_with(&format!("{name} "))).count(),
            1,
            "{name}: {listed}"
        );
        assert_eq!(answer(&home, name), answer(&home, "base"));
        keel(&home, &format!("rm {name}"));
    }
    assert_eq!(keel(&home, "list").lines().count(), 2);
    run(home.keel().args(["cp", "base", &format!("{}/me/tuned", "h".repeat(256))])).failed_with("invalid");
}

#[test]
fn a_store_that_was_written_on_windows_opens_anywhere() {
    let (home, name) = (Home::new(), "localhost:5000/me/tuned");
    create(&home, "base", from("llama.gguf")).succeeded();
    let manifests = home.0.path().join("models/manifests");
    fs::create_dir_all(manifests.join("localhost%3A5000/me")).unwrap();
    fs::rename(
        manifests.join("registry.ollama.ai/library/base"),
        manifests.join("localhost%3A5000/me/tuned"),
    )
    .unwrap();
    assert!(keel(&home, "list").contains(name) && !answer(&home, name).is_empty());
    keel(&home, &format!("rm {name}"));
    assert_eq!(blobs(&home), Vec::<PathBuf>::new());
}

#[test]
fn the_modelfile_that_show_prints_makes_the_same_model() {
    let home = Home::new();
    let system = "Prix\u{a0}: 5\u{202f}€, 👩\u{200d}✈️, می\u{200c}روم";
    for weights in ["llama.gguf", "llama"] {
        create(&home, "base", format!("{}SYSTEM {system}\nLICENSE Free\nREQUIRES 0.9.0", from(weights)))
            .succeeded();
        assert_eq!(keel(&home, "show base --system"), format!("{system}\n"));
        let server = Server::from(home.keel().arg("serve"));
        let turns = [("user", "def f():\r\n  \"\"\"Doc.\"\"\"\n  pass"), ("assistant", ""), ("tool", "9")];
        let messages = turns.map(|(role, content)| json!({ "role": role, "content": content }));
        let parameters = json!({ "numa": true, "top_k": 1.5, "stop": ["\r\n", " "] });
        let fields = json!({
            "model": "odd", "from": "base", "messages": messages, "parameters": parameters, "stream": false,
        });
        server.ok("/api/create", fields);
        create(&home, "again", keel(&home, "show odd --modelfile")).succeeded();
        let [odd, again] = ["odd", "again"].map(|model| server.ok("/api/show", json!({ "model": model })));
        for field in ["system", "messages", "parameters", "license", "requires"] {
            assert!(!odd[field].is_null() && odd[field] == again[field], "{field}: {}", again[field]);
        }
    }
}

#[test]
fn a_stored_template_that_is_not_utf_8_is_refused_by_name() {
    let home = Home::new();
    create(&home, "boat", from("llama.gguf") + "TEMPLATE caf? {{ .Prompt }}").succeeded();
    let latin = b"caf\xe9 {{ .Prompt }}";
    let [old, new] = [b"caf? {{ .Prompt }}", latin].map(|template| hex::encode(Sha256::digest(template)));
    fs::write(home.0.path().join(format!("models/blobs/sha256-{new}")), latin).unwrap();
    let manifest = home.0.path().join("models/manifests/registry.ollama.ai/library/boat/latest");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace(&old, &new)).unwrap();
    run(home.keel().args(["run", "boat", "Hi"]))
        .failed_with("the template of boat:latest, is not UTF-8 at byte 3");
}

/// Listing a folder moves its time of access.
#[cfg(unix)]
#[test]
fn a_request_lists_no_other_models_folder_and_finds_a_name_in_any_case() {
    use std::time::{Duration, SystemTime};

    let home = Home::new();
    create(&home, "Boat:V1", from("llama.gguf")).succeeded();
    keel(&home, "cp boat:v1 other");
    let library = home.0.path().join("models/manifests/registry.ollama.ai/library");
    let server = Server::from(home.keel().arg("serve"));
    let long_ago = SystemTime::now() - Duration::from_secs(30 * 24 * 60 * 60);
    let age = |folder: &std::path::Path| {
        let times = fs::FileTimes::new().set_accessed(long_ago).set_modified(long_ago);
        fs::File::open(folder).unwrap().set_times(times).unwrap();
    };
    let was_listed = || library.join("other").metadata().unwrap().accessed().unwrap() > long_ago;
    age(&library);
    age(&library.join("other"));
    for model in ["Boat:V1", "BOAT:v1"] {
        server.ok("/api/generate", json!({ "model": model }));
        assert_eq!(server.get_json("/api/ps")["models"][0]["name"], "Boat:V1");
    }
    server.refuses("/api/show", json!({ "model": "newer" }), 404, "not found");
    assert!(!was_listed());

    keel(&home, "cp boat:v1 Newer");
    server.ok("/api/show", json!({ "model": "newer" }));
    keel(&home, "rm newer");
    server.refuses("/api/show", json!({ "model": "newer" }), 404, "not found");
    server.get_json("/api/tags");
    if !was_listed() {
        crate::support::skip("this file system keeps no times of access");
    }
}
