"""Loops: unrolled where the trip count is a small constant, and otherwise kept as loops."""

from dataclasses import replace
from functools import partial

from tilex.ir import build, walk
from tilex.ir.ops import Binary, Claim, Expr, For, Load
from tilex.lift.threads.builder import Builder, Trace
from tilex.lift.threads.rolled import Loop, roll
from tilex.lift.threads.values import truth

#: Trips and work up to which a loop is always unrolled.
_SHORT_TRIPS, _SHORT_WORK = 32, 6_000
#: The same, for a loop that indexes a private array or must fold to a constant.
MAX_TRIPS, _MAX_WORK = 256, 150_000
#: Trips up to which a loop of instructions on whole tiles is unrolled for the sake of a private array.
_SHORT_TILE_TRIPS = 4
_LEAST_SCALINGS = 3


class _KeepRolledError(Exception):
    pass


def run_loop(b: Builder, loop: Loop, *, test_first: bool = True) -> None:
    with b.region("break"):
        if not test_first:
            loop = loop.tested_last(b, build.TRUE)
        trips = b.trial(partial(_constant_trips, b, loop)).result
        if not b.folding and (short := _try_unrolling(b, loop, trips, _SHORT_TRIPS, _SHORT_WORK, False)):
            b.commit(_as_recurrence(b, loop, short) or short)
        elif b.folding:
            b.commit(_try_unrolling(b, loop, trips, 16 * MAX_TRIPS, _MAX_WORK) or b.trial(partial(roll, b, loop)))
        else:
            before, tiles = b.computed_indices, b.tile_operations
            rolled = b.trial(partial(roll, b, loop))
            after, b.computed_indices = b.computed_indices, before
            unrolls = after > before
            if b.tile_operations > tiles:
                counted = any(isinstance(stmt, For) for stmt in rolled.body[-1:])
                unrolls = not counted or (unrolls and trips is not None and trips <= _SHORT_TILE_TRIPS)
            unrolled = _try_unrolling(b, loop, trips, MAX_TRIPS, _MAX_WORK) if unrolls else None
            b.commit(unrolled or rolled)
            b.computed_indices = b.computed_indices if unrolled else after


def _as_recurrence(b: Builder, loop: Loop, unrolled: Trace[None]) -> Trace[None] | None:
    """The loop kept, if it only reads and its trips scale a running value: unrolled, no pass could join them again."""
    values = [value for value in unrolled.writes.values() if isinstance(value, Expr)]
    if len(_scalings(values)) < _LEAST_SCALINGS or not all(isinstance(stmt, Load | Claim) for stmt in unrolled.body):
        return None
    before = b.computed_indices
    rolled = b.trial(partial(roll, b, loop))
    indexes, b.computed_indices = b.computed_indices > before, before
    carried = [item for stmt in rolled.body if isinstance(stmt, For) for item in stmt.carried]
    recurs = any(item.var in product.operands for item in carried for product in _scalings([item.next]))
    return rolled if recurs and not indexes else None


def _scalings(roots: list[Expr]) -> list[Expr]:
    products = (node for node in walk.postorder(roots) if isinstance(node, Binary) and node.op == "mul")
    return [node for node in products if any(getattr(side, "op", "") in ("exp", "exp2") for side in node.operands)]


def _constant_trips(b: Builder, loop: Loop) -> int | None:
    """The most trips that the test and the update alone allow, if they show that."""
    for trips in range(MAX_TRIPS + 1):
        known = truth(loop.test())
        if known is False:
            return trips
        stepped = b.trial(loop.update)
        moved = [new for cell, new in stepped.writes.items() if new != cell.value and isinstance(new, Expr)]
        if all(build.constant_of(new) is None for new in moved) or (known is None and trips >= _SHORT_TRIPS):
            return None
        b.commit(replace(stepped, body=[]))
    return MAX_TRIPS + 1


def _try_unrolling(
    b: Builder, loop: Loop, trips: int | None, most: int, budget: int, with_tiles: bool = True
) -> Trace[None] | None:
    if trips is not None and trips > most:
        return None
    start, indices, tiles = b.work, b.computed_indices, b.tile_operations

    def proceed(done: int, nesting: int, tested: bool) -> None:
        while True:
            condition = build.TRUE if tested else loop.test()
            if truth(condition) is False:
                return
            if truth(condition) is None:
                return b.branch(condition, nested(done, nesting, True))
            spent = b.work - start
            if done >= most or (done and spent * max(trips or 0, done) > budget * done):
                raise _KeepRolledError
            if b.tile_operations > tiles and not with_tiles:
                raise _KeepRolledError
            loop.trip(b)
            done, tested = done + 1, False
            if truth(b.left) is not False:
                return None if truth(b.left) else b.unless_left(nested(done, nesting, False))
            loop.update()

    def nested(done: int, nesting: int, tested: bool) -> partial[None]:
        """The remaining trips, for the threads that pass a computed test or did not jump."""
        if trips is None or nesting >= 2 * _SHORT_TRIPS:
            raise _KeepRolledError
        return partial(resume, done, nesting + 1, tested)

    def resume(done: int, nesting: int, tested: bool) -> None:
        if not tested:
            loop.update()
        proceed(done, nesting, tested)

    try:
        return b.trial(partial(proceed, 0, 0, False))
    except _KeepRolledError:
        b.computed_indices = indices
        return None
