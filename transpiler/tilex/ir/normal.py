"""Polynomial normal forms of `index` expressions, and the comparisons that they decide."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import lru_cache

from tilex.ir import build, walk, work
from tilex.ir.arith import INT_OPS
from tilex.ir.elements import ShallowIndexer, iotas
from tilex.ir.ops import (
    READS_OTHER_ELEMENTS,
    Binary,
    Broadcast,
    Cast,
    Compare,
    Const,
    Expr,
    Iota,
    Reduce,
    Reshape,
    Select,
    Take,
    Transpose,
    Unary,
)
from tilex.ir.poly import ELEMENT, LAUNCH, Monomial, Poly, level, order, without
from tilex.ir.ranges import UNBOUNDED, Interval, Ranges
from tilex.ir.types import BOOL, I32, I64, INDEX, DType, next_pow2

#: A product with more terms than this stays an atom.
_MAX_TERMS = 256


class Normaliser(ABC):
    """Simplifies with whatever `Facts` has put in its tables. A tile's polynomial is over the `Iota`s of its rank."""

    def __init__(self) -> None:
        self.ranges = Ranges()
        self._indexer = ShallowIndexer()
        self._names: dict[Expr, str] = {}
        self._exprs: dict[tuple[Poly, int], Expr] = {}
        self._equal: dict[Expr, Poly] = {}
        self._true: set[Expr] = set()
        #: The numerator and denominator of each atom that is a quotient or a remainder.
        self._divisions: dict[Expr, tuple[Poly, Poly]] = {}
        #: Byte strides, each as a multiple of the element stride that a buffer makes of it.
        self._byte_strides: dict[Poly, tuple[int, Poly]] = {}
        #: Where these facts hold of some elements only, those that hold of all.
        self._everywhere: Normaliser | None = None
        self._forget()

    def _forget(self) -> None:
        self._polys: dict[Expr, Poly] = {}
        self._quotients: dict[tuple[Poly, Poly], tuple[Poly, Poly]] = {}
        self._simplifier = walk.Rewriter(self._simplified_node)

    def pointwise(self, expr: Expr) -> Expr:
        """`expr` with its shape ops pushed down to the leaves. The result broadcasts to its shape."""
        return self._indexer.at(expr, iotas(expr.shape))

    def is_opaque(self, tile: Expr) -> bool:
        """Whether it ends a chain of shuffles that is too long to follow."""
        return self._indexer.is_opaque(tile)

    def poly(self, expr: Expr) -> Poly:
        """The normal form of an `index` expression."""
        if expr not in self._polys:
            pending = [expr]
            while pending:
                top = pending[-1]
                parts = top.operands if isinstance(top, Unary | Binary) else ()
                if missing := [part for part in parts if part not in self._polys]:
                    pending += missing
                elif pending.pop() not in self._polys:
                    self._polys[top] = self._converted(top)
        return self._polys[expr]

    def expr(self, poly: Poly) -> Expr:
        key = poly, len(self._names)
        if key not in self._exprs:
            self._exprs[key] = poly.to_expr(lambda part: build.named(part, self._names.get(part, "")))
        return self._exprs[key]

    def _converted(self, expr: Expr) -> Poly:
        match expr:
            case Const(value):
                return Poly(int(value))
            case Unary("neg", operand):
                return -self.poly(operand)
            case Unary("not", operand):
                return -self.poly(operand) - 1
            case Unary("abs", operand) if self.ranges.nonnegative(self.poly(operand)):
                return self.poly(operand)
            case Binary(op, left, right):
                return self._binary(op, self.poly(left), self.poly(right))
            case Broadcast() | Reshape() | Transpose() | Take() if (pushed := self.pointwise(expr)) != expr:
                return self.poly(pushed.value if isinstance(pushed, Broadcast) else pushed)
            case _ if self._everywhere and isinstance(expr, READS_OTHER_ELEMENTS):
                return self._adopted(self._everywhere.poly(expr), self._everywhere.ranges)
            case Reduce("min" | "max", Broadcast(inner)) if not inner.shape:
                return self.poly(inner)
        rebuilt = build.rebuild(expr, [self.simplify(operand) for operand in expr.operands])
        if isinstance(rebuilt, Reduce) and isinstance(rebuilt.value, Broadcast) and rebuilt != expr:
            return self.poly(rebuilt)
        if type(rebuilt) is not type(expr):
            return self.poly(rebuilt)
        return self._extreme(rebuilt) or self._atom(rebuilt)

    def _adopted(self, poly: Poly, ranges: Ranges) -> Poly:
        """A normal form of other facts, whose atoms are then known here too."""
        for atom in poly.atoms:
            if atom in ranges.definitions and atom not in self.ranges.definitions:
                self.ranges.define(atom, ranges.intervals[atom], ranges.definitions[atom], ranges.divisors[atom])
        return self._equal.get(poly.atoms[0], poly) if poly.atoms and poly == Poly.of(poly.atoms[0]) else poly

    def _extreme(self, expr: Expr) -> Poly | None:
        """`a if a < b else b` as a minimum, however the test is written, and likewise a maximum."""
        match expr:
            case Select(Compare("lt" | "le" | "gt" | "ge", left) as test, if_true, if_false) if left.dtype is INDEX:
                a, b, slack = self.poly(if_true), self.poly(if_false), self.slack(test)
                for op, gap in (("min", b - a), ("max", a - b)):
                    factor = math.gcd(*(gap - gap.offset).terms.values()) or 1  # which the test may have lost
                    rest = (gap - slack * factor).constant
                    if slack in (gap, gap - 1) or (rest is not None and 0 <= rest <= factor):
                        return self._binary(op, a, b)
        return None

    def _binary(self, op: str, a: Poly, b: Poly) -> Poly:
        number = b.constant
        match op:
            case "add" | "sub":
                return self._recombined(a + b if op == "add" else a - b)
            case "mul" if len(a.terms) * len(b.terms) <= _MAX_TERMS:
                return self._recombined(a * b)
            case "shl" | "shr" if number is not None and 0 <= number < 64:
                return self._binary("mul" if op == "shl" else "floordiv", a, Poly(1 << number))
            case "and" if a.constant is not None and number is None:
                return self._binary(op, b, a)
            case "and" if number is not None and number >= 0 and number + 1 == next_pow2(number + 1):
                return self._binary("mod", a, b + 1)
            case "and" if number is not None and number < 0 and -number == next_pow2(-number):
                return self._binary("floordiv", a, -b) * -number
            case "min" | "max" if self.ranges.nonnegative(a - b) or self.ranges.nonnegative(b - a):
                return a if self.ranges.nonnegative(a - b) == (op == "max") else b
            case "floordiv" | "mod" | "cdiv" | "div" | "rem" if self.ranges.nonnegative(b - 1):
                exact = number is not None and self.ranges.divisor(a) % number == 0
                if op not in ("div", "rem") or exact or self.ranges.nonnegative(a):
                    return self._division(a + b - 1 if op == "cdiv" else a, b)[op in ("mod", "rem")]
        result = build.binary(op, self.expr(a), self.expr(b))
        return self._atom(result) if isinstance(result, Binary) or not result.operands else self.poly(result)

    def _division(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        """The floor quotient and the remainder, for a positive `b`."""
        if (a, b) not in self._quotients:
            self._quotients[a, b] = self._divided(a, b)
        return self._quotients[a, b]

    def _divided(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        whole, rest = self._multiples(a, b)
        if not rest or (self._never_negative(rest) and self._never_negative(b - 1 - rest)):
            return whole, rest
        if (number := b.constant) and list(rest.terms.values()) != [1]:
            shared = {math.gcd(self.ranges.divisor(Poly({m: c})), number) for m, c in rest.terms.items() if m}
            for factor in sorted(shared - {1}, reverse=True):
                high, low = self._multiples(rest, Poly(factor))
                if self._never_negative(low) and self._never_negative(-low + (factor - 1)):
                    quotient, remainder = self._division(high, Poly(number // factor))
                    return whole + quotient, self._recombined(remainder * factor + low)
        remainder = self._division_atom("mod", rest, b)
        inner = next(iter(rest.atoms), None)
        if number and isinstance(inner, Binary) and inner in self._divisions and rest == Poly.of(inner):
            top, bottom = self._divisions[inner]
            if inner.op == "floordiv" and bottom.constant:
                return whole + self._division(top, bottom * b)[0], remainder
            if inner.op == "mod" and bottom.constant and bottom.constant % number == 0:
                quotient, remainder = self._division(top, b)
                return whole + self._division(quotient, Poly(bottom.constant // number))[1], remainder
        return whole + self._division_atom("floordiv", rest, b), remainder

    def _never_negative(self, poly: Poly) -> bool:
        """Spares the search where a function of the lanes alone is negative at the first or last of them."""
        corners = {atom: _at_corners(atom) for atom in poly.atoms}
        if all(corners.values()) and self.ranges.bounds(poly)[0] < 0:
            for k in (0, 1):
                if sum(c * math.prod(corners[atom][k] for atom in m) for m, c in poly.terms.items()) < 0:
                    return False
        return self.ranges.nonnegative(poly)

    def _multiples(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        """`q` and `r` with `a == q * b + r`, where `q` takes every term that `b` is known to divide."""
        if len(b.terms) != 1:
            return (Poly(1), Poly(0)) if a == b else (Poly(0), a)
        [(factors, number)] = b.terms.items()
        whole, rest = a.divide(factors, number)
        for monomial, c in list(rest.terms.items()):
            others = without(monomial, factors)
            lacking = abs(number) // math.gcd(c, number)
            for atom in others or ():
                if self.ranges.divisors.get(atom, 1) % lacking == 0:
                    part = Poly({without(others or (), (atom,)) or (): c * lacking // number})
                    whole += part * self._exact_part(atom, lacking)
                    rest -= Poly({monomial: c})
                    break
        if not factors and number > 0 and not 0 <= rest.offset < number:
            return whole + rest.offset // number, rest - rest.offset // number * number
        return whole, rest

    def _exact_part(self, atom: Expr, divisor: int) -> Poly:
        """`atom / divisor`, which is known to be whole."""
        top, bottom = self._divisions[atom] if _is(atom, "floordiv") and atom in self._divisions else (None, None)
        if top is not None and bottom is not None and bottom.constant:
            return self._division_atom("floordiv", top, bottom * divisor)
        return self._division_atom("floordiv", Poly.of(atom), Poly(divisor))

    def _division_atom(self, op: str, a: Poly, b: Poly) -> Poly:
        rounds_up = op == "floordiv" and bool(a - a.offset) and (a - b + 1).offset == 0 and b != 1
        rounds_up = rounds_up and len((a - b + 1).terms) < len(a.terms)
        atom = build.binary("cdiv" if rounds_up else op, self.expr(a - b + 1 if rounds_up else a), self.expr(b))
        if not isinstance(atom, Binary):
            return self.poly(atom)
        self._divisions[atom] = a, b
        value = Poly.of(atom)
        (low, high), (least, most) = self.ranges.bounds(a), self.ranges.bounds(b)
        if op == "mod":
            step = math.gcd(self.ranges.divisor(a), self.ranges.divisor(b))
            facts = [b - 1 - value, *([a - value] if self.ranges.nonnegative(a) else [])]
            self.ranges.define(atom, (0, min(most - step, high if low >= 0 else math.inf)), facts, step)
        else:
            exact = b.constant and self.ranges.divisor(a) % b.offset == 0
            ends = [_floor(end, max(size, 1)) for end in (low, high) for size in (least, most)]
            if self.ranges.nonnegative(a):
                ends = [max(end, self._never_negative(a - b)) for end in ends]
            facts = [a - value * b, value * b + (0 if exact else b - 1) - a, *self._cancelled(a, b, value)]
            top = min([max(ends), *(fact.offset for fact in facts if (fact + value).constant is not None)])
            self.ranges.define(atom, (min(ends), top), facts, self.ranges.divisor(a) // b.offset if exact else 1)
        return self._equal.get(atom, value)

    def _cancelled(self, a: Poly, b: Poly, quotient: Poly) -> list[Poly]:
        """Where `a < f * w` is known and `b` is `c * f`, that `c * quotient < w`."""
        if b.constant is not None or len(b.terms) != 1:
            return []
        [(factors, c)] = b.terms.items()
        known = [*self.ranges.known, *(fact for atom in a.atoms for fact in self.ranges.definitions.get(atom, ()))]
        stops = [(fact, atom) for fact in known for atom in fact.atoms if _is(atom, "min")]
        for fact, stop in ((fact, stop) for fact, stop in stops if fact + a + 1 == Poly.of(stop)):
            known += [fact + gap for gap in self.ranges.definitions.get(stop, ())]
        parts = [(fact + a + 1).divide(factors) for fact in known]
        found = [whole - 1 - quotient * c for whole, rest in parts if c > 0 and whole and not rest]
        return found + [width - 1 - quotient for width in self._ragged_widths(a, b)]

    def _ragged_widths(self, a: Poly, b: Poly) -> list[Poly]:
        """`w`, if `a` is a remainder by a multiple of `w`, `b` is a minimum, and `a < w * b` on both its sides."""
        rest, least = a.atoms[:1], b.atoms[0]
        if not (rest and a == Poly.of(rest[0]) and b == Poly.of(least) and _is(least, "min") and _is(rest[0], "mod")):
            return []
        top, bottom = self._divisions.get(rest[0], (a, Poly(1)))
        width = Poly(dict.fromkeys(bottom.terms, 1))
        forms = a, top - bottom * self._division(top, bottom)[0]
        sides = [width * self.poly(side) - 1 for side in least.operands]
        return [width] if all(any(self.ranges.nonnegative(side - form) for form in forms) for side in sides) else []

    def _recombined(self, poly: Poly) -> Poly:
        """`d * (x // d) + x % d` as `x`, and likewise where the remainder is known to be zero."""
        for monomial, c in poly.terms.items():
            for atom in monomial:
                if atom in self._divisions and (better := self._without_division(poly, monomial, c, atom)):
                    return self._recombined(better[0])
        return poly

    def _without_division(self, poly: Poly, monomial: Monomial, c: int, atom: Expr) -> tuple[Poly] | None:
        top, bottom = self._divisions[atom]
        term, others = Poly({monomial: c}), Poly({without(monomial, (atom,)) or (): c})
        if _is(atom, "mod"):
            partner = others * bottom * self._division(top, bottom)[0]
            if partner and all(poly.terms.get(m) == k for m, k in partner.terms.items()):
                return (poly - term - partner + others * top,)
        elif (size := bottom.constant) and self.ranges.divisor(top) % size == 0 and (g := math.gcd(c, size)) > 1:
            unit, elements = self._byte_strides.get(top, (1, top))
            if size == unit:
                return None
            is_whole = unit % (size // g) == 0
            part = elements * (unit * g // size) if is_whole else self._division_atom("floordiv", top, Poly(size // g))
            return (poly - term + others.divide((), g)[0] * part,)
        return None

    def _atom(self, atom: Expr) -> Poly:
        if isinstance(atom, Const):
            return Poly(int(atom.value))
        if atom not in self.ranges.definitions:
            self.ranges.define(atom, *self._described(atom))
        low, high = self.ranges.intervals[atom]
        return Poly(int(low)) if low == high else self._equal.get(atom, Poly.of(atom))

    def _described(self, atom: Expr) -> tuple[Interval, list[Poly], int]:
        """An atom's interval, the inequalities that tie it to its operands, and a divisor."""
        value = Poly.of(atom)
        match atom:
            case Iota(axis):
                return (0, atom.shape[axis] - 1), [], 1
            case Cast(inner) if not inner.dtype.is_float:
                source = inner.value if isinstance(inner, Reshape | Transpose | Take) else inner
                ranges = self.ranges if source is inner else (self._everywhere or self).ranges
                return ranges.intervals.get(build.cast(source, INDEX), inner.dtype.limits), [], 1
            case Reduce("argmin" | "argmax", inner, axis):
                return (0, inner.shape[axis] - 1), [], 1
            case Reduce("min" | "max", inner):
                lanes, shared = self.poly(inner).partition(lambda monomial: level(monomial) == ELEMENT)
                low, high = self.ranges.bounds(lanes)
                ends = [(shared + int(end) - value) * k for end, k in ((low, -1), (high, 1)) if math.isfinite(end)]
                return self.bounds(inner), ends if shared.atoms else [], self.divisor(inner)
            case Unary("next_pow2", inner):
                return (1, math.inf), [value - self.poly(inner)], 1
            case Unary("abs", inner):
                return (0, max(map(abs, self.bounds(inner)))), [], 1
            case Select(_, a, b) | Binary("min" | "max", a, b):
                lows, highs = zip(self.bounds(a), self.bounds(b), strict=True)
                step = math.gcd(self.divisor(a), self.divisor(b))
                if _is(atom, "min"):
                    signs = (k for k in (1, 0) if all(self.ranges.nonnegative(self.poly(x) - k) for x in (a, b)))
                    low = max(min(lows), next(signs, -math.inf))
                    return (low, min(highs)), [self.poly(a) - value, self.poly(b) - value], step
                if _is(atom, "max"):
                    return (max(lows), max(highs)), [value - self.poly(a), value - self.poly(b)], step
                return (min(lows), max(highs)), [], step
            case Binary("and", a, b) if max(self.bounds(a)[0], self.bounds(b)[0]) >= 0:
                return (0, min(high for low, high in (self.bounds(a), self.bounds(b)) if low >= 0)), [], 1
            case Binary("or" | "xor", a, b) if min(self.bounds(a)[0], self.bounds(b)[0]) >= 0:
                most = max(self.bounds(a)[1], self.bounds(b)[1])
                return (0, next_pow2(int(most) + 1) - 1 if math.isfinite(most) else most), [], 1
            case Binary("div" | "rem" | "floordiv" | "shr", a):
                low, high = self.bounds(a)
                signed = low < 0 or (not _is(atom, "rem") and self.bounds(atom.operands[1])[0] < 0)
                return (-max(-low, high) if signed else 0, max(-low, high)), [], 1
        return UNBOUNDED, [], 1

    def bounds(self, expr: Expr) -> Interval:
        """Numbers that an `index` expression stays between, perhaps infinite."""
        return self.ranges.bounds(self.poly(expr))

    def divisor(self, expr: Expr) -> int:
        """A number that divides every element of an `index` expression; 0 if they are all 0."""
        return self.ranges.divisor(self.poly(expr))

    def within(self, expr: Expr, low: int, high: int) -> bool:
        poly = self.poly(expr)
        return self.ranges.nonnegative(poly - low) and self.ranges.nonnegative(-poly + high)

    def machine_type(self, expr: Expr) -> DType:
        """The type that an emitter holds this `index` value in."""
        return I32 if self.within(expr, *I32.limits) else I64

    def slack(self, test: Compare) -> Poly:
        """The polynomial that is at least 0 exactly where an ordering of `index` values holds."""
        difference = self.poly(test.right) - self.poly(test.left)
        return (difference if test.op in ("lt", "le") else -difference) - int(test.op in ("lt", "gt"))

    @abstractmethod
    def assuming(self, condition: Expr) -> Normaliser: ...

    def proves(self, condition: Expr) -> bool:
        """Whether every element of `condition` is sure to be true."""
        if build.constant_of(self.simplify(self.pointwise(condition))):
            return True
        return (
            isinstance(condition, Binary)
            and condition.op == "or"
            and bool(build.constant_of(self.assuming(build.not_(condition.left)).simplify(condition.right)))
        )

    def simplify(self, expr: Expr) -> Expr:
        """An equal expression of the same shape, with index arithmetic in normal form and known tests decided."""
        if self._everywhere:
            done = self._simplifier.done
            crossing = [node for node in walk.postorder([expr], done) if isinstance(node, READS_OTHER_ELEMENTS)]
            done.update({node: self._everywhere.simplify(node) for node in crossing})
        return self._simplifier(expr)

    def _simplified_node(self, expr: Expr) -> Expr:
        work.spend(100)
        result = expr
        if isinstance(expr, Broadcast) and expr.dtype is BOOL:  # a test whose operands have just become narrower
            result = self._simplified_node(expr.value)
        elif expr.dtype is INDEX and not isinstance(expr, Const):
            if expr.name and not expr.operands:
                self._names.setdefault(expr, expr.name)
            result = self.expr(self.poly(expr))
            if expr.name and not isinstance(result, Const):
                self._names.setdefault(result, expr.name)
        elif isinstance(expr, Compare) and expr.left.dtype is INDEX:
            result = self._comparison(expr)
        elif expr.dtype is BOOL and _is(expr, "and"):
            parts = build.conjuncts(expr)
            contradicts = any(build.not_(part) in parts for part in parts)
            result = build.FALSE if contradicts else build.all_of(parts)
        if expr.dtype is BOOL and self._true and (result in self._true or build.not_(result) in self._true):
            result = build.const(result in self._true, BOOL)
        return build.broadcast(result, expr.shape)

    def _comparison(self, test: Compare) -> Expr:
        """A decided test, or one with what varies on the left and the launch's sizes on the right."""
        if test.op in ("eq", "ne"):
            op, poly = test.op, self.poly(test.left) - self.poly(test.right)
            indivisible = bool(poly - poly.offset) and poly.offset % self.ranges.divisor(poly - poly.offset) != 0
            if indivisible or self.ranges.nonnegative(poly - 1) or self.ranges.nonnegative(-poly - 1):
                return build.const(op == "ne", BOOL)
            if self.ranges.nonnegative(poly) and self.ranges.nonnegative(-poly):
                return build.const(op == "eq", BOOL)
        else:
            op, poly = "ge", self.slack(test)
            for form in (poly, poly := self._without_low_digit(self._without_lane_quotient(poly))):
                if self.ranges.nonnegative(form) or self.ranges.nonnegative(-form - 1):
                    return build.const(self.ranges.nonnegative(form), BOOL)
        if choice := _choice_tested(op, poly):
            return choice
        lead = max(poly.terms, key=lambda monomial: [order(atom) for atom in monomial])
        if poly.terms[lead] < 0:
            op, poly = ("lt", -poly - 1) if op == "ge" else (op, -poly)
        step = math.gcd(*(poly - poly.offset).terms.values())
        poly = Poly({monomial: c // step for monomial, c in poly.terms.items()})
        left, right = poly.partition(lambda monomial: level(monomial) > LAUNCH or monomial == lead)
        if right.constant is None and right.offset > 0:
            left, right = left + right.offset, right - right.offset
        return build.compare(op, self.expr(left), self.expr(-right))

    def _without_low_digit(self, slack: Poly) -> Poly:
        """`8 * i + j < 8 * m` as `i < m`, where `j` is a tile that stays below 8."""
        for size in sorted({abs(c) for monomial, c in slack.terms.items() if monomial} - {1}, reverse=True):
            high, low = (slack - slack.offset).divide((), size)
            least, most = self.ranges.bounds(low + slack.offset)
            lanes = all(level(monomial) == ELEMENT for monomial in low.terms)
            if low and lanes and most - least < size and least // size == most // size:
                return high + int(least // size)
        return slack

    def _without_lane_quotient(self, slack: Poly) -> Poly:
        """`k + i // d < m` as `d * k + i < d * m`, where `i` is a tile."""
        tiles = [atom for atom in slack.atoms if level((atom,)) == ELEMENT]
        if len(tiles) == 1 and tiles[0] in self._divisions and not _is(tiles[0], "mod"):
            (top, bottom), linear = self._divisions[tiles[0]], slack.linear_in(tiles[0])
            if linear and abs(linear[0]) == 1 and bottom.constant:
                return self._recombined(
                    linear[1] * bottom + top if linear[0] > 0 else (linear[1] + 1) * bottom - top - 1
                )
        return slack


@lru_cache(maxsize=1 << 14)
def _at_corners(atom: Expr) -> tuple[int, ...]:
    """The first and last elements of a tile that is arithmetic on `Iota`s and constants; else nothing."""
    match atom:
        case Const(value):
            return int(value), int(value)
        case Iota(axis):
            return 0, atom.shape[axis] - 1
        case Binary("add" | "sub" | "mul" | "floordiv" | "mod" as op, left, right) if atom.dtype is INDEX:
            pairs = list(zip(_at_corners(left), _at_corners(right), strict=False))
            if op in ("add", "sub", "mul") or all(b > 0 for _, b in pairs):
                return tuple(INT_OPS[op](a, b) for a, b in pairs)
    return ()


def _choice_tested(op: str, poly: Poly) -> Expr | None:
    """`(16 if inside else 0) >= 2` as `inside`. `op` compares `poly` with 0."""
    match poly.atoms:
        case [Select(condition, Const(a), Const(b)) as atom] if linear := poly.linear_in(atom):
            first, second = (build.compare(op, linear[0] * int(x) + linear[1].offset, 0) for x in (a, b))
            return first if first == second else condition if first == build.TRUE else build.not_(condition)
    return None


def _is(expr: Expr, op: str) -> bool:
    return isinstance(expr, Binary) and expr.op == op


def _floor(top: float, bottom: float) -> float:
    if math.isinf(top):
        return top
    return -(top < 0) if math.isinf(bottom) else top // bottom
