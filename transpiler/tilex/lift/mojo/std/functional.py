"""Library loops that call a closure: `vectorize` within a thread, and `elementwise` and `foreach` over the grid."""

from collections.abc import Callable, Sequence
from functools import partial

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.lift.mojo import numbers
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.library import Call, function, method
from tilex.lift.mojo.statements import Range, count
from tilex.lift.mojo.std.core import VECTOR_BYTES, array
from tilex.lift.mojo.std.gpu import position
from tilex.lift.mojo.std.layouts import indices
from tilex.lift.mojo.std.tensors import pointer_at, tensor_of
from tilex.lift.mojo.std.vectors import width_of
from tilex.lift.mojo.values import INT, Function, Items, Name, Place, SimdType, as_int
from tilex.lift.threads.values import truth

#: The library functions that make their caller a kernel.
GRID_LOOPS = frozenset({"elementwise", "foreach"})


def _closure(call: Call) -> tuple[Function, Call]:
    """The function, which releases pass as a parameter or as an argument, and the call without it."""
    found: list[Function] = []

    def without(items: Items) -> Items:
        found.extend(
            item for item in map(call.c.load, (*items.positional, *items.named.values())) if isinstance(item, Function)
        )
        named = {name: item for name, item in items.named.items() if not isinstance(item, Function)}
        return Items(tuple(item for item in items.positional if not isinstance(item, Function)), named)

    rest = Call(call.c, call.name, without(call.parameters), without(call.given))
    if len(found) != 1:
        raise UnsupportedError(f"{call.name} without one closure of this file's")
    return found[0], rest


def _apply(c: Context, closure: Function, width: int, argument: object, rank: int = 1) -> object:
    """The closure's first parameter is the width; `rank` and an alignment may follow."""
    names = [formal.word("name") for formal in closure.overloads[0].formals("parameters")]
    given = {name: as_int(rank if "rank" in name else 1) for name in names[1:]} | dict.fromkeys(
        names[:1], as_int(width)
    )
    return c.call(c.subscript(closure, Items(named=given)), Items((argument,)))


@function("vectorize")
def _vectorize(call: Call) -> None:
    closure, rest = _closure(call)
    (width, fixed), (given,) = rest.params("simd_width size?"), rest.args("size?")
    if len(closure.overloads[0].formals("arguments")) != 1:
        raise UnsupportedError("vectorize with a closure that takes a vector length")
    c, lanes, size = call.c, width_of(width), numbers.offset(fixed if given is None else given)
    whole = build.mul(build.floordiv(size, lanes), lanes)
    count(c, Range(build.ZERO, whole, build.const(lanes)), "i", lambda i: _apply(c, closure, lanes, as_int(i)))
    if lanes > 1:
        tail = Range(build.maximum(whole, 0), size, build.ONE)
        count(c, tail, "i", lambda i: _apply(c, closure, 1, as_int(i)))


def _over_grid(c: Context, shape: Sequence[Expr], width: int, visit: Callable[[int, object], object]) -> None:
    """Give each thread `width` neighbours of the last axis, or what is left of it one at a time."""
    b, state = c.b, c.launching
    if state.grid is not None or c.frame.depth or c.instance:
        raise UnsupportedError("more than one launch in a kernel", remedy="put each in a function of its own")
    if len(b.threads) > 1:
        raise InputError("a loop over the grid has threads on one axis")
    extents = [*shape[:-1], build.cdiv(shape[-1], width)]
    total = build.product(extents)
    state.grid = (build.cdiv(total, b.size),)

    def pack(number: Expr) -> None:
        coords: list[Expr] = []
        for extent in reversed(extents[1:]):
            coords.insert(0, numbers.divide(c, "mod", number, extent))
            number = numbers.divide(c, "floordiv", number, extent)
        *outer, first = number, *coords
        first = build.mul(first, width)

        def at(lanes: int, last: Expr) -> None:
            visit(lanes, array(c, [as_int(coord) for coord in (*outer, last)], INT))

        def singly() -> None:
            for k in range(width - 1):
                b.branch(build.lt(build.add(first, k), shape[-1]), partial(at, 1, build.add(first, k)))

        is_even = truth(build.eq(build.mod(shape[-1], width), 0))
        b.branch(
            build.TRUE if is_even else build.le(build.add(first, width), shape[-1]), partial(at, width, first), singly
        )

    own = position(c, "global_idx", 0)
    if state.has_grid:
        count(c, Range(own, total, build.mul(build.grid_size(0), b.size)), "i", pack)
    else:
        b.branch(build.lt(own, total), partial(pack, own))


#: A `DeviceContext` that waits for its one launch changes no result.
method(Name, "synchronize")(lambda context, call: call.args() or None)
method(Name, "api")(lambda context, call: call.args() or "cuda")


@function("elementwise")
def _elementwise(call: Call) -> None:
    closure, rest = _closure(call)
    width, _ = rest.params("simd_width use_blocking_impl?")
    shape = indices(rest.args("shape context|ctx?")[:1])
    _over_grid(call.c, shape, width_of(width), lambda lanes, at: _apply(call.c, closure, lanes, at, len(shape)))


@function("foreach")
def _foreach(call: Call) -> None:
    closure, rest = _closure(call)
    c, output = call.c, tensor_of(rest.args("tensor ctx?")[0])
    (width,) = rest.params("simd_width?")

    def visit(lanes: int, at: object) -> None:
        value = _apply(c, closure, lanes, at, output.rank)
        c.assign(Place(pointer_at(c, output, indices([at])), SimdType(output.dtype, lanes)), value)

    _over_grid(c, output.layout.shape, width_of(width or VECTOR_BYTES // output.dtype.size), visit)
