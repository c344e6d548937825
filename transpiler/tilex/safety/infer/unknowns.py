"""Block counts and ranges of loaded indices that no guard gives: solved from the room for them, else given a name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import BlockIndex, Expr
from tilex.ir.poly import Poly
from tilex.safety.infer.bounds import open_limit
from tilex.safety.infer.footprint import Footprint
from tilex.safety.infer.layout import Axis, names_a_stride, room_between
from tilex.safety.infer.survey import QUOTIENTS, Survey, is_op, varying_atoms

_POSITION_NAME = re.compile(r"^(tg|t|b|g|p|blk|block|group|prog|program|threadgroup|)_?(id|idx|index|pig|pos)?\d*$|^.$")
_ROW_COUNTS = "m|b|z|rows|height|batch|batches|batch_?size|tokens"
_LENGTHS = "n|count|size|len|length|numel|elements|elems|total"
#: Below this, a constant step in a read is more likely a window's dilation than a row's length.
_LEAST_ROW = 16


def open_count(axis: int) -> Expr:
    """Stands for a number of blocks until that is chosen. No source can spell its name."""
    return build.symbol(f"blocks on axis {axis}")


def is_open(expr: Expr) -> bool:
    return not expr.operands and any(" " in symbol.key for symbol in walk.symbols([expr]))


def open_in(*exprs: Expr) -> list[Expr]:
    return [leaf for leaf in walk.leaves(*exprs) if is_open(leaf)]


class Names:
    """Fresh names for sizes that only the host knows."""

    def __init__(self, kernel: Kernel) -> None:
        keys = [symbol.key for symbol in walk.host_sizes(kernel)]
        self._taken = {kernel.name, *kernel.buffers, *keys, *(key.split(".")[0] for key in kernel.scalars)}
        used = walk.symbols([*walk.all_inputs(kernel.body)])
        self._idle = [
            scalar.name
            for scalar in kernel.scalars.values()
            if scalar.dtype.is_int and scalar.bound is None and build.symbol(scalar.name) not in used
        ]

    def idle(self, pattern: str) -> Expr | None:
        """An integer argument with such a name that the body ignores. Its author passed it as a size."""
        for name in self._idle:
            if re.fullmatch(rf"(\w+\.)?(n_?|num_?)?({pattern})", name, re.IGNORECASE):
                self._idle.remove(name)
                return build.symbol(name)
        return None

    def fresh(self, *wishes: str) -> Expr:
        """The first wish that is free."""
        wanted = [re.sub(r"\W+", "_", wish).strip("_") for wish in wishes]
        numbered = (f"{wanted[-1]}_{k}" for k in range(2, len(self._taken) + 3))
        name = next(name for name in (*wanted, *numbered) if name not in self._taken)
        self._taken.add(name)
        return build.symbol(name)


def stem(buffer_name: str) -> str:
    return re.sub(r"_?ptr$", "", buffer_name, flags=re.IGNORECASE) or buffer_name


def _plural(name: str) -> str | None:
    """`rows` for `row` or `row_idx`; None for a name that says no more than "position"."""
    word = re.sub(r"^(pid|cur|i)_|_?(idx|id|index|Idx|Id|Index|start)$", "", name)
    if not re.fullmatch(r"[A-Za-z]{3,}", word) or _POSITION_NAME.match(name) or _POSITION_NAME.match(word):
        return None
    return word + ("es" if word.endswith(("ch", "sh", "s", "x")) else "s")


@dataclass(frozen=True)
class _Fit:
    """An axis reaches `reach` and has `room`, if that is known."""

    footprint: Footprint
    reach: Poly
    room: Poly | None
    is_outer: bool


def _furthest(footprint: Footprint, axis: Axis) -> list[Poly]:
    """The accesses' reaches, with only the last of each run of unrolled copies."""
    ends: dict[Poly, int] = {}
    for reach in (reach for _, reach in footprint.reaches(axis) if reach):
        ends[reach - reach.offset] = max(reach.offset, ends.get(reach - reach.offset, reach.offset))
    return [start + offset for start, offset in ends.items()]


