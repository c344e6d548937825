"""The shape that a dense buffer's offsets suggest.

Where every access is flat only the span matters, so the checker may use any shape that has it. `f32[batch * rows * n]`
and `f32[batch, 6, rows, n]` are both `[6 * batch, rows, n]` to a kernel that has one index for the outer axes.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Expr
from tilex.ir.poly import LAUNCH, Monomial, Poly, level, without


def suggested_shape(facts: Facts, buffer: Buffer, offsets: Sequence[Expr]) -> tuple[Expr, ...] | None:
    """Its strides are the products of sizes that scale the offsets, as far as each divides the next and the span."""
    span = facts.poly(buffer.span)
    if buffer.strides is not None or len(span.terms) != 1:
        return None
    [(whole, count)] = span.terms.items()
    steps = {(_sizes(monomial), c) for offset in offsets for monomial, c in facts.poly(offset).terms.items()}
    products = sorted({sizes for sizes, _ in steps if sizes}, key=lambda sizes: (len(sizes), str(sizes)))
    if whole in products and len({abs(c) for sizes, c in steps if sizes == products[0]}) > 1:
        return None  # one region after another, each with strides of its own, as for quants and then their scales
    strides: list[tuple[Monomial, int]] = [((), 1)]
    for product in products:
        if without(product, strides[-1][0]) is not None and without(whole, product) is not None:
            multiples = (c for sizes, c in steps if without(sizes, product) is not None)
            strides.append((product, math.gcd(count, *multiples)))
    extents = (Poly({outer[0]: outer[1]}).divide(*inner)[0] for inner, outer in pairwise([*strides, (whole, count)]))
    return tuple(map(facts.expr, extents))[::-1] if len(strides) > 1 else None


def _sizes(monomial: Monomial) -> Monomial:
    return tuple(atom for atom in monomial if level((atom,)) == LAUNCH)
