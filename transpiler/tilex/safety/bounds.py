"""Every access stays inside its buffer."""

from collections.abc import Iterator

from tilex.ir import build
from tilex.ir.ops import Broadcast, Expr, Load, Undef
from tilex.ir.poly import Poly
from tilex.safety.choices import alternatives
from tilex.safety.prover import Doubt, Prover, Suspect
from tilex.safety.sites import Frames
from tilex.safety.touches import Touch, in_range

#: Indices that differ by a constant, under one mask, against one extent.
_Family = tuple[Frames, Expr, Expr, Poly]


def check_bounds(prover: Prover, touches: list[Touch]) -> Iterator[Suspect]:
    families: dict[_Family, list[tuple[int, Touch, Expr]]] = {}
    for touch in touches:
        if touch.buffer.absent:
            if doubt := prover.doubt(touch.site.frames, build.FALSE, touch.mask):
                yield Suspect("bounds", touch.site, f"the {touch.verb} {touch.buffer.name} uses a null pointer", doubt)
            continue
        limits = [(touch.offset, touch.buffer.span)]
        if not touch.access.flat:
            limits = list(zip(touch.split or (), touch.buffer.extents, strict=True))
        for index, extent in limits:
            poly = prover.facts.poly(index)
            family = touch.site.frames, touch.mask, extent, poly - poly.offset
            families.setdefault(family, []).append((poly.offset, touch, index))
    for (_, _, extent, _), members in families.items():
        ends = (extreme(members, key=lambda member: member[0]) for extreme in (min, max))
        for _, touch, index in dict.fromkeys(ends):
            if doubt := _outside(prover, touch, index, extent):
                fault = f"the {touch.verb} {touch.buffer.name} is out of bounds"
                yield Suspect("bounds", touch.site, fault, doubt)
                break


def _outside(prover: Prover, touch: Touch, index: Expr, extent: Expr) -> Doubt | None:
    frames, goal = touch.site.frames, in_range(index, extent)
    if touch.access.flat and len(touch.buffer.extents) > 1:
        axes = map(in_range, touch.split, touch.buffer.extents) if touch.split else [goal]
        tests = [test for axis in axes for test in build.conjuncts(axis)]
        tests = [test for test in tests if not prover.plainly_holds(frames, test, touch.mask)]
        if not tests or prover.plainly_holds(frames, goal, touch.mask) or _inside_either_way(prover, touch):
            return None
        if touch.split and not any(prover.doubt(frames, test, touch.mask) for test in tests):
            return None
    return prover.doubt(frames, goal, touch.mask, index)


def _inside_either_way(prover: Prover, touch: Touch) -> bool:
    """Whether an offset such as `row < rows ? row * stride : 0` splits by axis on each side of its choice."""
    sides, split = alternatives(touch.offset), prover.facts.split
    return bool(sides) and all(touch.plainly_fits(split(offset, touch.buffer), test) for test, offset in sides)


def has_no_fill(load: Load) -> bool:
    return isinstance(load.fill.value if isinstance(load.fill, Broadcast) else load.fill, Undef)


def missing_mask(prover: Prover, touch: Touch) -> Expr:
    """The tests of an access's bounds that may fail: one for each axis if it can be split so, else of its offset."""
    buffer, access = touch.buffer, touch.access
    if buffer.absent:
        return build.FALSE
    if touch.width > 1 and (outer := _outer_tests(prover, touch)) is not None:
        return outer
    by_axis = touch.split is not None and touch.width == 1 and touch.shape == (access.shape or touch.shape)
    limits = list(zip(touch.split or (), buffer.extents, strict=False))
    if not by_axis or any(index.shape for index, _ in limits if not access.shape):
        limits = [(access.index[0], build.sub(buffer.span, touch.width - 1))]
    tests = (test for limit in limits for test in build.conjuncts(in_range(*limit)))
    mask = touch.mask if by_axis else access.mask
    return prover.facts.simplify(build.all_of(test for test in tests if prover.doubt(touch.site.frames, test, mask)))


def _outer_tests(prover: Prover, touch: Touch) -> Expr | None:
    """For a value that covers several elements, the tests by axis that may fail, if all are the same for each."""
    start = prover.facts.split(touch.access.index[0], touch.buffer) if touch.access.flat else None
    if start is None or touch.split is None or (not touch.access.shape and any(index.shape for index in start)):
        return None
    found = []
    for first, index, extent in zip(start, touch.split, touch.buffer.extents, strict=True):
        for own, test in zip(_sides(first, extent), _sides(index, extent), strict=True):
            if prover.doubt(touch.site.frames, test, touch.mask):
                if prover.facts.poly(touch.pointwise(first)) != prover.facts.poly(index):
                    return None
                found.append(own)
    return prover.facts.simplify(build.all_of(found))


def _sides(index: Expr, extent: Expr) -> tuple[Expr, Expr]:
    return build.ge(index, 0), build.lt(index, extent)
