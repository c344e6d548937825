"""Lays rescaled sums over tiles: one loop keeps their running peak, and scales them each time it rises."""

from dataclasses import replace

import numpy as np

from tilex.ir import build, walk
from tilex.ir.ops import Expr
from tilex.rewrite import nest
from tilex.rewrite.domains import Domain, under_conditions
from tilex.rewrite.laying import Guards, arranged, with_guard
from tilex.rewrite.nest import RESCALED, Axes, Fold, free_axes, shape_of
from tilex.rewrite.reducing import Reducer, own_axes
from tilex.rewrite.rescaling import weighted

#: A peak starts no lower, so that the difference of two is never NaN.
_LOWEST = float(np.finfo(np.float32).min)
_DEEPEST = 256


class Rescaler(Reducer):
    def fold(self, fold: Fold, dims: Axes, guards: Guards) -> Expr:
        is_online = fold.op == RESCALED or (fold.op == "max" and self.sums_under(fold))
        if is_online and self.recall(self.key(fold)) is None:
            self.run_together(fold)
        return super().fold(fold, dims, guards)

    def sums_under(self, peak: Fold) -> list[Fold]:
        """The upcoming rescaled sums whose largest exponent is `peak`."""
        nodes = walk.postorder(expr for _, exprs in self.upcoming for expr in exprs)
        sums = [node for node in nodes if isinstance(node, Fold) and node.op == RESCALED]
        return [
            node
            for node in sums
            if nest.is_static(free_axes(node))
            and self.home([node]) is not None
            and self.key(_peak(node)) == self.key(peak)
        ]

    def exponents(self, exponent: Expr, frame: Axes, guard: Expr) -> Expr:
        """A product in them is taken whole, since it is the step that gives way where room is short."""
        usual, self.sizing = self.sizing, replace(self.sizing, matrix=(*self.sizing.matrix[:2], _DEEPEST // 2))
        laid = self.lay(exponent, frame, with_guard((), guard))
        self.sizing = usual
        return build.broadcast(laid, shape_of(frame))

    def run_together(self, wanted: Fold) -> None:
        """Compute a sum or a peak, with all the sums that share that peak."""
        peak = _peak(wanted) if wanted.op == RESCALED else wanted
        sums = [*([wanted] if wanted.op == RESCALED else []), *self.sums_under(peak)]
        first, rows = weighted(sums[0]), own_axes(peak)
        alike = [fold for fold in sums if weighted(fold).attributes == first.attributes]
        sums = list({self.key(fold): _renamed(fold, peak) for fold in alike}.values())
        frames = [own_axes(fold) for fold in sums]
        widest = max(sums, key=lambda fold: len(free_axes(fold)))
        sizes = self.sizing.rescaled_steps(widest, own_axes(widest))
        parts = {item: item if sizes[item] == item.extent else nest.axis(sizes[item]) for item in peak.axes}
        axes = tuple(part for part in parts.values() if part.size > 1)

        def trip(part: Domain, carried: list[Expr]) -> list[Expr]:
            (exponent, *factors), (old, largest, *totals) = part.values, carried
            frame = (*rows, *axes)
            exponents = self.exponents(exponent, frame, part.guard)
            inside = build.select(self.lay(part.guard, frame, ()), exponents, -np.inf)
            top = self.reduced(peak, inside, frame, rows)
            higher = build.named(build.maximum(old, top), "higher")
            fade = build.named(build.unary(first.op, build.sub(old, higher)), "fade")
            weights = build.named(build.unary(first.op, build.sub(exponents, arranged(higher, rows, frame))), "weights")
            weight = build.take(weights, frame) if frame else weights
            self.fractions.add(weight)
            nexts = []
            for fold, factor, total, dims in zip(sums, factors, totals, frames, strict=True):
                step = _terms(fold, frame, axes, part.guard, weight, factor)
                added = self.reduced(step, *self.operand(step, dims, ()), dims)
                nexts.append(build.add(build.mul(total, arranged(fade, rows, dims)), added))
            return [higher, build.maximum(largest, top), *nexts]

        inits = [build.full(shape_of(rows), start, peak.dtype) for start in (max(first.floor, _LOWEST), -np.inf)]
        inits += [build.full(shape_of(dims), 0, peak.dtype) for dims in frames]
        names = ["peak", peak.name or "largest", *(fold.name or "total" for fold in sums)]
        domain = Domain(peak.axes, peak.guard, (peak.value, *(weighted(fold).factor for fold in sums)))
        with self.hoisted(sums):
            looped = {item: part for item, part in parts.items() if item is not part}
            _, *results = self.strips(domain, looped, inits, names, rows, trip)
            for fold, value in zip((peak, *sums), results, strict=True):
                self.remember(self.key(fold), value)


def _terms(fold: Fold, frame: Axes, axes: Axes, guard: Expr, weight: Expr, factor: Expr) -> Fold:
    """One trip's sum. Where a mask on the weights' own axes hides a factor, it hides a weight of NaN too."""
    shown, inner = under_conditions(factor, nest.identity("add", fold.dtype))
    if free_axes(shown).issubset(frame):
        guard, factor = build.and_(guard, shown), inner
    return Fold("add", axes, guard, build.mul(weight, factor), dtype=fold.dtype, loc=fold.loc)


def _peak(fold: Fold) -> Fold:
    return replace(fold, op="max", value=weighted(fold).exponent, name="")


def _renamed(fold: Fold, peak: Fold) -> Fold:
    """A sum under `peak`, over that one's axes."""
    rows = dict(zip(own_axes(_peak(fold)), own_axes(peak), strict=True))
    others = {item: nest.axis(item.extent) for item in own_axes(fold) if item not in rows}
    rename = nest.substitution(rows | others | dict(zip(fold.axes, peak.axes, strict=True)))
    return replace(fold, axes=peak.axes, guard=rename(fold.guard), value=rename(fold.value))
