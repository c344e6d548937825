"""A kernel for a host whose arrays never change: each buffer that it writes is a new one, filled with zeros."""

from collections.abc import Iterator
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.kernel import Buffer, Kernel, Scalar
from tilex.ir.ops import Access, Atomic, Body, Expr, For, Load, Stmt, Store, While
from tilex.ir.types import BOOL, U8, U16, U32, U64

#: What follows a buffer's name in the names of its old contents, of the marks on what was stored, and of the flag
#: that asks for those marks. With that flag, the kernel never reads the buffer.
BEFORE, WRITTEN, KEPT = ".before", ".written", ".kept"
_BITS = {dtype.size: dtype for dtype in (U8, U16, U32, U64)}
#: The atomics that leave a value alone when given zero.
_FROM_ZERO = ("add", "or", "xor")


def with_fresh_outputs(kernel: Kernel) -> Kernel:
    """The host then takes a marked element from the new buffer and any other from the old one.

    A buffer that only atomics touch has no marks: the host combines the two with the atomics' operation.
    """
    written = walk.written_buffers(kernel.body)
    for buffer in walk.used_buffers(kernel):
        if buffer.name in written:
            kernel = _with_fresh(kernel, buffer)
    return replace(kernel, aliases=())


def _with_fresh(kernel: Kernel, buffer: Buffer) -> Kernel:
    name = buffer.name
    ops = [op for op in walk.memory_ops(kernel.body) if op.access.buffer == name]
    is_retyped = any(op.access.dtype is not buffer.dtype for op in ops)
    used = set(walk.leaves(*walk.all_inputs(kernel.body)))
    for first in (op for op in ops if isinstance(op, Atomic)):
        alike = all(isinstance(op, Atomic) and op.op == first.op and op.result not in used for op in ops)
        if not alike or first.op not in _FROM_ZERO or is_retyped:
            remedy = "only a buffer that nothing touches but one of atomic add, or and xor, with the results unused"
            raise UnsupportedError(f"this atomic on {name}, for a host that cannot update an array", first.loc, remedy)
        return kernel

    new = replace(buffer, values=None, unique=False, sorted=False, contents=None)
    marks = replace(new, name=name + WRITTEN, dtype=_BITS[buffer.dtype.size] if is_retyped else BOOL)
    is_read = any(isinstance(op, Load) for op in ops)
    wanted = build.TRUE if is_read else build.symbol(name + KEPT, BOOL)
    late = {load.result for load in _loads_after_stores(kernel.body, name)}
    merged: dict[Expr, Expr] = {}

    def marks_of(access: Access) -> Access:
        return replace(access, buffer=marks.name, dtype=_BITS[access.dtype.size] if is_retyped else BOOL)

    def redirected(op: Stmt) -> list[Stmt]:
        if not isinstance(op, Load | Store) or op.access.buffer != name:
            return [op]
        marking = marks_of(op.access)
        if isinstance(op, Store):
            marking = replace(marking, mask=build.spread(build.and_(marking.mask, wanted), marking.shape))
            return [op, Store(marking, build.const(marking.dtype.limits[1], marking.dtype), loc=op.loc)]
        old = replace(op, access=replace(op.access, buffer=name + BEFORE))
        if op.result not in late:
            return [old]
        old = replace(old, result=build.var_like(op.result, op.result.name))
        own = replace(op, result=build.var_like(op.result, f"{name}_now"), fill=build.const(0, op.result.dtype))
        seen = build.var(marking.dtype, op.result.shape, f"{name}_stored", op.loc)
        merged[op.result] = _merged(old.result, own.result, seen)
        return [old, own, Load(seen, marking, build.const(0, marking.dtype), loc=op.loc)]

    body = walk.map_statements(kernel.body, redirected)
    body = walk.map_expressions(body, walk.Rewriter(replacements=merged))
    added = (replace(buffer, name=name + BEFORE), marks) if is_read else (marks, Scalar(name + KEPT, BOOL))
    return replace(kernel, params=(*(new if item is buffer else item for item in kernel.params), *added), body=body)


def _merged(old: Expr, new: Expr, marks: Expr) -> Expr:
    if marks.dtype is BOOL:
        return build.select(marks, new, old)
    left = build.binary("and", build.bitcast(old, marks.dtype), build.unary("not", marks))
    return build.bitcast(build.binary("or", left, build.bitcast(new, marks.dtype)), old.dtype)


def _loads_after_stores(body: Body, name: str, is_stored: bool = False) -> Iterator[Load]:
    for stmt in body:
        stores = name in walk.written_buffers([stmt])
        if isinstance(stmt, Load) and stmt.access.buffer == name and is_stored:
            yield stmt
        for inner in walk.bodies(stmt):
            yield from _loads_after_stores(inner, name, is_stored or (stores and isinstance(stmt, For | While)))
        is_stored |= stores
