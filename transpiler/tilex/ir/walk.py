"""Traversal and rewriting of expressions and statements."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace

from tilex.ir import build
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import (
    Access,
    Atomic,
    Barrier,
    Body,
    Claim,
    Expr,
    For,
    If,
    Load,
    Stmt,
    Store,
    Symbol,
    Sync,
    Var,
    While,
)

Mapper = Callable[[Expr], Expr]
MemoryOp = Load | Store | Atomic


def postorder(roots: Iterable[Expr], skip: Container[Expr] = ()) -> Iterator[Expr]:
    """Each distinct expression under `roots` once, operands first, without entering those in `skip`."""
    seen: set[bytes] = set()
    pending: list[Expr | None] = [*reversed(list(roots))]  # None lies over a node whose operands have been entered
    while pending:
        expr = pending.pop()
        if expr is None:
            yield pending.pop()  # type: ignore[misc]
        elif expr.digest not in seen and expr not in skip:
            seen.add(expr.digest)
            if expr.operands:
                pending += (expr, None, *expr.operands[::-1])
            else:
                yield expr


def leaves(*roots: Expr) -> list[Expr]:
    return [expr for expr in postorder(roots) if not expr.operands]


def depends_on(expr: Expr, targets: Container[Expr]) -> bool:
    return any(node in targets for node in postorder([expr]))


class Rewriter:
    """A bottom-up rewrite that remembers its results. `rule` sees each node with its operands already rewritten."""

    def __init__(self, rule: Mapper = lambda expr: expr, replacements: Mapping[Expr, Expr] | None = None) -> None:
        self.rule = rule
        self.done: dict[Expr, Expr] = dict(replacements or {})

    def __call__(self, root: Expr) -> Expr:
        done = self.done
        if (known := done.get(root)) is not None:
            return known
        for expr in postorder([root], done):
            rebuilt = build.rebuild(expr, [done[operand] for operand in expr.operands])
            result = self.rule(rebuilt)
            done[expr] = result if result is rebuilt else build.inherit(result, rebuilt)
        return done[root]


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return Rewriter(replacements=replacements)(expr)


def bodies(stmt: Stmt) -> tuple[Body, ...]:
    if isinstance(stmt, If):
        return stmt.then, stmt.otherwise
    return (stmt.body,) if isinstance(stmt, For | While) else ()


def map_bodies(stmt: Stmt, function: Callable[[Body], Body]) -> Stmt:
    if isinstance(stmt, If):
        return replace(stmt, then=function(stmt.then), otherwise=function(stmt.otherwise))
    return replace(stmt, body=function(stmt.body)) if isinstance(stmt, For | While) else stmt


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, nested ones too, in the order written."""
    for stmt in body:
        yield stmt
        for inner in bodies(stmt):
            yield from statements(inner)


def memory_ops(body: Iterable[Stmt]) -> Iterator[MemoryOp]:
    return (stmt for stmt in statements(body) if isinstance(stmt, MemoryOp))


def swaps(body: Iterable[Stmt]) -> list[Atomic]:
    """The compare-and-swaps, which locks are made of."""
    return [op for op in statements(body) if isinstance(op, Atomic) and op.expected is not None]


