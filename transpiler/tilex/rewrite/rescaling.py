"""Sums that follow a running maximum, as folds.

A loop that keeps `peak = max(peak, e)` and `total = total * exp(old peak - peak) + exp(e - peak) * v` computes the sum
of `exp(e - P) * v`, where `P` is the last peak, whatever its step. As a fold, it can be cut into other steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tilex.ir import build, walk
from tilex.ir.ops import Binary, Carried, Const, Expr, For, Select, Take, Unary
from tilex.ir.types import F32
from tilex.rewrite import nest
from tilex.rewrite.domains import under_conditions
from tilex.rewrite.nest import RESCALED, Axes, Fold, NestFacts, Tile, Weighted, free_axes

_ZERO, _NOTHING = nest.identity("add", F32), nest.identity("max", F32)


def rescaled(axes: Axes, guard: Expr, value: Weighted) -> Fold:
    return Fold(RESCALED, axes, guard, value, dtype=value.dtype, loc=value.loc)


def weighted(fold: Fold) -> Weighted:
    assert isinstance(fold.value, Weighted)
    return fold.value


def peak_of(fold: Fold) -> Expr:
    return build.maximum(weighted(fold).floor, nest.fold("max", fold.axes, fold.guard, weighted(fold).exponent))


@dataclass(frozen=True)
class Trip:
    """What one trip adds to a carried sum, at `axes`. Where `condition` fails, the sum stays 0."""

    axes: Axes
    condition: Expr
    fold: Fold
    init: Expr

    def total(self, widen: Callable[[Fold], Fold]) -> Tile:
        """The sum after the loop. `widen` gives a fold the loop's own axis."""
        whole = widen(self.fold)
        total: Expr = whole
        if self.init != _ZERO:
            fade = build.unary(weighted(whole).op, build.sub(weighted(whole).floor, peak_of(whole)))
            total = build.add(total, build.mul(self.init, fade))
        return nest.tile(self.axes, build.select(self.condition, total, _ZERO))


def _exponent(weight: Expr) -> tuple[str, Expr, Expr] | None:
    """The function, `a` and `b`, if the weight is `exp(a - b)`."""
    match weight:
        case Unary("exp" | "exp2" as op, Binary("sub", a, b) | Binary("add", a, Unary("neg", b))):
            return op, a, b
    return None


def _unmasked(following: Expr, own: Expr) -> tuple[set[Expr], Expr]:
    """The conditions outside which a trip leaves a value alone, and its new value inside them."""
    conditions: set[Expr] = set()
    while isinstance(following, Select) and following.if_false == own:
        conditions.update(build.conjuncts(following.condition))
        following = following.if_true
    return conditions, following


def _as_fold(op: str, term: Expr) -> tuple[Axes, Expr, Expr]:
    """The axes, guard and value of a term that may be no fold at all."""
    guard, value = under_conditions(term, nest.identity(op, term.dtype))
    if isinstance(value, Fold) and value.op == op:
        return value.axes, build.and_(guard, value.guard), value.value
    return (), guard, value


def _other(pair: Expr, op: str, known: Expr) -> Expr | None:
    if isinstance(pair, Binary) and pair.op == op and known in pair.operands:
        return pair.right if pair.left == known else pair.left
    return None


def _same(first: Expr, second: Expr) -> bool:
    return first == second or nest.canonical(first) == nest.canonical(second)


