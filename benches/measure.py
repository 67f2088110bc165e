"""What is measured, and a way to run a program while watching its memory."""

import contextlib
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

Figures = dict[str, float]


class Work(NamedTuple):
    """Counts of tokens, and of streams. A depth or streams of 0 leaves that row out."""

    prefill: int = 256
    decode: int = 32
    depth: int = 4096
    streams: int = 8


def resident_megabytes(process: int) -> float:
    """Of a process and its descendants, mapped files included."""
    with contextlib.suppress(OSError):
        own = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
        lists = [path.read_text().split() for path in Path(f"/proc/{process}/task").glob("*/children")]
        return (int(own[1]) * 1024e-6 if own else 0) + sum(resident_megabytes(int(id)) for ids in lists for id in ids)
    return 0


@contextlib.contextmanager
def watched(process: subprocess.Popen) -> Iterator[Callable[[], float]]:
    """Gives a function that tells the peak so far. The process is ended on leaving."""
    samples = [0.0]

    def sample() -> None:
        while process.returncode is None:
            samples.append(resident_megabytes(process.pid))
            time.sleep(0.2)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield lambda: max(samples)
    finally:
        process.terminate()
        process.wait()


def run(command: list[str], settings: dict[str, str] | None = None) -> tuple[str, float]:
    """What the program prints, and its peak memory."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=os.environ | (settings or {}))
        with watched(process) as peak:
            output = process.communicate()[0].decode()
        if process.returncode != 0:
            log.seek(0)
            raise SystemExit(f"{command[0]} failed:\n{log.read()[-2000:]}")
        return output, peak()