def inputs(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions that `stmt` holds, apart from those of nested statements."""
    match stmt:
        case Atomic(_, _, access, value, expected=Expr() as expected):
            return (*access.index, access.mask, expected, value)
        case Load(_, access, value) | Store(access, value) | Atomic(_, _, access, value):
            return (*access.index, access.mask, value)
        case Barrier(mask, gone):
            return mask, gone
        case Claim(condition) | Sync(value=condition):
            return (condition,)
        case For(_, start, stop, step, _, carried):
            return (start, stop, step, *(item.init for item in carried), *(item.next for item in carried))
        case While(condition, _, carried):
            return (condition, *(item.init for item in carried), *(item.next for item in carried))
        case If(condition, _, _, merges):
            return (condition, *(item.if_true for item in merges), *(item.if_false for item in merges))
    raise TypeError(stmt)


def all_inputs(body: Iterable[Stmt]) -> Iterator[Expr]:
    return (expr for stmt in statements(body) for expr in inputs(stmt))


def results(stmt: Stmt) -> tuple[Var, ...]:
    """The variables that `stmt` defines for the statements after it."""
    if isinstance(stmt, For | While):
        return tuple(item.result for item in stmt.carried)
    if isinstance(stmt, If):
        return tuple(item.result for item in stmt.merges)
    return (stmt.result,) if isinstance(stmt, Load | Atomic | Sync) and stmt.result else ()


def loop_variables(stmt: Stmt) -> tuple[Var, ...]:
    """The variables that `stmt` defines for its own body."""
    carried = tuple(item.var for item in stmt.carried) if isinstance(stmt, For | While) else ()
    return (stmt.counter, *carried) if isinstance(stmt, For) else carried


def defined_in(body: Iterable[Stmt]) -> set[Expr]:
    return {var for stmt in statements(body) for var in (*results(stmt), *loop_variables(stmt))}


def map_access(access: Access, function: Mapper) -> Access:
    return replace(access, index=tuple(map(function, access.index)), mask=function(access.mask))


def map_inputs(stmt: Stmt, f: Mapper) -> Stmt:
    """`stmt` with `f` applied to each of its `inputs`."""
    match stmt:
        case Load():
            return replace(stmt, access=map_access(stmt.access, f), fill=f(stmt.fill))
        case Atomic(expected=Expr() as expected):
            return replace(stmt, access=map_access(stmt.access, f), value=f(stmt.value), expected=f(expected))
        case Store() | Atomic():
            return replace(stmt, access=map_access(stmt.access, f), value=f(stmt.value))
        case Barrier():
            return replace(stmt, mask=f(stmt.mask), gone=f(stmt.gone))
        case Claim():
            return replace(stmt, condition=f(stmt.condition))
        case Sync():
            return replace(stmt, value=f(stmt.value))
        case If():
            merges = tuple(replace(m, if_true=f(m.if_true), if_false=f(m.if_false)) for m in stmt.merges)
            return replace(stmt, condition=f(stmt.condition), merges=merges)
        case For() | While():
            carried = tuple(replace(item, init=f(item.init), next=f(item.next)) for item in stmt.carried)
            if isinstance(stmt, While):
                return replace(stmt, condition=f(stmt.condition), carried=carried)
            return replace(stmt, start=f(stmt.start), stop=f(stmt.stop), step=f(stmt.step), carried=carried)
    raise TypeError(stmt)


def map_statements(body: Body, function: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replace every statement, innermost first, by any number of others."""
    return tuple(
        new for stmt in body for new in function(map_bodies(stmt, lambda inner: map_statements(inner, function)))
    )


def map_expressions(body: Body, function: Mapper) -> Body:
    return map_statements(body, lambda stmt: [map_inputs(stmt, function)])


def written_buffers(body: Iterable[Stmt]) -> set[str]:
    return {op.access.buffer for op in memory_ops(body) if not isinstance(op, Load)}


def read_buffers(body: Iterable[Stmt]) -> set[str]:
    return {op.access.buffer for op in memory_ops(body) if not isinstance(op, Store)}


def used_buffers(kernel: Kernel, space: Space = Space.GLOBAL) -> list[Buffer]:
    """The buffers in `space` that the body accesses, in the order declared."""
    used = {op.access.buffer for op in memory_ops(kernel.body)}
    return [buffer for buffer in kernel.buffers.values() if buffer.name in used and buffer.space is space]


def symbols(roots: Iterable[Expr]) -> list[Symbol]:
    return [expr for expr in postorder(roots) if isinstance(expr, Symbol)]


def launch_expressions(kernel: Kernel) -> Iterator[Expr]:
    """Every expression in the kernel's launch facts."""
    for buffer in kernel.buffers.values():
        yield from (*(buffer.shape or ()), *(buffer.strides or ()), *(buffer.contents or ()))
        if buffer.values:
            yield from (buffer.values.low, buffer.values.high)
    yield from (*(kernel.grid or ()), *kernel.clauses)
    yield from (scalar.bound for scalar in kernel.scalars.values() if scalar.bound is not None)


def host_sizes(kernel: Kernel) -> list[Symbol]:
    """The symbols that are no argument."""
    found = symbols([*launch_expressions(kernel), *all_inputs(kernel.body)])
    return [symbol for symbol in found if symbol.key not in kernel.scalars]
