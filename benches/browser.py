#!/usr/bin/env python3
"""Runs Keel and its peers in turn in headless Chromium, and prints medians. Needs npm, Chromium and Playwright.

    benches/browser.py MODEL.gguf --package KEEL.tgz --onnx FOLDER

Keel and wllama read the GGUF file. transformers.js reads FOLDER, which browser/export-onnx.sh makes, and has a row for
each onnx/model_*.onnx there on each device. WebLLM has no row: it needs weights in its own format and kernels compiled
for the model, and its package has neither.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from playwright.sync_api import Error, Page, Worker, sync_playwright

TOOLS = Path(__file__).resolve().parent.parent / "target/browser-peers"
PEERS = {"@wllama/wllama": "3.13.0", "@huggingface/transformers": "4.3.2"}
PACKAGES = {"keel": "keel-browser", "wllama": "@wllama/wllama", "transformers": "@huggingface/transformers"}
FLAGS = ["--enable-unsafe-webgpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# Each word is one token for SmolLM2, and the template and the request come to BARE_TOKENS.
WORDS = ["ship", "sea", "wind", "rock", "star", "fish", "storm", "island", "rope", "moon", "wave", "bird"]
BARE_TOKENS = 24
COUNT_DISPATCHES = """() => {
    globalThis.dispatches = 0;
    const pass = globalThis.GPUComputePassEncoder?.prototype, dispatch = pass?.dispatchWorkgroups;
    if (pass) pass.dispatchWorkgroups = function (...sizes) { dispatches++; dispatch.apply(this, sizes); };
}"""


@dataclass
class Engine:
    adapter: str
    device: str
    weights: str
    runs: list[dict] = field(default_factory=list)
    failure: str = ""

    @property
    def name(self) -> str:
        return f"{self.adapter}-{self.device}-{self.weights}"


def install(package: Path | None) -> None:
    TOOLS.mkdir(parents=True, exist_ok=True)
    (TOOLS / "package.json").write_text(json.dumps({"dependencies": PEERS}))
    # Builds of Keel share a version, so npm could keep an old one.
    shutil.rmtree(TOOLS / "node_modules/keel-browser", ignore_errors=True)
    flags = ["--ignore-scripts", "--no-save", "--no-package-lock", "--no-audit", "--no-fund", "--prefer-offline"]
    keel = [str(package.resolve())] if package else []
    subprocess.run(["npm", "install", *flags, *keel], cwd=TOOLS, stdout=sys.stderr, check=True)


@contextlib.contextmanager
def serving(mounts: dict[str, Path]) -> Iterator[str]:
    class Files(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            first, *rest = Path(super().translate_path(path)).relative_to(self.directory).parts or [""]
            return str(mounts.get(first, TOOLS / first).joinpath(*rest))

        def end_headers(self) -> None:
            # Without these a page has no shared memory, and so no threads.
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def call(page: Page, function: str, *arguments: object) -> Any:
    script = "async ([name, given]) => (await import('/browser/page.js'))[name](...given)"
    return page.evaluate(script, [function, list(arguments)])


def prompt(turn: int, tokens: int) -> list[dict[str, str]]:
    """It has a system message, since the template's own would be a prefix that every round shares."""
    words = [WORDS[(turn + at) % len(WORDS)] for at in range(max(1, tokens - BARE_TOKENS))]
    request = "Write a long story about a sailor."
    return [{"role": "system", "content": "Words: " + " ".join(words)}, {"role": "user", "content": request}]


def start(engine: Engine, page: Page, prefill: int, decode: int) -> None:
    """Loads it, has it compile what a round needs, and checks its device, since a fallback can be silent."""
    options = {"device": engine.device, "weights": engine.weights, "context": prefill + decode + 64}
    call(page, "open", engine.adapter, options)
    # The workers of transformers.js are a pool of threads, which cannot answer while they wait.
    scopes: list[Page | Worker] = [page, *page.workers[: 0 if engine.adapter == "transformers" else 1]]
    for scope in scopes:
        scope.evaluate(COUNT_DISPATCHES)
    call(page, "measure", prompt(0, prefill), 3)
    dispatches = sum(scope.evaluate("dispatches") for scope in scopes)
    print(f"{engine.name}: {dispatches} WebGPU dispatches in the warm-up", file=sys.stderr)
    if engine.device == "webgpu" and not dispatches:
        raise Error("it fell back to the CPU")


