"""Every access of a kernel as polynomials, with the inequalities that guard it.

The survey is optimistic: no arithmetic wraps and no size is negative. That is what makes its answers guesses.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import (
    Binary,
    Body,
    Broadcast,
    Cast,
    Claim,
    Compare,
    Expr,
    For,
    If,
    Load,
    Reshape,
    Select,
    Take,
    Transpose,
    Unary,
    While,
)
from tilex.ir.poly import LAUNCH, Monomial, Poly, level
from tilex.ir.types import INDEX

QUOTIENTS, REMAINDERS = ("floordiv", "div"), ("mod", "rem")
#: Each is at least zero.
Guards = tuple[Poly, ...]
#: A test against a number this large turns away a marker, such as the type's greatest value. It gives no size.
_SENTINEL = 1 << 30


def is_op(expr: Expr, *ops: str) -> bool:
    return isinstance(expr, Binary) and expr.op in ops


def varies(atom: Expr) -> bool:
    return level((atom,)) > LAUNCH


def varying_atoms(poly: Poly) -> list[Expr]:
    return [atom for atom in poly.atoms if varies(atom)]


def coefficients(poly: Poly) -> dict[Monomial, Poly]:
    """`poly` by what varies within a launch: each such product, or `()` for none, and the sizes that multiply it."""
    found: dict[Monomial, Poly] = {}
    for monomial, c in poly.terms.items():
        moving = tuple(atom for atom in monomial if varies(atom))
        found[moving] = found.get(moving, Poly(0)) + Poly({monomial[len(moving) :]: c})
    return found


def divided(poly: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """`q` and `r` with `poly == q * divisor + r`, where `q` takes what plainly divides."""
    lead = max(divisor.terms, key=len)
    quotient = poly.divide(lead, divisor.terms[lead])[0]
    return quotient, poly - quotient * divisor


def exact_quotient(poly: Poly, divisor: Poly) -> Poly | None:
    quotient, rest = divided(poly, divisor)
    return None if rest else quotient


def tests_of(condition: Expr) -> Iterator[Expr]:
    """The conditions that all hold where `condition` does."""
    for part in build.conjuncts(condition):
        if isinstance(part, Unary) and isinstance(part.value, Binary) and part.value.op == "or":
            for operand in part.value.operands:
                yield from tests_of(build.not_(operand))
        else:
            yield part


@dataclass(frozen=True, eq=False)
class Site:
    """One load, store or atomic."""

    op: walk.MemoryOp
    buffer: Buffer
    indices: tuple[Poly, ...]
    guards: Guards
    #: Differences known not to be zero.
    exclusions: tuple[Poly, ...]

    @property
    def writes(self) -> bool:
        return not isinstance(self.op, Load)

    @property
    def is_global(self) -> bool:
        return self.buffer.space is Space.GLOBAL

    @property
    def overhang(self) -> int:
        """How many more of the buffer's elements a wider value covers."""
        return max(self.op.access.dtype.size // self.buffer.dtype.size - 1, 0)


class Survey:
    """Each loop's counter becomes `start + step * trip`, so that a loop's range is one more guard."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.sites: list[Site] = []
        self.claims: list[Claim] = []
        self._rewrite = walk.Rewriter()
        self._indices: dict[Expr, Expr] = {}
        self._guards: dict[Expr, tuple[Guards, Guards]] = {}
        statements = list(walk.statements(kernel.body))
        self._trips: dict[Expr, Expr] = {s.counter: build.var_like(s.counter) for s in statements if isinstance(s, For)}
        self._loaded: dict[Expr, Buffer] = {
            stmt.result: kernel.buffers[stmt.access.buffer] for stmt in statements if isinstance(stmt, Load)
        }
        self.nodes = list(walk.postorder(walk.all_inputs(kernel.body)))
        cuts = filter(_is_division, [*self.nodes, *walk.postorder(kernel.grid or ())])
        self.divisors = list(dict.fromkeys(_unguarded(cut.operands[1]) for cut in cuts))
        hopes = [
            build.ge(item, 0) for item in (*walk.symbols(self.nodes), *self._trips.values()) if item.dtype is INDEX
        ]
        hopes += [build.ge(symbol, 1) for symbol in walk.symbols(self.divisors) if symbol.dtype is INDEX]
        hopes += [build.ge(divisor, 1) for divisor in self.divisors if not divisor.shape]
        self.facts = Facts(kernel).assuming(build.all_of(hopes))
        self._dead: set[Site] = set()
        self._visit(kernel.body, ())
        reached = {site.buffer.name for site in self.sites if site not in self._dead}
        self.sites = [site for site in self.sites if site not in self._dead or site.buffer.name not in reached]

    def _visit(self, body: Body, context: tuple[Expr, ...]) -> None:
        for stmt in body:
            if isinstance(stmt, For):
                counter = build.add(stmt.start, build.mul(stmt.step, self._trips[stmt.counter]))
                self._rewrite.done[stmt.counter] = self._rewrite(counter)
                self._visit(stmt.body, (*context, build.lt(stmt.counter, stmt.stop)))
            elif isinstance(stmt, While):
                self._visit(stmt.body, (*context, stmt.condition))
            elif isinstance(stmt, If):
                self._visit(stmt.then, (*context, stmt.condition))
                self._visit(stmt.otherwise, (*context, build.not_(stmt.condition)))
            elif isinstance(stmt, Claim):
                self.claims.append(stmt)
            elif isinstance(stmt, walk.MemoryOp):
                self._add_site(stmt, context)

    def _add_site(self, op: walk.MemoryOp, context: tuple[Expr, ...]) -> None:
        known = [self.guards_of(condition) for condition in (op.access.mask, *reversed(context))]
        guards = tuple(dict.fromkeys(guard for found, _ in known for guard in found))
        exclusions = tuple(exclusion for _, found in known for exclusion in found)
        indices = tuple(map(self.poly, op.access.index))
        self.sites.append(Site(op, self.kernel.buffers[op.access.buffer], indices, guards, exclusions))
        never = self.facts.pointwise(self._rewrite(op.access.mask)) == build.FALSE
        if never or any((a + b).constant is not None and (a + b).offset < 0 for a, b in combinations(guards, 2)):
            self._dead.add(self.sites[-1])  # such as a tail's copy of a whole tile's last element

    def poly(self, expr: Expr) -> Poly:
        return self.facts.poly(self._rewrite(expr))

    def guards_of(self, condition: Expr) -> tuple[Guards, Guards]:
        """What `condition` says is at least zero, and what it says is not zero."""
        if condition not in self._guards:
            guards, exclusions = [], []
            for written in tests_of(self.facts.pointwise(self._rewrite(condition))):
                if isinstance(written, Compare) and written.left.dtype.is_int:
                    test = build.rebuild(written, [self._unwrapped(side) for side in written.operands])
                    if not isinstance(test, Compare):
                        continue
                    difference = self.facts.poly(test.left) - self.facts.poly(test.right)
                    if test.op == "ne":
                        exclusions.append(difference)
                    else:
                        guards += [difference, -difference] if test.op == "eq" else self._parts(self.facts.slack(test))
            telling = [guard for guard in guards if varying_atoms(guard) and guard.offset < _SENTINEL]
            self._guards[condition] = tuple(map(self._tight, telling)), tuple(exclusions)
        return self._guards[condition]

    def _unwrapped(self, value: Expr) -> Expr:
        """A machine integer as an `index`. An idealised kernel keeps those that only masks use."""
        done = self._indices
        for node in walk.postorder([value], done):
            if node.dtype is INDEX or not node.dtype.is_int:
                done[node] = node
            elif isinstance(node, Cast) and node.value.dtype.is_int:
                done[node] = done[node.value]
            elif is_op(node, "add", "sub", "mul", "min", "max", *QUOTIENTS, *REMAINDERS):
                done[node] = build.rebuild(node, [done[operand] for operand in node.operands])
            else:
                done[node] = build.cast(node, INDEX)
        return done[value]

    def _parts(self, guard: Poly, depth: int = 3) -> list[Poly]:
        """`i < min(a, b)` as `i < a` and `i < b`; and for a thread's own count, `i < x // 4` as `4 * i + 3 < x`."""
        for atom in guard.atoms if depth else ():
            linear = guard.linear_in(atom)
            is_count = linear and linear[0] == 1 and is_op(atom, "cdiv", *QUOTIENTS) and varies(atom)
            if linear and is_count and varying_atoms(linear[1]) and (size := build.int_of(atom.operands[1])):
                top = self.facts.poly(atom.operands[0]) + (size - 1 if is_op(atom, "cdiv") else 0)
                return self._parts(top + linear[1] * size, depth - 1)
            if linear and varies(atom) and is_op(atom, "min" if linear[0] > 0 else "max"):
                cases = [self.facts.poly(operand) * linear[0] + linear[1] for operand in atom.operands]
                return [part for case in cases for part in self._parts(case, depth - 1)]
        return [guard]

    def _tight(self, guard: Poly) -> Poly:
        """`4 * i < n` as `i < cdiv(n, 4)`."""
        moving, fixed = guard.partition(lambda monomial: level(monomial) > LAUNCH)
        step = content(moving)
        return guard if step == 1 else moving.divide((), step)[0] + self.quotient("floordiv", fixed, Poly(step))

    def quotient(self, op: str, top: Poly, bottom: Poly) -> Poly:
        whole, rest = divided(top, bottom)
        return whole + self.facts.poly(
            build.binary(op, self.facts.expr(rest), self.facts.expr(bottom)) if rest else build.ZERO
        )

    def nonnegative(self, poly: Poly) -> bool:
        return self.facts.ranges.nonnegative(poly)

    def is_loaded(self, leaf: Expr) -> bool:
        return leaf in self._loaded

    def source_of(self, atom: Expr) -> Buffer | None:
        """The global integer buffer that `atom` was loaded from, unchanged."""
        while isinstance(atom, Cast | Reshape | Transpose | Take):
            atom = atom.value
        buffer = self._loaded.get(atom)
        return (
            buffer
            if buffer and buffer.space is Space.GLOBAL and buffer.dtype is atom.dtype and atom.dtype.is_int
            else None
        )

    def sites_of(self, buffer: Buffer) -> list[Site]:
        return [site for site in self.sites if site.buffer.name == buffer.name]


def content(poly: Poly) -> int:
    """The greatest common divisor of the coefficients."""
    return math.gcd(*poly.terms.values())


def _unguarded(divisor: Expr) -> Expr:
    """A divisor without the choice that makes it 1 for idle threads."""
    while isinstance(divisor, Broadcast):
        divisor = divisor.value
    return divisor.if_true if isinstance(divisor, Select) and build.int_of(divisor.if_false) == 1 else divisor


def _is_division(expr: Expr) -> bool:
    return (
        expr.dtype is INDEX and is_op(expr, *QUOTIENTS, *REMAINDERS, "cdiv") and bool(walk.symbols(expr.operands[1:]))
    )
