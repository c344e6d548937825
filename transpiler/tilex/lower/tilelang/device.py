"""The kernel's body, as a tree of lines for the template to spell."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilex.ir import build, ops, walk
from tilex.ir.ops import Binary, Expr
from tilex.ir.origins import Traced, stamped
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, I32, I64, INDEX, DType, Shape
from tilex.lower.tilelang.layouts import Layouts
from tilex.lower.tilelang.placement import PRIVATE, Placement
from tilex.lower.tilelang.planner import Planner
from tilex.lower.tilelang.spelling import SUM, Code, Speller, converted
from tilex.lower.tilelang.steps import (
    Branch,
    Cell,
    Copy,
    Gemm,
    Let,
    Loop,
    Map,
    Reduction,
    Step,
    Update,
    arrays,
    cells_read,
    written,
)
from tilex.lower.tiles.python import long_name

_REDUCTIONS = {"add": "sum", "and": "bitand", "or": "bitor", "xor": "bitxor"}
_IN_PLACE = {"add": "+", "sub": "-", "mul": "*"}
#: A part of an element's expression gets a name if it has more ops than this, or is repeated and has several.
_LONGEST_INLINE, _LONGEST_REPEATED = 14, 2


@dataclass(frozen=True)
class Line(Traced):
    """`kind` says how the template spells it, and `fields` fill that in."""

    kind: str
    fields: dict[str, object] = field(default_factory=dict)
    body: Sequence["Line"] = ()
    otherwise: Sequence["Line"] = ()


def _assignment(target: str, value: str, operator: str = "") -> Line:
    return Line("assign", {"target": target, "operator": operator, "value": value})


class DevicePlan:
    def __init__(
        self, steps: list[Step], placement: Placement, spell: Speller, planner: Planner, layouts: Layouts, namer: Namer
    ) -> None:
        self._layouts, self._facts = layouts, planner.facts
        #: The names of the thread's index, and of the counters over its part of a private tile.
        self.thread, self._slot, self._lane = map(namer.fresh, ("thread", "slot", "lane"))
        self._placement, self._spell, self._namer, self._is_narrow = placement, spell, namer, planner.is_narrow
        self._extents = {var: extent for (_, extent), var in planner.coordinates.items()}
        #: The scalars that change, with their types.
        self.variables: dict[str, DType] = {}
        #: Whether a pipelined loop has ended.
        self._is_late = False
        self.lines = self._block(steps)

    def _block(self, steps: list[Step]) -> list[Line]:
        groups: list[list[Step]] = []
        for step in steps:
            if groups and self._joins(groups[-1], step):
                groups[-1].append(step)
            else:
                groups.append([step])
        lines: list[Line] = []
        for group in groups:
            loops = [step for step in group if isinstance(step, Map | Update)]
            lines += stamped(self._elements(loops) if loops else self._step(group[0]), *group)
        return lines

    def _joins(self, group: list[Step], step: Step) -> bool:
        """Whether a step can be in the loop of those before it. TileLang's time grows as the square of the loops."""
        first, tiles = group[0], self._placement.tiles
        if not (isinstance(first, Map) and isinstance(step, Map)) or first.coords != step.coords:
            return False
        if not step.coords:
            return True
        if self._placement.class_of(step) is None or self._placement.class_of(step) != self._placement.class_of(first):
            return False
        if self._is_narrow(tuple(self._extents[coord] for coord in step.coords)):
            shared = {name for name in arrays(step) if name in tiles and tiles[name].shared}
            return not any(written(old) in shared or written(step) in shared & arrays(old) for old in group)
        # A load or a store keeps its own loop, so that it can be vectorised.
        return all(
            cells_read(item) and all(name in tiles for name in arrays(item)) and not tiles[item.target.array].shared
            for item in (first, step)
        )

    @contextmanager
    def _scope(self) -> Iterator[None]:
        known = dict(self._spell.known)
        yield
        self._spell.known = known

    def _shared_parts(self, roots: Sequence[Expr]) -> list[Line]:
        """Name the long and the repeated parts of some expressions. A load stays behind its mask."""
        nodes = list(walk.postorder(roots, self._spell.known))
        uses = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
        sizes: dict[Expr, int] = {}
        lines: list[Line] = []
        loads: set[Expr] = set()
        may_be_hoisted = all(any(isinstance(node, kind) for node in nodes) for kind in (ops.Select, ops.Cast))
        for node in nodes:
            sizes[node] = sum(sizes.get(operand, 0) for operand in node.operands) + bool(node.operands)
            is_load = isinstance(node, Cell) and node.coords and node.array not in self._placement.tiles
            is_long = sizes[node] > (_LONGEST_REPEATED if uses[node] > 1 else _LONGEST_INLINE)
            if is_load or not loads.isdisjoint(node.operands):
                loads.add(node)
            elif (is_long or (may_be_hoisted and self._is_clamped(node))) and (node not in roots or uses[node] > 1):
                code = self._spell(node)
                name = self._namer.fresh(node.name or {BOOL: "mask", INDEX: "idx"}.get(node.dtype, "t"))
                lines.append(_assignment(name, code.text))
                self._spell.known[node], sizes[node] = Code(name, code.dtype), 0
        return lines

    def _is_clamped(self, node: Expr) -> bool:
        """Under a choice TileLang would drop the clamp of this shared read, and for a cast then move it out."""
        if not (isinstance(node, Cell) and node.coords and self._placement.tiles[node.array].shared):
            return False
        return any(isinstance(part, ops.Binary) and part.op in ("min", "max") for part in walk.postorder(node.coords))

    def _counter(self, name: str, extent: int) -> Expr:
        counter = build.var(INDEX)
        self._facts.ranges.define(counter, (0, extent - 1), [])
        self._spell.known[counter] = Code(name, I32)
        return counter if extent > 1 else build.ZERO

    def _statements(self, steps: list[Map | Update], slot: Expr) -> list[Line]:
        """The body of a loop over elements, in which private tiles are read at `slot`."""
        lines: list[Line] = []
        for step in steps:
            with self._scope():
                for cell in (step.target, *cells_read(step)):
                    if cell.array in self._placement.tiles and self._placement.tiles[cell.array].private:
                        self._spell.known[cell] = Code(f"{cell.array}[{self._spell(slot).text}]", cell.dtype)
                lines += self._shared_parts([*step.target.coords, step.value, step.guard])
                line = self._write(step) if isinstance(step, Map) else self._update(step)
                guarded = Line("if", {"condition": self._spell(step.guard).text}, [line])
                lines.append(line if step.guard == build.TRUE else guarded)
        return lines

    def _elements(self, steps: list[Map | Update]) -> list[Line]:
        first, spell = steps[0], self._spell
        if not first.coords:
            return [Line("first_thread", body=self._statements(steps, build.ZERO))]
        shape = tuple(self._extents[coord] for coord in first.coords)
        if isinstance(first, Map) and self._placement.class_of(first) == PRIVATE:
            return self._own_part(steps, shape)
        whole = len(steps) == 1 and first.target.array in self._placement.tiles and first.guard == build.TRUE
        if isinstance(first, Map) and whole and isinstance(first.value, ops.Const | ops.Undef):
            zero = isinstance(first.value, ops.Undef) or first.value == build.const(0, first.value.dtype)
            return [Line("fill", {"tile": first.target.array, "value": "" if zero else spell(first.value).text})]
        slot = self._facts.simplify(self._layouts.of(shape).slot(shape, first.coords))
        names = [spell(coord).text for coord in first.coords]
        return [Line("parallel", {"names": names, "extents": shape}, self._statements(steps, slot))]

    def _own_part(self, steps: list[Map | Update], shape: Shape) -> list[Line]:
        """A loop over private tiles, in which each thread takes the elements that it holds."""
        layout, spell = self._layouts.of(shape), self._spell
        lanes = layout.axes[-1][0] if isinstance(steps[0], Map) and steps[0].is_copy else 1
        slots = math.prod(layout.held(shape)) // lanes
        with self._scope():
            slot = build.add(build.mul(self._counter(self._slot, slots), lanes), self._counter(self._lane, lanes))
            coords = layout.coords(shape, self._counter(self.thread, self._layouts.threads), slot)
            for var, coord in zip(steps[0].coords, coords, strict=True):
                spell.known[var] = spell(self._facts.simplify(coord))
            lines = self._statements(steps, slot)
        for kind, name, extent in (("vectorized", self._lane, lanes), ("unroll", self._slot, slots)):
            lines = [Line(kind, {"name": name, "bounds": [extent]}, lines)] if extent > 1 else lines
        return lines

    def _write(self, step: Map) -> Line:
        target, value = self._spell(step.target).text, step.value
        if isinstance(value, Binary) and value.op in _IN_PLACE and value.left == step.target:
            return _assignment(target, self._spell(value.right).text, _IN_PLACE[value.op])
        return _assignment(target, converted(self._spell(value), step.target.dtype, fits=True).text)

    def _update(self, step: Update) -> Line:
        spell = self._spell
        fields = {"op": step.op, "place": spell(step.target).text, "value": spell(step.value).text}
        result = spell(step.result).text if step.result else ""
        dtype = step.target.dtype
        return Line("atomic", {**fields, "result": result, "dtype": long_name(dtype)})

    def _step(self, step: Step) -> list[Line]:
        spell = self._spell
        match step:
            case Let():
                return self._let(step)
            case Copy(tile, corner, extents, loads):
                ranges = [self._range(start, extent) for start, extent in zip(corner.coords, extents, strict=True)]
                box, held = f"{corner.array}[{', '.join(ranges)}]", self._placement.tiles[tile]
                ends = [box, tile] if loads else [tile, box]
                return [Line("copy", {"ends": ends, "to_shared": loads and held.shared, "late": self._is_late})]
            case Reduction(op, source, target, axis):
                return [
                    Line("reduce", {"op": _REDUCTIONS.get(op, op), "source": source, "target": target, "axis": axis})
                ]
            case Gemm():
                return [Line("gemm", {"gemm": step, "whole_rows": self._placement.whole_rows(step)})]
            case Loop():
                line = self._loop(step)
                self._is_late |= step.pipelined
                return [line]
            case Branch(condition, body, otherwise, repeats):
                fields: dict[str, object] = {"condition": spell(condition).text}
                return [Line("while" if repeats else "if", fields, self._block(body), self._block(otherwise))]
        return [Line("sync")]

    def _range(self, start: Expr, extent: int) -> str:
        first = self._spell(start)
        if extent == 1:
            return first.text
        return f"{first.text}:{f'{first.within(SUM)} + {extent}' if first.number is None else first.number + extent}"

    def _let(self, let: Let) -> list[Line]:
        with self._scope():
            lines = self._shared_parts([let.value])
            code = self._spell(let.value)
        is_flag = code.dtype is BOOL and bool(let.keys) and not let.mutable
        if let.mutable or not (is_flag or (let.keys and let.keys[0].dtype is INDEX)):
            code = converted(code, let.dtype, fits=True)
        if let.opaque:
            code = converted(code, let.dtype, fits=True)
            name = long_name(let.dtype)
            code = Code(f'T.call_extern("{name}", "{name}_t", {code.text})', let.dtype)
        if let.mutable:
            self.variables[let.name] = let.dtype
        for key in let.keys:
            held = Code(let.name, code.dtype)
            self._spell.known[key] = converted(held, BOOL) if key.dtype is BOOL else held
        return [*lines, _assignment(let.name, code.text)]

    def _loop(self, loop: Loop) -> Line:
        spell, (start, stop, step) = self._spell, loop.bounds
        codes = [spell(bound) for bound in loop.bounds]
        wide = I64 in (spell.held(build.add(build.sub(stop, start), step)), *(code.dtype for code in codes))
        dtype = I64 if wide else I32
        first, last, stride = (converted(code, dtype) for code in codes)
        if not loop.pipelined and codes[2].number is not None:
            spell.known[loop.counter] = Code(loop.name, dtype)
            bounds = [first.text, last.text, codes[2].text]
            bounds = bounds if step != build.ONE else bounds[:2] if start != build.ZERO else bounds[1:2]
            return Line("serial", {"name": loop.name, "bounds": bounds}, self._block(loop.body))
        name = self._namer.fresh(f"{loop.name}_trip")
        offset = f"{name} * {stride.within(SUM + 2)}"
        counter = _assignment(loop.name, offset if start == build.ZERO else f"{first.within(SUM)} + {offset}")
        spell.known[loop.counter] = Code(loop.name, dtype)
        length = last.text if start == build.ZERO else f"{last.within(SUM)} - {first.within(SUM + 1)}"
        fields: dict[str, object] = {"name": name, "bounds": [f"T.ceildiv({length}, {stride.text})"]}
        return Line("pipelined" if loop.pipelined else "serial", fields, [counter, *self._block(loop.body)])
