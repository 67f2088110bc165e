#!/usr/bin/env python3
"""Times a normal client's first token, alone and while another client abuses the server. Needs Linux and Python 3.11.

    benches/abuse.py MODEL.gguf                 every abuse
    benches/abuse.py MODEL.gguf idle log        only these

Each abuse gets a new server on loopback, with a store of its own, capped memory and 1,024 open files.
It exits with 1 if any abuse makes the median more than three times as long, or makes a request fail.
"""

import argparse
import contextlib
import http.client
import json
import math
import multiprocessing
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

from abusers import ABUSERS, MODEL, Abuser
from measure import watched

ROOT = Path(__file__).resolve().parent.parent
TARGET = 3
PATIENCE_SECONDS = 20


@contextlib.contextmanager
def serving(arguments: argparse.Namespace) -> Iterator[tuple[int, Callable[[], float]]]:
    """Gives the port, and a function that tells the peak memory of the server and its workers."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (arguments.memory << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    with tempfile.TemporaryDirectory() as home:
        settings = {name: value for name, value in os.environ.items() if not name.startswith(("KEEL_", "OLLAMA_"))}
        settings |= {"KEEL_HOME": home, "OLLAMA_MODELS": f"{home}/ollama", "KEEL_HOST": "127.0.0.1:0"}
        settings |= {"KEEL_DEVICE": arguments.device, "KEEL_DRAIN_TIMEOUT": "1"}
        modelfile = Path(home, "Modelfile")
        modelfile.write_text(f'FROM "{arguments.model.resolve()}"')
        subprocess.run(
            [arguments.keel, "create", MODEL, "-f", modelfile], env=settings, check=True, capture_output=True
        )
        command = [arguments.keel, "serve", ROOT / "tests/fixtures/llama.gguf"]
        server = subprocess.Popen(command, env=settings, stderr=subprocess.PIPE, text=True, preexec_fn=cap)
        with server, watched(server) as peak:
            try:
                yield int(next(line for line in server.stderr or [] if "listening on" in line).rsplit(":", 1)[1]), peak
            finally:
                # A server that has hung would not heed SIGTERM.
                server.send_signal(signal.SIGKILL)


def first_token(port: int) -> float:
    """Seconds, on a new connection and for a question that is in no cache. A failure takes for ever."""
    question = (
        f"{uuid.uuid4().int % 10**8:08} is my ticket. Name three harbours of the Atlantic, and say which is oldest."
    )
    body = json.dumps(
        {"model": MODEL, "messages": [{"role": "user", "content": question}], "options": {"num_predict": 1}}
    )
    started = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    try:
        connection.request("POST", "/api/chat", body)
        line = connection.getresponse().readline().decode()
    except (OSError, http.client.HTTPException) as error:
        line = repr(error)
    finally:
        connection.close()
    if '"message"' in line:
        return time.perf_counter() - started
    print(f"The normal client got {line.strip()}", file=sys.stderr)
    return math.inf


def sample(port: int, count: int) -> list[float]:
    """It stops at a failure."""
    times: list[float] = []
    while len(times) < count and math.inf not in times:
        times.append(first_token(port))
        time.sleep(0.1)
    return times


def abuse(abuser: Abuser, port: int, has_begun: Event) -> None:
    # A real abuser has a machine of its own.
    os.nice(19)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for _ in abuser(port):
        has_begun.set()
        signal.pause()


@contextlib.contextmanager
def abused(abuser: Abuser, port: int) -> Iterator[None]:
    """The abuser has its own process, so that the normal client never waits for Python's lock."""
    context = multiprocessing.get_context("spawn")
    has_begun = context.Event()
    process = context.Process(target=abuse, args=(abuser, port, has_begun))
    process.start()
    try:
        while not has_begun.wait(0.1):
            if not process.is_alive():
                raise SystemExit(f"{abuser.__name__} could not begin")
        yield
    finally:
        process.kill()
        process.join()


def milliseconds(seconds: float) -> str:
    return "failed" if seconds == math.inf else f"{seconds * 1000:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("abuses", nargs="*", metavar="ABUSE", help=", ".join(ABUSERS))
    parser.add_argument("--keel", default=str(ROOT / "target/release/keel"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--memory", type=int, default=2048, help="MiB of data for each process, default 2048")
    parser.add_argument("--requests", type=int, default=15, help="for each median, default 15")
    arguments = parser.parse_args()
    if unknown := set(arguments.abuses) - set(ABUSERS):
        parser.error(f"there is no abuse named {unknown.pop()}; choose from {', '.join(ABUSERS)}")

    print("| Abuse | Alone, ms | Abused, ms | Ratio | Slowest, ms | Peak alone, MB | Peak abused, MB |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    has_missed = False
    for label, abuser in (ABUSERS[name] for name in arguments.abuses or ABUSERS):
        with serving(arguments) as (port, peak):
            # The first request loads the model.
            if math.inf in sample(port, 2):
                raise SystemExit(f"the server does not answer within {PATIENCE_SECONDS} s; try a smaller model")
            alone = statistics.median(sample(port, arguments.requests))
            peak_alone = peak()
            with abused(abuser, port):
                times = sample(port, arguments.requests)
            median = math.inf if math.inf in times else statistics.median(times)
            has_missed |= not median <= TARGET * alone
            figures = [milliseconds(alone), milliseconds(median), f"{median / alone:.2f}", milliseconds(max(times))]
            print(f"| {label} | {' | '.join(figures)} | {peak_alone:,.0f} | {peak():,.0f} |", flush=True)
    raise SystemExit(has_missed)


if __name__ == "__main__":
    main()
