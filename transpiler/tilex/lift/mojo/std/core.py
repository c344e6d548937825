"""Constants, dtypes, ranges, arrays and what can be asked at compile time."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I16, I32, I64, U8, U16, U32, U64, DType
from tilex.lift.mojo import numbers, objects, storage
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.library import METHODS, NAMES, Call, attribute, function, generic, method
from tilex.lift.mojo.statements import Range, require
from tilex.lift.mojo.values import (
    INT,
    Address,
    ArrayType,
    Items,
    Layout,
    Name,
    Place,
    Record,
    SimdType,
    StaticType,
    TupleType,
    Type,
    Vector,
    as_int,
    dtype_of,
    integer,
    misfit,
    scalar,
    type_from,
)
from tilex.lift.threads.values import span

#: By the name of the scalar type. In lower case, it is the name of the `DType`.
DTYPES = {
    **{"Int8": I8, "Int16": I16, "Int32": I32, "Int64": I64, "UInt8": U8, "UInt16": U16, "UInt32": U32, "UInt64": U64},
    **{"Float16": F16, "BFloat16": BF16, "Float32": F32, "Bool": BOOL, "Int": I64, "UInt": U64, "Index": I64},
}
#: The width of a GPU's vector loads.
VECTOR_BYTES = 16
_TARGET_FACTS = {"is_gpu is_nvidia_gpu has_accelerator has_nvidia_gpu_accelerator is_little_endian is_64bit": True} | {
    "is_amd_gpu is_apple_gpu has_amd_gpu_accelerator has_apple_gpu_accelerator is_compile_time": False
}

NAMES |= {"True": True, "False": False, "None": None, "UNKNOWN_VALUE": -1, "Byte": SimdType(U8)}
NAMES |= {f"DType.{name.lower()}": dtype for name, dtype in DTYPES.items()}
NAMES |= {name: SimdType(dtype) for name, dtype in DTYPES.items() if name != "Index"}
NAMES |= dict.fromkeys(("SIMDLength", "SIMDSize"), INT)

for _names, _fact in _TARGET_FACTS.items():
    function(_names)(partial(lambda fact, call: call.params() or fact, _fact))
function("_is_sm_8x_or_newer _is_sm_9x_or_newer _is_sm_9x")(lambda call: True)
function("_is_sm_8x _is_sm_100x _is_sm_100x_or_newer")(lambda call: False)
function("get_gpu_target _get_gpu_target _current_target")(lambda call: Name(("a target",)))
function("_accelerator_arch")(lambda call: "nvidia:sm_90")
function("debug_assert keep assume prefetch launch_dependent_grids wait_on_dependent_grids")(lambda call: None)


def is_open(value: object) -> bool:
    """Whether a type's parameter is left to be inferred."""
    return value is None or (isinstance(value, Name) and value.last == "_")


def stated(count: int | None) -> object:
    """A type's integer parameter, which may have been left to be inferred."""
    return Name(("_",)) if count is None else as_int(count)


@function("constrained")
def _constrained(call: Call) -> None:
    with suppress(UnsupportedError):
        require(call.c, call.parameters.positional[0], "constrained")


@function("is_defined get_defined_int get_defined_bool env_get_int env_get_bool")
def _defined(call: Call) -> object:
    """What `-D` gives."""
    name, default = call.params("name default?")
    text = call.c.defines.get(str(name))
    if call.name == "is_defined":
        return text is not None
    if text is None and default is not None:
        return default
    if call.name.endswith("bool"):
        return text in ("1", "true", "True", "TRUE", "on", "On", "ON")
    if text is None or not re.fullmatch(r"-?\d{1,18}", text):
        raise InputError(f"{name} is not defined as an integer", remedy=f"give -D {name}=VALUE")
    return as_int(int(text))


@function("get_defined_string env_get_string")
def _defined_text(call: Call) -> object:
    name, default = call.params("name default?")
    if (text := call.c.defines.get(str(name), default)) is None:
        raise InputError(f"{name} is not defined", remedy=f"give -D {name}=VALUE")
    return text


@function("get_defined_dtype env_get_dtype")
def _defined_dtype(call: Call) -> object:
    given = _defined_text(call)
    return call.c.attribute(Name(("DType",)), given.removeprefix("DType.")) if isinstance(given, str) else given


@function("String StaticString")
def _text(call: Call) -> str:
    """Text exists only at compile time."""

    def spelt(value: object) -> str:
        if isinstance(value, DType):
            return next(name.lower() for name, dtype in DTYPES.items() if dtype is value)
        if isinstance(number := numbers.literal(value), bool):
            return str(number)
        return value if isinstance(value, str) else str(integer(value, "a part of a string"))

    return "".join(map(spelt, call.all_args()))


