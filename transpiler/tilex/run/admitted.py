"""Finding values of a kernel's symbols that its clauses admit, as near as they can be to those wanted."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

from tilex.ir import build, walk
from tilex.ir.clauses import evaluate
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Compare, Const, Expr, Number, Symbol
from tilex.ir.types import BOOL, INDEX
from tilex.safety.launches import kernel_symbols, launch_conditions

Values = dict[str, Number]
_TRIES = 6000
#: How many admitted values of one symbol are followed up before an earlier symbol changes.
_BRANCHES = 6
#: Where a stride is looked for, and the largest number that it is expected to be a multiple of.
_STRIDES, _MOST_STEP = range(1, 1 << 30), 1024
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
        # A size that must reach a multiple of a later one is found only when that one is chosen first.
        self._orders = dict.fromkeys(
            (*sizes, *self.others, *self.strides) for sizes in (self.extents, self.extents[::-1])
        )
        self._conditions = [*(conditions := launch_conditions(kernel)), *self._without_others(conditions)]
        self._searches: dict[int, list[_Search]] = {}
        own = [test for test in self._conditions if set(walk.symbols([test])) <= set(self.extents)]
        self._extents_alone = _Search(self.extents, own)

    def _without_others(self, conditions: Sequence[Expr]) -> list[Expr]:
        """What the clauses imply of the extents alone: `offset + n <= width` leaves no launch with `n > width`."""
        unsigned = {
            name for name, scalar in self.kernel.scalars.items() if scalar.dtype.is_int and not scalar.dtype.is_signed
        }
        offsets = [s for s in self.others if s.key in unsigned or build.ge(s, 0) in conditions]
        facts, implied = Facts(), []
        for test in conditions:
            if isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne"):
                taken, rest = facts.slack(test).partition(lambda monomial: any(monomial == (s,) for s in offsets))
                if taken and len(rest.atoms) > 1 and all(c < 0 for c in taken.terms.values()):
                    implied.append(build.ge(facts.expr(rest), 0))
        return implied

    def extents_near(self, wanted: Mapping[str, Number]) -> Values | None:
        """Only the extents, under the clauses that speak of nothing else. This is far quicker than `near`."""
        return self._extents_alone.run(wanted)

    def near(self, wanted: Mapping[str, Number], padding: int = 0) -> Values | None:
        """Admitted values. Where strides are free, rows do not overlap and have `padding` elements between them."""
        if padding not in self._searches:
            preferences = dict.fromkeys((self._nesting(padding), self._nesting(0), ()))
            self._searches[padding] = [
                _Search(order, [*self._conditions, *more]) for order in self._orders for more in preferences
            ]
        for search in self._searches[padding]:
            if (found := search.run(wanted)) is not None:
                return found if all(evaluate(cap, found) is True for cap in self.kernel.caps) else None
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

    def __init__(self, order: Sequence[Symbol], conditions: Sequence[Expr]) -> None:
        self.order, self.tries = order, _TRIES
        self.wanted: Mapping[str, Number] = {}
        self.due: list[list[Expr]] = [[] for _ in order]
        self.impossible = build.FALSE in conditions
        for condition in conditions:
            if symbols := walk.symbols([condition]):
                self.due[max(map(order.index, symbols))].append(condition)

    def run(self, wanted: Mapping[str, Number]) -> Values | None:
        self.wanted, self.tries = wanted, _TRIES
        return None if self.impossible else self._extend({})

    def _extend(self, known: Values) -> Values | None:
        if len(known) == len(self.order):
            return known
        for value in itertools.islice(self._passing(known), _BRANCHES):
            if (found := self._extend(known | {self.order[len(known)].key: value})) is not None:
                return found
        return None

    def _passing(self, known: Values) -> Iterator[Number]:
        symbol, conditions, values = self.order[len(known)], self.due[len(known)], dict(known)
        for value in self._candidates(symbol, conditions, known):
            values[symbol.key] = value
            self.tries -= 1
            if self.tries < 0:
                return
            if all(evaluate(condition, values) is True for condition in conditions):
                yield value

    def _candidates(self, symbol: Symbol, conditions: list[Expr], known: Values) -> Iterator[Number]:
        """The wanted value, and then what the numbers in the conditions suggest, nearest first."""
        wanted = self.wanted.get(symbol.key, 1)
        if symbol.dtype is BOOL:
            yield from (bool(wanted), not wanted)
        elif symbol.dtype.is_float:
            yield float(wanted)
            yield from (*_FLOATS, *(k * x for x in _numbers(conditions, known) for k in (1.0, 0.5, 2.0)))
        else:
            yield (target := int(wanted))
            if symbol.key not in self.wanted:
                yield from _least(symbol, conditions, known)
            numbers = sorted({int(x) for x in _numbers(conditions, known) if 0 < abs(x) < 1 << 30})
            found = _suggested(target, numbers) - {target}
            yield from sorted(found, key=lambda x: (x < 0, abs(math.log((abs(x) + 0.5) / (abs(target) + 0.5))), x))


def _numbers(conditions: list[Expr], known: Values) -> list[Number]:
    """The constants in the conditions, once the known values are put in."""
    given = [s for s in walk.symbols(conditions) if s.key in known]
    fixed: dict[Expr, Expr] = {s: build.const(known[s.key], s.dtype) for s in given}
    leaves = walk.leaves(*map(walk.Rewriter(replacements=fixed), conditions))
    return [leaf.value for leaf in leaves if isinstance(leaf, Const)]


def _least(symbol: Symbol, conditions: list[Expr], known: Values) -> Iterator[int]:
    """The first admitted value from the symbol's lower bounds on, which is what a stride wants."""
    orderings = [test for test in conditions if isinstance(test, Compare) and test.op not in ("eq", "ne")]
    floors = [test for test in orderings if evaluate(test, known | {symbol.key: _STRIDES[-1]})]

    def holds(tests: list[Expr] | list[Compare], value: int) -> bool:
        return all(evaluate(test, known | {symbol.key: value}) is True for test in tests)

    step = math.lcm(*(_modulus(test, symbol) for test in conditions))
    multiples = range(step, _STRIDES.stop, step)
    reach = next((1 << k for k in range(0, 31, 3) if holds(floors, step << k)), len(multiples))
    first = bisect_left(multiples[:reach], True, key=lambda value: holds(floors, value))
    return itertools.islice((value for value in multiples[first : first + _MOST_STEP] if holds(conditions, value)), 1)


def _modulus(test: Expr, symbol: Symbol) -> int:
    match test:
        case Compare("eq", Binary("mod", whole, Const(int(size))), Const(0)) if whole == symbol and size > 0:
            return size
    return 1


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
