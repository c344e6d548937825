"""Which source lines each printed line comes from. Nothing here does anything outside `traced`.

A planner `stamped`s what it makes from a statement, and a template or the printer puts each item's `mark` on its line.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from tilex.ir.errors import Loc
from tilex.ir.ops import Access, Expr, Var
from tilex.ir.schedule import Named

Origin = frozenset[Loc]
_MARK = re.compile("\ue000([0-9]{1,9})\ue001")
#: The origins marked so far in the trace under way, if there is one.
_traces: list[list[Origin]] = []


@dataclass(frozen=True)
class Traced:
    origin: Origin = field(kw_only=True, default=frozenset(), compare=False, repr=False)


_Item = TypeVar("_Item", bound=Traced)


def _expressions(value: Any) -> Iterator[Expr]:
    if isinstance(value, Expr):
        yield value
    elif isinstance(value, Access):
        yield from (*value.index, value.mask)


def origin_of(step: Any) -> Origin:
    """The places of a statement or a plan's step, and of the arithmetic that it spells out itself."""
    if origin := getattr(step, "origin", None):
        return frozenset(origin)
    found, seen = {getattr(step, "loc", None)}, set[Expr]()
    pending = [expr for item in fields(step) for expr in _expressions(getattr(step, item.name))]
    pending += [step.named.value] if hasattr(step, "named") else []
    while pending:
        expr = pending.pop()
        is_own = (expr.operands and not isinstance(expr, Named)) or (isinstance(expr, Var) and not expr.name)
        if is_own and expr not in seen:
            seen.add(expr)
            found.add(expr.loc)
            pending += expr.operands
    return frozenset(filter(None, found))


def stamped(items: Iterable[_Item], *steps: Any) -> list[_Item]:
    """`items`, with the origin of `steps` on those of them and of their bodies that have none."""
    if not _traces:
        return list(items)
    origin = frozenset[Loc]().union(*map(origin_of, steps))

    def stamp(item: Any) -> Any:
        blocks = {key: getattr(item, key) for key in ("body", "otherwise") if hasattr(item, key)}
        inner = {key: type(block)(map(stamp, block)) for key, block in blocks.items()}
        return item if item.origin else replace(item, origin=origin, **inner)

    return list(map(stamp, items))


def mark(*steps: Any) -> str:
    if not _traces:
        return ""
    _traces[-1].append(frozenset[Loc]().union(*map(origin_of, steps)))
    return f"\ue000{len(_traces[-1]) - 1}\ue001"


def traced(write: Callable[[], str]) -> list[tuple[str, Origin]]:
    """The lines of the text that `write` gives. One that continues an open bracket shares the origin before it."""
    _traces.append([])
    try:
        text = write()
    finally:
        origins = dict(enumerate(_traces.pop()))
    lines: list[tuple[str, Origin]] = []
    depth = 0
    for line in text.rstrip("\n").split("\n"):
        own = frozenset[Loc]().union(*(origins.get(int(number), ()) for number in _MARK.findall(line)))
        is_continued = depth > 0 and not own
        lines.append((_MARK.sub("", line), lines[-1][1] if is_continued else own))
        depth = depth * is_continued + line.count("(") - line.count(")")
    return lines
