"""The launches that a kernel is tried on: the smallest, ragged, long on each axis, round, and its example."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tilex.ir import build, walk
from tilex.ir.clauses import evaluate
from tilex.ir.errors import InputError, RunError
from tilex.ir.interpret import Observer, interpret
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Body, Expr, For, Number, While
from tilex.run.admitted import Admitted, Values
from tilex.run.inputs import SPREADS, Inputs, buffer_layout, global_buffers, interpreter_values
from tilex.run.job import Array

#: What one launch may cost on a CPU: operations of the interpreter, and elements of all buffers.
WORK, ELEMENTS = 24_000, 1 << 20
GPU_ELEMENTS = 1 << 29
#: Sizes to try, largest first. The ragged ones are primes a little past a power of two.
_RAGGED = (16411, 4133, 1061, 269, 131, 67, 37, 19, 11, 5)
_ROUND = (512, 256, 128, 64, 32, 16)
_MOST_LONG_AXES = 6
#: With more axes than this, launches get less work each, and the outer axes least, but for the grid's first.
_FEW_AXES = 3
#: Below this length, an axis may be made longer by shortening the others.
_LONG = 300
#: A kernel whose smallest launch is already costly gets a multiple of that cost, up to a multiple of the work.
_TIMES_THE_LEAST, _TIMES_THE_WORK = 16, 10
_ACCESS_COST = 8


@dataclass(frozen=True)
class Case:
    sizes: Values
    #: One of `inputs.SPREADS`.
    inputs: str = "random"
    #: Whether buffers that may be the same memory are.
    aliased: bool = False
    #: Too large for anything but a GPU and the source's own route.
    heavy: bool = False
    is_round: bool = field(default=False, compare=False)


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


def elements_of(kernel: Kernel, sizes: Values) -> int:
    return sum(buffer_layout(buffer, sizes).span for buffer in global_buffers(kernel))


def choose_cases(kernel: Kernel, work: int = WORK, *, gpu: bool = False) -> list[Case]:
    """Launches of a checked kernel that each cost about `work` at most. The same kernel always gets the same ones."""
    cases = _chosen(kernel, kernel.example, work, gpu)
    if not cases:
        remedy = "give values for them under example in the launch file"
        raise InputError(f"tilex finds no small sizes that the clauses of {kernel.name} admit", kernel.loc, remedy)
    return [case for k, case in enumerate(cases) if case not in cases[:k]]


@lru_cache(maxsize=4)
def _chosen(kernel: Kernel, _example: object, work: int, gpu: bool) -> tuple[Case, ...]:
    return tuple(_Chooser(kernel, work).cases(gpu))


class _TooMuchError(Exception):
    pass


class _Meter(Observer):
    """Counts the interpreter's work, by what each access is known to bring with it."""

    def __init__(self, costs: Mapping[int, float], allowance: float) -> None:
        self.costs, self.allowance, self.used = costs, allowance, 0.0

    def access(self, op: walk.MemoryOp, offsets: Array, mask: Array, stored: Array | None) -> None:
        self.used += self.costs[id(op)] * (1 + mask.size / 1024)
        if self.used > self.allowance:
            raise _TooMuchError


def _access_costs(body: Body, roots: Iterable[Expr], seen: set[Expr]) -> dict[int, float]:
    """Each body's operations, shared among its accesses. An operation counts in the outermost body that needs it."""
    nested = [stmt for stmt in body if walk.bodies(stmt)]
    direct = [expr for stmt in body if not walk.bodies(stmt) for expr in walk.inputs(stmt)]
    own = list(walk.postorder([*direct, *roots], seen))
    seen.update(own)
    costs: dict[int, float] = {}
    for stmt in nested:
        for inner in walk.bodies(stmt):
            costs |= _access_costs(inner, walk.inputs(stmt), seen)
    accesses = [id(stmt) for stmt in body if isinstance(stmt, walk.MemoryOp)]
    sharers = accesses or list(costs)
    return costs | {key: costs.get(key, _ACCESS_COST) + len(own) / len(sharers) for key in sharers}


