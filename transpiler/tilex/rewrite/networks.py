"""Recognises a reduction by evaluating which inputs reach which output.

Shuffle trees, trees in scratch memory and sums in several stages are all one op applied to moved copies of a tile.
The moves are known now, so the set of inputs under each output can be computed, however the source spelled them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilex.ir import build, ops
from tilex.ir.arith import Array
from tilex.ir.elements import unflatten
from tilex.ir.evaluate import static_value
from tilex.ir.ops import Binary, Broadcast, Expr, Reduce, Reshape, Select, Take, Transpose
from tilex.rewrite import digits
from tilex.rewrite.nest import Axis, Stack, axis, fold, free_axes, identity

_LARGEST_TILE = 1 << 14
Element = Callable[[Expr, Sequence[Expr]], Expr]
_IDEMPOTENT = ("min", "max", "and", "or")


@dataclass(frozen=True)
class _Sets:
    """For each element: the elements of each input tile that it combines, as the bits of a Python integer."""

    inputs: dict[Expr, Array]
    #: Elements that count an input twice, and those that have no value.
    repeats: Array
    undefined: Array

    def moved(self, move: Callable[[Array], Array]) -> "_Sets":
        inputs = {leaf: np.asarray(move(bits), object) for leaf, bits in self.inputs.items()}
        return _Sets(inputs, np.asarray(move(self.repeats)), np.asarray(move(self.undefined)))

    def bits(self, leaf: Expr) -> Array:
        return self.inputs[leaf] if leaf in self.inputs else np.zeros(self.repeats.shape, object)


def _together(parts: Sequence[_Sets], join: Callable[[list[Array]], Array]) -> _Sets:
    leaves = dict.fromkeys(leaf for part in parts for leaf in part.inputs)
    inputs = {leaf: np.asarray(join([part.bits(leaf) for part in parts]), object) for leaf in leaves}
    flags = (join([part.repeats for part in parts]), join([part.undefined for part in parts]))
    return _Sets(inputs, np.asarray(flags[0]), np.asarray(flags[1]))


class Networks:
    """The reductions by one op."""

    def __init__(self, op: str) -> None:
        self.op = op
        self._gathers: dict[Expr, bool] = {}
        self._tables: dict[Expr, Array | None] = {}
        self._sets: dict[Expr, _Sets] = {}

    def _table(self, expr: Expr) -> Array | None:
        if expr not in self._tables:
            self._tables[expr] = static_value(expr)
        return self._tables[expr]

    def _parts(self, tile: Expr) -> tuple[Expr, ...]:
        """The operands that a network goes on through."""
        if math.prod(tile.shape) > _LARGEST_TILE:
            return ()
        match tile:
            case Binary(op) | Reduce(op) if op == self.op:
                return tile.operands if math.prod(tile.operands[0].shape) <= _LARGEST_TILE else ()
            case Broadcast() | Reshape() | Transpose() | Stack():
                return tile.operands
            case Select(condition, if_true, if_false) if self._table(condition) is not None:
                return if_true, if_false
            case Take(value, coords) if all(self._table(coord) is not None for coord in coords):
                return (value,) if math.prod(value.shape) <= _LARGEST_TILE else ()
        return ()

    def gathers(self, tile: Expr) -> bool:
        """Whether elements change places on their way to `tile`."""
        if tile not in self._gathers:
            parts = self._parts(tile)
            self._gathers[tile] = bool(parts) and (isinstance(tile, Take) or any(map(self.gathers, parts)))
        return self._gathers[tile]

    def _of(self, tile: Expr) -> _Sets:
        if tile not in self._sets:
            self._sets[tile] = self._evaluated(tile).moved(lambda table: np.broadcast_to(table, tile.shape))
        return self._sets[tile]

    def _is_input(self, tile: Expr) -> bool:
        parts = self._parts(tile)
        if isinstance(tile, Binary | Select) and parts:
            return all(map(self._is_input, parts)) if not self.gathers(tile) else False
        return not parts or (isinstance(tile, Broadcast) and self._is_input(parts[0]))

    def _evaluated(self, tile: Expr) -> _Sets:
        no = np.zeros(tile.shape, bool)
        inner = tile.value if isinstance(tile, Broadcast) else tile
        if isinstance(inner, ops.Undef) or inner == identity(self.op, tile.dtype):
            return _Sets({}, no, no | isinstance(inner, ops.Undef))
        if self._is_input(tile) and not (isinstance(tile, Select) and self._parts(tile)):
            bits = np.array([1 << position for position in range(no.size)], object)
            return _Sets({tile: bits.reshape(tile.shape)}, no, no)
        parts = [self._of(part) for part in self._parts(tile)]
        match tile:
            case Binary():
                return self._union(*parts)
            case Reduce(_, value, along):
                pieces = (parts[0].moved(lambda t, k=k: np.take(t, k, along)) for k in range(value.shape[along]))  # type: ignore[misc]
                return self._union(*pieces)
            case Select(condition):
                chosen = self._table(condition)
                return _together(parts, lambda tables: np.where(chosen, *tables))  # type: ignore[arg-type]
            case Stack():
                return _together(parts, np.stack)
            case Reshape():
                return parts[0].moved(lambda table: table.reshape(tile.shape))
            case Transpose(_, order):
                return parts[0].moved(lambda table: table.transpose(order))
            case Take(value, coords):
                return _gathered(parts[0], [np.asarray(self._table(coord)) for coord in coords])
        return parts[0]

    def _union(self, total: _Sets, *others: _Sets) -> _Sets:
        for other in others:
            shared = [bits & other.inputs[leaf] for leaf, bits in total.inputs.items() if leaf in other.inputs]
            total = _together([total, other], lambda tables: tables[0] | tables[1])
            if self.op not in _IDEMPOTENT:
                repeats = np.logical_or.reduce(np.broadcast_arrays(total.repeats, *(bits != 0 for bits in shared)))
                total = _Sets(total.inputs, np.asarray(repeats), total.undefined)
        return total

    def reduction(self, tile: Expr, coords: Sequence[Expr], at: Element) -> Expr | None:
        """`tile[coords]` as folds over its inputs, whose elements `at` gives."""
        axes: list[Axis] = sorted(frozenset[Axis]().union(*map(free_axes, coords)), key=lambda item: item.id)
        tables = [table for coord in coords if (table := digits.tabulate(coord, axes)) is not None]
        if len(tables) < len(coords):
            return None
        sets = _gathered(self._of(tile), tables) if tables else self._of(tile)
        if axes:
            box = digits.as_product(~sets.undefined)
            if box is None or any(line[-1] >= len(line) for line in box):
                return None
            sets = sets.moved(lambda table: table[np.ix_(*box)])
        if sets.repeats.any() or sets.undefined.any():
            return None
        counts = {leaf: set(map(int.bit_count, bits.flat)) for leaf, bits in sets.inputs.items()}
        if max(map(max, counts.values()), default=0) < 2:
            return None
        result = None
        for leaf, bits in sets.inputs.items():
            if counts[leaf] == {0}:
                continue
            part = self._scan(leaf, bits, axes, at) if len(counts[leaf]) > 1 else self._fold(leaf, bits, axes, at)
            if part is None:
                return None
            result = part if result is None else build.binary(self.op, result, part)
        return result

    def _fold(self, leaf: Expr, bits: Array, axes: Sequence[Axis], at: Element) -> Expr | None:
        members = _members(bits)
        along = axis(members.shape[-1])
        position = digits.fit_expression(members, [*axes, along])
        return position and fold(self.op, (along,), build.TRUE, at(leaf, unflatten(position, leaf.shape)))

    def _scan(self, leaf: Expr, bits: Array, axes: Sequence[Axis], at: Element) -> Expr | None:
        """If each element combines a row of the leaf from its start, with rows of one length."""
        ends, counts = (np.vectorize(measure)(bits) for measure in (int.bit_length, int.bit_count))
        size = math.prod(leaf.shape)
        length = math.gcd(size, *(ends - counts).ravel().tolist())
        runs = ((1 << int(end)) - (1 << int(end - count)) for end, count in zip(ends.flat, counts.flat, strict=True))
        if counts.min() == 0 or counts.max() > length or list(runs) != list(bits.flat):
            return None
        position = digits.fit_expression(ends - 1, axes)
        shape = (size // length, length) if length < size else (size,)
        return position and at(
            build.scan(self.op, build.reshape(leaf, shape), len(shape) - 1), unflatten(position, shape)
        )


def _gathered(sets: _Sets, coords: list[Array]) -> _Sets:
    shape = sets.repeats.shape
    places = tuple(np.clip(coord, 0, extent - 1) for coord, extent in zip(coords, shape, strict=True))
    outside = np.logical_or.reduce(np.broadcast_arrays(*(a != b for a, b in zip(places, coords, strict=True))))
    moved = sets.moved(lambda table: table[places])
    return _Sets(moved.inputs, moved.repeats, moved.undefined | outside)


def _members(bits: Array) -> Array:
    """The set bits of each element, along a last axis. All have equally many."""
    distinct = {number: np.flatnonzero(np.unpackbits(_bytes(number), bitorder="little")) for number in set(bits.flat)}
    return np.array([distinct[number] for number in bits.flat]).reshape(*bits.shape, -1)


def _bytes(number: int) -> Array:
    return np.frombuffer(number.to_bytes(number.bit_length() // 8 + 1, "little"), np.uint8)
