"""Element-wise vector instructions, in their count and mask/repeat forms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tilex.ir import arith, build
from tilex.ir.elements import at as element_at
from tilex.ir.ops import Expr
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I16, I32, U8, U16, U32, DType
from tilex.lift.ascendc import lanes as forms
from tilex.lift.ascendc import numbers
from tilex.lift.ascendc.core import REPEAT_BYTES, Call, Function, Tensor, is_packed
from tilex.lift.ascendc.instruction import Instruction, below
from tilex.lift.ascendc.lanes import Lanes, Strides
from tilex.lift.cpp.operands import NOTHING, Operand

FLOATS = (F16, F32)
_ARITHMETIC = (*FLOATS, I16, I32)
_WORDS = (I16, U16, I32, U32)
_COMPARISONS = ("lt", "gt", "eq", "le", "ge", "ne")


@dataclass(frozen=True)
class _Op:
    """`compute` takes the destination's old value if `accumulates`, then the sources, then the scalars."""

    sources: int
    dtypes: tuple[DType, ...]
    compute: Callable[..., Expr]
    scalars: int = 0
    accumulates: bool = False
    #: The op that combines the repeats, when each adds to the result of the one before.
    combines: str = ""


def require_dtype(call: Call, dtype: DType, allowed: tuple[DType, ...]) -> None:
    if dtype not in allowed:
        names = ", ".join(map(str, allowed))
        raise call.cx.error(f"{call.name} does not take {dtype} on the 910B2", f"Cast to one of {names} first")


