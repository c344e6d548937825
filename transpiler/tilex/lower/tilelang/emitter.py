"""From a checked, sequential kernel to a TileLang file."""

import math
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.cleanup import prune
from tilex.ir.devices import Device
from tilex.ir.errors import CapacityError
from tilex.ir.facts import Facts
from tilex.ir.kernel import SIMD_WIDTH, Kernel, Space
from tilex.ir.ops import BlockIndex, Dot, Expr, Symbol
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, F32, I32, MAX_TILE_ELEMENTS
from tilex.lower.interface import Argument, header_lines, launch_of, plan_interface
from tilex.lower.output import Emitted, templates
from tilex.lower.tilelang.device import DevicePlan
from tilex.lower.tilelang.feeding import bulk_copied, is_warp_group, shares_operands, useful_stages
from tilex.lower.tilelang.layouts import Layouts
from tilex.lower.tilelang.legalise import GEMM_UNIT, TileLangRules, has_matrix_unit, is_gemm
from tilex.lower.tilelang.placement import Placement
from tilex.lower.tilelang.planner import Planner, scheduled
from tilex.lower.tilelang.spelling import Code, Speller, converted, type_name
from tilex.lower.tilelang.steps import Gemm, all_steps
from tilex.lower.tilelang.syncs import with_syncs
from tilex.lower.tilelang.tensors import View, aligning_sizes, with_size_caps, with_views
from tilex.lower.tilelang.traits import traits_of
from tilex.lower.tiles import python
from tilex.lower.tiles.barriers import with_barriers
from tilex.lower.tiles.launcher import LauncherPlan
from tilex.lower.tiles.orientation import with_computed_operands_left, with_operands_loaded_by_rows, with_turned_stores
from tilex.lower.tiles.padding import pad
from tilex.lower.tiles.rules import require_native_atomics
from tilex.lower.tiles.warps import choose_warps
from tilex.safety.verdict import Checked

_DEFAULT_STAGES = 3
#: What reductions and barriers may take of shared memory, for each thread and in all.
_SPARE_BYTES_A_THREAD, _SPARE_BYTES = 8, 1024
_HELPERS = (
    dict.fromkeys(("_imports", "_EXP2", "_unit", "_view", "_suit_tma"), "tilelang/helpers.py.j2")
    | python.LAUNCHER_HELPERS
)
#: C++'s words are reserved too, since names reach the CUDA source as they are.
_CUDA_WORDS = (
    "auto break case char const default do double enum extern goto half inline long new operator private protected "
    "public register short signed sizeof static struct switch template this throw typedef union unsigned using virtual "
    "void volatile delete friend namespace explicit export catch true false uint uchar ushort tl threadIdx blockIdx "
    "blockDim gridDim exp log pow sqrt tx_exp2"
)
_RESERVED = {*python.RESERVED, *_HELPERS, *_CUDA_WORDS.split(), "T", "tilelang", "math", "main", "tma", "tensors"}


@dataclass(frozen=True)
class Scalar:
    """A scalar that the kernel takes. With a `unit`, it is passed as `count`, the number of those."""

    name: str
    dtype: str
    passed: str
    #: Whether tensors' shapes or the launcher's specialisation use it, and whether a tensor's shape gives it.
    dynamic: bool = False
    implied: bool = False
    unit: str = ""
    count: str = ""
    is_stride: bool = False


def _products(kernel: Kernel) -> list[Dot]:
    return [node for node in walk.postorder(walk.all_inputs(kernel.body)) if isinstance(node, Dot)]


