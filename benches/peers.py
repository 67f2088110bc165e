"""Measures llama.cpp on Vulkan and Ollama on the CPU, each by its own clock where it has one."""

import contextlib
import json
import os
import random
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import Figures, Work, run, watched

# llama.cpp passes over software adapters unless one is named.
VULKAN = {"GGML_VK_VISIBLE_DEVICES": os.environ.get("GGML_VK_VISIBLE_DEVICES", "0")}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def call(port: int, route: str, **fields: object) -> dict:
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/{route}", json.dumps(fields).encode() if fields else None
    )
    with urllib.request.urlopen(request) as reply:
        return dict(json.load(reply))


@contextlib.contextmanager
def serving(command: list[str], settings: dict[str, str], port: int, route: str) -> Iterator[Callable[[], float]]:
    """Waits until `route` answers, and gives a function that tells the server's peak memory."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, env=os.environ | settings, stdout=quiet, stderr=quiet)
    with watched(process) as peak:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                call(port, route)
                break
            time.sleep(0.02)
        else:
            raise SystemExit(f"{' '.join(command)} did not start")
        yield peak


def llama_cpp(model: Path, work: Work) -> Figures:
    """Its own variables, such as GGML_VK_DISABLE_COOPMAT, are passed on. FLASH_ATTENTION=1 turns that on."""
    common = ["-m", str(model), "-ngl", "99", "-fa", os.environ.get("FLASH_ATTENTION", "0")]

    def bench(*flags: object) -> tuple[list[float], float]:
        output, memory = run(["llama-bench", *common, "-r", "1", "-o", "json", *map(str, flags)], VULKAN)
        return [result["avg_ts"] for result in json.loads(output)], memory

    (prefill, decode), memory = bench("-p", work.prefill, "-n", work.decode)
    figures = {"prefill": prefill, "decode": decode, "memory": memory}
    if work.depth:
        (figures["depth"],), figures["memory"] = bench("-p", 0, "-n", work.decode, "-d", work.depth)
    if work.streams:
        sizes = ["-c", "2048", "-npp", "1", "-ntg", str(work.decode), "-npl", str(work.streams)]
        output, _ = run(["llama-batched-bench", *common, *sizes, "--output-format", "jsonl"], VULKAN)
        figures["streams"] = next(json.loads(line) for line in output.splitlines() if line[:1] == "{")["speed_tg"]
    port, started = free_port(), time.monotonic()
    context = str(max(work.prefill, work.depth) + work.decode)
    with serving(["llama-server", *common, "-c", context, "--no-warmup", "--port", str(port)], VULKAN, port, "health"):
        return {**figures, "load": time.monotonic() - started}


def ollama(model: Path, work: Work) -> Figures:
    port, context = free_port(), 2 * max(work.prefill, work.depth) + work.decode

    def generate(prompt: str, tokens: int) -> dict:
        options = {"num_predict": tokens, "num_ctx": context, "temperature": 0, "num_gpu": 0}
        return call(port, "api/generate", model="subject", prompt=prompt, raw=True, stream=False, options=options)

    def counting(tokens: int) -> str:
        """About that many tokens, which no earlier prompt began with, and which a model will go on from."""
        first = random.randrange(100, 900)
        return " ".join(map(str, range(first, first + tokens)))[:tokens]

    def rate(reply: dict, stage: str) -> float:
        return float(reply[f"{stage}_count"] / reply[f"{stage}_duration"] * 1e9)

    with tempfile.TemporaryDirectory() as home:
        settings = {"HOME": home, "OLLAMA_MODELS": home, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        with serving(["ollama", "serve"], settings, port, "api/version") as peak:
            Path(home, "Modelfile").write_text(f'FROM "{model}"\n')
            run(["ollama", "create", "subject", "-f", f"{home}/Modelfile"], settings)
            figures = {"load": generate(counting(32), 2)["load_duration"] / 1e9}
            figures["prefill"] = rate(generate(counting(work.prefill), 1), "prompt_eval")
            figures["decode"] = rate(generate(counting(12), work.decode), "eval")
            if work.depth:
                figures["depth"] = rate(generate(counting(work.depth), work.decode), "eval")
            figures["memory"] = peak()
        if work.streams:
            settings["OLLAMA_NUM_PARALLEL"], context = str(work.streams), 256 + work.decode
            with serving(["ollama", "serve"], settings, port, "api/version"), ThreadPoolExecutor(work.streams) as pool:
                generate(counting(32), 2)
                started = time.monotonic()
                replies = list(pool.map(lambda _: generate(counting(6), work.decode), range(work.streams)))
                figures["streams"] = sum(reply["eval_count"] for reply in replies) / (time.monotonic() - started)
    return figures
