//! Runs the `keel` program in a home of its own.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Made absolute, since a path from a build on Linux has no drive under Wine.
pub fn fixture(name: &str) -> PathBuf {
    std::path::absolute(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)).unwrap()
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Says that a test did not run. It writes past the harness, which would hide the line.
pub fn skip(why: &str) {
    let _ =
        writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or_default());
}

pub fn outside(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        skip(&format!("{variable} is not set"));
    }
    path
}

pub fn skip_for_want_of_a_gpu() {
    assert!(std::env::var_os("KEEL_TEST_NEEDS_GPU").is_none(), "there is no adapter to run the kernels on");
    skip("there is no GPU adapter; tests/run installs a software one");
}

pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Home(pub TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Home {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// On the CPU unless the test says otherwise, and with none of the user's settings.
    pub fn keel(&self) -> Command {
        self.configured(Command::new(env!("CARGO_BIN_EXE_keel")))
    }

    /// Like [`Home::keel`], after a shell has set limits.
    #[cfg(unix)]
    pub fn keel_after(&self, limits: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{limits}; exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_keel")]);
        self.configured(shell)
    }

    pub fn configured(&self, mut command: Command) -> Command {
        for (name, _) in std::env::vars_os() {
            if ["KEEL_", "OLLAMA_", "HF_", "LLAMA_"]
                .iter()
                .any(|prefix| name.to_string_lossy().starts_with(prefix))
            {
                command.env_remove(name);
            }
        }
        let settings =
            [("KEEL_DEVICE", "cpu"), ("KEEL_HOST", "127.0.0.1:0"), ("HF_ENDPOINT", "http://127.0.0.1:1")];
        command.envs(settings).env("KEEL_HOME", self.0.path()).env("NO_PROXY", "127.0.0.1");
        // On a slow machine, a heartbeat would turn an error's status into a stream's last line.
        command.env("KEEL_HEARTBEAT", "1h");
        command.env("KEEL_REGISTRY", "http://127.0.0.1:1").env("OLLAMA_MODELS", self.0.path().join("ollama"));
        command.env("HF_HOME", self.0.path().join("huggingface"));
        command.current_dir(fixture("")).stdin(Stdio::null());
        command
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [text, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code(), output: text, errors }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.errors);
        self.output
    }

    #[track_caller]
    pub fn failed_with(&self, words: &str) {
        assert!(
            self.code == Some(1) && self.output.is_empty() && self.errors.contains(words),
            "{:?} {}",
            self.code,
            self.errors
        );
    }
}

pub struct Server {
    pub process: Child,
    pub url: String,
    pub log: Arc<Mutex<String>>,
    client: Client,
    _home: Option<Home>,
}

impl Server {
    /// Serves the fixtures `llama` and `mixed`.
    pub fn start() -> Self {
        let home = Home::new();
        Self::from(home.keel().args(["serve", "llama.gguf", "mixed.gguf"])).owning(home)
    }

    pub fn owning(mut self, home: Home) -> Self {
        self._home = Some(home);
        self
    }

    pub fn from(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = lines
            .find_map(|line| Some(line.split_once("listening on ")?.1.trim_end_matches("\"}").to_string()));
        let log = Arc::<Mutex<String>>::default();
        let written = Arc::clone(&log);
        std::thread::spawn(move || lines.for_each(|line| written.lock().unwrap().extend([&line, "\n"])));
        #[allow(deprecated, reason = "it is the provider that the program is built with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(300)).build().unwrap();
        Self { process, url: url.expect("the server did not start"), log, client, _home: None }
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{route}", self.url))
    }

    pub fn get(&self, route: &str) -> Response {
        self.request(Method::GET, route).send().unwrap()
    }

    #[track_caller]
    pub fn ok(&self, route: &str, body: impl ToString) -> Value {
        self.refuses(route, body, 200, "")
    }

    #[track_caller]
    pub fn refuses(&self, route: &str, body: impl ToString, status: u16, words: &str) -> Value {
        let response = self.post(route, body);
        let (found, text) = (response.status(), response.text().unwrap());
        assert!(
            found == status && text.contains(words),
            "{route} gave {found}, not {status} {words:?}: {text:.999}"
        );
        serde_json::from_str(&text).unwrap()
    }

    pub fn get_json(&self, route: &str) -> Value {
        self.get(route).json().unwrap()
    }

    pub fn post(&self, route: &str, body: impl ToString) -> Response {
        self.post_bytes(route, body.to_string().into())
    }

    pub fn post_bytes(&self, route: &str, body: Vec<u8>) -> Response {
        self.request(Method::POST, route).body(body).send().unwrap()
    }

    /// The lines of a greedy answer from `llama`, as they come.
    pub fn stream(&self, prompt: &str, tokens: usize) -> impl Iterator<Item = Value> + use<> {
        let options = json!({ "temperature": 0, "num_predict": tokens });
        lines(self.post(
            "/api/generate",
            json!({ "model": "llama", "prompt": prompt, "raw": true, "options": options }),
        ))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }
}

pub fn lines(response: Response) -> impl Iterator<Item = Value> {
    BufReader::new(response).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

/// The data of each server-sent event, less OpenAI's `[DONE]`.
pub fn events(response: Response) -> Vec<Value> {
    let text = response.text().unwrap();
    let data = text.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]");
    data.map(|data| serde_json::from_str(data).unwrap()).collect()
}

pub fn merged(mut fields: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!("{more} is not an object") };
    fields.as_object_mut().unwrap().extend(more);
    fields
}

/// A stream's text, and the error that ended it if it did not finish.
pub fn outcome(lines: impl Iterator<Item = Value>) -> (String, Option<String>) {
    let lines: Vec<Value> = lines.collect();
    let last = lines.last().unwrap();
    assert!(last["done"] == true || last["error"].is_string(), "the stream ended with {last}");
    (
        lines.iter().filter_map(|line| line["response"].as_str()).collect(),
        last["error"].as_str().map(String::from),
    )
}
