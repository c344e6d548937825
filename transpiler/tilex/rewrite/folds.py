"""The normal form of a value: nested and unrolled sums become one fold, over the axes of what it reads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

from tilex.ir import build, ops, walk
from tilex.ir.ops import Binary, Const, Expr, Take
from tilex.ir.types import BOOL, INDEX
from tilex.rewrite import nest
from tilex.rewrite.domains import Domain, tidy, under_conditions, united
from tilex.rewrite.nest import Axes, Fold, NestFacts, Stack, free_axes
from tilex.rewrite.rescaling import joined_streams
from tilex.rewrite.rolling import address_order, roll, signature


@dataclass(frozen=True)
class _Term:
    """One operand of a sum, itself summed over `axes` where `guard` holds."""

    axes: Axes
    guard: Expr
    value: Expr
    unit: str = ""


def _beyond(more: Expr, less: Expr) -> Expr | None:
    """What one sum has that another lacks, if it has all of the other."""
    terms = nest.terms_of("add", more)
    if more.dtype is INDEX or not nest.has_reads(less):
        return None
    for term in nest.terms_of("add", less):
        if term not in terms:
            return None
        terms.remove(term)
    return reduce(build.add, terms) if terms else None


class Normaliser:
    def __init__(self, facts: NestFacts) -> None:
        self.facts = facts
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if expr not in self._done:
            result = build.inherit(self._normal(expr), expr)
            self._done[expr] = self._done[result] = result
        return self._done[expr]

    def _normal(self, expr: Expr) -> Expr:
        match expr:
            case Fold(nest.RESCALED, axes, guard, value):
                domain = tidy(Domain(axes, self(guard), (value,)), self.facts, self)
                return replace(expr, axes=domain.axes, guard=domain.guard, value=domain.values[0])
            case Fold(op, axes, guard, value, unit):
                return self._combined(op, self._folds(op, _Term(axes, self(guard), value, unit)), expr)
            case Binary(op) if op in ops.ASSOCIATIVE and expr.dtype not in (INDEX, BOOL):
                return self._sum(op, expr)
            case ops.Select(test, Binary("add") as more, less) if extra := _beyond(more, less):
                return self(build.add(less, build.select(test, extra, 0)))
            case Take(Stack(options), (which,)) if not options[0].shape:
                return self._picked([self(option) for option in options], self(which))
        return build.rebuild(expr, [self(operand) for operand in expr.operands])

    def _picked(self, options: list[Expr], position: Expr) -> Expr:
        which = nest.axis(len(options))
        if rolled := roll([[self.facts.simplify(option)] for option in options], which, self.facts):
            return self.facts.simplify(nest.substitute(rolled[0], {which: position}))
        count = len(options)
        if count > 2 and count % 2 == 0 and len({signature(option) for option in options}) == 2:
            half = count // 2
            for kind, rank, sides in (
                (build.mod(position, 2), build.floordiv(position, 2), (options[::2], options[1::2])),
                (build.floordiv(position, half), build.mod(position, half), (options[:half], options[half:])),
            ):
                if all(len({signature(option) for option in side}) == 1 for side in sides):
                    return self._picked([self._picked(side, self.facts.simplify(rank)) for side in sides], kind)
        result = options[-1]
        for number in reversed(range(len(options) - 1)):
            result = build.select(self.facts.simplify(build.eq(position, number)), options[number], result)
        return result

    def _sum(self, op: str, expr: Expr) -> Expr:
        """A tree of one op keeps its order, unless its operands roll or join into fewer."""
        leaves = nest.terms_of(op, expr)
        normal = [self(leaf) for leaf in leaves]
        if len(normal) > 2 or any(
            isinstance(leaf, Fold | Take) or (leaf.operands and nest.has_reads(leaf)) for leaf in normal
        ):
            flat = [part for leaf in normal for part in nest.terms_of(op, leaf)]
            terms = self._rolled([_Term((), build.TRUE, part) for part in flat])
            parts = [part for term in terms for part in (self._folds(op, term) if term.axes else [term.value])]
            if len(joined := self._joined(op, parts)) < len(flat):
                return self._combined(op, joined, expr)
        return walk.substitute(expr, dict(zip(leaves, normal, strict=True)))

    def _folds(self, op: str, whole: _Term) -> list[Expr]:
        """Folds whose combination is `whole`."""
        terms = self._rolled(list(self._terms(op, build.TRUE, whole.value, whole.axes)), whole)
        plain: dict[Expr, list[Expr]] = {}
        result = []
        for term in terms:
            if term.axes:
                inner = _Term((*whole.axes, *term.axes), build.and_(whole.guard, term.guard), term.value, term.unit)
                result += self._folds(op, inner)
            else:
                plain.setdefault(term.guard, []).append(term.value)
        for guard, values in plain.items():
            value = reduce(lambda a, b: build.binary(op, a, b), values)
            value = build.inherit(value, whole.value) if len(plain) == len(terms) == 1 else value
            result.append(self._fold(op, Domain(whole.axes, build.and_(whole.guard, guard), (value,)), whole.unit))
        return result

    def _terms(self, op: str, guard: Expr, value: Expr, axes: Axes) -> Iterable[_Term]:
        neutral = nest.identity(op, value.dtype)
        for part in nest.terms_of(op, value) if value.dtype is not INDEX else [value]:
            condition, inner = under_conditions(part, neutral)
            if inner is not part:
                yield from self._terms(op, build.and_(guard, condition), inner, axes)
            elif isinstance(part, Fold) and part.op == op and not free_axes(part).isdisjoint(axes):
                own = nest.rebound(part, tuple(nest.axis(item.extent, item.step) for item in part.axes))
                assert isinstance(own, Fold)
                yield _Term(own.axes, build.and_(guard, own.guard), own.value, own.unit)
            elif isinstance(part, ops.Select) and op == "add" and (extra := _beyond(part.if_true, part.if_false)):
                yield from self._terms(
                    op, guard, build.add(part.if_false, build.select(part.condition, extra, 0)), axes
                )
            elif isinstance(part, Take) and isinstance(part.value, Stack) and (picked := self(part)) != part:
                yield from self._terms(op, guard, picked, axes)
            elif part != neutral or (part.dtype.is_float and op in ("min", "max") and nest.is_static(axes)):
                yield _Term((), guard, part)

    def _rolled(self, terms: list[_Term], outer: _Term | None = None) -> list[_Term]:
        groups: dict[tuple[object, ...], list[_Term]] = {}
        for term in terms:
            key = signature(term.value), tuple(item.extent for item in term.axes), term.unit
            groups.setdefault(key, []).append(term)
        return [term for group in groups.values() for term in self._rolled_group(group, outer) or group]

    def _rolled_group(self, group: list[_Term], outer: _Term | None) -> list[_Term] | None:
        if len(group) < 2:
            return None
        first = group[0]
        nodes = walk.postorder([first.value])
        has_tiles = bool(first.axes) or any(isinstance(node, Fold | Take) for node in nodes)
        if len(group) < (2 if outer or has_tiles else 3) or not (has_tiles or nest.has_reads(first.value)):
            return None
        rows = []
        for term in group:
            rename = nest.substitution(dict(zip(term.axes, first.axes, strict=True)))
            rows.append([self.facts.simplify(rename(part)) for part in (term.value, term.guard)])
        which, inside = nest.axis(len(group)), self.facts.given(outer.guard if outer else build.TRUE)
        rolled = roll(sorted(rows, key=lambda row: address_order(row[0], self.facts)), which, inside)
        if rolled is None or which not in free_axes(rolled[0]) or self._overlaps(rolled[0], rolled[1], which):
            return None
        return [_Term((*first.axes, which), rolled[1], rolled[0], first.unit)]

    def _overlaps(self, value: Expr, guard: Expr, which: nest.Axis) -> bool:
        """Whether the new axis slides a window over what is read, which separate loads do better."""
        if which.size > 8:
            return False
        for read in nest.reads([value]):
            axes = [item for item in free_axes(read) if item.extent is not None]
            strides = [{self.facts.stride(index, item) for item in axes if item != which} for index in read.index]
            own = [self.facts.stride(index, which) for index in read.index]
            if any(mine and mine in others for mine, others in zip(own, strides, strict=True)):
                return True
        return False

    def _fold(self, op: str, domain: Domain, unit: str) -> Expr:
        domain = tidy(domain, self.facts, self)
        (value,), used = domain.values, free_axes(domain.values[0]) | free_axes(domain.guard)
        neutral = nest.identity(op, value.dtype)
        if value == neutral:
            return neutral
        if op == "add" and (joined := joined_streams(domain.axes, domain.guard, value, self._settled)):
            return self(joined)
        if op in ("min", "max", "and", "or"):
            domain = replace(domain, axes=tuple(item for item in domain.axes if item in used))
        again = any(
            isinstance(part, Fold) and part.op == op and not free_axes(part).isdisjoint(domain.axes)
            for part in nest.terms_of(op, under_conditions(value, neutral)[1])
        )
        result = nest.fold(op, domain.axes, domain.guard, value, unit)
        return self(result) if again and value.dtype is not INDEX else result

    def _settled(self, expr: Expr) -> Expr:
        return self.facts.simplify(self(self.facts.simplify(expr)))

    def _joined(self, op: str, parts: list[Expr]) -> list[Expr]:
        """With folds of one value over neighbouring ranges as one, and without operands that change nothing."""
        kept: list[Expr] = []
        for part in dict.fromkeys(parts) if op in ("min", "max") else parts:
            for position, other in enumerate(kept):
                if both := self._union(op, other, part) or self._union(op, part, other):
                    kept[position] = both
                    break
            else:
                kept.append(part)
        folds = [part for part in kept if isinstance(part, Fold) and part.op == op]
        if op in ("min", "max") and parts and parts[0].dtype.is_float:  # the identity stands in for NaN
            folds = [part for part in folds if not nest.is_static(part.axes)]
        return [
            part for part in kept if not (folds and isinstance(part, Const) and part == nest.identity(op, part.dtype))
        ]

    def _union(self, op: str, first: Expr, second: Expr) -> Expr | None:
        if not (isinstance(first, Fold) and isinstance(second, Fold) and first.op == second.op == op):
            return None
        if signature(first) != signature(second) or first.unit != second.unit:
            return None
        domains = [Domain(part.axes, part.guard, (part.value,)) for part in (first, second)]
        both = united(domains[0], domains[1], self.facts, disjoint=op not in ("min", "max", "and", "or"))
        return build.inherit(self._fold(op, both, first.unit), first) if both else None

    def _combined(self, op: str, parts: list[Expr], old: Expr) -> Expr:
        parts = self._joined(op, parts)
        return reduce(lambda a, b: build.binary(op, a, b), parts) if parts else nest.identity(op, old.dtype)
