"""Emits CUDA C++: a kernel, and a launcher with C linkage."""

from tilex.ir.ops import FLOAT_UNARY, Bitcast, BlockIndex, Cast, Expr, Unary
from tilex.ir.types import BF16, F16, F32, I64, INDEX, U32, DType
from tilex.lower.output import Emitted
from tilex.lower.threads import emitter
from tilex.lower.threads.cfamily import HOST_TYPES, RESERVED, CSpeller
from tilex.lower.threads.plan import Abilities, Element, Set, Shuffle, ThreadIndex, Update
from tilex.lower.threads.spelling import ATOM, Spelled
from tilex.lower.threads.units import TENSOR_CORE
from tilex.safety.verdict import Checked

_FUNCTIONS = {op: f"{op}f" for op in (*FLOAT_UNARY, "pow", "atan2")}
_FUNCTIONS |= {"abs": "fabsf", "min": "fminf", "max": "fmaxf", "rem": "fmodf", "exp": "__expf"}
_NARROW = {F16: "half", BF16: "bfloat16"}
_SHUFFLES = {"index": "__shfl_sync", "xor": "__shfl_xor_sync", "up": "__shfl_up_sync"}
_ATOMICS = {op: f"atomic{op.title()}" for op in ("add", "min", "max", "and", "or", "xor")} | {"exchange": "atomicExch"}
_WORDS = "threadIdx blockIdx blockDim gridDim warpSize dim3 stream status cudaSuccess cudaStream_t cudaError_t"
_WORDS += " is_aligned version"
_MATHS = """abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi div erf erfc erfcx erfinv exp
    exp10 exp2 expm1 fabs fdim floor fma fmax fmin fmod frexp gamma hypot isfinite isinf isnan j0 j1 jn ldexp lgamma log
    log10 log1p log2 logb modf nan nextafter norm normcdf pow rcbrt remainder rint rnorm round rsqrt signbit sin sincos
    sinh sinpi sqrt tan tanh tgamma trunc y0 y1 yn"""
_C_LIBRARY = """abort bcopy bzero clock exit ffs free half half2 index malloc memcmp memcpy memmove memset printf qsort
    rand random read remove rename rewind select signal strlen system time uint ulong ushort write"""


class _Speller(CSpeller):
    types = HOST_TYPES | {F16: "__half", BF16: "__nv_bfloat16", U32: "unsigned"}
    float_functions = _FUNCTIONS

    def special(self, expr: Expr) -> Spelled:
        match expr:
            case ThreadIndex():
                return "threadIdx.x", ATOM
            case BlockIndex(axis):
                return f"blockIdx.{'xyz'[axis]}", ATOM
            case Shuffle(kind, value, lane):
                return f"{_SHUFFLES[kind]}(~0u, {self(value)}, {self(lane)})", ATOM
            case Cast(value) if expr.dtype in _NARROW:
                return self.call(f"__float2{_NARROW[expr.dtype]}", value)
            case Cast(value) if value.dtype in _NARROW:
                return self.call(f"__{_NARROW[value.dtype]}2float", value)
            case Bitcast(value):
                kinds = [
                    _NARROW.get(d, "float" if d is F32 else "uint" if d is U32 else "ushort")
                    for d in (value.dtype, expr.dtype)
                ]
                return self.call(f"__{kinds[0]}_as_{kinds[1]}", value)
            case Unary("popcount" | "clz" as op, value) if expr.dtype is not INDEX:
                return f"{self.type(expr.dtype)}(__{op[:4]}{'ll' * (expr.dtype.size == 8)}({self(value)}))", ATOM
        return super().special(expr)

    def vector_type(self, dtype: DType, lanes: int) -> str:
        return f"tx_{'packed' if _is_packed(dtype, lanes) else 'vector'}<{self.type(dtype)}, {lanes}>"

    def assignment(self, stmt: Set) -> str:
        """The planner sets a vector's lanes in order, and all of them."""
        assert isinstance(stmt.target, Element)
        array, indices = stmt.target.array, stmt.target.indices
        if array.is_vector and _is_packed(array.dtype, array.extents[-1]):
            return f"{self(array.at(*indices[:-1]))}.set({self.arguments((indices[-1], stmt.value))})"
        return super().assignment(stmt)

    def atomic(self, update: Update) -> str:
        """CUDA's 64-bit atomics take `long long`, and only `min` and `max` a signed one."""
        assert isinstance(update.target, Element)
        dtype = update.target.dtype
        word = "" if dtype is update.target.array.dtype else self.type(dtype)
        if dtype.size == 8:
            word = "long long" if dtype is I64 and update.op in ("min", "max") else "unsigned long long"
        return f"{_ATOMICS[update.op]}({self.pointer(update.target, word)}, {self(update.value)})"


def _is_packed(dtype: DType, lanes: int) -> bool:
    return dtype.size < U32.size <= dtype.size * lanes


def _has_atomic(update: Update) -> bool:
    op, dtype = update.op, update.target.dtype
    if dtype.is_float:
        return op == "add" or (op == "exchange" and dtype is F32)
    return dtype.size >= 4


CUDA = emitter.Language(
    Abilities(
        RESERVED | {*_WORDS.split(), *_FUNCTIONS.values(), *_ATOMICS.values()},
        max_lanes=16,
        simd_reductions=frozenset(),
        has_atomic=_has_atomic,
        matrix_unit=TENSOR_CORE,
        version_flag="is_aligned",
    ),
    _Speller,
    "cuda/kernel.cu.j2",
    ("cuda/prelude.cu.j2", "threads/host.cpp.j2"),
    "Maths: nvcc's default, not --use_fast_math; exp is __expf.",
    frozenset({*_C_LIBRARY.split(), *(name + suffix for name in _MATHS.split() for suffix in ("", "f", "l"))}),
)


def emit(checked: Checked) -> Emitted:
    return emitter.emit(checked, CUDA)[0]
