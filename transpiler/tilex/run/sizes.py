"""Working out the numbers that a launch file implies, from those that are given."""

import ast
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilex.ir import build, walk
from tilex.ir.clauses import evaluate, parse_expression
from tilex.ir.errors import InputError
from tilex.ir.launch import Constant, Launch, Term
from tilex.ir.ops import Binary, Const, Expr, Number, Symbol
from tilex.ir.types import BOOL, F32, INDEX, STORED_DTYPES
from tilex.run.job import lookup

_SEARCHED = range(1 << 48)
_MOST_CANDIDATES = 4096


@dataclass(frozen=True)
class _Equation:
    left: Constant
    right: Constant
    #: What to say if it is false.
    complaint: str


def _equalities(node: ast.expr) -> Iterator[tuple[str, str]]:
    match node:
        case ast.BoolOp(ast.And(), parts):
            for part in parts:
                yield from _equalities(part)
        case ast.Compare(first, tests, rest):
            for test, left, right in zip(tests, [first, *rest], rest, strict=False):
                if isinstance(test, ast.Eq):
                    yield ast.unparse(left), ast.unparse(right)


class Sizes:
    """Known numbers by name, and the equations that yield more."""

    def __init__(self, launch: Launch, given: Mapping[str, Number]) -> None:
        self.launch = launch
        self.known = dict(given)
        self.clauses = [*launch.requires, *launch.assumes, *launch.caps]
        self._equations: list[_Equation] = []
        for name, term in launch.bind.items():
            self.equate(name, term, f"{name} is bound to {term}")
        for name, term in launch.constants.items():
            if not isinstance(term, str) or self._is_formula(term):
                self.equate(name, term, f"the constant {name} is {term}")
        for clause in self.clauses:
            self._parse(clause)
            for left, right in _equalities(ast.parse(clause.strip(), mode="eval").body):
                self.equate(left, right, f'the launch requires "{clause}"')

    def _is_formula(self, text: str) -> bool:
        """Whether a constant given as a string is an expression of sizes, and not a word such as a dtype."""
        try:
            self._parse(text)
        except InputError:
            return False
        return text not in STORED_DTYPES

    def equate(self, left: Constant, right: Constant, complaint: str) -> None:
        self._equations.append(_Equation(left, right, complaint))

    def _resolve(self, name: str) -> Expr:
        value = lookup(self.known, name)
        if value is None:
            return build.symbol(name)
        return build.const(value, BOOL if isinstance(value, bool) else F32 if isinstance(value, float) else INDEX)

    def _parse(self, term: Constant) -> Expr:
        return parse_expression(term, self._resolve, self.launch.loc)

    def value(self, term: Constant) -> Number | None:
        if not isinstance(term, str):
            return term
        expr = self._parse(term)
        return expr.value if isinstance(expr, Const) else None

    def integers(self, terms: Sequence[Term]) -> tuple[int, ...] | None:
        """The values of some sizes, if all are known."""
        values = [self.value(term) for term in terms]
        if any(isinstance(value, float) for value in values):
            raise InputError(f"{terms} are not all integers", self.launch.loc)
        return None if None in values else tuple(int(value or 0) for value in values)

    def unknowns(self, *terms: Constant) -> list[str]:
        return [symbol.key for symbol in walk.symbols([self._parse(term) for term in terms])]

    def solve(self) -> None:
        """Learn every name that one equation settles, until none is left."""
        while any([self._learn(equation) for equation in self._equations]):  # noqa: C419 (every equation gets a turn)
            pass

    def _learn(self, equation: _Equation) -> bool:
        left, right = self._parse(equation.left), self._parse(equation.right)
        unknown = walk.symbols([left, right])
        if len(unknown) != 1:
            return False
        for side, other in ((left, right), (right, left)):
            if isinstance(side, Symbol) and isinstance(other, Const):
                self.known[side.key] = other.value
                return True
        if left.dtype is not INDEX or right.dtype is not INDEX:
            return False
        roots = self._roots(build.sub(left, right), unknown[0].key)
        if roots == []:
            raise InputError(f"{equation.complaint}, which no {unknown[0].key} satisfies", self.launch.loc)
        if roots is None or len(roots) > 1:
            return False
        self.known[unknown[0].key] = roots[0]
        return True

    def _roots(self, expr: Expr, name: str) -> list[int] | None:
        """The admitted sizes at which a monotone expression is zero; None if they cannot be listed."""

        def at(size: int) -> int:
            return int(evaluate(expr, {name: size}) or 0)

        parts = [part for part in walk.postorder([expr]) if isinstance(part, Binary)]
        divisions = [part for part in parts if part.op in ("floordiv", "cdiv")]
        if any(part.op == "mod" for part in parts) or any(walk.symbols([part.operands[1]]) for part in divisions):
            return None
        if divisions and any(
            part.op in ("add", "sub") and all(walk.symbols([side]) for side in part.operands) for part in parts
        ):
            return None
        first, last = at(_SEARCHED[0]), at(_SEARCHED[-1])
        if first == last:
            return None
        sign = 1 if last > first else -1
        low, high = (bisect_left(_SEARCHED, bound, key=lambda size: sign * at(size)) for bound in (0, 1))
        if high - low > _MOST_CANDIDATES or (low == high == 0 and at(-1) * sign < first * sign and not divisions):
            return None
        clauses = [self._parse(clause) for clause in self.clauses] if high - low > 1 else []
        return [size for size in range(low, high) if all(evaluate(c, {name: size}) is not False for c in clauses)]

    def broken(self) -> str | None:
        """What is wrong, if the known numbers make an equation or a clause false."""
        for equation in self._equations:
            if self.value(f"({equation.left}) == ({equation.right})") is False:
                return equation.complaint + self._witness(equation.left, equation.right)
        for clause in self.clauses:
            if self.value(clause) is False:
                return f'the launch requires "{clause}"' + self._witness(clause)
        return None

    def _witness(self, *terms: Constant) -> str:
        names = [symbol.key for symbol in walk.symbols([parse_expression(term) for term in terms])]
        shown = [f"{name} = {value}" for name in names if (value := lookup(self.known, name)) is not None]
        return f", but {', '.join(shown)}" if shown else ""
