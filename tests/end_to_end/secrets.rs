//! Keys, tokens and conversations reach only those whom they are for.

use reqwest::Method;
use serde_json::json;

use crate::download::{Hub, serve_files};
use crate::store::{create, from};
use crate::support::{Home, Server, run};

fn redirect(to: &str) -> Vec<u8> {
    format!("HTTP/1.1 307 X\r\nLocation: {to}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").into()
}

fn path(head: &str) -> &str {
    head.split(' ').nth(1).unwrap()
}

/// Another origin, which redirects each request to itself once and then serves it, and a first one that leads there.
fn two_origins(mut first: impl FnMut(&str) -> Option<Vec<u8>> + Send + 'static) -> [Hub; 2] {
    let other = Hub::answering(|head| match path(head).strip_prefix("/again") {
        Some(_) if head.contains(" /again/v2/") || head.contains(" /again/api/version") => {
            b"HTTP/1.1 404 X\r\n\r\n".into()
        }
        Some(_) => serve_files(&head.replacen("/again", "", 1)),
        None => redirect(&format!("/again{}", path(head))),
    });
    let url = other.url.clone();
    [
        Hub::answering(move |head| first(head).unwrap_or(redirect(&format!("{url}{}", &path(head)[1..])))),
        other,
    ]
}

fn seen(hub: &Hub) -> String {
    hub.requests.lock().unwrap().join("\n")
}

#[test]
fn a_secret_follows_no_redirect_to_another_origin() {
    let (home, [own, other]) = (Home::new(), two_origins(|_| None));
    run(home.keel().args(["pull", "hf.co/me/folder"]).env("HF_ENDPOINT", &own.url).env("HF_TOKEN", "sesame"))
        .succeeded();
    run(home
        .keel()
        .args(["pull", "hf.co/me/gguf:F16"])
        .env("HF_ENDPOINT", own.url.replace("//", "//me:p%40ss@")))
    .succeeded();
    run(home.keel().arg("list").env("KEEL_HOST", &own.url).env("KEEL_API_KEY", "latch")).succeeded();
    assert!(
        ["bearer sesame", "basic bwu6cebzcw==", "bearer latch"]
            .iter()
            .all(|secret| seen(&own).contains(secret))
    );
    assert!(seen(&other).contains("/again") && !seen(&other).contains("authorization"), "{}", seen(&other));
}

#[test]
fn nor_does_a_registrys_token() {
    let [own, other] = two_origins(|head| {
        let host = head.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
        let reply = match path(head) {
            path if path.starts_with("/token") => {
                "200 X\r\nConnection: close\r\n\r\n{\"token\": \"sesame\"}".to_string()
            }
            _ if head.contains("sesame") => return None,
            _ => format!(
                "401 X\r\nConnection: close\r\nWWW-Authenticate: Bearer realm=\"http://{host}/token\"\r\n\r\n"
            ),
        };
        Some(format!("HTTP/1.1 {reply}").into())
    });
    run(Home::new().keel().args(["pull", "boat"]).env("KEEL_REGISTRY", &own.url)).failed_with("not found");
    assert!(
        seen(&own).contains("bearer sesame")
            && seen(&other).contains("/again")
            && !seen(&other).contains("sesame")
    );
}

