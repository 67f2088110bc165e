//! What an operator relies on: guards, logs, metrics, the queue, hang-ups and draining.

use std::io::Write;
use std::net::TcpStream;

use reqwest::Method;
use serde_json::{Value, json};

use crate::scripted;
use crate::support::{Home, Server, eventually, merged};
#[cfg(unix)]
use crate::support::{lines, outcome};

pub const ENDLESS: &[&str] = &["tick ", "tock ", "tick "];

pub fn endless(fields: Value) -> Value {
    merged(json!({ "model": "scripted", "prompt": "Hi", "options": { "num_ctx": 100_000 } }), fields)
}

/// Sends a request, and reads nothing.
pub fn begin(server: &Server, route: &str, body: &Value) -> TcpStream {
    let (mut stream, body) = (TcpStream::connect(&server.url["http://".len()..]).unwrap(), body.to_string());
    write!(
        stream,
        "POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    stream
}

/// The sum of the series whose names and labels hold `words`.
pub fn metric(server: &Server, words: &str) -> f64 {
    let text = server.get("/metrics").text().unwrap();
    let series = text.lines().filter(|line| !line.starts_with('#') && line.contains(words));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn foreign_origins_and_hosts_are_kept_out() {
    let home = Home::new();
    let server = Server::from(home.keel().arg("serve").env("OLLAMA_ORIGINS", "https://*.example.test"));
    let cases = [
        ("origin", "http://localhost:3000", 200),
        ("origin", "vscode-webview://abc", 200),
        ("origin", "https://app.example.test", 200),
        ("origin", "https://example.test.other.test", 403),
        ("origin", "http://localhost.other.test", 403),
        ("origin", "null", 403),
        ("host", "LOCALHOST:1", 200),
        ("host", "box.internal", 200),
        ("host", "other.test", 403),
    ];
    for (header, value, status) in cases {
        let response = server.request(Method::GET, "/api/tags").header(header, value).send().unwrap();
        assert_eq!(response.status(), status, "{value}");
        let echoed =
            response.headers().get("access-control-allow-origin").map(|origin| origin.to_str().unwrap());
        assert_eq!(echoed, Some(value).filter(|_| header == "origin" && status == 200));
    }
    let preflight = server.request(Method::OPTIONS, "/v1/models").header("origin", "app://x");
    let response = preflight.header("access-control-request-headers", "x-stainless-os").send().unwrap();
    assert!(
        response.status() == 204 && response.headers()["access-control-allow-headers"] == "x-stainless-os"
    );
}

#[test]
fn the_key_guards_every_described_route_but_health_and_the_page() {
    let server = scripted::serve_with(ENDLESS, &[("KEEL_API_KEY", "sesame")]);
    let description: Value =
        server.request(Method::GET, "/openapi.json").bearer_auth("sesame").send().unwrap().json().unwrap();
    let paths = description["paths"].as_object().unwrap();
    for (path, method) in paths
        .iter()
        .flat_map(|(path, item)| item.as_object().unwrap().keys().map(move |method| (path, method)))
    {
        let request =
            || server.request(method.to_uppercase().parse().unwrap(), &path.replace("{model}", "scripted"));
        let [none, wrong, bearer, header] = [
            request(),
            request().bearer_auth("sesam"),
            request().bearer_auth("sesame"),
            request().header("x-api-key", "sesame"),
        ]
        .map(|request| request.send().unwrap().status().as_u16());
        let unknown = if path == "/" || path.contains("/health") { 200 } else { 401 };
        assert_eq!([none, wrong], [unknown; 2], "{path}");
        let usual = if path.ends_with("{id}") { [404; 2] } else { [200, 400] };
        assert!(usual.contains(&bearer) && header == bearer, "{path}: {bearer}");
    }
    assert!(paths.len() > 25);
    for route in ["/page/markdown", "/page/highlight", "/page/doctor"] {
        server.refuses(route, json!({ "text": "" }), 401, "API key");
    }
    assert_eq!(server.get_json("/health"), json!({ "status": "ok" }));
}

#[test]
fn the_pages_routes_have_limits() {
    let server = Server::start();
    server.refuses(
        "/page/markdown",
        json!({ "text": "a".repeat((1 << 20) + 1) }),
        413,
        "at most 1048576 bytes",
    );
    let proxied =
        |method| server.request(method, "/page/doctor").header("via", "proxy").send().unwrap().status();
    assert_eq!([proxied(Method::POST), proxied(Method::GET)], [403, 200]);
}

#[test]
fn logs_and_metrics_have_ids_and_counts_and_no_text() {
    let server =
        scripted::serve_with(&["Private", " answer"], &[("KEEL_LOG_FORMAT", "json"), ("KEEL_DEBUG", "1")]);
    let body = json!({ "model": "scripted", "prompt": "Private question", "stream": false });
    let response = server
        .request(Method::POST, "/api/generate")
        .header("x-request-id", "trace-7")
        .json(&body)
        .send()
        .unwrap();
    assert_eq!(response.headers()["x-request-id"], "trace-7");
    server.refuses("/api/chat", json!({ "model": "scripted", "messages": "Private" }), 400, "messages");
    eventually("both are logged", || {
        ["\"status\":400", "\"outcome\""].iter().all(|words| server.log.lock().unwrap().contains(words))
    });

    let log = server.log.lock().unwrap().clone();
    let records: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let answer = records.iter().find(|record| record["message"] == "answer").unwrap();
    assert_eq!((&answer["id"], &answer["generated_tokens"]), (&json!("trace-7"), &json!(3)));
    assert!(!log.contains("Private"), "{log}");
    let counted = [
        "generated_tokens_total{model=\"scripted:latest\"}",
        "route=\"/api/chat\",status=\"400\"",
        "models_loaded",
    ];
    assert_eq!(counted.map(|words| metric(&server, words)), [3.0, 1.0, 1.0]);
}

#[test]
fn a_client_that_hangs_up_frees_its_place() {
    let server = scripted::serve(ENDLESS);
    let in_prefill = json!({ "stream": false, "prompt": "~".repeat(99_000) });
    for (count, fields) in (1..).zip([json!({}), json!({ "stream": false }), in_prefill]) {
        let client = begin(&server, "/api/generate", &endless(fields));
        eventually("it is running", || metric(&server, "in_flight") == 1.0);
        drop(client);
        eventually("it is cancelled", || metric(&server, "outcome=\"cancelled\"") == f64::from(count));
        let reply = server.ok(
            "/api/generate",
            endless(json!({ "stream": false, "options": { "num_ctx": 100_000, "num_predict": 1 } })),
        );
        assert_eq!(reply["response"], "tick ");
        eventually("it is idle", || metric(&server, "in_flight") == 0.0);
    }
}

#[test]
fn a_full_queue_is_refused_until_there_is_room() {
    let server = scripted::serve_with(ENDLESS, &[("OLLAMA_MAX_QUEUE", "1"), ("OLLAMA_NUM_PARALLEL", "1")]);
    let clients = [(); 2].map(|()| begin(&server, "/api/generate", &endless(json!({}))));
    eventually("one runs and one waits", || metric(&server, "in_flight") == 2.0);
    let request = endless(json!({ "max_tokens": 1, "messages": [{ "role": "user", "content": "Hi" }] }));
    assert_eq!(server.post("/v1/completions", &request).headers()["retry-after"], "1");
    assert_eq!(
        server.refuses("/v1/messages", &request, 503, "server busy")["error"]["type"],
        "overloaded_error"
    );
    assert_eq!(server.get("/health/ready").status(), 200);
    drop(clients);
    eventually("there is room", || server.post("/v1/completions", &request).status() == 200);
}

#[test]
fn a_client_that_stops_reading_does_not_hold_the_model() {
    let piece = "x".repeat(8000);
    let server = scripted::serve_with(&[&piece, &piece], &[("KEEL_NUM_PARALLEL", "1")]);
    // More than a socket's buffers take, and less than a reader may fall behind by.
    let _stalled = begin(
        &server,
        "/api/generate",
        &json!({ "model": "scripted", "prompt": "Hi", "options": { "num_predict": 480 } }),
    );
    eventually("its answer is made", || metric(&server, "outcome=\"length\"") == 1.0);
    // Another context needs a reload, and so the model to itself.
    let request = json!({ "model": "scripted", "prompt": "Hi", "stream": false, "options": { "num_ctx": 99, "num_predict": 1 } });
    assert_eq!(server.ok("/api/generate", request)["response"], piece);
}

#[cfg(unix)]
#[test]
fn sigterm_lets_streams_finish_and_a_second_one_does_not() {
    let terminate = |server: &Server| {
        assert!(
            std::process::Command::new("sh")
                .args(["-c", "kill $0", &server.process.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
        eventually("it drains", || server.log.lock().unwrap().contains("draining"));
    };
    let mut server = scripted::serve_with(ENDLESS, &[("KEEL_NUM_PARALLEL", "1")]);
    // The second waits behind the first, which ends only when the test says.
    let first = server.post("/api/generate", endless(json!({})));
    std::thread::scope(|scope| {
        let request = endless(json!({ "options": { "num_ctx": 100_000, "num_predict": 200 } }));
        let second = scope.spawn(|| outcome(lines(server.post("/api/generate", request))));
        eventually("both are in", || metric(&server, "in_flight") == 2.0);
        terminate(&server);
        eventually("it takes no more", || server.request(Method::GET, "/health/ready").send().is_err());
        drop(first);
        assert_eq!(second.join().unwrap(), ("tick tock ".repeat(100), None));
    });
    assert_eq!(server.process.wait().unwrap().code(), Some(0));

    let mut server = scripted::serve(ENDLESS);
    let _unfinished = server.post("/api/generate", endless(json!({})));
    terminate(&server);
    terminate(&server);
    assert_eq!(server.process.wait().unwrap().code(), Some(1));
}
