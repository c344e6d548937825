"""Turns a body into a sequence of named steps with mutable variables, for the printer and the emitters.

In the result no loop has `carried` values and no branch has `merges`: `Assign`s do their work. Shared and named
expressions are computed by a `Define`, as far out of loops as they can be, and appear as `Named` from then on.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from tilex.ir import build, ops, walk
from tilex.ir.ops import Atomic, Body, Carried, Expr, For, If, Load, Stmt, Var, While

#: An expression with more ops than this is given a name, to keep lines short.
_LONGEST_INLINE = 12
_COSTLY = (ops.Reduce, ops.Scan, ops.Dot, ops.Take)
Predicate = Callable[[Expr], bool]


@dataclass(frozen=True, eq=False, repr=False)
class Named(Expr):
    """`value`, which an earlier `Define` computed into `label`."""

    ATTRIBUTES, OPERANDS = ("label",), ("value",)
    label: str
    value: Expr

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, value=operands[0])


@dataclass(frozen=True)
class Define(Stmt):
    named: Named


@dataclass(frozen=True)
class Assign(Stmt):
    """Set a mutable variable. The first assignment `declares` it, perhaps as `Undef`."""

    target: Var
    value: Expr
    declares: bool = False


@dataclass(frozen=True)
class Schedule:
    body: Body
    #: The identifier of every `Var`. Those that stand for one mutable variable share theirs.
    names: dict[Expr, str]


class Namer:
    """Hands out distinct ASCII identifiers, near to the names asked for."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.taken = set(reserved)

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:60] or "v"
        name = stem = f"v{stem}" if stem[0].isdigit() else stem
        count = 1
        while name in self.taken:
            count += 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        return name


def unnamed(expr: Expr) -> Expr:
    """The plain expression that `expr` stands for, as `Facts` and the other analyses need it."""
    return walk.Rewriter(lambda node: node.value if isinstance(node, Named) else node)(expr)


def schedule(
    body: Body, namer: Namer, *, always: Predicate = lambda _: False, never: Predicate = lambda _: False
) -> Schedule:
    """`always` picks expressions that must have a `Define`; `never`, those that stay inline."""
    scheduler = _Scheduler(body, namer, always, never)
    return Schedule(scheduler.block(body, _Scope(is_loop=False)), scheduler.names)


@dataclass
class _Scope:
    is_loop: bool
    steps: list[Stmt] = field(default_factory=list)
    #: The expressions whose placed form lasts as long as this scope does.
    owned: list[Expr] = field(default_factory=list)


@dataclass(frozen=True)
class _Placed:
    expr: Expr
    depth: int
    size: int = 0


def _is_trivial(expr: Expr) -> bool:
    while isinstance(expr, ops.Broadcast | ops.Reshape | ops.Cast):
        expr = expr.value
    return not expr.operands or isinstance(expr, Named)


def _hint(expr: Expr) -> str:
    match expr:
        case ops.Reduce(op):
            return {"add": "total", "max": "largest", "min": "smallest"}.get(op, "reduced")
        case ops.BlockIndex(axis):
            return f"block_{'xyz'[axis]}"
    return "mask" if expr.dtype.value == "bool" else "idx" if expr.dtype.value == "index" else "t"


