"""The kernel's body, as a tree of lines for the template to spell."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilex.ir import build, ops, walk
from tilex.ir.ops import Binary, Expr, Var
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, I32, I64, INDEX, DType
from tilex.lower.tilelang.placement import Placement
from tilex.lower.tilelang.spelling import SUM, Code, Speller, converted, type_name
from tilex.lower.tilelang.steps import Branch, Cell, Copy, Gemm, Let, Loop, Map, Reduction, Step, Update, cells_read

_REDUCTIONS = {"add": "sum", "and": "bitand", "or": "bitor", "xor": "bitxor"}
_IN_PLACE = {"add": "+", "sub": "-", "mul": "*"}
#: A part of an element's expression gets a name if it has more ops than this, or is repeated and has several.
_LONGEST_INLINE, _LONGEST_REPEATED = 14, 2


@dataclass(frozen=True)
class Line:
    """`kind` says how the template spells it, and `fields` fill that in."""

    kind: str
    fields: dict[str, object] = field(default_factory=dict)
    body: Sequence["Line"] = ()
    otherwise: Sequence["Line"] = ()


def _assignment(target: str, value: str, operator: str = "") -> Line:
    return Line("assign", {"target": target, "operator": operator, "value": value})


class DevicePlan:
    def __init__(self, placement: Placement, spell: Speller, extents: dict[Var, int], namer: Namer) -> None:
        self._placement, self._spell, self._extents, self._namer = placement, spell, extents, namer
        #: The scalars that change, with their types.
        self.variables: dict[str, DType] = {}
        self.lines = self._block(placement.steps)

    def _block(self, steps: list[Step]) -> list[Line]:
        groups: list[list[Step]] = []
        for step in steps:
            if groups and self._share_a_loop(groups[-1][-1], step):
                groups[-1].append(step)
            else:
                groups.append([step])
        lines: list[Line] = []
        for group in groups:
            loops = [step for step in group if isinstance(step, Map | Update)]
            lines += self._elements(loops) if loops else self._step(group[0])
        return lines

    def _share_a_loop(self, first: Step, second: Step) -> bool:
        """Arithmetic on one class of fragments does; a load keeps its own loop, so that it can be vectorised."""
        if not (isinstance(first, Map) and isinstance(second, Map)):
            return False
        tiles = self._placement.tiles
        computed = all((cells := cells_read(step)) and all(c.array in tiles for c in cells) for step in (first, second))
        return computed and self._placement.same_class(first.target.array, second.target.array)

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
        lines, loads = [], set()
        for node in nodes:
            sizes[node] = sum(sizes.get(operand, 0) for operand in node.operands) + bool(node.operands)
            is_load = isinstance(node, Cell) and node.coords and node.array not in self._placement.tiles
            if is_load or not loads.isdisjoint(node.operands):
                loads.add(node)
            elif sizes[node] > (_LONGEST_REPEATED if uses[node] > 1 else _LONGEST_INLINE) and (
                node not in roots or uses[node] > 1
            ):
                code = self._spell(node)
                name = self._namer.fresh(node.name or {BOOL: "mask", INDEX: "idx"}.get(node.dtype, "t"))
                lines.append(_assignment(name, code.text))
                self._spell.known[node], sizes[node] = Code(name, code.dtype), 0
        return lines

    def _elements(self, steps: list[Map | Update]) -> list[Line]:
        first, spell = steps[0], self._spell
        whole = first.target.array in self._placement.tiles and first.guard == build.TRUE
        if isinstance(first, Map) and whole and isinstance(first.value, ops.Const | ops.Undef):
            zero = isinstance(first.value, ops.Undef) or first.value == build.const(0, first.value.dtype)
            return [Line("fill", {"tile": first.target.array, "value": "" if zero else spell(first.value).text})]
        lines: list[Line] = []
        for step in steps:
            with self._scope():
                lines += self._shared_parts([*step.target.coords, step.value, step.guard])
                line = self._write(step) if isinstance(step, Map) else self._update(step)
                guarded = Line("if", {"condition": spell(step.guard).text}, [line])
                lines.append(line if step.guard == build.TRUE else guarded)
        if not first.coords:
            return [Line("first_thread", body=lines)]
        names, extents = [spell(coord).text for coord in first.coords], [self._extents[c] for c in first.coords]
        return [Line("parallel", {"names": names, "extents": extents}, lines)]

    def _write(self, step: Map) -> Line:
        target, value = self._spell(step.target).text, step.value
        if isinstance(value, Binary) and value.op in _IN_PLACE and value.left == step.target:
            return _assignment(target, self._spell(value.right).text, _IN_PLACE[value.op])
        return _assignment(target, converted(self._spell(value), step.target.dtype).text)

    def _update(self, step: Update) -> Line:
        spell = self._spell
        fields = {"op": step.op, "place": spell(step.target).text, "value": spell(step.value).text}
        result = spell(step.result).text if step.result else ""
        dtype = step.target.dtype
        return Line("atomic", {**fields, "result": result, "dtype": type_name(dtype)[2:]})

    def _step(self, step: Step) -> list[Line]:
        spell = self._spell
        match step:
            case Let():
                return self._let(step)
            case Copy(tile, corner, extents, loads):
                ranges = [self._range(start, extent) for start, extent in zip(corner.coords, extents, strict=True)]
                box, held = f"{corner.array}[{', '.join(ranges)}]", self._placement.tiles[tile]
                return [
                    Line("copy", {"ends": [box, tile] if loads else [tile, box], "to_shared": loads and held.shared})
                ]
            case Reduction(op, source, target, axis):
                return [
                    Line("reduce", {"op": _REDUCTIONS.get(op, op), "source": source, "target": target, "axis": axis})
                ]
            case Gemm():
                return [Line("gemm", {"gemm": step, "whole_rows": self._placement.whole_rows(step)})]
            case Loop():
                return [self._loop(step)]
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
        if let.mutable or not (is_flag or (let.keys and let.value.dtype is INDEX)):
            code = converted(code, let.dtype)
        if let.mutable:
            self.variables[let.name] = let.dtype
        for key in let.keys:
            name = Code(let.name, code.dtype)
            self._spell.known[key] = converted(name, BOOL) if key.dtype is BOOL else name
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
