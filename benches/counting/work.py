"""What a kernel's main loops cost for each multiply-add.

A listing does not say which way its branches go. So each figure is a range: from the cheapest way through a turn
that still has its multiply-adds, to every branch at once.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .geometry import Turn, Underived
from .loops import Block, Loop

# Scales and offsets take multiplications too. A loop with more than this for each multiply-add is not the one sought.
MOST_MULTIPLICATIONS = 3


class Range(NamedTuple):
    low: float
    high: float
    # Something is missing from `high`, such as further turns of a minor inner loop.
    is_open: bool = False


class Work(NamedTuple):
    vector: Range
    loaded: Range
    sums_in_f16: bool
    # The labels at which the loops begin.
    heads: list[str]


class Repeat(NamedTuple):
    """An inner loop's part in a turn of the outer one."""

    loop: Loop
    trips: int | None
    # The multiply-adds of each trip.
    each: float


def capacity(code: Loop | Block, kind: str) -> float:
    return float(getattr(code.cost() if isinstance(code, Loop) else code.cost, kind))


def nested(loops: Sequence[Loop]) -> Iterator[Loop]:
    for loop in loops:
        yield loop
        yield from nested(loop.inner)


def multiplying(loop: Loop, kind: str, lanes: int) -> list[Loop]:
    """Its inner loops that do multiply-adds. Staging and softmax take a few multiplications, but not this many."""
    return [inner for inner in loop.inner if capacity(inner, kind) >= 16 * lanes]


def repeats(loop: Loop, turn: Turn, lanes: int) -> list[Repeat]:
    hot = multiplying(loop, turn.kind, lanes)
    if any(multiplying(inner, turn.kind, lanes) for inner in hot):
        raise Underived("its multiply-adds are three loops deep")
    inside = {block for inner in hot for block in inner.blocks}
    outside = [block for block in loop.blocks if block not in inside]
    shares = list(turn.phases)
    if len(hot) == 1 and len(shares) == 2:
        # The other phase is unrolled, before it or after it.
        start = loop.blocks.index(hot[0].blocks[0])
        before = sum(capacity(block, turn.kind) for block in outside if loop.blocks.index(block) < start)
        shares = shares[1:] if before >= shares[0] else shares[:1]
    elif hot and len(shares) == 1:
        is_alone = sum(capacity(block, turn.kind) for block in outside) < shares[0] / 4
        if not is_alone or len({capacity(inner, turn.kind) for inner in hot}) > 1:
            raise Underived("its inner loops share the multiply-adds in an unknown way")
        shares = [shares[0] / len(hot)] * len(hot)
    elif len(hot) > 2:
        raise Underived("it has more inner loops than phases")

    found = []
    for inner, share in zip(hot, shares, strict=False):
        most = capacity(inner, turn.kind)
        fits = [trips for trips in range(1, 1025) if share % (trips * lanes) == 0 and 0.8 <= share / trips / most <= 1]
        if len(fits) != 1:
            raise Underived(f"the loop at {inner.blocks[0].label} goes round an unknown number of times")
        found.append(Repeat(inner, fits[0], share / fits[0]))
    others = [inner for inner in loop.inner if inner not in hot]
    known = turn.staging if len(turn.staging) == len(others) else [None] * len(others)
    return found + [Repeat(inner, trips, 0) for inner, trips in zip(others, known, strict=True)]


def span(loop: Loop, inner: Sequence[Repeat], kind: str, needed: float, figure: str) -> Range:
    """Of one turn that has the `needed` multiply-adds."""
    head, body = loop.blocks[0], set(loop.blocks)
    high, is_open = float(getattr(loop.cost(), figure)), loop.cost().unread > 0
    # Each block's multiply-adds, its cost, and its successors. An inner loop stands as one block.
    nodes = {block: (capacity(block, kind), getattr(block.cost, figure), block.successors) for block in loop.blocks}
    for each in inner:
        once = span(each.loop, [Repeat(deeper, None, 0) for deeper in each.loop.inner], kind, each.each, figure)
        high += ((each.trips or 1) - 1) * once.high
        is_open |= once.is_open or each.trips is None and once.high > 0
        exits = [after for block in each.loop.blocks for after in block.successors if after not in each.loop.blocks]
        nodes[each.loop.blocks[0]] = ((each.trips or 0) * each.each, (each.trips or 0) * once.low, exits)

    # For each block, and each count of multiply-adds before it, the cheapest way there.
    ways: dict[Block, dict[float, float]] = {head: {0: 0}}
    whole: dict[float, float] = {}
    for block in loop.blocks:
        done, cost, successors = nodes[block]
        for before, spent in ways.pop(block, {}).items():
            for after in body.intersection(successors):
                best = whole if after is head else ways.setdefault(after, {})
                best[before + done] = min(spent + cost, best.get(before + done, spent + cost))
    costs = [cost for done, cost in whole.items() if done >= needed]
    if not costs:
        raise Underived(f"no way through the loop at {head.label} has its multiply-adds")
    if kind == "matrix":
        # Some subgroups may sit a turn out, so the average one may be a mixture of two ways.
        fewer, more = ([each for each in whole if test(each)] for test in (needed.__gt__, needed.__lt__))
        costs += [whole[a] + (whole[b] - whole[a]) * (needed - a) / (b - a) for a in fewer for b in more]
    return Range(min(costs), high, is_open)


def main_loop(loops: Sequence[Loop], turn: Turn, lanes: int) -> Loop:
    needed = sum(turn.phases)
    everything = list(nested(loops))
    fitting = [loop for loop in everything if needed <= capacity(loop, turn.kind) <= MOST_MULTIPLICATIONS * needed]
    innermost = [loop for loop in fitting if not any(inner in fitting for inner in loop.inner)]
    if not innermost:
        # Then inner loops hold its multiply-adds.
        parents = [loop for loop in everything if multiplying(loop, turn.kind, lanes)]
        innermost = [loop for loop in parents if not any(inner in parents for inner in loop.inner)]
    if not innermost:
        raise Underived(f"no loop has {needed / lanes:g} multiply-adds for each lane")
    # A second copy, for the last rows of a matrix, has more branches.
    return min(innermost, key=lambda loop: len(loop.blocks))


def count(loops: Sequence[Loop], turns: Sequence[Turn], lanes: int) -> Work:
    """Where attention has a loop for each phase, each does half of the multiply-adds."""
    places = [list(loops)]
    if len(turns) > 1:
        places = [[loop] for loop in loops if capacity(loop, turns[0].kind) >= 16 * lanes]
        if len(places) != len(turns):
            raise Underived(f"it has {len(places)} loops of multiply-adds, for {len(turns)} phases")
    mains = [main_loop(place, turn, lanes) for place, turn in zip(places, turns, strict=True)]

    def mean(figure: str) -> Range:
        low = high = 0.0
        is_open = False
        for loop, turn in zip(mains, turns, strict=True):
            found = span(loop, repeats(loop, turn, lanes), turn.kind, sum(turn.phases), figure)
            low, high, is_open = low + found.low / turn.useful, high + found.high / turn.useful, is_open | found.is_open
        return Range(low / len(turns), high / len(turns), is_open)

    in_f16 = any(loop.cost().matrix_f16 for loop in mains)
    return Work(mean("vector"), mean("loaded"), in_f16, [loop.blocks[0].label for loop in mains])
