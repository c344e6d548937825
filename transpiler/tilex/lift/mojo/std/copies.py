"""Copies of tiles: by one thread or by a layout of threads, at once or asynchronously."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.lift.mojo import flights, numbers, storage
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.library import Call, function, method
from tilex.lift.mojo.std.layouts import layout_of
from tilex.lift.mojo.std.pointers import address, claim_aligned, scalar_type
from tilex.lift.mojo.std.tensors import OLD, distributed, elements, require_whole, tensor_of
from tilex.lift.mojo.values import Items, Layout, Name, Place, SimdType, Tensor, integer
from tilex.lift.threads import memory, simd

_COPIERS = "GenericToSharedAsyncTileCopier GenericToSharedTileCopier SharedToGenericTileCopier"
_COPY_PARAMETERS = "thread_layout|src_thread_layout dst_thread_layout? num_threads? block_dim_count? thread_scope?"


@contextmanager
def _in_flight(c: Context, is_async: bool) -> Iterator[None]:
    if is_async:
        flights.mark(c.b, flights.BEGIN)
    yield
    if is_async:
        flights.mark(c.b, flights.END)


def _copy(c: Context, target: Tensor, source: Tensor, is_async: bool) -> None:
    shapes = [build.squeezed(tensor.layout.counts) for tensor in (target, source)]
    if target.layout.size != source.layout.size or len(target.lanes) != len(source.lanes):
        raise InputError("the two sides of a copy have different numbers of elements")
    if shapes[0] != shapes[1] and not target.kind == source.kind == OLD:
        raise UnsupportedError("a copy between tiles of different shapes")
    require_whole(c, target)
    require_whole(c, source)
    with _in_flight(c, is_async):
        for to, origin in zip(elements(c, target), elements(c, source), strict=True):
            if is_async and len(source.lanes) > 1 and not origin.lanes:
                claim_aligned(c, origin.pointer, min(storage.size_of(origin.type), 16))
            c.assign(to, numbers.vector(c.load(origin), target.dtype))


@method(Tensor, "copy_from copy_from_async copy")
def _copy_from(target: Tensor, call: Call) -> Tensor:
    call.params()
    if call.given:
        _copy(call.c, target, tensor_of(call.arg("other|src")), call.name.endswith("async"))
    return target


def _worker(c: Context, axes: object, scope: object) -> Expr:
    """The number that the library gives a thread, from as many axes as it is told to count."""
    if isinstance(scope, Name) and scope.last == "WARP":
        return simd.lane(c.b)
    number = build.as_expr(0)
    for axis in reversed(range(min(integer(axes or 1, "block_dim_count", least=1), len(c.b.threads)))):
        number = build.add(build.mul(number, c.b.threads[axis]), c.b.position(axis))
    return number


def _takes_part(worker: Expr, threads: Layout, count: object) -> Expr:
    """The library holds back the threads beyond the layout only if it is told that there are more."""
    has_spare = count is not None and integer(count, "num_threads") > threads.size
    return build.lt(worker, threads.size) if has_spare else build.TRUE


@function("copy_dram_to_sram copy_dram_to_sram_async copy_sram_to_dram")
def _copy_together(call: Call) -> None:
    c = call.c
    reading, writing, count, axes, scope = call.params(_COPY_PARAMETERS)
    readers, writers = layout_of(reading), layout_of(writing or reading)
    target, source = map(tensor_of, call.args("dst src"))
    worker = _worker(c, axes, scope)

    def copy() -> None:
        parts = distributed(c, target, writers, worker), distributed(c, source, readers, worker)
        _copy(c, *parts, is_async="async" in call.name.lower())

    call.b.branch(_takes_part(worker, readers, count), copy)


@function("copy_local_to_dram copy_local_to_sram copy_local_to_shared copy_dram_to_local copy_sram_to_local")
def _copy_fragment(call: Call) -> None:
    """Between each thread's own tensor and its share of a common one."""
    c, target, source = call.c, *map(tensor_of, call.args("dst src"))
    spec = (
        "thread_layout|dst_thread_layout|src_thread_layout|src_warp_layout num_threads? block_dim_count? thread_scope?"
    )
    given, count, axes, scope = call.params(spec)
    threads, worker = layout_of(given), _worker(c, axes, scope)

    def copy() -> None:
        if call.name.endswith("local"):
            _copy(c, target, distributed(c, source, threads, worker), is_async=False)
        else:
            _copy(c, distributed(c, target, threads, worker), source, is_async=False)

    call.b.branch(_takes_part(worker, threads, count), copy)


@dataclass(frozen=True)
class _Copier:
    name: str
    parameters: Items


function(_COPIERS)(lambda call: _Copier(call.name, call.parameters))
method(_Copier, "copy")(lambda kind, call: _copy_together(replace(call, name=kind.name, parameters=kind.parameters)))


@function("async_copy")
def _async_copy(call: Call) -> None:
    c, (size, fill) = call.c, call.params("size fill?")
    source, target, source_size, predicate = call.args("src dst src_size? predicate?")
    dtype, total = scalar_type(address(source)), integer(size, "the size of a copy", least=1)
    if total % dtype.size or predicate is not None or (fill is not None and numbers.literal(fill) != 0):
        raise UnsupportedError("an async_copy with a predicate, or a fill other than 0", remedy="guard it with an if")
    # The count of source bytes matters only where there is a fill.
    kept = build.const(total) if source_size is None or fill is None else numbers.offset(source_size)
    call.b.claim(build.eq(build.mod(kept, dtype.size), 0), "align", "a copy takes whole elements")
    call.b.branch(build.gt(kept, 0), partial(claim_aligned, c, address(source).pointer, total))
    claim_aligned(c, address(target).pointer, total)
    with _in_flight(c, True):
        lanes = [
            call.b.either(
                build.gt(kept, start),
                partial(memory.load, call.b, address(source).pointer.moved(start), dtype),
                partial(build.const, 0, dtype),
            )
            for start in range(0, total, dtype.size)
        ]
        kind = SimdType(dtype, len(lanes))
        c.assign(Place(address(target).pointer, kind), storage.assemble(kind, iter(lanes)))


function("async_copy_commit_group")(lambda call: flights.mark(call.b, flights.COMMIT))
function("async_copy_wait_all")(lambda call: flights.mark(call.b, flights.WAIT_ALL))
function("async_copy_wait_group")(
    lambda call: flights.mark(call.b, str(integer(call.arg("n"), "a number of groups", least=0)))
)
