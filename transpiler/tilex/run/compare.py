"""Whether two runs of a kernel agree, allowing for reordered sums and for nothing else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilex.ir import walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Atomic, Binary, Cast, Dot, Expr, For, Load, Reduce, Scan, Unary, Var, While
from tilex.ir.types import BF16, F16, F32, DType
from tilex.run.inputs import global_buffers, stored
from tilex.run.job import Array, as_numbers, lookup

#: Relative tolerances: a few roundings of a 16-bit float; for f32, a long sum in another order.
RTOL = {F32: 1e-4, F16: 4e-3, BF16: 3e-2}
_TF32_RTOL = 8e-3
#: How much more is allowed where a long sum is kept in 16 bits, since outputs may widen it.
_NARROW_SUMS = 8
#: The step between floats near zero; GPUs may flush f32's subnormals.
_TINY = {F32: 2.0**-126, F16: 2.0**-24, BF16: 2.0**-126}
#: A relative change of the inputs that every float type can hold, and how many such changes are tried.
_NUDGE, _NUDGES = 2.0**-7, 3
#: A larger buffer with the expected bits passes at once, without the working out of its tolerance.
_MOST_MEASURED = 1 << 22

Buffers = Mapping[str, Array]


@dataclass(frozen=True)
class Agreement:
    """`error` is the largest difference, relative to the expected value plus its buffer's typical one."""

    error: float = 0.0
    rtol: float = 0.0
    atol: float = 0.0
    #: The first element that is out of tolerance, in words; empty if none is.
    problem: str = ""


class Tolerance:
    """What a kernel's own arithmetic makes uncertain. `rtol` and `atol` replace the defaults."""

    def __init__(self, kernel: Kernel, rtol: float | None = None, atol: float | None = None, gpu: bool = False) -> None:
        self.kernel, self.rtol, self.atol = kernel, rtol, atol
        nodes = list(walk.postorder(walk.all_inputs(kernel.body)))
        statements = list(walk.statements(kernel.body))
        atomics = [stmt for stmt in statements if isinstance(stmt, Atomic)]
        computed = _computed(kernel, nodes)
        rounded = [node.dtype for node in nodes if isinstance(node, Unary | Binary | Cast) and node in computed]
        summed = [node.dtype for node in nodes if isinstance(node, Reduce | Scan) and node.op in ("add", "mul")]
        summed += [node.dtype for node in nodes if isinstance(node, Dot)]
        summed += [atomic.access.dtype for atomic in atomics if atomic.op == "add"]
        loops = [stmt for stmt in statements if isinstance(stmt, For | While)]
        added = [node for node in nodes if isinstance(node, Binary) and node.op == "add" and node.dtype in (F16, BF16)]
        summed += [c.var.dtype for loop in loops for c in loop.carried if any(c.var in a.operands for a in added)]
        levels = [RTOL.get(dtype, 0.0) for dtype in rounded]
        levels += [RTOL[dtype] * _NARROW_SUMS for dtype in summed if dtype in (F16, BF16)]
        levels += [_TF32_RTOL for node in nodes if gpu and isinstance(node, Dot) and node.tf32]
        self._level = max(levels, default=0.0)
        #: A float that lands on a boundary may round to either integer.
        self.rounds = any(isinstance(n, Cast) and n.dtype.is_int and n.value.dtype.is_float for n in nodes)
        #: Slots that atomics hand out may be filled in any order.
        self.unordered = not {atomic.result for atomic in atomics}.isdisjoint(nodes)

    def relative(self, dtype: DType) -> float:
        return max(RTOL[dtype], self._level) if self.rtol is None else self.rtol


def _computed(kernel: Kernel, nodes: list[Expr]) -> set[Expr]:
    """The floats that may carry a rounding error. A cast of any other comes out the same everywhere."""
    loads = (op for op in walk.memory_ops(kernel.body) if isinstance(op, Load))
    given = {load.result for load in loads if kernel.buffers[load.access.buffer].space is not Space.SCRATCH}
    found: set[Expr] = set()
    for node in (node for node in nodes if node.dtype.is_float and node not in given):
        if isinstance(node, Var | Unary | Binary | Reduce | Scan | Dot) or not found.isdisjoint(node.operands):
            found.add(node)
    return found


