"""Rolls unrolled copies of an expression into one, along a new axis."""

from collections.abc import Sequence
from hashlib import blake2b

from tilex.ir import build, ops
from tilex.ir.ops import Binary, Cast, Compare, Const, Expr, Select, Take
from tilex.ir.poly import Poly
from tilex.ir.types import BOOL, INDEX
from tilex.rewrite import digits, nest
from tilex.rewrite.domains import without_implied
from tilex.rewrite.nest import Axis, Fold, NestFacts, Read, Tile

_NEUTRAL_RIGHT = {"add": 0, "sub": 0, "shl": 0, "shr": 0, "mul": 1}


class _UnlikeError(Exception):
    pass


def signature(expr: Expr) -> bytes:
    """Equal for expressions that may differ only in indices, masks and integer constants."""
    found: bytes | None = expr.__dict__.get("_signature")
    if found is None:
        if (
            isinstance(expr, Select)
            and isinstance(expr.if_false, Const | ops.Undef)
            and nest.is_positional(expr.condition)
        ):
            found = signature(expr.if_true)
        elif (
            isinstance(expr, Binary)
            and expr.dtype.is_int
            and expr.op in _NEUTRAL_RIGHT
            and isinstance(expr.right, Const)
        ):
            found = signature(expr.left)
        elif (expr.dtype in (INDEX, BOOL) and nest.is_positional(expr)) or (
            isinstance(expr, Const) and expr.dtype.is_int
        ):
            found = b"index"
        else:
            own = (
                expr.buffer if isinstance(expr, Read) else getattr(expr, "op", "") if expr.operands else expr.attributes
            )
            parts = () if isinstance(expr, Read) else (expr.value,) if isinstance(expr, Take | Fold) else expr.operands
            head = f"{type(expr).__name__}{expr.dtype}{own}".encode()
            found = blake2b(head + b"".join(map(signature, parts)), digest_size=12).digest()
        expr.__dict__["_signature"] = found
    return found


def roll(options: Sequence[Sequence[Expr]], which: Axis, facts: NestFacts) -> list[Expr] | None:
    """Expressions in `which` that are `options[k]` where it is `k`."""
    roller = _Roller(which, facts)
    try:
        return [roller.rolled(tuple(column)) for column in zip(*options, strict=True)]
    except _UnlikeError:
        return None


def address_order(expr: Expr, facts: NestFacts) -> tuple[int, ...]:
    """A sort key that puts unrolled copies in the order of what they touch."""
    return tuple(facts.poly(index).offset for index in nest.index_roots([expr]) or _fixed_indices(expr))


def _fixed_indices(expr: Expr) -> list[Expr]:
    return [index for read in nest.reads([expr]) for index in read.index]


