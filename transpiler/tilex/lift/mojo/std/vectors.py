"""`SIMD` values: making them, converting them and moving their lanes."""

from collections.abc import Callable, Sequence

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, I64, DType
from tilex.lift.mojo import numbers, objects
from tilex.lift.mojo.library import Call, function, generic, method
from tilex.lift.mojo.std.core import is_open, parts_of
from tilex.lift.mojo.values import Address, Items, SimdType, Type, Vector, dtype_of, integer
from tilex.lift.threads import bits

MAX_LANES = 256


def width_of(value: object) -> int:
    """A number of lanes; 1 if it is left out."""
    width = 1 if value is None else integer(value, "a vector's width", least=1)
    if width > MAX_LANES:
        raise UnsupportedError(f"a vector of more than {MAX_LANES} lanes")
    return width


@generic("SIMD", "dtype? size|length|width?")
def _simd_type(dtype: object, width: object) -> Type:
    return SimdType(None if is_open(dtype) else dtype_of(dtype), None if is_open(width) else width_of(width))


@generic("Scalar", "dtype?")
def _scalar_type(dtype: object) -> Type:
    return _simd_type(dtype, 1)


@method(SimdType, "__init__")
def _new_vector(kind: SimdType, call: Call) -> Vector:
    named = dict(call.given.named)
    if "from_bits" in named:
        return reinterpreted(numbers.vector(call.c.load(named["from_bits"])), dtype_of(kind))
    items = [call.c.load(item) for item in (*call.given.positional, *named.values())] or [0]
    if set(named) - {"fill", "value"}:
        raise UnsupportedError(f"a vector made with {min(named)}")
    if len(items) > 1:
        if kind.width not in (None, len(items)):
            raise InputError(f"a vector of {kind.width} lanes is given {len(items)} values")
        return Vector(tuple(numbers.vector(item, kind.dtype).scalar for item in items))
    (item,) = items
    if isinstance(item, Address):
        raise UnsupportedError("an address as a number", remedy="keep an offset from the buffer's start")
    for name in ("__int__", "__bool__"):
        if objects.defines(item, name):
            item = objects.call_method(call.c, item, name)
    return numbers.vector(item, kind.dtype, kind.width)


@function("Float64")
def _float64(call: Call) -> object:
    value = call.arg("value?")
    if (number := numbers.literal(value or 0)) is None and not numbers.is_real(value):
        raise UnsupportedError("a Float64 that is known only at run time", remedy="use Float32")
    return value if number is None else float(number)


@method(float, "cast")
@method(Vector, "cast")
def _cast(value: object, call: Call) -> Vector:
    return numbers.vector(value, dtype_of(call.param("target|dtype")))


def reinterpreted(value: Vector, dtype: DType) -> Vector:
    """The same bytes as lanes of another type."""
    size = value.dtype.size * len(value.lanes)
    if size % dtype.size or BOOL in (dtype, value.dtype):
        raise UnsupportedError(f"the bits of {len(value.lanes)} lanes of {value.dtype} as {dtype}")
    pieces = [(k * value.dtype.size, lane) for k, lane in enumerate(value.lanes)]
    return Vector(tuple(bits.assemble(pieces, start, dtype) for start in range(0, size, dtype.size)))


@function("bitcast")
def _bitcast(call: Call) -> Vector:
    dtype, width = call.params("dtype width?")
    result = reinterpreted(numbers.vector(call.arg("val")), dtype_of(dtype))
    return result if width is None else numbers.vector(result, width=width_of(width))


@method(Vector, "to_bits")
def _to_bits(value: Vector, call: Call) -> Vector:
    dtype = call.param("dtype|_dtype?")
    return numbers.vector(value.map(bits.to_bits), None if dtype is None else dtype_of(dtype))


method(SimdType, "from_bits")(lambda kind, call: call.c.call(kind, Items(named={"from_bits": call.arg("bits")})))
method(Vector, "value __index__")(lambda value, call: value)
method(Vector, "__int__")(lambda value, call: numbers.vector(value, I64))


def halved(lanes: Sequence[Expr], combine: Callable[[Expr, Expr], Expr], width: int = 1) -> Vector:
    """Combine the upper half of the lanes with the lower until `width` are left, as Mojo does."""
    while len(lanes) > width:
        half = len(lanes) // 2
        lanes = [*map(combine, lanes[:half], lanes[half:]), *lanes[2 * half :]]
    return Vector(tuple(lanes))