class Finder:
    """Finds the rescaled sums among a loop's carried values. `at` gives a tile's element in normal form."""

    def __init__(self, loop: For, facts: NestFacts, at: Callable[[Expr, Sequence[Expr]], Expr]) -> None:
        self.items: dict[Expr, Carried] = {item.var: item for item in loop.carried}
        self.counter, self.facts, self.at = loop.counter, facts, at

    def trip(self, item: Carried) -> Trip | None:
        if item.var.dtype is not F32:
            return None
        axes = nest.axes_of(item.var.shape)
        own = self.at(item.var, axes)
        kept, following = _unmasked(self.at(item.next, axes), own)
        terms = nest.terms_of("add", following)
        for old, new in (terms, terms[::-1]) if len(terms) == 2 else ():
            fade = _other(old, "mul", own)
            if fade is not None and (found := _exponent(fade)) and (step := self._step(new, kept, *found)):
                fold, extra = step
                init, condition = self.at(item.init, axes), build.all_of(sorted(extra, key=lambda part: part.digest))
                is_closed = not any(walk.depends_on(part, self.items) for part in (fold, condition))
                if is_closed and (not extra or init == _ZERO):
                    return Trip(axes, condition, build.named(fold, item.var.name), init)
        return None

    def _step(self, term: Expr, kept: set[Expr], op: str, peak: Expr, higher: Expr) -> tuple[Fold, set[Expr]] | None:
        """One trip's fold, and the conditions on it that the peak does not have."""
        var, coords = (peak.value, peak.coords) if isinstance(peak, Take) else (peak, ())
        if var not in self.items or not isinstance(floor := self.at(self.items[var].init, coords), Const):
            return None
        peak_kept, following = _unmasked(self.at(self.items[var].next, coords), peak)
        step = _other(higher, "max", peak)
        if step is None or floor.value != floor.value or not (_same(following, higher) and peak_kept <= kept):
            return None
        axes, peak_guard, exponent = _as_fold("max", step)
        own_axes, guard, value = _as_fold("add", term)
        if [item.extent for item in axes] != [item.extent for item in own_axes]:
            return None
        guard, value = map(nest.substitution(dict(zip(own_axes, axes, strict=True))), (guard, value))
        shared = dict.fromkeys([*build.conjuncts(peak_guard), *sorted(peak_kept, key=lambda part: part.digest)])
        for weight, factor in _splittings(value):
            if (found := _exponent(weight)) is None or found[0] != op or not _same(found[2], higher):
                continue
            hidden, own_exponent = under_conditions(found[1], _NOTHING)
            given = {*kept, *build.conjuncts(guard), *(p for p in build.conjuncts(hidden) if _vanishes(factor, p))}
            extra = given.difference(shared)
            varies = any(walk.depends_on(part, {self.counter, *axes}) for part in extra)
            is_covered = given.issuperset((*shared, *build.conjuncts(hidden)))
            inside = self.facts.given(build.all_of(shared)).simplify
            if _same(inside(own_exponent), inside(exponent)) and is_covered and not varies:
                value = Weighted(op, float(floor.value), exponent, factor, dtype=F32, loc=term.loc)
                return rescaled(axes, build.all_of(shared), value), extra
        return None


def _splittings(product: Expr) -> list[tuple[Expr, Expr]]:
    """Each factor, with the product of the others."""
    factors, one = nest.terms_of("mul", product), build.as_expr(1.0, product.dtype)
    return [(factor, reduce(build.mul, factors[:k] + factors[k + 1 :], one)) for k, factor in enumerate(factors)]


def _vanishes(factor: Expr, condition: Expr) -> bool:
    """Whether a weight of 0 adds nothing where `condition` fails. It would add NaN if the factor were infinite."""
    return build.constant_of(walk.substitute(factor, {condition: build.FALSE})) in (0, 1)


def joined_streams(axes: Axes, guard: Expr, value: Expr, normal: walk.Mapper) -> Expr | None:
    """One fold, if the sum over `axes` scales several from their own peaks to the highest."""
    for weight, factor in _splittings(value) if value.dtype is F32 else ():
        if not (found := _exponent(weight)):
            continue
        condition, part = under_conditions(factor, _ZERO)
        if not (isinstance(part, Fold) and part.op == RESCALED and weighted(part).op == found[0]):
            continue
        own = peak_of(part)
        is_whole = guard == build.TRUE and free_axes(condition).isdisjoint(axes)
        if is_whole and _same(found[1], normal(own)) and _same(found[2], normal(nest.fold("max", axes, guard, own))):
            return build.select(condition, replace(part, axes=(*axes, *part.axes)), _ZERO)
    return None
