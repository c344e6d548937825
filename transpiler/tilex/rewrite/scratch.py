"""Turns scratch buffers into values: a load becomes a gather from the tiles that were stored."""

import math
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from tilex.ir import build, views, walk
from tilex.ir.arith import Array
from tilex.ir.cleanup import prune
from tilex.ir.elements import iotas
from tilex.ir.evaluate import static_value
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Atomic, Body, Carried, Expr, For, If, Load, Merge, Stmt, Store, Undef, Var, While
from tilex.ir.types import DType, Shape
from tilex.rewrite import digits
from tilex.rewrite.nest import stack

#: A buffer with more elements than this stays in memory.
_LARGEST = 1 << 17


@dataclass(frozen=True)
class _Digit:
    """One digit of a stored element's coordinate on `axis`: its weight there, and its stride in the buffer."""

    axis: int
    extent: int
    weight: int
    stride: int


@dataclass(frozen=True)
class _Layout:
    """A one-to-one map from some elements of a tile to offsets. The largest stride comes first."""

    origin: tuple[int, ...]
    base: int
    digits: tuple[_Digit, ...]

    def inverse(self, offset: Expr) -> tuple[Expr, list[Expr]]:
        """Whether an offset is written, and by which element."""
        rest = build.sub(offset, self.base)
        tests, coords = [build.ge(rest, 0)], [build.as_expr(start) for start in self.origin]
        for digit in self.digits:
            value, rest = build.floordiv(rest, digit.stride), build.mod(rest, digit.stride)
            tests.append(build.lt(value, digit.extent))
            coords[digit.axis] = build.add(coords[digit.axis], build.mul(value, digit.weight))
        return build.all_of([*tests, build.eq(rest, 0)]), coords


def _layout(offsets: Array, active: Array) -> _Layout | None:
    """Elements that share an offset store one value, since there is no race, so the first stands for them all."""
    chosen = np.zeros(offsets.size, bool)
    chosen[np.flatnonzero(active)[np.unique(offsets[active], return_index=True)[1]]] = True
    positions = digits.as_product(chosen.reshape(offsets.shape))
    fitted = positions and digits.fit_axes(offsets[np.ix_(*positions)])
    if not positions or not fitted:
        return None
    base, origin, found = fitted[0], [int(line[0]) for line in positions], []
    for axis, (line, moves) in enumerate(zip(positions, fitted[1], strict=True)):
        steps = digits.fit(line)
        if steps is None:
            return None
        ends = sorted(
            {1, *np.cumprod(moves.extents, dtype=int).tolist(), *np.cumprod(steps.extents, dtype=int).tolist()}
        )
        for low, high in pairwise(ends):
            if high % low:
                return None
            extent, weight = high // low, int(line[low] - line[0])
            stride = int(build.int_of(moves.at(build.const(low))) or 0)
            if stride < 0:
                base, origin[axis] = base + stride * (extent - 1), origin[axis] + weight * (extent - 1)
                weight, stride = -weight, -stride
            found.append(_Digit(axis, extent, weight, stride))
    reach = 0
    for digit in (found := sorted(found, key=lambda digit: digit.stride)):
        if digit.stride <= reach:
            return None
        reach += digit.stride * (digit.extent - 1)
    return _Layout(tuple(origin), base, tuple(reversed(found)))


@dataclass(frozen=True)
class _Stored:
    """A tile that lies at `shift + offsets`, where `active` (a table) and `mask` hold."""

    shift: Expr
    offsets: Array
    active: Array
    mask: Expr
    value: Expr
    layout: _Layout


#: A buffer, as one of the types that it is accessed as.
_View = tuple[str, DType]
#: What a buffer holds: the tiles stored in it, oldest first.
_Contents = tuple[_Stored, ...]


class _StaysError(Exception):
    def __init__(self, buffer: str) -> None:
        self.buffer = buffer


def promote_scratch(kernel: Kernel, facts: Facts) -> Body:
    """The body without the scratch buffers whose every store has an inverse."""
    sizes = {
        buffer.name: int(size)
        for buffer in walk.used_buffers(kernel, Space.SCRATCH)
        if (size := facts.bounds(buffer.span)[1]) <= _LARGEST
    }
    for op in walk.memory_ops(kernel.body):
        if isinstance(op, Atomic):
            sizes.pop(op.access.buffer, None)
    while sizes:
        try:
            return _Promoter(kernel, facts, sizes).promoted(kernel.body)
        except _StaysError as error:
            del sizes[error.buffer]
    return kernel.body


