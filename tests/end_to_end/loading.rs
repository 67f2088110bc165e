//! When models are loaded, shared and unloaded.

use serde_json::{Value, json};

use crate::operations::{ENDLESS, begin, endless, metric};
use crate::scripted;
use crate::support::{Home, Server, eventually, fixture, outcome, run, skip_for_want_of_a_gpu};

fn loaded(server: &Server) -> Vec<Value> {
    server.get_json("/api/ps")["models"].as_array().unwrap().clone()
}

fn loads(server: &Server) -> usize {
    // The log is read behind the server's back, so this waits for a line that comes after all the others.
    let marks = || server.log.lock().unwrap().matches("status=404").count();
    let before = marks();
    server.refuses("/api/show", json!({ "model": "absent" }), 404, "not found");
    eventually("the log has caught up", || marks() > before);
    server.log.lock().unwrap().matches(" loading ").count()
}

#[test]
fn idle_models_make_room() {
    let home = Home::new();
    let server = Server::from(
        home.keel().args(["serve", "llama.gguf", "mixed.gguf"]).env("OLLAMA_MAX_LOADED_MODELS", "1"),
    );
    let (expected, mut stream) = (outcome(server.stream("Hello", 400)), server.stream("Hello", 400));
    let first = stream.next();
    server.ok("/api/generate", json!({ "model": "mixed" }));
    assert_eq!(outcome(first.into_iter().chain(stream)), expected);
    let loaded = loaded(&server);
    assert_eq!((&loaded[0]["name"], loaded.get(1)), (&json!("mixed:latest"), None));
}

#[test]
fn a_model_kept_for_ever_stays_so_through_requests_that_say_nothing() {
    let server = Server::start();
    server.ok("/api/generate", json!({ "model": "llama", "keep_alive": -1 }));
    outcome(server.stream("Hello", 1));
    assert!(loaded(&server)[0]["expires_at"].as_str().unwrap() > "2100");
}

#[test]
fn names_and_options_that_come_to_the_same_share_one_load() {
    let home = Home::new();
    let modelfile = home.0.path().join("Modelfile");
    std::fs::write(&modelfile, format!("FROM {}", fixture("llama.gguf").display())).unwrap();
    run(home.keel().args(["create", "one", "-f"]).arg(modelfile)).succeeded();
    let server = Server::from(home.keel().arg("serve"));
    server.ok("/api/create", json!({ "model": "two", "from": "one", "system": "Be brief", "stream": false }));
    for (model, options) in [
        ("one", json!({})),
        ("two", json!({ "num_ctx": 4096 })),
        ("one", json!({ "num_ctx": 9000, "num_gpu": 99 })),
    ] {
        server.ok("/api/generate", json!({ "model": model, "options": options }));
    }
    assert_eq!((loads(&server), loaded(&server).len()), (1, 1));
    server.ok("/api/generate", json!({ "model": "two", "keep_alive": 0 }));
    assert_eq!(loaded(&server), [Value::Null; 0]);
}

#[test]
fn a_request_that_waits_for_a_reload_and_hangs_up_leaves_no_trace() {
    let server = scripted::serve(ENDLESS);
    let running = begin(&server, "/api/generate", &endless(json!({})));
    eventually("it is running", || metric(&server, "in_flight") == 1.0);
    let waiting = begin(&server, "/api/generate", &endless(json!({ "options": { "num_gpu": 0 } })));
    std::thread::sleep(std::time::Duration::from_millis(200));
    drop(waiting);
    let short = json!({ "stream": false, "options": { "num_ctx": 100_000, "num_predict": 1 } });
    assert_eq!(server.ok("/api/generate", endless(short))["response"], "tick ");
    drop(running);
    eventually("it is idle", || metric(&server, "in_flight") == 0.0);
    assert_eq!(loads(&server), 1);
}

#[test]
fn another_num_ctx_neither_reloads_the_model_nor_waits() {
    let server = scripted::serve(ENDLESS);
    server.ok("/api/generate", json!({ "model": "scripted", "options": { "num_ctx": 256 } }));
    let _running = begin(&server, "/api/generate", &endless(json!({})));
    eventually("it is running", || metric(&server, "in_flight") == 1.0);
    for context in [64, 1024] {
        let options = json!({ "num_ctx": context, "num_predict": 2000 });
        let reply = server
            .ok("/api/generate", endless(json!({ "stream": false, "truncate": false, "options": options })));
        assert_eq!(reply["context"].as_array().unwrap().len(), context);
        assert_eq!(loaded(&server)[0]["context_length"], context);
    }
    assert_eq!((loads(&server), metric(&server, "in_flight")), (1, 1.0));
}

#[test]
fn whichever_model_goes_idle_makes_room() {
    let (home, names) = (Home::new(), ["first", "second", "third"]);
    let folders = names.map(|name| home.0.path().join(name));
    for folder in &folders {
        std::fs::rename(scripted::write(home.0.path(), ENDLESS), folder).unwrap();
    }
    let server = Server::from(home.keel().arg("serve").args(folders).env("KEEL_MAX_LOADED_MODELS", "2"));
    let is_loaded =
        |name: &str| loaded(&server).iter().any(|model| model["name"] == format!("{name}:latest"));
    let [_first, second, _third] = names.map(|name| {
        let client = begin(&server, "/api/generate", &endless(json!({ "model": name })));
        eventually("it is running", || name == "third" || is_loaded(name));
        client
    });
    drop(second);
    eventually("the third is loaded", || is_loaded("third"));
    assert_eq!(names.map(is_loaded), [true, false, true]);
}

#[test]
fn an_idle_model_gives_up_the_gpu_to_one_that_would_otherwise_land_on_the_cpu() {
    let home = Home::new();
    let twin = home.0.path().join("twin.gguf");
    std::fs::copy(fixture("llama.gguf"), &twin).unwrap();
    let serve = |memory: u64| {
        let settings = [("KEEL_DEVICE", "0,cpu".into()), ("KEEL_GPU_MEMORY", memory.to_string())];
        Server::from(home.keel().args(["serve", "llama.gguf"]).arg(&twin).envs(settings))
    };
    let load = |server: &Server, model: &str| {
        server.ok("/api/generate", json!({ "model": model }));
        let places =
            loaded(server).into_iter().map(|model| model["device"]["placement"].as_array().unwrap().clone());
        places.map(|parts| parts.iter().all(|part| part["is_gpu"] == true)).collect::<Vec<_>>()
    };
    let roomy = serve(64 << 20);
    if load(&roomy, "llama") == [false] {
        return skip_for_want_of_a_gpu();
    }
    let plan = loaded(&roomy)[0]["device"]["placement"][0]["memory"].clone();
    let whole: u64 = plan.as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap()).sum();
    assert_eq!(load(&roomy, "twin"), [true, true]);

    let tight = serve(whole * 3 / 2);
    assert_eq!([load(&tight, "llama"), load(&tight, "twin")], [[true], [true]]);
    assert_eq!(loaded(&tight)[0]["name"], "twin:latest");
}
