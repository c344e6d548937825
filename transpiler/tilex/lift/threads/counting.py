"""Recognises counted loops, and gives their counters and other stepping integers in closed form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from tilex.ir import build
from tilex.ir.ops import Binary, Broadcast, Cast, Compare, Expr, Var
from tilex.ir.types import I64, INDEX, DType
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.values import span, to_offset, within

IsInvariant = Callable[[Expr], bool]
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne"}
#: The threads' first counter values may lie this far apart and still share one range.
_MAX_SPREAD = 1 << 20


def _addends(value: Expr, bits: int, sign: int = 1) -> Iterator[tuple[int, Expr]]:
    """Signed terms whose sum is `value`, modulo 2 ** bits."""
    if isinstance(value, Binary) and value.op in ("add", "sub"):
        yield from _addends(value.left, bits, sign)
        yield from _addends(value.right, bits, sign if value.op == "add" else -sign)
    elif isinstance(value, Broadcast) or (isinstance(value, Cast) and _keeps_low_bits(value.value.dtype, bits)):
        yield from _addends(value.value, bits, sign)
    else:
        yield sign, value


def _keeps_low_bits(dtype: DType, bits: int) -> bool:
    return dtype is INDEX or (dtype.is_int and dtype.bits >= bits)


def _sum(terms: list[tuple[int, Expr]], convert: Callable[[Expr], Expr], zero: Expr) -> Expr:
    return reduce(lambda total, term: (build.add if term[0] > 0 else build.sub)(total, convert(term[1])), terms, zero)


def distance_from(value: Expr, var: Var, is_invariant: IsInvariant) -> Expr | None:
    """An invariant `index` that `value` exceeds `var` by, in the arithmetic of the variable's type."""
    if not (var.dtype.is_int and value.dtype.is_int):
        return None
    terms = list(_addends(value, var.dtype.bits + (var.dtype is INDEX)))
    others = [term for term in terms if term != (1, var)]
    if len(others) != len(terms) - 1 or not all(is_invariant(term) for _, term in others):
        return None
    distance = _sum(others, to_offset, build.ZERO)
    number, half = build.int_of(distance), 1 << var.dtype.bits - 1
    return distance if number is None else build.const((number + half) % (2 * half) - half)


@dataclass(frozen=True)
class Count:
    """A loop whose `test` holds while `var`, which starts at `first` and moves by `step`, is short of `limit`."""

    var: Var
    test: Compare
    first: Expr
    #: Positive, whichever way the counter moves.
    step: Expr
    rising: bool
    #: The first `index` value that fails the test.
    limit: Expr
    #: The test compares `var + lead`, in this type.
    lead: Expr
    compared: DType
    least_trips: int = 0
    #: Or it compares this multiple of `var`.
    scale: int = 1

    @property
    def distance(self) -> Expr:
        first = build.cast(self.first, INDEX)
        return build.sub(self.limit, first) if self.rising else build.sub(first, self.limit)

    @property
    def trips(self) -> Expr:
        """For each thread, if it never jumps out."""
        return build.maximum(build.cdiv(self.distance, self.step), 0)


def find_count(test: Expr, steps: dict[Var, tuple[Expr, Expr]], is_invariant: IsInvariant) -> Count | None:
    """`steps` gives the first value and the step of each integer that moves evenly."""
    if not isinstance(test, Compare) or test.op not in _MIRRORED or not test.left.dtype.is_int:
        return None
    for op, moving, bound in ((test.op, test.left, test.right), (_MIRRORED[test.op], test.right, test.left)):
        for var, (first, step) in steps.items():
            lead = None if step.shape or not is_invariant(bound) else distance_from(moving, var, is_invariant)
            # An unsigned counter may fall through 0 on purpose, until it equals its largest value.
            may_fall = var.dtype.is_signed or build.int_of(bound) not in (None, var.dtype.limits[1])
            if op == "ne" and build.int_of(step) not in ((1, -1) if may_fall else (1,)):
                continue
            rising = op in ("lt", "le") or (op == "ne" and build.int_of(step) == 1)
            step = step if rising else _negated(step)
            if lead is not None and span(step)[1] > 0:
                limit = build.add(build.cast(bound, INDEX), {"le": 1, "ge": -1}.get(op, 0))
                return Count(var, test, first, step, rising, build.sub(limit, lead), lead, moving.dtype)
            is_even = op in ("lt", "le") and not step.shape and span(step)[1] > 0 and is_invariant(bound)
            if is_even and (scale := _scale_of(moving, var)):
                limit = build.cdiv(build.add(build.cast(bound, INDEX), int(op == "le")), scale)
                return Count(var, test, first, step, rising, limit, build.ZERO, moving.dtype, scale=scale)
    return None


def _scale_of(value: Expr, var: Var) -> int | None:
    """The constant above 1 that `value` is `var` times, in the variable's own type."""
    if isinstance(value, Binary) and value.op == "mul" and var in value.operands:
        return next((factor for side in value.operands if (factor := build.int_of(side) or 0) > 1), None)
    return None


def count_tested_last(test: Expr, steps: dict[Var, tuple[Expr, Expr]], is_invariant: IsInvariant) -> Count | None:
    """For a loop that always takes its first trip, and goes on if `test` holds of its counter, just stepped."""
    count = find_count(test, steps, is_invariant)
    if count is None or count.lead != steps[count.var][1]:
        return None
    limit, first = build.add(count.limit, count.lead), build.cast(count.first, INDEX)
    if count.test.op != "ne":
        limit = build.maximum(limit, build.add(first, 1)) if count.rising else build.minimum(limit, build.sub(first, 1))
    return replace(count, limit=limit, lead=build.ZERO, least_trips=1)


