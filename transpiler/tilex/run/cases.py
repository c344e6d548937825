"""The launches that a kernel is tried on: the smallest, ragged, long on each axis, round, and its example."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tilex.ir import walk
from tilex.ir.clauses import evaluate
from tilex.ir.errors import InputError, RunError
from tilex.ir.interpret import Observer, interpret
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Number
from tilex.run.admitted import Admitted, Values
from tilex.run.inputs import SPREADS, Inputs, buffer_layout, global_buffers, interpreter_values
from tilex.run.job import Array

#: What one launch may cost on a CPU: operations of the interpreter, and elements of all buffers.
WORK, ELEMENTS = 16_000, 1 << 20
GPU_ELEMENTS = 1 << 29
#: Sizes to try, largest first. The ragged ones are primes a little past a power of two.
_RAGGED = (16411, 4133, 1061, 269, 131, 67, 37, 19, 11, 5)
_ROUND = (512, 256, 128, 64, 32, 16)
_MOST_LONG_AXES = 4


@dataclass(frozen=True)
class Case:
    sizes: Values
    #: One of `inputs.SPREADS`.
    inputs: str = "random"
    #: Whether buffers that may be the same memory are.
    aliased: bool = False
    #: Too large for anything but a GPU and the source's own route.
    heavy: bool = False


def case_values(inputs: Inputs, case: Case, seed: int = 0, *, positive: bool = False) -> dict[str, Any]:
    """What an .npz for this case would hold."""
    kernel, values = inputs.kernel, inputs.values(case.sizes, case.inputs, seed, positive=positive)
    for names in kernel.aliases if case.aliased else ():
        first, second = (kernel.buffers[name] for name in names)
        is_alike = first.dtype is second.dtype and buffer_layout(first, case.sizes) == buffer_layout(second, case.sizes)
        if is_alike and first.name in values and second.name in values:
            kept, dropped = (second, first) if second.values or second.contents else (first, second)
            values[dropped.name] = values[kept.name]
    return values


def choose_cases(kernel: Kernel, work: int = WORK, *, gpu: bool = False) -> list[Case]:
    """Launches of a checked kernel that each cost about `work` at most. The same kernel always gets the same ones."""
    chooser = _Chooser(kernel, work)
    cases = list(chooser.cases(gpu))
    if not cases:
        remedy = "give values for them under example in the launch file"
        raise InputError(f"tilex finds no small sizes that the clauses of {kernel.name} admit", kernel.loc, remedy)
    return [case for k, case in enumerate(cases) if case not in cases[:k]]


class _TooMuchError(Exception):
    pass


class _Meter(Observer):
    def __init__(self, allowance: float) -> None:
        self.allowance = allowance

    def access(self, op: walk.MemoryOp, offsets: Array, mask: Array, stored: Array | None) -> None:
        self.allowance -= 1 + mask.size / 1024
        if self.allowance < 0:
            raise _TooMuchError


class _Chooser:
    def __init__(self, kernel: Kernel, work: int) -> None:
        self.kernel, self.work = kernel, work
        self.admitted, self.inputs = Admitted(kernel), Inputs(kernel)
        self.axes = [symbol.key for symbol in self.admitted.extents]
        self.example = dict(kernel.example)
        accesses = max(len(list(walk.memory_ops(kernel.body))), 1)
        self.operations = len(list(walk.postorder(walk.all_inputs(kernel.body)))) + 8 * accesses
        self.per_access = self.operations / accesses

    def cases(self, gpu: bool) -> Iterator[Case]:
        short = {name: 3 + 2 * (k % 2) for k, name in enumerate(self.axes)}
        example = self.admitted.near(self._others(0) | short | self.example)
        smallest = self.admitted.near(self._others(0) | dict.fromkeys(self.axes, 1)) or example
        if smallest is None or self._elements(smallest) > (GPU_ELEMENTS if gpu else 64 * ELEMENTS):
            return
        yield Case(smallest)
        apart = ({name: n + 6 * (k % 3) * (n > 30) + 2 * k for k, name in enumerate(self.axes)} for n in _RAGGED[2:])
        ragged = self._largest(apart, self._others(1), self.work / 2, padding=3) or smallest
        yield from (Case(ragged, kind) for kind in SPREADS)
        for turn, name in enumerate(self.axes[:_MOST_LONG_AXES]):
            if sizes := self._largest((short | {name: n} for n in _RAGGED), self._others(turn), self.work):
                yield Case(sizes)
        even = self._largest((dict.fromkeys(self.axes, n) for n in _ROUND), self._others(2), self.work)
        yield Case(even or smallest, aliased=bool(self.kernel.aliases))
        if example and self.example:
            if self._is_affordable(example, 4 * self.work):
                yield Case(example)
            elif gpu and self._elements(example) <= GPU_ELEMENTS:
                yield Case(example, heavy=True)

    def _others(self, turn: int) -> Values:
        """Scalars that size nothing. Odd turns leave the example out, whose epsilons may be too small to see."""
        wanted: Values = {}
        for k, symbol in enumerate(self.admitted.others):
            wanted[symbol.key] = 0.375 + 0.25 * (k % 4) if symbol.dtype.is_float else (2, 3, 0, 1, 7)[(k + turn) % 5]
        return wanted if turn % 2 else wanted | {name: self.example[name] for name in wanted if name in self.example}

    def _largest(
        self, ladder: Iterable[Mapping[str, Number]], others: Values, work: float, padding: int = 0
    ) -> Values | None:
        tried = []
        for wanted in ladder:
            sizes = self.admitted.near({**others, **wanted}, padding)
            if sizes is not None and sizes not in tried and self._is_affordable(sizes, work):
                return sizes
            tried.append(sizes)
        return None

    def _elements(self, sizes: Values) -> int:
        return sum(buffer_layout(buffer, sizes).span for buffer in global_buffers(self.kernel))

    def _is_affordable(self, sizes: Values, work: float) -> bool:
        """Judged by running the first and last blocks until they have used up their share."""
        grid = [int(evaluate(size, sizes) or 1) for size in self.kernel.blocks]
        if math.prod(grid) * self.operations > work or self._elements(sizes) > ELEMENTS:
            return False
        ends = list(dict.fromkeys([(0,) * len(grid), tuple(size - 1 for size in grid)]))
        meter = _Meter(work / self.per_access * len(ends) / math.prod(grid))
        try:
            interpret(self.kernel, interpreter_values(self.kernel, self.inputs.raw(sizes)), meter, ends)
        except _TooMuchError:
            return False
        except RunError:  # the runs that follow will report it
            pass
        return True
