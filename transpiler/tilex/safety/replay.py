"""Runs a scenario in the interpreter, to see whether a suspected fault really happens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tilex.ir import arith, build, clauses, walk
from tilex.ir.arith import NUMPY_DTYPES, Array
from tilex.ir.devices import Device
from tilex.ir.interpret import Trap, interpret
from tilex.ir.kernel import SIMD_WIDTH, Buffer, Kernel, Model, Space
from tilex.ir.ops import Cast, Claim, Compare, Expr, For, Number, Stmt, While
from tilex.ir.types import BOOL
from tilex.safety.addends import steering
from tilex.safety.launches import Sizes
from tilex.safety.pipes.stalls import StallError, endless_waits
from tilex.safety.pipes.watching import PipeWatcher
from tilex.safety.prover import Scenario
from tilex.safety.verdict import Kind
from tilex.safety.watcher import Fault, TooLongError, Watcher

_MAX_ELEMENTS = 1 << 24
_MAX_WHOLE_GRID = 64
#: Random data repeats with this period, a prime.
_PERIOD = 65_521
_LARGE_FLOAT = 1e4


def size_of(expr: Expr, sizes: Sizes) -> int:
    return int(clauses.evaluate(expr, sizes) or 0)


def thresholds(kernel: Kernel) -> list[float]:
    """The constants that floats are compared with on the way to an address, a mask or a branch, and a large one if
    they become integers there.
    """
    nodes = [
        node for node in walk.postorder(steering(kernel.body)) if node.operands and node.operands[0].dtype.is_float
    ]
    sides = (side for test in nodes if isinstance(test, Compare) for side in test.operands)
    large = [_LARGE_FLOAT] if any(isinstance(node, Cast) and node.dtype.is_int for node in nodes) else []
    return list(dict.fromkeys([*(float(build.constant_of(side) or 0) for side in sides), *large]))


def replay(
    kernel: Kernel, device: Device, scenario: Scenario, seed: int = 0, around: Sequence[float] = ()
) -> list[Fault] | None:
    """The faults seen, in order; None if the scenario is too large to run, or no inputs were found for it.

    Floats are random, or else drawn from the numbers `around` and from far on either side of them.
    """
    sizes = scenario.sizes
    buffers = [buffer for space in Space for buffer in walk.used_buffers(kernel, space) if not buffer.absent]
    if sum(size_of(buffer.span, sizes) for buffer in buffers) > _MAX_ELEMENTS:
        return None
    values: dict[str, Array | Number] = dict(sizes)
    generator = np.random.default_rng(seed)
    for buffer in buffers:
        if buffer.space is Space.GLOBAL:
            data = _contents(buffer, sizes, scenario.inputs.get(buffer.name, {}), generator)
            if data is None:
                return None
            if around and buffer.dtype.is_float:
                pool = [x for number in around for x in (number, 4 * abs(number) + 4, -4 * abs(number) - 4)]
                drawn = generator.choice(np.array([*pool, math.nan]), min(len(data), _PERIOD))
                if seed % 3 == 2:  # alike within a SIMD group, for a test of the group's sum or extreme
                    drawn = np.array(pool)[(np.arange(len(drawn)) // SIMD_WIDTH + seed // 3) % len(pool)]
                data = np.resize(arith.convert(drawn, buffer.dtype), len(data))
            values[buffer.name] = data
    watcher = (PipeWatcher if kernel.model is Model.PIPES else Watcher)(kernel, device)
    try:
        interpret(_with_steps_counted(kernel), values, watcher, scenario.blocks or _some_blocks(kernel, sizes))
    except Trap as trap:
        trapped = Fault(cast(Kind, trap.kind), trap.stmt, trap.message, watcher.where(trap.element))
        return [*watcher.faults.values(), trapped]
    except StallError as stall:
        return [*watcher.faults.values(), *endless_waits(kernel, device, values, stall.block)]
    except TooLongError:
        return list(watcher.faults.values()) or None
    return list(watcher.faults.values())


def _with_steps_counted(kernel: Kernel) -> Kernel:
    """A claim in each loop lets the watcher stop one that runs long and touches no memory."""
    step = Claim(build.TRUE, "type", "")

    def counted(stmt: Stmt) -> list[Stmt]:
        return [replace(stmt, body=(step, *stmt.body)) if isinstance(stmt, For | While) else stmt]

    return replace(kernel, body=walk.map_statements(kernel.body, counted))


def _some_blocks(kernel: Kernel, sizes: Sizes) -> list[tuple[int, ...]] | None:
    """None for a small grid, which runs whole; else the blocks at its corners."""
    grid = [size_of(size, sizes) for size in kernel.blocks]
    if math.prod(grid) <= _MAX_WHOLE_GRID:
        return None
    blocks: list[tuple[int, ...]] = [()]
    for size in grid:
        blocks = [(*block, k) for block in blocks for k in sorted({0, min(1, size - 1), size - 1})]
    return blocks


def _contents(buffer: Buffer, sizes: Sizes, fixed: Mapping[int, int], generator: np.random.Generator) -> Array | None:
    """Data that has the `fixed` elements and keeps the buffer's promises."""
    span, dtype = size_of(buffer.span, sizes), NUMPY_DTYPES[buffer.dtype]
    period = min(span, _PERIOD)
    if buffer.dtype.is_float:
        return np.resize(arith.convert(generator.standard_normal(period), buffer.dtype), span)
    if buffer.contents:
        return np.resize(np.array([size_of(size, sizes) for size in buffer.contents]).astype(dtype), span)
    low, high = (0, 2) if buffer.dtype is BOOL else (1, max(span + 1, 8) if buffer.unique else 8)
    if buffer.values:
        low, high = size_of(buffer.values.low, sizes), size_of(buffer.values.high, sizes)
    low, high = max(low, buffer.dtype.limits[0]), min(high, buffer.dtype.limits[1] + 1, 1 << 62)
    skips = buffer.values.skips if buffer.values else ()
    fixed = {offset: value for offset, value in fixed.items() if 0 <= offset < span}
    if buffer.unique or low >= high:
        spare = [value for value in range(low, min(high, low + span + len(fixed))) if value not in fixed.values()]
        if len(spare) < span - len(fixed) and not skips:
            return None
        data = np.full(span, skips[0] if skips else 0, dtype)
        free = np.setdiff1d(np.arange(span), list(fixed))[: len(spare)]
        data[free] = spare[: len(free)] if buffer.sorted else generator.permutation(spare)[: len(free)]
    else:
        data = np.resize(generator.integers(low, high, period).astype(dtype), span)
        if buffer.values and generator.integers(2):  # faults gather at the ends of the range, and at the skips
            data = np.resize(generator.choice([low, high - 1, *(() if buffer.sorted else skips)], period), span).astype(
                dtype
            )
        data = np.sort(data) if buffer.sorted else data
    for offset, value in sorted(fixed.items()):
        if buffer.sorted and not buffer.unique and value not in skips:
            data[:offset], data[offset:] = np.minimum(data[:offset], value), np.maximum(data[offset:], value)
    for offset, value in fixed.items():
        data[offset] = value
    counted = data[~np.isin(data, skips)]
    if buffer.unique and len(np.unique(counted)) < len(counted):
        return None
    return None if buffer.sorted and np.any(counted[1:] < counted[:-1]) else data
