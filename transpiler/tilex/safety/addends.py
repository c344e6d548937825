"""The expressions that decide where a kernel reads and writes, and the machine integers among them."""

from collections.abc import Iterator, Mapping

from tilex.ir import build, ops, walk
from tilex.ir.ops import Binary, Body, Cast, Expr, For
from tilex.ir.types import I64, INDEX, U64


def is_machine(expr: Expr) -> bool:
    return expr.dtype.is_int and expr.dtype is not INDEX


def steering(body: Body) -> Iterator[Expr]:
    """What decides which accesses are made, and where."""
    for stmt in walk.statements(body):
        if isinstance(stmt, walk.MemoryOp):
            yield from (*stmt.access.index, stmt.access.mask)
        else:
            yield from (expr for expr in walk.inputs(stmt) if not expr.dtype.is_float)


def addresses(body: Body) -> list[Expr]:
    limits = [limit for stmt in walk.statements(body) if isinstance(stmt, For) for limit in (stmt.start, stmt.stop)]
    return [*limits, *(index for op in walk.memory_ops(body) for index in op.access.index)]


def _holds_addends(expr: Expr, through_division: bool) -> bool:
    ops_passed = ("add", "sub", "mul", "floordiv") if through_division else ("add", "sub", "mul")
    return isinstance(expr, ops.Broadcast) or (isinstance(expr, Binary) and expr.op in ops_passed)


def addends(index: tuple[Expr, ...], through_division: bool) -> list[Cast]:
    """The machine integers that an address is a polynomial in."""
    found: dict[Cast, None] = {}
    pending = list(index)
    while pending:
        match expr := pending.pop():
            case Cast(inner) if is_machine(inner) and inner.operands:
                found[expr] = None
            case _ if _holds_addends(expr, through_division):
                pending += expr.operands
    return list(found)


def with_addends(value: Expr, plain: Mapping[Expr, Expr], through_division: bool) -> Expr:
    """With `plain` for its `addends`. Where one is also compared or read by other elements, it stays as it is."""
    kept = {node: node for node in walk.postorder([value]) if not _holds_addends(node, through_division)}
    return walk.substitute(value, {**kept, **plain})


def wrapping_as_addresses_do(access: ops.Access, element_bytes: int) -> list[Cast]:
    """The 64-bit addends whose wrapping moves an address by a multiple of 2**64 bytes, and so not at all."""
    found: dict[Cast, bool] = {}
    pending = [(index, element_bytes) for index in access.index if access.flat]
    while pending:
        expr, unit = pending.pop()  # one of `expr` is worth a multiple of `unit` bytes; 0 if that is not known
        match expr:
            case Cast(inner):
                found[expr] = found.get(expr, True) and unit > 0 and inner.dtype in (I64, U64)
            case Binary("add" | "sub" | "mul") | ops.Broadcast():
                pending += [(operand, unit) for operand in expr.operands]
            case Binary("floordiv", top, bottom):
                size = build.int_of(bottom) or 0
                pending += [(top, unit // size if size > 0 and unit % size == 0 else 0), (bottom, 0)]
    return [cast for cast, is_modular in found.items() if is_modular]
