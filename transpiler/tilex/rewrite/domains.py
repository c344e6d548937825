"""Chooses the axes of a fold or a sweep: split where an index divides one, then merged where addresses run on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.ops import Binary, Compare, Expr, Select
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX
from tilex.rewrite import digits, nest
from tilex.rewrite.nest import Axes, Axis, NestFacts, Read, free_axes

#: An axis that is sure to end by this gets an extent, and so needs no loop.
_SHORT = 256


@dataclass(frozen=True)
class Domain:
    """Some values, at the points of `axes` where `guard` holds. Every rewrite here maps the points one to one."""

    axes: Axes
    guard: Expr
    values: tuple[Expr, ...]

    def changed(self, values: Mapping[Axis, Expr], new: Axes = (), guard: Expr = build.TRUE) -> Domain:
        rewrite = nest.substitution(values)
        axes = (*(item for item in self.axes if item not in values), *new)
        return Domain(axes, build.and_(rewrite(self.guard), guard), tuple(map(rewrite, self.values)))

    def simplified(self, facts: NestFacts) -> Domain:
        guard = facts.simplify(self.guard)
        return Domain(self.axes, guard, tuple(map(facts.given(guard).simplify, self.values)))


def tidy(domain: Domain, facts: NestFacts, inner: Callable[[Expr], Expr] = lambda value: value) -> Domain:
    """`inner` normalises the values, once the axes are as fine as they need to be."""
    domain = refined(domain, facts)
    for _ in range(4):
        before = replace(domain, values=tuple(map(inner, domain.values)))
        domain = refined(before.simplified(facts), facts)
        if domain == before:
            break
    domain = replace(domain, guard=without_implied(domain.guard, facts))
    while (fewer := next(_merges(domain, facts), None)) is not None:
        domain = fewer
    domain = solved(replace(domain, guard=without_implied(domain.guard, facts)), facts).simplified(facts)
    return replace(domain, axes=facts.ordered(domain.axes, domain.values))


def refined(domain: Domain, facts: NestFacts) -> Domain:
    while True:
        domain = solved(domain, facts)
        domain = replace(domain, values=tuple(map(facts.simplify, domain.values)))
        found = split_point(domain.axes, (*domain.values, domain.guard), facts)
        if found is None:
            return _rising(domain, facts)
        whole, size = found
        high, low = nest.axis(whole.extent and whole.extent // size, whole.step // size or 1), nest.axis(size)
        domain = domain.changed({whole: build.add(build.mul(high, size), low)}, (high, low))


def _rising(domain: Domain, facts: NestFacts) -> Domain:
    """With each axis turned round along which the first address that it moves falls."""
    indices = nest.index_roots(domain.values, domain.axes)
    for item in domain.axes:
        strides = (stride for index in indices if item in free_axes(index) and (stride := facts.stride(index, item)))
        if item.extent and (next(strides, Poly(0)).constant or 0) < 0:
            turned = nest.axis(item.extent, item.step)
            domain = domain.changed({item: build.sub(item.extent - 1, turned)}, (turned,))
    return domain


def split_point(axes: Axes, roots: tuple[Expr, ...], facts: NestFacts) -> tuple[Axis, int] | None:
    """An axis, and the size of the low digit that some index cuts from it."""
    for node in nest.varying(roots, axes):
        if not (isinstance(node, Binary) and node.dtype is INDEX and node.op in ("floordiv", "mod", "cdiv")):
            continue
        if size := build.int_of(node.right):
            for item in axes:
                stride = facts.stride(node.left, item).constant if item in free_axes(node) else None
                if stride and size % stride == 0 and (cut := abs(size // stride)) > 1:
                    rest = facts.poly(node.left) - Poly.of(item) * stride
                    aligned = facts.ranges.divisor(rest.partition(lambda m: not any(map(free_axes, m)))[0]) % size == 0
                    if aligned and (item.extent is None or (cut < item.extent and item.extent % cut == 0)):
                        return item, cut
    return None


def solved(domain: Domain, facts: NestFacts) -> Domain:
    """With only the points that the guard's constant conditions let through, and no axis of extent 1."""
    while True:
        domain = replace(domain, guard=facts.simplify(domain.guard))
        better = next(_solutions(domain, facts), None)
        if better is None:
            return domain
        domain = better


