"""Reading a buffer's axes off the offsets that address it: `row * n + i` has the strides `n` and 1."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, permutations

from tilex.ir import walk
from tilex.ir.kernel import Buffer, Model
from tilex.ir.ops import BlockIndex, Expr, Iota
from tilex.ir.poly import BLOCK, LAUNCH, Poly, level
from tilex.safety.infer.bounds import Bounds
from tilex.safety.infer.survey import Site, coefficients, content, divided, exact_quotient, varying_atoms

UNIT = Poly(1)
#: A constant stride below this is taken for the lanes of a vector, not for a row.
_LEAST_ROW = 16
#: More sizes than any stride is a product of.
_MOST_FACTORS = 64
_STRIDE_NAME = re.compile(r"stride|pitch|(^|[._])(ld[a-z]?|nb\w*|s_?[a-z]{1,2})($|[_\[])", re.IGNORECASE)


@dataclass(frozen=True)
class Axis:
    stride: Poly
    #: One for each of the buffer's sites, in their order.
    indices: tuple[Poly, ...]


def names_a_stride(poly: Poly) -> bool:
    """Whether an argument in `poly` is called a stride, which may then be longer than the row that it steps over."""
    return any(_STRIDE_NAME.search(symbol.key) for symbol in walk.symbols(poly.atoms))


def _degree(poly: Poly) -> int:
    return max(map(len, poly.terms))


def _primitive(size: Poly) -> Poly:
    lead = size.terms[max(size.terms, key=len)]
    return size.divide((), content(size) * (1 if lead > 0 else -1))[0]


def _strides(sites: Sequence[Site]) -> list[Poly]:
    """The sizes that multiply something that varies, less those that a guard shows to be steps along another axis."""
    found: dict[Poly, None] = {}
    steps = set()
    for site in sites:
        sizes = {moving: size for moving, size in coefficients(site.indices[0]).items() if moving}
        found |= dict.fromkeys(map(_primitive, sizes.values()))
        for guard in map(coefficients, site.guards):
            for a, b in permutations([moving for moving in sizes if moving in guard], 2):
                if sizes[a] * guard[b] == sizes[b] * guard[a] and _degree(sizes[a]) > _degree(sizes[b]):
                    steps.add(_primitive(sizes[a]))
    kept = [stride for stride in found if stride not in steps and stride != UNIT]
    whole = [s for s in kept if len(s.terms) == 1 or not any(Poly({m: 1}) in kept for m in s.terms)]
    return sorted(whole, key=lambda stride: (-_degree(stride), -len(stride.terms)))


def _split(offset: Poly, strides: Sequence[Poly]) -> list[Poly]:
    """One index a stride, and last what is left over."""
    indices = [Poly(0)] * (len(strides) + 1)
    for moving, size in coefficients(offset).items():
        for k, stride in enumerate(strides):
            quotient, rest = divided(size, stride)
            if len(stride.terms) == 1 or len(rest.terms) < len(size.terms) - 1:
                indices[k], size = indices[k] + quotient * Poly({moving: 1}), rest
        indices[-1] += size * Poly({moving: 1})
    return indices


def _is_within(axis: Axis, rows: Sequence[Axis], sites: Sequence[Site], bounds: Bounds) -> bool:
    """Whether the strides of `rows` are made of the size that bounds `axis`, and so step over all of it."""
    sizes = set(walk.symbols([atom for row in rows for atom in row.stride.atoms]))
    lasts = (bounds.upper(index, site.guards) for site, index in zip(sites, axis.indices, strict=True))
    return any(last is not None and last.atoms and sizes.issuperset(walk.symbols(last.atoms)) for last in lasts)


def _nesting(axis: Axis, axes: Sequence[Axis], sites: Sequence[Site], bounds: Bounds) -> tuple[int, ...]:
    """Smaller for an outer axis. Triton kernels list strides outermost first; thread kernels put z outermost."""
    kernel = bounds.survey.kernel
    for table in kernel.buffers.values():  # and so does a table of strides
        if table.contents and len(axis.stride.atoms) == 1 and axis.stride.atoms[0] in table.contents:
            return -_degree(axis.stride), -1, table.contents.index(axis.stride.atoms[0])
    order = list(kernel.scalars)
    keys = [symbol.key for symbol in walk.symbols(axis.stride.atoms) if symbol.key in order]
    position = max(map(order.index, keys), default=0)
    atoms = [atom for index in axis.indices for atom in varying_atoms(index)]
    if kernel.model is Model.PROGRAM and (named := list(filter(_STRIDE_NAME.search, keys))):
        # An argument that is called a stride may step over any product of sizes.
        rows = [other for other in axes if not names_a_stride(other.stride)]
        side = 1 if rows and _is_within(axis, rows, sites, bounds) else -_MOST_FACTORS
        return side, max(map(order.index, named)), -_degree(axis.stride)
    if kernel.model is not Model.THREADS:
        return -_degree(axis.stride), position
    blocks = [leaf.axis for leaf in walk.leaves(*atoms) if isinstance(leaf, BlockIndex)]
    return -_degree(axis.stride), any(level((atom,)) > BLOCK for atom in atoms), -max(blocks, default=-1), position


def _constant_row(axis: Axis, sites: Sequence[Site], bounds: Bounds) -> int | None:
    """The longest constant row that `axis` steps through, if it is more than a tile of one long run."""
    steps = {abs(c) for index in axis.indices for monomial, c in index.terms.items() if level(monomial) > LAUNCH}
    for row in sorted((step for step in steps if step >= _LEAST_ROW), reverse=True):
        parts = [divided(index, Poly(row)) for index in axis.indices]
        outer, inner = ({atom for part in parts for atom in varying_atoms(part[k])} for k in (0, 1))

        def in_tile(atom: Expr) -> bool:
            return all(isinstance(leaf, Iota) or not varying_atoms(Poly.of(leaf)) for leaf in walk.leaves(atom))

        one_run = all(map(in_tile, inner)) and not any(in_tile(a) or bounds.survey.source_of(a) for a in outer)
        if one_run or not inner:
            continue
        for site, (high, low) in zip(sites, parts, strict=True):
            least, most = bounds.lower(low, site.guards), bounds.upper(low, site.guards)
            fits = (
                least is not None and most is not None and all(map(bounds.survey.nonnegative, (least, -most + row - 1)))
            )
            if not fits or any(_continues(guard, high * row, low) for guard in site.guards):
                break
        else:
            return row
    return None


def _continues(guard: Poly, outer: Poly, inner: Poly) -> bool:
    """Whether a guard counts through both parts of an index as one."""
    pairs = [(a, b) for a in outer.terms for b in inner.terms if a and b and a in guard.terms and b in guard.terms]
    return any(outer.terms[a] * guard.terms[b] == inner.terms[b] * guard.terms[a] for a, b in pairs)


def flat_axis(sites: Sequence[Site]) -> Axis:
    return Axis(UNIT, tuple(site.indices[0] for site in sites))


def natural_axes(sites: Sequence[Site], bounds: Bounds) -> list[Axis]:
    """The axes that the offsets suggest, outermost first."""
    strides = _strides(sites)
    *outer, last = zip(*(_split(site.indices[0], strides) for site in sites), strict=True)
    axes = []
    for stride, indices in zip(strides, outer, strict=True):
        if step := math.gcd(*map(content, indices)):
            axes.append(Axis(stride * step, tuple(index.divide((), step)[0] for index in indices)))
    axes = sorted(axes, key=lambda axis: _nesting(axis, axes, sites, bounds))
    axes.append(Axis(UNIT, last))
    for k, site in enumerate(sites):  # `row * n + n - 1 - i` counts back from the next row
        most = bounds.upper(last[k], site.guards)
        if len(axes) > 1 and most is not None and bounds.survey.nonnegative(-most - 1):
            axes[-2:] = _shifted(axes[-2], k, Poly(-1)), _shifted(axes[-1], k, axes[-2].stride)
    inner = axes.pop()
    while row := _constant_row(inner, sites, bounds):
        high, low = zip(*(divided(index, Poly(row)) for index in inner.indices), strict=True)
        axes.append(Axis(Poly(row), high))
        inner = Axis(UNIT, low)
    return [*axes, inner] if not axes or any(inner.indices) or sites[0].overhang else axes


def _shifted(axis: Axis, site: int, amount: Poly) -> Axis:
    return Axis(axis.stride, tuple(index + amount if k == site else index for k, index in enumerate(axis.indices)))


def declared_axes(buffer: Buffer, sites: Sequence[Site], bounds: Bounds) -> list[Axis] | None:
    """The axes of a buffer whose shape is given, if every offset splits along them."""
    facts = bounds.facts
    rows = []
    for site in sites:
        if not site.op.access.flat or (len(buffer.extents) == 1 and buffer.strides is None):
            rows.append(site.indices)
        elif (indices := facts.split(facts.expr(site.indices[0]), buffer)) is not None:
            rows.append(tuple(map(facts.poly, indices)))
        else:
            return None
    columns = zip(*rows, strict=True)
    return [Axis(facts.poly(stride), column) for stride, column in zip(buffer.element_strides, columns, strict=True)]


def room_between(axes: Sequence[Axis]) -> list[Poly | None]:
    """For each axis, how many of its steps make one of the axis outside it, where that divides."""
    return [None, *(exact_quotient(outer.stride, inner.stride) for outer, inner in pairwise(axes))]