class Solver:
    """Chooses a value for each open symbol in the survey's grid and in the footprints' reaches."""

    def __init__(self, survey: Survey, footprints: Sequence[Footprint], names: Names) -> None:
        self.survey, self.facts, self.names = survey, survey.facts, names
        self.values: dict[Expr, Expr] = {}
        ordered = sorted(footprints, key=lambda item: (item.buffer.shape is None, not item.is_written))
        self._footprints = ordered
        self._fits = [fit for footprint in ordered for fit in self._fits_of(footprint)]

    def _fits_of(self, footprint: Footprint) -> Iterator[_Fit]:
        if footprint.buffer.shape is not None:
            for axis, extent in footprint.declared:
                yield from (_Fit(footprint, reach, extent, False) for _, reach in footprint.reaches(axis) if reach)
        if footprint.buffer.shape is None or len(footprint.declared) == 1:
            axes = footprint.natural
            for axis, room in zip(axes, room_between(axes), strict=True):
                known = room if room is not None and not names_a_stride(room) else None
                is_outer = axis is not axes[-1]
                yield from (_Fit(footprint, reach, known, is_outer) for reach in _furthest(footprint, axis))

    def resolved(self, expr: Expr) -> Expr:
        return walk.substitute(expr, self.values)

    def _current(self, poly: Poly) -> Poly:
        return self.facts.poly(self.resolved(self.facts.expr(poly))) if self.values else poly

    def solve(self) -> None:
        grid = self.survey.kernel.blocks
        reaches = [self.facts.expr(fit.reach) for fit in self._fits]
        for unknown in open_in(*grid, *reaches):
            while self._solve_one() or self._from_constant_row():
                pass
            if unknown not in self.values:
                self.values[unknown] = self._named(unknown)

    def _undivided(self, reach: Poly, room: Poly) -> tuple[Poly, Poly]:
        """`cdiv(x, d) <= room` as `x <= room * d`."""
        for atom in reach.atoms:
            linear = reach.linear_in(atom)
            if linear and linear[0] == 1 and is_op(atom, "cdiv", *QUOTIENTS) and open_in(atom.operands[0]):
                top, bottom = map(self.facts.poly, atom.operands)
                return top, (room - linear[1]) * bottom + (0 if is_op(atom, "cdiv") else bottom - 1)
        return reach, room

    def _solve_one(self) -> bool:
        for fit in self._fits:
            if fit.room is None or open_in(*fit.room.atoms):
                continue
            reach, room = self._undivided(self._current(fit.reach), fit.room)
            if len(unknowns := open_in(*reach.atoms)) != 1 or unknowns[0] in self.values or open_in(*room.atoms):
                continue
            step, rest = reach.divide((unknowns[0],))
            is_count = _axis_of(unknowns[0]) is not None
            if (
                not step
                or open_in(*step.atoms, *rest.atoms)
                or (is_count and fit.footprint.buffer.space is not Space.GLOBAL)
            ):
                continue
            value = self.survey.quotient("cdiv" if is_count and not rest else "floordiv", room - rest, step)
            if value.constant is None or value.offset > 1:
                self.values[unknowns[0]] = self.facts.expr(value)
                return True
        return False

    def _from_constant_row(self) -> bool:
        """In `x[row * 128 + b * 32 + i]`, `b` has four values."""
        for footprint in self._footprints:
            is_free = footprint.buffer.shape is None or len(footprint.declared) == 1
            for axis in footprint.natural if is_free and footprint.buffer.space is Space.GLOBAL else ():
                for index in axis.indices:
                    steps = {atom: linear[0] for atom in varying_atoms(index) if (linear := index.linear_in(atom))}
                    for block, step in steps.items():
                        unknown = open_count(block.axis) if isinstance(block, BlockIndex) else None
                        if unknown is None or unknown in self.values or unknown not in self.survey.kernel.blocks:
                            continue
                        row = min((other for other in steps.values() if other > step > 0), default=0)
                        if row and row % step == 0 and (footprint.is_written or row >= _LEAST_ROW):
                            self.values[unknown] = build.const(row // step)
                            return True
        return False

    def _named(self, unknown: Expr) -> Expr:
        fits = [fit for fit in self._fits if unknown in open_in(*fit.reach.atoms)]
        axis = _axis_of(unknown)
        if axis is not None:
            wishes = self._count_names(axis, unknown, fits)
            for fit in fits:
                step, rest = fit.reach.divide((unknown,))
                meant = f"{wishes[0]}|{_ROW_COUNTS}" if fit.is_outer else _LENGTHS if step != 1 else wishes[0]
                if step.constant and not rest and (size := self.names.idle(meant)):
                    return build.cdiv(size, step.offset)
            return self.names.fresh(*wishes)
        for fit in fits:
            if linear := fit.reach.linear_in(unknown):
                noun = "rows" if fit.is_outer or linear[0] > 1 else "size"
                shortfall = -linear[1].offset if linear[0] == 1 and linear[1].constant == -1 else 0
                return build.add(self.names.fresh(f"{stem(fit.footprint.buffer.name)}_{noun}"), shortfall)
        source = next(buffer for buffer in self.survey.kernel.buffers.values() if open_limit(buffer) == unknown)
        return self.names.fresh(f"{stem(source.name)}_limit")

    def _count_names(self, axis: int, unknown: Expr, fits: Sequence[_Fit]) -> list[str]:
        block = build.block_index(axis)
        mentions = [operand for node in self.survey.nodes for operand in node.operands if operand == block]
        if unknown not in self.survey.kernel.blocks:  # it counts the quotients of the block index
            mentions = [node for node in self.survey.nodes if is_op(node, *QUOTIENTS) and block in walk.leaves(node)]
        words = [word for mention in mentions if (word := _plural(mention.name))]
        one_each = any(fit.is_outer and fit.reach == Poly.of(unknown) for fit in fits)
        generic = ["rows", "batches"][unknown not in self.survey.kernel.blocks :] if one_each else []
        return [*words[:1], *generic, *(["blocks"] if axis == 0 else []), f"blocks_{'xyz'[axis]}"]


def _axis_of(unknown: Expr) -> int | None:
    return next((axis for axis in range(3) if unknown == open_count(axis)), None)
