"""No undefined value reaches a global store, an address or a branch.

Each tile gets a shadow: a pointwise condition under which its elements are defined. Running values and scratch
are first taken to be well defined; each such hope is then checked, and weakened until all hold together.
"""

from collections.abc import Iterator

from tilex.ir import arith, build, ops, walk
from tilex.ir.elements import ShallowIndexer, iotas
from tilex.ir.kernel import Space
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, INDEX
from tilex.safety.coverage import Coverage
from tilex.safety.lanes import Canonical
from tilex.safety.periods import never_in_a_period
from tilex.safety.prover import Prover, Suspect
from tilex.safety.sites import Frames, Site
from tilex.safety.touches import Touch, in_range

#: Where a value is used, what for, and the elements that count.
_Use = tuple[Site, str, Expr, Expr]


def check_definedness(prover: Prover, touches: list[Touch]) -> Iterator[Suspect]:
    data: list[_Use] = []
    control: list[_Use] = []
    for site in prover.program.sites:
        match stmt := site.stmt:
            case ops.Load() | ops.Store() | ops.Atomic():
                access = stmt.access
                control.append((site, f"the mask of an access to {access.buffer}", access.mask, build.TRUE))
                control += [(site, f"an address in {access.buffer}", index, access.mask) for index in access.index]
                is_global = prover.kernel.buffers[access.buffer].space is Space.GLOBAL
                if isinstance(stmt, ops.Atomic) or (is_global and isinstance(stmt, ops.Store)):
                    data.append((site, f"the store to {access.buffer}", stmt.value, access.mask))
            case ops.For(_, start, stop, step):
                control += [(site, "a loop's range", end, build.TRUE) for end in (start, stop, step)]
            case ops.If(condition) | ops.While(condition) | ops.Barrier(condition):
                control.append((site, "a branch", condition, build.TRUE))
    for uses, traps_arithmetic in ((control, True), (data, False)):
        yield from _Shadows(prover, touches, traps_arithmetic).check(uses)


def _bare(expr: Expr) -> Expr:
    return expr.value if isinstance(expr, ops.Broadcast) else expr


def _both(*conditions: Expr) -> Expr:
    return build.all_of(dict.fromkeys(part for condition in conditions for part in build.conjuncts(condition)))


def _beyond(condition: Expr, known: Expr) -> Expr:
    """What `condition` asks for that `known` does not say outright."""
    said = set(build.conjuncts(known))
    return build.all_of(part for part in build.conjuncts(condition) if part not in said)


