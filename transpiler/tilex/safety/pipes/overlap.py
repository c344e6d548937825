"""Questions for the solver about where two accesses of an Ascend kernel meet."""

from functools import partial

from tilex.ir import build
from tilex.safety import smt
from tilex.safety.encoding import Encoder, Instance
from tilex.safety.pipes.order import LINE_BYTES
from tilex.safety.prover import FIRST, SECOND, Doubt, Prover, block_of
from tilex.safety.sites import GRID_AXES
from tilex.safety.smt import Term
from tilex.safety.touches import Touch


def in_one_block(prover: Prover, first: Touch, second: Touch, same_loops: int, by_line: bool) -> Doubt | None:
    """`first` runs on the same trips of the outermost `same_loops` loops, and on an earlier trip of the next."""

    def question(encoder: Encoder) -> dict[str, list[Term]]:
        shared = first.site.shared_loops(second.site)
        axes = [*GRID_AXES, *(loop.axis for loop in shared[:same_loops])]
        later = SECOND.moved({axis: encoder.position(FIRST, axis) for axis in axes})
        for loop in shared[same_loops : same_loops + 1]:
            encoder.formula.require(f"(< {encoder.position(FIRST, loop.axis)} {encoder.position(later, loop.axis)})")
        _meet(prover, encoder, first, second, later, by_line)
        return {"block": block_of(encoder, FIRST)}

    return prover.ask(question)


def lines_of_two_blocks(prover: Prover, first: Touch, second: Touch) -> Doubt | None:
    if all(size == build.ONE for size in prover.kernel.blocks):
        return None
    return prover.ask(partial(_two_blocks, prover, first, second))


def _two_blocks(prover: Prover, first: Touch, second: Touch, encoder: Encoder) -> dict[str, list[Term]]:
    blocks = block_of(encoder, FIRST), block_of(encoder, SECOND)
    encoder.formula.require(smt.negated(smt.all_of(*map(smt.equal, *blocks))))
    _meet(prover, encoder, first, second, SECOND, by_line=True)
    return {"block": blocks[0], "other block": blocks[1]}


def _meet(prover: Prover, encoder: Encoder, first: Touch, second: Touch, later: Instance, by_line: bool) -> None:
    simplify, require = prover.facts.simplify, encoder.formula.require
    unit = LINE_BYTES if by_line else max(first.buffer.dtype.size, second.buffer.dtype.size)
    by_axis = not by_line and first.buffer is second.buffer and first.indices and second.indices
    places = []
    for touch, instance in ((first, FIRST), (second, later)):
        coords = encoder.element(touch.shape)
        require(encoder.reached(touch.site.frames, instance))
        require(encoder.term(touch.mask, coords, instance))
        indices = touch.indices or () if by_axis else [build.floordiv(touch.offset, unit // touch.buffer.dtype.size)]
        places.append([encoder.term(simplify(index), coords, instance) for index in indices])
    require(smt.all_of(*map(smt.equal, *places)))