def _negated(value: Expr) -> Expr:
    if isinstance(value, Binary) and value.op == "sub" and value.left == build.ZERO:
        return value.right
    return build.unary("neg", value)


@dataclass(frozen=True)
class Range:
    """The block's loop. `value` is the source's counter in a trip, and `inside` the threads that take that trip."""

    counter: Var
    start: Expr
    stop: Expr
    step: Expr
    value: Expr
    inside: Expr

    def moved(self, amount: Expr) -> Expr:
        """How far something has come that moves by `amount` each trip."""
        done = build.sub(self.counter, self.start)
        each, step = build.int_of(amount), build.int_of(self.step)
        if each is not None and step and each % step == 0:
            return build.mul(done, each // step)
        return done if amount == self.step else build.mul(build.floordiv(done, self.step), amount)


def displaced(first: Expr, distance: Expr) -> Expr:
    return build.add(first, build.cast(distance, first.dtype))


def block_range(b: Builder, count: Count) -> Range:
    """One range for all threads, with the claims that make it the source's loop."""
    dtype, name = count.var.dtype, count.var.name
    counter = build.var(INDEX, (), name, b.loc)
    if span(count.step)[0] < 1:
        b.claim(build.gt(count.step, 0), "overflow", f"the step of {name or 'this loop'} must be positive")
    low, high = _safe_values(count)
    _claim_within(b, count, build.cast(count.first, INDEX), low, None)
    if count.test.op == "ne" and span(count.distance)[0] < count.least_trips:  # it would meet its limit by wrapping
        b.claim(build.ge(count.distance, count.least_trips), "overflow", _wrap_message(count))
    # Whether all threads take every trip, or the test tells those that do.
    is_told = not count.first.shape or (count.test.op != "ne" and not count.least_trips)
    if count.rising and not count.limit.shape and is_told and (parts := _split(count.first)):
        start, own = parts
        spread = int(span(own)[1])
        numbers = [build.int_of(part) for part in (start, count.limit, count.step)]
        if not spread and None not in numbers:
            _claim_within(b, count, build.add(start, build.mul(count.trips, count.step)), None, high)
        else:
            _claim_within(b, count, build.add(start, spread), None, high)
            reach = count.step if span(count.step)[0] >= spread or not spread else build.maximum(count.step, spread)
            _claim_within(b, count, build.add(count.limit, build.sub(reach, 1)), None, high)
        value = build.cast(build.add(counter, own), dtype)
        return Range(counter, start, count.limit, count.step, value, count.test if own.shape else build.TRUE)
    move = build.add if count.rising else build.sub
    first = build.cast(count.first, INDEX)
    if count.rising:
        _claim_within(b, count, build.add(build.maximum(first, count.limit), build.sub(count.step, 1)), None, high)
    else:
        _claim_within(b, count, first, None, high)
        _claim_within(b, count, build.sub(first, build.mul(count.trips, count.step)), low, None)
    stop, inside = count.distance, build.as_expr(build.TRUE)
    if stop.shape:
        stop, inside = build.reduce_all("max", build.select(b.mask, stop, 0)), build.lt(counter, stop)
    return Range(counter, build.ZERO, stop, count.step, build.cast(move(first, counter), dtype), inside)


def _safe_values(count: Count) -> tuple[list[Expr], list[Expr]]:
    """The least and the greatest counter values at which neither it nor its side of the test wraps."""
    lows, highs = [], []
    for dtype, lead in dict.fromkeys([(count.var.dtype, build.ZERO), (count.compared, count.lead)]):
        if dtype is not INDEX:
            low = build.sub(-(-dtype.limits[0] // count.scale), lead)
            high = build.sub(min(dtype.limits[1], I64.limits[1] >> 1) // count.scale, lead)
            is_stepped = count.least_trips and dtype is not count.var.dtype  # the first value is never compared
            lows.append(build.sub(low, count.step) if is_stepped and count.rising else low)
            highs.append(build.add(high, count.step) if is_stepped and not count.rising else high)
    return lows, highs


def _claim_within(b: Builder, count: Count, value: Expr, lows: list[Expr] | None, highs: list[Expr] | None) -> None:
    tests = [build.ge(value, low) for low in lows or () if span(value)[0] < span(low)[1]]
    highs = highs or []
    if all(build.int_of(high) is not None for high in highs):
        highs = sorted(highs, key=span)[:1]
    tests += [build.le(value, high) for high in highs if span(value)[1] > span(high)[0]]
    b.claim(build.all_of(tests), "overflow", _wrap_message(count))


def _wrap_message(count: Count) -> str:
    return f"the counter {count.var.name or 'of this loop'} must not wrap around as a {count.var.dtype}"


def _split(first: Expr) -> tuple[Expr, Expr] | None:
    """A uniform start, and each thread's own distance past it, if that is evidently small and not negative."""
    if not first.shape:
        return build.cast(first, INDEX), build.ZERO
    terms = list(_addends(first, first.dtype.bits + (first.dtype is INDEX)))
    own = _sum([term for term in terms if term[1].shape], lambda term: build.cast(term, INDEX), build.ZERO)
    if not within(own, 0, _MAX_SPREAD):
        return None
    uniform = [term for term in terms if not term[1].shape]
    start = _sum(uniform, lambda term: build.cast(term, first.dtype), build.const(0, first.dtype))
    return build.cast(start, INDEX), own
