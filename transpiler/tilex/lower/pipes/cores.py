"""Chooses a kernel's plan, and shares its steps between a vector core and a cube core."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from tilex.ir import walk
from tilex.ir.devices import Device
from tilex.ir.errors import CapacityError
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Expr
from tilex.ir.schedule import Namer
from tilex.lower.interface import Interface, plan_interface
from tilex.lower.pipes.cube import CubePlanner, Reach, suits_cube
from tilex.lower.pipes.native import Knowledge
from tilex.lower.pipes.plan import (
    Assign,
    Branch,
    Channel,
    Get,
    Let,
    Step,
    Steps,
    all_touches,
    blocks_of,
    flattened,
    is_on_cube,
    scalars_of,
)
from tilex.lower.pipes.planner import Planner, Thrift
from tilex.lower.pipes.storage import CubeFullError, Memory, Sharing, allocate, allocate_on_cube
from tilex.lower.pipes.tidy import tidy

#: Planning recurses once or more for each op of the deepest expression.
_RECURSION_LIMIT = 100_000
_THRIFTS = (
    Thrift(True, 2),
    Thrift(False, 2),
    Thrift(False, 0),
    Thrift(False, 0, keeps_apart=False, stages_sparsely=False),
)


@dataclass(frozen=True)
class Side:
    """What one kind of core does, which may be nothing."""

    steps: Steps
    memory: Memory


@dataclass(frozen=True)
class Plan:
    #: The kernel, with any caps that the plan adds.
    kernel: Kernel
    vector: Side
    cube: Side
    #: The most cores, or pairs of them, that may run it: 1 if it has an atomic that the chip lacks.
    cores: int
    #: Every `index` scalar that the steps compute, as the IR has it.
    indices: tuple[Expr, ...]
    channels: tuple[Channel, ...] = ()
    #: Why products that suit the cube are not on it, as what it needs.
    cube_needs: str = ""

    @property
    def share(self) -> int:
        """The bytes of workspace that each pair of cores has."""
        return sum(channel.size for channel in self.channels)

    def interface(self, known: Knowledge, reserved: Collection[str]) -> Interface:
        """The device code takes the scalars that the steps read."""
        steps = flattened([*self.cube.steps, *self.vector.steps])
        read = walk.symbols(expr for step in steps for expr in scalars_of(step))
        whole = plan_interface(self.kernel, known, reserved, read)
        taken = [item for item in whole.kernel_arguments if item.buffer or item.key in {symbol.key for symbol in read}]
        return replace(whole, kernel_arguments=tuple(taken))


class _OutOfReachError(Exception):
    """The cube cannot take its part. The message says what it needs."""


def part_of(steps: Steps, is_own: Callable[[Step], bool]) -> Steps:
    """One core's own steps, with the scalars, loops and branches that they need."""
    needed: set[Expr] = set()

    def kept(block: Steps) -> Steps:
        out: Steps = []
        for step in reversed(block):
            if blocks := [kept(inner) for inner in blocks_of(step)]:
                fields = zip(("body", "otherwise") if isinstance(step, Branch) else ("body",), blocks, strict=True)
                step, is_kept = replace(step, **dict(fields)), any(blocks)  # type: ignore[arg-type]
            else:
                is_kept = step.var in needed if isinstance(step, Let | Assign | Get) else is_own(step)
            if is_kept:
                out.append(step)
                needed.update(walk.leaves(*scalars_of(step)))
        return out[::-1]

    while True:
        count, own = len(needed), kept(steps)
        if len(needed) == count:
            return own


@contextmanager
def _deep_recursion() -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def _attempt(
    kernel: Kernel, known: Knowledge, device: Device, namer: Namer, thrift: Thrift, reach: Reach | None
) -> Plan:
    """With no `reach`, for the vector cores alone."""
    with _deep_recursion():
        planner = CubePlanner(kernel, known, namer, thrift, reach) if reach else Planner(kernel, known, namer, thrift)
    steps, on_cube = planner.scopes[0].steps, Steps()
    if reach:
        steps, on_cube = part_of(steps, lambda step: not is_on_cube(step)), part_of(steps, is_on_cube)
        if any(touch.pipe == "S" for touch in all_touches(on_cube)):
            if reach.addresses_buffers:
                return _attempt(kernel, known, device, namer, thrift, replace(reach, addresses_buffers=False))
            raise _OutOfReachError("loops and branches round the product that do not depend on a tile's values")
        if isinstance(planner, CubePlanner) and planner.needs_zeros and not known.dialect.fills_l1:
            if reach.takes_edges:
                return _attempt(kernel, known, device, namer, thrift, replace(reach, takes_edges=False))
            raise _OutOfReachError("a depth that is a multiple of 16, for f32 in PTO")
    steps = tidy(steps, known.dialect)
    vector = Side(steps, allocate(steps, Sharing(thrift.buffers, known.dialect.has_tile_types, thrift.keeps_apart)))
    return Plan(
        replace(kernel, caps=(*kernel.caps, *planner.transfers.caps)),
        vector,
        Side(on_cube, allocate_on_cube(on_cube, device, kernel)),
        # There is one cube core to two vector cores.
        1 if planner.needs_one_core else device.cores // 2 if on_cube else device.cores,
        tuple(planner.indices),
        tuple(planner.channels.values()) if isinstance(planner, CubePlanner) else (),
    )


def _fitting(
    kernel: Kernel, known: Knowledge, device: Device, namer: Namer, thrifts: tuple[Thrift, ...], reach: Reach | None
) -> Plan:
    for thrift in thrifts:
        planned = _attempt(kernel, known, device, trial := Namer(namer.taken), thrift, reach)
        if (memory := planned.vector.memory).size <= device.scratch_bytes:
            namer.taken = trial.taken
            return planned
    message = f"{kernel.name} needs {memory.size:,} bytes of UB, and {device.name} has {device.scratch_bytes:,}"
    raise CapacityError(f"{message}: {memory.summary}", memory.largest.loc or kernel.loc, "use smaller tiles")


def plan(kernel: Kernel, known: Knowledge, device: Device, namer: Namer) -> Plan:
    """The first way that fits the chip, for a `prepared` kernel."""
    # A kernel that asks for more than one stage would rather be refused, and come back with smaller tiles.
    may_shrink, needs = kernel.stages > 1, ""
    thrifts = _THRIFTS[:2] if may_shrink else _THRIFTS
    if any(map(suits_cube, walk.postorder(walk.all_inputs(kernel.body)))):
        try:
            with suppress(CubeFullError):
                return _fitting(kernel, known, device, namer, thrifts, Reach())
            return _fitting(kernel, known, device, namer, thrifts, Reach(keeps_operands=False))
        except _OutOfReachError as error:
            needs = str(error)
        except CapacityError:
            if may_shrink:
                raise
            needs = "tiles that fit its memories"
    return replace(_fitting(kernel, known, device, namer, thrifts, None), cube_needs=needs)
