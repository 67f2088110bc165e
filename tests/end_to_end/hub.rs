//! Hugging Face's ways, against a hub on loopback: large files, gates, pages, limits and its own cache.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Barrier, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Home, Ran, Server, fixture, run};

type Files = Vec<(String, Vec<u8>)>;

struct Hub {
    url: String,
    /// Each request's first line and headers, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

fn reply(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    [
        format!(
            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n{headers}\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

fn range(head: &str) -> Option<(usize, Option<usize>)> {
    let (start, end) = head.split_once("range: bytes=")?.1.lines().next()?.split_once('-')?;
    Some((start.parse().ok()?, end.parse().ok()))
}

fn listing(files: &[(String, Vec<u8>)]) -> Value {
    let listed = |(name, bytes): &(String, Vec<u8>)| json!({ "type": "file", "path": name, "size": bytes.len(), "lfs": { "oid": hex::encode(Sha256::digest(bytes)) } });
    files.iter().map(listed).collect()
}

/// A fixture with bytes after its end, which make it large.
fn padded(name: &str, file: &str, length: usize) -> (String, Vec<u8>) {
    let mut bytes = fs::read(fixture(file)).unwrap();
    bytes.extend((bytes.len()..length).map(|at| (at % 251) as u8));
    (name.into(), bytes)
}

impl Hub {
    /// `special` answers a request in place of the usual way.
    fn start(files: Files, special: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let listed = listing(&files).to_string();
        let usual = move |head: &str| {
            let Some((_, path)) = head.split(' ').nth(1).unwrap().split_once("/resolve/main/") else {
                return reply(200, "", listed.as_bytes());
            };
            let bytes = &files.iter().find(|(name, _)| name.eq_ignore_ascii_case(path)).unwrap().1;
            match range(head) {
                Some((start, end)) => reply(206, "", &bytes[start..=end.unwrap_or(bytes.len() - 1)]),
                None => reply(200, "Accept-Ranges: bytes\r\n", bytes),
            }
        };
        let shared = Arc::new((special, usual, Arc::clone(&hub.requests)));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || {
                    let lines = BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty());
                    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
                    shared.2.lock().unwrap().push(head.clone());
                    let _ = stream.write_all(&shared.0(&head).unwrap_or_else(|| shared.1(&head)));
                });
            }
        });
        hub
    }

    fn pull(&self, home: &Home, name: &str) -> Ran {
        run(home.keel().args(["pull", name]).env("HF_ENDPOINT", &self.url))
    }

    fn downloads(&self) -> Vec<String> {
        self.requests.lock().unwrap().iter().filter(|head| head.contains("/resolve/")).cloned().collect()
    }
}

#[test]
fn a_large_file_comes_on_eight_connections_at_once_and_no_byte_twice() {
    // The first of the eight tells whether there may be more, and the other seven then wait for each other.
    let meeting = Barrier::new(7);
    let hub = Hub::start(vec![padded("m-Q8_0.gguf", "llama.gguf", 9 << 20)], move |head| {
        range(head).filter(|(start, _)| *start > 1 << 20).map(|_| meeting.wait()).and(None)
    });
    hub.pull(&Home::new(), "hf.co/me/m").succeeded();
    let mut starts: Vec<_> = hub.downloads().iter().map(|head| range(head).unwrap().0 >> 20).collect();
    starts.sort();
    assert_eq!(starts, Vec::from_iter(0..9));
}

#[test]
fn a_server_that_allows_one_connection_or_no_ranges_still_gives_the_file() {
    let file = padded("m.gguf", "llama.gguf", 5 << 20);
    let bytes = file.1.clone();
    let whole = move |head: &str| head.contains("resolve").then(|| reply(200, "", &bytes));
    Hub::start(vec![file.clone()], whole).pull(&Home::new(), "hf.co/me/m").succeeded();
    let single = |head: &str| {
        range(head).filter(|(start, end)| *start > 0 && end.is_some()).map(|_| reply(503, "", b""))
    };
    Hub::start(vec![file], single).pull(&Home::new(), "hf.co/me/m").succeeded();
}

#[test]
fn a_pull_fetches_the_projector_and_a_second_pull_adds_one_that_was_missing() {
    let home = Home::new();
    let file = |name: &str, source: &str| {
        (name.to_string(), fs::read(crate::support::fixture("vision/gemma3").join(source)).unwrap())
    };
    let model = file("m-Q8_0.gguf", "model.gguf");
    let sees = || run(home.keel().args(["show", "hf.co/me/m"])).succeeded().contains("vision");
    Hub::start(vec![model.clone()], |_| None).pull(&home, "hf.co/me/m").succeeded();
    assert!(!sees());
    let projectors =
        ["mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"].map(|name| file(name, "mmproj.gguf"));
    let hub = Hub::start([model].into_iter().chain(projectors).collect(), |_| None);
    hub.pull(&home, "hf.co/me/m").succeeded();
    assert!(
        sees() && hub.downloads().iter().all(|head| head.contains("mmproj-f16.gguf")),
        "{:?}",
        hub.downloads()
    );
}

