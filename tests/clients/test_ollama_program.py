"""The real `ollama` program as Keel's client, as the writer of a store, and as a judge of the test registry."""

import contextlib
import http.server
import json
import subprocess
import threading
from urllib.parse import urlsplit

import httpx
import pytest
from programs import FIXTURES, environment, eventually, serving

GREEDY = {"prompt": "Hello", "stream": False, "options": {"temperature": 0, "num_predict": 6}}


def answer(server, model):
    return httpx.post(f"{server.url}/api/generate", json={"model": model, **GREEDY}, timeout=120).json()["response"]


def listed(server):
    models = httpx.get(f"{server.url}/api/tags").json()["models"]
    return {model["name"]: (model["digest"], model["size"], model["details"]) for model in models}


def test_every_command(keel, real, models):
    def ollama(*arguments, **settings):
        return keel.command("ollama", *arguments, **settings)

    keel.create("folder", f"FROM {models}/smollm2\nSYSTEM Be brief\nPARAMETER temperature 0\nPARAMETER num_predict 16")
    assert "Paris" in ollama("run", "folder", "What is the capital of France?")
    assert "folder:latest" in ollama("list")
    assert "100% CPU" in next(line for line in ollama("ps").splitlines() if line.startswith("folder"))
    ollama("stop", "folder")
    assert "folder" not in ollama("ps")
    ollama("cp", "folder", "copy")
    ollama("rm", "folder")
    assert ollama("show", "copy", "--system").strip() == "Be brief"
    ollama("rm", "copy")
    assert "not found" in ollama("show", "copy", succeeds=False)
    assert len(json.loads(ollama("run", "all-minilm", "Hello"))) == 384
    for arguments in [["tiny"], ["bert"], ["tiny", "--parameters"], ["chat", "--template"]]:
        # The fixtures do not name their mix of formats, which Keel works out.
        ours, theirs = (
            server.command("ollama", "show", *arguments).replace("unknown", "F16") for server in [keel, real]
        )
        assert sorted(map(str.split, ours.splitlines())) == sorted(map(str.split, theirs.splitlines()))


def test_a_store_that_ollama_wrote_is_served_unchanged(program, real, tmp_path):
    store = real.home / ".ollama" / "models"

    def state():
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in store.rglob("*")}

    before = state()
    with serving([program, "serve"], tmp_path, OLLAMA_MODELS=str(store)) as keel:
        assert listed(keel) == listed(real)
        assert [answer(keel, model) for model in ["chat", "tiny"]] == [
            answer(real, model) for model in ["chat", "tiny"]
        ]
        keel.create("derived", "FROM tiny\nSYSTEM Be long")
        assert "never alters" in keel.command("ollama", "rm", "tiny", succeeds=False)
    assert state() == before


def test_ollama_serves_a_store_that_keel_wrote(keel, real, tmp_path):
    with serving(
        ["ollama", "serve"], tmp_path, OLLAMA_MODELS=str(keel.home / ".keel/models"), OLLAMA_NOPRUNE="1"
    ) as back:
        assert answer(back, "tiny") == answer(real, "tiny")


class Registry(http.server.BaseHTTPRequestHandler):
    """Serves Ollama's store: it asks for a token, and sends blobs from another address."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        registry, (*_, kind, name) = self.server, urlsplit(self.path).path.split("/")
        port, blob = registry.server_port, registry.store / "blobs" / name.replace(":", "-")
        if name == "token":
            self.reply(200, b'{"token": "sesame"}')
        elif kind == "files":
            self.send_blob(blob.read_bytes())
        elif self.headers["Authorization"] != "Bearer sesame":
            self.reply(401, WWW_Authenticate=f'Bearer realm="http://127.0.0.1:{port}/token",service="s",scope="pull"')
        elif kind == "manifests":
            manifest = registry.store / "manifests/registry.ollama.ai/library" / self.path.split("/")[3] / name
            self.reply(200, manifest.read_bytes()) if manifest.exists() else self.reply(404)
        elif self.command == "HEAD":
            self.reply(200, length=blob.stat().st_size)
        else:
            self.reply(307, Location=f"http://localhost:{port}/files/{name}")

    do_HEAD = do_GET

    def send_blob(self, whole):
        start = int(self.headers.get("Range", "bytes=0-").split("=")[1].split("-")[0])
        body, is_weights = whole[start:], whole.startswith(b"GGUF")
        if is_weights:
            self.server.fetches.append((start, self.headers["Authorization"]))
        trouble = self.server.troubles.pop(0) if is_weights and self.server.troubles else None
        sent = {"cut": body[: len(body) // 2], "wrong": body[:-1] + bytes([body[-1] ^ 1])}.get(trouble, body)
        self.reply(503) if trouble == "busy" else self.reply(206 if start else 200, sent, length=len(body))


@pytest.fixture
def registry(real):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.store, server.troubles, server.fetches = real.home / ".ollama/models", [], []
        server.model = f"127.0.0.1:{server.server_port}/library/tiny:latest"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_both_servers_pull_from_the_same_registry(program, real, registry, tmp_path):
    for name, command in [("ollama", "ollama"), ("keel", program)]:
        with serving([command, "serve"], tmp_path / name) as server:
            server.command("ollama", "pull", "--insecure", registry.model)
            assert listed(server) == {registry.model: listed(real)["tiny:latest"]}
            assert answer(server, registry.model) == answer(real, "tiny")
            absent = server.command("ollama", "pull", "--insecure", f"{registry.model}2", succeeds=False)
            assert "pull model manifest: file does not exist" in absent


def test_a_pull_outlasts_a_bad_registry_and_keeps_its_token_at_home(program, real, registry, tmp_path):
    registry.troubles, half = ["cut", "busy", "wrong"], (FIXTURES / "llama.gguf").stat().st_size // 2
    with serving([program, "serve"], tmp_path, KEEL_REGISTRY=f"http://127.0.0.1:{registry.server_port}") as keel:
        keel.command(program, "run", "tiny", "Hello", "--max-tokens", "1")
        assert answer(keel, "tiny") == answer(real, "tiny")
    assert registry.fetches == [(0, None), (half, None), (half, None), (0, None)]


def test_a_pull_resumes_after_the_server_is_killed(program, real, registry, tmp_path):
    pull = [program, "pull", "--insecure", registry.model]
    with serving([program, "serve"], tmp_path) as keel:
        settings = environment(tmp_path, keel.address)
        with subprocess.Popen([*pull, "--limit-rate", "2K"], env=settings, stderr=subprocess.DEVNULL) as client:
            eventually("some has come", lambda: any(path.stat().st_size for path in tmp_path.rglob("*.partial")))
            keel.process.kill()
        assert client.returncode == 1
    with serving([program, "serve"], tmp_path) as keel:
        assert listed(keel) == {}
        keel.command(*pull)
        assert answer(keel, registry.model) == answer(real, "tiny")
    assert [start > 0 for start, _ in registry.fetches] == [False, True]