@function("print")
def _print(call: Call) -> None:
    raise UnsupportedError("print in a kernel", remedy="remove it")


@function("type_of __type_of")
def _type_of(call: Call) -> object:
    kind = storage.type_of(*call.places("value"))
    if isinstance(kind, StaticType):
        return kind.value.erased if isinstance(kind.value, Layout) else kind.value
    return kind


@function("rebind rebind_var")
def _rebind(call: Call) -> object:
    kind, value = call.param("dest_type"), call.arg("src")
    if isinstance(value, Vector) and isinstance(kind, SimdType) and kind.dtype not in (None, value.dtype):
        raise InputError(f"rebind cannot change {value.dtype} to {kind.dtype}", remedy="use cast")
    return call.c.convert(value, kind)


@function("materialize global_constant")
def _materialize(call: Call) -> object:
    return call.param("value")


@function("likely unlikely")
def _hinted(call: Call) -> object:
    return call.arg("val")


@function("swap")
def _swap(call: Call) -> None:
    first, second = map(call.c.place, call.places("lhs rhs"))
    a, b = call.c.load(first), call.c.load(second)
    call.c.assign(first, b)
    call.c.assign(second, a)


def _measure(name: str, kind: Type) -> Vector:
    if name.startswith("align"):
        return as_int(storage.align_of(kind))
    size = storage.size_of(kind)
    return as_int(
        VECTOR_BYTES // (size or 1) if name.startswith("simd") else 8 * size if name.startswith("bit") else size
    )


@function("size_of sizeof align_of alignof simd_width_of simdwidthof bit_width_of bitwidthof")
def _measure_type(call: Call) -> Vector:
    return _measure(call.name, type_from(call.params("type|dtype other?")[0]))


_DTYPE_TESTS: dict[str, Callable[[DType], bool]] = {
    "is_floating_point": lambda dtype: dtype.is_float,
    "is_integral": lambda dtype: dtype.is_int,
    "is_numeric": lambda dtype: dtype is not BOOL,
    "is_signed": lambda dtype: dtype.is_signed or dtype.is_float,
    "is_unsigned": lambda dtype: dtype.is_int and not dtype.is_signed,
    "is_half_float": lambda dtype: dtype in (F16, BF16),
    "is_float8": lambda dtype: False,
}
method(DType, " ".join(_DTYPE_TESTS))(lambda dtype, call: _DTYPE_TESTS[call.name](dtype))
method(DType, "size_of sizeof bit_width bitwidth")(lambda dtype, call: _measure(call.name, SimdType(dtype)))


@function("get_accum_type")
def _accumulator_type(call: Call) -> DType:
    dtype = dtype_of(call.param("dtype"))
    return F32 if dtype.is_float else dtype


@function("range")
def _range(call: Call) -> Range:
    values = call.all_args()
    if not all(isinstance(value, Vector) and value.dtype is U64 for value in values):  # an Int's range takes a UInt
        values = [numbers.vector(v, I64) if isinstance(v, Vector) and v.dtype is U64 else v for v in values]
    given = [vector.scalar for vector in numbers.alike(values)] if values else []
    if not 1 <= len(given) <= 3 or not given[0].dtype.is_int:
        raise InputError("range takes one to three integers")
    zero, one = (build.const(number, given[0].dtype) for number in (0, 1))
    return Range(zero, given[0], one) if len(given) == 1 else Range(*(*given, one)[:3])


@function("reversed")
def _reversed(call: Call) -> Range:
    values = call.arg("value")
    if not isinstance(values, Range) or span(values.step)[0] < 1:
        raise UnsupportedError("reversed of anything but a rising range")
    start, stop, step = (build.cast(part, I64) for part in (values.start, values.stop, values.step))
    last = build.add(start, build.mul(build.floordiv(build.sub(build.sub(stop, start), 1), step), step))
    return Range(last, build.sub(start, 1), build.unary("neg", step))


@function("len")
def _length(call: Call) -> object:
    (value,) = call.places("value")
    if objects.defines(value, "__len__"):
        return objects.call_method(call.c, value, "__len__")
    match storage.type_of(value):
        case SimdType(_, int(count)) | ArrayType(_, int(count)):
            return as_int(count)
        case TupleType(items) | StaticType(Items(items) | Layout(items)):
            return as_int(len(items))
    raise misfit(value, "an array, a tuple or a vector")