#[test]
fn a_model_that_cannot_run_is_refused_from_its_header() {
    let home = Home::new();
    let hub = Hub::start(vec![padded("m-Q8_0.gguf", "blocks.gguf", 9 << 20)], |_| None);
    hub.pull(&home, "hf.co/me/m").failed_with("architecture \"none\"");
    assert_eq!(
        hub.downloads().iter().map(|head| range(head)).collect::<Vec<_>>(),
        [Some((0, Some((1 << 20) - 1)))]
    );
    assert_eq!(crate::store::blobs(&home).len(), 0);

    let weights = home.0.path().join("weights");
    crate::scripted::write_tensors(&weights, vec![("wte".into(), vec![1 << 20], vec![0.5; 1 << 20])]);
    let folder = vec![
        ("config.json".into(), br#"{"model_type": "gpt2"}"#.into()),
        ("model.safetensors".into(), fs::read(weights).unwrap()),
    ];
    let hub = Hub::start(folder, |_| None);
    hub.pull(&home, "hf.co/me/old").failed_with("architecture \"gpt2\"");
    assert_eq!(hub.downloads().len(), 2);
}

#[test]
fn the_headers_of_every_model_that_runs_are_accepted() {
    let folder = tempfile::tempdir().unwrap();
    let fixtures = keel_engine::tools::Fixture::all_in(&fixture("")).unwrap();
    for name in fixtures.iter().map(|fixture| &fixture.name).filter(|name| !name.contains('+')) {
        let path = ["", "architectures", "encoders"]
            .map(|folder| fixture(folder).join(name))
            .into_iter()
            .find(|path| path.exists())
            .unwrap();
        let files = keel_engine::tools::model_files::list(&path).unwrap_or([(name.clone(), path)].into());
        let cut = files.into_iter().enumerate().map(|(index, (name, path))| {
            if !name.ends_with(".gguf") && !name.ends_with(".safetensors") {
                return (name, path);
            }
            let (bytes, start) = (fs::read(path).unwrap(), folder.path().join(index.to_string()));
            let has_header = |length: &usize| {
                fs::write(&start, &bytes[..*length]).unwrap();
                keel_engine::tools::has_header(&start)
            };
            (64..bytes.len()).step_by(1024).chain([bytes.len()]).find(has_header);
            (name, start)
        });
        keel_engine::tools::check_headers(keel_engine::Source::from_files(name, cut)).unwrap();
    }
}

#[test]
fn an_importance_matrix_under_a_models_name_is_passed_over() {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let counts = [0u64, 1].map(u64::to_le_bytes).concat();
    let matrix =
        [b"GGUF\x03\0\0\0", &counts[..], &text("general.type"), b"\x08\0\0\0", &text("imatrix")].concat();
    let hub = Hub::start(
        vec![("m-Q4_K_M.gguf".into(), matrix), padded("m.i1-Q4_K_M.gguf", "llama.gguf", 0)],
        |_| None,
    );
    let home = Home::new();
    let server = Server::from(home.keel().args(["serve", "-hf", "me/m:Q4_K_M"]).env("HF_ENDPOINT", &hub.url));
    assert_eq!(server.ok("/completion", json!({ "prompt": "a", "n_predict": 1 }))["model"], "me/m:Q4_K_M");
    let alone =
        run(home.keel().args(["serve", "-hf", "me/m", "-hff", "m-Q4_K_M.gguf"]).env("HF_ENDPOINT", &hub.url));
    alone.failed_with("this is an importance matrix");
}

#[test]
fn llama_servers_flags_take_the_very_file_and_a_gguf_before_safetensors() {
    let files = [
        ("a/m.gguf", "llama.gguf"),
        ("b+/m.gguf", "mixed.gguf"),
        ("model.safetensors", "llama/model-00001-of-00003.safetensors"),
    ];
    let hub = Hub::start(files.map(|(name, file)| padded(name, file, 0)).into(), |_| None);
    let home = Home::new();
    let serve = |flags: &str| {
        let mut command = home.keel();
        command.args(["serve", "-hf", "me/m"]).args(flags.split_terminator(' ')).env("HF_ENDPOINT", &hub.url);
        command
    };
    run(&mut serve("--offline")).failed_with("without --offline");
    run(&mut serve("-hff c/m.gguf")).failed_with("b+/m.gguf");
    for flags in ["-hff b+/m.gguf", "", "--offline"] {
        Server::from(&mut serve(flags));
    }
    let asked: Vec<_> =
        hub.downloads().iter().map(|head| head.split(' ').nth(1).unwrap().to_string()).collect();
    assert_eq!(asked, ["/me/m/resolve/main/b+/m.gguf", "/me/m/resolve/main/a/m.gguf"]);
}

#[test]
fn a_gated_repository_is_called_that_and_opens_to_the_saved_token() {
    let files = vec![padded("m.gguf", "llama.gguf", 0)];
    let mut masked = listing(&files);
    masked[0]["lfs"]["oid"] = "*".repeat(64).into();
    for is_masked in [true, false] {
        let masked = masked.to_string();
        let hub = Hub::start(files.clone(), move |head| match head.contains("resolve") {
            _ if head.contains("bearer hf_saved") => None,
            true => Some(reply(401, "X-Error-Code: GatedRepo\r\n", b"")),
            false => is_masked.then(|| reply(200, "", masked.as_bytes())),
        });
        let home = Home::new();
        hub.pull(&home, "hf.co/me/m").failed_with("is gated; accept its terms");
        fs::create_dir(home.0.path().join("huggingface")).unwrap();
        fs::write(home.0.path().join("huggingface/token"), "hf_saved\r\n").unwrap();
        hub.pull(&home, "hf.co/me/m").succeeded();

        let open = Hub::start(files.clone(), |_| None);
        open.pull(&home, "hf.co/me/open").succeeded();
        assert!(open.requests.lock().unwrap().iter().all(|head| !head.contains("authorization")));
    }
}

#[test]
fn a_listing_is_followed_through_pages_folders_and_a_limit_on_requests() {
    let files = vec![padded("big/deep/m-UD-Q4_K_XL.gguf", "llama.gguf", 0)];
    let last = listing(&files).to_string();
    let was_limited = Mutex::new(false);
    let hub = Hub::start(files, move |head| {
        let folder = |path: &str| {
            reply(200, "", json!([{ "type": "directory", "path": path }]).to_string().as_bytes())
        };
        Some(match head.split(' ').nth(1)?.strip_prefix("/api/models/me/m/tree/main")? {
            // A mirror's link names the hub that it mirrors, which is here a closed port.
            "" => reply(
                200,
                "Link: <http://127.0.0.1:1/api/models/me/m/tree/main?cursor=2>; rel=\"next\"\r\n",
                b"[]",
            ),
            "?cursor=2" if !std::mem::replace(&mut was_limited.lock().unwrap(), true) => {
                reply(429, "Retry-After: 1\r\n", b"")
            }
            "?cursor=2" => folder("big"),
            "/big" => folder("big/deep"),
            _ => reply(200, "", last.as_bytes()),
        })
    });
    let pulled = hub.pull(&Home::new(), "hf.co/me/m:UD-Q4_K_XL");
    assert!(pulled.code == Some(0) && pulled.errors.contains("waiting 1 s"), "{}", pulled.errors);
    let busy =
        Hub::start(Vec::new(), |_| Some(reply(429, "Retry-After: Fri, 01 Jan 2100 00:00:00 GMT\r\n", b"")));
    busy.pull(&Home::new(), "hf.co/me/m").failed_with("it asks for a wait of");
    assert_eq!(busy.requests.lock().unwrap().len(), 1);
}

#[test]
fn a_sound_file_in_hugging_faces_cache_is_not_downloaded() {
    let (name, bytes) = padded("m.gguf", "llama.gguf", 0);
    let damaged = [&bytes[1..], &[0]].concat();
    let blob = format!("blobs/{}", hex::encode(Sha256::digest(&bytes)));
    for (place, contents, downloads) in
        [(&*blob, &bytes, 0), ("snapshots/abc/m.gguf", &bytes, 0), (&blob, &damaged, 1)]
    {
        let (hub, home) = (Hub::start(vec![(name.clone(), bytes.clone())], |_| None), Home::new());
        let cached = home.0.path().join("huggingface/hub/models--Me--M").join(place);
        fs::create_dir_all(cached.parent().unwrap()).unwrap();
        fs::write(&cached, contents).unwrap();
        hub.pull(&home, "hf.co/me/m").succeeded();
        assert_eq!((hub.downloads().len(), &fs::read(&cached).unwrap()), (downloads, contents));
        fs::remove_file(cached).unwrap();
        run(home.keel().args(["inspect", "hf.co/me/m"])).succeeded();
    }
}
