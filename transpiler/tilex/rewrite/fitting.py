"""Fitting: the forms of a raised kernel that suit a device, best first."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tilex.ir import ops, walk
from tilex.ir.devices import Device
from tilex.ir.kernel import SIMD_WIDTH, Kernel
from tilex.ir.types import next_pow2
from tilex.rewrite.forms import forms
from tilex.rewrite.passes import attempts, within_limits
from tilex.rewrite.sizing import Sizing


@dataclass(frozen=True)
class Schedule:
    """What suits a family of devices. docs/performance.md has the measurements behind the NVIDIA figures."""

    sizing: Sizing
    #: The bytes of a loaded tile that one thread holds, and the most threads to use; 0 on a chip that has none.
    per_thread: int = 0
    most_threads: int = 0
    #: The pipeline depth of a loop of matrix products, where the source gave none.
    stages: int = 0
    #: The columns of a kernel's only product, if that has 16-bit operands; 0 for no more than usual.
    wide_columns: int = 0


SCHEDULES = {
    "nvidia": Schedule(
        Sizing(2048, 16384, run=512, matrix=(128, 128, 64), defers_sums=True, splits_products=True), 32, 256, stages=3
    ),
    "apple": Schedule(Sizing(2048, 8192, run=256, matrix=(64, 64, 32), defers_sums=True), 32, 256),
    "ascend": Schedule(Sizing(8192, 8192, run=1024, matrix=(128, 128, 64), splits_products=True)),
}
_WARP_GROUPS = replace(SCHEDULES["nvidia"], wide_columns=256)
#: Triton and TileLang reach Hopper's warp-group instructions. TileLang's reductions pay barriers for each warp.
_BY_TARGET = {("sm_90", "triton"): _WARP_GROUPS, ("sm_90", "tilelang"): replace(_WARP_GROUPS, per_thread=64)}
#: The sums of products that four SIMD groups have registers for.
_MOST_SUMS = 128 * 128


def schedule_for(device: Device, target: str = "") -> Schedule:
    return _BY_TARGET.get((device.name, target), SCHEDULES[device.family])


def fit(
    kernel: Kernel, device: Device, schedule: Schedule | None = None, *, may_regrid: bool = True
) -> Iterator[Kernel]:
    """Each form has smaller tiles than the one before. The last is the kernel as it was raised.

    A form with another grid is right only if the checker proves it, so a kernel that is not proved may not have one.
    """
    schedule = schedule or schedule_for(device)
    if not device.cores:
        yield from _candidates(kernel, schedule, may_regrid)
        return
    # On a few long-running cores, smaller tiles with double buffers beat larger ones without.
    tried = []
    for candidate in _candidates(kernel, schedule, may_regrid):
        tried.append(replace(candidate, stages=1))
        yield replace(candidate, stages=2)
    yield from tried


def _candidates(kernel: Kernel, schedule: Schedule, may_regrid: bool) -> Iterator[Kernel]:
    seen = set()
    for candidate in within_limits(attempts(kernel, lambda pinned: _forms(kernel, pinned, schedule, may_regrid))):
        if (summary := _summary(candidate)) not in seen:
            seen.add(summary)
            yield _with_hints(candidate, schedule)
    yield _with_hints(kernel, schedule)


def _forms(kernel: Kernel, pinned: Collection[str], schedule: Schedule, may_regrid: bool) -> Iterator[Kernel]:
    rows, columns, depth = schedule.sizing.matrix
    for position, form in enumerate(forms(kernel, pinned, schedule.sizing, may_regrid)):
        products = [(math.prod(dot.shape), dot.left.dtype.size) for dot in _products(form.body)]
        if schedule.wide_columns and not position and products == [(rows * columns, 2)]:
            wide = replace(schedule.sizing, matrix=(rows, schedule.wide_columns, depth))
            for wider in islice(forms(kernel, pinned, wide, may_regrid), 1):
                yield from [wider] if _sums(wider.body) == rows * schedule.wide_columns else []
        yield form


def _products(body: Iterable[ops.Stmt]) -> list[ops.Dot]:
    return [node for node in walk.postorder(walk.all_inputs(body)) if isinstance(node, ops.Dot)]


def _sums(body: ops.Body) -> int:
    """The most elements of products that one statement or loop has in play."""
    return max((sum(math.prod(dot.shape) for dot in _products([stmt])) for stmt in body), default=0)


def _summary(kernel: Kernel) -> tuple[object, ...]:
    """Equal for forms that differ only in the names of their variables."""
    accesses = tuple((op.access.buffer, op.access.shape) for op in walk.memory_ops(kernel.body))
    return kernel.grid, accesses, len(list(walk.statements(kernel.body)))


def _with_hints(kernel: Kernel, schedule: Schedule) -> Kernel:
    if not schedule.per_thread:
        return replace(kernel, threads=())
    if products := _products(kernel.body):
        threads = 256 if _sums(kernel.body) > _MOST_SUMS else 128
        # A loop with more in it than one product keeps the depth that its author found room for.
        stages = max(kernel.stages, schedule.stages) if len(products) == 1 else kernel.stages or schedule.stages
        return replace(kernel, threads=(threads,), stages=stages)
    accesses = [op.access for op in walk.memory_ops(kernel.body)]
    largest = next_pow2(max((math.prod(access.shape) for access in accesses), default=1))
    moved = next_pow2(max((math.prod(access.shape) * access.dtype.size for access in accesses), default=1))
    threads = max(moved // schedule.per_thread, min(largest, 4 * SIMD_WIDTH), SIMD_WIDTH)
    return replace(kernel, threads=(min(threads, max(schedule.most_threads, min(largest // 32, 1024))),))
