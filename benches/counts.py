#!/usr/bin/env python3
"""Counts what real GPU compilers make of Keel's hot kernels, beside llama.cpp's, with no GPU. Prints Markdown.

Needs Debian on x86-64, a C compiler, mmdebstrap and bubblewrap. What was compiled is remembered by a hash of its
source and of the compiler, so only what changed is compiled again.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from counting import drivers, geometry, jobs, keel, llama, table
from counting.drivers import TARGETS, Target
from counting.jobs import Job
from counting.keel import Code, Module
from counting.reports import Report

CORES = len(os.sched_getaffinity(0))


class Case(NamedTuple):
    target: Target
    job: Job
    module: Module


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def cases_of(targets: Sequence[Target], wanted: Sequence[Job], variants: Sequence[str]) -> list[Case]:
    modules, cases = keel.modules(), []
    for target in targets:
        for job in wanted:
            named = [module for module in job.modules(modules, target) if matches(module.variant, variants)]
            cases += [Case(target, job, each) for each in (named if variants else job.preferred(modules, target))]
    return cases


def compile_keel(cases: Sequence[Case], robust: bool) -> list[tuple[Code, Report]]:
    codes = keel.export(sorted({case.module.label for case in cases}))
    keel.compiler()

    def on(target: Target) -> dict[str, Report]:
        labels = sorted({case.module.label for case in cases if case.target == target})
        return dict(zip(labels, keel.compile_all(target, [codes[label] for label in labels], robust), strict=True))

    with ThreadPoolExecutor(CORES) as pool:
        reports = dict(zip((target.name for target in TARGETS), pool.map(on, TARGETS), strict=True))
    return [(codes[module.label], reports[target.name][module.label]) for target, _, module in cases]


def keep(folder: Path | None, target: Target, name: str, report: Report) -> None:
    if folder and not report.failure:
        folder.mkdir(parents=True, exist_ok=True)
        loops = table.outline(table.loops_in(target, report), report.figure("Subgroup size"))
        (folder / f"{target.name}-{name}.txt").write_text(f"{loops}\n{report.text}")


def check_spills(cases: Sequence[Case], robust: bool, folder: Path | None) -> int:
    started, failed = time.monotonic(), 0
    for (target, _, module), (_, report) in zip(cases, compile_keel(cases, robust), strict=True):
        keep(folder, target, module.label, report)
        if report.failure:
            print(f"{target.name} cannot compile {module.label}: {report.failure}")
        elif (usage := report.usage(target.driver)).is_spilled():
            print(f"{target.name} spills in {module.label}: {usage.spills} stores, {usage.scratch} bytes of scratch")
        else:
            continue
        failed += 1
    seconds = time.monotonic() - started
    print(f"spills: {len(cases) - failed} passed, {failed} failed, with {drivers.install()}, {seconds:.0f} s")
    return int(failed > 0)


def print_tables(cases: Sequence[Case], robust: bool, folder: Path | None, with_peer: bool) -> int:
    peers: list[Report | None] = [None] * len(cases)
    if with_peer:
        llama.peer()
        with ThreadPoolExecutor(CORES) as pool:
            peers = list(pool.map(lambda case: llama.compile_job(*case), cases))
    versions = drivers.install() + (f" and llama.cpp {llama.version()}" if with_peer else "")
    print(f"With {versions}. Keel's buffer access is {'robust' if robust else 'unchecked'}.\n\n{table.LEGEND}")

    problems, previous, failed = [], None, False
    for (target, job, module), (code, report), peer in zip(cases, compile_keel(cases, robust), peers, strict=True):
        if target != previous:
            print(f"\n### {target.name}\n\n{table.line(table.COLUMNS)}\n{table.line(['---'] * len(table.COLUMNS))}")
        previous, theirs = target, None
        ours = table.counts(module.variant, target, job, report, partial(geometry.of_keel, job, module, code, report))
        keep(folder, target, module.label, report)
        if peer:
            name = "llama.cpp" if peer.failure else peer.field("Name")
            theirs = table.counts(name, target, job, peer, partial(geometry.of_llama, job, peer))
            keep(folder, target, f"llama-{job.name}-{name}", peer)
        print(table.row(job, ours, theirs))
        sides = [side for side in (ours, theirs) if side and side.problem]
        problems += [f"{target.name}, {job.name}, {side.name}: {side.problem}" for side in sides]
        failed |= any(side.usage is None for side in sides)
    for problem in problems:
        print(problem, file=sys.stderr)
    return int(failed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    option = parser.add_argument
    option("parts", nargs="*", metavar="JOB", help="only jobs whose names contain one of these, such as matmul-q4_k")
    option("--target", "-t", action="append", choices=[each.name for each in TARGETS], help="may be repeated")
    option("--variant", "-v", action="append", default=[], help="these, not the first choices; may have wildcards")
    option("--keel-only", "-k", action="store_true", help="leave llama.cpp out")
    option("--spills", action="store_true", help="print no table, and fail if any of Keel's hot kernels spills")
    option("--listings", type=Path, metavar="FOLDER", help="keep each kernel's loops, statistics and listings there")
    option("--robust", action=argparse.BooleanOptionalAction, default=keel.ROBUST, help="Keel's buffer access")
    arguments = parser.parse_args()

    known = jobs.HOT if arguments.spills else jobs.COMPARED
    wanted = [job for job in known if any(part in job.name for part in arguments.parts or [""])]
    if not wanted:
        parser.error(f"no job has such a name; there are {', '.join(job.name for job in known)}")
    targets = [target for target in TARGETS if target.name in (arguments.target or [target.name])]
    cases = cases_of(targets, wanted, arguments.variant)
    if not cases:
        parser.error("no such variant does those jobs on those targets")
    if arguments.spills:
        return check_spills(cases, arguments.robust, arguments.listings)
    return print_tables(cases, arguments.robust, arguments.listings, not arguments.keel_only)


if __name__ == "__main__":
    sys.exit(main())
