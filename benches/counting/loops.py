"""Finds the loops of a listing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .listings import Step


class Cost(NamedTuple):
    """The sums of `Step`'s counts."""

    vector: float = 0
    floats: float = 0
    integers: float = 0
    matrix: float = 0
    matrix_f16: float = 0
    loaded: float = 0
    unread: float = 0

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass(eq=False)
class Block:
    label: str
    cost: Cost = Cost()
    successors: list["Block"] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    # Each before its successors, but for the jumps back. The first is the loop's head.
    blocks: list[Block]
    inner: list["Loop"] = field(default_factory=list)

    def cost(self) -> Cost:
        """Of every block once, with those of inner loops."""
        return Cost(*map(sum, zip(*(block.cost for block in self.blocks), strict=True)))


def blocks_of(steps: Iterable[Step]) -> list[Block]:
    blocks, jumps = [Block("")], []
    for step in steps:
        if step.label:
            blocks.append(Block(step.label))
            blocks[-2].successors.append(blocks[-1])
        block = blocks[-1]
        block.cost = block.cost.plus(Cost(*(getattr(step, name) for name in Cost._fields)))
        jumps += [(block, label) for label in step.jumps]
        if step.jumps or not step.continues:
            blocks.append(Block(""))
            block.successors += blocks[-1:] if step.continues else []
    named = {block.label: block for block in blocks}
    for block, label in jumps:
        block.successors.append(named[label])
    return blocks


def in_order(entry: Block) -> list[Block]:
    """The reverse of the order in which a depth-first search leaves them. Only a loop jumps back in that."""
    left, seen, path = [], {entry}, [(entry, iter(entry.successors))]
    while path:
        following = next((block for block in path[-1][1] if block not in seen), None)
        if following:
            seen.add(following)
            path.append((following, iter(following.successors)))
        else:
            left.append(path.pop()[0])
    return left[::-1]


def loops_of(steps: Iterable[Step]) -> list[Loop]:
    """The outermost ones."""
    blocks = in_order(blocks_of(steps)[0])
    place = {block: number for number, block in enumerate(blocks)}
    predecessors = defaultdict(list)
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    outermost: list[Loop] = []
    for head in reversed(blocks):
        waiting = [block for block in predecessors[head] if place[block] >= place[head]]
        if not waiting:
            continue
        body = {head}
        while waiting:
            if (block := waiting.pop()) not in body:
                body.add(block)
                waiting += predecessors[block]
        inner = [loop for loop in outermost if loop.blocks[0] in body]
        outermost = [
            Loop(sorted(body, key=place.__getitem__), inner),
            *(each for each in outermost if each not in inner),
        ]
    return outermost