#[test]
fn no_error_quotes_a_secret() {
    let signed = Hub::answering(|_| redirect("http://127.0.0.1:1/file?signature=sesame"));
    let settings = [
        ("HF_ENDPOINT", "http://me:sesame@127.0.0.1:1"),
        ("HF_ENDPOINT", "me:sesame@127.0.0.1:1"),
        ("HF_ENDPOINT", "http://me:sesame/@127.0.0.1:1"),
        ("HF_ENDPOINT", &signed.url),
        ("HF_TOKEN", "sesame\nopen"),
        ("KEEL_HOST", "http://me:sesame@127.0.0.1:1"),
    ];
    for (name, value) in settings {
        let ran = run(Home::new().keel().args(["pull", "hf.co/me/folder"]).env(name, value));
        assert!(ran.code == Some(1) && !ran.errors.contains("sesame"), "{}", ran.errors);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_worker_is_given_no_secret() {
    let home = Home::new();
    let secrets = [
        ("KEEL_API_KEY", "sesame"),
        ("HF_TOKEN", "sesame"),
        ("AWS_SECRET_ACCESS_KEY", "sesame"),
        ("HF_ENDPOINT", "http://me:sesame@127.0.0.1:1"),
        ("https_proxy", "me:sesame@127.0.0.1:1"),
    ];
    let server =
        Server::from(home.keel().args(["serve", "llama.gguf"]).envs(secrets).env("MESA_DEBUG", "kept"));
    server
        .request(Method::POST, "/api/generate")
        .bearer_auth("sesame")
        .body(r#"{"model": "llama"}"#)
        .send()
        .unwrap();
    let environment =
        std::fs::read(format!("/proc/{}/environ", crate::supervision::workers(&server)[0])).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    assert!(environment.contains("MESA_DEBUG=kept") && !environment.contains("sesame"));
}

#[test]
fn a_server_that_should_have_a_key_does_not_start_without_one() {
    let home = Home::new();
    // A port that is taken ends a server that starts all the same.
    let taken = Hub::answering(|_| Vec::new());
    let refused = |settings: &[(&str, &str)]| {
        run(home.keel().arg("serve").envs(settings.iter().copied()).env("KEEL_HOST", &taken.url))
    };
    for empty in ["", " ", "\"\""] {
        refused(&[("KEEL_API_KEY", empty)]).failed_with("KEEL_API_KEY is empty");
    }
    let deployed = |name: &str| {
        std::fs::read_to_string(format!("{}/../deploy/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let container = deployed("Containerfile");
    let words =
        container.lines().filter_map(|line| line.strip_prefix("ENV ")).flat_map(str::split_whitespace);
    let settings: Vec<_> = words.filter_map(|word| word.split_once('=')).collect();
    refused(&settings).failed_with("set KEEL_API_KEY, or KEEL_REQUIRE_API_KEY=0");
    for told in [("KEEL_API_KEY", "sesame"), ("KEEL_REQUIRE_API_KEY", "0")] {
        refused(&[&settings[..], &[told]].concat()).failed_with("cannot listen");
    }
    assert!(deployed("kubernetes.yaml").contains("name: KEEL_API_KEY"));
}

#[test]
fn without_a_key_another_host_asks_but_changes_nothing() {
    let home = Home::new();
    create(&home, "mine", from("llama.gguf")).succeeded();
    let from_afar = |server: &Server, method, route: &str| {
        let fields = json!({ "model": "mine", "from": "mine", "source": "mine", "destination": "copy", "stream": false });
        let request =
            server.request(method, route).header("x-forwarded-for", "203.0.113.7").bearer_auth("sesame");
        let reply = request.json(&fields).send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    };
    let server = Server::from(home.keel().arg("serve"));
    let posts = ["create", "pull", "copy", "prune", "blobs/sha256:0"].map(|route| (Method::POST, route));
    for (method, route) in posts.into_iter().chain([(Method::DELETE, "delete")]) {
        let (status, words) = from_afar(&server, method, &format!("/api/{route}"));
        assert!(
            status == 403 && words.contains("KEEL_API_KEY") && words.contains("KEEL_ALLOW_REMOTE_CHANGES=1"),
            "{route}"
        );
    }
    assert_eq!(from_afar(&server, Method::POST, "/api/generate").0, 200);
    for (name, value) in [("KEEL_API_KEY", "sesame"), ("KEEL_ALLOW_REMOTE_CHANGES", "1")] {
        assert_eq!(
            from_afar(&Server::from(home.keel().arg("serve").env(name, value)), Method::POST, "/api/copy").0,
            200
        );
    }
}

#[cfg(unix)]
#[test]
fn a_saved_conversation_is_private_unless_the_store_was_shared_on_purpose() {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    let modes = |folder: &std::path::Path, text: &str| {
        let blobs = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let holding = blobs.filter(|blob| String::from_utf8_lossy(&fs::read(blob).unwrap()).contains(text));
        holding.map(|blob| blob.metadata().unwrap().permissions().mode() & 0o777).collect::<Vec<_>>()
    };
    for (folder_mode, expected) in [(0o755, 0o600), (0o2775, 0o640), (0o777, 0o644)] {
        let home = Home::new();
        let (modelfile, blobs) = (home.0.path().join("Modelfile"), home.0.path().join("models/blobs"));
        fs::write(&modelfile, from("llama.gguf") + "MESSAGE user An example").unwrap();
        run(home.keel_after("umask 022").args(["create", "base", "-f"]).arg(&modelfile)).succeeded();
        fs::set_permissions(&blobs, Permissions::from_mode(folder_mode)).unwrap();
        let server = Server::from(home.keel_after("umask 022").arg("serve"));
        let messages = json!([{ "role": "user", "content": "My diary" }]);
        server.ok("/api/create", json!({ "model": "saved", "from": "base", "system": "My diary", "messages": messages, "stream": false }));
        assert_eq!(modes(&blobs, "My diary"), [expected; 2]);
        assert_eq!([modes(&blobs, "GGUF"), modes(&blobs, "An example")], [[0o644]; 2]);

        // As a release that did not close them left it.
        fs::remove_file(home.0.path().join("models/conversations-closed")).unwrap();
        let open = || {
            blobs
                .read_dir()
                .unwrap()
                .try_for_each(|blob| fs::set_permissions(blob?.path(), Permissions::from_mode(0o644)))
        };
        for expected in [expected, 0o644] {
            open().unwrap();
            assert!(run(home.keel().arg("list")).succeeded().contains("saved"));
            assert_eq!(
                (modes(&blobs, "My diary"), modes(&blobs, "An example")),
                (vec![expected; 2], vec![0o644])
            );
        }
    }
}