def _table(expr: Expr, shape: Shape) -> Array | None:
    table = static_value(expr)
    return None if table is None else np.broadcast_to(table, shape or (1,))


def _split_mask(mask: Expr, shape: Shape) -> tuple[Array, Expr]:
    """The part of a mask that is known now, and the rest."""
    active, others = np.ones(shape or (1,), bool), []
    for part in build.conjuncts(mask):
        table = _table(part, shape)
        if table is None:
            others.append(part)
        else:
            active = active & table
    return active, build.all_of(others)


def _taken(value: Expr, coords: list[Expr]) -> Expr:
    inner = value.operands[0] if build.constant_of(value) is not None and value.shape else value
    if not inner.shape or (inner.operands and isinstance(inner.operands[0], Undef) and len(inner.operands) == 1):
        return inner if not inner.shape else build.undef(value.dtype)
    return build.take(value, coords)


class _Promoter:
    def __init__(self, kernel: Kernel, facts: Facts, sizes: dict[str, int]) -> None:
        self.buffers: dict[str, Buffer] = kernel.buffers
        self.facts, self.sizes = facts, sizes
        self.known = walk.Rewriter()
        accesses = (op.access for op in walk.memory_ops(kernel.body) if op.access.buffer in sizes)
        #: For each buffer and each type that it is accessed as: what it holds once another type has been stored.
        self.punned = {
            key: build.var(key[1], (sizes[key[0]],)) for key in dict.fromkeys((a.buffer, a.dtype) for a in accesses)
        }

    def promoted(self, body: Body) -> Body:
        body = prune(self.block(body, dict.fromkeys(self.punned, ())), keep_loads=False)
        used = set(walk.postorder(walk.all_inputs(body)))
        for (name, _), bits in self.punned.items():
            if bits in used:
                raise _StaysError(name)
        return body

    def block(self, body: Body, state: dict[_View, _Contents]) -> Body:
        out: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, Load | Store) and stmt.access.buffer in self.sizes:
                name, access = (stmt.access.buffer, stmt.access.dtype), walk.map_access(stmt.access, self.known)
                offset = views.flat_offset(access, self.buffers[name[0]], self.facts)
                if isinstance(stmt, Store):
                    others = [key for key in state if key[0] == name[0] and key != name]
                    state |= {key: self.holding(key, self.punned[key]) for key in others}
                    state[name] = self.stored(
                        name, state[name], offset, access.mask, self.known(stmt.value), access.shape
                    )
                else:
                    value = self.gathered(name, state[name], offset, access.mask, access.shape)
                    value = (
                        value
                        if isinstance(stmt.fill, Undef)
                        else build.select(access.mask, value, self.known(stmt.fill))
                    )
                    self.known.done[stmt.result] = build.named(build.broadcast(value, access.shape), stmt.result.name)
            elif isinstance(stmt, If):
                out.append(self.branch(stmt, state))
            elif isinstance(stmt, For | While):
                out.append(self.loop(stmt, state))
            else:
                out.append(walk.map_inputs(stmt, self.known))
        return tuple(out)

    def stored(self, name: _View, before: _Contents, offset: Expr, mask: Expr, value: Expr, shape: Shape) -> _Contents:
        shift, varying = views.scalar_and_tile_parts(offset, self.facts)
        number = self.facts.poly(shift).offset
        offsets = _table(build.add(varying, number), shape)
        active, rest = _split_mask(mask, shape)
        if not active.any():
            return before
        if offsets is None or (layout := _layout(offsets, active)) is None:
            raise _StaysError(name[0])
        if any(isinstance(leaf, Var) for leaf in walk.leaves(shift)):
            raise _StaysError(name[0])
        if rest.shape and len(np.unique(offsets[active])) < active.sum():
            raise _StaysError(name[0])
        shift = self.facts.simplify(build.sub(shift, number))
        rest, value = (build.broadcast(part, offsets.shape) for part in (rest, value))
        return (*before, _Stored(shift, offsets, active, rest, value, layout))

    def gathered(self, name: _View, contents: _Contents, offset: Expr, mask: Expr, shape: Shape) -> Expr:
        wanted = _split_mask(mask, shape)[0]
        choices: list[tuple[Expr, Expr]] = []
        for stored in reversed(_packed(contents)):
            relative = self.facts.simplify(build.sub(offset, stored.shift))
            inside, coords = stored.layout.inverse(relative)
            hits = _table(inside, shape)
            if hits is not None and not (hits & wanted).any():
                continue
            is_sure = self.facts.assuming(mask).proves(inside) if hits is None else hits[wanted].all()
            inside = build.TRUE if is_sure else self.facts.simplify(inside)
            coords = coords if hits is not None else [self.facts.simplify(coord) for coord in coords]
            test = build.and_(inside, _taken(stored.mask, coords))
            choices.append((test, _taken(stored.value, coords)))
            if build.constant_of(test):
                break
            if hits is not None and build.constant_of(stored.mask):
                wanted = wanted & ~hits
        result = build.undef(name[1])
        for test, value in reversed(choices):
            result = value if isinstance(result, Undef) else build.select(test, value, result)
        return result

    def whole(self, name: _View, contents: _Contents) -> Expr:
        shape = (self.sizes[name[0]],)
        return build.broadcast(self.gathered(name, contents, iotas(shape)[0], build.TRUE, shape), shape)

    def holding(self, name: _View, value: Expr) -> _Contents:
        return self.stored(name, (), iotas(value.shape)[0], build.TRUE, value, value.shape)

    def changed_by(self, stmt: Stmt) -> list[_View]:
        written = walk.written_buffers([stmt])
        return [name for name in self.punned if name[0] in written]

    def variable(self, name: _View) -> Var:
        return build.var(name[1], (self.sizes[name[0]],), name[0])

    def branch(self, branch: If, state: dict[_View, _Contents]) -> If:
        ends = dict(state), dict(state)
        then, otherwise = self.block(branch.then, ends[0]), self.block(branch.otherwise, ends[1])
        mapped = walk.map_inputs(replace(branch, then=then, otherwise=otherwise), self.known)
        assert isinstance(mapped, If)
        merges = list(mapped.merges)
        for name in self.changed_by(branch):
            result = self.variable(name)
            merges.append(Merge(result, self.whole(name, ends[0][name]), self.whole(name, ends[1][name])))
            state[name] = self.holding(name, result)
        return replace(mapped, merges=tuple(merges))

    def loop(self, loop: For | While, state: dict[_View, _Contents]) -> Stmt:
        variables = {name: self.variable(name) for name in self.changed_by(loop)}
        inner = state | {name: self.holding(name, var) for name, var in variables.items()}
        mapped = walk.map_inputs(replace(loop, body=self.block(loop.body, inner)), self.known)
        assert isinstance(mapped, For | While)
        carried = list(mapped.carried)
        for name, var in variables.items():
            carried.append(
                Carried(var, self.whole(name, state[name]), self.whole(name, inner[name]), build.var_like(var))
            )
            state[name] = self.holding(name, carried[-1].result)
        return replace(mapped, carried=tuple(carried))


def _packed(contents: _Contents) -> _Contents:
    """With each run of stores that differ only by a constant offset as one store of their stack."""

    def pattern(stored: _Stored) -> tuple[object, ...]:
        return stored.shift, stored.offsets.shape, stored.layout.origin, stored.layout.digits

    result: list[_Stored] = []
    for _, group in groupby(contents, pattern):
        run = list(group)
        result += _stacked(run) if len(run) > 1 else run
    return tuple(result)


def _stacked(run: list[_Stored]) -> list[_Stored]:
    offsets, active = np.stack([item.offsets for item in run]), np.stack([item.active for item in run])
    distinct = math.prod(offsets.shape) <= digits.MAX_TABLE and len(np.unique(offsets[active])) == active.sum()
    layout = _layout(offsets, active) if distinct else None
    if layout is None:
        return run
    masks = [item.mask for item in run]
    mask = build.broadcast(build.TRUE, offsets.shape) if all(map(build.constant_of, masks)) else stack(masks)
    return [_Stored(run[0].shift, offsets, active, mask, stack([item.value for item in run]), layout)]
