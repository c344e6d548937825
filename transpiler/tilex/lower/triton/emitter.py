"""From a checked, sequential kernel to a Triton file."""

import math
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.cleanup import prune
from tilex.ir.devices import Device
from tilex.ir.errors import CapacityError
from tilex.ir.facts import Facts
from tilex.ir.kernel import SIMD_WIDTH, Kernel
from tilex.ir.launch import Launch
from tilex.ir.ops import Dot, Expr, For, Iota
from tilex.ir.schedule import schedule
from tilex.ir.types import I32
from tilex.lower.interface import Interface, header_lines, launch_of, plan_interface
from tilex.lower.output import Emitted, templates
from tilex.lower.tiles import python
from tilex.lower.tiles.barriers import with_barriers
from tilex.lower.tiles.launcher import LauncherPlan
from tilex.lower.tiles.orientation import count_uses, with_computed_operands_left
from tilex.lower.tiles.padding import pad
from tilex.lower.tiles.rules import require_native_atomics
from tilex.lower.tiles.warps import choose_warps
from tilex.lower.triton.addresses import with_offsets, with_workspaces
from tilex.lower.triton.device import DevicePlan
from tilex.lower.triton.legalise import Gather, TritonRules
from tilex.lower.triton.traits import traits_of
from tilex.safety.verdict import Checked

#: Triton's own limit on a tensor, and its default on NVIDIA GPUs.
MAX_TENSOR_ELEMENTS = 1 << 20
DEFAULT_STAGES = 3
#: The pieces of templates/triton/helpers.py.j2, in the order that a file needs them.
_PIECES = (
    *("_imports", "libdevice", "_INTERPRETED", "_to_bf16", "_dot_operand", "_tanh", "_trunc", "_round", "_rint"),
    *("_pow", "_atan2", "_fmod", "_popcount", "_clz"),
    *(f"_combine_{op}" for op in ("mul", "min", "max", "and", "or", "xor")),
)
_HELPERS = dict.fromkeys(_PIECES, "triton/helpers.py.j2") | python.LAUNCHER_HELPERS
_RESERVED = {
    *python.RESERVED,
    *_PIECES,
    *("triton", "tl", "warmup", "debug", "maxnreg", "enable_fp_fusion", "num_warps", "num_stages", "num_ctas"),
    *("params", "options", "specialization", "specialize_impl", "backend"),
}


def _bytes(tile: Expr) -> int:
    return math.prod(tile.shape) * tile.dtype.size


def _check_capacity(kernel: Kernel, device: Device) -> None:
    """Triton passes a gather's source and a product's operands through shared memory, the latter once a stage."""
    loops = [stmt for stmt in walk.statements(kernel.body) if isinstance(stmt, For)]
    loaded = {var for op in walk.memory_ops(loops) for var in walk.results(op)}
    tiles = [*walk.postorder(walk.all_inputs(kernel.body))]
    shapes = [(tile.shape, tile.loc) for tile in tiles] + [
        (op.access.shape, op.loc) for op in walk.memory_ops(kernel.body)
    ]
    for shape, loc in shapes:
        if math.prod(shape) > MAX_TENSOR_ELEMENTS:
            message = f"a tile of shape {list(shape)} is past Triton's limit of {MAX_TENSOR_ELEMENTS:,} elements"
            raise CapacityError(message, loc or kernel.loc, "use smaller tiles")
    for tile in tiles:
        needed = _bytes(tile.value) if isinstance(tile, Gather) else 0
        if isinstance(tile, Dot):
            stages = kernel.stages or DEFAULT_STAGES
            needed = sum(_bytes(item) * (stages if walk.depends_on(item, loaded) else 1) for item in tile.operands)
        if needed > device.scratch_bytes:
            message = f"this needs {needed:,} bytes of shared memory, and {device.name} has {device.scratch_bytes:,}"
            raise CapacityError(message, tile.loc or kernel.loc, "use smaller tiles or fewer stages")


def _as_passed(launch: Launch, interface: Interface, facts: Facts) -> Launch:
    """Triton takes every integer that fits as an i32, so the range of the source's own type becomes clauses."""
    scalars, requires = dict(launch.scalars), list(launch.requires)
    for item in interface.kernel_arguments:
        is_integer = item.buffer is None and item.dtype.is_int
        if is_integer and item.dtype is not I32 and facts.machine_type(build.symbol(item.key)) is I32:
            low, high = item.dtype.limits
            scalars[item.name] = str(I32)
            requires += [f"{item.name} >= {low}"] * (low > I32.limits[0])
            requires += [f"{item.name} <= {high}"] * (high < I32.limits[1])
    return replace(launch, scalars=scalars, requires=requires)


def emit(checked: Checked) -> Emitted:
    require_native_atomics(checked.kernel.body, "Triton")
    warps = choose_warps(checked.kernel, checked.device)
    kernel = replace(checked.kernel, body=with_computed_operands_left(prune(checked.kernel.body, keep_loads=False)))
    kernel, supplied = with_workspaces(with_barriers(kernel, warps * SIMD_WIDTH))
    kernel = replace(kernel, body=pad(kernel.body))
    facts = Facts(kernel)
    kernel = replace(kernel, body=TritonRules(facts).legalise(with_offsets(kernel, facts)))
    _check_capacity(kernel, checked.device)

    interface = plan_interface(kernel, facts, {*_RESERVED, f"{kernel.name}_kernel"})
    uses = count_uses(kernel.body)
    namer = interface.namer([*_RESERVED, f"{interface.name}_kernel"])
    scheduled = schedule(kernel.body, namer, always=lambda expr: isinstance(expr, Iota) and uses[expr] > 1)
    device = DevicePlan(kernel, facts, interface, scheduled)
    launcher = LauncherPlan(kernel, interface, supplied, checked.device)
    text = (
        templates()
        .get_template("triton/kernel.py.j2")
        .render(
            name=interface.name,
            header=python.comment_lines(header_lines(checked, interface)),
            arguments=[argument.name for argument in interface.kernel_arguments],
            steps=device.steps,
            launcher=launcher,
            options=[f"num_warps={warps}", *([f"num_stages={kernel.stages}"] if kernel.stages else [])],
            bracketed=python.bracketed,
        )
    )
    launch = _as_passed(launch_of(kernel, interface, (warps * SIMD_WIDTH,)), interface, facts)
    prelude = python.prelude(_HELPERS, {"_imports", *device.spell.helpers, *launcher.helpers})
    traits = traits_of(kernel, kernel.stages or DEFAULT_STAGES)
    return Emitted(interface.name, prelude, text, launch, traits, launcher.call)
