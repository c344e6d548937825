"""What the tile operations share: their table, and the checks on their operands' types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilex.run.pto.memory import Storage, Tile, View
from tilex.run.pto.pairs import Block
from tilex.run.pto.syntax import Op
from tilex.run.pto.types import Fault, GlobalType, TileType, Type, require

REALS = "f16 f32"
NUMBERS = "i16 i32 f16 f32"
WORDS = "i16 ui16 i32 ui32 f16 bf16 f32"
ELEMENTS = f"i8 ui8 {WORDS}"


@dataclass
class Core:
    """The block that is running."""

    block: int = 0
    blocks: int = 1
    #: Where a block has several cores: what they share, and which of them this is.
    peers: Block | None = None
    number: int = 0
    #: The memories that tiles with addresses lie in.
    banks: dict[str, Storage] = field(default_factory=dict)
    flags: dict[tuple[str, ...], Op] = field(default_factory=dict)

    def note(self, view: View, writes: bool) -> None:
        if self.peers:
            self.peers.access(self.number, view, writes)


@dataclass(frozen=True)
class Use:
    """One operation, with the types of its operands in the order written."""

    op: Op
    types: list[Type]
    core: Core
    #: The values of the constants defined so far.
    constants: Mapping[str, Any]

    def takes(self, *counts: int) -> None:
        require(
            len(self.types) in counts, "type", f"takes {' or '.join(map(str, counts))} operands, not {len(self.types)}"
        )

    def tile(self, at: int, elements: str = "", places: str = "vec", *, any_layout: bool = False) -> TileType:
        kind = self.types[at]
        if not isinstance(kind, TileType):
            raise Fault("type", f"needs a tile as {self.op.operands[at]}")
        require(kind.place in places.split(), "type", f"needs {self.op.operands[at]} in {' or '.join(places.split())}")
        require(not elements or kind.element in elements.split(), "type", f"does not take {kind.element} on this chip")
        is_plain = kind.place != "vec" or any_layout or (kind.row_major and not kind.is_boxed)
        require(is_plain, "type", f"needs {self.op.operands[at]} to be row-major")
        return kind

    def alike(self, elements: str, *positions: int) -> TileType:
        """Row-major vector tiles of one element type."""
        kinds = [self.tile(at, elements) for at in positions]
        require(len({kind.element for kind in kinds}) == 1, "type", "needs tiles of one element type")
        return kinds[-1]

    def scalar(self, at: int, *kinds: str) -> None:
        require(self.types[at] in kinds, "type", f"needs {self.op.operands[at]} to be {' or '.join(kinds)}")

    def view(self, at: int, kind: str) -> GlobalType:
        found = self.types[at]
        if not isinstance(found, GlobalType) or found.kind != kind:
            raise Fault("type", f"needs a {kind} as {self.op.operands[at]}")
        return found


#: Checks an operation's types once, and gives the function that runs it on its operands' values.
Builder = Callable[[Use], Callable[..., Any]]
BUILDERS: dict[str, Builder] = {}


def instruction(*names: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        BUILDERS.update({f"pto.{name}": builder for name in names})
        return builder

    return register


def name_of(use: Use) -> str:
    return use.op.name.removeprefix("pto.")


def require_same_valid(*tiles: Tile, axes: slice = slice(2)) -> None:
    if len({tile.valid[axes] for tile in tiles}) > 1:
        shapes = " and ".join(f"{tile.valid[0]} x {tile.valid[1]}" for tile in tiles)
        raise Fault("type", f"has valid shapes that do not match: {shapes}")


def require_not_empty(*tiles: Tile) -> None:
    require(all(all(tile.valid) for tile in tiles), "bounds", "has a tile with no valid element")


def require_apart(a: Tile, b: Tile) -> None:
    overlaps = a.storage is b.storage and a.offset < b.offset + b.type.bytes and b.offset < a.offset + a.type.bytes
    require(not overlaps, "race", "may not run in place")
