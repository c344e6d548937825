"""Shapes and strides from the elements that a buffer's accesses reach, and the clauses that those rest on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from tilex.ir import build, walk
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Binary, Const, Expr, Iota, Symbol
from tilex.ir.poly import Poly
from tilex.safety.infer.bounds import Bounds
from tilex.safety.infer.layout import UNIT, Axis, declared_axes, flat_axis, natural_axes, room_between
from tilex.safety.infer.survey import Site, coefficients, exact_quotient, varying_atoms


@dataclass
class Footprint:
    """One buffer's accesses. `clauses` gathers what the answers so far have had to assume."""

    buffer: Buffer
    bounds: Bounds
    clauses: list[Expr] = field(default_factory=list)

    @cached_property
    def sites(self) -> list[Site]:
        return self.bounds.survey.sites_of(self.buffer)

    @property
    def is_written(self) -> bool:
        return any(site.writes for site in self.sites)

    @cached_property
    def natural(self) -> list[Axis]:
        flat = self.buffer.space is not Space.GLOBAL or any(len(site.indices) != 1 for site in self.sites)
        return [flat_axis(self.sites)] if flat else natural_axes(self.sites, self.bounds)

    @cached_property
    def renamed_strides(self) -> list[tuple[Poly, Poly]]:
        """Stride arguments that the accesses use in place of the declared strides, and the strides they stand for."""
        declared = [self.bounds.facts.poly(stride) for stride in self.buffer.element_strides]
        if len(declared) != len(self.natural) or self.buffer.space is not Space.GLOBAL:
            return []
        pairs = [(axis.stride, stride) for axis, stride in zip(self.natural, declared, strict=True)]
        different = [(used, stride) for used, stride in pairs if used != stride]
        named = set(walk.symbols([*self.buffer.extents, *self.buffer.element_strides]))
        is_free = all(len(used.atoms) == 1 and not named & set(walk.symbols(used.atoms)) for used, _ in different)
        return different if is_free and all(site.op.access.flat for site in self.sites) else []

    @cached_property
    def declared(self) -> list[tuple[Axis, Poly]]:
        """Each axis of a buffer whose shape is given, with its extent."""
        axes = self.natural if self.renamed_strides else declared_axes(self.buffer, self.sites, self.bounds)
        return list(zip(axes, map(self.bounds.facts.poly, self.buffer.extents), strict=True)) if axes else []

    def reaches(self, axis: Axis) -> Iterator[tuple[Site, Poly | None]]:
        """One more than each site's largest index."""
        for site, index in zip(self.sites, axis.indices, strict=True):
            most = None
            if self.buffer.space is not Space.GLOBAL:  # on-chip memory is sized for a full block
                most = self.bounds.upper(index, tuple(g for g in site.guards if not _has_sizes(g)))
            if most is None or most.constant is None:
                most = self.bounds.upper(index, site.guards)
            yield site, None if most is None else most + 1 + (site.overhang if axis.stride == UNIT else 0)

    def _whole_tiles(self, reach: Poly, site: Site) -> Poly:
        """`T * cdiv(n, T)` comes of an access with no mask, whose author took `n` for a multiple of `T`."""
        facts = self.bounds.facts
        for atom in reach.atoms:
            if isinstance(atom, Binary) and atom.op == "floordiv" and (size := build.int_of(atom.right)):
                tiles, rest = reach.divide((atom,), size)
                if tiles and facts.proves(build.eq(build.mod(atom.left, size), 0)):
                    reach = tiles * facts.poly(atom.left) + rest
            if isinstance(atom, Binary) and atom.op == "cdiv" and (size := build.int_of(atom.right)):
                tiles, rest = reach.divide((atom,), size)
                if tiles.constant and tiles.offset > 0 and rest.offset <= tiles.offset * (1 - size):
                    rest += tiles * (size - 1)  # the first element of the last tile, which is in range anyway
                    reach = tiles * facts.poly(atom.left) + rest
                elif tiles:
                    self.assume(build.eq(build.mod(atom.left, size), 0), site)
                    reach = tiles * facts.poly(atom.left) + rest
        return reach

    def assume(self, clause: Expr, site: Site) -> None:
        self.clauses.append(build.located(clause, site.op.loc))

    def at_least(self, big: Poly, small: Poly, site: Site) -> None:
        expr = self.bounds.facts.expr
        flipped = big.constant is not None
        self.assume(build.le(expr(small), expr(big)) if flipped else build.ge(expr(big), expr(small)), site)

    def extent(self, axis: Axis) -> Poly | None:
        lasts = [None if reach is None else self._whole_tiles(reach, site) - 1 for site, reach in self.reaches(axis)]
        if any(last is not None and last.constant is None for last in lasts):
            lasts = [last for last in lasts if last != 0]
        most = self.bounds.greatest(lasts)
        if most is None:
            return None
        self._require_one_tile(axis, most + 1)
        firsts = self.firsts(axis)
        margin = min(first.offset if first is not None and not first.atoms else 0 for first in firsts)
        extent = most + 1
        return extent - extent.offset if extent.atoms and -margin <= extent.offset < 0 else extent

    def _require_one_tile(self, axis: Axis, extent: Poly) -> None:
        """A row that is masked to `n` but only ever addressed by one tile was meant to fit that tile."""
        if extent.atoms and self.buffer.space is Space.GLOBAL and not any(map(_outgrows_a_tile, axis.indices)):
            most = self.bounds.greatest(self.bounds.upper(index, ()) for index in axis.indices)
            if most is not None and most.constant:
                self.at_least(most + 1, extent, self.sites[0])

    def firsts(self, axis: Axis) -> list[Poly | None]:
        """Each site's least index. The arguments that it is made of are taken not to be negative."""
        firsts = [self.bounds.lower(index, site.guards) for site, index in zip(self.sites, axis.indices, strict=True)]
        for site, first in zip(self.sites, firsts, strict=True):
            for atom in first.atoms if first else ():
                if isinstance(atom, Symbol):
                    self.assume(build.ge(atom, 0), site)
        return firsts

    def require_fit(self) -> None:
        """Assume that the accesses stay inside a shape that was given."""
        for used, stride in self.renamed_strides:
            self.assume(build.eq(self.bounds.facts.expr(used), self.bounds.facts.expr(stride)), self.sites[0])
        for axis, extent in self.declared:
            self.firsts(axis)
            for site, reach in self.reaches(axis):
                if reach is not None and not self.bounds.survey.nonnegative(extent - reach):
                    self.at_least(extent, self._whole_tiles(reach, site), site)
        if self.buffer.strides is not None and self.declared:
            self._require_apart(*zip(*self.declared, strict=True))

    def _require_apart(self, axes: Sequence[Axis], extents: Sequence[Poly]) -> None:
        """Assume that no two elements of a written buffer share an address."""
        span = UNIT
        nested = sorted(zip(axes, extents, strict=True), key=lambda pair: pair[0].stride == UNIT)
        for axis, extent in reversed(nested) if self.is_written else ():
            self.at_least(axis.stride, span, next(site for site in self.sites if site.writes))
            span = axis.stride * extent

    def shape(self) -> tuple[Sequence[Poly], Sequence[Poly] | None] | None:
        """The extents, and the strides unless they are dense. None if the accesses have no bound."""
        axes = self.natural
        found = [self.extent(axis) for axis in axes]
        extents = [extent for extent in found if extent is not None]
        if len(extents) < len(axes):
            return self._flat_shape()
        dense = axes[-1].stride == UNIT
        for k, room in list(enumerate(room_between(axes)))[1:]:
            slack = None if room is None else room - extents[k]
            overruns = slack is not None and self.is_written and slack.constant is not None
            if room is not None and slack is not None and (overruns or self.bounds.survey.nonnegative(slack)):
                extents[k] = room
            else:
                dense = False
        if dense:
            return extents, None
        base = self._base(axes[-1])
        if base or (not self.is_written and _interleaved(axes, extents)):
            self._require_apart(axes, [*extents[:-1], extents[-1] - base])
            return self._flat_shape()
        self._require_apart(axes, extents)
        return extents, [axis.stride for axis in axes]

    def _base(self, axis: Axis) -> Poly:
        """An argument that every offset starts from, which no row's length should count."""
        starts = {coefficients(index).get((), Poly(0)) for index in axis.indices}
        bases = {start - start.offset for start in starts}
        base = bases.pop() if len(bases) == 1 and axis.stride == UNIT else Poly(0)
        return (
            base if all(first == base + first.offset for first in self.firsts(axis) if first is not None) else Poly(0)
        )

    def _flat_shape(self) -> tuple[Sequence[Poly], None] | None:
        extent = self.extent(flat_axis(self.sites))
        return None if extent is None else ([extent], None)


def _outgrows_a_tile(index: Poly) -> bool:
    return not all(isinstance(leaf, Iota | Const) for leaf in walk.leaves(*index.atoms))


def _has_sizes(guard: Poly) -> bool:
    return len(varying_atoms(guard)) < len(guard.atoms)


def _interleaved(axes: Sequence[Axis], extents: Sequence[Poly]) -> bool:
    """Whether the axes are no tensor's: one is never indexed with another, or they overlap as a window's do."""
    for (outer, _), (inner, extent) in combinations(zip(axes, extents, strict=True), 2):
        if not any(a and b for a, b in zip(outer.indices, inner.indices, strict=True)):
            return True
        if inner.stride != UNIT and exact_quotient(outer.stride, inner.stride) not in (None, extent):
            return True
    return False
