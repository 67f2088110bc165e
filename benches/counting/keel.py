"""Keel's modules: which there are, and what the drivers make of them."""

import functools
import json
import os
import subprocess
import tempfile
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .drivers import CACHE, PROJECT, Target, digest, run, vulkan_program
from .reports import Report

# wgpu has the driver check every buffer access.
ROBUST = True


class Module(NamedTuple):
    label: str
    variant: str
    kernel: str
    suits: str
    capabilities: list[str]
    rounding: str
    width: int
    tokens: int

    def runs_on(self, target: Target) -> bool:
        return target.offers.issuperset(self.capabilities)


class Code(NamedTuple):
    wgsl: str
    spirv: bytes
    # As `compile.c` takes them.
    bindings: str
    lanes: int


@functools.cache
def exporter() -> Path:
    command = ["cargo", "build", "--quiet", "--locked", "--package", "keel-shaders", "--example", "export"]
    if subprocess.run(command, cwd=PROJECT).returncode:
        raise SystemExit("the exporter did not build")
    return PROJECT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/examples/export"


def modules() -> list[Module]:
    lines = subprocess.check_output([exporter(), "describe"], text=True).splitlines()
    return [Module(**json.loads(line)) for line in lines]


def reflect(spirv: bytes) -> tuple[str, int]:
    """The module's bindings, and the lanes of its workgroup."""
    execution_mode, local_size, decorate, binding, variable, uniform = 16, 17, 71, 33, 59, 2
    words, at, lanes = array("I", spirv), 5, 0
    slots: dict[int, int] = {}
    letters: dict[int, str] = {}
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        operands, at = words[at + 1 : at + length], at + length
        if opcode == execution_mode and operands[1] == local_size:
            lanes = operands[2] * operands[3] * operands[4]
        elif opcode == decorate and operands[1] == binding:
            slots[operands[0]] = operands[2]
        elif opcode == variable and operands[1] in slots:
            letters[slots[operands[1]]] = "u" if operands[2] == uniform else "s"
    return "".join(letters.get(slot, "-") for slot in range(max(letters) + 1)), lanes


def export(labels: Sequence[str]) -> dict[str, Code]:
    def written(language: str) -> list[bytes]:
        with tempfile.TemporaryDirectory() as folder:
            if subprocess.run([exporter(), language, folder, *labels]).returncode:
                raise SystemExit(f"a module could not be written as {language}")
            return [Path(folder, label).read_bytes() for label in labels]

    both = zip(labels, written("wgsl"), written("spirv1.6"), strict=True)
    return {label: Code(wgsl.decode(), spirv, *reflect(spirv)) for label, wgsl, spirv in both}


def compiler() -> Path:
    return vulkan_program("compile.c")


def compile_all(target: Target, codes: Sequence[Code], robust: bool) -> list[Report]:
    """Only what has changed is compiled again."""
    store = CACHE / "keel"
    store.mkdir(exist_ok=True)
    names = [digest(compiler().name, target.name, target.settings, robust, code.spirv) for code in codes]
    new = {name: code for name, code in zip(names, codes, strict=True) if not (store / name).exists()}
    failures: dict[str, Report] = {}
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        folder = Path(scratch)
        for name, code in new.items():
            (folder / name).write_bytes(code.spirv)
        while new:
            pairs = [word for name, code in new.items() for word in (name, code.bindings)]
            complaint = run(target, folder, [compiler(), "robust" if robust else "unchecked", *pairs], {})
            # A module that ends the compiler is the first with no report, and the rest get another run.
            for name in list(new):
                del new[name]
                if not (folder / f"{name}.report").exists():
                    failures[name] = Report.failed(complaint)
                    break
                Report.store(folder / f"{name}.report", store / name)
    return [failures.get(name) or Report.read(store / name) for name in names]