def reduced(op: str, value: Vector, width: int = 1) -> Vector:
    return halved(value.lanes, lambda a, b: build.binary(op, a, b), width)


@method(Vector, "reduce_add reduce_mul reduce_max reduce_min reduce_and reduce_or")
def _reduce(value: Vector, call: Call) -> Vector:
    return reduced(call.name.removeprefix("reduce_"), value, width_of(call.param("size_out?")))


@function("any all")
def _any(call: Call) -> Vector:
    return reduced("or" if call.name == "any" else "and", numbers.vector(call.arg("value"), BOOL))


@method(Vector, "lt le gt ge eq ne")
def _compare(value: Vector, call: Call) -> object:
    other = call.arg("rhs")
    if call.name == "ne":
        return numbers.lanewise(numbers.differ, value, other)
    symbol = next(symbol for symbol, name in numbers.COMPARISONS.items() if name == call.name)
    return numbers.binary(call.c, symbol, value, other)


@method(Vector, "select")
def _select(mask: Vector, call: Call) -> Vector:
    a, b = call.args("true_case false_case")
    if numbers.is_real(a) and numbers.is_real(b):
        raise UnsupportedError("a select between two Float64 literals", remedy="convert one to Float32")
    width = max(len(side.lanes) for side in (mask, *numbers.alike([a, b])))
    sides = [numbers.vector(side, width=width).lanes for side in (mask, *numbers.alike([a, b]))]
    return Vector(tuple(map(build.select, *sides)))


def _within(value: Vector, start: int, count: int) -> slice:
    if not 0 <= start <= len(value.lanes) - count:
        raise InputError(f"lanes {start} to {start + count - 1} are not among a vector's {len(value.lanes)}")
    return slice(start, start + count)


@method(Vector, "slice")
def _slice(value: Vector, call: Call) -> Vector:
    width, offset = call.params("output_width offset?")
    return Vector(value.lanes[_within(value, integer(offset or 0, "an offset"), width_of(width))])


@method(Vector, "insert")
def _insert(value: Vector, call: Call) -> Vector:
    lanes, part = list(value.lanes), numbers.vector(call.arg("value"), value.dtype)
    lanes[_within(value, integer(call.param("offset?") or 0, "an offset"), len(part.lanes))] = part.lanes
    return Vector(tuple(lanes))


@method(Vector, "join interleave")
def _join(value: Vector, call: Call) -> Vector:
    first, second = (side.lanes for side in numbers.alike([value, call.arg("other")]))
    return Vector(first + second if call.name == "join" else sum(zip(first, second, strict=True), ()))


@method(Vector, "split deinterleave")
def _split(value: Vector, call: Call) -> tuple[Vector, Vector]:
    lanes, half = value.lanes, _within(value, 0, 2) and len(value.lanes) // 2
    if call.name == "split":
        return Vector(lanes[:half]), Vector(lanes[half:])
    return Vector(lanes[::2]), Vector(lanes[1::2])


@method(Vector, "shuffle")
def _shuffle(value: Vector, call: Call) -> Vector:
    pool = Vector(sum((side.lanes for side in numbers.alike([value, *call.all_args()])), ()))
    picks = [integer(item, "a lane") for part in call.all_params() for item in parts_of(part)]
    return Vector(tuple(pool.lanes[_within(pool, pick, 1)][0] for pick in picks))


@method(Vector, "rotate_left rotate_right shift_left shift_right reversed")
def _rotate(value: Vector, call: Call) -> Vector:
    if call.name == "reversed":
        return Vector(value.lanes[::-1])
    width, shift = len(value.lanes), integer(call.param("shift"), "a number of lanes")
    if width == 1:
        raise UnsupportedError(f"{call.name} on a scalar", remedy="use << and >>")
    sources = [k + (shift if call.name.endswith("left") else -shift) for k in range(width)]
    kept = [call.name.startswith("rotate") or 0 <= k < width for k in sources]
    zero = build.const(0, value.dtype)
    return Vector(tuple(value.lanes[k % width] if keep else zero for k, keep in zip(sources, kept, strict=True)))


@function("iota")
def _iota(call: Call) -> object:
    dtype, width = call.params("dtype width")
    steps = Vector(tuple(build.const(k, dtype_of(dtype)) for k in range(width_of(width))))
    return numbers.binary(call.c, "+", steps, call.arg("offset?") or 0)
