"""Shows that blocks keep apart, by reading the block's index back out of an address.

An address `c * high + low` with `0 <= low < c` fixes both of its digits. If two accesses have the same digits in
the same places, and those determine the block, then they meet only within one block.
"""

import math
from collections.abc import Iterator

from tilex.ir import build
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, BlockIndex, Expr, For
from tilex.ir.poly import ELEMENT, LAUNCH, Monomial, Poly, level, without
from tilex.ir.ranges import Ranges
from tilex.safety.prover import Prover
from tilex.safety.shares import Share, share_of
from tilex.safety.sites import GRID_AXES
from tilex.safety.touches import Touch

#: The steps that lead from an address to a digit, and the digit.
Digit = tuple[tuple[object, ...], Poly]
_Radix = tuple[Monomial, int]
_PARTNERS = {"mod": "floordiv", "rem": "div"}


def _without_factor(high: Poly, radix: _Radix) -> Poly:
    quotient, rest = high.divide(*radix)
    return high if rest else quotient


def in_separate_regions(facts: Facts, *spans: tuple[Poly, int]) -> bool:
    """Whether one of two offsets, each with its width, stays below the place from which the other counts."""
    nonnegative = facts.ranges.nonnegative
    for (low, width), (high, _) in (spans, spans[::-1]):
        border = high.partition(lambda monomial: level(monomial) > LAUNCH)[1]
        if border and nonnegative(high - border) and nonnegative(border - low - width):
            return True
    return False


