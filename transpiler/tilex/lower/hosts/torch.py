"""PyTorch: a launcher, and a custom op round it. MSL is launched through `torch.mps.compile_shader`."""

from collections.abc import Sequence
from dataclasses import replace

from tilex.ir.launch import Launch
from tilex.lower import targets
from tilex.lower.hosts import metal
from tilex.lower.output import Emitted, Parameter, templates
from tilex.lower.threads import emitter
from tilex.lower.threads.launcher import Launcher
from tilex.lower.tiles import python
from tilex.lower.tiles.launcher import LauncherPlan
from tilex.safety.verdict import Checked

_HELPERS = dict.fromkeys(("_imports", "_LIBRARY", "_check_device", "_check_apart", "_shader"), "hosts/torch.py.j2")


def emit(checked: Checked, target: str) -> Emitted:
    return with_op(_on_mps(checked) if target == "msl" else targets.emit(checked, target), target)


def with_op(emitted: Emitted, target: str, choices: Sequence[Parameter] = ()) -> Emitted:
    """`choices` are taken by keyword, and pick a variant."""
    assert emitted.call
    parameters = emitted.call.parameters
    text = (
        templates()
        .get_template("hosts/op.py.j2")
        .render(
            name=emitted.name,
            parameters=parameters,
            choices=choices,
            written=python.tuple_text(f'"{item.name}"' for item in parameters if item.written),
            apart=emitted.call.apart,
            is_mps=target == "msl",
            bracketed=python.bracketed,
        )
    )
    used = {"_LIBRARY", "_check_device", *["_check_apart"] * bool(emitted.call.apart)}
    prelude = (*emitted.prelude, *python.prelude(_HELPERS, used))
    return replace(emitted, prelude=prelude, text=f"{emitted.text}\n\n{text}", host="torch")


def _on_mps(checked: Checked) -> Emitted:
    dialect = metal.language()
    planned = emitter.plan(checked, dialect)
    kernel, interface = planned.kernel, planned.interface
    launcher = LauncherPlan(kernel, interface, [], checked.device)
    wide = Launcher(kernel, interface, planned.program, checked.device).alignments
    launcher.tensors = [replace(tensor, aligned=tensor.name in wide) for tensor in launcher.tensors]
    launcher.checks += metal.thread_limit(planned, 32)
    before, body = metal.device_text(planned, dialect)
    text = (
        templates()
        .get_template("hosts/mps.py.j2")
        .render(
            name=interface.name,
            header=metal.header(checked, interface, ["Needs safe maths: leave PYTORCH_MPS_FAST_MATH unset."]),
            before=before,
            body=body,
            buffers=[item for item in interface.kernel_arguments if item.buffer],
            numbers=metal.numbers_of(interface),
            program=planned.program,
            spell=dialect.speller(planned.program),
            threads=metal.threads_text(planned),
            launcher=launcher,
            bracketed=python.bracketed,
            signature=emitter.bracketed,
        )
    )
    prelude = python.prelude(_HELPERS | python.LAUNCHER_HELPERS, {"_imports", "_shader", *launcher.helpers})
    return Emitted(interface.name, prelude, text, Launch(), planned.traits, launcher.call)
