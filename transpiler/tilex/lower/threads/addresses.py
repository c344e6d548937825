"""An element's offset as an engineer would write it, and the test that a whole tile lies inside its buffer."""

from collections.abc import Sequence

from tilex.ir import build
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Access, Compare, Expr
from tilex.ir.poly import Poly
from tilex.ir.types import I32, INDEX
from tilex.lower.threads.plan import Offset
from tilex.lower.threads.scalars import Scalars
from tilex.lower.threads.vectors import offset_at


def address(access: Access, buffer: Buffer, coords: Sequence[Expr], scalars: Scalars, is_small: bool) -> Expr:
    """`is_small` says that it is computed only where the mask holds, and that the buffer's span fits in 32 bits."""
    whole = offset_at(access, buffer, coords, scalars)
    if access.flat:
        monomials = scalars.poly(whole).terms.items()
        if not is_small or scalars.within(whole, *I32.limits):
            return whole
        if any(scalars.ranges.bounds(Poly({monomial: c}))[0] < 0 for monomial, c in monomials):
            return whole
        pairs = [(build.product(monomial[:1]), build.mul(build.product(monomial[1:]), c)) for monomial, c in monomials]
    else:
        strides = map(scalars.simplify, buffer.element_strides)
        pairs = list(zip((scalars.element(index, coords) for index in access.index), strides, strict=True))
        pairs = [(index, stride) for index, stride in pairs if build.ZERO not in (index, stride)]
        if all(build.int_of(stride) is not None for _, stride in pairs) and scalars.within(whole, *I32.limits):
            return whole
    indices, steps = zip(*pairs, strict=True)
    return Offset(indices, steps, is_small, dtype=INDEX)


def interior(mask: Expr, scalars: Scalars) -> tuple[Expr, Expr]:
    """A test that all threads agree on, and what is left of `mask` where that holds."""
    tests, rest = [], []
    for test in build.conjuncts(mask):
        worst = test if scalars.is_settled(test) else _at_worst(test, scalars)
        if worst is None or worst == build.FALSE:
            rest.append(test)
        else:
            tests.append(worst)
    return build.all_of(tests), build.all_of(rest)


def _at_worst(test: Expr, scalars: Scalars) -> Expr | None:
    """An ordering at the element that comes nearest to failing it."""
    if not (isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne")):
        return None
    static, rest = scalars.slack(test).partition(lambda monomial: all(map(scalars.is_static, monomial)))
    tables = scalars.tabulate([scalars.expr(static)])
    if tables is None or not scalars.is_settled(scalars.expr(rest)):
        return None
    return scalars.simplify(build.ge(scalars.expr(rest + int(tables[0].min())), 0))
