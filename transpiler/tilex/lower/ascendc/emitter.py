"""From a checked, sequential kernel to an Ascend C file."""

from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Const, Expr
from tilex.lower.ascendc.device import Device
from tilex.lower.ascendc.instructions import work_needed
from tilex.lower.ascendc.spelling import COMPARISON, Speller, type_name
from tilex.lower.interface import Argument, Interface, plan_interface
from tilex.lower.output import Emitted, templates
from tilex.lower.pipes.cores import plan
from tilex.lower.pipes.launching import WIDTH, header, launch_on_cores
from tilex.lower.pipes.plan import Dialect
from tilex.lower.pipes.planner import prepared
from tilex.lower.pipes.scalars import simplest
from tilex.lower.pipes.traits import traits_of
from tilex.lower.pipes.words import C_LIBRARY, CPP_KEYWORDS
from tilex.safety.verdict import Checked

DIALECT = Dialect(
    gathers_by_bytes=True,
    pads_loads=True,
    has_tile_types=False,
    counts_unsigned=False,
    atomics=frozenset({"add", "min", "max"}),
    fills_l1=True,
    work=work_needed,
)
_HELPERS = ("Await", "BitCast")
_RESERVED = CPP_KEYWORDS | frozenset(
    """
    pipe cores stream blocks
    AscendC GM_ADDR TPipe TQue TBuf TPosition GlobalTensor LocalTensor HardEvent RoundMode CMPMODE SELMODE ReduceOrder
    PIPE_V PIPE_MTE2 PIPE_MTE3 PipeBarrier GetBlockIdx GetBlockNum DataCopy DataCopyPad DataCopyExtParams
    DataCopyPadExtParams Add Adds Sub Mul Muls Div Min Mins Max Maxs And Or ShiftLeft ShiftRight Abs Exp Ln Sqrt Cast
    Compare CompareScalar Select Gather Brcb Copy Duplicate CreateVecIndex ReduceSum ReduceMax ReduceMin WholeReduceSum
    WholeReduceMax WholeReduceMin SetAtomicAdd SetAtomicMin SetAtomicMax SetAtomicNone ToFloat ToBfloat16 Await BitCast
    Mmad MmadParams LoadData LoadData2DParams Nd2NzParams InitConstValue InitConstValueParams Fixpipe FixpipeParamsV220
    QuantMode_t PIPE_M PIPE_FIX LoadDataWithTranspose LoadData2dTransposeParams CrossCoreSetFlag CrossCoreWaitFlag
    ASCEND_IS_AIC ASCEND_IS_AIV AIC AIV g_coreType
    """.split()  # noqa: SIM905
)


def _parameter(argument: Argument, pointer: str) -> str:
    return f"{pointer if argument.buffer else type_name(argument.dtype) + ' '}{argument.name}"


def _bracketed(head: str, items: list[object], tail: str = "", indent: int = 0) -> str:
    """`head(items)tail`, on several lines if it is long."""
    lines = [f"{head}("]
    items = [
        part for item in items for part in (str(item).split(", ") if indent + len(str(item)) > WIDTH - 8 else [item])
    ]
    for k, item in enumerate(items):
        text = f"{item}{',' if k < len(items) - 1 else ''}"
        if indent * (len(lines) == 1) + len(lines[-1]) + len(text) + len(tail) + 2 > WIDTH:
            lines.append(" " * (indent + 4) + text)
        else:
            lines[-1] += f" {text}" if k else text
    return "\n".join(lines) + f"){tail}"


class _Launcher:
    """What the host function tests, in integers too wide to overflow."""

    def __init__(self, kernel: Kernel, interface: Interface) -> None:
        spell = Speller({argument.key: argument for argument in interface.all_arguments}, wide="__int128")
        plain, sized = Facts(), Facts(replace(kernel, body=(), requires=(), assumes=(), caps=()))
        extents = [build.ge(extent, 1) for buffer in walk.used_buffers(kernel) for extent in buffer.extents]
        strides = [build.ge(stride, 0) for buffer in walk.used_buffers(kernel) for stride in buffer.strides or ()]
        self.sizes = [
            spell(simplest(size, plain), COMPARISON + 1) for size in kernel.blocks if not isinstance(size, Const)
        ]
        self.blocks = spell(simplest(build.product(kernel.blocks), sized))
        tests: list[Expr] = [simplest(test, plain) for test in (*extents, *strides)]
        tests += [simplest(clause, sized) for clause, _ in interface.checks]
        known = {build.TRUE, *(build.ge(size, 1) for size in kernel.blocks)}
        self.faults = list(dict.fromkeys(spell(build.not_(test)) for test in tests if test not in known))


@dataclass(frozen=True)
class Stub:
    """What a caller of the host function must know."""

    kernel: Kernel
    interface: Interface
    uses_cube: bool
    workspace_bytes: int


def emit(checked: Checked) -> Emitted:
    return emit_with_stub(checked)[0]


def emit_with_stub(checked: Checked) -> tuple[Emitted, Stub]:
    kernel, known = prepared(checked.kernel, DIALECT)
    reserved = {*_RESERVED, f"launch_{kernel.name}", f"workspace_{kernel.name}", *(C_LIBRARY & {kernel.name})}
    namer = plan_interface(kernel, known, reserved).namer(reserved)
    planned = plan(kernel, known, checked.device, namer)
    interface = planned.interface(known, reserved)
    workspace = namer.fresh("workspace") if planned.channels else ""
    spaces = {workspace: f"u8[{planned.cores * planned.share}]"} if workspace else {}
    device = Device(planned, interface, namer, workspace)
    helpers = templates().get_template("ascendc/helpers.cpp.j2")
    text = (
        templates()
        .get_template("ascendc/kernel.cpp.j2")
        .render(
            name=interface.name,
            header=header(checked, planned, interface, spaces),
            parameters=[_parameter(item, "GM_ADDR ") for item in interface.kernel_arguments]
            + [f"GM_ADDR {name}" for name in spaces],
            device=device,
            launcher=_Launcher(planned.kernel, interface),
            launcher_parameters=[
                _parameter(item, "void *" if item.written else "const void *") for item in interface.launcher_arguments
            ]
            + [f"void *{name}" for name in spaces],
            passed=[f"(uint8_t *){item.name}" if item.buffer else item.name for item in interface.kernel_arguments]
            + [f"(uint8_t *){name}" for name in spaces],
            cores=planned.cores,
            workspace_bytes=planned.cores * planned.share,
            bracketed=_bracketed,
        )
    )
    prelude = tuple(
        helpers.render(helper=name) for name in ("includes", *(h for h in _HELPERS if h in device.spell.helpers))
    )
    launch = launch_on_cores(planned, interface, spaces)
    stub = Stub(planned.kernel, interface, "AIC" in device.cores, planned.cores * planned.share if workspace else 0)
    return Emitted(interface.name, prelude, text, launch, traits_of(planned, DIALECT)), stub
