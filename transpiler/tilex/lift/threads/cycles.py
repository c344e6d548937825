"""Closed forms for a loop's integers that go round a cycle, such as a stage of a double buffer.

Such a value depends on the thread and the trip alone, so running one whole cycle shows that a form is exact.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilex.ir import build, evaluate, walk
from tilex.ir.arith import Array
from tilex.ir.ops import Binary, Body, Broadcast, Carried, Const, Expr, For, Iota, Select, Stmt, Var
from tilex.ir.types import INDEX

_MAX_PERIOD = 64
#: A value as a function of the number of trips made.
Form = Callable[[Expr], Expr]


def close_cycles(body: Body) -> Body:
    forms: dict[Expr, Expr] = {}

    def close(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, For):
            return [stmt]
        found = _forms([item for item in stmt.carried if not item.var.dtype.is_float])
        done = build.floordiv(build.sub(stmt.counter, stmt.start), stmt.step)
        trips = build.maximum(build.cdiv(build.sub(stmt.stop, stmt.start), stmt.step), 0)
        for item, form in found.items():
            for var, count in ((item.var, done), (item.result, trips)):
                forms[var] = build.named(build.broadcast(build.cast(form(count), var.dtype), var.shape), var.name)
        return [replace(stmt, carried=tuple(item for item in stmt.carried if item not in found))]

    body = walk.map_statements(body, close)
    closed = walk.Rewriter()
    closed.rule = lambda expr: closed(forms[expr]) if expr in forms else expr
    return walk.map_expressions(body, closed) if forms else body


def _needs(expr: Expr) -> set[Expr]:
    return {leaf for leaf in walk.leaves(expr) if not isinstance(leaf, Const | Iota)}


def _value(expr: Expr, state: Mapping[Expr, evaluate.Value]) -> evaluate.Value:
    known = dict(state)
    for node in walk.postorder([expr], state):
        known[node] = evaluate.apply(node, [known[operand] for operand in node.operands])
    return known[expr]


def _cycle(items: Sequence[Carried]) -> list[dict[Expr, evaluate.Value]] | None:
    """The values at the start of each trip, until they are the first again."""
    states: list[dict[Expr, evaluate.Value]] = [{item.var: _value(item.init, {}) for item in items}]
    while len(states) <= _MAX_PERIOD and all(value.undefined is None for value in states[-1].values()):
        state: dict[Expr, evaluate.Value] = {item.var: _value(item.next, states[-1]) for item in items}
        if all(value.undefined is None and np.all(value.data == states[0][var].data) for var, value in state.items()):
            return states
        states.append(state)
    return None


def _closed_group(item: Carried, items: Sequence[Carried]) -> list[Carried]:
    """`item` and the scalars that it follows, as one stage follows another; nothing if any needs more than those."""
    scalars = {other.var: other for other in items if not (other.var.shape or item.var.shape)}
    group = [item]
    for member in group:
        needed = _needs(member.next) - {other.var for other in group}
        if _needs(member.init) or not needed <= scalars.keys():
            return []
        group += [other for var, other in scalars.items() if var in needed]
    return group


def _forms(items: Sequence[Carried]) -> dict[Carried, Form]:
    forms: dict[Carried, Form] = {}
    for item in items:
        states = _cycle(group) if (group := _closed_group(item, items)) else None
        wheel = _wheel(_table(item.var, states)) if states else None
        if states is None or wheel is None:
            continue
        step, modulus = wheel

        def turned(trips: Expr, first: Expr = item.init, step: int = step) -> Expr:
            return build.add(build.cast(first, INDEX), build.mul(trips, step))

        forms[item] = _wrapped(turned, modulus)
        for other in items:
            gain = _gain(other.next, other.var) if other not in forms and other.var.dtype.is_int else None
            if gain is not None and _needs(gain) == {item.var}:
                laps = (_table(item.var, states) + step) // modulus if modulus else np.zeros(1, int)
                gains = [_value(gain, state) for state in states]
                if all(value.undefined is None for value in gains):
                    forms |= dict(_driven(other, _table(gain, states), laps, turned, modulus))
    return forms


def _table(expr: Expr, states: Sequence[Mapping[Expr, evaluate.Value]]) -> Array:
    """One row a trip, and one column a thread or one for them all."""
    return np.array([_value(expr, state).data.reshape(-1) for state in states], np.int64)


def _wheel(values: Array) -> tuple[int, int] | None:
    """The step and modulus that give each row from the one before; both 0 if the value never changes."""
    if len(values) == 1:
        return 0, 0
    modulus = int(values.max()) + 1
    step = int(values[1, 0] - values[0, 0]) % max(modulus, 1)
    return (
        (step, modulus) if values.min() >= 0 and np.all((values + step) % modulus == np.roll(values, -1, 0)) else None
    )


def _wrapped(turned: Form, modulus: int) -> Form:
    return lambda trips: build.mod(turned(trips), modulus) if modulus else turned(trips)


def _gain(value: Expr, var: Var) -> Expr | None:
    """What `value` exceeds `var` by, if it is a sum with that as one term."""
    match value:
        case _ if value == var:
            return build.const(0, var.dtype)
        case Broadcast(inner):
            return _gain(inner, var)
        case Binary("add" | "sub" as op, left, right) if (gain := _gain(left, var)) is not None:
            return build.binary(op, gain, right)
        case Binary("add", left, right) if (gain := _gain(right, var)) is not None:
            return build.add(left, gain)
        case Select(condition, if_true, if_false):
            first, second = _gain(if_true, var), _gain(if_false, var)
            return None if first is None or second is None else build.select(condition, first, second)
    return None


def _driven(item: Carried, gains: Array, laps: Array, turned: Form, modulus: int) -> Iterator[tuple[Carried, Form]]:
    """The form of a value that gains one amount on a trip where the cycle wraps, and another on the rest."""
    gains, laps = np.broadcast_arrays(gains, laps)
    plain = int(gains[laps == 0][0]) if np.any(laps == 0) else 0
    extra = int(gains[laps == 1][0]) - plain if np.any(laps == 1) else 0

    def form(trips: Expr) -> Expr:
        wraps = build.mul(build.floordiv(turned(trips), modulus), extra) if extra else build.ZERO
        return build.add(item.init, build.cast(build.add(build.mul(trips, plain), wraps), item.var.dtype))

    if np.all(gains == plain + laps * extra):
        yield item, form
