"""What the launch file leaves open about a kernel's arguments, settled by how the kernel uses them.

A kernel is lifted again until a pass changes no guess, so only the last pass has to be right.
"""

import itertools
import re
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace

from tilex.ir import build, walk
from tilex.ir.ops import (
    Binary,
    BlockIndex,
    Body,
    Broadcast,
    Cast,
    Compare,
    Const,
    Expr,
    For,
    Iota,
    Reshape,
    Select,
    Symbol,
    Unary,
)
from tilex.ir.types import BOOL, F32, I32, DType
from tilex.lift.triton.values import Value, WrongTypeError

#: Defaults for constexprs: a tile's side, the length of a kernel's only axis, and a count such as an unrolling.
TILE_SIDE, TILE_LENGTH, SMALL_COUNT = 64, 1024, 4
POINTER_NAME = re.compile(r"ptr|pointer", re.IGNORECASE)
_INTEGERS_NAME = re.compile(r"(^|_)(ids|idx|indices|(seq)?lens|lengths|positions)(_?ptr)?$", re.IGNORECASE)
_MOST_TRIALS = 64


def first_guess(pointer: str) -> DType:
    """What a pointer is taken to point to, until its use says otherwise."""
    return I32 if _INTEGERS_NAME.search(pointer) else F32


def uncast(value: Expr) -> Expr:
    while isinstance(value, Cast):
        value = value.value
    return value


def _is_position(value: Expr) -> bool:
    """Whether a float was converted from an integer that counts programs or elements."""
    while isinstance(value, Broadcast | Reshape):
        value = value.value
    is_converted = isinstance(value, Cast) and value.value.dtype.is_int
    return is_converted and any(isinstance(leaf, BlockIndex | Iota) for leaf in walk.leaves(value))


def _is_integral(value: Expr) -> bool:
    """Whether a float would be an integer if what it is computed from were."""
    return all(
        float(node.value).is_integer()
        if isinstance(node, Const)
        else not isinstance(node, Unary | Binary) or node.op in ("add", "sub", "mul", "min", "max")
        for node in walk.postorder([value])
        if node.dtype.is_float
    )


