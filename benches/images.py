#!/usr/bin/env python3
"""Times the first token of an answer about one image, beside Ollama on the CPU or llama.cpp on Vulkan."""

import argparse
import base64
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from measure import run
from peers import VULKAN, call, free_port, serving


def first_token(port: int, picture: Path) -> tuple[float, int]:
    """The seconds that the client waits, and the prompt's tokens."""
    url = f"data:image/{picture.suffix[1:]};base64,{base64.b64encode(picture.read_bytes()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is in it?"}]
    started = time.monotonic()
    reply = call(
        port, "v1/chat/completions", model="model", messages=[{"role": "user", "content": parts}], max_tokens=1
    )
    return time.monotonic() - started, reply["usage"]["prompt_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("projector", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+", help="all different; the first only warms each server up")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--keel", default="target/release/keel")
    asked = parser.parse_args()
    if len(asked.pictures) < 2:
        parser.error("give at least two pictures")
    model, projector = asked.model.resolve(), asked.projector.resolve()
    own, other = free_port(), free_port()
    flags = ["-m", str(model), "--mmproj", str(projector), "-c", "4096", "--alias", "model", "--port"]
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as servers:
        command = [asked.keel, "serve", *flags, str(own)]
        servers.enter_context(serving(command, {"KEEL_DEVICE": asked.device}, own, "health"))
        if asked.device == "gpu":
            command = ["llama-server", "-ngl", "99", "--no-warmup", *flags, str(other)]
            servers.enter_context(serving(command, VULKAN, other, "health"))
        else:
            settings = {
                "HOME": home,
                "OLLAMA_MODELS": home,
                "OLLAMA_HOST": f"127.0.0.1:{other}",
                "OLLAMA_NO_CLOUD": "1",
            }
            servers.enter_context(serving(["ollama", "serve"], settings, other, "api/version"))
            Path(home, "Modelfile").write_text(f'FROM "{model}"\nFROM "{projector}"\nPARAMETER num_gpu 0\n')
            run(["ollama", "create", "model", "-f", f"{home}/Modelfile"], settings)
        rounds = []
        for picture in asked.pictures:
            rounds.append([first_token(port, picture) for port in (own, other)])
            print(
                picture.name, *(f"{seconds:.2f} s for {tokens} tokens;" for seconds, tokens in rounds[-1]), flush=True
            )
    ours, theirs = (statistics.median(each[side][0] for each in rounds[1:]) for side in (0, 1))
    print(f"Keel {ours:.2f} s, the peer {theirs:.2f} s: {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