class Expectation:
    """What a reference left in the buffers, given `before`. With `rerun`, cancellation in sums is allowed for."""

    def __init__(
        self,
        tolerance: Tolerance,
        before: Mapping[str, Any],
        after: Buffers,
        rerun: Callable[[Mapping[str, Any]], Buffers] | None = None,
    ) -> None:
        self.tolerance, self.before, self.after = tolerance, before, after
        self._rerun = rerun if tolerance.rtol is None and tolerance.atol is None else None
        self.dtypes = {buffer.name: buffer.dtype for buffer in global_buffers(tolerance.kernel)}
        self.written = [name for name in self.dtypes if name in after and not _same_bits(before[name], after[name])]

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(as_numbers(self.after[name], self.dtypes[name])).all() for name in self.written)

    @cached_property
    def _sensitivity(self) -> dict[str, Array]:
        """How far each result moves for a unit of relative error in the inputs."""
        moved: dict[str, Array] = {}
        random = np.random.default_rng(0)
        floats = {name: dtype for name, dtype in self.dtypes.items() if dtype.is_float}
        kernel = self.tolerance.kernel
        constrained = {symbol.key for symbol in walk.symbols(walk.launch_expressions(kernel))}
        free = [
            s.name for s in kernel.scalars.values() if s.dtype is F32 and s.bound is None and s.name not in constrained
        ]
        for _ in range(_NUDGES):
            nudged = {}
            for name, dtype in floats.items():
                factors = 1 + random.choice([-_NUDGE, _NUDGE], self.before[name].shape)
                nudged[id(self.before[name])] = stored(as_numbers(self.before[name], dtype) * factors, dtype)
            assert self._rerun
            values = {name: nudged.get(id(value), value) for name, value in self.before.items()}
            values |= {name: values[name] * (1 + random.uniform(-_NUDGE, _NUDGE)) for name in free if name in values}
            after = self._rerun(values)
            for name in floats.keys() & after.keys():
                change = np.abs(as_numbers(after[name], floats[name]) - as_numbers(self.after[name], floats[name]))
                moved[name] = np.maximum(moved.get(name, 0), np.nan_to_num(change.ravel(), posinf=0) / _NUDGE)
        return moved

    def check(self, buffers: Buffers) -> Agreement:
        """Compare every buffer, inputs too. One that `buffers` lacks counts as left alone."""
        found = []
        with np.errstate(all="ignore"):
            for name, dtype in self.dtypes.items():
                given = lookup(buffers, name)
                got, want = self.before[name] if given is None else given, self.after.get(name, self.before[name])
                is_large = want.size > _MOST_MEASURED
                if (name in self.written and not is_large) or not _same_bits(got, want):
                    got, want = as_numbers(got.ravel(), dtype), as_numbers(want.ravel(), dtype)
                    agreement = self._compare(name, got, want)
                    if agreement.problem and self.tolerance.unordered and got.size == want.size:
                        in_order = self._compare(name, np.sort(got), np.sort(want), is_sorted=True)
                        agreement = agreement if in_order.problem else in_order
                    found.append(agreement)
        return max(found, key=lambda item: (bool(item.problem), item.error, item.rtol), default=Agreement())

    def _compare(self, name: str, got: Array, want: Array, is_sorted: bool = False) -> Agreement:
        if got.size != want.size:
            return Agreement(np.inf, problem=f"{name} has {got.size} elements, not {want.size}")
        dtype, tolerance = self.dtypes[name], self.tolerance
        equal = (got == want) | ((got != got) & (want != want))
        gap = np.where(equal, 0, np.nan_to_num(np.abs(got.astype(float) - want), nan=np.inf, posinf=np.inf))
        size = np.nan_to_num(np.abs(want.astype(float)), posinf=0)
        if dtype.is_float:
            changed = size[(want != as_numbers(self.before[name].ravel(), dtype)) & (size > 0)]
            typical = float(np.median(changed)) if changed.size else 0.0
            rtol = tolerance.relative(dtype)
            atol = rtol * typical + (_TINY[dtype] if rtol else 0) if tolerance.atol is None else tolerance.atol
            wrong = gap > atol + rtol * size
            if wrong.any() and self._rerun and not is_sorted and np.isfinite(gap).all():
                slack = atol + rtol * self._sensitivity.get(name, np.zeros(gap.size))
                atol, wrong = float(slack[wrong].max()), gap > slack + rtol * size
        else:
            typical, rtol, atol, wrong = 1.0, 0.0, 0.0, ~equal
            if tolerance.rounds and gap.max() == 1 and wrong.mean() <= 0.01:
                atol, wrong = 1.0, gap > 1
        error = float(np.where(equal, 0, gap / (size + typical)).max(initial=0))
        if not wrong.any():
            return Agreement(error, rtol, atol)
        at = int(wrong.argmax())
        place = ", ".join(map(str, np.unravel_index(at, self.before[name].shape)))
        shown = f"{got[at]:.7g}, not {want[at]:.7g}" if dtype.is_float else f"{got[at]}, not {want[at]}"
        return Agreement(error, rtol, atol, f"{name}[{place}] is {shown} ({wrong.sum()} of {wrong.size} differ)")


def _same_bits(first: Array, second: Array) -> bool:
    return bool(np.array_equal(first.reshape(-1).view(np.uint8), second.reshape(-1).view(np.uint8)))
