"""Random contents for a kernel's buffers that keep every promise of its launch facts."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from tilex.ir import build, walk
from tilex.ir.arith import NUMPY_DTYPES
from tilex.ir.clauses import evaluate
from tilex.ir.errors import RunError
from tilex.ir.facts import Facts
from tilex.ir.interpret import Observer, interpret
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Binary, Bitcast, Cast, Expr, Load, Number
from tilex.ir.types import BOOL, DType
from tilex.run.job import Array, Layout, storage_dtype

#: The kinds of input, with the spread of their floats. `ties` draws from a handful of values.
SPREADS = {"random": 1.0, "ties": 1.0, "small": 1 / 16, "large": 4.0}
_UNSIZED = 16


def buffer_layout(buffer: Buffer, sizes: Mapping[str, Number]) -> Layout:
    if buffer.shape is None:
        return Layout.dense((_UNSIZED,))
    return Layout(_integers(buffer.shape, sizes), _integers(buffer.element_strides, sizes))


def _integers(exprs: Iterable[Expr], sizes: Mapping[str, Number]) -> tuple[int, ...]:
    return tuple(int(evaluate(expr, sizes) or 0) for expr in exprs)


def global_buffers(kernel: Kernel) -> list[Buffer]:
    """The arguments that have memory of their own."""
    buffers = [param for param in kernel.params if isinstance(param, Buffer) and param.space is Space.GLOBAL]
    return [buffer for buffer in buffers if not buffer.absent and not buffer.same_as]


def interpreter_values(kernel: Kernel, values: Mapping[str, Any]) -> dict[str, Any]:
    """Private copies of generated values, as the interpreter takes them."""
    copies = {b.name: values[b.name].copy().view(NUMPY_DTYPES[b.dtype]) for b in global_buffers(kernel)}
    return {**values, **copies}


class Inputs:
    """Makes what an .npz would hold. A strided buffer comes as its flat storage, gaps included."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        loads = [op for op in walk.memory_ops(kernel.body) if isinstance(op, Load)]
        origins: dict[Expr, set[str]] = {load.result: {load.access.buffer} for load in loads}
        #: Integer buffers that hold packed fields, so that every bit counts; and those that hold divisors.
        self._packed: set[str] = {op.access.buffer for op in loads if self._is_retyped(op)}
        self._divisors: set[str] = set()
        for expr in walk.postorder(walk.all_inputs(kernel.body)):
            if expr.operands and expr.dtype.is_int:
                origins[expr] = {name for operand in expr.operands for name in origins.get(operand, ())}
            if isinstance(expr, Binary) and expr.op in ("shr", "and", "xor"):
                self._packed |= origins.get(expr, set())
            elif isinstance(expr, Binary) and expr.op in ("div", "rem", "floordiv", "mod", "cdiv"):
                self._divisors |= origins.get(expr.right, set())
        self._embedded = [op.access for op in loads if op.access.dtype.is_float and self._is_retyped(op)]
        nodes = walk.postorder(walk.all_inputs(kernel.body))
        punned = [node.value for node in nodes if isinstance(node, Bitcast) and node.dtype.is_float]
        whole = [value.value if isinstance(value, Cast) else value for value in punned]
        #: Integer buffers whose elements are the bits of floats.
        self._float_bits = {op.access.buffer for op in loads if op.result in whole and op.result.dtype.size > 1}

    def _is_retyped(self, load: Load) -> bool:
        return load.access.dtype is not self.kernel.buffers[load.access.buffer].dtype

    @cached_property
    def _float_fields(self) -> list[tuple[Buffer, int, DType]] | None:
        """Where floats lie along the last axis of byte buffers; None if only a run can tell."""
        facts, fields = Facts(self.kernel if self._embedded else None), []
        for access in self._embedded:
            buffer = self.kernel.buffers[access.buffer]
            if buffer.space is not Space.GLOBAL:
                continue
            if buffer.dtype.size > 1 or not buffer.shape or buffer.element_strides[-1] != build.ONE:
                return None
            index = facts.split(access.index[0], buffer) if access.flat else access.index
            start, length = facts.poly(index[-1]).constant if index else None, build.int_of(buffer.shape[-1])
            if start is None or length is None or not 0 <= start <= length - access.dtype.size:
                return None
            fields.append((buffer, start, access.dtype))
        return list(dict.fromkeys(fields))

    def values(
        self, sizes: Mapping[str, Number], kind: str = "random", seed: int = 0, *, positive: bool = False
    ) -> dict[str, Any]:
        """Every buffer, scalar and size. `sizes` are admitted values of the kernel's symbols."""
        draw = _Draw(np.random.default_rng(seed), kind, positive)
        values = self.raw(sizes, draw)
        if self._float_fields is not None:
            for buffer, start, dtype in self._float_fields:
                records = buffer_layout(buffer, sizes).view(values[buffer.name].reshape(-1))
                field = records[..., start : start + dtype.size]
                floats = stored(draw.floats(field.size // dtype.size) / 16, dtype)
                field[...] = floats.view(field.dtype).reshape(field.shape)
        else:
            copies = interpreter_values(self.kernel, values)
            with suppress(RunError):  # the runs that follow will report it
                interpret(self.kernel, copies, _FloatPlanter(self.kernel, (values, copies), draw))
        twins = {buffer.name: buffer.same_as for buffer in self.kernel.buffers.values() if buffer.same_as}
        return values | {name: values[other] for name, other in twins.items() if other in values}

    def raw(self, sizes: Mapping[str, Number], draw: "_Draw | None" = None) -> dict[str, Any]:
        """Values that steer the kernel as real ones would, though floats kept in bytes may be NaN."""
        draw = draw or _Draw(np.random.default_rng(0), "random", positive=False)
        values: dict[str, Any] = dict(sizes)
        for scalar in self.kernel.scalars.values():
            bound = None if scalar.bound is None else evaluate(scalar.bound, sizes)
            number = values.get(scalar.name, 1) if bound is None else bound
            values[scalar.name] = _as_scalar(number, scalar.dtype)
        for buffer in global_buffers(self.kernel):
            layout = buffer_layout(buffer, sizes)
            flat = self._contents(buffer, layout, sizes, draw)
            values[buffer.name] = flat if buffer.strides else flat.reshape(layout.shape)
        return values

    def _contents(self, buffer: Buffer, layout: Layout, sizes: Mapping[str, Number], draw: "_Draw") -> Array:
        dtype, count = buffer.dtype, layout.span
        if dtype.is_float:
            flat = draw.floats(count)
        elif dtype is BOOL:
            flat = draw.random.integers(2, size=count)
        elif buffer.name in self._float_bits and dtype.size < 8:
            return draw.floats(count).astype(f"f{dtype.size}").view(storage_dtype(dtype))
        elif buffer.name in self._packed or dtype.size == 1:
            flat = draw.bits(dtype, count)
        else:
            flat = draw.integers(dtype, count)
        if buffer.name in self._divisors:
            flat[flat == 0] = 1
        elements = layout.view(flat)
        if buffer.values or buffer.unique:
            elements[...] = draw.indices(buffer, sizes, elements.size).reshape(layout.shape)
        elif buffer.sorted:
            elements[...] = np.sort(elements, axis=None).reshape(layout.shape)
        if buffer.contents:
            flat[: len(buffer.contents)] = _integers(buffer.contents, sizes)
        return stored(flat, dtype)


def stored(numbers: Array, dtype: DType) -> Array:
    return numbers.astype(NUMPY_DTYPES[dtype]).view(storage_dtype(dtype))


def _as_scalar(number: Number, dtype: DType) -> Number:
    if dtype.is_float:
        return float(np.float32(number).astype(NUMPY_DTYPES[dtype]))
    return bool(number) if dtype is BOOL else int(number)


class _Draw:
    def __init__(self, random: np.random.Generator, kind: str, positive: bool) -> None:
        self.random, self.kind, self.positive = random, kind, positive

    def floats(self, count: int) -> Array:
        if self.kind == "ties":
            return self.random.choice([0.25, 0.5, 0.75] if self.positive else [-1, -0.5, 0, 0.5, 1], count)
        if self.positive:
            return 0.1 + 0.8 * self.random.random(count, np.float32)
        return self.random.standard_normal(count, np.float32) * SPREADS[self.kind]

    def bits(self, dtype: DType, count: int) -> Array:
        low, high = dtype.limits
        numbers = self.random.integers(low, high, count, storage_dtype(dtype), endpoint=True)
        if self.positive:  # with the top bit of each byte clear, no float that is put together from them overflows
            numbers = (numbers.view(np.uint8) & 0x7F).view(numbers.dtype)
        return self.random.choice(numbers[:4], count) if self.kind == "ties" else numbers

    def integers(self, dtype: DType, count: int) -> Array:
        """Half of them small enough to pass a kernel's own test of an index."""
        few = self.random.integers(int(self.positive), 4, count)
        many = self.random.integers(1 if self.positive else -40 * dtype.is_signed, 100, count)
        return few if self.kind == "ties" else np.where(self.random.random(count) < 0.5, few, many)

    def indices(self, buffer: Buffer, sizes: Mapping[str, Number], count: int) -> Array:
        promised = buffer.values
        low, high = _integers((promised.low, promised.high), sizes) if promised else (0, count)
        low, high = max(low, buffer.dtype.limits[0]), min(high, buffer.dtype.limits[1] + 1, 1 << 62)
        skips = promised.skips if promised else ()
        kept = int(self.random.binomial(count - 1, 0.8)) + 1 if skips else count
        kept = 0 if high <= low else min(kept, high - low) if buffer.unique else kept
        if buffer.unique:
            chosen = low + self.random.choice(max(high - low, 1), kept, replace=False)
        else:
            chosen = self.random.integers(low, max(high, low + 1), kept)
            if kept > 3:
                chosen[[kept // 3, kept // 2]] = low, high - 1
            chosen = self.random.choice(chosen[:3], kept) if kept and self.kind == "ties" else chosen
        found: Array = self.random.choice(skips or [low], count)
        found[np.sort(self.random.permutation(count)[:kept])] = np.sort(chosen) if buffer.sorted else chosen
        return found


class _FloatPlanter(Observer):
    """Random bytes make NaNs and huge floats. This puts ordinary ones wherever the kernel reads a float from bytes."""

    def __init__(self, kernel: Kernel, holders: Iterable[Mapping[str, Any]], draw: _Draw) -> None:
        self.kernel, self.holders, self.draw = kernel, list(holders), draw
        self.planted: dict[str, Array] = {}

    def access(self, op: walk.MemoryOp, offsets: Array, mask: Array, _stored: Array | None) -> None:
        buffer, dtype = self.kernel.buffers[op.access.buffer], op.access.dtype
        if buffer.space is not Space.GLOBAL or not dtype.is_float or dtype is buffer.dtype:
            return
        memories = [holder[buffer.name].reshape(-1).view(np.uint8) for holder in self.holders]
        planted = self.planted.setdefault(buffer.name, np.zeros(memories[0].size, bool))
        starts = np.unique(np.broadcast_to(offsets, mask.shape)[mask]) * buffer.dtype.size
        starts = starts[(starts >= 0) & (starts + dtype.size <= planted.size)]
        starts = starts[~planted[starts]]
        planted[starts] = True
        floats = stored(self.draw.floats(starts.size) / 16, dtype).view(np.uint8).reshape(-1, dtype.size)
        for memory in memories:
            memory[starts[:, None] + np.arange(dtype.size)] = floats
