#!/usr/bin/env python3
"""Puts every kernel variant through the shader compilers that users have. Needs Debian on x86-64.

What passed is remembered by a hash of its source and of the compiler, so only what changed is compiled again.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from compilers import COMPILERS, PROJECT, TOOLS, Compiler

# What FXC gets without --all: products in two formats, and every size of head in one cache format.
FEW = re.compile(r"[a-z0-9_]+(-q4_k|-q8_0|-[14]x\d+-f16|-[14]x64-q8)?")
# What every compiler gets of the rarer formats without --all: a variant for each way that a decoder is used.
RARER = re.compile(r"-(iq[123]_|mxfp4)")
USES = re.compile(r"(embed|matvec_ahead|matvec_dot|matmul_dot|matmul_f16)-[a-z0-9_]+")
TRANSLATOR = ["shaders/examples/export.rs", "shaders/tests/translate/backends.rs"]


class Module(NamedTuple):
    label: str
    needs: list[str]
    hash: str


def build_exporter() -> str:
    command = ["cargo", "build", "--quiet", "--locked", "--example", "export"]
    subprocess.run(command, cwd=PROJECT, check=True)
    return str(PROJECT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/examples/export")


def translator_identity() -> str:
    naga = re.findall(r'name = "naga"\nversion = .*', (PROJECT / "Cargo.lock").read_text())
    return "".join(naga + [(PROJECT / file).read_text() for file in TRANSLATOR])


def check(compiler: Compiler, modules: list[Module], exporter: str) -> int:
    """Prints each rejection, and gives their count."""
    started, passes = time.monotonic(), TOOLS / "gate" / compiler.name
    passes.mkdir(parents=True, exist_ok=True)
    identity = compiler.install() + Path(__file__).with_name("compilers.py").read_text() + translator_identity()
    marks = {module.label: passes / hashlib.sha256((identity + module.hash).encode()).hexdigest() for module in modules}
    new = [label for label, mark in marks.items() if not mark.exists()]

    def compile_batch(labels: list[str]) -> int:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([exporter, compiler.language, folder, *labels], check=True)
            verdicts = compiler.compile(Path(folder), labels)
        for label, complaint in zip(labels, verdicts, strict=True):
            if complaint:
                print(f"{compiler.name} rejects {label}: {complaint.strip()}", flush=True)
            else:
                marks[label].touch()
        return sum(map(bool, verdicts))

    cores = len(os.sched_getaffinity(0))
    batches = min(len(new), max(cores, len(new) // compiler.batch))
    with ThreadPoolExecutor(cores) as pool:
        rejected = sum(pool.map(compile_batch, [new[first::batches] for first in range(batches)]))
    seconds = time.monotonic() - started
    print(f"{compiler.name}: {len(modules)} modules, {len(new)} new, {rejected} rejected, {seconds:.0f} s", flush=True)
    return rejected


def main() -> int:
    names = [compiler.name for compiler in COMPILERS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="only modules whose labels contain one of these, such as matvec_rows")
    parser.add_argument("--all", action="store_true", help="every module, even for FXC, which is slow")
    parser.add_argument("--compiler", action="append", choices=names, help="only this compiler; may be repeated")
    arguments = parser.parse_args()

    exporter = build_exporter()
    modules = [Module(**json.loads(line)) for line in subprocess.check_output([exporter], text=True).splitlines()]
    modules = [module for module in modules if any(part in module.label for part in arguments.parts or [""])]
    if not modules:
        parser.error("no module has such a label; they look like matmul_tiled-q4_k or attention_wide-4x128-f16")
    is_routine = not arguments.all and not arguments.parts
    if is_routine:
        modules = [module for module in modules if not RARER.search(module.label) or USES.fullmatch(module.label)]
    total = rejected = 0
    for compiler in (compiler for compiler in COMPILERS if compiler.name in (arguments.compiler or names)):
        offered = [module for module in modules if compiler.offers.issuperset(module.needs)]
        if compiler.name == "fxc" and is_routine:
            offered = [module for module in offered if FEW.fullmatch(module.label)]
        total += len(offered)
        rejected += check(compiler, offered, exporter)
    print(f"gate: {total - rejected} passed, {rejected} failed")
    return int(rejected > 0 or total == 0)


if __name__ == "__main__":
    sys.exit(main())
