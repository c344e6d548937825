"""Decides which tiles are read from registers, so that TileLang's layout inference has exactly one answer.

Tiles that meet element for element form a class, with one layout. A class takes its layout from a product, or from
one larger class that it is reduced from or broadcast to, or else is given one. Every read that would ask for a
second layout goes through a copy in shared memory.

Inference takes time in proportion to the loops times the fragments. In a long kernel, the classes that would be
given a layout are spread over plain arrays instead.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from tilex.ir import walk
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.ir.types import Shape
from tilex.lower.tilelang.legalise import GEMM_UNIT
from tilex.lower.tilelang.planner import Planner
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
    Tile,
    Update,
    all_steps,
    arrays,
    cells_read,
    written,
)

#: The class of every loop over private tiles, whose layout follows from their shape.
PRIVATE = "private tiles"
_BANK_BYTES = 4
#: Loops times the fragments that they touch: TileLang infers this much in a few seconds.
_MOST_INFERENCE = 800


@dataclass(frozen=True)
class _Product:
    """The layout of a product's sums. If each warp has whole rows, it is also that of a 16-bit left operand."""

    shape: Shape
    operand_bytes: int
    whole_rows: bool


class Placement:
    def __init__(self, planner: Planner, warps: int, fresh: Callable[[str], str]) -> None:
        self.tiles, self._coords, self._warps, self._fresh = planner.tiles, planner.coords, warps, fresh
        self._steps = list(all_steps(planner.steps))
        self._classes: dict[Hashable, Hashable] = {}
        self._layouts: dict[Hashable, Hashable] = {}
        #: The reads that are from registers: a step's id with a cell, or with the name of an operand.
        self._direct: set[tuple[int, Hashable]] = set()
        self._needed = {tile.name for tile in self.tiles.values() if tile.mutable}
        self._join_classes()
        self._keep_left_operands()
        self._long = self._inference() > _MOST_INFERENCE
        self._derive_layouts()
        self._reads = {id(step): self._indirect(step) for step in self._steps}
        self._skewed = self._read_by_columns()
        self._mirrors = {name: self._mirror(self.tiles[name]) for name in self._read_indirectly()}
        for tile in self.tiles.values():
            tile.private = (
                bool(self._long and tile.shape) and not tile.shared and self._find(tile.name) not in self._layouts
            )
        self.steps = self._rewritten(planner.steps)

    def whole_rows(self, gemm: Gemm) -> bool:
        return self.tiles[gemm.total].shape[0] % (GEMM_UNIT * self._warps) == 0

    def _find(self, member: Hashable) -> Hashable:
        while member in self._classes:
            member = self._classes[member]
        return member

    def _join(self, first: Hashable, second: Hashable) -> bool:
        a, b = self._find(first), self._find(second)
        if a in self._layouts and self._layouts.get(b, self._layouts[a]) != self._layouts[a]:
            return False
        if a != b:
            self._classes[a] = b
            if a in self._layouts:
                self._layouts[b] = self._layouts[a]
        return True

    def _fragment(self, name: str | None) -> bool:
        return name in self.tiles and not self.tiles[name].shared

    def _loop(self, step: Map) -> Hashable:
        """What stands for a loop's class."""
        return step.target.array if self._fragment(step.target.array) else id(step)

    def _inference(self) -> int:
        touched = [[name for name in arrays(step) if self._fragment(name)] for step in self._steps]
        direct = [step for step in self._steps if isinstance(step, Map) and self._fragment(step.target.array)]
        merged = sum(all((id(step), cell) in self._direct for cell in cells_read(step)) for step in direct)
        return (sum(map(bool, touched)) - merged * 2 // 3) * sum(map(len, touched))

    def _join_classes(self) -> None:
        for step in self._steps:
            if isinstance(step, Gemm):
                size = self.tiles[step.left].dtype.size
                self._layouts[step.total] = _Product(self.tiles[step.total].shape, size, self.whole_rows(step))
            elif isinstance(step, Reduction):
                self._needed |= {step.source, step.target}
            elif isinstance(step, Copy) and not step.loads:
                self._needed.add(step.tile)
        for step in self._steps:
            for cell in cells_read(step) if isinstance(step, Map) and step.coords else ():
                assert isinstance(step, Map)
                if (
                    self._fragment(cell.array)
                    and cell.coords == step.coords
                    and self._join(cell.array, self._loop(step))
                ):
                    self._direct.add((id(step), cell))
                    self._needed.add(cell.array)

    def _keep_left_operands(self) -> None:
        """A computed left operand stays in registers, unless that would lay out a load from global memory."""
        loaded = [step.tile for step in self._steps if isinstance(step, Copy) and step.loads]
        loaded += [
            step.target.array
            for step in self._steps
            if isinstance(step, Map) and any(cell.coords and cell.array not in self.tiles for cell in cells_read(step))
        ]
        for step in self._steps:
            if isinstance(step, Gemm) and self._fragment(step.left) and not step.transposed[0]:
                left, root = self.tiles[step.left], self._find(step.left)
                layout = _Product(left.shape, 2, True)
                free = root not in self._layouts and root not in map(self._find, loaded)
                if self.whole_rows(step) and left.dtype.size == 2 and (free or self._layouts.get(root) == layout):
                    self._layouts[root] = layout
                    self._direct.add((id(step), "left"))
                    self._needed.add(step.left)

    def _derive_layouts(self) -> None:
        """Larger classes go first, so that each one's own layout is settled before others take theirs from it."""
        anchored = {self._find(name) for name in self._needed if self._fragment(name)}
        links: list[tuple[Hashable, Shape, tuple[int, ...], str, tuple[int, Hashable]]] = []
        for step in self._steps:
            if isinstance(step, Reduction):
                shape = self.tiles[step.source].shape
                kept = tuple(axis for axis in range(len(shape)) if axis != step.axis)
                if self._fragment(step.source):
                    links.append((step.source, shape, kept, step.target, (id(step), "target")))
            elif isinstance(step, Map) and self._find(self._loop(step)) in anchored:
                for cell in cells_read(step):
                    kept = tuple(axis for axis, coord in enumerate(step.coords) if coord in cell.coords)
                    ordered = cell.coords == tuple(step.coords[axis] for axis in kept)
                    if self._fragment(cell.array) and ordered and 0 < len(kept) < len(step.coords):
                        shape = next(
                            tile.shape for tile in self.tiles.values() if self._coords(tile.shape) == step.coords
                        )
                        links.append((self._loop(step), shape, kept, cell.array, (id(step), cell)))
        for larger, shape, kept, name, read in sorted(links, key=lambda link: (-len(link[1]), link[4][1] != "target")):
            if self._long and self._find(larger) not in self._layouts:
                continue
            whole = self._layouts.get(self._find(larger), shape)
            rows = isinstance(whole, _Product) and whole.whole_rows and kept == (0,)
            layout = ("rows", shape[0]) if rows else (whole, kept)
            if self._layouts.setdefault(self._find(name), layout) == layout:
                self._direct.add(read)
                self._needed.add(name)

    def _indirect(self, step: Step) -> list[str]:
        """The fragments that a step reads from shared memory."""
        names = [cell.array for cell in cells_read(step) if (id(step), cell) not in self._direct]
        if isinstance(step, Gemm):
            names += [step.right, *([] if (id(step), "left") in self._direct else [step.left])]
        return [name for name in dict.fromkeys(names) if self._fragment(name) and self.tiles[name].shape]

    def _read_by_columns(self) -> set[str]:
        """The matrices whose rows are worth lengthening in shared memory. A product's operands must keep theirs."""
        loops = [step for step in self._steps if isinstance(step, Map) and step.coords]
        names = {
            c.array for step in loops for c in cells_read(step) if len(c.coords) == 2 and c.coords[0] == step.coords[-1]
        }
        return names - {name for step in self._steps if isinstance(step, Gemm) for name in arrays(step)}

    def _read_indirectly(self) -> list[str]:
        return list(dict.fromkeys(name for names in self._reads.values() for name in names))

    def _mirror(self, tile: Tile) -> str:
        """The tile itself, moved to shared memory, if nothing needs it in registers."""
        skew = max(_BANK_BYTES // tile.dtype.size, 1) if tile.name in self._skewed else 0
        if tile.name in self._needed or skew:
            tile = replace(tile, name=self._fresh(f"{tile.name}_shared"), skew=skew)
            self.tiles[tile.name] = tile
        tile.shared = True
        return tile.name

    def _copied(self, source: str, target: str) -> Map:
        coords, dtype = self._coords(self.tiles[source].shape), self.tiles[source].dtype
        return Map(coords, Cell(target, coords, dtype=dtype), Cell(source, coords, dtype=dtype))

    def _temporary(self, like: str, suffix: str, shared: bool) -> str:
        tile = Tile(self._fresh(f"{like}_{suffix}"), self.tiles[like].dtype, self.tiles[like].shape, shared=shared)
        self.tiles[tile.name] = tile
        return tile.name

    def _rewritten(self, steps: list[Step]) -> list[Step]:
        placed: list[Step] = []
        for step in steps:
            changing = [name for name in self._reads[id(step)] if self.tiles[name].mutable]
            placed += [self._copied(name, self._mirrors[name]) for name in changing]
            placed += self._reduction(step) if isinstance(step, Reduction) else [self._redirected(step)]
            name = written(step)
            if name and self._mirrors.get(name, name) != name and not self.tiles[name].mutable:
                placed.append(self._copied(name, self._mirrors[name]))
        return placed

    def _reduction(self, step: Reduction) -> list[Step]:
        source, target = step.source, step.target
        before: list[Step] = []
        if self.tiles[source].private and math.prod(self.tiles[source].shape) > self._warps * SIMD_WIDTH:
            source = self._temporary(source, "moved", shared=True)  # T.Parallel may not index a plain array
            before.append(self._copied(step.source, source))
        if not self._fragment(source) or self.tiles[source].private:
            before.append(self._copied(source, source := self._temporary(step.source, "held", shared=False)))
        if (id(step), "target") in self._direct or not self.tiles[target].shape:
            return [*before, replace(step, source=source)]
        own, shared = self._temporary(target, "part", shared=False), self._temporary(target, "moved", shared=True)
        self._layouts[own] = "reduced"
        return [
            *before,
            replace(step, source=source, target=own),
            self._copied(own, shared),
            self._copied(shared, target),
        ]

    def _redirected(self, step: Step) -> Step:
        through = set(self._reads[id(step)])
        original = set(cells_read(step)) if through else set()
        direct = {cell for cell in original if (id(step), cell) in self._direct}

        def rule(node: Expr) -> Expr:
            if not isinstance(node, Cell) or node.array not in through or node in direct:
                return node
            return replace(node, array=self._mirrors[node.array])

        redirect = walk.Rewriter(rule)
        match step:
            case Map() | Update():
                target = replace(step.target, coords=tuple(map(redirect, step.target.coords)))
                return replace(step, target=target, value=redirect(step.value), guard=redirect(step.guard))
            case Let():
                return replace(step, value=redirect(step.value))
            case Copy() if self.tiles[step.tile].private:
                return replace(step.loop, is_copy=True)
            case Gemm():
                left = step.left if (id(step), "left") in self._direct else self._mirrors.get(step.left, step.left)
                return replace(step, left=left, right=self._mirrors.get(step.right, step.right))
            case Loop():
                return replace(step, body=self._rewritten(step.body))
            case Branch():
                return replace(step, body=self._rewritten(step.body), otherwise=self._rewritten(step.otherwise))
        return step

    def swizzled(self) -> list[str]:
        """The staged tiles that no product lays out, and whose rows would all start in one bank."""
        operands = {name for step in all_steps(self.steps) if isinstance(step, Gemm) for name in arrays(step)}
        staged = [tile for tile in self.tiles.values() if tile.staged and tile.name not in operands and not tile.skew]
        return [
            t.name for t in staged if t.shape[0] % 8 == 0 and t.shape[1] * t.dtype.size % 64 == 0 and t.dtype.size < 8
        ]

    def class_of(self, step: Map) -> Hashable | None:
        """The class of the fragments that a loop writes or reads element for element."""
        own = [c.array for c in (step.target, *cells_read(step)) if c.coords == step.coords and self._fragment(c.array)]
        if own and all(self.tiles[name].private for name in own):
            return PRIVATE
        return self._find(own[0]) if own else None

    def free_tiles(self) -> list[Tile]:
        """One fragment of each class that takes its layout from no other."""
        fragments = [tile for tile in self.tiles.values() if tile.shape and not (tile.shared or tile.private)]
        roots = {self._find(tile.name): tile for tile in reversed(fragments)}
        return [tile for root, tile in reversed(roots.items()) if root not in self._layouts]

    def shared_bytes(self, stages: int, is_specialised: bool) -> int:
        """The most that tiles need at once. Outermost steps reuse memory, unless a warp of its own copies ahead."""
        periods = [self.steps] if is_specialised else [[step] for step in self.steps]
        touched = [{name for inner in all_steps(steps) for name in arrays(inner)} for steps in periods]
        needs = [0] * len(touched)
        for tile in self.tiles.values():
            times = [time for time, names in enumerate(touched) if tile.name in names]
            size = math.prod(tile.shape[:-1]) * (math.prod(tile.shape[-1:]) + tile.skew) * tile.dtype.size
            for time in range(times[0], times[-1] + 1) if tile.shared and times else ():
                needs[time] += size * (stages if tile.staged else 1)
        return max(needs, default=0)
