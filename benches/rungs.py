#!/usr/bin/env python3
"""Tabulates `keel perplexity` for each rung and each file, against the first file on the CPU.

usage: rungs.py KEEL TEXT GGUF...
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The probe would choose by speed, so each rung names its kernels, and the better rungs are turned off.
RUNGS = {
    "The CPU": {"KEEL_DEVICE": "cpu"},
    "core": {"KEEL_DISABLE": "matrix,dot,f16,subgroups"},
    "`subgroups`": {"KEEL_DISABLE": "matrix,dot,f16", "KEEL_KERNELS": "matmul_tiled,matvec_subgroups"},
    "`f16`": {"KEEL_DISABLE": "matrix,dot", "KEEL_KERNELS": "matmul_f16"},
    "`dot`": {"KEEL_DISABLE": "matrix", "KEEL_KERNELS": "matmul_dot"},
    "`matrix`": {"KEEL_KERNELS": "matmul_matrix8_narrow,flash_matrix8"},
}
SHAPE = ["--context", "256", "--chunks", "2"]


def scored(keel: str, rung: str, *arguments: str) -> dict:
    settings = os.environ | {"KEEL_DEVICE": "gpu"} | RUNGS[rung]
    ran = subprocess.run([keel, "perplexity", "--json", *arguments], env=settings, capture_output=True, text=True)
    found: dict = json.loads(ran.stdout) if ran.returncode == 0 else {}
    print(rung, arguments[0], found.get("device", {}).get("kernels") or ran.stderr.strip(), file=sys.stderr)
    return found


def cell(found: dict) -> str:
    return f"{found['perplexity']:.3f} / {found['mean_divergence']:.5f}" if found else "Did not run"


if __name__ == "__main__":
    program, text, *files = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        reference = f"{folder}/reference"
        scored(program, "The CPU", files[0], "--file", text, *SHAPE, "--save-reference", reference)
        print("| Rung |", " | ".join(Path(file).stem for file in files), "|\n|---|" + "---:|" * len(files))
        for name in RUNGS:
            cells = [cell(scored(program, name, file, "--reference", reference)) for file in files]
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
