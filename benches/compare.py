#!/usr/bin/env python3
"""Runs Keel and a peer in turn on the same GGUF file, and prints medians and ratios. Needs Linux and Python 3.11.

    benches/compare.py MODEL.gguf --device gpu    against llama.cpp on the first Vulkan adapter
    benches/compare.py MODEL.gguf --device cpu    against Ollama

The peer's programs must be on PATH.
"""

import argparse
import json
import statistics
from pathlib import Path

import peers
from measure import Figures, Work, run

ROWS = {
    "prefill": "prefill, tokens/s",
    "decode": "decode, tokens/s",
    "depth": "decode at depth, tokens/s",
    "streams": "all streams together, tokens/s",
    "load": "load, s",
    "memory": "peak memory, MB",
}


def keel(program: str, model: Path, device: str, work: Work) -> Figures:
    sizes = {"prefill": work.prefill, "decode": work.decode, "depth": work.depth, "streams": work.streams}
    flags = [f"--{name}={size}" for name, size in sizes.items() if size]
    output, memory = run([program, "bench", str(model), f"--device={device}", "--runs=1", "--json", *flags])
    report = json.loads(output)
    speeds = {**report, "depth": report.get("depth", {}).get("decode")}
    figures = {name: speeds[name]["tokens_per_second"] for name, size in sizes.items() if size}
    return {**figures, "load": report["load_seconds"], "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--keel", default=str(Path(__file__).parent.parent / "target/release/keel"))
    parser.add_argument("--runs", type=int, default=3)
    for name, default in Work()._asdict().items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    arguments = parser.parse_args()
    work, model = Work(*(getattr(arguments, name) for name in Work._fields)), arguments.model.resolve()
    name, peer = ("Ollama", peers.ollama) if arguments.device == "cpu" else ("llama.cpp", peers.llama_cpp)

    # Fills the page cache, the driver's shader cache and Keel's probe cache.
    keel(arguments.keel, model, arguments.device, Work(work.prefill, 1, 0, 0))
    runs = [(keel(arguments.keel, model, arguments.device, work), peer(model, work)) for _ in range(arguments.runs)]
    print(f"| {model.name}, {work} | Keel | {name} | ratio |\n|---|---:|---:|---:|")
    for row, label in ROWS.items():
        if row in runs[0][0]:
            ours, theirs = (statistics.median(pair[side][row] for pair in runs) for side in [0, 1])
            print(f"| {label} | {ours:.4g} | {theirs:.4g} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
