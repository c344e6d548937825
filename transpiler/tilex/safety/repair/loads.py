"""A load past the end whose value goes nowhere, and a masked load with no fill."""

from collections.abc import Mapping
from dataclasses import replace

from tilex.ir import arith, build, ops, walk
from tilex.ir.kernel import Kernel, Model
from tilex.ir.ops import Expr, Load, Stmt
from tilex.safety.bounds import has_no_fill, missing_mask
from tilex.safety.prover import Prover
from tilex.safety.repair.change import Change
from tilex.safety.touches import all_touches
from tilex.safety.verdict import Finding, Repair


class LoadRepairs:
    """The lanes that a new mask turns off are left undefined, so that the checker shows that they are never used."""

    def __init__(self) -> None:
        #: Each load that has a new mask, as the source wrote it, by its result.
        self._written: dict[Expr, Load] = {}

    def masked(self, kernel: Kernel, fault: Finding) -> Change | None:
        stray = fault.stmts[0]
        if not isinstance(stray, Load) or stray.result in self._written:
            return None
        name, prover = stray.access.buffer, Prover(kernel)
        touches = [touch for touch in all_touches(prover) if touch.buffer.name == name]
        loads = [(load, touch) for touch in touches if isinstance(load := touch.stmt, Load)]
        masks = {load.result: missing_mask(prover, touch) for load, touch in loads if load.loc == stray.loc}
        # Other lines that lack the same tests, as the fields of one record do, are mended in the same round.
        lacking = {test for mask in masks.values() for test in build.conjuncts(mask)}
        places = {stray.loc: None}
        for load, touch in loads:
            if load.loc != stray.loc and load.result not in self._written:
                mask = missing_mask(prover, touch)
                if mask != build.TRUE and lacking.issuperset(build.conjuncts(mask)):
                    masks[load.result], places[load.loc] = mask, None

        def guarded(load: Stmt) -> list[Stmt]:
            if not isinstance(load, Load) or masks.get(load.result, build.TRUE) == build.TRUE:
                return [load]
            self._written[load.result], access = load, load.access
            mask = build.spread(build.and_(access.mask, masks[load.result]), access.shape)
            fill = build.spread(build.select(access.mask, build.undef(access.dtype), load.fill), access.shape)
            return [replace(load, access=replace(access, mask=mask), fill=fill)]

        message = f"masked this load where it leaves {name}; what it read there reaches no store, address or branch"
        body = walk.map_statements(kernel.body, guarded)
        return Change(replace(kernel, body=body), tuple(Repair("bounds", place, message, name) for place in places))

    def settled(self, kernel: Kernel) -> Change | None:
        """Once proved unused, the lanes that were turned off may as well have the load's own fill."""
        fills = {result: load.fill for result, load in self._written.items() if not has_no_fill(load)}

        def refilled(stmt: Stmt) -> list[Stmt]:
            return [replace(stmt, fill=fills.get(stmt.result, stmt.fill)) if isinstance(stmt, Load) else stmt]

        return Change(replace(kernel, body=walk.map_statements(kernel.body, refilled)), ()) if fills else None

    def filled(self, kernel: Kernel, _fault: Finding) -> Change | None:
        """The lanes that a load masks off take no part in the reductions, products and running sums that they reach."""
        if kernel.model not in (Model.PROGRAM, Model.SEQUENTIAL):
            return None
        loads = [self._written.get(op.result, op) for op in walk.memory_ops(kernel.body) if isinstance(op, Load)]
        unfilled: dict[Expr, Load] = {op.result: op for op in loads if op.access.mask != build.TRUE and has_no_fill(op)}
        loops = [stmt for stmt in walk.statements(kernel.body) if isinstance(stmt, ops.For | ops.While)]
        neutraliser = _Neutraliser(unfilled, {item.var for loop in loops for item in loop.carried})
        body = walk.map_expressions(kernel.body, walk.Rewriter(neutraliser.node))
        text = "the lanes that this load from {} masks off have no fill; they now take no part in any reduction"
        repairs = [Repair("uninit", op.loc, text.format(op.access.buffer)) for op in neutraliser.mended]
        return Change(replace(kernel, body=body), tuple(repairs)) if repairs else None


class _Neutraliser:
    """Follows the masks of `loads` through a kernel's values, and puts the identity where lanes are combined."""

    def __init__(self, loads: Mapping[Expr, Load], running: set[Expr]) -> None:
        self._loads, self._running = loads, running
        #: For a value with holes, where it has none.
        self._valid: dict[Expr, Expr] = {result: load.access.mask for result, load in loads.items()}
        self.mended: dict[Load, None] = {}

    def node(self, expr: Expr) -> Expr:
        if not any(operand in self._valid for operand in expr.operands):
            return expr
        match expr:
            case ops.Reduce(op, value) | ops.Scan(op, value):
                return build.rebuild(expr, [self._neutral(value, op.removeprefix("arg"))])
            case ops.Dot():
                return build.rebuild(expr, [self._neutral(operand, "add") for operand in expr.operands])
            case ops.Binary(op, left, right) if op in ops.ASSOCIATIVE and {left, right} & self._running:
                if self._is_accumulated(expr):
                    return build.rebuild(expr, [self._neutral(operand, op) for operand in expr.operands])
        if (valid := self._followed(expr)) != build.TRUE:
            self._valid[expr] = valid
        return expr

    def _is_accumulated(self, expr: ops.Binary) -> bool:
        return any(operand in self._running and operand.shape == expr.shape for operand in expr.operands)

    def _followed(self, expr: Expr) -> Expr:
        masks = [self._valid.get(operand, build.TRUE) for operand in expr.operands]
        if isinstance(expr, ops.Select):
            chosen = set(build.conjuncts(expr.condition))
            if_true = build.all_of(part for part in build.conjuncts(masks[1]) if part not in chosen)
            return build.and_(masks[0], build.select(expr.condition, if_true, masks[2]))
        if isinstance(expr, ops.Reshape | ops.Transpose | ops.Take):
            return build.rebuild(expr, [build.broadcast(masks[0], expr.value.shape), *expr.operands[1:]])
        return build.all_of(masks)

    def _neutral(self, value: Expr, op: str) -> Expr:
        if value not in self._valid:
            return value
        holed = walk.postorder([value], _Outside(self._valid))
        self.mended |= {self._loads[node]: None for node in holed if node in self._loads}
        return build.select(self._valid[value], value, build.const(arith.identity(op, value.dtype), value.dtype))


class _Outside:
    """Holds whatever a mapping does not."""

    def __init__(self, inside: Mapping[Expr, Expr]) -> None:
        self._inside = inside

    def __contains__(self, item: object) -> bool:
        return item not in self._inside
