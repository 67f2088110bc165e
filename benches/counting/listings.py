"""Reads each maker's machine code into one form: what an instruction costs a subgroup, and where it may go next."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Step(NamedTuple):
    """An instruction or a label. Its counts are for a whole subgroup, with every lane active."""

    label: str = ""
    jumps: tuple[str, ...] = ()
    continues: bool = True
    # Vector arithmetic, once for each lane. Loads, stores and scalar instructions are not in it.
    vector: int = 0
    # The multiplications that it could contribute to a product, by the kind of instruction.
    floats: int = 0
    integers: int = 0
    matrix: int = 0
    # The part of `matrix` that sums in f16.
    matrix_f16: int = 0
    # Bytes asked of global memory, whether or not a cache would have them.
    loaded: int = 0
    # Instructions that the disassembler could not read.
    unread: int = 0


def amd_bytes(name: str) -> int:
    if found := re.search(r"_[biu](\d+)$", name):
        return int(found[1]) // 8
    if found := re.search(r"dword(?:x(\d+))?", name):
        return 4 * int(found[1] or 1)
    return 2 if "short" in name else 1


def amd(text: str, lanes: int) -> Iterator[Step]:
    step = Step()
    for line in text.splitlines():
        line = line.partition(";")[0].strip()
        name = line.partition(" ")[0]
        if repeats := re.match(r"\(then repeated (\d+)", line):
            yield from [step] * int(repeats[1])
            continue
        if name.endswith(":"):
            step = Step(label=name[:-1])
        elif re.match(r"s_c?branch", name):
            step = Step(jumps=(line.split()[1],), continues=name != "s_branch")
        elif name.startswith("v_wmma"):
            step = Step(vector=lanes, matrix=16**3, matrix_f16=16**3 * name.startswith("v_wmma_f16"))
        elif name.startswith("v_"):
            # A dual instruction is two, as the same work is in a subgroup of 64.
            names = re.findall(r"\bv_\w+", line)
            pairs = sum(bool(re.match(r"v_(pk_(fmac?|mul)_f|(dual_)?dot2)", each)) for each in names)
            singles = sum(bool(re.match(r"v_(dual_)?(fma|(mul|mad|mac)\w*_f(16|32))", each)) for each in names)
            quads = name.startswith("v_dot4")
            step = Step(vector=lanes * len(names), floats=lanes * (2 * pairs + singles), integers=4 * lanes * quads)
        elif re.match(r"(s_buffer|buffer|global)_load", name):
            step = Step(loaded=amd_bytes(name) * (1 if name.startswith("s_") else lanes))
        else:
            step = Step(continues=name != "s_endpgm", unread=name == "(invalid")
        yield step


def nvidia(text: str, lanes: int) -> Iterator[Step]:
    others = r"ld|st\.|atom|red|b(ar|clear|ra|ssy|sync|mov|reak)|exit|membar|nop|shfl|cctl|warpsync|movm"
    for line in text.splitlines():
        if block := re.match(r"block\S* (\d+) ", line):
            yield Step(label=block[1])
        elif line.startswith("}"):
            yield Step(jumps=tuple(re.findall(r"\d+", line)), continues=False)
        elif found := re.match(r"(?:@\S+)?\s*(?:(\S+)[^=]* = )?(\S+)", line.partition("//")[0]):
            result, name = found[1] or "", found[2]
            # Uniform registers have a scalar unit of their own.
            is_scalar = result.startswith("u")
            if name.startswith(("ld.global", "ldg")):
                yield Step(loaded=int(re.findall(r"\d+", name)[-1]) // 8 * (1 if is_scalar else lanes))
            elif shape := re.match(r"[hi]mma\.m(\d+)n(\d+)k(\d+)", name):
                size = int(shape[1]) * int(shape[2]) * int(shape[3])
                yield Step(vector=lanes, matrix=size, matrix_f16=size * name.endswith(".f16"))
            elif not is_scalar and not re.match(others, name):
                floats = 2 * name.startswith(("hfma2", "hmul2")) + name.startswith(("ffma", "fmul"))
                yield Step(vector=lanes, floats=lanes * floats, integers=4 * lanes * name.startswith("idp4"))


def intel_bytes(message: str, width: int) -> int:
    # The surfaces from 253 up are private and workgroup memory.
    if re.search(r"bti\(25[34]\)", message):
        return 0
    if found := re.search(r"block_read:owords(\d+)", message):
        return 16 * int(found[1])
    if found := re.search(r"untyped_read:([xyzw]+)", message):
        return 4 * len(found[1]) * width
    if found := re.search(r"scattered_read:d(\d+)", message):
        return int(found[1]) // 8 * width
    return 0


def intel(text: str, lanes: int) -> Iterator[Step]:
    for line in text.splitlines():
        if label := re.match(r"(L\d+):", line):
            yield Step(label=label[1])
        elif found := re.match(r"(\(\S+\))?\s*([a-z][\w.]*) +\((\d+)", line):
            name, width = found[2], int(found[3])
            if name in ("if", "else", "while"):
                yield Step(jumps=(re.findall(r"L\d+", line)[0],), continues=name != "else")
            elif name in ("break", "cont", "halt"):
                # Those who leave come out after the `while`, which is taken to continue.
                yield Step(continues="f" in (found[1] or "") or name != "break")
            elif name.startswith("send"):
                loaded = intel_bytes(line, width)
                is_known = loaded or "_read" not in line or re.search(r"bti\(25[34]\)", line)
                yield Step(loaded=loaded, unread=not is_known)
            elif not name.startswith(("sync", "endif", "nop")):
                # There is no scalar unit, so a narrower instruction costs as much as one of eight lanes.
                floats = name in ("mad", "mul", "mac") and bool(re.search(r":h?f\b", line))
                yield Step(vector=max(width, 8), floats=width * floats, integers=4 * width * (name == "dp4a"))


def adreno_bytes(name: str, line: str) -> int:
    if found := re.search(r"\([usf](\d+)\)\(([xyzw]+)\)", line):
        return int(found[1]) // 8 * len(found[2])
    if found := re.search(r"\.[usf](\d+)\.(\d)", name):
        return int(found[1]) // 8 * int(found[2])
    return int(re.findall(r"\d+", name)[0]) // 8 * int(line.split(",")[-1])


def adreno(text: str, lanes: int) -> Iterator[Step]:
    others = r"ld|st[a-z]+\.|atomic|bar|fence|nop|pred|shp[se]|end|shfl|brcst|resinfo"
    skipped = ""
    for number, line in enumerate(text.splitlines()):
        found = re.match(r"((?:\(\w+\) ?)*)([a-z][\w.]*)(:?)", line)
        if not found:
            continue
        name, repeats = found[2], re.search(r"rpt(\d)", found[1])
        width = lanes * (1 + int(repeats[1]) if repeats else 1)
        if found[3]:
            yield Step(label=name)
        elif target := re.search(r"#(l\d+)", line):
            yield Step(jumps=(target[1],), continues=name != "jump")
        elif name.startswith("pred"):
            # A predicated stretch is a branch with no label.
            yield Step(label=skipped)
            skipped = "" if name == "prede" else f"after {number}"
            yield Step(jumps=(skipped,) if skipped else ())
        elif name.startswith(("isam", "ldib", "ldg")):
            yield Step(loaded=lanes * adreno_bytes(name, line))
        # The registers from 48 to 55 are shared by a subgroup.
        elif not re.match(others, name) and not re.match(r" h?r(4[89]|5[0-5])\.", line[found.end() :]):
            # The 740 has no dot product of two signed operands, so Mesa multiplies the bytes one by one.
            integers = 4 * name.startswith("dp4acc") + 2 * name.startswith("dp2acc") + name.endswith(("s24", "u24"))
            yield Step(vector=width, floats=width * name.startswith(("mad.f", "mul.f")), integers=width * integers)


READERS: dict[str, Callable[[str, int], Iterator[Step]]] = {
    "radeon": amd,
    "nouveau": nvidia,
    "intel": intel,
    "freedreno": adreno,
}
