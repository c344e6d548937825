"""Layouts and coordinates, of `LayoutTensor` and of `TileTensor`. Nested layouts and swizzles are refused."""

from collections.abc import Sequence

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.lift.mojo import numbers
from tilex.lift.mojo.library import METHODS, NAMES, Builtin, Call, attribute, function, method
from tilex.lift.mojo.std.core import parts_of
from tilex.lift.mojo.values import UNKNOWN, Fixed, Items, Layout, Record, SimdType, Vector, as_int, integer, misfit


def coordinates(values: Sequence[object]) -> list[object]:
    """Items given one by one, or together as one tuple."""
    parts = list(parts_of(values[0]) if len(values) == 1 else values)
    if any(isinstance(part, tuple | Record | Items) for part in parts):
        raise UnsupportedError("a nested layout or coordinate", remedy="use one extent an axis")
    return parts


def indices(values: Sequence[object]) -> list[Expr]:
    return [numbers.offset(part) for part in coordinates(values)]


def layout_of(value: object) -> Layout:
    if not isinstance(value, Layout):
        raise misfit(value, "a layout")
    return value


@function("Idx ComptimeInt RuntimeInt")
def _coordinate(call: Call) -> object:
    return call.arg("value")


def _fixed(_: Builtin, call: Call) -> Fixed:
    return Fixed(integer(call.arg("value"), "a compile-time coordinate"))


METHODS[Builtin, "Idx"] = METHODS[Builtin, "ComptimeInt"] = _fixed
METHODS[Builtin, "RuntimeInt"] = lambda _, call: NAMES["Int"]
method(Fixed, "__call__")(lambda value, call: value)
method(Fixed, "value")(lambda value, call: as_int(value.value))
function("Coord IntTuple DimList")(lambda call: tuple(coordinates(call.all_args())))


@function("coord")
def _fixed_coordinates(call: Call) -> tuple[object, ...]:
    fixed = tuple(Fixed(integer(item, "a coordinate")) for item in call.all_params() if not call.given)
    return fixed or tuple(coordinates(call.all_args()))


def _extents(values: Sequence[object]) -> list[Expr]:
    """In a type, a scalar type stands for an extent that is known only at run time."""
    extents = [UNKNOWN if isinstance(part, SimdType) else numbers.offset(part) for part in coordinates(values)]
    if not extents:
        raise UnsupportedError("a layout with no axes")
    return extents


@function("row_major col_major")
def _tile_layout(call: Call) -> Layout:
    given = coordinates(call.all_args() or list(call.all_params()))
    runtime = frozenset(axis for axis, part in enumerate(given) if call.given and not isinstance(part, Fixed))
    return Layout.dense(_extents(given), by_column=call.name == "col_major", runtime=runtime)


for _name in ("RowMajorLayout", "ColMajorLayout"):
    NAMES[_name] = Builtin(_name, _tile_layout)
    METHODS[Builtin, _name] = lambda kind, call: Layout.dense(_extents(call.all_args()), by_column=kind.name[0] == "C")


@function("Layout.row_major Layout.col_major RuntimeLayout.row_major RuntimeLayout.col_major")
def _dense_layout(call: Call) -> Layout:
    given = call.all_args() or [-1] * integer(call.param("rank"), "a rank", least=1)
    return Layout.dense(_extents(given), by_column=call.name.endswith("col_major"))


@function("Layout RuntimeLayout")
def _strided_layout(call: Call) -> Layout:
    shape, strides = call.args("shape stride?")
    if strides is None:
        return shape if isinstance(shape, Layout) else Layout.dense(_extents([shape]), by_column=True)
    layout = Layout(tuple(_extents([shape])), tuple(_extents([strides])))
    if len(layout.shape) != len(layout.strides):
        raise InputError("a layout has one stride for each extent")
    return layout


def axis_of(layout: Layout, value: object) -> int:
    axis = integer(value, "an axis", least=0)
    if axis >= len(layout.shape):
        raise InputError(f"a layout of rank {len(layout.shape)} has no axis {axis}")
    return axis


class Sizes(tuple[Vector, ...]):
    """A layout's shape or strides, which different releases read as `[0]`, `[0]()`, `(0)` or `.value[0]`."""


def sizes(values: Sequence[Expr]) -> Sizes:
    return Sizes(map(as_int, values))


method(Sizes, "__call__")(lambda values, call: call.c.subscript(values, call.given) if call.given else tuple(values))
attribute(Sizes, "value")(lambda values, c: values)
method(Vector, "__call__")(lambda value, call: call.args() or value)
attribute(Layout, "shape static_shape")(lambda layout, c: sizes(layout.shape))
attribute(Layout, "stride static_stride")(lambda layout, c: sizes(layout.strides))
attribute(Layout, "rank flat_rank")(lambda layout, c: as_int(len(layout.shape)))
method(Layout, "size product")(lambda layout, call: as_int(build.product(layout.shape)))
method(Layout, "transpose reverse")(lambda layout, call: Layout(layout.shape[::-1], layout.strides[::-1]))
method(Layout, "to_layout")(lambda layout, call: layout)


@method(Layout, "__call__")
def _position(layout: Layout, call: Call) -> object:
    if not call.given:
        return layout
    coords = indices(call.all_args())
    if len(coords) != len(layout.shape):
        raise UnsupportedError("a layout applied to fewer coordinates than it has axes")
    return as_int(build.total(map(build.mul, coords, layout.strides)))
