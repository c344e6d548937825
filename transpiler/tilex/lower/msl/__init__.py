"""Emits Metal Shading Language: a kernel, and a launcher that a C++ host gets by including the same file."""

from dataclasses import replace
from typing import Any

from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import FLOAT_UNARY, Bitcast, BlockIndex, Expr
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I16, I32, I64, INDEX, U8, U16, U32, U64, DType
from tilex.lower.interface import Argument, Interface
from tilex.lower.output import Emitted, templates
from tilex.lower.threads import emitter
from tilex.lower.threads.cfamily import HOST_TYPES, RESERVED, CSpeller
from tilex.lower.threads.plan import Abilities, Array, Element, Home, Shuffle, SimdReduce, ThreadIndex, Update
from tilex.lower.threads.spelling import ATOM, Spelled
from tilex.lower.threads.units import SIMD_MATRIX
from tilex.safety.verdict import Checked

#: Entries in a kernel's table of buffers, from Apple's feature set tables.
SLOTS = 31
_TYPES = {BOOL: "bool", I8: "char", I16: "short", I32: "int", I64: "long", U8: "uchar", U16: "ushort", U32: "uint"}
_TYPES |= {U64: "ulong", F16: "half", BF16: "bfloat", F32: "float"}
# The fast forms of these are wrong for large or negative arguments, and Metal has no `erf`.
_FUNCTIONS = {op: op for op in FLOAT_UNARY} | {op: f"precise::{op}" for op in ("sin", "cos", "tanh", "pow", "atan2")}
_FUNCTIONS |= {"abs": "fabs", "min": "fmin", "max": "fmax", "rem": "precise::fmod", "erf": "tx_erf"}
_SHUFFLES = {"index": "simd_shuffle", "xor": "simd_shuffle_xor", "up": "simd_shuffle_up"}
_REDUCTIONS = {op: f"simd_{op}" for op in ("min", "max", "and", "or", "xor")}
_REDUCTIONS |= {"add": "simd_sum", "mul": "simd_product"}
_SPACES = {Home.GLOBAL: "device", Home.SHARED: "threadgroup", Home.TABLE: "constant"}
_WORDS = """kernel vertex fragment visible device constant thread threadgroup threadgroup_imageblock ray_data
    object_data metal precise fast as_type popcount clz vec atomic mem_flags threadgroup_barrier memory_order_relaxed
    M_PI_F M_E_F MAXHALF simdgroup_matrix block_position thread_position scalars encoder pipeline MTL NS"""


class MetalSpeller(CSpeller):
    types = _TYPES
    host_types = HOST_TYPES | {F16: "_Float16", BF16: "uint16_t"}
    float_functions = _FUNCTIONS

    def special(self, expr: Expr) -> Spelled:
        match expr:
            case ThreadIndex():
                return "thread_position", ATOM
            case BlockIndex(axis):
                return f"block_position.{'xyz'[axis]}", ATOM
            case Shuffle(kind):
                return self.call(_SHUFFLES[kind], *expr.operands)
            case SimdReduce(op, value):
                return self.call(_REDUCTIONS[op], value)
            case Bitcast(value):
                return self.call(f"as_type<{self.type(expr.dtype)}>", value)
        return super().special(expr)

    def type(self, dtype: DType) -> str:
        return HOST_TYPES[I64] if dtype is INDEX else super().type(dtype)

    def space(self, array: Array) -> str:
        return f"{_SPACES[array.home]} {'' if array.home is Home.TABLE else super().space(array)}"

    def vector_type(self, dtype: DType, lanes: int) -> str:
        return f"{self.type(dtype)}{lanes}"

    def atomic_pointer(self, target: Element) -> str:
        return self.pointer(target, f"atomic_{self.type(target.dtype)}")

    def atomic(self, update: Update) -> str:
        assert isinstance(update.target, Element)
        function = f"atomic_{'' if update.op == 'exchange' else 'fetch_'}{update.op}_explicit"
        return f"{function}({self.atomic_pointer(update.target)}, {self(update.value)}, memory_order_relaxed)"


def _has_atomic(update: Update) -> bool:
    assert isinstance(update.target, Element)
    op, dtype, home = update.op, update.target.dtype, update.target.array.home
    return dtype in (I32, U32) or (dtype is F32 and home is Home.GLOBAL and op in ("add", "exchange"))


MSL = emitter.Language(
    Abilities(
        RESERVED
        | {*_WORDS.split(), *_FUNCTIONS.values(), *_SHUFFLES.values(), *_REDUCTIONS.values()}
        | {f"{name}{lanes}" for name in _TYPES.values() for lanes in ("", 2, 3, 4, 8, 16)},
        max_lanes=4,
        simd_reductions=frozenset(_REDUCTIONS),
        has_atomic=_has_atomic,
        matrix_unit=SIMD_MATRIX,
    ),
    MetalSpeller,
    "msl/kernel.metal.j2",
    ("msl/prelude.metal.j2", "threads/host.cpp.j2"),
    "Maths: safe mode (-fno-fast-math); the default mode assumes no infinity or NaN.",
)


def _packed(interface: Interface) -> list[Argument]:
    """The numbers that travel in one struct, where there are too many to have a slot each."""
    arguments = interface.kernel_arguments
    numbers = sorted((item for item in arguments if item.buffer is None), key=lambda item: -item.dtype.size)
    if len(arguments) <= SLOTS:
        return []
    if len(arguments) - len(numbers) + bool(numbers) > SLOTS:
        raise UnsupportedError(f"{interface.name} needs more than Metal's {SLOTS} buffer slots", remedy="merge buffers")
    return numbers


def emit(checked: Checked) -> Emitted:
    def context(interface: Interface) -> dict[str, Any]:
        packed = _packed(interface)
        return {"packed": packed, "slotted": [item for item in interface.kernel_arguments if item not in packed]}

    emitted, interface = emitter.emit(checked, MSL, context)
    fields = {f"scalars.{item.name}": item.name for item in _packed(interface)}
    on_host = templates().get_template("msl/host.metal.j2")
    prelude = tuple(piece if piece.startswith("#if") else on_host.render(piece=piece) for piece in emitted.prelude)
    return replace(emitted, prelude=prelude, launch=replace(emitted.launch, bind={**emitted.launch.bind, **fields}))
