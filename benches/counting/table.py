"""Puts one kernel's counts together, and lays two kernels' side by side."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .drivers import Target
from .geometry import Turn, Underived
from .jobs import Job
from .listings import READERS
from .loops import Loop, loops_of
from .reports import Report, Usage
from .work import Range, Work, count

# Closer figures than this look the same in the table.
TIE = 1.005
COLUMNS = ["Job", "Keel", "llama.cpp", "Registers", "Spills", "Occupancy", "Instructions", "Bytes", "Behind in"]
LEGEND = """\
Each cell is Keel's figure / llama.cpp's. These are counts from compiled code, not speeds.

- **Occupancy**: lanes in flight on one SIMD (AMD), SM (NVIDIA), EU (Intel) or core (Apple, Adreno).
- **Instructions**: vector arithmetic in the main loop, in lanes, for each multiply-add.
- **Bytes**: what the main loop asks of global memory, input included, for each weight or cached value.
- A range runs from the cheapest way through the loop to all its branches at once. `+`: it may be more still.
  `-`: it could not be derived. `?`: the ranges overlap."""


class Counts(NamedTuple):
    name: str
    usage: Usage | None = None
    work: Work | None = None
    # Why figures are missing.
    problem: str = ""


def loops_in(target: Target, report: Report) -> list[Loop]:
    reader = READERS.get(target.driver)
    return loops_of(reader(report.machine_code(), report.figure("Subgroup size"))) if reader else []


def counts(name: str, target: Target, job: Job, report: Report, geometry: Callable[[], Sequence[Turn]]) -> Counts:
    if report.failure:
        return Counts(name, problem=f"it did not compile: {report.failure}")
    usage = report.usage(target.driver)
    if target.driver not in READERS:
        return Counts(name, usage)
    try:
        work = count(loops_in(target, report), geometry(), report.figure("Subgroup size"))
    except Underived as why:
        return Counts(name, usage, problem=str(why))
    # A weight is multiplied once for each token, and a cached value once for each token and head of its group.
    uses, (low, high, is_open) = job.tokens * job.group, work.loaded
    return Counts(name, usage, work._replace(loaded=Range(uses * low, uses * high, is_open)))


def outline(loops: Sequence[Loop], lanes: int, depth: int = 0) -> str:
    """A line for each loop, with what one lane does in it if every block runs once."""
    lines = []
    for loop in loops:
        figures = ", ".join(f"{name} {value / lanes:g}" for name, value in loop.cost()._asdict().items() if value)
        lines.append(
            f"{'  ' * depth}Loop at {loop.blocks[0].label}: {figures}\n{outline(loop.inner, lanes, depth + 1)}"
        )
    return "".join(lines)


def shown(figure: Range) -> str:
    low, high = (
        f"{each:.0f}" if each >= 99.95 or not each else f"{each:#.{3 if each >= 1 else 2}g}" for each in figure[:2]
    )
    return (high if low == high else f"{low} to {high}") + "+" * figure.is_open


def spills(usage: Usage) -> str:
    return f"{usage.spills} ({usage.scratch} B)" if usage.scratch else str(usage.spills)


def behind(ours: Counts, theirs: Counts) -> str:
    found = ["spills"] if ours.usage and ours.usage.is_spilled() else []
    if ours.usage and theirs.usage and ours.usage.occupancy < theirs.usage.occupancy:
        found.append("occupancy")
    if ours.work and theirs.work:
        for name, our, their in zip(("instructions", "bytes"), ours.work[:2], theirs.work[:2], strict=True):
            if our.low > TIE * their.high and not their.is_open:
                found.append(name)
            elif our.high > TIE * their.low:
                found.append(f"{name}?")
    return ", ".join(found)


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def row(job: Job, ours: Counts, theirs: Counts | None) -> str:
    def cells(side: Counts) -> list[str]:
        usage, work = side.usage, side.work
        whole = [str(usage.registers), spills(usage), str(usage.occupancy)] if usage else ["-"] * 3
        return whole + ([shown(work.vector), shown(work.loaded)] if work else ["-"] * 2)

    sides = [ours, theirs] if theirs else [ours]
    names = [f"`{side.name}`" + " (sums partly in f16)" * bool(side.work and side.work.sums_in_f16) for side in sides]
    figures = [" / ".join(pair) for pair in zip(*map(cells, sides), strict=True)]
    return line([job.name, *[*names, ""][:2], *figures, behind(ours, theirs or Counts(""))])
