"""Reads the parts of a workspace that each block has to itself as that block's scratch buffers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tilex.ir import build
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Access, Expr
from tilex.ir.poly import Poly
from tilex.ir.types import DType
from tilex.lift.ascendc.extents import Estimator
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.memory import Memory, is_multiple
from tilex.lift.threads.pointers import Pointer


class SharedError(Exception):
    """A workspace is not used part by part, so the kernel must be lifted again with it as an ordinary buffer."""

    def __init__(self, name: str) -> None:
        self.name = name


class Part(Memory):
    """`size` bytes from `start` in each block's `share` of a workspace."""

    def __init__(self, name: str, number: int, dtype: DType, workspace: str, place: tuple[int, int, int]) -> None:
        super().__init__(name, number, Space.SCRATCH, dtype)
        self.workspace, self.place, self.element = workspace, place, dtype
        self.share, self.start, self.size = place

    def _element_type(self, accessed: DType) -> DType:
        if accessed.size != self.element.size:
            raise SharedError(self.workspace)
        return self.element

    def _access(self, b: Builder, offset: Poly, dtype: DType, shape: tuple[int, ...]) -> Access:
        raise SharedError(self.workspace)  # the scalar unit's cache needs following

    @property
    def buffer(self) -> Buffer:
        return Buffer(self.name, self.element, (build.const(self.size // self.element.size),), Space.SCRATCH)


@dataclass
class Workspaces:
    """Serves all the cores of a block. `spans` are the bytes of each workspace that may be read part by part."""

    spans: Mapping[str, Expr]
    parts: list[Part] = field(default_factory=list)

    def part_at(self, b: Builder, estimator: Estimator, pointer: Pointer, dtype: DType, count: Expr) -> Pointer:
        """The pointer that a tensor of `count` elements starts at: into a part, if it is one."""
        name = pointer.targets[0].name if len(pointer.targets) == 1 else ""
        if name not in self.spans:
            return pointer
        block, offset, size = build.block_index(0), pointer.offset.to_expr(), (build.int_of(count) or 0) * dtype.size
        share, rest = Facts().poly(estimator.ideal(offset)).linear_in(block) or (0, Poly(0))
        if (start := rest.constant) is None or not 0 <= start < start + size <= share:
            raise SharedError(name)
        b.claim(build.eq(offset, build.add(build.mul(block, share), start)), "overflow", f"this offset in {name} wraps")
        b.claim(build.le(build.add(offset, size), self.spans[name]), "bounds", f"this tensor passes the end of {name}")
        b.claim(is_multiple(pointer.offset, dtype.size), "align", f"this tensor starts inside an element of {dtype}")
        for part in (part for part in self.parts if part.workspace == name):
            if (part.place, part.element) == ((share, start, size), dtype):
                return Pointer((part,))
            if part.share != share or (start < part.start + part.size and part.start < start + size):
                raise SharedError(name)
        self.parts.append(Part(f"{name}_at_{start}", -1 - len(self.parts), dtype, name, (share, start, size)))
        return Pointer((self.parts[-1],))

    def buffers(self, used: Collection[str], taken: Collection[str]) -> list[Buffer]:
        """The parts among the `used` buffers, which must be all that is used of their workspace."""
        for part in self.parts:
            if part.workspace in used or part.name in taken:
                raise SharedError(part.workspace)
        return [part.buffer for part in self.parts if part.name in used]