class _Scheduler:
    def __init__(self, body: Body, namer: Namer, always: Predicate, never: Predicate) -> None:
        self.namer, self.always, self.never = namer, always, never
        self.names: dict[Expr, str] = {}
        self.scopes: list[_Scope] = []
        self.placed: dict[Expr, _Placed] = {}
        self.mutable: set[Expr] = set()
        roots = list(walk.all_inputs(body))
        self.uses = Counter(roots)
        self.roots = set(roots)
        #: What every block computes sooner or later.
        self.certain = set(walk.postorder(walk.all_inputs(stmt for stmt in body if not walk.bodies(stmt))))
        #: The names of the counters of finished loops, by the name that each asked for.
        self.spare_counters: dict[str, str] = {}
        self.hints: dict[Expr, str] = {}
        for expr in walk.postorder(roots):
            self.uses.update(expr.operands)
            self.hints |= {operand: operand.name for operand in expr.operands if operand.name}
        self.hints |= {root: root.name for root in roots if root.name}
        #: Values that are only assigned to a variable, which is name enough.
        self.assigned: set[Expr] = set()

    def own(self, expr: Expr, placed: _Placed) -> None:
        self.placed[expr] = placed
        self.scopes[placed.depth].owned.append(expr)

    def declare(self, var: Var, name: str) -> None:
        self.names[var] = name
        self.own(var, _Placed(var, len(self.scopes) - 1))

    def place(self, root: Expr) -> Expr:
        for expr in walk.postorder([root], self.placed):
            operands = [self.placed[operand] for operand in expr.operands]
            new = build.rebuild(expr, [operand.expr for operand in operands])
            depth = max((operand.depth for operand in operands), default=0)
            size = sum(operand.size for operand in operands) + (0 if _is_trivial(new) else 1)
            home = self.home(expr, depth)
            if self.wants_name(expr, new, size, hoists=home < len(self.scopes) - 1):
                named = Named(
                    self.namer.fresh(self.hints.get(expr) or _hint(expr)), new, dtype=new.dtype, shape=new.shape
                )
                self.scopes[home].steps.append(Define(named, loc=expr.loc))
                self.own(expr, _Placed(named, home))
            else:
                self.own(expr, _Placed(new, home if self.may_trap(expr) else depth, size))
        return self.placed[root].expr

    def may_trap(self, expr: Expr) -> bool:
        return _may_trap(expr) and expr not in self.certain

    def home(self, expr: Expr, depth: int) -> int:
        """The outermost scope that is no higher than `depth` and that only loops separate from here."""
        home = len(self.scopes) - 1
        while home > depth and self.scopes[home].is_loop and not self.may_trap(expr):
            home -= 1
        return home

    def wants_name(self, expr: Expr, new: Expr, size: int, hoists: bool) -> bool:
        if self.never(expr) or isinstance(expr, ops.Const | ops.Undef | ops.Symbol):
            return False
        if self.always(expr):
            return True
        if isinstance(expr, ops.BlockIndex):
            return expr in self.hints or self.uses[expr] > 1 or expr in self.roots
        if expr in self.assigned and not (hoists and isinstance(expr, _COSTLY)):
            return False
        if _is_trivial(new):
            return expr in self.hints and (isinstance(expr, ops.Iota | ops.Cast) and self.uses[expr] > 1)
        costly = hoists and isinstance(expr, _COSTLY)
        return expr in self.hints or self.uses[expr] > 1 or size > _LONGEST_INLINE or costly

    def block(
        self, body: Body, scope: _Scope, variables: dict[Var, str] | None = None, ends: dict[Var, Expr] | None = None
    ) -> Body:
        self.scopes.append(scope)
        for var, name in (variables or {}).items():
            self.declare(var, name)
        for stmt in body:
            self.statement(stmt)
        self.assign_together(ends or {})
        for expr in self.scopes.pop().owned:
            self.placed.pop(expr, None)
        return tuple(scope.steps)

    def emit(self, stmt: Stmt) -> None:
        self.scopes[-1].steps.append(stmt)

    def value_for_variable(self, value: Expr) -> Expr:
        if self.uses[value] <= 1:
            self.assigned.add(value)
        return self.place(value)

    def assign_together(self, ends: dict[Var, Expr]) -> None:
        """Assign as if at once: a variable changes only after the others' values have been read from it."""
        waiting = {var: self.value_for_variable(value) for var, value in ends.items()}
        waiting = {var: value for var, value in waiting.items() if self.names.get(value) != self.names[var]}
        while waiting:
            reads = {var: self.variables_read(value) for var, value in waiting.items()}
            free = [v for v in waiting if not any(self.names[v] in names for w, names in reads.items() if w != v)]
            if free:
                self.emit(Assign(free[0], value := waiting.pop(free[0]), loc=value.loc))
            else:
                var = next(var for var, value in waiting.items() if not isinstance(value, Named))
                copy = Named(
                    self.namer.fresh(f"{self.names[var]}_next"), waiting[var], dtype=var.dtype, shape=var.shape
                )
                self.emit(Define(copy))
                waiting[var] = copy

    def variables_read(self, value: Expr) -> set[str]:
        return {self.names[expr] for expr in inline_nodes(value) if expr in self.names}

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, For | While):
            self.loop(stmt)
        elif isinstance(stmt, If):
            self.branch(stmt)
        else:
            self.emit(walk.map_inputs(stmt, self.place))
            if isinstance(stmt, Load | Atomic):
                self.declare(stmt.result, self.namer.fresh(stmt.result.name or f"{stmt.access.buffer}_v"))
            elif isinstance(stmt, ops.Sync) and stmt.result:
                self.declare(stmt.result, self.namer.fresh(f"{stmt.queue}_row"))

    def variable(self, var: Var, init: Expr) -> str:
        """The name of a mutable variable that starts as `init`: that of `init` itself, if nothing else needs it."""
        if init in self.mutable and self.uses[init] == 1 and self.placed[init].depth == len(self.scopes) - 1:
            return self.names[init]
        value = self.value_for_variable(init)
        self.names[var] = self.namer.fresh(var.name or "acc")
        self.emit(Assign(var, value, declares=True, loc=init.loc))
        return self.names[var]

    def loop(self, loop: For | While) -> None:
        if isinstance(loop, While):
            loop = self.with_plain_condition(loop)
        else:
            loop = replace(loop, start=self.place(loop.start), stop=self.place(loop.stop), step=self.place(loop.step))
        variables = {item.var: self.variable(item.var, item.init) for item in loop.carried}
        self.mutable |= {var for item in loop.carried for var in (item.var, item.result)}
        if isinstance(loop, For):
            variables[loop.counter] = self.spare_counters.pop(loop.counter.name, "") or self.namer.fresh(
                loop.counter.name or "i"
            )
        body = self.block(loop.body, _Scope(is_loop=True), variables, {item.var: item.next for item in loop.carried})
        if isinstance(loop, For):
            self.spare_counters[loop.counter.name] = variables[loop.counter]
        else:
            outside = {expr: self.placed[expr].expr for expr in walk.postorder([loop.condition]) if expr in self.placed}
            loop = replace(loop, condition=walk.substitute(loop.condition, outside))
        self.emit(replace(loop, body=body, carried=()))
        for item in loop.carried:
            self.declare(item.result, variables[item.var])

    def with_plain_condition(self, loop: While) -> While:
        """Carry a condition that cannot be spelled in the loop's head."""
        nodes = list(walk.postorder([loop.condition]))
        if len(nodes) <= _LONGEST_INLINE and not any(node.shape or self.always(node) for node in nodes):
            for leaf in walk.leaves(loop.condition):
                if not isinstance(leaf, Var):
                    self.place(leaf)
            return loop
        first = walk.substitute(loop.condition, {item.var: item.init for item in loop.carried})
        again = walk.substitute(loop.condition, {item.var: item.next for item in loop.carried})
        self.uses.update(value for item in loop.carried for value in (item.init, item.next))
        going = build.var_like(loop.condition, "going")
        return replace(
            loop, condition=going, carried=(*loop.carried, Carried(going, first, again, build.var_like(going)))
        )

    def branch(self, branch: If) -> None:
        condition = self.place(branch.condition)
        inner = walk.defined_in([branch])
        then, otherwise = {}, {}
        for merge in branch.merges:
            then[merge.result] = merge.if_true
            early = not any(node in inner or isinstance(node, _COSTLY) for node in walk.postorder([merge.if_false]))
            start = merge.if_false if early else build.broadcast(build.undef(merge.result.dtype), merge.result.shape)
            self.uses[start] += not early or walk.depends_on(branch.condition, {start})
            self.names[merge.result] = self.variable(merge.result, start)
            if not early:
                otherwise[merge.result] = merge.if_false
        taken = self.block(branch.then, _Scope(is_loop=False), ends=then)
        not_taken = self.block(branch.otherwise, _Scope(is_loop=False), ends=otherwise)
        self.emit(If(condition, taken, not_taken, loc=branch.loc))
        for merge in branch.merges:
            self.declare(merge.result, self.names[merge.result])
            self.mutable.add(merge.result)


def _may_trap(expr: Expr) -> bool:
    """Whether it is an integer division that only the code round it may keep from dividing by zero."""
    if not (
        isinstance(expr, ops.Binary) and expr.dtype.is_int and expr.op in ("div", "rem", "floordiv", "mod", "cdiv")
    ):
        return False
    return not isinstance(expr.right, ops.Const)


def inline_nodes(root: Expr) -> list[Expr]:
    """The ops that spelling `root` spells, one entry a use: a `Named` stands for all that is under it."""
    found, pending = [], [root]
    while pending:
        found.append(expr := pending.pop())
        if not isinstance(expr, Named):
            pending += expr.operands
    return found


def step_inputs(step: Stmt) -> tuple[Expr, ...]:
    """`walk.inputs`, for scheduled statements."""
    if isinstance(step, Define):
        return (step.named.value,)
    return (step.value,) if isinstance(step, Assign) else walk.inputs(step)