def parts_of(value: object) -> tuple[object, ...]:
    """The items of a tuple, an array or a list literal; any other value alone."""
    if isinstance(value, Record) and isinstance(value.type, ArrayType):
        return value.items
    return value.positional if isinstance(value, Items) else value if isinstance(value, tuple) else (value,)


@generic("InlineArray Array StaticTuple List", "type|ElementType|element_type|T? size|length?")
def _array_type(element: object, count: object) -> Type:
    length = None if is_open(count) else integer(count, "an array's length", least=0)
    return ArrayType(None if is_open(element) else type_from(element), length)


@generic("IndexList StaticIntTuple", "size? element_type?")
def _index_list_type(count: object, dtype: object) -> Type:
    return _array_type(INT, count)


@function("Tuple")
def _tuple(call: Call) -> object:
    return call.c.convert(tuple(call.all_args()), _tuple_type(None, Call(call.c, "", Items(), call.parameters)))


def _tuple_type(_: object, call: Call) -> object:
    parts = call.given.positional
    return TupleType(tuple(map(type_from, parts))) if parts else None


METHODS[type(NAMES["Tuple"]), "Tuple"] = _tuple_type
method(TupleType, "__init__")(lambda kind, call: call.c.convert(tuple(call.all_args()), kind))


def array(c: Context, items: list[object], element: Type | None = None) -> Record:
    if not items and element is None:
        raise UnsupportedError("an empty array of no type", remedy="give its type and length")
    element = element or storage.type_of(next((item for item in items if isinstance(item, Vector)), items[0]))
    return Record(ArrayType(element, len(items)), tuple(c.convert(item, element) for item in items))


@method(ArrayType, "__init__")
def _new_array(kind: ArrayType, call: Call) -> object:
    named = dict(call.given.named)
    if named.pop("uninitialized", None) or named.pop("unsafe_uninitialized", None):
        return storage.undefined(kind)
    items = [call.c.load(item) for item in (*call.given.positional, *([named.pop("fill")] if "fill" in named else []))]
    if set(named) - {"__list_literal__"}:
        raise UnsupportedError(f"an array made with {min(named)}", remedy="use fill or uninitialized")
    if len(items) == 1 and not isinstance(kind.element, ArrayType | TupleType):
        items = list(parts_of(items[0]))
    if not items:
        return Record(kind, (as_int(0),) * (kind.count or 0)) if kind.element == INT else storage.undefined(kind)
    if len(items) == 1 and kind.count:
        items *= min(kind.count, storage.MAX_SCALARS + 1)
    elif kind.count not in (None, len(items)):
        raise InputError(f"an array of {kind.count} is given {len(items)} values")
    return array(call.c, items, kind.element)


@function("Index")
def _index_list(call: Call) -> Record:
    return array(call.c, [numbers.vector(item, I64) for item in call.all_args()], INT)


@method(Record, "flattened_length product")
def _product(value: Record, call: Call) -> Vector:
    return as_int(build.product(map(numbers.offset, value.items)))


@method(Place, "unsafe_ptr")
def _array_start(place: Place, call: Call) -> Address:
    assert isinstance(place.type, ArrayType) and place.type.element
    return Address(place.pointer, place.type.element)


method(Place, "unsafe_get")(lambda place, call: call.c.subscript(place, Items(tuple(call.args("idx")))))
attribute(ArrayType, "size length rank")(lambda kind, c: stated(kind.count))
attribute(SimdType, "dtype type")(lambda kind, c: kind.dtype)
attribute(SimdType, "size length")(lambda kind, c: stated(kind.width))


def limit(dtype: DType, name: str) -> Vector:
    """`name` says which: it starts with `max`, `min`, `inf`, `neg` or `nan`, and may have `finite` in it."""
    name = name.lower()
    if not dtype.is_float:
        return scalar(build.const(dtype.limits[name.startswith("max")], dtype))
    finite = {F16: 65504.0, BF16: (2 - 2.0**-7) * 2.0**127, F32: (2 - 2.0**-23) * 2.0**127}[dtype]
    size = math.nan if name == "nan" else finite if "finite" in name else math.inf
    return scalar(build.const(-size if name.startswith(("min", "neg")) else size, dtype))


for _name in ("MAX", "MIN", "MAX_FINITE", "MIN_FINITE"):
    attribute(SimdType, _name)(
        partial(lambda name, kind, c: numbers.vector(limit(dtype_of(kind), name), width=kind.width), _name)
    )
function("max_finite min_finite max_or_inf min_or_neg_inf inf neg_inf nan")(
    lambda call: limit(dtype_of(call.param("dtype")), call.name)
)
