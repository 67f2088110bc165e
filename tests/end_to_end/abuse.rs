//! One client does not stop the rest: not with idle connections, large bodies, dear requests or unread replies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::operations::{ENDLESS, begin, endless, metric};
use crate::scripted;
use crate::support::{Home, Server, eventually, lines, merged, outcome, run};

/// What has not happened by then never will.
const PATIENCE: Duration = Duration::from_secs(30);
const HALF_A_HEAD: &str = "POST /api/chat HTTP/1.1\r\nHost: local";
const PROBE: &str = "GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n";

fn connect(server: &Server, start: &str) -> TcpStream {
    let address = server.url["http://".len()..].parse().unwrap();
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(start.as_bytes()).unwrap();
    stream
}

fn head(route: &str, length: usize) -> String {
    format!("POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n")
}

fn status(stream: &TcpStream) -> u16 {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

fn has_replied(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let has_replied = stream.peek(&mut [0]).is_ok();
    stream.set_nonblocking(false).unwrap();
    has_replied
}

fn one_token(fields: Value) -> Value {
    merged(endless(json!({ "stream": false, "options": { "num_predict": 1 } })), fields)
}

/// On a new connection.
#[track_caller]
fn assert_served(server: &Server) {
    let body = one_token(json!({})).to_string();
    assert_eq!(status(&connect(server, &(head("/api/generate", body.len()) + &body))), 200);
}

fn serve_after(limits: &str) -> Server {
    let home = Home::new();
    let folder = scripted::write(home.0.path(), ENDLESS);
    Server::from(home.keel_after(limits).arg("serve").arg(folder)).owning(home)
}

fn terminate(server: &Server) {
    run(Command::new("sh").args(["-c", "kill $0", &server.process.id().to_string()])).succeeded();
}

fn exit_code(server: &mut Server) -> Option<i32> {
    eventually("it exits", || server.process.try_wait().unwrap().is_some());
    server.process.wait().unwrap().code()
}

#[test]
fn idle_connections_give_way_and_leave_files_for_a_model() {
    let server = serve_after("ulimit -n 100");
    let body = one_token(json!({})).to_string();
    let half_a_body = head("/api/generate", body.len()) + "{";
    let mut slow = connect(&server, &half_a_body);
    let flood = |start: &str| [(); 110].map(|()| connect(&server, start));
    let _silent = flood("");
    // This loads the model, which takes a worker and its pipes.
    assert_served(&server);
    slow.write_all(&body.as_bytes()[1..]).unwrap();
    assert_eq!(status(&slow), 200);

    for start in [HALF_A_HEAD, PROBE, &half_a_body] {
        let _flood = flood(start);
        assert_served(&server);
    }
}

#[test]
fn a_low_limit_on_open_files_is_raised() {
    let server = serve_after("ulimit -S -n 64");
    let streams = [(); 100].map(|()| connect(&server, ""));
    for mut stream in &streams {
        stream.write_all(PROBE.as_bytes()).unwrap();
        assert_eq!(status(stream), 200);
    }
}

#[test]
fn headers_and_bodies_have_a_deadline_and_uploads_and_answers_have_none() {
    let settings = [("KEEL_CLIENT_TIMEOUT", "1s"), ("KEEL_NUM_PARALLEL", "1")];
    let server = scripted::serve_with(ENDLESS, &settings);
    let running = server.post("/api/generate", endless(json!({})));
    let waiting = begin(&server, "/api/generate", &one_token(json!({})));
    let mut upload = connect(&server, &(head(&upload_route("ab"), 2) + "a"));
    let starts = ["", HALF_A_HEAD, PROBE, &(head("/api/chat", 2) + "{")];
    let replies = starts.map(|start| connect(&server, start)).map(|mut stream| {
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply.split(' ').nth(1).unwrap_or_default().to_string()
    });
    assert_eq!(replies, ["", "", "200", "408"]);
    upload.write_all(b"b").unwrap();
    drop(running);
    assert_eq!([status(&upload), status(&waiting)], [201, 200]);
}

fn upload_route(blob: &str) -> String {
    format!("/api/blobs/sha256:{}", hex::encode(Sha256::digest(blob)))
}

#[test]
fn half_of_a_request_does_not_hold_the_drain_up() {
    let mut server = scripted::serve_with(ENDLESS, &[("KEEL_DRAIN_TIMEOUT", "20")]);
    let _stalled = connect(&server, HALF_A_HEAD);
    assert_served(&server);
    terminate(&server);
    assert_eq!(exit_code(&mut server), Some(0));
}

#[test]
fn waiting_requests_share_one_budget_and_large_ones_leave_room_for_smaller() {
    let server = scripted::serve_with(ENDLESS, &[("KEEL_REQUEST_MEMORY", "20M"), ("KEEL_NUM_PARALLEL", "1")]);
    let padded = |bytes: usize| one_token(json!({ "other": "a".repeat(bytes) }));
    server.refuses("/api/generate", padded(6_000_000), 413, "raise KEEL_REQUEST_MEMORY");
    // Small objects take fifty times the memory of their text.
    let dense = one_token(json!({ "other": vec![json!({ "a": 0 }); 40_000] }));
    server.refuses("/api/generate", dense, 413, "raise KEEL_REQUEST_MEMORY");

    let running = server.post("/api/generate", endless(json!({})));
    let large = begin(&server, "/api/generate", &padded(4_000_000));
    eventually("it waits", || metric(&server, "in_flight") == 2.0);
    server.refuses("/api/generate", padded(2_000_000), 503, "KEEL_REQUEST_MEMORY");
    let smaller = [1_000_000, 1_000_000, 10].map(|bytes| begin(&server, "/api/generate", &padded(bytes)));
    eventually("they wait", || metric(&server, "in_flight") == 5.0);
    drop(running);
    assert!(smaller.iter().chain([&large]).all(|stream| status(stream) == 200));
    eventually("all is given back", || metric(&server, "request_memory") == 0.0);
}

#[test]
fn a_body_that_stalls_gives_its_memory_up() {
    let server = scripted::serve_with(ENDLESS, &[("KEEL_REQUEST_MEMORY", "20M")]);
    let mut stalled = connect(&server, &(head("/api/chat", 5_000_000) + &" ".repeat(4_000_000)));
    eventually("it is charged", || metric(&server, "request_memory") == 12e6);
    let large = one_token(json!({ "other": "a".repeat(4_000_000) }));
    eventually("another has its place", || {
        // A byte now and then is no progress.
        let _ = stalled.write_all(b" ");
        server.post("/api/generate", &large).status() == 200
    });
    eventually("it is closed", || stalled.write_all(b" ").is_err());
}

#[test]
fn stalled_uploads_do_not_fill_the_queue() {
    let server = scripted::serve_with(ENDLESS, &[("KEEL_MAX_QUEUE", "60")]);
    let stalled = [(); 80].map(|()| connect(&server, &(head(&upload_route("ab"), 2) + "a")));
    eventually("some are refused", || stalled.iter().any(has_replied));
    assert_served(&server);
    eventually("an upload gets in", || server.post(&upload_route("cd"), "cd").status() == 201);
}

#[test]
fn a_reader_that_pauses_gets_all_and_one_that_falls_far_behind_gets_an_error() {
    let piece = "x".repeat(1000);
    let server = scripted::serve(&[&piece, &piece]);
    let ask = |tokens: usize| {
        let options = json!({ "num_ctx": 100_000, "num_predict": tokens });
        // The system gives a connection that has been read quickly buffers of many megabytes.
        let request = server.request(reqwest::Method::POST, "/api/generate").header("connection", "close");
        request.json(&endless(json!({ "options": options }))).send().unwrap()
    };
    let paused = ask(3000);
    eventually("its answer is made", || metric(&server, "outcome=\"length\"") == 1.0);
    assert!(outcome(lines(paused)) == (piece.repeat(3000), None));

    let stalled = ask(20_000);
    eventually("its answer has ended", || metric(&server, "in_flight") == 0.0);
    assert!(metric(&server, "request_memory") < 1e6);
    let (text, error) = outcome(lines(stalled));
    assert!(text.len() < 10_000_000 && error.is_some_and(|error| error.contains("unread")));
}

#[test]
fn stalled_readers_share_the_budget() {
    let piece = "x".repeat(8000);
    let server = scripted::serve_with(&[&piece, &piece], &[("KEEL_REQUEST_MEMORY", "16M")]);
    // Each is within the limit for one reader, and together they are twice the budget.
    let request = endless(json!({ "options": { "num_predict": 500 } }));
    let stalled = [(); 8].map(|()| server.post("/api/generate", &request));
    eventually("their answers have ended", || metric(&server, "in_flight") == 0.0);
    assert!(metric(&server, "request_memory") <= 16e6);
    let is_whole = |text: reqwest::Result<String>| text.is_ok_and(|text| text.contains("\"done\":true"));
    assert!(!stalled.into_iter().all(|reply| is_whole(reply.text())));
    assert_served(&server);
}

#[test]
fn a_reply_that_is_not_streamed_is_held_to_the_budget() {
    let server = scripted::serve_with(ENDLESS, &[("KEEL_REQUEST_MEMORY", "16M")]);
    let request = endless(json!({ "stream": false, "logprobs": true, "top_logprobs": 20 }));
    server.refuses("/api/generate", request, 413, "raise KEEL_REQUEST_MEMORY");
}

#[test]
fn a_reply_that_asks_for_more_than_the_budget_is_refused_before_it_is_begun() {
    let server = scripted::serve_with(ENDLESS, &[("KEEL_REQUEST_MEMORY", "16M")]);
    let ask = |fields: Value| endless(merged(json!({ "logprobs": 20 }), fields));
    for fields in [json!({ "max_tokens": 2000 }), json!({ "max_tokens": 200, "n": 10 })] {
        server.refuses("/v1/completions", ask(fields), 413, "raise KEEL_REQUEST_MEMORY");
    }
    let options = json!({ "num_ctx": 100_000, "num_predict": 2000 });
    let request =
        endless(json!({ "stream": false, "logprobs": true, "top_logprobs": 20, "options": options }));
    server.refuses("/api/generate", request, 413, "raise KEEL_REQUEST_MEMORY");
    assert_eq!(metric(&server, "time_to_first_token_seconds_count"), 0.0);

    server.ok("/v1/completions", ask(json!({ "max_tokens": 200 })));
    let streamed = server.post("/v1/completions", ask(json!({ "max_tokens": 2000, "stream": true })));
    assert_eq!(streamed.status(), 200);
}

#[test]
fn a_schema_is_charged_for_its_grammar_and_little_for_its_descriptions() {
    let server = scripted::serve_with(ENDLESS, &[("KEEL_REQUEST_MEMORY", "16M")]);
    let prose = json!({ "description": "High water. ".repeat(20_000) });
    let ask =
        |tide: Value| one_token(json!({ "format": { "type": "object", "properties": { "tide": tide } } }));
    server.ok("/api/generate", ask(prose.clone()));
    for literal in [json!({ "const": prose }), json!({ "enum": [prose] })] {
        server.refuses("/api/generate", ask(literal), 413, "raise KEEL_REQUEST_MEMORY");
    }
}

#[test]
fn a_cheap_request_passes_dear_ones_and_those_end_with_their_clients() {
    let server = scripted::serve(ENDLESS);
    assert_served(&server);
    let slow = one_token(json!({ "template": "{{ range 9999 }}{{ range 9999 }}{{ end }}{{ end }}" }));
    let dear = [(); 200].map(|()| begin(&server, "/api/generate", &slow));
    eventually("they are being prepared", || dear.iter().any(has_replied));
    assert_served(&server);
    assert!(dear.iter().filter(|stream| has_replied(stream)).count() < 100);
    drop(dear);
    eventually("all is given back", || metric(&server, "request_memory") == 0.0);
    assert!(metric(&server, "status=\"400\"") < 100.0);
}

#[test]
fn choices_are_prepared_only_as_places_come_free() {
    // A copy of this schema for each of the choices would not fit.
    let server = serve_after("ulimit -d 1048576");
    let schema = json!({ "type": "string", "examples": vec![0; 120_000] });
    let format = json!({ "type": "json_schema", "schema": schema });
    let mut request = endless(json!({ "n": 128, "stream": true, "response_format": format }));
    // The bias keeps the string from ending.
    request["logit_bias"] = json!({ "67": 100 });
    let reply = server.post("/v1/completions", &request);
    assert_eq!(reply.status(), 200);
    assert_served(&server);
    drop(reply);
    eventually("it is cancelled", || metric(&server, "outcome=\"cancelled\"") == 1.0);
}

#[test]
fn a_log_that_nobody_reads_loses_lines_and_stops_nothing() {
    let mut server = scripted::serve_with(ENDLESS, &[("KEEL_DEBUG", "1")]);
    // The log has each request's method, so these fill a pipe, and then all that may wait for it.
    let flood = |server: &Server| {
        let request = format!("{} / HTTP/1.1\r\nHost: localhost\r\n\r\n", "A".repeat(20_000));
        (0..80).for_each(|_| assert_eq!(status(&connect(server, &request)), 405));
    };
    let log = std::sync::Arc::clone(&server.log);
    // The thread that reads the log waits for this lock.
    let unread = log.lock().unwrap();
    flood(&server);
    assert_served(&server);
    drop(unread);
    eventually("the loss is logged", || log.lock().unwrap().contains("lines were dropped"));

    let _unread = log.lock().unwrap();
    flood(&server);
    terminate(&server);
    assert_eq!(exit_code(&mut server), Some(0));
}
