"""Has element-wise instructions work only on the leading elements that something later reads."""

from collections import Counter
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.ops import Const, Expr, Var
from tilex.lower.pipes.plan import (
    LANEWISE,
    Copy,
    Get,
    Let,
    Loop,
    Step,
    Steps,
    Storage,
    Tile,
    Vector,
    all_touches,
    blocks_of,
    touches,
)

_COUNTED = LANEWISE | {"fill", "compare"}


def _leading(rows: Expr, cols: Expr, pitch: int) -> Expr | None:
    count = cols if rows == build.ONE else build.mul(rows, pitch)
    return None if isinstance(count, Const) else count


def _read_by(step: Step, tile: Tile) -> Expr | None:
    """How many leading elements of the tile's storage the step needs, if not all."""
    if tile.offset != build.ZERO or tile.dtype.size != tile.storage.dtype.size:
        return None
    match step:
        case Copy():
            return _leading(step.rows, step.cols, step.pitch)
        case Vector("overlay", _, (_, Expr() as rows, Expr() as cols)):
            return _leading(rows, cols, step.cols)
        case Vector():
            return step.valid
    return None


class _Counter:
    def __init__(self, steps: Steps) -> None:
        self.writes = Counter(touch.tile.storage for touch in all_touches(steps) if touch.writes)
        self.needed: dict[Storage, Expr | None] = {}

    def visit(self, steps: Steps, outer: frozenset[Expr]) -> None:
        """`outer` are the constants that are in scope."""
        defined: dict[Expr, int] = {
            step.var: k
            for k, step in enumerate(steps)
            if isinstance(step, Get) or (isinstance(step, Let) and not step.mutable)
        }
        for k in reversed(range(len(steps))):
            step = steps[k]
            if blocks_of(step):
                counter = [step.counter] if isinstance(step, Loop) else []
                inner = outer | {*counter, *(var for var, place in defined.items() if place < k)}
                for block in blocks_of(step):
                    self.visit(block, inner)
            elif isinstance(step, Vector) and (count := self._count_for(step)):
                variables = [leaf for leaf in walk.leaves(count) if isinstance(leaf, Var)]
                if all(var in outer or defined.get(var, k) < k for var in variables):
                    step = steps[k] = replace(step, valid=count)
            for touch in touches(step):
                if not touch.writes:
                    count = _read_by(step, touch.tile)
                    agrees = self.needed.get(touch.tile.storage, count) == count
                    self.needed[touch.tile.storage] = count if agrees else None

    def _count_for(self, step: Vector) -> Expr | None:
        storage = step.result.storage
        is_only = self.writes[storage] == 1 and not storage.pinned and step.result.offset == build.ZERO
        is_flat = step.op in _COUNTED and step.mode not in ("down", "across")
        return self.needed.get(storage) if is_only and is_flat else None


def add_counts(steps: Steps) -> None:
    """For steps in which a storage that is written once is read only later."""
    _Counter(steps).visit(steps, frozenset())