class _Shadows:
    """With `traps_arithmetic`, division by zero and a shift out of range are undefined too."""

    def __init__(self, prover: Prover, touches: list[Touch], traps_arithmetic: bool) -> None:
        self._prover, self._program = prover, prover.program
        self._traps_arithmetic = traps_arithmetic
        self._touches = {touch.site: touch for touch in touches}
        self._indexer = ShallowIndexer()
        self._canonical = Canonical(prover.lanes)
        self._coverage = Coverage(prover, touches)
        #: The shadow that each running value is hoped to keep, where that is not `true`.
        self._hoped: dict[Expr, Expr] = {}
        #: For each running value that does not start as hoped, whether it may yet be so after the first trip.
        self._late: dict[Expr, bool] = {}
        #: The masks of the stores that each such value reaches, to try as its hope.
        self._wanted: dict[Expr, list[Expr]] = {}
        self._uses: list[_Use] = []
        self._weakenings: dict[Expr, int] = {}
        #: The stores to scratch that may write undefined values.
        self._tainted: dict[Touch, None] = {}
        self._reset()

    def _reset(self) -> None:
        self._shadows: dict[Expr, Expr] = {}
        self._relied_on: list[ops.Carried | Touch] = []
        self._noted: set[int] = set()

    def check(self, uses: list[_Use]) -> Iterator[Suspect]:
        self._uses = uses
        while True:
            shadows = [self.of(value) for _, _, value, _ in uses]
            if all(self._confirm(hope) for hope in self._relied_on):  # the list grows as it is read
                break
            self._reset()
        for (site, role, _, mask), shadow in zip(uses, shadows, strict=True):
            if shadow == build.TRUE or self._holds_in_a_period(shadow, mask):
                continue
            if doubt := self._prover.doubt(site.frames, shadow, mask):
                fault = f"an undefined value reaches {role}"
                yield Suspect("uninit", site, fault, doubt)

    def _holds_in_a_period(self, shadow: Expr, mask: Expr) -> bool:
        facts = self._prover.facts
        return never_in_a_period([*build.conjuncts(facts.pointwise(mask)), build.not_(shadow)], facts)

    def _rely_on(self, hope: ops.Carried | Touch) -> None:
        if id(hope) not in self._noted:
            self._noted.add(id(hope))
            self._relied_on.append(hope)

    def _holds(self, frames: Frames, shadow: Expr, given: Expr) -> bool:
        return shadow == build.TRUE or self._prover.doubt(frames, shadow, given) is None

    def _confirm(self, hope: ops.Carried | Touch) -> bool:
        """Whether a hope holds. If not, it is weakened."""
        if isinstance(hope, Touch):
            assert isinstance(hope.stmt, ops.Store | ops.Atomic)
            if hope in self._tainted or self._holds(hope.site.frames, self.of(hope.stmt.value), hope.access.mask):
                return True
            self._tainted[hope] = None
            return False
        site = self._program.definitions[hope.var]
        hoped = self._hoped.get(hope.var, build.TRUE)
        ends = ((site.frames, hope.init), ((*site.frames, *self._program.inside[site]), hope.next))
        for frames, value in ends[self._late.get(hope.var, False) :]:
            if not self._holds(frames, self.of(value), hoped):
                if isinstance(site.stmt, ops.For) and self._late.get(hope.var, frames is site.frames):
                    self._hope_later(hope, site)
                    return False
                count = self._weakenings[hope.var] = self._weakenings.get(hope.var, 0) + 1
                weaker = _both(hoped, self._steady_part(self.of(value), walk.defined_in([site.stmt])))
                self._hoped[hope.var] = weaker if weaker != hoped and count < 8 else build.FALSE
                return False
        return True

    def _hope_later(self, hope: ops.Carried, site: Site) -> None:
        """Hope for every element after the first trip, then for those that are stored, then give that up."""
        if hope.var not in self._wanted:
            local = walk.defined_in([site.stmt])
            masks = (
                m
                for _, _, value, m in self._uses
                if value.shape == hope.var.shape and hope.result in walk.leaves(value)
            )
            steady = (self._pointwise(mask) for mask in masks if mask.shape and not walk.depends_on(mask, local))
            self._wanted[hope.var] = [self._hoped.get(hope.var, build.TRUE), *dict.fromkeys(steady)]
        wanted = self._wanted[hope.var]
        self._late[hope.var] = bool(wanted)
        self._hoped[hope.var] = wanted.pop(0) if wanted else build.TRUE

    def _steady_part(self, shadow: Expr, local: set[Expr]) -> Expr:
        """A guess at what a shadow asks for on every trip of the loop that defines `local`."""
        parts = []
        for part in build.conjuncts(shadow):
            if not walk.depends_on(part, local):
                parts.append(part)
            elif isinstance(part, ops.Select):
                parts += [self._steady_part(side, local) for side in (part.if_true, part.if_false)]
            elif isinstance(part, ops.Reduce) and part.op == "and":
                parts.append(self._along(self._steady_part(part.value, local), part.axis, keep=False))
            elif isinstance(part, ops.Reshape | ops.Transpose | ops.Take):
                moved = self._moved(part, self._steady_part(part.value, local))
                parts += [] if walk.depends_on(moved, local) else [moved]
        return _both(*parts)

    def of(self, root: Expr) -> Expr:
        shadows = self._shadows
        pending = [root]
        while pending:
            expr = pending[-1]
            if expr not in shadows:
                if missing := [source for source in self._sources(expr) if source not in shadows]:
                    pending += missing
                    continue
                shadows[expr] = _bare(self._shadow(expr, [shadows[source] for source in self._sources(expr)]))
            pending.pop()
        return shadows[root]

    def _sources(self, expr: Expr) -> tuple[Expr, ...]:
        site = self._program.definitions.get(expr) if isinstance(expr, ops.Var) else None
        match site and site.stmt:
            case ops.Load(_, access, fill):
                return () if access.mask == build.TRUE else (fill,)
            case ops.If(_, _, _, merges):
                return next((merge.if_true, merge.if_false) for merge in merges if merge.result == expr)
            case ops.For() | ops.While() if (item := self._program.carried(expr)) and item.result == expr:
                return item.var, item.init, item.next
            case ops.For() if self._late.get(expr) and (item := self._program.carried(expr)):
                return (item.init,)
        return expr.operands

    def _pointwise(self, expr: Expr) -> Expr:
        return _bare(self._canonical.rewrite(self._indexer.at(expr, iotas(expr.shape))))

    def _chosen(self, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
        if if_true == if_false:
            return if_true
        condition = self._pointwise(condition)
        common = build.all_of(part for part in build.conjuncts(if_true) if part in build.conjuncts(if_false))
        if_true, if_false = _beyond(if_true, _both(common, condition)), _beyond(if_false, common)
        if if_true != build.TRUE and self._prover.plainly_holds((), if_true, condition):
            if_true = build.TRUE
        if if_false != build.TRUE and self._prover.plainly_holds((), if_false, build.not_(condition)):
            if_false = build.TRUE
        return _both(common, build.select(condition, if_true, if_false))

    def _shadow(self, expr: Expr, sources: list[Expr]) -> Expr:
        match expr:
            case ops.Undef():
                return build.FALSE
            case ops.Var() if expr in self._program.definitions:
                return self._variable(expr, sources)
            case ops.Take(value, coords):
                picks = [self._pointwise(coord) for coord in coords]
                inside = _both(*map(in_range, picks, map(build.const, value.shape)))
                inside = build.TRUE if self._prover.plainly_holds((), inside) else inside
                return _both(*sources[1:], inside, self._moved(expr, sources[0]))
            case ops.Binary(op, _, right) if self._traps_arithmetic and expr.dtype.is_int:
                sources = [*sources, self._valid_operand(op, right)]
        if all(source == build.TRUE for source in sources):
            return build.TRUE
        match expr:
            case ops.Select(condition):
                return _both(sources[0], self._chosen(condition, *sources[1:]))
            case ops.Binary("and" | "or" as op, left, right) if expr.dtype is BOOL:
                decides = [build.not_(side) if op == "and" else side for side in (left, right)]
                either = [self._chosen(decides[k], build.TRUE, sources[1 - k]) for k in (0, 1)]
                return build.or_(_both(sources[0], either[0]), _both(sources[1], either[1]))
            case ops.Reshape() | ops.Transpose():
                return self._moved(expr, sources[0])
            case ops.Reduce(_, _, axis):
                return self._along(sources[0], axis, keep=False)
            case ops.Scan(_, value, axis):
                return self._pointwise(build.scan("and", build.broadcast(sources[0], value.shape), axis))
            case ops.Dot():
                rank = len(expr.shape)
                return _both(self._along(sources[0], rank - 1), self._along(sources[1], rank - 2))
        return _both(*sources)

    def _valid_operand(self, op: str, right: Expr) -> Expr:
        if op not in (*arith.DIVISIONS, "shl", "shr"):
            return build.TRUE
        amount = self._pointwise(build.cast(right, INDEX))
        valid = build.ne(amount, 0) if op in arith.DIVISIONS else in_range(amount, build.const(right.dtype.bits))
        return build.TRUE if self._prover.plainly_holds((), valid) else valid

    def _moved(self, expr: ops.Reshape | ops.Transpose | ops.Take, shadow: Expr) -> Expr:
        if not shadow.shape:
            return shadow
        moved = build.rebuild(expr, [build.broadcast(shadow, expr.value.shape), *expr.operands[1:]])
        if isinstance(expr, ops.Reshape):  # its digits cancel, and leave out the axes that a reduction may take
            return _bare(self._prover.facts.simplify(self._pointwise(moved)))
        return self._pointwise(moved)

    def _along(self, shadow: Expr, axis: int, keep: bool = True) -> Expr:
        """Where all the elements along an axis are defined."""
        parts = []
        for part in build.conjuncts(shadow):
            if part.shape:
                part = build.reduce("and", part, axis)
                part = self._pointwise(build.expand_dims(part, axis) if keep else part)
            parts.append(part)
        return _both(*parts)

    def _variable(self, var: ops.Var, sources: list[Expr]) -> Expr:
        site = self._program.definitions[var]
        match stmt := site.stmt:
            case ops.Load() | ops.Atomic():
                written: Expr = build.TRUE
                if (touch := self._touches[site]).buffer.space is Space.SCRATCH:
                    written = self._written(touch)
                fill = build.FALSE if isinstance(stmt, ops.Atomic) else sources[0] if sources else build.TRUE
                return self._chosen(stmt.access.mask, written, fill)
            case ops.If(condition):
                return self._chosen(condition, *sources)
        item = self._program.carried(var)
        if item is None:
            return build.TRUE
        if var == item.var:
            self._rely_on(item)
            hoped = self._hoped.get(var, build.TRUE)
            if sources and isinstance(stmt, ops.For):
                return self._chosen(build.gt(stmt.counter, stmt.start), hoped, sources[0])
            return hoped
        always, first, last = sources
        if self._late.get(item.var) and isinstance(stmt, ops.For):
            last = self._hoped.get(item.var, build.TRUE) if walk.depends_on(last, walk.defined_in([stmt])) else last
            return self._chosen(build.lt(stmt.start, stmt.stop), last, first)
        if always == build.TRUE or not isinstance(stmt, ops.For) or walk.depends_on(last, walk.defined_in([stmt])):
            return always
        return self._chosen(build.lt(stmt.start, stmt.stop), last, first)

    def _written(self, load: Touch) -> Expr:
        stores = self._coverage.stores(load)
        for store in stores if stores and id(stores[-1]) not in self._noted else ():
            self._rely_on(store)
        return self._coverage.written(load, self._tainted, self.of)
