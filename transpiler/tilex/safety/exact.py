"""Turns machine-integer arithmetic into `index` arithmetic wherever it cannot wrap.

Sums and products are right modulo 2**bits whatever happens on the way, so a value need fit its type only where it
is observed: compared, divided, widened or used as an address. Where that depends on the sizes, they are capped.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from tilex.ir import build, ops, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Body, Cast, Claim, Compare, Const, Expr, For, Load, Stmt, Unary
from tilex.ir.poly import Poly
from tilex.ir.types import I64, INDEX, U64, DType
from tilex.safety.addends import addends, addresses, is_machine, steering, with_addends, wrapping_as_addresses_do
from tilex.safety.caps import Unproved, capped, caps_wanted, size_caps, span_caps
from tilex.safety.extremes import SIZE_CAP, passing
from tilex.safety.paths import is_fork, where
from tilex.safety.shares import Share, share_of

_CAP_TURNS = 5


def make_exact(kernel: Kernel) -> Kernel:
    """The same kernel, for all sizes within its new caps. An address that may still wrap gets a `Claim`."""
    kernel = capped(kernel, size_caps(kernel))
    best = _Converter(kernel)
    # A cap that makes one value exact brings to light those that are computed from it, so each kind has several turns.
    tried: set[tuple[Expr, ...]] = {kernel.caps}
    for of_spans in (True, False) * _CAP_TURNS:
        if not best.unproved:
            break
        caps = span_caps(best.kernel, best.facts) if of_spans else caps_wanted(best.unproved, best.facts)
        if (narrower := capped(best.kernel, caps)).caps not in tried:
            tried.add(narrower.caps)
            other = _Converter(narrower)
            best = other if best.unproved - other.unproved else best
    return replace(best.kernel, body=best.body)


def idealised(kernel: Kernel) -> Kernel:
    """The kernel as if no wide integer ever wrapped. It serves for guessing launch facts, and proves nothing."""
    return replace(kernel, body=_Converter(kernel, trusting=True).body)


def with_unwrapped_addresses(kernel: Kernel, is_chosen: Callable[[walk.MemoryOp], bool]) -> Kernel:
    """Another kernel, in which no wide integer wraps on its way to the index or mask of a chosen access."""
    converter = _Converter(kernel, trusting=True)

    def unwrapped(op: Stmt) -> list[Stmt]:
        if not (isinstance(op, walk.MemoryOp) and is_chosen(op)):
            return [op]
        return converter.with_plain_address(replace(op, access=walk.map_access(op.access, converter.finished)))

    return replace(kernel, body=walk.map_statements(kernel.body, unwrapped))


class _Converter:
    def __init__(self, kernel: Kernel, trusting: bool = False) -> None:
        self.kernel, self.trusting = kernel, trusting
        self.facts = Facts(replace(kernel, body=()))
        written = walk.written_buffers(kernel.body)
        self.inputs = {name: buffer for name, buffer in kernel.buffers.items() if name not in written}
        self.addressing = set(walk.postorder(addresses(kernel.body)))
        #: The sizes that addresses, masks, ranges and claims depend on. No other argument is ever capped.
        self.steering = set(walk.symbols([*steering(kernel.body), *walk.launch_expressions(kernel)]))
        self._unproved: set[Unproved] = set()
        #: Those of values that are only widened, until an address turns out to need no more of them.
        self._unproved_casts: dict[Expr, set[Unproved]] = {}
        #: For a machine integer, an `index` value that it equals modulo 2**bits.
        self.congruent: dict[Expr, Expr] = {}
        self.rewrite = walk.Rewriter(self.node)
        #: The comparisons that hold in the current branch, and how often a value fitted only because of them.
        self.guards: list[Expr] = []
        self.guarded = 0
        self._under: dict[Expr, Facts] = {}
        self._learnt: list[Stmt] = []
        self.body = self.block(kernel.body)

    @property
    def unproved(self) -> set[Unproved]:
        return self._unproved.union(*self._unproved_casts.values())

    def block(self, body: Body) -> Body:
        return tuple(new for stmt in body for new in self.statement(stmt))

    def statement(self, stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, For):
            start, stop, step = map(self.finished, (stmt.start, stmt.stop, stmt.step))
            loop = For(stmt.counter, start, stop, step, ())
            if not self.trusting and (share := share_of(loop, self.kernel.grid or (), self.facts)):
                loop = self.over_items(loop, share)
            elif not self.trusting:
                loop = self.by_trips(loop)
            stmt = replace(stmt, counter=loop.counter, start=loop.start, stop=loop.stop, step=loop.step)
            self.facts.learn((loop,))
            self._under.clear()
        if isinstance(stmt, ops.If):
            test = self.finished(stmt.condition)
            is_top = not self.trusting and any(stmt is top for top in self.kernel.body)
            side = self.path if is_top and is_fork(stmt, test, self.kernel) else self.branch
            stmt = replace(stmt, then=side(stmt.then, test), otherwise=side(stmt.otherwise, build.not_(test)))
        else:
            stmt = walk.map_bodies(stmt, self.block)
        stmt = walk.map_inputs(stmt, self.finished)
        if isinstance(stmt, Claim) and build.constant_of(stmt.condition):
            return []
        if isinstance(stmt, Claim) and stmt.kind == "overflow":
            self.note_claim(stmt.condition)
        if isinstance(stmt, Load) and stmt.access.buffer in self.inputs and self.inputs[stmt.access.buffer].values:
            self.facts.learn((stmt,), self.inputs)
            self._learnt.append(stmt)
            self._under.clear()
        return self.with_plain_address(stmt) if isinstance(stmt, walk.MemoryOp) else [stmt]

    def over_items(self, loop: For, share: Share) -> For:
        """The same trips, counted by item, with a stop that shows them to be below the total."""
        item = loop.counter if share.shift == build.ZERO else build.var_like(loop.counter)
        self.rewrite.done[loop.counter] = build.sub(item, share.shift)
        start, stop = build.add(loop.start, share.shift), build.minimum(build.add(loop.stop, share.shift), share.total)
        return For(item, self.facts.simplify(start), self.facts.simplify(stop), loop.step, ())

    def by_trips(self, loop: For) -> For:
        """Counted from 0 in ones, if its step is a size that goes into its range evenly: that may index an axis."""
        step, length = self.facts.poly(loop.step), self.facts.poly(build.sub(loop.stop, loop.start))
        if step.constant is not None or len(step.terms) != 1 or not self.facts.ranges.nonnegative(step - 1):
            return loop
        trips, rest = length.divide(*next(iter(step.terms.items())))
        if rest:
            return loop
        trip = build.var_like(loop.counter)
        self.rewrite.done[loop.counter] = build.add(loop.start, build.mul(trip, loop.step))
        return For(trip, build.ZERO, self.facts.expr(trips), build.ONE, ())

    def branch(self, body: Body, test: Expr) -> Body:
        """In `if (i < n)`, an unsigned `n - i` is exact. What rests on that is forgotten afterwards."""
        guards, guarded, done, congruent = self.guards, self.guarded, dict(self.rewrite.done), dict(self.congruent)
        self.guards = [*guards, *(p for p in build.conjuncts(test) if isinstance(p, Compare) and p.left.dtype is INDEX)]
        body = self.block(body)
        if self.guarded > guarded:
            self.rewrite.done, self.congruent = done, congruent
        self.guards = guards
        return body

    def path(self, body: Body, test: Expr) -> Body:
        """One side of a fork, with its test as a clause. What rests on that is forgotten afterwards."""
        facts, done, congruent = self.facts, self.rewrite.done, self.congruent
        self.facts = Facts(replace(where(self.kernel, test), body=()))
        self.facts.learn(tuple(self._learnt), self.inputs)
        self.rewrite.done, self.congruent, self._under = {}, {}, {}
        body = self.block(body)
        self.facts, self.rewrite.done, self.congruent, self._under = facts, done, congruent, {}
        return body

    def in_branch(self, value: Expr) -> Facts:
        """The facts under the guards, which work out afresh the range of each minimum or choice in `value`."""
        facts = self.facts.assuming(build.all_of(self.guards))
        for node in walk.postorder([self.facts.simplify(value)]):
            if isinstance(node, ops.Select) or (isinstance(node, Binary) and node.op in ("min", "max")):
                facts.ranges.definitions.pop(node, None)
        return facts

    def finished(self, expr: Expr) -> Expr:
        return self.facts.simplify(self.as_machine(self.rewrite(expr)))

    def note_claim(self, condition: Expr) -> None:
        for test in walk.postorder([condition]):
            if isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne"):
                slack = self.facts.slack(test)
                match slack.atoms:
                    case [Binary("cdiv" | "floordiv", top, Const(int(size))) as part] if slack.terms.get((part,)) == -1:
                        slack = -self.facts.poly(top) + slack.offset * size
                if slack.offset >= SIZE_CAP:
                    self._unproved.add(Unproved(-slack + slack.offset, slack.offset))

    def with_plain_address(self, op: walk.MemoryOp) -> list[Stmt]:
        """Only the elements that the mask lets through need an address that fits; claim that they have one."""
        plain = self.plain_addends(op.access.index, through_division=True)
        modular = wrapping_as_addresses_do(op.access, self.kernel.buffers[op.access.buffer].dtype.size)
        plain |= {cast: self.opened(cast.value) for cast in modular if cast not in plain}
        if not plain:
            return [op]
        index = tuple(self.facts.simplify(with_addends(item, plain, through_division=True)) for item in op.access.index)
        before, op = op.access.index, replace(op, access=replace(op.access, index=index))
        claims: list[Stmt] = []
        for widened, value in plain.items():
            dtype = widened.operands[0].dtype
            unproved = self._unproved_casts.pop(widened, set())
            if widened in modular:  # a cap on the span is still welcome: it keeps outputs' offsets narrow
                self._unproved |= {replace(item, is_needed=False) for item in unproved}
                continue
            fits = self.left_to_claim(op.access, value, dtype)
            if fits != build.TRUE and not self.holds_under(op.access.mask, fits):
                message = f"the offset into {op.access.buffer} must fit {dtype}"
                claims.append(Claim(build.implies(op.access.mask, fits), "overflow", message, loc=op.loc))
                self._unproved |= unproved
        # The parts of a 64-bit sum may be narrower sums.
        return [*(self.with_plain_address(op) if modular and index != before else [op]), *claims]

    def plain_addends(self, sums: tuple[Expr, ...], through_division: bool) -> dict[Expr, Expr]:
        """Each wide machine integer that `sums` are polynomials in, with a value congruent to it."""
        wide = (cast for cast in addends(sums, through_division) if cast.value.dtype.bits >= 32)
        # Simplifying pushes a reshape into the arithmetic under it, which then has to be read again.
        values = {cast: cast.value if cast.value in self.congruent else self.rewrite(cast.value) for cast in wide}
        return {cast: self.congruent[value] for cast, value in values.items() if value in self.congruent}

    def opened(self, expr: Expr) -> Expr:
        """An `index` value congruent to a machine integer, as a polynomial in the parts that have no such value."""
        if (known := self.loose(expr)) is not None:
            return known
        match expr:
            case Binary("add" | "sub" | "mul" as op, left, right):
                return build.binary(op, self.opened(left), self.opened(right))
            case Cast(inner) if is_machine(inner):
                return self.opened(inner) if inner.dtype.bits >= expr.dtype.bits else build.cast(inner, INDEX)
        return build.cast(build.cast(expr, I64) if expr.dtype is U64 else expr, INDEX)

    def left_to_claim(self, access: ops.Access, value: Expr, dtype: DType) -> Expr:
        """What must yet be shown for a part of an offset to fit. The offset's own bounds are checked in any case."""
        low, high = _limits(dtype)
        poly, nonnegative = self.facts.poly(value), self.facts.ranges.nonnegative
        tests = {"low": build.ge(value, low), "high": build.le(value, high)}
        buffer = self.kernel.buffers[access.buffer]
        if access.flat and buffer.shape is not None:
            offset, span = self.facts.poly(access.index[0]), self.facts.poly(buffer.span)
            for unit in dict.fromkeys((1, buffer.dtype.size)):
                others = offset * unit - poly
                if self.facts.ranges.bounds(others)[1] <= -low:
                    tests.pop("low", None)
                if nonnegative(span * -unit + high + 1) and nonnegative(others + unit - 1):
                    tests.pop("high", None)
                    break
        fits = self.facts.simplify(build.all_of(tests.values()))
        return build.TRUE if self.trusting else fits

    def holds_under(self, mask: Expr, test: Expr) -> bool:
        if mask not in self._under:
            self._under[mask] = self.facts.assuming(mask)
        return self._under[mask].proves(test)

    def loose(self, expr: Expr) -> Expr | None:
        """An `index` value congruent to a machine integer."""
        if isinstance(expr, Const):
            return build.const(
                DType(f"i{expr.dtype.bits}").wrap(int(expr.value)) if expr.dtype.bits >= 32 else expr.value
            )
        return self.congruent.get(expr)

    def exact(self, expr: Expr) -> Expr | None:
        """An `index` value equal to a machine integer."""
        if isinstance(expr, Const):
            return build.const(expr.value) if expr.value <= I64.limits[1] else None
        value = self.loose(expr)
        if value is None or (self.trusting and expr.dtype.bits >= 32):
            return value
        low, high = _limits(expr.dtype)
        poly = self.facts.poly(value)
        unproved = [Unproved(part, high) for part in passing(poly, high, self.facts)]
        if low:
            unproved += [Unproved(part, -low) for part in passing(-poly, -low, self.facts)]
        if not unproved and (low or not passing(-poly, 0, self.facts)):
            return value
        if self.guards and not value.shape and self.in_branch(value).within(value, low, high):
            self.guarded += 1
            return value
        if expr.dtype.bits >= 32 and self.steering.issuperset(walk.symbols(poly.atoms)):
            self._unproved.update(unproved)
        return None

    def as_machine(self, expr: Expr) -> Expr:
        """A machine integer that is used as one, as a cast of its exact value if it has one."""
        if (
            expr not in self.congruent
            or not expr.operands
            or self.facts.bounds(self.congruent[expr]) == (-math.inf, math.inf)
        ):
            return expr
        if not self.facts.within(self.congruent[expr], *_limits(expr.dtype)):
            return expr
        return build.inherit(build.cast(self.congruent[expr], expr.dtype), expr)

    def node(self, expr: Expr) -> Expr:
        if isinstance(expr, ops.GridSize) and self.kernel.grid is not None:
            return (*self.kernel.grid, build.ONE, build.ONE)[expr.axis]
        if is_machine(expr):
            if (value := self.congruent_value(expr)) is not None:
                self.congruent[expr] = build.inherit(value, expr) if value.operands else build.named(value, expr.name)
                return expr
        elif isinstance(expr, Cast | Compare) and is_machine(expr.operands[0]):
            others, self._unproved = self._unproved, set()
            values = self.all_exact(expr.operands)
            if expr.dtype is INDEX:
                self._unproved_casts[expr] = self._unproved
            self._unproved = others if expr.dtype is INDEX else others | self._unproved
            if values is not None:
                return build.rebuild(expr, values)
            if expr.dtype is INDEX:
                return expr
        elif isinstance(expr, Binary) and expr.op == "mod" and expr.dtype is INDEX and _keeps_low_bits(expr.right):
            wide = (cast for cast in addends((expr.left,), through_division=False) if cast.value.dtype.bits == 64)
            plain: dict[Expr, Expr] = {cast: self.opened(cast.value) for cast in wide}
            plain |= self.plain_addends((expr.left,), through_division=False)
            return build.rebuild(expr, [with_addends(expr.left, plain, through_division=False), expr.right])
        return build.rebuild(expr, [self.as_machine(operand) for operand in expr.operands])

    def all_exact(self, operands: tuple[Expr, ...]) -> list[Expr] | None:
        if any(self.loose(operand) is None for operand in operands):
            return None
        values = [self.exact(operand) for operand in operands]
        return None if any(value is None for value in values) else [value for value in values if value is not None]

    def congruent_value(self, expr: Expr) -> Expr | None:
        loose = [self.loose(operand) if is_machine(operand) else operand for operand in expr.operands]
        known = [value for value in loose if value is not None]
        if len(known) == len(loose) and loose:
            match expr:
                case Cast(inner) if inner.dtype is INDEX or (
                    inner.dtype.is_int and inner.dtype.bits >= expr.dtype.bits
                ):
                    return known[0]
                case Cast(inner) if inner.dtype.is_int:
                    return self.exact(inner) or build.cast(inner, INDEX)
                case Cast(Compare(_, left) as test) if left.dtype is INDEX and not test.shape:
                    return build.select(test, build.ONE, build.ZERO)
                case Binary("sub", _, Binary("mul")):
                    return self.as_remainder(build.sub(*known))
                case Binary("add" | "sub" | "mul" as op) | Binary("shl" as op, _, Const()):
                    return build.binary(op, *known)
                case Binary("and", _, Const()) | Binary("and", Const()) | Unary("neg" | "not") | ops.Select():
                    return build.rebuild(expr, known)
                case Binary("rem", _, divisor) if not expr.dtype.is_signed and _keeps_low_bits(divisor):
                    return build.mod(*known)
                case ops.Broadcast() | ops.Reshape() | ops.Transpose() | ops.Take():
                    return build.rebuild(expr, known)
                case Binary() | ops.Reduce("min" | "max") if values := self.all_exact(expr.operands):
                    shifts = isinstance(expr, Binary) and expr.op in ("shl", "shr")
                    if not shifts or self.facts.within(values[1], 0, min(expr.dtype.bits, 32) - 1):
                        return build.rebuild(expr, values)
        is_data = isinstance(expr, ops.Var | ops.Reduce | ops.Scan) and any(
            isinstance(leaf, ops.Var) and leaf in self.addressing for leaf in walk.leaves(expr)
        )
        if not (is_data or (expr in self.addressing and isinstance(expr, ops.Reduce | ops.Scan))):
            return None
        value = build.cast(expr, INDEX)
        return value if self.trusting or self.facts.within(value, *_limits(expr.dtype)) else None

    def as_remainder(self, difference: Expr) -> Expr:
        """`i - i // n * n` as `i % n`, where `n` is a size."""
        poly = self.facts.poly
        for atom in poly(difference).atoms:
            is_quotient = isinstance(atom, Binary) and atom.op == "floordiv" and not isinstance(atom.right, Const)
            if is_quotient and poly(difference) == poly(atom.operands[0]) - poly(atom.operands[1]) * Poly.of(atom):
                return build.mod(*atom.operands)
        return difference


def _limits(dtype: DType) -> tuple[int, int]:
    """The values of a machine type that an `index` can stand for: outputs hold one in 64 signed bits."""
    low, high = dtype.limits
    return low, I64.limits[1] if dtype is U64 else high


def _keeps_low_bits(divisor: Expr) -> bool:
    """Whether a remainder by this is the same however a 32-bit or wider value has wrapped."""
    number = build.int_of(divisor) or 0
    return number > 0 and (1 << 30) % number == 0