def row(engine: Engine) -> str:
    package = PACKAGES[engine.adapter]
    version = json.loads((TOOLS / "node_modules" / package / "package.json").read_text())["version"]
    if engine.failure:
        cells = ["", "", "", f"Did not run: {engine.failure}"]
    else:
        speeds = [f"{statistics.median(run[stage] for run in engine.runs):.4g}" for stage in ["prefill", "decode"]]
        first = engine.runs[0]
        cells = [*speeds, f"{first['read']} + {first['written']}", first["text"][:50]]
    cells = [f"{package} {version}", engine.device, engine.weights, *cells]
    return "| " + " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in cells) + " |"


def chosen(arguments: argparse.Namespace) -> list[Engine]:
    weights = arguments.model.stem.rsplit("-")[-1]
    engines = [Engine("keel", "webgpu", weights)] if arguments.package else []
    for device in ["webgpu", "wasm"]:
        engines.append(Engine("wllama", device, weights))
        for file in sorted(arguments.onnx.glob("onnx/model_*.onnx")) if arguments.onnx else []:
            # That file is for wasm: WebGPU would leave its integer products to the CPU.
            if (device, file.stem) != ("webgpu", "model_quantized"):
                engines.append(Engine("transformers", device, file.stem.removeprefix("model_")))
    parts = [f"-{part}-" for part in arguments.only.split(",")] if arguments.only else [""]
    return [engine for engine in engines if any(part in f"-{engine.name}-" for part in parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--package", type=Path, help="from `npm pack`; without it only the peers run")
    parser.add_argument("--onnx", type=Path)
    parser.add_argument("--prefill", type=int, default=64, help=f"tokens, over {BARE_TOKENS}; default 64")
    parser.add_argument("--decode", type=int, default=16, help="tokens, at least 3; default 16")
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--only", help="parts of names, such as keel,wasm,transformers-webgpu-q4")
    arguments = parser.parse_args()
    engines = chosen(arguments)
    if not engines or arguments.rounds < 1 or arguments.decode < 3 or not arguments.model.is_file():
        parser.error("it needs a model's file, an engine, a round and three tokens to decode")
    install(arguments.package)
    mounts = {"browser": Path(__file__).with_suffix(""), "model.gguf": arguments.model}
    mounts |= {"onnx": arguments.onnx} if arguments.onnx else {}

    with serving(mounts) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        pages = [browser.new_page() for _ in engines]
        for page in pages:
            page.goto(url)
        print(f"Chromium {browser.version}; WebGPU on {call(pages[0], 'adapter')}\n", flush=True)
        for turn in range(arguments.rounds + 1):
            for engine, page in zip(engines, pages, strict=True):
                if engine.failure:
                    continue
                try:
                    if turn == 0:
                        start(engine, page, arguments.prefill, arguments.decode)
                    else:
                        # The last engine's threads spin for a while after it ends.
                        time.sleep(1)
                        engine.runs.append(call(page, "measure", prompt(turn, arguments.prefill), arguments.decode))
                        print(f"{engine.name}: {engine.runs[-1]}", file=sys.stderr)
                    if turn == arguments.rounds:
                        call(page, "close")
                except Error as error:
                    print(f"{engine.name}: {error.message}", file=sys.stderr)
                    engine.failure = error.message.removeprefix("Page.evaluate: ").splitlines()[0]
                    page.close()
    print("| Engine | Device | Weights | Prefill, tokens/s | Decode, tokens/s | Tokens | Text |")
    print("|---|---|---|---:|---:|---:|---|", *map(row, engines), sep="\n")


if __name__ == "__main__":
    main()
