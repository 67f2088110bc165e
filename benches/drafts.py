#!/usr/bin/env python3
"""Times decode with a draft model on a fixed mix of prompts, beside Keel with none and llama.cpp with the same."""

import argparse
import contextlib
import statistics
from pathlib import Path

from peers import VULKAN, call, free_port, serving

FUNCTION = """def total_price(items, tax_rate):
    total = 0
    for item in items:
        if item["quantity"] > 0:
            total += item["price"] * item["quantity"]
    total = total * (1 + tax_rate)
    return round(total, 2)
"""
LETTER = (
    "Dear Ms Okafor, thank you for you're letter of 3 May. We was sorry to hear that the parcel arived late. "
    "Our driver have been told, and we will refund the cost of delivery within five working day."
)
PROMPTS = {
    "code: search": "Write a Python function that does a binary search in a sorted list. Give it a docstring.",
    "code: class": "Write a JavaScript class for a stack, with push, pop, peek and isEmpty.",
    "editing: code": f"Add type hints and a docstring to this function:\n\n```python\n{FUNCTION}```",
    "editing: letter": f"Correct the grammar and spelling of this letter:\n\n{LETTER}",
    "prose: explain": "Explain to a child why the sea is salty.",
    "prose: story": "Write a short story about a lighthouse keeper who finds a message in a bottle.",
}


def decode(port: int, prompt: str, asked: argparse.Namespace) -> dict:
    """The server's own timings."""
    sampling = {"temperature": asked.temperature, "top_k": 40, "top_p": 0.9, "min_p": 0, "repeat_penalty": 1, "seed": 1}
    messages = [{"role": "user", "content": prompt}]
    reply = call(port, "v1/chat/completions", model="model", messages=messages, max_tokens=asked.tokens, **sampling)
    return dict(reply["timings"])


def commands(asked: argparse.Namespace) -> dict[str, list[str]]:
    common = ["-m", str(asked.model), "-c", "2048", "--alias", "model"]
    draft, layers = ["-md", str(asked.draft)], "99" if asked.device == "gpu" else "0"
    found = {"with": [asked.keel, "serve", *common, *draft], "without": [asked.keel, "serve", *common]}
    if asked.peer is not None:
        found["llama.cpp"] = ["llama-server", *common, *draft, "-ngl", layers, "-ngld", layers, *asked.peer.split()]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("draft", type=Path)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--keel", default="target/release/keel")
    parser.add_argument("--peer", metavar="FLAGS", help="also run llama-server, with these further flags")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--temperature", type=float, default=0)
    asked = parser.parse_args()
    settings = {"KEEL_DEVICE": asked.device, **(VULKAN if asked.device == "gpu" else {})}
    with contextlib.ExitStack() as servers:
        ports = {}
        for name, command in commands(asked).items():
            port = ports[name] = free_port()
            servers.enter_context(serving([*command, "--port", str(port)], settings, port, "health"))
            call(port, "completion", prompt="Hello", n_predict=4)
        others = list(ports)[1:]
        print("| Prompt | Accepted |", *(f"{name} |" for name in ports), *(f"over {name} |" for name in others))
        ratios = []
        for title, prompt in PROMPTS.items():
            # The servers take turns, so that a machine's changing load falls on all alike.
            rounds = [[decode(port, prompt, asked) for port in ports.values()] for _ in range(asked.rounds)]
            rates = [[timings["predicted_per_second"] for timings in each] for each in rounds]
            ratios.append([statistics.median(each[0] / each[side] for each in rates) for side in range(1, len(ports))])
            kept, checked = (sum(each[0].get(name, 0) for each in rounds) for name in ["draft_n_accepted", "draft_n"])
            cells = [*(f"{statistics.median(own):.1f}" for own in zip(*rates, strict=True))]
            cells += [f"{ratio:.2f}" for ratio in ratios[-1]]
            print(f"| {title} | {kept} of {checked} |", *(f"{cell} |" for cell in cells), flush=True)
    for name, each in zip(others, zip(*ratios, strict=True), strict=True):
        print(f"over {name}: {statistics.geometric_mean(each):.2f} in the geometric mean, and {min(each):.2f} at worst")


if __name__ == "__main__":
    main()
