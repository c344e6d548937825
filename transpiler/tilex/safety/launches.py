"""The launches that a kernel's facts admit, and small examples of them."""

import math
import random
from collections.abc import Iterator, Set
from functools import cached_property

from tilex.ir import build, clauses, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Compare, Expr, Number, Symbol
from tilex.ir.types import BOOL, INDEX

Sizes = dict[str, Number]
_FLOATS = (1.0, 0.5, 1e-5, 0.0, 2.0, -1.0, 1e4)
_LARGEST_STRIDE = 1 << 31


def launch_conditions(kernel: Kernel) -> list[Expr]:
    """All that holds of the sizes in an admitted launch, apart from the caps."""
    found = [*kernel.requires, *kernel.assumes, *(build.ge(size, 1) for size in kernel.blocks)]
    for buffer in kernel.buffers.values():
        found += [build.ge(extent, 1) for extent in buffer.shape or ()]
        found += [build.ge(stride, 0) for stride in buffer.strides or ()]
        if buffer.values and not buffer.values.skips:
            needed = build.product(buffer.shape or ()) if buffer.unique else build.ONE
            found.append(build.ge(build.sub(buffer.values.high, buffer.values.low), needed))
    used = {symbol.key for symbol in kernel_symbols(kernel)}
    for scalar in kernel.scalars.values():
        if scalar.dtype.is_int and (scalar.bound is not None or scalar.name in used):
            value = build.symbol(scalar.name) if scalar.bound is None else scalar.bound
            found += [build.ge(value, scalar.dtype.limits[0]), build.le(value, scalar.dtype.limits[1])]
    return [condition for condition in dict.fromkeys(found) if condition != build.TRUE]


def kernel_symbols(kernel: Kernel) -> list[Symbol]:
    return walk.symbols([*walk.launch_expressions(kernel), *walk.all_inputs(kernel.body)])


class Launches:
    def __init__(self, kernel: Kernel, facts: Facts) -> None:
        self.conditions = launch_conditions(kernel)
        self.symbols = kernel_symbols(kernel)
        self._all = [*self.conditions, *kernel.caps]
        self._facts = facts
        strides = [stride for buffer in kernel.buffers.values() for stride in (buffer.strides or ())[::-1]]
        extents = walk.symbols([extent for buffer in kernel.buffers.values() for extent in buffer.shape or ()])
        self._strides = [symbol for stride in strides for symbol in walk.symbols([stride]) if symbol not in extents]

    @cached_property
    def _keys(self) -> dict[Expr, set[str]]:
        return {condition: {symbol.key for symbol in walk.symbols([condition])} for condition in self.conditions}

    def conditions_on(self, keys: Set[str]) -> list[Expr]:
        """Those that name no other size."""
        return [condition for condition, named in self._keys.items() if named <= keys]

    @cached_property
    def least(self) -> Sizes | None:
        return next(self.examples((1,)), None)

    def admits(self, sizes: Sizes) -> bool:
        return all(clauses.evaluate(condition, sizes) is True for condition in self._all)

    def completed(self, sizes: Sizes) -> Sizes:
        """`sizes` with a value for every symbol; floats get one that suits the clauses, if any does."""
        full: Sizes = {s.key: sizes.get(s.key, _FLOATS[0] if s.dtype.is_float else 1) for s in self.symbols}
        for symbol in self.symbols:
            if symbol.dtype is BOOL:
                full[symbol.key] = bool(full[symbol.key])
            elif symbol.dtype.is_float:
                own = build.all_of(c for c in self._all if walk.symbols([c]) == [symbol])
                full[symbol.key] = next((x for x in _FLOATS if clauses.evaluate(own, {symbol.key: x})), _FLOATS[0])
        return full

    def _near(self, symbol: Symbol, wanted: int) -> int:
        if symbol.dtype is not INDEX:
            return wanted % 2
        (low, high), step = self._facts.bounds(symbol), self._facts.divisor(symbol) or 1
        value = -(-int(max(wanted, low)) // step) * step
        return value if value <= high or math.isinf(high) else int(high) // step * step

    def examples(self, scales: tuple[int, ...], tries: int = 1) -> Iterator[Sizes]:
        """Admitted sizes, found without the solver: one near a scale and the rest small, then all near it."""
        generator = random.Random(0)
        integers = [symbol for symbol in self.symbols if not symbol.dtype.is_float]
        seen: list[Sizes] = []
        for scale in scales:
            choices = [[scale if other is s else min(scale, 2) for other in integers] for s in integers[::-1]]
            choices = [*choices[: tries - 1], [scale] * len(integers)]
            choices += [[generator.choice((1, 2, 3, scale)) for _ in integers] for _ in range(tries - len(choices))]
            for wanted in choices:
                sizes = self.completed({s.key: self._near(s, n) for s, n in zip(integers, wanted, strict=True)})
                if sizes not in seen:
                    seen.append(sizes)
                    if self.admits(sizes) or (self._strides and self.admits(sizes := self._spread(sizes))):
                        yield sizes

    def _spread(self, sizes: Sizes) -> Sizes:
        """`sizes` with each stride, innermost first, made large enough for the clauses that bound it from below."""
        for symbol in dict.fromkeys(self._strides):
            tests = [test for test in self.conditions if isinstance(test, Compare) and test.op in ("ge", "gt")]
            wanted = build.all_of(test for test in tests if walk.symbols([test.left]) == [symbol])
            value = int(sizes[symbol.key])
            while clauses.evaluate(wanted, sizes | {symbol.key: value}) is False and 0 < value < _LARGEST_STRIDE:
                value *= 2
            sizes = sizes | {symbol.key: value}
        return sizes
