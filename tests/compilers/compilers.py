"""How each shader compiler is fetched and run."""

import hashlib
import json
import os
import subprocess
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent.parent
WINE = PROJECT / "tests/windows/wine"
TOOLS = Path(os.environ.get("KEEL_CI_TOOLS", Path.home() / ".cache/keel-ci"))
SPIRV_VAL = TOOLS / "spirv/bin/spirv-val"
# naga gives explicit layouts to types that may have none. Drivers ignore them, and wgpu silences this rule too.
NAGAS_OWN_FAULT = "VUID-StandaloneSpirv-None-10684"


class Compiler(NamedTuple):
    name: str
    # What `shaders/examples/export.rs` writes for it.
    language: str
    # The capabilities that its backend can have.
    offers: set[str]
    # Fetches it if need be, and gives a text that changes whenever it does.
    install: Callable[[], str]
    # Its complaint about each file of a folder, which is empty if it has none.
    compile: Callable[[Path, list[str]], list[str]]
    # How many files are worth one start.
    batch: int


def digest(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def install_spirv_val() -> str:
    if not SPIRV_VAL.exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", TOOLS / "spirv", "-c", "conda-forge", "spirv-tools"], check=True
        )
    return subprocess.check_output([SPIRV_VAL, "--version"], text=True)


def without_layouts(module: Path) -> Path:
    """A copy with no `OpDecorate ArrayStride` and no `OpMemberDecorate Offset`."""
    words, at = array("I", module.read_bytes()), 5
    kept = words[:at]
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if not (opcode == 71 and words[at + 2] == 6 or opcode == 72 and words[at + 3] == 35):
            kept += words[at : at + length]
        at += length
    copy = module.with_name(f"{module.name}.bare")
    copy.write_bytes(kept.tobytes())
    return copy


def validate(environment: str, universal: str, folder: Path, files: list[str]) -> list[str]:
    def complaint(module: Path, *options: str) -> str:
        ran = subprocess.run([SPIRV_VAL, "--target-env", *options, module], capture_output=True, text=True)
        return ran.stderr + ran.stdout or "it failed without a word" if ran.returncode else ""

    def judge(module: Path) -> str:
        words = complaint(module, environment)
        if NAGAS_OWN_FAULT not in words:
            return words
        # It stops at its first finding. So layouts are checked without Vulkan's rules, and the rest without layouts.
        return complaint(module, universal) or complaint(without_layouts(module), environment, "--skip-block-layout")

    return [judge(folder / file) for file in files]


def install_microsofts() -> str:
    folder, source = TOOLS / "hlsl", HERE / "compile_hlsl.c"
    identity, installed = digest(source, WINE, PROJECT / "scripts/fetch-dxc"), folder / "installed"
    if not installed.exists() or installed.read_text() != identity:
        subprocess.run([PROJECT / "scripts/fetch-dxc", folder], check=True)
        program = folder / "compile_hlsl.exe"
        subprocess.run(
            ["x86_64-w64-mingw32-gcc", "-O1", "-Wall", "-Werror", "-o", program, source, "-ld3dcompiler_47"], check=True
        )
        # Wine installs itself on first use, which two at once must not do.
        subprocess.run([WINE, program], check=True)
        installed.write_text(identity)
    return identity


def compile_hlsl(compiler: str, folder: Path, files: list[str]) -> list[str]:
    ran = subprocess.run(
        [WINE, TOOLS / "hlsl/compile_hlsl.exe", compiler, *files], cwd=folder, capture_output=True, text=True
    )
    for file, seconds in map(str.split, ran.stdout.splitlines()):
        if float(seconds) >= 10:
            print(f"{compiler} took {seconds} s for {file}", flush=True)
    verdicts = [folder / f"{file}.verdict" for file in files]
    unreached = f"the compiler ended with {ran.returncode} at this module or before it: {ran.stderr}"
    return [verdict.read_text(errors="replace") if verdict.exists() else unreached for verdict in verdicts]


def install_tint() -> str:
    package = TOOLS / "dawn/node_modules/webgpu/package.json"
    if not package.exists():
        subprocess.run(
            ["npm", "install", "--silent", "--ignore-scripts", "--prefix", TOOLS / "dawn", "webgpu@0.6.2"], check=True
        )
    return digest(package, HERE / "tint.mjs")


def compile_wgsl(folder: Path, files: list[str]) -> list[str]:
    return list(json.loads(subprocess.check_output(["node", HERE / "tint.mjs", TOOLS / "dawn", *files], cwd=folder)))


ALL_BUT_MATRICES = {"dot", "f16", "subgroups"}
COMPILERS = [
    Compiler(
        "spirv-val",
        "spirv1.6",
        {"matrix", *ALL_BUT_MATRICES},
        install_spirv_val,
        partial(validate, "vulkan1.3", "spv1.6"),
        100,
    ),
    Compiler("spirv-val-1.0", "spirv1.0", {"dot"}, install_spirv_val, partial(validate, "vulkan1.0", "spv1.0"), 100),
    Compiler("tint", "wgsl", ALL_BUT_MATRICES, install_tint, compile_wgsl, 100),
    Compiler("dxc", "hlsl6.4", ALL_BUT_MATRICES, install_microsofts, partial(compile_hlsl, "dxc"), 100),
    Compiler("fxc", "hlsl5.1", {"dot"}, install_microsofts, partial(compile_hlsl, "fxc"), 20),
]