class Owners:
    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self._facts = prover.facts
        self._trips: dict[Expr, Expr] = {}
        self._shares: dict[Expr, Share | None] = {}
        self._answers: dict[tuple[Digit, ...], bool] = {}

    def signature(self, touch: Touch) -> tuple[Digit, ...]:
        """The digits of a touch's address that say something of its block."""
        layout = touch.buffer.dtype.size, touch.buffer.extents, touch.buffer.strides
        roots = list(enumerate(touch.indices)) if touch.indices else [(-1, touch.offset)]
        polys = [(axis, self._facts.poly(index)) for axis, index in roots]
        local = self._prover.ranges_at(touch.site.frames, touch.mask)
        digits = (digit for axis, poly in polys for digit in self._digits(poly, (layout, axis), local))
        found = [digit for digit in digits if all(level(monomial) < ELEMENT for monomial in digit[1].terms)]
        if local is not self._facts.ranges and len(grid := self._prover.kernel.blocks) > 1:
            indices = (self._facts.poly(build.block_index(axis)) for axis in range(len(grid)))
            found += [(("is zero",), index) for index in indices if index and local.nonnegative(-index)]
        found += [digit for axis, poly in polys for digit in self._chunks(poly, (layout, axis), local)]
        return tuple(found)

    def _chunks(self, index: Poly, place: tuple[object, ...], ranges: Ranges) -> Iterator[Digit]:
        """A block's index, where an access starts at that many chunks of some size, and stays within the next."""
        loops = filter(None, map(self._prover.program.counted_loop, index.atoms))
        for start in (index, *(self._facts.poly(loop.start) for loop in loops)):
            for block in (atom for atom in start.atoms if isinstance(atom, BlockIndex)):
                size = start.divide((block,))[0]
                rest = index - size * Poly.of(block)
                is_new = start is not index or len(size.terms) > 1  # a plain product is a radix
                is_fixed = all(level(monomial) == LAUNCH for monomial in size.terms)
                if is_new and is_fixed and ranges.nonnegative(rest) and ranges.nonnegative(size - 1 - rest):
                    yield (*place, "chunks of", size), Poly.of(block)

    def _varies_with_block(self, poly: Poly) -> bool:
        return any(not self._prover.program.axes(atom).isdisjoint(GRID_AXES) for atom in poly.atoms)

    def _digits(self, poly: Poly, place: tuple[object, ...], ranges: Ranges) -> Iterator[Digit]:
        if not self._varies_with_block(poly):
            return
        yield place, poly
        varying = poly.partition(lambda monomial: level(monomial) > LAUNCH)[0]
        radices = dict.fromkeys(self._radix(monomial, c) for monomial, c in varying.terms.items())
        for shifted in dict.fromkeys([poly, varying + poly.offset, varying]):
            for radix in sorted(radices, key=lambda radix: (-len(radix[0]), -radix[1])):
                high, low = self._parted(shifted, radix)
                size = Poly({radix[0]: radix[1]})
                narrows = bool(low) or _without_factor(high, radix) != high
                if narrows and ranges.nonnegative(low) and ranges.nonnegative(size - 1 - low):
                    for side, part in enumerate((high, low)):
                        reduced = _without_factor(part, radix) if part is high else part
                        yield from self._digits(reduced, (*place, poly - shifted, radix, side, reduced == part), ranges)
                    return

    def _radix(self, monomial: Monomial, c: int) -> _Radix:
        """A product of sizes that the term is sure to be a multiple of."""
        factors = Poly(abs(c))
        for atom in monomial:
            loop = self._prover.program.counted_loop(atom)
            step = self._facts.poly(loop.step) if loop and loop.start == build.ZERO else Poly(0)
            if level((atom,)) == LAUNCH:
                factors *= Poly.of(atom)
            elif len(step.terms) == 1 and all(level(m) == LAUNCH and k > 0 for m, k in step.terms.items()):
                factors *= step
            else:
                factors *= self._facts.ranges.divisors.get(atom, 1)
        return next(iter(factors.terms.items()))

    def _parted(self, poly: Poly, radix: _Radix) -> tuple[Poly, Poly]:
        def is_multiple(monomial: Monomial) -> bool:
            factors, number = self._radix(monomial, poly.terms[monomial])
            return without(factors, radix[0]) is not None and number % radix[1] == 0

        high, low = poly.partition(is_multiple)
        carry = 0 if radix[0] else low.offset // radix[1] * radix[1]
        return high + carry, low - carry

    def are_apart(self, *pair: Touch) -> bool:
        """Whether two touches of one buffer are in regions that follow one another."""
        spans = [(self._facts.poly(touch.offset), 1) for touch in pair]
        return pair[0].buffer.name == pair[1].buffer.name and in_separate_regions(self._facts, *spans)

    def same_block(self, first: tuple[Digit, ...], second: tuple[Digit, ...]) -> bool:
        shared = tuple(digit for digit in first if digit in second)
        if shared not in self._answers:
            self._answers[shared] = self._determine_block([poly for _, poly in shared])
        return self._answers[shared]

    def _determine_block(self, equal: list[Poly]) -> bool:
        """Whether two runs in which these polynomials agree are in one block."""
        known: dict[Expr, None] = {}

        def is_known(expr: Expr) -> bool:
            if expr in known or level((expr,)) == LAUNCH:
                return True
            return not expr.shape and bool(expr.operands) and all(map(is_known, expr.operands))

        progress = True
        while progress:
            progress = False
            for poly in equal:
                open_atoms = [atom for atom in poly.atoms if not is_known(atom)]
                if len(open_atoms) == 1 and self._is_one_to_one(poly, open_atoms[0]):
                    known[open_atoms[0]] = None
                    progress = True
            for atom in known:
                for whole in self._implied(atom):
                    if all(map(is_known, whole[1:])) and (poly := self._facts.poly(whole[0])) not in equal:
                        equal += [poly, *(digit for _, digit in self._digits(poly, (), self._facts.ranges))]
                        progress = True
        grid = self._prover.kernel.blocks
        return all(is_known(atom) for k in range(len(grid)) for atom in self._facts.poly(build.block_index(k)).atoms)

    def _is_one_to_one(self, poly: Poly, atom: Expr) -> bool:
        factor = poly.divide((atom,))[0]
        nonnegative = self._facts.ranges.nonnegative
        return atom not in factor.atoms and (nonnegative(factor - 1) or nonnegative(-factor - 1))

    def _counts_shares(self, loop: For) -> bool:
        """Whether its counter runs over items of which each is one block's."""
        if loop.counter not in self._shares:
            self._shares[loop.counter] = share_of(loop, self._prover.kernel.grid or (), self._facts)
        return (share := self._shares[loop.counter]) is not None and share.shift == build.ZERO

    def _implied(self, atom: Expr) -> Iterator[tuple[Expr, ...]]:
        """Values that follow from `atom`, each with the atoms that must be known as well."""
        facts = self._facts
        if loop := self._prover.program.counted_loop(atom):
            if atom not in self._trips:
                self._trips[atom] = build.var_like(atom)
                facts.ranges.define(self._trips[atom], (0, math.inf), [])
            yield (build.add(loop.start, build.mul(loop.step, self._trips[atom])),)
            if self._counts_shares(loop):
                yield (build.block_index(0),)
        elif isinstance(atom, Binary) and atom.op in _PARTNERS:
            quotient = facts.poly(build.binary(_PARTNERS[atom.op], atom.left, atom.right))
            yield atom.left, atom.right, *quotient.atoms
        match atom:
            case Binary("floordiv", Binary("mod", whole, width), size):
                # With `whole // width` it leaves `size` consecutive values, which differ modulo `size`.
                parts = facts.poly(build.floordiv(whole, width)), facts.poly(build.mod(whole, size))
                if all(len(part.atoms) == 1 and part == Poly.of(part.atoms[0]) for part in parts):
                    yield whole, width, size, *(part.atoms[0] for part in parts)
