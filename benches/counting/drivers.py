"""Runs programs on Mesa's drivers for real GPUs, over kernel drivers that are fakes: shaders compile and nothing runs.

Only Debian sid has the shims, so the drivers live in a root of their own, which is unpacked on first use.
"""

import functools
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent.parent
TOOLS = Path(os.environ.get("KEEL_CI_TOOLS", Path.home() / ".cache/keel-ci")).resolve()
CACHE = TOOLS / "counts"
ROOT = CACHE / "root"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
PACKAGES = "mesa-vulkan-drivers,mesa-drm-shim,libvulkan-dev,libdrm-dev"


class Target(NamedTuple):
    name: str
    driver: str
    # Mesa's name for the fake kernel driver, or nothing where `i915.c` stands in.
    shim: str
    settings: Mapping[str, str]
    # What wgpu offers Keel there.
    offers: frozenset[str]


PLAIN = frozenset({"SUBGROUPS", "F16", "DOT"})
MATRICES = PLAIN | {"MATRIX_16"}
TARGETS = [
    Target("navi21", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi21"}, PLAIN),
    Target("navi31", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}, MATRICES),
    Target("gfx1201", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "gfx1201"}, MATRICES),
    Target("ampere", "nouveau", "nouveau", {"NOUVEAU_CHIPSET": "172"}, MATRICES),
    Target("tigerlake", "intel", "", {"INTEL_DEVICE": "9a49"}, PLAIN),
    # Neither has a native instruction for signed int8 dot products.
    Target("m1", "asahi", "asahi", {}, PLAIN - {"DOT"}),
    Target("adreno740", "freedreno", "freedreno", {"FD_GPU_ID": "740"}, PLAIN - {"F16", "DOT"}),
]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def install() -> str:
    """Gives Mesa's version."""
    installed = CACHE / "installed"
    if not installed.exists():
        shutil.rmtree(ROOT, ignore_errors=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        # sid's index expires in a week. A machine whose apt is set to take an older one, from a snapshot, keeps that.
        expiry = subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"], text=True).splitlines()
        options = ["--variant=extract", f"--include={PACKAGES}", *(f"--aptopt={line}" for line in expiry)]
        subprocess.run(["mmdebstrap", "--quiet", *options, "sid", ROOT], check=True)
        driver = (ROOT / LIBRARIES / "libvulkan_radeon.so").read_bytes()
        installed.write_bytes(re.findall(rb"Mesa \d+\.\d+[\w.+~-]*", driver)[0])
    return installed.read_text()


@functools.cache
def built(source: str, *options: str) -> Path:
    """The program of a C file here. Its name changes with its source and with the drivers."""
    sources = [(HERE / name).read_text() for name in (source, "report.h")]
    program = CACHE / f"{Path(source).stem}-{digest(install(), sources, options)}"
    if not program.exists():
        draft, headers = program.with_suffix(f".{os.getpid()}"), ROOT / "usr/include"
        # The C library is this machine's, whose programs sid can run. Vulkan is found there at run time.
        includes = ["-idirafter", str(headers), "-idirafter", str(headers / "libdrm")]
        linking = ["-Wl,--allow-shlib-undefined", *options]
        subprocess.run(["cc", "-O1", "-Wall", *includes, "-o", draft, HERE / source, *linking], check=True)
        draft.replace(program)
    return program


def vulkan_program(source: str, *options: str) -> Path:
    built("i915.c", "-shared", "-fPIC")
    return built(source, str(ROOT / LIBRARIES / "libvulkan.so.1"), *options)


def run(target: Target, folder: Path, command: Sequence[str | Path], settings: Mapping[str, str]) -> str:
    """Runs a command in the folder, which alone it can write to. Gives its complaint, or nothing if it succeeds."""
    shim = f"/{LIBRARIES}/lib{target.shim}_noop_drm_shim.so" if target.shim else built("i915.c", "-shared", "-fPIC")
    environment = {
        # llama.cpp brings older copies of these two libraries, which the drivers cannot use.
        "LD_PRELOAD": f"{shim} /{LIBRARIES}/libstdc++.so.6 /{LIBRARIES}/libvulkan.so.1",
        "VK_DRIVER_FILES": f"/usr/share/vulkan/icd.d/{target.driver}_icd.json",
        "VK_LOADER_LAYERS_DISABLE": "~all~",
        "MESA_SHADER_CACHE_DISABLE": "true",
        **target.settings,
        **settings,
    }
    sandbox = ["bwrap", "--die-with-parent", "--clearenv", "--ro-bind", str(ROOT / "usr"), "/usr"]
    sandbox += ["--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64", "--ro-bind", "/sys", "/sys"]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run", "--tmpfs", "/tmp"]
    sandbox += ["--ro-bind", str(TOOLS), str(TOOLS), "--bind", str(folder), str(folder), "--chdir", str(folder)]
    sandbox += [word for name, value in environment.items() for word in ("--setenv", name, value)]
    ran = subprocess.run([*sandbox, *command], capture_output=True, text=True, errors="replace", timeout=1800)
    return f"it ended with {ran.returncode}: {ran.stderr.strip()[-600:]}" if ran.returncode else ""
