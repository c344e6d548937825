"""The arrays that accesses go to. TileLang has no pointers, so flat and retyped accesses get views of their own."""

import math
from dataclasses import dataclass, replace

from tilex.ir import build, views, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Access, Atomic, Body, Compare, Expr, Iota, Load, Stmt, Store, Symbol
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, INDEX, MAX_TILE_ELEMENTS, U8, DType

#: TileLang's sizes have 32 bits, in which a tile must still fit after any index.
MAX_SIZE = 2**31 - MAX_TILE_ELEMENTS
#: The bytes of the widest load.
VECTOR_BYTES = 16


@dataclass(frozen=True)
class View:
    """`buffer` as the kernel sees it. `strides` is None if it is dense."""

    name: str
    buffer: Buffer
    dtype: DType
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...] | None
    flat: bool

    @property
    def is_scratch(self) -> bool:
        return self.buffer.space is Space.SCRATCH


def with_size_caps(kernel: Kernel) -> Kernel:
    facts = Facts(kernel)
    sizes = [size for buffer in walk.used_buffers(kernel) for size in (*buffer.extents, *(buffer.strides or ()))]
    large = [
        size for size in dict.fromkeys([*walk.symbols(sizes), *sizes]) if not facts.proves(build.le(size, MAX_SIZE))
    ]
    if any(facts.bounds(size)[0] > MAX_SIZE for size in large):
        raise UnsupportedError(f"an extent or a stride past {MAX_SIZE:,}", kernel.loc, "give the buffer more axes")
    return replace(kernel, caps=(*kernel.caps, *(build.le(size, MAX_SIZE) for size in large)))


def _stored(dtype: DType) -> DType:
    return U8 if dtype is BOOL else dtype


def with_views(kernel: Kernel, facts: Facts, names: dict[str, str], namer: Namer) -> tuple[Body, dict[str, View]]:
    """The body with each access naming a view, and counting in that view's elements."""
    flat = {op.access.buffer for op in walk.memory_ops(kernel.body) if op.access.flat}
    found: dict[tuple[str, DType], View] = {}

    def view_of(buffer: Buffer, dtype: DType) -> View:
        first = not any(key == buffer.name for key, _ in found)
        name = names.get(buffer.name) if first else None
        name = name or namer.fresh(buffer.name if first else f"{buffer.name}_{dtype}")
        if buffer.space is Space.SCRATCH:
            most = facts.bounds(buffer.span)[1]
            if not math.isfinite(most):
                raise UnsupportedError(f"{buffer.name}, whose size has no limit", buffer.loc, "bound it under requires")
            size = -(-int(most) * buffer.dtype.size // VECTOR_BYTES) * VECTOR_BYTES
            return View(name, buffer, dtype, (build.const(size // dtype.size),), None, True)
        if buffer.name not in flat and buffer.extents:
            return View(name, buffer, dtype, buffer.extents, buffer.strides, False)
        count = facts.simplify(build.floordiv(build.mul(buffer.span, buffer.dtype.size), dtype.size))
        return View(name, buffer, dtype, (count,), None, True)

    def redirect(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Load | Store | Atomic):
            return [stmt]
        access, buffer = stmt.access, kernel.buffers[stmt.access.buffer]
        key = buffer.name, _stored(access.dtype)
        view = found[key] = found.get(key) or view_of(buffer, key[1])
        index = access.index
        if view.flat:
            offset = build.mul(views.flat_offset(access, buffer, facts), buffer.dtype.size)
            index = (build.spread(facts.simplify(build.floordiv(offset, view.dtype.size)), access.shape),)
        return [replace(stmt, access=replace(access, buffer=view.name, index=index, flat=False))]

    return walk.map_statements(kernel.body, redirect), {view.name: view for view in found.values()}


def offset_of(access: Access, view: View, facts: Facts) -> Expr:
    return access.index[0] if view.flat else views.flat_offset(access, view.buffer, facts)


def aligning_sizes(body: Body, tensors: dict[str, View], facts: Facts) -> list[Symbol]:
    """The sizes whose divisors decide how wide a load or store can be."""
    sums = []
    for op in walk.memory_ops(body):
        view, shape = tensors[op.access.buffer], op.access.shape
        if build.squeezed(shape) and not view.is_scratch:
            offset = facts.poly(offset_of(op.access, view, facts))
            along = [atom for atom in offset.atoms if isinstance(atom, Iota) and offset.terms.get((atom,)) == 1]
            tests = [test for test in build.conjuncts(facts.pointwise(op.access.mask)) if isinstance(test, Compare)]
            slacks = [facts.slack(test) for test in tests if test.left.dtype is INDEX]
            sums += [slack for slack in slacks if not along or set(along) & set(slack.atoms)]
            sums += map(
                facts.poly, (op.access.index[-1], *(() if view.flat else (view.shape[-1], *(view.strides or ()))))
            )
    odd = [atom for poly in sums for monomial, c in poly.terms.items() if c % VECTOR_BYTES for atom in monomial]
    return [atom for atom in dict.fromkeys(odd) if isinstance(atom, Symbol)]


def as_box(access: Access, view: View, facts: Facts, any_fill: bool) -> tuple[list[Expr], list[int]] | None:
    """A corner and extents, if T.copy would move the same elements. With `any_fill` it may also read more."""
    corner, extents, axes = [], [], []
    for index in access.index:
        line = views.affine(index, access.shape, facts)
        moving = [axis for axis, step in enumerate(line.steps) if step != build.ZERO] if line else []
        if not line or len(moving) > 1 or any(line.steps[axis] != build.ONE for axis in moving):
            return None
        if not facts.ranges.nonnegative(facts.poly(line.base)):
            return None
        axes += moving
        corner.append(line.base)
        extents.append(access.shape[moving[0]] if moving else 1)
    if axes != [axis for axis, extent in enumerate(access.shape) if extent > 1] or view.is_scratch:
        return None
    if any(size < extent for size, extent in zip(map(build.int_of, view.shape), extents, strict=True) if size):
        return None
    inside = build.all_of(build.lt(index, size) for index, size in zip(access.index, view.shape, strict=True))
    return (corner, extents) if any_fill or facts.assuming(inside).proves(access.mask) else None
