"""Ascend C as a dialect of C++."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.types import F32, U64
from tilex.lift.ascendc import copies, cube, library, numbers, reductions, resources, shapes, vector
from tilex.lift.ascendc.core import Call, Core, Function
from tilex.lift.ascendc.guesses import KeyGuessedError
from tilex.lift.cpp import conversions, objects
from tilex.lift.cpp.context import Context, Dialect
from tilex.lift.cpp.ctype import CType, Qualifiers, Scalar, bare
from tilex.lift.cpp.operands import NOTHING, Operand, Place, TemplateArgument, Value, scalar
from tilex.lift.cpp.scopes import Declared, Scope
from tilex.lift.cpp.syntax import Node
from tilex.lift.threads import bits

#: Calls that change no result: printing, checks for debugging, and hints to the caches.
_IGNORED = frozenset(
    {"printf", "PRINTF", "DumpTensor", "assert", "ASSERT", "ascendc_assert", "ASCENDC_ASSERT", "InitSocState"}
    | {"SetL2CacheHint", "ICachePreLoad", "DataCachePreload", "SetSysWorkspace", "SetShapeInfo", "__task_type"}
)


def _type_argument(call: Call, position: int) -> Scalar:
    ctype = call.explicit[position] if position < len(call.explicit) else None
    if not isinstance(ctype, CType) or not isinstance(found := bare(ctype), Scalar):
        raise call.refused("without a number's type", "give it as a template argument")
    return found


def _scalar_maths(op: str, call: Call) -> Operand | None:
    if len(call) != 1 or not call.is_number(0):
        return None
    value = conversions.arithmetic(call.cx, call.arguments[0]).expr
    return scalar(build.unary(op, value if op == "abs" or value.dtype.is_float else build.cast(value, F32)))


def _scalar_cast(call: Call) -> Operand:
    rounding = numbers.ROUNDINGS[call.template(0)]
    return scalar(
        numbers.converted(call.number(0, _type_argument(call, 0).dtype), _type_argument(call, 1).dtype, rounding)
    )


def _bit_cast(call: Call) -> Operand:
    return scalar(bits.reinterpret(objects.load(call.cx, call.arguments[0]).expr, _type_argument(call, 0).dtype))


def _tested_key(call: Call) -> Operand:
    assert isinstance(call.cx.dialect, AscendC)
    call.cx.dialect.tested_key = build.int_of(call.number(0, U64))
    return NOTHING


def _tiling_key(call: Call) -> Operand:
    dialect = call.cx.dialect
    assert isinstance(dialect, AscendC)
    if dialect.tiling_key is None and dialect.tested_key is not None:
        raise KeyGuessedError(dialect.tested_key)
    if dialect.tiling_key is None:
        raise call.cx.unsupported("a tiling key with no value", "give tiling_key under constants in the launch file")
    return scalar(build.const(dialect.tiling_key, U64))


_FUNCTIONS: dict[str, Function] = {
    "__tiling_key": _tiling_key,
    "__tested_key": _tested_key,
    **{name: partial(_scalar_maths, op) for op in ("sqrt", "abs") for name in (op, f"{op}f")},
    "fabsf": partial(_scalar_maths, "abs"),
    "__bit_cast": _bit_cast,
    "ScalarCast": _scalar_cast,
    "GetScalarBitcodeValue": lambda call: _bit_cast(Call(call.core, call.name, call.explicit[1:], call.arguments)),
    "__limit": lambda call: scalar(numbers.limit(_type_argument(call, 0).dtype, call.choice(0, "the limit"))),
    **resources.FUNCTIONS,
    **copies.FUNCTIONS,
    **vector.FUNCTIONS,
    **reductions.FUNCTIONS,
    **shapes.FUNCTIONS,
    **cube.FUNCTIONS,
}


class AscendC(Dialect):
    """`core` is set once the kernel's arguments are known, and `tiling` if one of them is a tiling struct."""

    spaces = frozenset[str]()

    def __init__(self, overlaps: Callable[[str, str], bool]) -> None:
        self.library = library.library()[0]
        self._overlaps = overlaps
        self.core: Core | None = None
        self.tiling: CType | None = None
        self.tiling_key: int | None = None
        #: What `TILING_KEY_IS` last compared it with.
        self.tested_key: int | None = None
        #: The types that the vendor's build defines, such as `DTYPE_X` for the buffer `x`.
        self.macros: dict[str, CType] = {}

    def type_named(self, name: str) -> CType | None:
        return self.tiling if name == library.TILING_TYPE else library.TYPES.get(name) or self.macros.get(name)

    def has_template(self, name: str) -> bool:
        return False

    def instantiate(self, cx: Context, name: str, arguments: Sequence[TemplateArgument]) -> CType:
        raise AssertionError(name)

    def has_function(self, name: str) -> bool:
        return name in _FUNCTIONS

    def call(
        self, cx: Context, name: str, explicit: Sequence[TemplateArgument], arguments: Sequence[Operand]
    ) -> Operand | None:
        if name not in _FUNCTIONS or self.core is None:
            return None
        return _FUNCTIONS[name](Call(self.core, name, explicit, arguments))

    def special_call(self, cx: Context, node: Node, scope: Scope) -> Operand | None:
        words = node["function"].words
        name = words[words.index("<") - 1] if "<" in words else words[-1]
        return NOTHING if name in _IGNORED and scope.lookup(name) is None else None

    def conversion_cost(self, source: CType, target: CType) -> int | None:
        return None

    def construct(self, cx: Context, ctype: CType, arguments: Sequence[Value]) -> Value | None:
        return None

    def operate(self, cx: Context, op: str, operands: Sequence[Value]) -> Value | None:
        return None

    def member(self, cx: Context, owner: Value | Place, name: str) -> Operand | None:
        return None

    def subscript(self, cx: Context, owner: Value | Place, index: Expr) -> Operand | None:
        return None

    def shift_count(self, count: Expr) -> Expr:
        return count

    def supplied(self, cx: Context, declared: Declared, ctype: CType) -> Value | None:
        return None

    def allocate(self, cx: Context, name: str, ctype: CType, qualifiers: Qualifiers, node: Node) -> Place | None:
        return None

    def may_overlap(self, first: str, second: str) -> bool:
        return self._overlaps(first, second)