def _solutions(domain: Domain, facts: NestFacts) -> Iterator[Domain]:
    if single := [item for item in domain.axes if item.extent == 1]:
        yield domain.changed(dict.fromkeys(single, build.ZERO))
    parts = build.conjuncts(domain.guard)
    for part in parts:
        axes = [item for item in domain.axes if item in free_axes(part)]
        rest = replace(domain, guard=build.all_of(other for other in parts if other is not part))
        if axes and (table := digits.tabulate(part, axes)) is not None:
            lines = digits.as_product(table) or ()
            fitted = [found for line in lines if (found := digits.fit(line))]
            if not table.any():
                yield Domain((), build.FALSE, domain.changed(dict.fromkeys(domain.axes, build.ZERO)).values)
            elif len(fitted) == len(axes):
                new = [tuple(map(nest.axis, found.extents)) for found in fitted]
                values = {item: found.of(own) for item, found, own in zip(axes, fitted, new, strict=True)}
                yield rest.changed(values, tuple(item for own in new for item in own))
        elif isinstance(part, Compare) and part.left.dtype is INDEX:
            yield from _pinned(part, axes, rest, facts)


def _pinned(test: Compare, axes: list[Axis], rest: Domain, facts: NestFacts) -> Iterator[Domain]:
    """The domain if `test` fixes an axis, or gives it an extent."""
    for item in axes:
        if test.op == "eq":
            linear = (facts.poly(test.left) - facts.poly(test.right)).linear_in(item)
            if linear and abs(linear[0]) == 1 and not free_axes(value := facts.expr(linear[1] * -linear[0])):
                within = build.and_(build.ge(value, 0), build.lt(value, item.extent) if item.extent else build.TRUE)
                yield rest.changed({item: value}, (), within)
        elif test.op != "ne" and item.extent is None:
            linear = facts.slack(test).linear_in(item)
            if linear and linear[0] < 0 and linear[1].constant is not None and linear[1].offset >= 0:
                bounded = nest.axis(linear[1].offset // -linear[0] + 1, item.step)
                yield rest.changed({item: bounded}, (bounded,))
            elif linear and linear[0] < 0 and 0 <= (most := facts.ranges.bounds(linear[1])[1]) // -linear[0] < _SHORT:
                bounded = nest.axis(int(most) // -linear[0] + 1, item.step)
                yield replace(rest, guard=build.and_(rest.guard, test)).changed({item: bounded}, (bounded,))


def without_implied(guard: Expr, facts: NestFacts) -> Expr:
    parts = build.conjuncts(guard)
    for part in sorted(parts, key=lambda part: len(free_axes(part))) if 1 < len(parts) <= 12 else ():
        others = [other for other in parts if other is not part]
        if facts.given(build.all_of(others)).proves(part):
            parts = others
    return build.all_of(parts)


class _ApartError(Exception):
    """Two axes are used apart, so they are not digits of one."""


def merge_candidates(axes: Axes, roots: tuple[Expr, ...], facts: NestFacts) -> Iterator[tuple[Axis, Axis, Poly]]:
    """A low axis, a high one, and the ratio of their strides in some index."""
    found = []
    for index in nest.index_roots(roots, axes):
        strides = {item: stride for item in axes if item in free_axes(index) and (stride := facts.stride(index, item))}
        for low, small in strides.items():
            for high, large in strides.items():
                if low != high and len(small.terms) == 1:
                    ratio, rest = large.divide(*next(iter(small.terms.items())))
                    if (
                        not rest
                        and (ratio.constant is None or ratio.offset > 1)
                        and not any(map(free_axes, ratio.atoms))
                    ):
                        found.append((low, high, ratio))
    yield from sorted(
        dict.fromkeys(found), key=lambda item: (item[2] != (item[0].extent or 0), item[2].constant or math.inf)
    )


def _merges(domain: Domain, facts: NestFacts) -> Iterator[Domain]:
    candidates = merge_candidates(domain.axes, (*domain.values, domain.guard), facts)
    return (found for candidate in candidates if (found := merged(domain, *candidate, facts)))


def merged(domain: Domain, low: Axis, high: Axis, ratio: Poly, facts: NestFacts) -> Domain | None:
    """With one last axis in place of two, if `low` runs up to `ratio` and they are never used apart."""
    size, guard = facts.expr(ratio), domain.guard
    if low.extent and low.extent < (ratio.constant or 0):  # a tail of 3 after vectors of 4
        longer = nest.axis(ratio.offset)
        domain = domain.changed({low: longer}, (longer,))
        is_same = facts.given(domain.guard).proves(build.lt(longer, low.extent))
        return merged(domain, longer, high, ratio, facts) if is_same else None
    if ratio != (low.extent or 0):
        if low.extent is not None and not facts.proves(build.le(size, low.extent)):
            return None
        if not (facts.proves(build.ge(size, 1)) and facts.given(guard).proves(build.lt(low, size))):
            return None
        below = facts.given(build.lt(low, size))
        guard = build.all_of(part for part in build.conjuncts(guard) if not below.proves(part))
    extent = high.extent and ratio.constant and high.extent * ratio.offset
    both = nest.axis(extent or None, high.step * (low.step if high.step == 1 else ratio.constant or low.step))
    merge = Merger(low, high, ratio, both, facts)
    try:
        guard, values = merge(guard), tuple(map(merge, domain.values))
    except _ApartError:
        return None
    if high.extent and not extent:
        guard = build.and_(guard, build.lt(both, build.mul(size, high.extent)))
    return Domain((*(item for item in domain.axes if item not in (low, high)), both), facts.simplify(guard), values)


class Merger:
    """Rewrites expressions in `low` and `high` as ones in `both`, which is `high * ratio + low`."""

    def __init__(self, low: Axis, high: Axis, ratio: Poly, both: Axis, facts: NestFacts) -> None:
        self.low, self.high, self.ratio, self.both, self.facts = low, high, ratio, both, facts
        self._done: dict[Expr, Expr] = {}

    def applies(self, expr: Expr) -> bool:
        try:
            self(expr)
        except _ApartError:
            return False
        return True

    def __call__(self, expr: Expr) -> Expr:
        if self.low not in free_axes(expr) and self.high not in free_axes(expr):
            return expr
        if expr not in self._done:
            if isinstance(expr, Compare) and expr.left.dtype is INDEX and expr.op not in ("eq", "ne"):
                self._done[expr] = self._ordering(self.facts.slack(expr))
            elif expr.dtype is INDEX and not expr.shape:
                self._done[expr] = self._index(self.facts.poly(expr))
            else:
                self._done[expr] = self._rebuilt(expr)
        return self._done[expr]

    def _rebuilt(self, expr: Expr) -> Expr:
        if isinstance(expr, Axis):
            raise _ApartError
        return nest.remade(expr, [self(operand) for operand in expr.operands])

    def _index(self, poly: Poly) -> Expr:
        (small, rest), (large, _) = poly.divide((self.low,)), poly.divide((self.high,))
        if large != small * self.ratio:
            raise _ApartError
        poly = rest - large * Poly.of(self.high) + small * Poly.of(self.both)
        moved = {atom: self._rebuilt(atom) for atom in poly.atoms if {self.low, self.high} & free_axes(atom)}
        return walk.substitute(self.facts.expr(poly), moved) if moved else self.facts.expr(poly)

    def _ordering(self, slack: Poly) -> Expr:
        """A bound on `high` alone is a bound on `both` at a multiple of the ratio."""
        linear = slack.linear_in(self.high)
        if linear is None or (self.low,) in slack.terms:
            return build.ge(self._index(slack), 0)
        rest, ratio = self._index(linear[1]), self.facts.expr(self.ratio)
        if linear[0] > 0:
            return build.ge(self.both, build.mul(build.cdiv(build.unary("neg", rest), linear[0]), ratio))
        return build.lt(self.both, build.mul(build.add(build.floordiv(rest, -linear[0]), 1), ratio))


def is_one_to_one(access: Read, axes: Axes, guard: Expr, facts: NestFacts) -> bool:
    """Whether no two points of `axes` touch one element."""
    inside, left = facts.given(guard), set(axes)
    for index in access.index:
        poly = inside.poly(index)
        moving = [item for item in axes if item in free_axes(index)]
        if any(item in free_axes(atom) for atom in poly.atoms if atom not in moving for item in moving):
            continue
        strides = {item: inside.stride(index, item) for item in moving}
        if any(free_axes(atom) for stride in strides.values() for atom in stride.atoms):
            continue
        strides = {item: -s if inside.ranges.nonnegative(-s) else s for item, s in strides.items()}
        reach = Poly(0)
        for item in reversed(facts.ordered(moving, [access])):
            if not inside.ranges.nonnegative(strides[item] - reach - 1):
                break
            reach += strides[item] * Poly.of(item)
        else:
            left.difference_update(moving)
    return not left


def united(first: Domain, second: Domain, facts: NestFacts, *, disjoint: bool) -> Domain | None:
    """One domain with the points of both, if they hold the same values: a loop and its tail, or a guarded twin."""
    if len(first.axes) != len(second.axes) or len(first.values) != len(second.values):
        return None
    if any(a.extent != b.extent for a, b in zip(first.axes[:-1], second.axes, strict=False)):
        return None
    rename: dict[Axis, Expr] = dict(zip(second.axes, first.axes, strict=True))
    guards = [first.guard, nest.substitute(second.guard, rename)]
    if first.axes:
        mine, theirs, both = (
            first.axes[-1],
            second.axes[-1],
            nest.axis(None, max(first.axes[-1].step, second.axes[-1].step)),
        )
        shift = _shift(first, second, rename, facts)
        if shift is None or not facts.proves(build.ge(shift, 0)):
            return None
        rename[theirs] = build.sub(both, shift)
        first = first.changed({mine: both}, (both,), build.lt(both, mine.extent) if mine.extent else build.TRUE)
        within = build.and_(
            build.ge(both, shift), build.lt(rename[theirs], theirs.extent) if theirs.extent else build.TRUE
        )
        guards = [first.guard, build.and_(nest.substitute(second.guard, rename), within)]
    guards = [facts.simplify(guard) for guard in guards]
    others = tuple(map(nest.substitution(rename), second.values))
    for values, guard, rivals in ((first.values, guards[1], others), (others, guards[0], first.values)):
        simplify = facts.given(guard).simplify
        forms = [[simplify(nest.canonical(value)) for value in side] for side in (values, rivals)]
        if forms[0] == forms[1]:
            hull = _hull(guards[0], guards[1], facts, disjoint)
            return None if hull is None else Domain(first.axes, hull, values)
    return None


def _shift(first: Domain, second: Domain, rename: Mapping[Axis, Expr], facts: NestFacts) -> Expr | None:
    """How far the second domain's last axis starts past the first's."""
    for mine, theirs in zip(nest.reads(first.values), nest.reads(second.values), strict=False):
        for a, b in zip(mine.index, theirs.index, strict=False):
            if facts.stride(a, first.axes[-1]) == 1:
                shift = facts.simplify(build.sub(nest.substitute(b, rename), a))
                return None if free_axes(shift).intersection(first.axes) else shift
    return None


def _hull(first: Expr, second: Expr, facts: NestFacts, disjoint: bool) -> Expr | None:
    """`first or second` as one conjunction."""
    parts = [build.conjuncts(first), build.conjuncts(second)]
    shared = [
        part
        for own, other in zip(parts, (second, first), strict=True)
        for part in own
        if facts.given(other).proves(part)
    ]
    hull, only = build.all_of(shared), [[part for part in own if part not in shared] for own in parts]
    if disjoint and not any(
        facts.given(other).proves(build.not_(part))
        for own, other in zip(only, (second, first), strict=True)
        for part in own
    ):
        return None
    covered = all(facts.given(build.and_(hull, build.not_(part))).proves(build.all_of(only[1])) for part in only[0])
    return hull if covered else None


def under_conditions(value: Expr, neutral: Expr) -> tuple[Expr, Expr]:
    """The conditions on position outside which `value` is `neutral`, and what it is inside them."""
    guard: Expr = build.TRUE
    if isinstance(value, Binary) and value.op == "mul" and (shared := _zero_outside(value, neutral)):
        return build.all_of(shared), walk.substitute(value, dict.fromkeys(shared, build.TRUE))
    while isinstance(value, Select) and neutral in (value.if_true, value.if_false):
        flipped = value.if_false != neutral
        parts = build.conjuncts(build.not_(value.condition) if flipped else value.condition)
        positional = [part for part in parts if nest.is_positional(part)]
        if not positional:
            break
        guard = build.all_of([guard, *positional])
        rest = build.all_of(part for part in parts if part not in positional)
        value = build.select(rest, value.if_false if flipped else value.if_true, neutral)
    return guard, value


def _zero_outside(product: Expr, neutral: Expr) -> list[Expr]:
    """The masks without which every factor is 0. One factor is not enough, since another may be infinite."""
    masks = [node.condition for node in walk.postorder([product]) if isinstance(node, Select)]
    parts = dict.fromkeys(part for mask in masks[:8] for part in build.conjuncts(mask) if nest.is_positional(part))
    return [
        part
        for part in parts
        if build.constant_of(walk.substitute(product, {part: build.FALSE})) == 0 == build.constant_of(neutral)
    ]