def read_form(call: Call, at: int, tensors: list[Tensor], *, whole: bool = False) -> tuple[Lanes, list[Strides]]:
    """From the arguments that start at `at`: a count, or a mask, a number of repeats and each tensor's strides."""
    if len(call) == at + 1 and call.template(0, 1):
        return forms.counted(call, call.integer(at), tensors, 8 if whole else 1), [Strides()] * len(tensors)
    repeats: Expr = build.ONE
    if len(call) == at + 1:
        strides = [Strides()] * len(tensors)
    elif len(call) == at + 4 and len(tensors) == 1:
        strides, repeats = [Strides(call.integer(at + 2), call.integer(at + 3))], call.integer(at + 1)
    elif len(call) == at + 3:
        kind = (
            call.kind(at + 2) or ("Binary" if len(tensors) == 3 or call.name == "Select" else "Unary") + "RepeatParams"
        )
        if not kind.endswith("RepeatParams"):
            raise call.refused()
        fields = list(call.params(at + 2, kind).values())
        strides = [Strides(*pair) for pair in zip(fields, fields[len(fields) // 2 :], strict=False)][: len(tensors)]
        repeats = call.integer(at + 1)
    else:
        raise call.refused()
    return forms.repeated(call, at, repeats, list(zip(tensors, strides, strict=True)), whole=whole), strides


def _operands(instruction: Instruction, positions: range | list[int]) -> list[Tensor]:
    return [instruction.aligned(instruction.call.tensor(position, "UB")) for position in positions]


def _apply(instruction: Instruction, tensors: list[Tensor], at: int, op: _Op, scalars: list[Expr]) -> Operand:
    call, target = instruction.call, tensors[0]
    lanes, strides = read_form(call, at, tensors)
    if len(lanes.shape) == 2 and strides[0].repeat == build.ZERO and op.combines:
        return _combine_repeats(instruction, tensors, lanes, strides, op.combines)
    pairs = list(zip(tensors, strides, strict=True))
    for pair in pairs[1:]:
        forms.require_no_overlap(call, lanes, pairs[0], pair)
    values = [instruction.load(tensor, lanes.index(tensor, s), lanes.mask) for tensor, s in pairs[not op.accumulates :]]
    value = build.broadcast(op.compute(*values, *scalars), lanes.shape)
    instruction.store(target, lanes.index(target, strides[0]), lanes.mask, value)
    return NOTHING


def _combine_repeats(
    instruction: Instruction, tensors: list[Tensor], lanes: Lanes, strides: list[Strides], op: str
) -> Operand:
    """Every repeat writes the same place, which is also its second source."""
    pairs = list(zip(tensors, strides, strict=True))
    target = tensors[0]
    if (tensors[2].pointer, tensors[2].row, strides[2]) != (target.pointer, target.row, strides[0]):
        raise instruction.call.refused("whose repeats overwrite each other", "make the destination the second source")
    source, steps = pairs[1]
    forms.require_no_overlap(instruction.call, lanes, pairs[0], pairs[1])
    identity = build.const(arith.identity(op, source.dtype), source.dtype)
    terms = build.broadcast(instruction.load(source, lanes.index(source, steps), lanes.mask, identity), lanes.shape)
    row = replace(lanes, shape=lanes.shape[1:])
    index, mask = row.index(target, strides[0]), element_at(lanes.mask, (build.ZERO, row.lane))
    total = build.binary(op, instruction.load(target, index, mask), build.reduce(op, terms, 0))
    instruction.store(target, index, mask, total)
    return NOTHING


def _elementwise(op: _Op, call: Call) -> Operand | None:
    if not call.is_tensor(0):
        return None
    instruction = Instruction(call, "V")
    tensors = _operands(instruction, range(op.sources + 1))
    target, source = tensors[0], tensors[-1]
    require_dtype(call, source.dtype, op.dtypes)
    widens = op.accumulates and (target.dtype, source.dtype) == (F32, F16)
    if any(tensor.dtype is not source.dtype for tensor in tensors[widens:]):
        raise call.cx.error(f"the operands of {call.name} have different types", "Cast one of them")
    at = op.sources + 1 + op.scalars
    if op.dtypes == (I16, U16, I32, U32) and not op.scalars and len(call) == at + 1 and _are_masks(tensors):
        count = build.mul(call.integer(at), target.dtype.bits)
        index = build.iota(call.core.extent(count, target.room * target.dtype.bits, what=f"this {call.name}"))
        values = [instruction.load_bits(tensor, index, below(index, count)) for tensor in tensors[1:]]
        instruction.store_bits(target, count, op.compute(*values))
        return NOTHING
    return _apply(instruction, tensors, at, op, [call.number(k, source.dtype) for k in range(op.sources + 1, at)])


def _are_masks(tensors: list[Tensor]) -> bool:
    sources = [area for tensor in tensors[1:] for area in tensor.areas]
    return all(area.dtype is BOOL for area in sources) and all(a.dtype in (BOOL, None) for a in tensors[0].areas)


def _cast(call: Call) -> Operand | None:
    if not call.is_tensor(0):
        return None
    instruction = Instruction(call, "V")
    target, source = tensors = _operands(instruction, range(2))
    rounding = numbers.ROUNDINGS[call.choice(2, "the rounding mode")]
    source_name, name = ("i4" if is_packed(call.arguments[k].type) else str(tensors[k].dtype) for k in (1, 0))
    if (source_name, name) == ("i32", "f16"):
        if call.core.has_unit_scale.expr != build.TRUE:
            raise call.refused("from int32_t to half with a scale that may not be 1", "call SetDeqScale(half(1)) first")
        return _apply(instruction, tensors, 3, _Op(1, (), lambda x: build.cast(build.cast(x, F32), F16)), [])
    if rounding not in (allowed := numbers.CASTS.get((source_name, name), ())):
        remedy = f"use {' or '.join(f'CAST_{mode.upper()}' for mode in allowed)}" if allowed else "cast in two steps"
        raise call.cx.error(f"the 910B2 has no Cast from {source_name} to {name} with CAST_{rounding.upper()}", remedy)
    if "i4" in (source_name, name):
        return _cast_nibbles(instruction, target, source, rounding)
    return _apply(instruction, tensors, 3, _Op(1, (), lambda x: numbers.converted(x, target.dtype, rounding)), [])


def _cast_nibbles(instruction: Instruction, target: Tensor, source: Tensor, rounding: str) -> Operand:
    """Between halves and bytes that hold two values, the first in their low bits."""
    call, packs = instruction.call, source.dtype is F16
    if len(call) != 4 or not set(target.areas).isdisjoint(source.areas):
        raise call.refused("of int4b_t in repeats, or within one buffer", "give it a count, and two buffers")
    call.b.claim(build.eq(build.mod(call.integer(3), 2), 0), "align", "a Cast of int4b_t needs an even count")
    pairs = forms.counted(call, build.floordiv(call.integer(3), 2), [target if packs else source])
    byte, half = build.iota(pairs.shape[0], 0, 2), build.iota(2, 1, 2)
    index, mask, shift = (
        build.add(build.mul(byte, 2), half),
        below(byte, pairs.count),
        build.cast(build.mul(half, 4), U8),
    )
    if packs:
        value = numbers.converted(instruction.load(source, index, mask), I8, rounding)
        nibble = build.and_(build.cast(build.minimum(build.maximum(value, -8), 7), U8), 15)
        instruction.store(target, pairs.lane, pairs.mask, build.reduce("add", build.binary("shl", nibble, shift), 1))
    else:
        high = build.cast(build.binary("shl", instruction.load(source, byte, mask), build.sub(4, shift)), I8)
        instruction.store(target, index, mask, build.cast(build.binary("shr", high, 4), F16))
    return NOTHING


def _compare(call: Call) -> Operand | None:
    if not call.is_tensor(0):
        return None
    instruction = Instruction(call, "V")
    target, *sources = _operands(instruction, range(2 + call.is_tensor(2)))
    op, dtype = _COMPARISONS[call.choice(3, "the comparison")], sources[0].dtype
    require_dtype(call, dtype, (*FLOATS, I32) if op == "eq" else FLOATS)
    width = REPEAT_BYTES // dtype.size
    if len(call) == 5:
        lanes, strides = read_form(call, 4, sources, whole=True)
        count = lanes.count
        whole = build.eq(build.mod(count, width), 0)
        call.b.claim(whole, "align", f"the count of {call.name} does not cover a multiple of {REPEAT_BYTES} bytes")
    else:  # the mask has no effect, and the results are dense
        fields = list(call.params(6, ("Unary", "Binary")[len(sources) - 1] + "RepeatParams").values())
        strides = [Strides(*pair) for pair in zip(fields, fields[len(fields) // 2 :], strict=False)][1:]
        lanes = forms.repeated(call, None, call.integer(5), list(zip(sources, strides, strict=True)))
        count = build.mul(lanes.count, width)
    values = [instruction.load(t, lanes.index(t, s), lanes.mask) for t, s in zip(sources, strides, strict=True)]
    result = build.compare(op, values[0], values[1] if len(values) > 1 else call.number(2, dtype))
    instruction.store_bits(target, count, build.broadcast(result, lanes.shape))
    return NOTHING


def _select(call: Call) -> Operand | None:
    if not call.is_tensor(0):
        return None
    instruction = Instruction(call, "V")
    chooser = instruction.aligned(call.tensor(1, "UB"))
    tensors = _operands(instruction, [0, 2, 3] if call.is_tensor(3) else [0, 2])
    target = tensors[0]
    require_dtype(call, target.dtype, FLOATS)
    lanes, strides = read_form(call, 5, tensors)
    pairs = list(zip(tensors, strides, strict=True))
    for pair in pairs[1:]:
        forms.require_no_overlap(call, lanes, pairs[0], pair)
    shares_bits = call.choice(4, "the mode") == 0
    bit = build.mod(lanes.lane, REPEAT_BYTES // target.dtype.size) if shares_bits else lanes.position
    chosen = instruction.load_bits(chooser, bit, lanes.mask)
    values = [instruction.load(tensor, lanes.index(tensor, steps), lanes.mask) for tensor, steps in pairs[1:]]
    value = build.select(chosen, values[0], values[1] if len(values) > 1 else call.number(3, target.dtype))
    instruction.store(target, lanes.index(target, strides[0]), lanes.mask, value)
    return NOTHING


def _library_function(op: _Op, call: Call) -> Operand | None:
    """A high-level function: `(dst, sources and scalars..., [work], [count])`."""
    if not call.is_tensor(0):
        return None
    instruction = Instruction(call, "V")
    given = [k for k in range(1, len(call)) if call.kind(k) != "LocalTensor" or call.tensor(k).dtype is not U8]
    inputs, rest = given[: op.sources], given[op.sources :]
    tensors = _operands(instruction, [0, *(k for k in inputs if call.is_tensor(k))])
    target = tensors[0]
    require_dtype(call, target.dtype, op.dtypes)
    if len(inputs) != op.sources or len(rest) > 1 or any(tensor.dtype is not target.dtype for tensor in tensors):
        raise call.refused()
    lanes = forms.counted(call, call.integer(rest[0]) if rest else tensors[-1].size, tensors)
    for source in tensors[1:]:
        forms.require_no_overlap(call, lanes, (target, Strides()), (source, Strides()), in_place=False)
    values = [
        instruction.load(call.tensor(k), lanes.lane, lanes.mask) if call.is_tensor(k) else call.number(k, target.dtype)
        for k in inputs
    ]
    for work in (call.tensor(k, "UB") for k in range(1, len(call)) if k not in given):
        instruction.spoil(work, work.size)
    instruction.store(target, lanes.lane, lanes.mask, numbers.in_f32(op.compute)(*values))
    return NOTHING


def _shift(op: str, value: Expr, amount: Expr) -> Expr:
    """A shift may be by the whole width."""
    bits = value.dtype.bits
    shifted = build.binary(op, value, build.minimum(amount, bits - 1))
    return shifted if op == "shr" and value.dtype.is_signed else build.select(build.lt(amount, bits), shifted, 0)


def _accumulated(old: Expr, a: Expr, b: Expr) -> Expr:
    return build.add(old, build.mul(build.cast(a, old.dtype), build.cast(b, old.dtype)))


def _relu(x: Expr) -> Expr:
    return build.maximum(x, 0)


def _unary(op: str) -> Callable[[Expr], Expr]:
    return partial(build.unary, op)


_BINARY = {"Add": "add", "Sub": "sub", "Mul": "mul", "Max": "max", "Min": "min", "Div": "div"}
_INSTRUCTIONS = {
    **{
        name + "s" * scalars: _Op(
            2 - scalars,
            FLOATS if op == "div" else _ARITHMETIC,
            partial(build.binary, op),
            scalars,
            combines=op * (op in ("add", "mul", "max", "min") and not scalars),
        )
        for name, op in _BINARY.items()
        for scalars in (0, 1)
    },
    **{name: _Op(1, FLOATS, _unary(name.lower())) for name in ("Exp", "Abs", "Sqrt", "Rsqrt")},
    "Ln": _Op(1, FLOATS, _unary("log")),
    "Reciprocal": _Op(1, FLOATS, partial(build.div, 1.0)),
    "Relu": _Op(1, (*FLOATS, I32), _relu),
    "LeakyRelu": _Op(1, FLOATS, lambda x, slope: build.select(build.gt(x, 0), x, build.mul(x, slope)), 1),
    "AddRelu": _Op(2, (*FLOATS, I16), lambda a, b: _relu(build.add(a, b))),
    "SubRelu": _Op(2, (*FLOATS, I16), lambda a, b: _relu(build.sub(a, b))),
    "Axpy": _Op(1, FLOATS, _accumulated, 1, accumulates=True),
    "MulAddDst": _Op(2, FLOATS, _accumulated, accumulates=True),
    "FusedMulAdd": _Op(2, FLOATS, lambda old, a, b: build.add(build.mul(a, old), b), accumulates=True),
    **dict.fromkeys(
        ("FusedMulAddRelu", "MulAddRelu"),
        _Op(2, FLOATS, lambda old, a, b: _relu(build.add(build.mul(a, old), b)), accumulates=True),
    ),
    "And": _Op(2, _WORDS, build.and_),
    "Or": _Op(2, _WORDS, build.or_),
    "Not": _Op(1, _WORDS, build.not_),
    "ShiftLeft": _Op(1, _WORDS, partial(_shift, "shl"), 1),
    "ShiftRight": _Op(1, _WORDS, partial(_shift, "shr"), 1),
    "Copy": _Op(1, (*_WORDS, *FLOATS, BF16), lambda x: x),
    "Duplicate": _Op(0, (*_WORDS, *FLOATS, BF16), lambda x: x, 1),
}
_LIBRARY: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{
        name: (1, _unary(name.lower()))
        for name in ("Tanh", "Erf", "Sin", "Cos", "Log", "Log2", "Floor", "Ceil", "Trunc")
    },
    "Round": (1, _unary("rint")),
    "Log10": (1, lambda x: build.mul(build.unary("log", x), 0.4342944819032518)),
    "Tan": (1, lambda x: build.div(build.unary("sin", x), build.unary("cos", x))),
    "Erfc": (1, lambda x: build.sub(1.0, build.unary("erf", x))),
    "Frac": (1, lambda x: build.sub(x, build.unary("trunc", x))),
    "Sign": (1, numbers.sign),
    "Sigmoid": (1, numbers.sigmoid),
    "Silu": (1, lambda x: build.mul(x, numbers.sigmoid(x))),
    "Gelu": (1, numbers.gelu),
    "Power": (2, partial(build.binary, "pow")),
    "Fmod": (2, build.rem),
    "ClampMax": (2, build.minimum),
    "ClampMin": (2, build.maximum),
}
FUNCTIONS: dict[str, Function] = {
    **{name: partial(_elementwise, op) for name, op in _INSTRUCTIONS.items()},
    **{name: partial(_library_function, _Op(count, FLOATS, compute)) for name, (count, compute) in _LIBRARY.items()},
    **dict.fromkeys(("Compare", "Compares", "CompareScalar"), _compare),
    "Cast": _cast,
    "Select": _select,
}
