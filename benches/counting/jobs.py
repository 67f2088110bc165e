"""The jobs that are counted, and which of Keel's modules does each."""

from collections.abc import Sequence
from typing import NamedTuple

from .drivers import Target
from .keel import Module

FORMATS = ["q4_0", "q4_k", "q6_k", "q8_0"]
# Of the rarer formats, the commonest, and the one that holds the most in registers.
RARER = ["mxfp4", "iq3_s"]
HEAD_SIZE = 128
PROMPT = 512


class Job(NamedTuple):
    name: str
    kernel: str
    # The end of its modules' labels.
    suffix: str
    tokens: int = 1
    # The weights' format, for a product.
    format: str = ""
    # The query heads for each KV head, for attention.
    group: int = 1

    def modules(self, modules: Sequence[Module], target: Target) -> list[Module]:
        """In order of preference."""
        own = (each for each in modules if each.kernel == self.kernel and each.label == each.variant + self.suffix)
        return [each for each in own if each.runs_on(target)]

    def preferred(self, modules: Sequence[Module], target: Target) -> list[Module]:
        """The first choice. Preparations are not rivals, so all of those count."""
        suited = [each for each in self.modules(modules, target) if each.suits != "Software"]
        if not suited:
            raise SystemExit(f"no variant does {self.name} on {target.name}")
        return suited if self.kernel == "Prepare" else suited[:1]


def decode(size: int, group: int) -> Job:
    return Job(f"decode-{group}x{size}", "Attention", f"-{group}x{size}-f16", group=group)


def prefill(size: int, group: int) -> Job:
    # Keel's workgroups take one head each, so every group has the same module.
    return Job(f"prefill-{group}x{size}", "Flash", f"-1x{size}-f16", PROMPT, group=group)


PRODUCTS = [("matvec", "MatVec", 1), ("few", "MatFew", 8), ("matmul", "MatMul", PROMPT)]


def products(names: list[str]) -> list[Job]:
    return [
        Job(f"{name}-{each}", kernel, f"-{each}", tokens, each) for name, kernel, tokens in PRODUCTS for each in names
    ]


COMPARED = [
    *products(FORMATS),
    *(job(HEAD_SIZE, group) for job in (decode, prefill) for group in (1, 4)),
]
# Every job that must not spill.
HOT = [
    *products(FORMATS + RARER),
    *(
        job._replace(name=f"{job.name}-experts", suffix=f"{job.suffix}-experts")
        for job in COMPARED
        if job.kernel in ("MatVec", "MatMul")
    ),
    Job("prepare", "Prepare", ""),
    Job("scan", "Scan", ""),
    Job("decode-sinks", "Attention", "-8x64-f16-biased", group=8),
    Job("prefill-sinks", "Flash", "-1x64-f16-biased", PROMPT),
    *(decode(size, group) for size in (64, HEAD_SIZE, 256) for group in (1, 4)),
    *(prefill(size, 1) for size in (64, HEAD_SIZE, 256)),
]
