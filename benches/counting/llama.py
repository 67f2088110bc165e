"""llama.cpp's kernel for a job, at the precision of Keel's."""

import functools
import tempfile
from pathlib import Path

from .drivers import CACHE, TOOLS, Target, digest, run, vulkan_program
from .jobs import Job
from .keel import Module
from .reports import Report

PREFIX = TOOLS / "llama"
# Its other pipelines round the input, or add up parts.
MAIN_KERNELS = ("mul_mat_vec_", "matmul_", "flash_attn_")


@functools.cache
def version() -> str:
    packages = sorted(PREFIX.glob("conda-meta/llama.cpp-*.json"))
    if not packages:
        raise SystemExit(f"llama.cpp is not in {PREFIX}; .ci/run installs it there, and --keel-only does without")
    return "b" + packages[0].name.split("-")[1]


def peer() -> Path:
    version()
    places = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib"]
    return vulkan_program("peer.c", *places, "-lggml-vulkan", "-lggml-base", "-rdynamic")


def switches(job: Job, rival: Module) -> list[str]:
    """What keeps llama.cpp from rounding more coarsely than Keel's module does. `peer.c` asks for f32 sums."""
    if job.kernel in ("MatVec", "MatFew"):
        return ["FORCE_MMVQ" if rival.rounding == "Int8" else "DISABLE_MMVQ"]
    no_matrices = ["DISABLE_COOPMAT", "DISABLE_COOPMAT2"]
    if rival.rounding == "Int8":
        return no_matrices
    if any(name.startswith("MATRIX") for name in rival.capabilities):
        return ["DISABLE_INTEGER_DOT_PRODUCT"]
    return [*no_matrices, "DISABLE_INTEGER_DOT_PRODUCT", *([] if rival.rounding == "F16" else ["DISABLE_F16"])]


def compile_job(target: Target, job: Job, rival: Module) -> Report:
    settings = {f"GGML_VK_{name}": "1" for name in switches(job, rival)}
    arguments = ["product", job.format] if job.format else ["attention", str(job.group)]
    arguments.append(str(job.tokens))
    kept = CACHE / "llama" / digest(peer().name, version(), target.name, target.settings, arguments, settings)
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            complaint = run(target, Path(scratch), [peer(), *arguments], settings)
            built = sorted(Path(scratch).iterdir())
            main = [file for file in built if file.name.startswith(MAIN_KERNELS)]
            if complaint or len(main) != 1:
                return Report.failed(complaint or f"it built {[file.stem for file in built]}")
            Report.store(main[0], kept)
    return Report.read(kept)
