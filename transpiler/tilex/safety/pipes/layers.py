"""What a scratch buffer holds, as the stores that were made to it, and what a load finds there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import ELEMENTWISE, Access, Broadcast, Compare, Const, Expr, Select, Undef
from tilex.ir.types import BOOL, INDEX
from tilex.lift.threads import bits
from tilex.safety.pipes.cases import Cases
from tilex.safety.pipes.layouts import Layout, Reindexer, layout_of


@dataclass(eq=False)
class Layer:
    """Elements that were written, over the layer `below`. With no `value`, what they hold is not known."""

    cases: Cases
    access: Access
    context: Expr
    value: Callable[[], Expr] | None
    below: Layer | None

    @cached_property
    def width(self) -> int:
        """The buffer's elements in one of the access's."""
        return self.access.dtype.size // self.cases.kernel.buffers[self.access.buffer].dtype.size

    @cached_property
    def _facts(self) -> Facts:
        return self.cases.facts_for(self.context, self.access.mask)

    @cached_property
    def layout(self) -> Layout | None:
        offset = build.floordiv(self.access.index[0], self.width)
        if self.value is None:
            return None
        plain = layout_of(self.cases.facts.poly(offset), self.access.shape, self.cases.facts)
        return plain or layout_of(self._facts.poly(offset), self.access.shape, self._facts)

    def may_reach(self, low: float, high: float) -> bool:
        for facts in (self.cases.facts, *([] if self.layout else [self._facts])):
            least, most = facts.bounds(self.access.index[0])
            if high < least or most + self.width - 1 < low:
                return False
        return True


class Reader:
    def __init__(self, cases: Cases) -> None:
        self._cases = cases
        #: The masks of the loads that have no fill, and the fills that some of them turn out to want.
        self.unfilled: dict[Expr, Expr] = {}
        self.fills: dict[Expr, Expr] = {}

    def read(self, access: Access, layer: Layer | None, given: Expr, loaded: Callable[[], Expr]) -> Expr:
        """What an access finds where `given` holds. `loaded` stands for the elements that cannot be traced."""
        facts, never = self._cases.facts_for(given), self._cases.never
        offset = facts.simplify(access.index[0])
        for atom in facts.poly(offset).atoms:
            if isinstance(atom, Select) and atom.shape and not (test := atom.condition).shape:
                arms = ((test, atom.if_true), (build.not_(test), atom.if_false))
                reads = [(replace(access, index=(walk.substitute(offset, {atom: arm}),)), when) for when, arm in arms]
                return build.select(test, *(self.read(a, layer, build.and_(given, when), loaded) for a, when in reads))
        unit = self._cases.kernel.buffers[access.buffer].dtype.size
        low, high = facts.bounds(offset)
        indexer = Reindexer(facts, access.shape)
        choices: list[tuple[Expr, Expr, Expr | None]] = []
        rest, missed = build.undef(access.dtype), given
        while layer is not None:
            if layer.may_reach(low, high + access.dtype.size // unit - 1):
                if layer.layout is None or layer.value is None:
                    rest = loaded()
                    break
                if layer.access.dtype.size < access.dtype.size:
                    rest = self._assembled(access, layer, missed, loaded)
                    break
                inside, coords = layer.layout.inverse(build.floordiv(offset, layer.width), facts)
                hit = facts.simplify(build.and_(inside, indexer.element(layer.access.mask, coords)))
                covers = bool(build.constant_of(hit))
                if covers or not never(missed, hit):
                    stored = layer.value()
                    value = self._narrowed(indexer.element(stored, coords), given, facts)
                    value = _part(value, facts.simplify(build.mul(build.mod(offset, layer.width), unit)), access)
                    if covers or (isinstance(value, Undef) and not layer.below) or never(missed, build.not_(hit)):
                        rest = value
                        break
                    whole = inside == build.broadcast(build.TRUE, inside.shape) and value.dtype is stored.dtype
                    choices.append((hit, value, stored if whole and self._is_copy(layer, stored) else None))
                    missed = build.and_(missed, build.not_(hit))
            layer = layer.below
        return self._chosen(choices, rest, given)

    def _is_copy(self, layer: Layer, stored: Expr) -> bool:
        """Whether a layer is just the elements that a load with no fill read."""
        return self.unfilled.get(stored) == layer.access.mask and stored.shape == layer.access.shape

    def _chosen(self, choices: list[tuple[Expr, Expr, Expr | None]], rest: Expr, given: Expr) -> Expr:
        """Padding that was written in pieces needs no test of its own, and around a load it becomes the fill."""
        result, kept = rest, list[Expr]()
        for hit, value, load in reversed(choices):
            if value == rest and all(self._cases.never(given, hit, other) for other in kept):
                continue
            fills = load is not None and isinstance(result, Const) and self.fills.setdefault(load, result) == result
            result = value if fills else build.select(hit, value, result)
            kept.append(hit)
        return result

    def _narrowed(self, value: Expr, given: Expr, facts: Facts) -> Expr:
        """Without the alternatives that only other elements take: an instruction may work on more than is read."""
        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if node not in done and isinstance(node, (*ELEMENTWISE, Broadcast)) and node.dtype is not INDEX:
                if isinstance(node, Select) and (known := self._decided(node.condition, given, facts)) is not None:
                    done[node] = build.broadcast(visit(node.if_true if known else node.if_false), node.shape)
                elif isinstance(node, Compare) and node.left.dtype is INDEX:
                    done[node] = facts.simplify(node)
                else:
                    done[node] = build.rebuild(node, [visit(operand) for operand in node.operands])
            return done.get(node, node)

        return visit(value)

    def _decided(self, test: Expr, given: Expr, facts: Facts) -> bool | None:
        if not all(isinstance(part, Compare) and part.left.dtype is INDEX for part in build.conjuncts(test)):
            return None
        if (known := build.constant_of(test := facts.simplify(test))) is not None:
            return bool(known)
        has_mask = any(part.shape for part in build.conjuncts(given))
        return True if test.shape and has_mask and self._cases.never(given, build.not_(test)) else None

    def _assembled(self, access: Access, layer: Layer, given: Expr, loaded: Callable[[], Expr]) -> Expr:
        """A value that is wider than those of a layer, from its pieces."""
        size = layer.access.dtype.size
        piece, parts = replace(access, dtype=bits.UNSIGNED[size]), []
        for k in range(access.dtype.size // size):
            here = replace(piece, index=(build.add(access.index[0], k * layer.width),))
            parts.append(self.read(here, layer, given, lambda k=k: _part(loaded(), build.const(k * size), piece)))  # type: ignore[misc]
        if any(isinstance(part, Undef) for part in parts):
            return build.undef(access.dtype)
        return bits.assemble([(k * size, part) for k, part in enumerate(parts)], 0, access.dtype)


def _part(value: Expr, byte: Expr, access: Access) -> Expr:
    """The value of the access's type that starts at `byte` of a value at least as wide."""
    if value.dtype.size == access.dtype.size or isinstance(value, Undef) or BOOL in (value.dtype, access.dtype):
        return bits.reinterpret(value, access.dtype)
    word = bits.to_bits(value)
    shifted = build.binary("shr", word, build.cast(build.mul(byte, 8), word.dtype))
    return bits.reinterpret(build.cast(shifted, bits.UNSIGNED[access.dtype.size]), access.dtype)
