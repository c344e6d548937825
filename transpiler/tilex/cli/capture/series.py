"""Numbers that were seen, one for each launch, and the formulas that give them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tilex.ir.clauses import evaluate, parse_expression
from tilex.ir.launch import Term
from tilex.ir.ops import Number

Series = tuple[int, ...]
#: Formulas are sought among this many names, the first ones.
_MOST_NAMES = 10


def product(terms: Iterable[Term]) -> Term:
    kept = [term for term in terms if term != 1]
    return " * ".join(f"({t})" if " " in str(t) else str(t) for t in kept) if len(kept) > 1 else next(iter(kept), 1)


class Known:
    """Names whose values at every launch are known."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.series: dict[str, Series] = {}

    def values(self, term: Term) -> tuple[Number | None, ...]:
        expr = parse_expression(term)
        return tuple(evaluate(expr, {name: row[k] for name, row in self.series.items()}) for k in range(self.count))

    def holds(self, clause: str) -> bool:
        return all(value is True for value in self.values(clause))

    def first(self, wanted: Series, candidates: Iterable[Term | None]) -> Term | None:
        return next((term for term in candidates if term is not None and self.values(term) == wanted), None)

    def named(self, wanted: Series, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.series[name] == wanted]

    def new(self, stem: str, values: Series, taken: Iterable[str]) -> str:
        """A size that only the host knows."""
        used = {*taken, *self.series}
        name = next(name for k in itertools.count(1) if (name := stem + f"_{k}" * (k > 1)) not in used)
        self.series[name] = values
        return name

    def derived(self, wanted: Series, sizes: Sequence[str]) -> Term | None:
        """A product of sizes; or, if the launches differ enough to show it, a small multiple of one."""
        factors = {name: self.series[name] for name in sizes[:_MOST_NAMES]}
        forms = [f"{k} * {name}" for name in factors for k in (2, 3, 4)] if len(set(wanted)) > 1 else []
        return next(_products(wanted, factors), None) or self.first(wanted, forms)

    def blocks(self, wanted: Series, sizes: Sequence[str], tiles: Sequence[str]) -> Term | None:
        """One axis of a grid, as a product of sizes and of counts of tiles."""
        factors = {name: self.series[name] for name in sizes[:_MOST_NAMES]}
        for size, tile in itertools.product(sizes[:_MOST_NAMES], tiles[:_MOST_NAMES]):
            pairs = zip(self.series[size], self.series[tile], strict=True)
            factors[f"cdiv({size}, {tile})"] = tuple(-(-n // step) for n, step in pairs)
        return next(_products(wanted, factors), None)


def _products(wanted: Series, factors: Mapping[str, Series]) -> Iterator[str]:
    dividing = [k for k, row in factors.items() if max(row) > 1 and not any(map(int.__mod__, wanted, row))]
    for count in (1, 2, 3):
        for chosen in itertools.combinations(dividing[: 2 * _MOST_NAMES], count):
            if tuple(map(math.prod, zip(*(factors[name] for name in chosen), strict=True))) == wanted:
                yield " * ".join(chosen)