class _Chooser:
    def __init__(self, kernel: Kernel, work: float) -> None:
        self.kernel, self.work = kernel, work
        self.admitted, self.inputs = Admitted(kernel), Inputs(kernel)
        self.axes = [symbol.key for symbol in self.admitted.extents]
        self.example = dict(kernel.example)
        self.costs = _access_costs(kernel.body, (), set())

    def cases(self, gpu: bool) -> Iterator[Case]:
        short, ones = {name: 3 + 2 * (k % 2) for k, name in enumerate(self.axes)}, dict.fromkeys(self.axes, 1)
        example = self.admitted.near(self._others(0) | short | self.example)
        smallest = self.admitted.near(self._others(0) | ones) or example
        if smallest is None or elements_of(self.kernel, smallest) > (GPU_ELEMENTS if gpu else 64 * ELEMENTS):
            return
        yield Case(smallest)
        most = _TIMES_THE_WORK * self.work
        least = min(self._cost(smallest, most), most)
        inner, is_wide = self._inner_axes(), len(self.axes) > _FEW_AXES
        self.work = max(self.work, min(_TIMES_THE_LEAST * least, most)) / (1 + is_wide)

        cheap = self._cheap_axes(ones, 1.5 * least)
        few, fewer, fewest = (sizes | cheap for sizes in (short, dict.fromkeys(self.axes, 2), ones))
        apart = [{name: n + 6 * (k % 3) * (n > 30) + 2 * k for k, name in enumerate(self.axes)} for n in _RAGGED[2:]]
        ladder = [{name: max(n, cheap.get(name, 1)) for name, n in sizes.items()} for sizes in apart]
        ragged = self._largest([*ladder, few], self._others(1), self.work / 2, padding=3)
        if ragged is None:  # however much it costs, one launch has more than one of everything
            ragged = self.admitted.near(self._others(1) | fewer, padding=3) or smallest
            yield Case(ragged)
            ladder = [fewest | dict.fromkeys(inner, n) for n in _RAGGED[-4:] if is_wide]
            ragged = self._largest(ladder, self._others(1), self.work / 4, padding=3) or ragged
        yield from (Case(ragged, kind) for kind in SPREADS)
        across = [symbol.key for symbol in walk.symbols(self.kernel.blocks[:1])]
        for turn, name in enumerate(
            sorted(self.axes, key=lambda name: is_wide and name not in inner)[:_MOST_LONG_AXES]
        ):
            is_alone = is_wide and name in inner
            rests = [(n, rest) for n in _RAGGED for rest in ([few] if n > _LONG and not is_alone else [few, fewest])]
            share = 1 if name in across or not is_wide else 1 / 2 if is_alone else 1 / 4
            if sizes := self._largest((rest | {name: n} for n, rest in rests), self._others(turn), share * self.work):
                yield Case(sizes)
        ladder = [dict.fromkeys(self.axes, n) for n in _ROUND]
        ladder += [rest | dict.fromkeys(inner, n) for n in _ROUND[-2:] for rest in (fewer, ones)]
        even = self._largest(ladder, self._others(2), self.work / (1 + is_wide))
        yield Case(even or smallest, aliased=bool(self.kernel.aliases), is_round=True)
        if example and self.example:
            if self._cost(example, 4 * self.work) < math.inf:
                yield Case(example)
            elif gpu and elements_of(self.kernel, example) <= GPU_ELEMENTS:
                yield Case(example, heavy=True)

    def _inner_axes(self) -> list[str]:
        """Those that size the last axis of a buffer that is not constant."""
        shapes = ([e for e in buffer.shape or () if walk.symbols([e])] for buffer in global_buffers(self.kernel))
        lasts = [shape[-1] for shape in shapes if shape]
        return [symbol.key for symbol in walk.symbols(lasts)]

    def _cheap_axes(self, ones: Mapping[str, int], most: float) -> dict[str, int]:
        """Sizes for the axes that can grow together at little cost, as those within one tile can."""
        found: dict[str, int] = {}
        for k, name in reversed(list(enumerate(self.axes))):
            sizes = self.admitted.near({**self._others(0), **ones, **found, name: 19 + 2 * k})
            if sizes and self._cost(sizes, most) < math.inf:
                found[name] = 19 + 2 * k
        return found

    def _others(self, turn: int) -> Values:
        """Scalars that size nothing. Odd turns leave the example out, whose epsilons may be too small to see."""
        wanted: Values = {}
        counts = (2, 3 if self.axes else 37, 0, 1, 7)  # with every extent fixed, one of these may be the length
        for k, symbol in enumerate(self.admitted.others):
            wanted[symbol.key] = 0.375 + 0.25 * (k % 4) if symbol.dtype.is_float else counts[(k + turn) % 5]
        return wanted if turn % 2 else wanted | {name: self.example[name] for name in wanted if name in self.example}

    def _largest(
        self, ladder: Iterable[Mapping[str, Number]], others: Values, work: float, padding: int = 0
    ) -> Values | None:
        tried = []
        for wanted in ladder:
            if self._is_plainly_too_large(wanted, work):
                continue
            sizes = self.admitted.near({**others, **wanted}, padding)
            if sizes is not None and sizes not in tried and self._cost(sizes, work) < math.inf:
                return sizes
            tried.append(sizes)
        return None

    def _is_plainly_too_large(self, wanted: Mapping[str, Number], work: float) -> bool:
        """Judged by the extents alone, since the search for strides that would hold them is long."""
        sizes = self.admitted.extents_near(wanted) or {}

        def count(extents: Iterable[Expr]) -> int:
            return math.prod(int(evaluate(extent, sizes) or 1) for extent in extents)

        stepped = (
            [extent for extent, stride in zip(b.extents, b.element_strides, strict=True) if stride != build.ZERO]
            for b in global_buffers(self.kernel)
            if b.shape
        )
        return count(self.kernel.blocks) * _ACCESS_COST > work or sum(map(count, stepped)) > ELEMENTS

    def _counted(self, body: Body, sizes: Values) -> float | None:
        """The most that a block can cost, if the sizes alone say how long its loops are."""
        total = 0.0
        for stmt in body:
            if isinstance(stmt, walk.MemoryOp):
                total += self.costs[id(stmt)] * (1 + math.prod(stmt.access.shape) / 1024)
            elif bodies := walk.bodies(stmt):
                inner = [self._counted(part, sizes) for part in bodies]
                span = [evaluate(e, sizes) for e in (stmt.start, stmt.stop, stmt.step)] if isinstance(stmt, For) else []
                if None in (*inner, *span) or isinstance(stmt, While):
                    return None
                start, stop, step = (int(number or 0) for number in span or (0, 1, 1))
                total += len(range(start, stop, max(step, 1))) * max(cost or 0 for cost in inner)
        return total

    def _cost(self, sizes: Values, most: float) -> float:
        """Counted, or else judged by running the first and last blocks; infinite if it passes `most`."""
        grid = [int(evaluate(size, sizes) or 1) for size in self.kernel.blocks]
        if math.prod(grid) * _ACCESS_COST > most or elements_of(self.kernel, sizes) > ELEMENTS:
            return math.inf
        if (each := self._counted(self.kernel.body, sizes)) is not None:
            total = max(each, _ACCESS_COST) * math.prod(grid)
            return total if total <= most else math.inf
        ends = list(dict.fromkeys([(0,) * len(grid), tuple(size - 1 for size in grid)]))
        share = len(ends) / math.prod(grid)
        meter = _Meter(self.costs, most * share)
        try:
            interpret(self.kernel, interpreter_values(self.kernel, self.inputs.raw(sizes)), meter, ends)
        except _TooMuchError:
            return math.inf
        except RunError:  # the runs that follow will report it
            pass
        return max(meter.used, _ACCESS_COST * len(ends)) / share