def _prepared(kernel: Kernel) -> tuple[Kernel, list[str]]:
    """The kernel with power-of-two tiles and barriers, and its constant tables, which become arguments."""
    kernel = replace(kernel, body=prune(kernel.body, keep_loads=False))
    kernel = with_size_caps(replace(kernel, body=with_turned_stores(with_computed_operands_left(kernel.body))))
    kernel = replace(kernel, body=with_operands_loaded_by_rows(kernel))
    kernel = with_barriers(kernel, threads=MAX_TILE_ELEMENTS + 1)
    sides = {n for dot in _products(kernel) if has_matrix_unit(dot) for n in (*dot.left.shape[-2:], dot.shape[-1])}
    tables = walk.used_buffers(kernel, Space.CONSTANT)
    return replace(
        kernel,
        body=pad(kernel.body, dict.fromkeys(sides, GEMM_UNIT)),
        params=(*kernel.params, *(replace(table, space=Space.GLOBAL) for table in tables)),
        locals=tuple(buffer for buffer in kernel.locals if buffer not in tables),
    ), [table.name for table in tables]


def _warps(kernel: Kernel, device: Device) -> int:
    """Each warp needs a part of every product."""
    parts = [math.prod(dot.shape) // GEMM_UNIT**2 for dot in _products(kernel) if is_gemm(dot)]
    return min([choose_warps(kernel, device), *parts])


def _stages(
    kernel: Kernel, placement: Placement, scratch: list[View], threads: int, device: Device, is_bulk: bool
) -> int:
    fixed = {view.buffer.name: (build.int_of(view.shape[0]) or 0) * view.dtype.size for view in scratch}
    spare = sum(fixed.values()) + _SPARE_BYTES + _SPARE_BYTES_A_THREAD * threads
    wanted = kernel.stages or _DEFAULT_STAGES
    if device.family == "nvidia":
        wanted = useful_stages(placement, wanted)
    for stages in range(wanted, min(wanted, 2 if kernel.stages else 1) - 1, -1):
        if (needed := placement.shared_bytes(stages, is_bulk) + spare) <= device.scratch_bytes:
            return stages
    message = f"this needs {needed:,} bytes of shared memory, and {device.name} has {device.scratch_bytes:,}"
    raise CapacityError(message, kernel.loc, "use smaller tiles or fewer stages")


def _scalars(
    arguments: list[Argument], tensors: list[View], aligning: list[Symbol], spell: Speller, namer: Namer
) -> list[Scalar]:
    extents = [size for view in tensors for size in view.shape]
    compound = set(walk.symbols(size for size in extents if size.operands))
    strides = {size for view in tensors for size in view.strides or ()}
    shaping = set(walk.symbols([*extents, *strides]))
    found = []
    for argument in arguments:
        name, symbol = argument.name, build.symbol(argument.key, argument.dtype)
        held = F32 if symbol.dtype.is_float else I32 if symbol.dtype is BOOL else spell.held(symbol)
        spell.known[symbol] = converted(Code(name, held), spell.held(symbol))
        scalar = Scalar(name, type_name(held), f"{'float' if held is F32 else 'int'}({name})", symbol in shaping)
        if symbol in aligning:
            unit, count = namer.fresh(f"{name}_unit"), namer.fresh(f"{name}_count")
            scalar = replace(scalar, dynamic=True, unit=unit, count=count, is_stride=symbol in strides)
        found.append(replace(scalar, implied=symbol in extents and symbol not in compound and not scalar.unit))
    return found


def emit(checked: Checked) -> Emitted:
    require_native_atomics(checked.kernel.body, "TileLang", only_32_bits=("and", "or", "xor", "exchange"))
    kernel, tables = _prepared(checked.kernel)
    warps = _warps(kernel, checked.device)
    threads, facts = warps * SIMD_WIDTH, Facts(kernel)
    reserved = {*_RESERVED, f"{kernel.name}_kernel"}
    shapes = [size for buffer in walk.used_buffers(kernel) for size in (*buffer.extents, *(buffer.strides or ()))]
    interface = plan_interface(kernel, facts, reserved, [*kernel.blocks, *shapes])
    namer = interface.namer([*reserved, f"{interface.name}_kernel"])
    body, views = with_views(kernel, facts, interface.names, namer)
    tensors = [view for view in views.values() if not view.is_scratch]
    scratch = [view for view in views.values() if view.is_scratch]
    layouts, aligning = Layouts(body, views, facts, threads), aligning_sizes(body, views, facts)

    body = TileLangRules(facts).legalise(body)
    hints = {node.axis: node.name for node in walk.leaves(*walk.all_inputs(body)) if isinstance(node, BlockIndex)}
    blocks = [namer.fresh(hints.get(axis) or f"block_{'xyz'[axis]}") for axis in range(len(kernel.blocks))]
    planner = Planner(facts, views, scheduled(body, namer), namer, threads)
    placement = Placement(planner, warps, namer.fresh)
    bulk = bulk_copied(placement, warps)
    stages = _stages(kernel, placement, scratch, threads, checked.device, bool(bulk))

    gemms = [step for step in all_steps(placement.steps) if isinstance(step, Gemm)]
    spell = Speller(facts, has_fast_exp2=bool(gemms) and checked.device.family == "nvidia")
    scalars = _scalars(
        [item for item in interface.kernel_arguments if not item.buffer], tensors, aligning, spell, namer
    )
    axes = [namer.fresh(f"i{axis}") for axis in range(max((axis + 1 for axis, _ in planner.coordinates), default=0))]
    spell.known |= {var: Code(axes[axis], I32) for (axis, _), var in planner.coordinates.items()}
    spell.known |= {build.block_index(axis): Code(name, I32) for axis, name in enumerate(blocks)}
    spell.known |= {build.block_index(axis): spell(build.ZERO) for axis in range(len(blocks), 3)}
    shared = {view.name for view in scratch} | {tile.name for tile in placement.tiles.values() if tile.shared}
    steps = placement.steps if bulk else with_syncs(placement.steps, shared)
    device = DevicePlan(steps, placement, spell, planner, layouts, namer)
    launcher = LauncherPlan(kernel, interface, tables, checked.device, aligned=True)
    written = walk.written_buffers(kernel.body)

    def overlaps(view: View) -> bool:
        name = view.buffer.name
        others = [other.buffer.name for other in tensors if other is not view]
        return any(kernel.may_overlap(name, other) and not written.isdisjoint((name, other)) for other in others)

    def sizes(items: tuple[Expr, ...]) -> str:
        return python.tuple_text(spell(item).text for item in items)

    text = (
        templates()
        .get_template("tilelang/kernel.py.j2")
        .render(
            name=interface.name,
            names=interface.names,
            header=python.comment_lines(
                header_lines(replace(checked, kernel=replace(checked.kernel, caps=kernel.caps)), interface)
            ),
            tensors=tensors,
            scratch=scratch,
            overlapping=[view.name for view in tensors if overlaps(view)],
            scalars=scalars,
            blocks=blocks,
            grid=[converted(spell(size), I32, fits=True).text for size in kernel.blocks],
            threads=threads,
            stages=stages,
            tiles=list(placement.tiles.values()),
            held={t.name: math.prod(layouts.of(t.shape).held(t.shape)) for t in placement.tiles.values() if t.private},
            layouts=[(tile, layouts.of(tile.shape), axes[: len(tile.shape)]) for tile in placement.free_tiles()],
            swizzled=placement.swizzled(),
            device=device,
            bulk=bulk,
            grouped=bool(bulk) and shares_operands(kernel),
            imports_exp2=spell.uses_fast_exp2,
            # Products whose sums meet must all be laid out by one kind of instruction.
            one_kind=len({is_warp_group(gemm, placement, warps) for gemm in gemms}) > 1,
            launcher=launcher,
            sizes=sizes,
            type_name=type_name,
            long_name=python.long_name,
            tuple_text=python.tuple_text,
            bracketed=python.bracketed,
        )
    )
    used = {"_imports", "_view", *launcher.helpers, *["_suit_tma"] * bool(bulk), *("_unit" for s in scalars if s.unit)}
    used |= {"_EXP2"} if spell.uses_fast_exp2 else set()
    launch = launch_of(replace(checked.kernel, caps=kernel.caps), interface, (threads,))
    traits = traits_of(placement, stages, bool(bulk))
    return Emitted(interface.name, python.prelude(_HELPERS, used), text, launch, traits, launcher.call)
