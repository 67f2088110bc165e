"""Starts Keel and its peers on loopback, each in a home of its own."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
OWN = ("KEEL_", "OLLAMA_", "HF_", "LLAMA_")
NOWHERE = "http://127.0.0.1:1"


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.05)


def environment(home: Path, address: str, **settings: str) -> dict[str, str]:
    """None of the user's settings, and no way to a registry or a cloud."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(OWN)}
    closed = {"OLLAMA_NO_CLOUD": "1", "KEEL_REGISTRY": NOWHERE, "HF_ENDPOINT": NOWHERE, "HTTPS_PROXY": NOWHERE}
    return {**kept, **closed, "HOME": str(home), "OLLAMA_HOST": address, "KEEL_DEVICE": "cpu", **settings}


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    address: str
    home: Path

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def is_listening(self) -> bool:
        assert self.process.poll() is None, (self.home / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(self.address.split(":")[1]))) == 0

    def command(self, *command: str | Path, succeeds: bool = True) -> str:
        """What a client of this server prints: its output, or its errors if it is meant to fail."""
        settings = environment(self.home, self.address)
        ran = subprocess.run(command, env=settings, input="", capture_output=True, text=True, timeout=300)
        assert (ran.returncode == 0) == succeeds, ran.stderr
        return ran.stdout if succeeds else ran.stderr

    def create(self, name: str, modelfile: str) -> None:
        (self.home / "Modelfile").write_text(modelfile)
        self.command("ollama", "create", name, "-f", self.home / "Modelfile")


@contextlib.contextmanager
def serving(command: Sequence[str | Path], home: Path, **settings: str) -> Iterator[Server]:
    """The program finds its address in OLLAMA_HOST, or its port where the command has PORT."""
    home.mkdir(parents=True, exist_ok=True)
    address = settings.get("OLLAMA_HOST") or free_address()
    command = [address.split(":")[1] if word == "PORT" else word for word in command]
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(command, env=environment(home, address, **settings), stdout=log, stderr=log)
    try:
        server = Server(process, address, home)
        eventually(f"{command[0]} listens", server.is_listening)
        yield server
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()
