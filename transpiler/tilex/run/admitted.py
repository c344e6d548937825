"""Finding values of a kernel's symbols that its clauses admit, as near as they can be to those wanted."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from tilex.ir import build, walk
from tilex.ir.clauses import evaluate
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Const, Expr, Number, Symbol
from tilex.ir.types import BOOL, INDEX
from tilex.safety.launches import kernel_symbols, launch_conditions

Values = dict[str, Number]
_TRIES = 6000
#: How many admitted values of one symbol are followed up before an earlier symbol changes.
_BRANCHES = 6
_FLOATS = (1.0, 0.5, 0.125, 1e-5, 0.0, 2.0, -1.0, 1e4)


class Admitted:
    """`extents` size a buffer or the grid, `strides` only lay buffers out, and `others` are the rest."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        buffers = [buffer for buffer in kernel.buffers.values() if buffer.shape]
        shapes = [extent for buffer in buffers for extent in buffer.extents]
        self.extents = _integers([*shapes, *kernel.blocks])
        innermost_first = [stride for buffer in buffers for stride in (buffer.strides or ())[::-1]]
        self.strides = [symbol for symbol in _integers(innermost_first) if symbol not in self.extents]
        self.others = [symbol for symbol in kernel_symbols(kernel) if symbol not in (*self.extents, *self.strides)]
        self._conditions = [*launch_conditions(kernel), *kernel.caps]

    def near(self, wanted: Mapping[str, Number], padding: int = 0) -> Values | None:
        """Admitted values. Where strides are free, rows do not overlap and have `padding` elements between them."""
        order = [*self.extents, *self.others, *self.strides]
        for preferences in dict.fromkeys((self._nesting(padding), self._nesting(0), ())):
            if (found := _Search(order, [*self._conditions, *preferences], wanted).run()) is not None:
                return found
        return None

    def _nesting(self, padding: int) -> tuple[Expr, ...]:
        clauses = []
        for buffer in self.kernel.buffers.values():
            inner: Expr = build.ONE
            for extent, stride in list(zip(buffer.shape or (), buffer.strides or (), strict=False))[::-1]:
                if walk.depends_on(stride, self.strides):
                    clauses.append(build.ge(stride, inner))
                inner = build.add(build.mul(extent, stride), padding)
        return tuple(clauses)


def _integers(roots: Sequence[Expr]) -> list[Symbol]:
    return [symbol for symbol in walk.symbols(roots) if symbol.dtype is INDEX]


class _Search:
    """Backtracking over the symbols in order. A condition is tested once its last symbol has a value."""

    def __init__(self, order: Sequence[Symbol], conditions: Sequence[Expr], wanted: Mapping[str, Number]) -> None:
        self.order, self.wanted, self.tries = order, wanted, _TRIES
        self.due: list[list[Expr]] = [[] for _ in order]
        self.impossible = build.FALSE in conditions
        for condition in conditions:
            if symbols := walk.symbols([condition]):
                self.due[max(map(order.index, symbols))].append(condition)

    def run(self) -> Values | None:
        return None if self.impossible else self._extend({})

    def _extend(self, known: Values) -> Values | None:
        if len(known) == len(self.order):
            return known
        symbol = self.order[len(known)]
        fixed = walk.Rewriter(replacements={s: build.const(known[s.key], s.dtype) for s in self.order[: len(known)]})
        own = [fixed(condition) for condition in self.due[len(known)]]
        for value in itertools.islice(self._passing(symbol, own), _BRANCHES):
            if (found := self._extend(known | {symbol.key: value})) is not None:
                return found
        return None

    def _passing(self, symbol: Symbol, conditions: list[Expr]) -> Iterator[Number]:
        for value in self._candidates(symbol, conditions):
            self.tries -= 1
            if self.tries < 0:
                return
            if all(evaluate(condition, {symbol.key: value}) is True for condition in conditions):
                yield value

    def _candidates(self, symbol: Symbol, conditions: list[Expr]) -> Iterator[Number]:
        """The wanted value, and then what the numbers in the conditions suggest, nearest first."""
        wanted = self.wanted.get(symbol.key, 1)
        numbers = [leaf.value for leaf in walk.leaves(*conditions) if isinstance(leaf, Const)]
        if symbol.dtype is BOOL:
            yield from (bool(wanted), not wanted)
        elif symbol.dtype.is_float:
            yield from (float(wanted), *_FLOATS, *(factor * x for x in numbers for factor in (1.0, 0.5, 2.0)))
        else:
            yield (target := int(wanted))
            found = _suggested(target, sorted({int(x) for x in numbers if 0 < abs(x) < 1 << 30})) - {target}
            yield from sorted(found, key=lambda x: (x < 0, abs(math.log((abs(x) + 0.5) / (abs(target) + 0.5))), x))


def _suggested(target: int, numbers: list[int]) -> set[int]:
    """Bounds and their neighbours, multiples round the target and round the bounds, divisors and powers of two."""
    sizes = [abs(number) for number in numbers]
    pairs = list(itertools.permutations(sizes, 2))
    anchors = {target, *numbers, *sizes, *(c for a, b in pairs for c in (a * b, a // b, a + b, abs(a - b)))}
    steps = {1, *sizes, *(math.lcm(a, b) for a, b in pairs)}
    found = {(anchor // step + k) * step for anchor in anchors for step in steps for k in (-1, 0, 1, 2)}
    found |= {target // step * step + rest for step in sizes for rest in (1, *sizes) if rest < step}
    found |= {part for size in sizes for k in range(1, 65) if size % k == 0 for part in (k, size // k)}
    return found | set(range(9)) | {1 << k for k in range(17)}
