"""From a checked, sequential kernel to PTO text."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.errors import CapacityError
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, I32
from tilex.lower.interface import Argument, Interface, plan_interface
from tilex.lower.output import Emitted, templates
from tilex.lower.pipes.cores import Plan, Side, plan
from tilex.lower.pipes.launching import header, launch_on_cores
from tilex.lower.pipes.native import Knowledge
from tilex.lower.pipes.plan import Dialect
from tilex.lower.pipes.planner import prepared
from tilex.lower.pipes.traits import traits_of
from tilex.lower.pipes.words import C_LIBRARY, CPP_KEYWORDS
from tilex.lower.pto.arith import Arith, Op, element_type
from tilex.lower.pto.function import Function, work_needed
from tilex.safety.verdict import Checked

DIALECT = Dialect(
    gathers_by_bytes=False,
    pads_loads=False,
    has_tile_types=True,
    counts_unsigned=True,
    atomics=frozenset({"add"}),
    fills_l1=False,
    work=work_needed,
)
_FLAGS_TYPE = "memref<256xi64>"


def _parameter(argument: Argument) -> str:
    kind = element_type(argument.dtype)
    return f"%{argument.name}: {f'!pto.ptr<{kind}>' if argument.buffer else 'i1' if argument.dtype is BOOL else kind}"


def _fitting(
    planned: Plan, side: Side, interface: Interface, known: Knowledge, namer: Namer, room: dict[str, int]
) -> Function:
    """Whole tiles take more room than the plan allowed for, so their second buffers may have to go."""
    for doubles in (True, False):
        arith = Arith(
            interface.all_arguments, Namer(namer.taken), not known.is_narrow(*planned.indices), side is planned.cube
        )
        function = Function(planned, side, interface, arith, doubles)
        if not (full := [name for name, size in function.sizes.items() if size > room[name]]):
            return function
    need = f"{function.sizes[full[0]]:,} bytes of {full[0]} as whole tiles"
    raise CapacityError(
        f"{planned.kernel.name} needs {need}: {side.memory.summary}", planned.kernel.loc, "use smaller tiles"
    )


def emit(checked: Checked) -> Emitted:
    kernel, known = prepared(checked.kernel, DIALECT)
    # ptoas keeps the function's name, and no other, in the C++ that it writes.
    reserved = {kernel.name} & {*CPP_KEYWORDS, *C_LIBRARY, "pto"}
    namer = plan_interface(kernel, known, reserved).namer(())
    planned = plan(kernel, known, checked.device, namer)
    # It also addresses memory and counts blocks in 32 bits.
    sizes = [*(buffer.span for buffer in walk.used_buffers(kernel)), build.product(kernel.blocks)]
    caps = dict.fromkeys(build.le(size, I32.limits[1]) for size in sizes if not known.is_narrow(size))
    planned = replace(planned, kernel=replace(planned.kernel, caps=(*planned.kernel.caps, *caps)))
    interface = planned.interface(known, reserved)
    ffts = namer.fresh("ffts")
    room = {"UB": checked.device.scratch_bytes, **dict(checked.device.cube_memories)}
    sides = {"cube": planned.cube, "vector": planned.vector}
    sides = {kind: side for kind, side in sides.items() if side.steps} or {"vector": planned.vector}
    functions = {kind: _fitting(planned, side, interface, known, namer, room) for kind, side in sides.items()}
    spaces = {item.name: f"{item.dtype}[{planned.cores * item.size // item.dtype.size}]" for item in planned.channels}
    parameters = [_parameter(argument) for argument in interface.kernel_arguments]
    parameters += [f"%{channel.name}: !pto.ptr<{channel.dtype}>" for channel in planned.channels]
    lines, (kind, *others) = header(checked, planned, interface, spaces), functions
    ops = functions[kind].ops
    if others:
        flags = f"%{ffts}"
        parameters.append(f"{flags}: {_FLAGS_TYPE}")
        lines.append(f"Build it for two vector cores to a cube core. {flags} is the runtime's address for their flags.")
        ops = [Op((), f"pto.section.{kind}", [("", function.ops)]) for kind, function in functions.items()]
        ops.insert(0, Op((), f"pto.set_ffts {flags} : {_FLAGS_TYPE}"))
    template = templates().get_template("pto/kernel.pto.j2")
    traits = traits_of(planned, DIALECT)
    return Emitted(
        interface.name,
        (templates().get_template("pto/prelude.pto.j2").render(),),
        template.render(name=interface.name, header=lines, parameters=parameters, kind="" if others else kind, ops=ops),
        launch_on_cores(planned, interface, spaces),
        traits if any(function.doubled for function in functions.values()) else replace(traits, pipeline=""),
    )
