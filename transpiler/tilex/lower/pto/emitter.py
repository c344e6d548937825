"""From a checked, sequential kernel to PTO text."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.errors import CapacityError
from tilex.ir.types import BOOL, I32
from tilex.lower.interface import Argument, plan_interface
from tilex.lower.output import Emitted, templates
from tilex.lower.pipes.cores import plan
from tilex.lower.pipes.launching import header, launch_on_cores
from tilex.lower.pipes.plan import Dialect
from tilex.lower.pipes.planner import Thrift, prepared
from tilex.lower.pipes.traits import traits_of
from tilex.lower.pipes.words import C_LIBRARY, CPP_KEYWORDS
from tilex.lower.pto.arith import Arith, element_type
from tilex.lower.pto.function import Function, work_needed
from tilex.safety.verdict import Checked

DIALECT = Dialect(
    gathers_by_bytes=False,
    pads_loads=False,
    has_tile_types=True,
    counts_unsigned=True,
    atomics=frozenset({"add"}),
    mixes_cores=False,
    work=work_needed,
)
_THRIFTS = (Thrift(True, 0), Thrift(False, 0), Thrift(False, 0, keeps_apart=False, stages_sparsely=False))


def _parameter(argument: Argument) -> str:
    kind = element_type(argument.dtype)
    return f"%{argument.name}: {f'!pto.ptr<{kind}>' if argument.buffer else 'i1' if argument.dtype is BOOL else kind}"


def emit(checked: Checked) -> Emitted:
    kernel, known = prepared(checked.kernel, DIALECT)
    # ptoas keeps the function's name, and no other, in the C++ that it writes.
    reserved = {kernel.name} & {*CPP_KEYWORDS, *C_LIBRARY, "pto"}
    namer = plan_interface(kernel, known, reserved).namer(())
    planned = plan(kernel, known, checked.device, namer, _THRIFTS)
    # It also addresses memory and counts blocks in 32 bits.
    sizes = [*(buffer.span for buffer in walk.used_buffers(kernel)), build.product(kernel.blocks)]
    caps = dict.fromkeys(build.le(size, I32.limits[1]) for size in sizes if not known.is_narrow(size))
    planned = replace(planned, kernel=replace(planned.kernel, caps=(*planned.kernel.caps, *caps)))
    interface = planned.interface(known, reserved)
    arith = Arith(interface.all_arguments, namer, is_wide=not known.is_narrow(*planned.indices))
    function = Function(planned, interface, arith)
    if function.size > checked.device.scratch_bytes:
        message = f"{kernel.name} needs {function.size:,} bytes of UB as whole tiles: {planned.vector.memory.summary}"
        raise CapacityError(message, kernel.loc, "use smaller tiles")
    text = (
        templates()
        .get_template("pto/kernel.pto.j2")
        .render(
            name=interface.name,
            header=header(checked, planned, interface, ""),
            parameters=[_parameter(argument) for argument in interface.kernel_arguments],
            ops=function.ops,
        )
    )
    return Emitted(
        interface.name,
        (templates().get_template("pto/prelude.pto.j2").render(),),
        text,
        launch_on_cores(planned, interface, ""),
        traits_of(planned, DIALECT),
    )
