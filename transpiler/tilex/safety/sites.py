"""A kernel's statements in one list, each with the loops and branches around it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Atomic, BlockIndex, Body, Carried, Expr, For, If, Load, Stmt, Store, Var, While

#: One run of a statement has a position on each *axis*: the three of the grid, then one for each loop.
GRID_AXES = (0, 1, 2)


@dataclass(frozen=True, eq=False)
class Frame:
    """The body of a loop, or one side of a branch. `condition` holds inside it."""

    owner: Site
    condition: Expr

    @property
    def is_loop(self) -> bool:
        return not isinstance(self.owner.stmt, If)

    @property
    def axis(self) -> int:
        return len(GRID_AXES) + self.owner.position


Frames = tuple[Frame, ...]


@dataclass(frozen=True, eq=False)
class Site:
    stmt: Stmt
    frames: Frames
    #: The statement's place in the order written.
    position: int

    @cached_property
    def loops(self) -> Frames:
        return tuple(frame for frame in self.frames if frame.is_loop)

    def shared_loops(self, other: Site) -> Frames:
        return tuple(loop for loop in self.loops if loop in other.loops)


class Program:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.sites: list[Site] = []
        self.definitions: dict[Expr, Site] = {}
        #: The frames that each loop or branch opens.
        self.inside: dict[Site, Frames] = {}
        self._axes: dict[Expr, frozenset[int]] = {}
        self._loop_blocks: dict[Site, frozenset[int]] = {}
        self._collect(kernel.body, ())
        self._writes = [(s.stmt.access.buffer, s) for s in self.sites if isinstance(s.stmt, Store | Atomic)]

    def _collect(self, body: Body, frames: Frames) -> None:
        for stmt in body:
            site = Site(stmt, frames, len(self.sites))
            self.sites.append(site)
            self.definitions.update(dict.fromkeys((*walk.results(stmt), *walk.loop_variables(stmt)), site))
            condition = stmt.condition if isinstance(stmt, If | While) else build.TRUE
            sides = list(zip(walk.bodies(stmt), (condition, build.not_(condition)), strict=False))
            self.inside[site] = tuple(Frame(site, holds) for _, holds in sides)
            for (inner, _), frame in zip(sides, self.inside[site], strict=True):
                self._collect(inner, (*frames, frame))

    def carried(self, var: Expr) -> Carried | None:
        """The running value that `var` is, inside its loop or after it."""
        stmt = self.definitions[var].stmt
        items = stmt.carried if isinstance(stmt, For | While) else ()
        return next((item for item in items if var in (item.var, item.result)), None)

    def counted_loop(self, atom: Expr) -> For | None:
        """The loop whose counter `atom` is."""
        site = self.definitions.get(atom)
        return site.stmt if site and isinstance(site.stmt, For) and site.stmt.counter == atom else None

    def reads_input(self, site: Site) -> bool:
        """Whether a load sees memory as it was before the launch, unless it races."""
        if not isinstance(site.stmt, Load) or self.kernel.buffers[site.stmt.access.buffer].space is Space.SCRATCH:
            return False
        return not any(
            self.kernel.may_overlap(name, site.stmt.access.buffer)
            and (write.position < site.position or write.shared_loops(site))
            for name, write in self._writes
        )

    def memory_at(self, site: Site) -> Hashable:
        """Equal for two loads that find the same at one address, on the same trips: no write stands between them."""
        assert isinstance(site.stmt, Load)
        access = site.stmt.access
        earlier = (name for name, write in self._writes if write.position < site.position)
        return access.buffer, access.dtype, site.loops, sum(self.kernel.may_overlap(n, access.buffer) for n in earlier)

    def axes(self, root: Expr) -> frozenset[int]:
        """The axes along which an expression may vary within one launch."""
        if root not in self._axes:
            for expr in walk.postorder([root], self._axes):
                if isinstance(expr, Var):
                    self._axes[expr] = self._variable_axes(expr)
                elif isinstance(expr, BlockIndex):
                    self._axes[expr] = frozenset({expr.axis})
                else:
                    self._axes[expr] = self._union(expr.operands)
        return self._axes[root]

    def _union(self, exprs: Iterable[Expr]) -> frozenset[int]:
        return frozenset[int]().union(*map(self.axes, exprs))

    def _variable_axes(self, var: Var) -> frozenset[int]:
        site = self.definitions.get(var)
        if site is None:
            return frozenset()
        around = frozenset(loop.axis for loop in site.loops)
        if loop := self.counted_loop(var):
            return self._union([loop.start, loop.step]) | {self.inside[site][0].axis}
        if self.reads_input(site):
            return self._union(walk.inputs(site.stmt))
        if isinstance(site.stmt, Load | Atomic):
            return around | set(GRID_AXES)
        own = {self.inside[site][0].axis} if var in walk.loop_variables(site.stmt) else set()
        return around | own | self._grid_axes_reaching(site)

    def _grid_axes_reaching(self, start: Site) -> frozenset[int]:
        if start not in self._loop_blocks:
            found: set[int] = set()
            pending, seen = [start], {start}
            while pending and len(found) < len(GRID_AXES):
                site = pending.pop()
                if isinstance(site.stmt, Load | Atomic) and not self.reads_input(site):
                    found.update(GRID_AXES)
                for leaf in walk.leaves(*walk.inputs(site.stmt)):
                    if isinstance(leaf, BlockIndex):
                        found.add(leaf.axis)
                    elif (source := self.definitions.get(leaf)) and source not in seen:
                        seen.add(source)
                        pending.append(source)
            self._loop_blocks[start] = frozenset(found)
        return self._loop_blocks[start]
