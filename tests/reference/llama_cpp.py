"""Asks llama.cpp, whose programs must be on PATH, for reference values."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path


def quantize(source: Path, output: Path, kind: str) -> None:
    subprocess.run(["llama-quantize", "--allow-requantize", source, output, kind], check=True, capture_output=True)


@contextlib.contextmanager
def server(model: Path, *flags: str) -> Iterator[Callable[..., dict]]:
    """Serves the model's weights widened to F32, because llama.cpp otherwise rounds activations."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def post(route: str, **fields: object) -> dict:
        request = urllib.request.Request(f"http://127.0.0.1:{port}/{route}", json.dumps(fields).encode())
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)

    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "log"), "w+") as log:
        wide = Path(scratch, "wide.gguf")
        quantize(model, wide, "F32")
        command = ["llama-server", "-m", wide, "--port", str(port), "-dev", "none", "-fa", "off", "-np", "1", *flags]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                while process.poll() is None:
                    with contextlib.suppress(OSError):
                        post("tokenize", content="")
                        break
                    time.sleep(0.1)
                else:
                    raise RuntimeError(f"llama-server did not load {model}:\n{Path(log.name).read_text()[-2000:]}")
                yield post
            finally:
                process.terminate()


def cases(model: Path, prompts: list[str], steps: int, *flags: str) -> list[dict]:
    """For each prompt, its tokens, and the top five at each step of its greedy continuation."""
    found = []
    with server(model, "-c", "2048", *flags) as post:
        for text in prompts:
            tokens, tops = post("tokenize", content=text, add_special=True)["tokens"], []
            for _ in range(steps):
                tops.append(top_five(post, tokens + [top[0][0] for top in tops]))
            found.append({"text": text, "tokens": tokens, "tops": tops})
    return found


def top_five(post: Callable[..., dict], tokens: list[int]) -> list[list]:
    # Forcing the drawn token to be a letter keeps the server from holding back half a character.
    letter = post("tokenize", content="a")["tokens"][-1]
    reply = post("completion", prompt=tokens, n_predict=1, n_probs=5, temperature=0, logit_bias=[[letter, 1000]])
    return [[top["id"], round(top["logprob"], 4)] for top in reply["completion_probabilities"][0]["top_logprobs"]]
