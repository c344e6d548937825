"""Polynomials with integer coefficients, over `index` expressions taken as opaque atoms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from tilex.ir import build
from tilex.ir.ops import BlockIndex, Const, Expr, GridSize, Iota, Symbol, Var

Monomial = tuple[Expr, ...]
#: Levels of an atom, by what it varies with: nothing in a launch, the block, a statement, the tile's element.
LAUNCH, BLOCK, LOCAL, ELEMENT = range(4)


@lru_cache(maxsize=1 << 16)
def order(atom: Expr) -> tuple[int, int, int, str]:
    """A sort key, level first, that repeats from run to run. An atom sorts after those it is made of."""
    match atom:
        case Iota(axis):
            return ELEMENT, axis - len(atom.shape), 0, str(atom.shape)
        case Var(number):
            return ELEMENT if atom.per_element else LOCAL, number, 0, ""
        case BlockIndex(axis):
            return BLOCK, -axis, 0, ""
        case Symbol() | GridSize() | Const():
            return LAUNCH, 0, 0, str(atom.attributes)
    keys = [order(operand) for operand in atom.operands] or [(LOCAL, 0, 0, "")]
    text = f"{atom.attributes}{[key[3] for key in keys]}"[:200]
    return *max(keys)[:2], 1 + max(key[2] for key in keys), text


def level(monomial: Monomial) -> int:
    return order(monomial[0])[0] if monomial else LAUNCH


def _monomial(atoms: Iterable[Expr]) -> Monomial:
    return tuple(sorted(atoms, key=order, reverse=True))


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """`monomial / factors`, if it divides."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


class Poly:
    """An immutable sum of terms. Each monomial lists its atoms, innermost first."""

    __slots__ = ("_atoms", "_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int] | int = 0) -> None:
        items = {(): terms} if isinstance(terms, int) else terms
        self.terms: dict[Monomial, int] = {monomial: c for monomial, c in items.items() if c}
        self._hash: int | None = None
        self._atoms: list[Expr] | None = None

    @staticmethod
    def _from(terms: dict[Monomial, int]) -> Poly:
        """Without copying `terms`, none of which may be 0. Hashing a monomial is most of what a copy costs."""
        poly = object.__new__(Poly)
        poly.terms, poly._hash, poly._atoms = terms, None, None
        return poly

    @staticmethod
    def of(atom: Expr) -> Poly:
        return Poly({(atom,): 1})

    def __add__(self, other: Poly | int) -> Poly:
        return self._plus(other, 1)

    def _plus(self, other: Poly | int, sign: int) -> Poly:
        terms = self.terms.copy()
        for monomial, c in (((), other),) if isinstance(other, int) else other.terms.items():
            if total := terms.get(monomial, 0) + sign * c:
                terms[monomial] = total
            elif c:
                del terms[monomial]
        return Poly._from(terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self._plus(other, -1)

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else Poly(0)
            return Poly._from({monomial: c * other for monomial, c in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = _monomial(left + right) if left and right else left + right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Poly(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly | int) and self.terms == _poly(other).terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __repr__(self) -> str:
        return f"Poly({self.terms})"

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.offset

    @property
    def atoms(self) -> list[Expr]:
        """Innermost first."""
        if self._atoms is None:
            self._atoms = list(_monomial(dict.fromkeys(atom for monomial in self.terms for atom in monomial)))
        return self._atoms.copy()

    def partition(self, test: Callable[[Monomial], bool]) -> tuple[Poly, Poly]:
        """The terms that pass, and the rest."""
        chosen = Poly({monomial: c for monomial, c in self.terms.items() if test(monomial)})
        return chosen, self - chosen

    def divide(self, factors: Monomial, coefficient: int = 1) -> tuple[Poly, Poly]:
        """`q` and `r` with `self == q * coefficient * factors + r`, where `q` takes the terms that divide."""
        quotient, remainder = {}, {}
        for monomial, c in self.terms.items():
            rest = without(monomial, factors)
            if rest is not None and c % coefficient == 0:
                quotient[rest] = c // coefficient
            else:
                remainder[monomial] = c
        return Poly._from(quotient), Poly._from(remainder)

    def linear_in(self, atom: Expr) -> tuple[int, Poly] | None:
        """`c` and `r` with `self == c * atom + r`, if no term of `r` has the atom as a factor."""
        if (atom,) not in self.terms:
            return None
        factor, rest = self.divide((atom,))
        return (factor.offset, rest) if factor.constant else None

    def to_expr(self, finish: Callable[[Expr], Expr] = lambda expr: expr) -> Expr:
        """The sum with its scalar part first, so that tiles share it. `finish` sees each partial result."""

        def key(term: tuple[Monomial, int]) -> tuple[object, ...]:
            monomial, c = term
            is_tile = level(monomial) == ELEMENT
            return is_tile, c < 0, not monomial, 0 if is_tile else -len(monomial), [order(atom) for atom in monomial]

        terms = sorted(self.terms.items(), key=key)
        first = next((term for term in terms if term[1] > 0), None)
        result: Expr = build.ZERO
        for monomial, c in sorted(terms, key=lambda term: term is not first):
            size = monomial[0] if len(monomial) == 1 else build.product(monomial)
            size = finish(size if abs(c) == 1 else build.mul(size, abs(c)))
            if result == build.ZERO:
                result = size if c > 0 else build.unary("neg", size)
            else:
                result = finish(build.add(result, size) if c > 0 else build.sub(result, size))
        return result


def _poly(value: Poly | int) -> Poly:
    return Poly(value) if isinstance(value, int) else value
