//! Downloads, against a hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Home, Ran, Server, fixture, run};

/// What the hub does to each request for weights in turn.
#[derive(Clone, Copy)]
enum Trouble {
    HangUp,
    Corrupt,
    Refuse,
}

pub struct Hub {
    pub url: String,
    /// Each request's first line and headers, in lower case.
    pub requests: Arc<Mutex<Vec<String>>>,
}

fn files(repository: &str) -> Vec<(String, Vec<u8>)> {
    let read = |path| std::fs::read(path).unwrap();
    match repository {
        "me/folder" => {
            let entries = fixture("llama").read_dir().unwrap().map(Result::unwrap);
            entries.map(|entry| (entry.file_name().into_string().unwrap(), read(entry.path()))).collect()
        }
        "me/gguf" => [("m-F16.gguf", "llama.gguf"), ("m-Q8_0.gguf", "blocks.gguf")]
            .map(|(name, file)| (name.into(), read(fixture(file))))
            .into(),
        _ => Vec::new(),
    }
}

pub fn serve_files(head: &str) -> Vec<u8> {
    respond(head, &mut std::iter::empty())
}

fn respond(head: &str, troubles: &mut impl Iterator<Item = Trouble>) -> Vec<u8> {
    let reply = |status: u16, length: usize, body: &[u8]| {
        [
            format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
                .as_bytes(),
            body,
        ]
        .concat()
    };
    let path = head.split(' ').nth(1).unwrap();
    if let Some(repository) =
        path.strip_prefix("/api/models/").and_then(|rest| rest.strip_suffix("/tree/main"))
    {
        let listed = |(name, bytes): &(String, Vec<u8>)| {
            let large =
                (!name.ends_with(".json")).then(|| json!({ "oid": hex::encode(Sha256::digest(bytes)) }));
            let object = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
            let oid = hex::encode(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &object));
            json!({ "type": "file", "path": name, "oid": oid, "size": bytes.len(), "lfs": large })
        };
        let listing = files(repository).iter().map(listed).collect::<Value>().to_string();
        return reply(if listing == "[]" { 401 } else { 200 }, listing.len(), listing.as_bytes());
    }
    let (repository, name) = path[1..].split_once("/resolve/main/").unwrap();
    let start = head
        .split_once("range: bytes=")
        .map_or(0, |(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
    let mut body = files(repository).into_iter().find(|(known, _)| known == name).unwrap().1.split_off(start);
    let length = body.len();
    match troubles.next() {
        Some(Trouble::HangUp) => body.truncate(length / 2),
        Some(Trouble::Corrupt) => body[length / 2] ^= 1,
        Some(Trouble::Refuse) => return reply(403, 0, b""),
        None => {}
    }
    reply(if start > 0 { 206 } else { 200 }, length, &body)
}

impl Hub {
    fn start(troubles: &[Trouble]) -> Self {
        let mut troubles = Vec::from(troubles).into_iter();
        Self::answering(move |head| respond(head, &mut troubles))
    }

    pub fn answering(mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub =
            Self { url: format!("http://{}/", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&hub.requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines =
                    BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n");
                requests.lock().unwrap().push(head.to_lowercase());
                let _ = stream.write_all(&answer(&head));
            }
        });
        hub
    }

    fn run(&self, home: &Home, model: &str) -> Ran {
        let arguments = ["run", model, "Hello", "--temperature", "0", "--max-tokens", "8"];
        run(home.keel().args(arguments).env("HF_ENDPOINT", &self.url).env("HF_TOKEN", "secret"))
    }
}

#[test]
fn a_repository_is_downloaded_once_and_then_served_by_name() {
    let (hub, home) = (Hub::start(&[]), Home::new());
    let expected = hub.run(&home, "llama").succeeded();
    assert_eq!(hub.run(&home, "hf.co/me/folder").succeeded(), expected);
    let requests = std::mem::take(&mut *hub.requests.lock().unwrap());
    assert!(requests.len() > 4 && requests.iter().all(|head| head.contains("authorization: bearer secret")));

    assert_eq!(hub.run(&home, "https://huggingface.co/ME/folder").succeeded(), expected);
    assert_eq!(hub.requests.lock().unwrap().len(), 0);
    let listed = Server::from(home.keel().arg("serve")).get_json("/api/tags");
    assert_eq!(listed["models"][0]["name"], "hf.co/me/folder:latest");
}

#[test]
fn a_broken_download_is_resumed_and_a_corrupt_one_is_fetched_again() {
    let (hub, home) = (Hub::start(&[Trouble::HangUp, Trouble::Refuse, Trouble::Corrupt]), Home::new());
    hub.run(&home, "hf.co/me/gguf:F16").failed_with("403");
    assert_eq!(hub.run(&home, "hf.co/me/gguf:F16").succeeded(), hub.run(&home, "llama.gguf").succeeded());
    let requests = hub.requests.lock().unwrap();
    let resumed = requests.iter().filter(|head| head.contains("resolve")).map(|head| head.contains("range:"));
    assert_eq!(resumed.collect::<Vec<_>>(), [false, true, true, false]);
}

#[test]
fn what_cannot_be_had_or_run_is_not_stored() {
    let (hub, home) = (Hub::start(&[Trouble::Corrupt; 4]), Home::new());
    hub.run(&home, "hf.co/me/gguf:F16").failed_with("does not match its SHA-256");
    hub.run(&home, "hf.co/me/absent").failed_with("HF_TOKEN");
    hub.run(&home, "hf.co/me/gguf:Q2_K").failed_with("m-F16.gguf");
    hub.run(&home, "hf.co/me/gguf:Q8_0").failed_with("architecture \"none\"");
    assert_eq!(Server::from(home.keel().arg("serve")).get_json("/api/tags"), json!({ "models": [] }));
}

#[test]
fn a_file_outside_lfs_is_held_to_its_git_hash() {
    let home = Home::new();
    Hub::start(&[Trouble::Corrupt; 4])
        .run(&home, "hf.co/me/folder")
        .failed_with(".json\": what arrived does not match its Git hash");
    let hub = Hub::start(&[Trouble::Corrupt]);
    assert_eq!(hub.run(&home, "hf.co/me/folder").succeeded(), hub.run(&home, "llama").succeeded());
}

#[test]
fn a_file_that_the_disk_has_no_room_for_is_not_begun() {
    let listing = json!([{ "type": "file", "path": "m.gguf", "size": 1u64 << 60 }]).to_string();
    let reply =
        format!("HTTP/1.1 200 X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{listing}", listing.len());
    let hub = Hub::answering(move |_| reply.clone().into());
    let home = Home::new();
    hub.run(&home, "hf.co/me/huge").failed_with("has no room for 1.00 EiB more");
    assert_eq!(hub.requests.lock().unwrap().len(), 1);
    assert_eq!(crate::store::blobs(&home).len(), 0);
}
