"""How many multiply-adds a turn of a kernel's main loop does: by Keel's source, and by llama.cpp's constants."""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from .jobs import HEAD_SIZE, Job
from .keel import Code, Module
from .reports import Report

GROUP = 32


class Underived(Exception):
    """The kernel has a shape that is not understood, so its figures are left blank."""


class Turn(NamedTuple):
    """One turn of a main loop. Its counts are of multiply-adds, for an average subgroup."""

    # Those that it does, phase by phase: attention has the scores, and then the weighted sum.
    phases: tuple[float, ...]
    # Those that the job needs, without padding or repeats.
    useful: float
    # The field of `Cost` that counts its multiplying instructions.
    kind: str
    # How often its inner loops without multiply-adds go round, in their order, where that is known.
    staging: tuple[int, ...] = ()


OPERATORS: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.floordiv,
    "Mod": operator.mod,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "min": min,
    "max": max,
    "clamp": lambda number, low, high: min(max(number, low), high),
    "select": lambda otherwise, then, condition: then if condition else otherwise,
    "firstLeadingBit": lambda number: number.bit_length() - 1,
}


def constant(wgsl: str, expression: str) -> int:
    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if found := re.search(rf"\bconst {name} = (.*?);", wgsl):
                return constant(wgsl, found[1])
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign).__name__ in OPERATORS:
                return OPERATORS[type(sign).__name__](value(left), value(right))
            case ast.Call(ast.Name(name), arguments) if name in OPERATORS:
                return OPERATORS[name](*map(value, arguments))
        raise Underived(f"`{expression}` is not a plain constant")

    try:
        return value(ast.parse(re.sub(r"\b(\d+)u\b", r"\1", expression), mode="eval").body)
    except SyntaxError as error:
        raise Underived(f"`{expression}` is not a plain constant") from error


def strides(wgsl: str, bound: str) -> list[int]:
    """The steps of the loops that run up to that bound."""
    found = re.findall(rf"for \(var (\w+) = [^;]*; \1 < (?:{bound}); \1(?:\+\+| \+= (.*))\) {{", wgsl)
    if not found:
        raise Underived(f"no loop runs up to `{bound}`")
    return [constant(wgsl, step or "1") for _, step in found]


def filled(wanted: int, tile: int) -> float:
    return wanted / (math.ceil(wanted / tile) * tile)


def subgroups_in(lanes: int, report: Report) -> int:
    subgroups, spare = divmod(lanes, report.figure("Subgroup size"))
    if spare:
        raise Underived("its workgroup does not fill its subgroups")
    return subgroups


def of_keel(job: Job, module: Module, code: Code, report: Report) -> list[Turn]:
    wgsl, subgroups = code.wgsl, subgroups_in(code.lanes, report)
    has_matrices = any(name.startswith("MATRIX") for name in module.capabilities)
    kind = "matrix" if has_matrices else "integers" if "DOT" in module.capabilities else "floats"
    # A workgroup with fewer subgroups than parts goes through its main loop again.
    parts = re.search(r"for \(var (\w+) = 0u; \1 < (\w+); \1 \+= member.subgroups\)", wgsl)
    rounds = math.ceil(constant(wgsl, parts[2]) / subgroups) if parts else 1
    if job.format:
        steps = set(strides(wgsl, r"slab\.groups"))
        if len(steps) > 1:
            raise Underived("its loops over the groups take different steps")
        done = module.width * module.tokens * GROUP * steps.pop() / subgroups / rounds
        return [Turn((done,), done * filled(job.tokens, module.tokens), kind)]
    steps_of_keys = strides(wgsl, "count|end")
    if job.kernel == "Flash":
        # Each round needs all the scores.
        phase = constant(wgsl, "FLASH_TOKENS") * HEAD_SIZE * strides(wgsl, "end")[0] / subgroups
        return [Turn((phase, phase / rounds), 2 * phase / rounds, kind)]
    first, last = (job.group * HEAD_SIZE * steps_of_keys[place] / subgroups for place in (0, -1))
    if len(steps_of_keys) == 1:
        return [Turn((first, first), 2 * first, kind)]
    return [Turn((first,), first, kind), Turn((last,), last, kind)]


def of_llama(job: Job, report: Report) -> list[Turn]:
    """The constants come in the order of their ids, and the first is always the size of the workgroup."""
    name, (lanes, *given) = report.field("Name"), map(int, report.field("Constants").split())
    subgroups = subgroups_in(lanes, report)
    if name.startswith("flash_attn"):
        rows, keys = given[:2]
        phase = rows * keys * HEAD_SIZE / subgroups
        # In decode its rows are the heads of a group.
        useful = 2 * phase * filled(job.tokens if job.tokens > 1 else job.group, rows)
        return [Turn((phase, phase), useful, "matrix" if name.endswith("cm1") else "floats")]
    if name.startswith("mul_mat_vec"):
        if "q8_1" in name:
            raise Underived("the geometry of llama.cpp's int8 mat-vec has not been worked out")
        # Sixteen lanes share a block of 256. In the other formats a lane takes 8 values, unrolled four times.
        done = (16 if job.format.endswith("_k") else 32) * given[0] * given[1] * lanes / subgroups
        return [Turn((done,), done, "floats")]
    rows, tokens, depth = given[:3]
    if "q8_1" in name:
        # It stages four groups at a time. A lane takes 8 weights of 4 bits, or 4 wider ones, and 16 of the input.
        weights = 8 if job.format.startswith("q4") else 4
        staging = (math.ceil(rows * depth / (lanes * weights)), math.ceil(tokens * depth / (lanes * 16)))
        done = 4 * rows * tokens * depth / subgroups
        return [Turn((done,), done, "integers", staging)]
    done = rows * tokens * depth / subgroups
    # The size of the part that a lane sums, or of a matrix, comes after those of the tiles.
    return [Turn((done,), done, "matrix" if given[8] > 1 else "floats")]