@dataclass
class Guesses:
    #: Arguments that may be pointers or scalars, and so far are scalars.
    undecided: set[str] = field(default_factory=set)
    #: The guessed types of pointers' elements, of scalars, and of constexprs that stay symbolic.
    pointers: dict[str, DType] = field(default_factory=dict)
    scalars: dict[str, DType] = field(default_factory=dict)
    #: Constexprs that may be given any value, and the values given.
    open: set[str] = field(default_factory=set)
    pinned: dict[str, Value] = field(default_factory=dict)
    #: The pinned constexprs that shape a tile.
    sides: set[str] = field(default_factory=set)
    #: Those that were given the length of a kernel's only axis.
    lengthened: set[str] = field(default_factory=set)
    #: The types that each argument has been changed to. Only a fault changes one again, and never to an earlier one.
    settled: dict[str, tuple[DType, ...]] = field(default_factory=dict)
    #: The ids of the `if` statements whose sides each run the rest of their block, since they cannot be merged.
    split: set[int] = field(default_factory=set)
    #: The most trips of an unrolled loop.
    unrolled: int = 0
    #: What the launch file treats as problem sizes.
    sizes: set[str] = field(default_factory=set)
    #: Whether a static range over a problem size may become a loop, and whether one has.
    may_roll: bool = True
    has_rolled: bool = False
    changed: bool = False
    #: For this pass: the buffer that each load read, and what flows into each variable of a loop or branch.
    loaded: dict[Expr, str] = field(default_factory=dict)
    flows: dict[Expr, list[Expr]] = field(default_factory=dict)

    def begin(self) -> None:
        self.changed, self.has_rolled, self.loaded, self.flows = False, False, {}, {}

    def pin(self, name: str, value: Value) -> None:
        self.pinned[name] = value
        self.open.discard(name)
        self.changed = True

    def revised(self, name: str, value: int) -> "Guesses":
        """A copy in which one default has another value, and no tile is lengthened, as their ratios matter."""
        other = replace(self, **{key: copy(item) for key, item in vars(self).items()})
        other.pinned[name], other.sides, other.lengthened = value, set(), set()
        return other

    def decide(self, test: Expr, outcome: bool) -> bool:
        """Pin the open constexprs that a test compares with numbers, so that it has this outcome. False if none do."""
        choices: dict[Expr, list[int]] = {}
        flags: set[Expr] = set(map(build.symbol, self.open))
        for node in walk.postorder([test]):
            match node:
                case Compare("eq" | "ne", left, Const(number)) if uncast(left) in flags:
                    choices.setdefault(uncast(left), []).extend((int(number), int(not number)))
                case Compare(_, left, Const(int(number))) if uncast(left) in flags:
                    choices.setdefault(uncast(left), []).extend((number, number + 1, number - 1))
                case Compare(_, Const(int(number)), right) if uncast(right) in flags:
                    choices.setdefault(uncast(right), []).extend((number, number + 1, number - 1))
        for numbers in itertools.islice(itertools.product(*choices.values()), _MOST_TRIALS) if choices else ():
            given = dict(zip(choices, numbers, strict=True))
            if build.constant_of(walk.substitute(test, {k: build.const(n) for k, n in given.items()})) is outcome:
                for symbol in walk.symbols(given):
                    self.pin(symbol.key, given[symbol])
                return True
        return False

    def _reach(self, roots: list[Expr], *, through_floats: bool) -> Iterator[Expr]:
        """The leaves that values are computed from, conditions apart."""
        pending, seen = roots[::-1], set()
        while pending:
            expr = pending.pop()
            if expr not in seen and (through_floats or not expr.dtype.is_float) and not isinstance(expr, Compare):
                seen.add(expr)
                pending += reversed(expr.operands or self.flows.get(expr, []))
                if not expr.operands:
                    yield expr

    def pointer_in(self, address: Expr) -> str | None:
        """Take as a pointer the likeliest argument among the terms of a sum."""
        names, pending, seen = [], [address], set()
        while pending:
            expr = pending.pop()
            if expr in seen:
                continue
            seen.add(expr)
            if isinstance(expr, Symbol):
                names.append(expr.key)
            elif not isinstance(expr, Binary) or expr.op in ("add", "sub"):
                parts = expr.operands[1:] if isinstance(expr, Select) else expr.operands or self.flows.get(expr, [])
                pending += reversed(parts[:1] if isinstance(expr, Binary) and expr.op == "sub" else parts)
        found = [name for name in names if name in self.pointers] or [name for name in names if name in self.undecided]
        if not found:
            return None
        self.make_pointer(found[0])
        return found[0]

    def make_pointer(self, name: str) -> None:
        self.undecided.discard(name)
        self.scalars.pop(name, None)
        self.pointers.setdefault(name, first_guess(name))
        self.changed = True

    def retype(self, value: Expr, dtype: DType, *, firmly: bool = False) -> None:
        """Give `dtype` to the guessed buffers and scalars that `value` has its present type from."""
        for leaf in self._reach([value], through_floats=True):
            if leaf in self.loaded and leaf.dtype is value.dtype:
                self.settle(self.loaded[leaf], dtype, firmly=firmly)
            elif isinstance(leaf, Symbol) and dtype is BOOL and leaf == uncast(value):
                self.settle(leaf.key, BOOL, firmly=firmly)
            elif isinstance(leaf, Symbol) and value.dtype.is_float != dtype.is_float:
                self.settle(leaf.key, F32 if dtype.is_float else I32, firmly=firmly)

    def mend(self, error: WrongTypeError) -> None:
        """Of two values that must have one type, one that was just loaded gives way first."""
        changes = [(error.value, error.wanted)]
        changes += [] if error.instead is None else [(error.instead, error.value.dtype)]
        for value, dtype in sorted(changes, key=lambda change: change[0] not in self.loaded):
            self.retype(value, dtype, firmly=True)
            if self.changed:
                break

    def settle(self, name: str, dtype: DType, *, firmly: bool = False) -> None:
        """A hint changes a type once. `firmly` is for a use that is a fault with the present type."""
        earlier = self.settled.get(name, ())
        for types in (self.pointers, self.scalars):
            if types.get(name, dtype) is not dtype and (dtype not in earlier if firmly else not earlier):
                types[name] = dtype
                self.settled[name] = (*earlier, dtype)
                self.changed = True

    def review(self, body: Body) -> None:
        """Make floats of the scalars that only meet floats, and lengthen tiles that have one axis."""
        nodes = list(walk.postorder(walk.all_inputs(body)))
        for node in nodes:
            match node:  # a loaded value that is tested for being an integer argument is a label
                case Compare("eq" | "ne", label, Cast(wanted)) if label in self.loaded and wanted.dtype.is_int:
                    self.settle(self.loaded[label], I32)
                case Compare() if node.left.dtype.is_float:  # and one that bounds a position is a length
                    for length, position in (node.operands, node.operands[::-1]):
                        if _is_position(position) and _is_integral(length):
                            self.retype(length, I32)
        if self.changed:
            return
        counting = [item for op in walk.memory_ops(body) for item in op.access.index]
        counting += [item for s in walk.statements(body) if isinstance(s, For) for item in (s.start, s.stop, s.step)]
        measuring = []
        for node in nodes:
            if isinstance(node, Cast) and node.dtype.is_float and node.value.dtype is not BOOL:
                measuring.append(node.value)
            elif isinstance(node, Binary | Compare) and node.left.dtype.is_int:
                launch_only = (
                    all(isinstance(leaf, Symbol | Const) for leaf in walk.leaves(node)) if not node.shape else False
                )
                if not launch_only or (isinstance(node, Binary) and node.op not in ("add", "sub", "mul", "min", "max")):
                    counting += node.operands
        integers = set(self._reach(counting, through_floats=False))
        for leaf in self._reach(measuring, through_floats=False):
            if isinstance(leaf, Symbol) and leaf not in integers:
                self.settle(leaf.key, F32)
        if (
            not self.changed
            and self.unrolled < TILE_SIDE
            and all(len(build.squeezed(node.shape)) <= 1 for node in nodes)
        ):
            for name in sorted(self.sides):
                self.pin(name, TILE_LENGTH)
            self.lengthened, self.sides = self.lengthened | self.sides, set()

    def shorten(self) -> bool:
        """Take back the lengthening of tiles, which the source may forbid. False if there was none."""
        names, self.lengthened = sorted(self.lengthened), set()
        for name in names:
            self.pin(name, TILE_SIDE)
        return bool(names)