class _Roller:
    def __init__(self, which: Axis, facts: NestFacts) -> None:
        self.which, self.facts = which, facts
        self.done: dict[tuple[Expr, ...], Expr] = {}

    def rolled(self, options: tuple[Expr, ...]) -> Expr:
        if len(set(options)) == 1:
            return options[0]
        if options not in self.done:
            self.done[options] = self._unified(options)
        return self.done[options]

    def _unified(self, options: tuple[Expr, ...]) -> Expr:
        first = options[0]
        if any((option.dtype, option.shape) != (first.dtype, first.shape) for option in options):
            raise _UnlikeError
        if first.dtype is INDEX and not first.shape:
            return self.facts.simplify(self._index([self.facts.poly(option) for option in options]))
        if first.dtype is BOOL and not first.shape:
            return self._condition(options)
        if first.dtype.is_int and all(isinstance(option, Const | Cast) for option in options):
            values = [build.const(o.value) if isinstance(o, Const) else o.operands[0] for o in options]
            if all(value.dtype is INDEX for value in values):
                return build.cast(self.rolled(tuple(values)), first.dtype)
        return self._alike(options)

    def _alike(self, options: tuple[Expr, ...]) -> Expr:
        """The same op over rolled operands. A copy in which the op folded away gets it back."""
        model = next((o for o in options if isinstance(o, Select) and not o.if_false.operands), None)
        if model and not all(isinstance(option, Select) for option in options):
            rows = [o.operands if isinstance(o, Select) else (build.TRUE, o, model.if_false) for o in options]
            return self._over(model, rows)
        stepped = next((o for o in reversed(options) if _has_constant_step(o)), None)
        if isinstance(stepped, Binary) and not all(_same_op(option, stepped) for option in options):
            neutral = build.const(_NEUTRAL_RIGHT[stepped.op], stepped.dtype)
            return self._over(stepped, [o.operands if _same_op(o, stepped) else (o, neutral) for o in options])
        first = options[0]
        if isinstance(first, Fold | Tile):
            options = tuple(_rebound_like(option, first) for option in options)
        if not first.operands or not all(_same_op(option, first) for option in options):
            raise _UnlikeError
        if first.shape and not isinstance(first, nest.Stack):
            raise _UnlikeError
        return self._over(first, [option.operands for option in options])

    def _over(self, model: Expr, rows: list[tuple[Expr, ...]]) -> Expr:
        return nest.remade(model, [self.rolled(column) for column in zip(*rows, strict=True)])

    def _index(self, polys: list[Poly]) -> Expr:
        shared = set.intersection(*(set(poly.atoms) for poly in polys))
        own = [[atom for atom in poly.atoms if atom not in shared and _is_computed(atom)] for poly in polys]
        stand_ins: dict[Expr, Expr] = {}
        if len({len(atoms) for atoms in own}) == 1 and own[0]:
            holes = [build.var(INDEX) for _ in own[0]]
            stand_ins = dict(zip(holes, (self._alike(column) for column in zip(*own, strict=True)), strict=True))
            polys = [
                _renamed(poly, dict(zip(atoms, holes, strict=True))) for poly, atoms in zip(polys, own, strict=True)
            ]
        elif any(len(atoms) for atoms in own) and len({atom for atoms in own for atom in atoms}) > len(
            max(own, key=len)
        ):
            raise _UnlikeError
        terms = []
        for monomial in dict.fromkeys(monomial for poly in polys for monomial in poly.terms):
            fitted = digits.fit([poly.terms.get(monomial, 0) for poly in polys])
            if fitted is None:
                raise _UnlikeError
            terms.append(
                build.mul(build.product(stand_ins.get(atom, atom) for atom in monomial), fitted.at(self.which))
            )
        return build.total(terms)

    def _condition(self, options: tuple[Expr, ...]) -> Expr:
        """Conjunct by conjunct. A bound that the facts proved of some copies is missing from those."""
        rows = [build.conjuncts(option) for option in options]
        shared = [part for part in rows[0] if all(part in row for row in rows)]
        rows = [[part for part in row if part not in shared] for row in rows]
        if len({len(row) for row in rows}) > 1:
            rows = [build.conjuncts(without_implied(build.all_of(row), self.facts)) for row in rows]
        if len({len(row) for row in rows}) == 1:
            try:
                return build.all_of([*shared, *(self._test(column) for column in zip(*rows, strict=True))])
            except _UnlikeError:
                pass
        bounds: dict[Poly, dict[int, int]] = {}
        for position, row in enumerate(rows):
            for part in row:
                if not _is_ordering(part):
                    raise _UnlikeError
                assert isinstance(part, Compare)
                slack = self.facts.slack(part)
                bounds.setdefault(slack - slack.offset, {})[position] = slack.offset
        for step in (1, 2, 4, 8, 16, 32):
            whole = build.all_of([*shared, *(self._bound(varying, known, step) for varying, known in bounds.items())])
            if all(self._is_case(whole, position, option) for position, option in enumerate(options)):
                return whole
        raise _UnlikeError

    def _bound(self, varying: Poly, known: dict[int, int], step: int) -> Expr:
        *others, (position, offset) = known.items()
        slope = (offset - others[-1][1]) // (position - others[-1][0]) if others else -step
        return build.ge(self.facts.expr(varying + (Poly.of(self.which) - position) * slope + offset), 0)

    def _is_case(self, whole: Expr, position: int, option: Expr) -> bool:
        case = self.facts.simplify(nest.substitute(whole, {self.which: build.const(position)}))
        return case == option or (self.facts.given(option).proves(case) and self.facts.given(case).proves(option))

    def _test(self, options: tuple[Expr, ...]) -> Expr:
        if all(map(_is_ordering, options)):
            return build.ge(self._index([self.facts.slack(o) for o in options if isinstance(o, Compare)]), 0)
        return self._alike(options)


def _is_ordering(test: Expr) -> bool:
    return isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne")


def _is_computed(atom: Expr) -> bool:
    return bool(atom.operands) and not all(isinstance(part, ops.Symbol | Const) for part in atom.operands)


def _has_constant_step(expr: Expr) -> bool:
    return (
        isinstance(expr, Binary) and expr.dtype.is_int and expr.op in _NEUTRAL_RIGHT and isinstance(expr.right, Const)
    )


def _same_op(a: Expr, b: Expr) -> bool:
    return type(a) is type(b) and a.attributes == b.attributes and len(a.operands) == len(b.operands)


def _rebound_like(option: Expr, model: Fold | Tile) -> Expr:
    if not isinstance(option, Fold | Tile) or [a.extent for a in option.axes] != [a.extent for a in model.axes]:
        raise _UnlikeError
    return option if option.axes == model.axes else nest.rebound(option, model.axes)


def _renamed(poly: Poly, names: dict[Expr, Expr]) -> Poly:
    result = Poly(0)
    for monomial, c in poly.terms.items():
        term = Poly(c)
        for atom in monomial:
            term *= Poly.of(names.get(atom, atom))
        result += term
    return result
