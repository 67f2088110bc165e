"""A bounded load test on loopback. It fails on a wrong, crossed or lost answer, or on memory that grows.

Clients mix every protocol, three models, hang-ups and malformed requests, while the device is made to fail: by
the faulty Vulkan driver, and by killing workers.
It needs Linux, and nothing beyond Python's own library.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from programs import FIXTURES, Server, eventually, serving

MODELS = [FIXTURES / "llama.gguf", FIXTURES / "mixed.gguf", FIXTURES / "encoders/bert"]
EMBEDDED = json.loads((FIXTURES / "encoders/answers.json").read_text())["bert"]
TOKENS = 4
# Batches and kernels round differently, so only prompts whose every token wins by this much are used.
MARGIN = 0.4
# Each route, with the fields that hold its text.
ROUTES = {
    "/api/generate": {"response"},
    "/api/chat": {"content"},
    "/v1/chat/completions": {"content"},
    "/v1/completions": {"text"},
    "/v1/responses": {"text"},
    "/v1/messages": {"text"},
}
ENDINGS = ('"done":true', "[DONE]", "response.completed", "response.incomplete", "message_stop")
MALFORMED = [b"", b"{", b"\xff\xfe\x00", b"[" * 999, b'{"model": 1}', b'{"model": "../x", "prompt": "a"}']
FAULTS = ["drop", "partial", "lost", "crash", "hang"]


@dataclass
class Case:
    model: str
    prompt: str
    answer: str = ""
    # The prompt with its template, for the route that adds none.
    rendered: str = ""

    def body(self, **more: object) -> bytes:
        """Every route finds its own fields here."""
        asked = {"prompt": self.prompt, "input": self.prompt, "messages": [{"role": "user", "content": self.prompt}]}
        settings = {"temperature": 0, "max_tokens": TOKENS, "options": {"temperature": 0, "num_predict": TOKENS}}
        return json.dumps({"model": self.model, **asked, **settings, **more}).encode()


def send(server: Server, route: str, body: bytes | None = None) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection(server.address, timeout=300)
    connection.request("GET" if body is None else "POST", route, body)
    return connection


def fetch(server: Server, route: str, body: bytes | None = None) -> tuple[int, str]:
    with contextlib.closing(send(server, route, body)) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def texts(value: Any, fields: set[str]) -> str:
    if isinstance(value, dict):
        found = (
            inner if key in fields and isinstance(inner, str) else texts(inner, fields) for key, inner in value.items()
        )
        return "".join(found)
    return "".join(texts(item, fields) for item in value) if isinstance(value, list) else ""


def choose_cases(server: Server, model: str) -> list[Case]:
    """Prompts with clear answers, no two alike, computed one at a time."""
    cases: dict[str, Case] = {}
    for number in range(6000):
        case = Case(model, f"{number} " + "ships at dawn " * (number % 3) + str(number * 7919))
        reply = json.loads(fetch(server, "/api/generate", case.body(stream=False, logprobs=True, top_logprobs=2))[1])
        tops = [[top["logprob"] for top in token["top_logprobs"]] for token in reply.get("logprobs", [])]
        if len(tops) == TOKENS and all(first - second > MARGIN for first, second in tops):
            shown = json.loads(fetch(server, "/api/generate", case.body(_debug_render_only=True))[1])["_debug_info"]
            cases[reply["response"]] = Case(model, case.prompt, reply["response"], shown["rendered_template"])
        if len(cases) == 32:
            break
    assert len(cases) >= 8, f"{model} has only {len(cases)} clear answers"
    return list(cases.values())


def act(server: Server, cases: list[Case], chance: random.Random) -> str:
    """Makes one request, checks its reply, and says what kind it was."""
    route, case, streams, draw = (
        chance.choice(list(ROUTES)),
        chance.choice(cases),
        chance.random() < 0.5,
        chance.random(),
    )
    if draw < 0.08:
        status, text = fetch(server, route, chance.choice(MALFORMED))
        assert status == 400 and "error" in json.loads(text), f"{route} gave {status} to a malformed request"
        return "malformed"
    if draw < 0.18:
        with contextlib.closing(send(server, route, case.body(stream=streams, max_tokens=500, options={}))):
            time.sleep(chance.random())
        return "hang-ups"
    if draw < 0.23:
        assert fetch(server, chance.choice(["/api/tags", "/api/ps", "/metrics", "/health/live"]))[0] == 200
        return "listings"
    if draw < 0.33:
        input, expected = chance.choice(list(zip(EMBEDDED["texts"], EMBEDDED["vectors"], strict=True))[:3])
        status, text = fetch(server, "/api/embed", json.dumps({"model": "bert", "input": input}).encode())
        assert status == 200, text
        assert sum(a * b for a, b in zip(json.loads(text)["embeddings"][0], expected, strict=True)) > 0.998, (
            "a wrong vector"
        )
        return "embeddings"
    prompt = case.rendered if route == "/v1/completions" else case.prompt
    status, text = fetch(server, route, case.body(stream=streams, prompt=prompt))
    assert status == 200 and (not streams or any(ending in text for ending in ENDINGS)), f"{route}: {text[-300:]}"
    values = [json.loads(line.removeprefix("data: ")) for line in text.split("\n") if line.startswith(("{", "data: {"))]
    answer = texts(values, {"delta"} if streams and route == "/v1/responses" else ROUTES[route])
    assert answer == case.answer, f"{route} answered {case} with {answer!r}"
    return "answers"


def workers(server: Server) -> list[int]:
    found: list[int] = []
    for children in Path(f"/proc/{server.process.pid}").glob("task/*/children"):
        with contextlib.suppress(OSError):
            found += map(int, children.read_text().split())
    return found


def megabytes(process: int) -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{process}/status").read_text().split("RssAnon:")[1].split()[0]) / 1000
    return 0


def soak(server: Server, cases: list[Case], clients: int, seconds: int, faults: list[str]) -> dict[str, Any]:
    done, kinds, failures = threading.Event(), [], []

    def client(seed: int) -> None:
        chance = random.Random(seed)
        while not done.is_set():
            try:
                kinds.append(act(server, cases, chance))
            except Exception as error:
                failures.append(repr(error))

    threads = [threading.Thread(target=client, args=[seed], daemon=True) for seed in range(clients)]
    for thread in threads:
        thread.start()
    samples, injected = [], []
    for second in range(1, seconds + 1):
        time.sleep(1)
        files = len(os.listdir(f"/proc/{server.process.pid}/fd"))
        samples.append((megabytes(server.process.pid), sum(map(megabytes, workers(server))), files))
        if second % 10 == 0:
            injected.append(faults[len(injected) % len(faults)])
            if injected[-1] != "kill":
                for name, text in [("fault", ""), ("chances", ""), ("fault", f"{injected[-1]} 0 1")]:
                    (server.home / name).write_text(text)
            elif running := workers(server):
                os.kill(running[len(injected) % len(running)], signal.SIGKILL)
    done.set()
    for thread in threads:
        thread.join()
    eventually("nothing is in flight", lambda: "keel_answers_in_flight 0" in fetch(server, "/metrics")[1])

    # The first fifth is the warm-up.
    fifths = [samples[index * seconds // 5 : (index + 1) * seconds // 5] for index in range(5)]
    names = ["server_megabytes", "worker_megabytes", "open_files"]
    levels = {
        name: [round(statistics.median(s[at] for s in part), 1) for part in fifths] for at, name in enumerate(names)
    }
    failures += [f"{name} grew" for name, level in levels.items() if level[4] > 1.15 * max(level[1:3]) + 4]
    devices = [model["device"] for model in json.loads(fetch(server, "/health")[1])["models"]]
    return {
        "requests": Counter(kinds),
        "distinct_answers": len(cases),
        "faults_injected": Counter(injected),
        "faults_recovered": sum(device["faults"] for device in devices),
        "devices_at_the_end": sorted({device["name"] for device in devices}),
        "by_fifths": levels,
        "failures": Counter(failures),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--device", default="gpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home, command, faults = Path(folder), [options.program, "serve", *MODELS], ["kill"]
        with serving(command, home) as server:
            cases = choose_cases(server, "llama") + choose_cases(server, "mixed")
        if options.device != "cpu":
            command = [Path(__file__).resolve().parents[1] / "faulty_driver" / "with", home, *command]
            faults += FAULTS
        with serving(command, home, KEEL_DEVICE=options.device, KEEL_GPU_TIMEOUT="5") as server:
            for model in MODELS:
                assert fetch(server, "/api/generate", json.dumps({"model": model.stem}).encode())[0] == 200
            report = soak(server, cases, options.clients, options.seconds, faults)
    print(json.dumps(report, indent=1))
    sys.exit(bool(report["failures"]))


if __name__ == "__main__":
    main()
