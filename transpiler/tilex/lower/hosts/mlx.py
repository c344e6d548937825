"""MLX: a function that launches the kernel through `mx.fast.metal_kernel`, and returns the arrays that it wrote."""

import re
from dataclasses import dataclass, replace

from tilex.ir import walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.launch import Launch
from tilex.ir.ops import Atomic
from tilex.ir.types import BOOL, DType
from tilex.lower.hosts import metal
from tilex.lower.interface import Argument, Interface, derived_sizes
from tilex.lower.msl import MetalSpeller
from tilex.lower.output import Emitted, templates
from tilex.lower.threads import emitter
from tilex.lower.threads.plan import Element, Home
from tilex.lower.tiles import python
from tilex.lower.tiles.launcher import LauncherPlan
from tilex.rewrite.fresh import BEFORE, KEPT, WRITTEN
from tilex.safety.verdict import Checked

_HELPERS = dict.fromkeys(
    ("_imports", "_strides", "_size", "_check_tensor", "_padded", "_merged"), "hosts/mlx_helpers.py.j2"
)
_HELPERS |= {"_require": python.LAUNCHER_HELPERS["_require"]}
#: MLX adds an argument wherever the name of one that it knows occurs in the text, be it only inside another name.
_TRIGGER = re.compile(
    r"_(?=shape|strides|ndim|execution_width|(in|per)_(grid|threadgroup|simdgroup|quadgroup))|(?<=grid)_(?=size|origin)"
)
_OPERATORS = {"add": "+", "or": "|", "xor": "^"}


class _Speller(MetalSpeller):
    def vector_copy(self, target: Element, value: Element) -> str:
        """An array may start anywhere in its buffer, and cannot be asked where. Packed vectors do not mind."""
        text = super().vector_copy(target, value)
        if Home.GLOBAL not in (target.array.home, value.array.home):
            return text
        return re.sub(r"reinterpret_cast<device (const )?(?=\w+[234]\*>)", r"\g<0>packed_", text)


class _Launcher(LauncherPlan):
    sameness = "{} is {}"

    def __init__(self, planned: emitter.Planned, interface: Interface, omissible: set[str], checked: Checked) -> None:
        self._omissible = omissible
        super().__init__(planned.kernel, interface, [], checked.device)
        self.tensors = [replace(tensor, aligned=False) for tensor in self.tensors]
        self.checks += metal.thread_limit(planned, 31)

    def may_omit(self, argument: Argument) -> bool:
        return argument.key in self._omissible

    def dtype_text(self, dtype: DType) -> str:
        return f"mx.{python.long_name(dtype)}{'_' * (dtype is BOOL)}"


@dataclass(frozen=True)
class Output:
    """A buffer that the kernel writes, with the names of its parts from `rewrite.fresh`, or the atomics' operator."""

    name: str
    before: str
    written: str
    marks_dtype: DType
    kept: str
    operator: str


def _outputs(planned: emitter.Planned, own: list[Argument]) -> dict[str, Output]:
    kernel, names = planned.kernel, planned.interface.names
    atomics = {op.access.buffer: op.op for op in walk.memory_ops(kernel.body) if isinstance(op, Atomic)}
    return {
        item.key: Output(
            item.name,
            names.get(item.key + BEFORE, ""),
            names.get(item.key + WRITTEN, ""),
            kernel.buffers.get(item.key + WRITTEN, item).dtype,
            names.get(item.key + KEPT, ""),
            _OPERATORS.get(atomics.get(item.key, ""), ""),
        )
        for item in own
        if item.written
    }


def _harmless(text: str) -> str:
    return _TRIGGER.sub("_tx", text)


def emit(checked: Checked, _target: str) -> Emitted:
    """Takes a kernel from `rewrite.fresh.with_fresh_outputs`."""
    dialect = metal.language(speller=_Speller, reserved={*_HELPERS, "outputs"})
    planned = emitter.plan(checked, dialect)
    kernel, whole = planned.kernel, planned.interface
    added = {name + part for name in kernel.buffers for part in (BEFORE, WRITTEN, KEPT)}
    own = [item for item in whole.all_arguments if item.key not in added]
    outputs = _outputs(planned, own)
    if not outputs:
        raise UnsupportedError(f"{kernel.name} writes nothing, and an MLX kernel needs an output", kernel.loc)
    omissible = {key for key, output in outputs.items() if not output.before}
    used = sorted((b for b in walk.used_buffers(kernel) if b.name not in added), key=lambda b: b.name in omissible)
    interface = replace(
        whole,
        launcher_arguments=tuple(item for item in whole.launcher_arguments if item in own),
        all_arguments=tuple(own),
        derived=derived_sizes(used, {item.key: item for item in own}),
    )
    launcher = _Launcher(planned, interface, omissible, checked)
    sources = {output.before: output.name for output in outputs.values()}
    buffers = [item for item in whole.kernel_arguments if item.buffer]
    before, body = metal.device_text(planned, dialect)
    shown = replace(checked, kernel=replace(kernel, params=tuple(p for p in kernel.params if p.name not in added)))
    retyped = dict.fromkeys(
        whole.names[op.access.buffer]
        for op in walk.memory_ops(kernel.body)
        if op.access.buffer in kernel.buffers.keys() & whole.names.keys() - added - outputs.keys()
        and op.access.dtype.size > kernel.buffers[op.access.buffer].dtype.size
    )
    notes = [f"Not checked: {', '.join(retyped)} must start on 16 bytes, as an array does that is no slice."]
    text = (
        templates()
        .get_template("hosts/mlx.py.j2")
        .render(
            name=whole.name,
            header=metal.header(shown, interface, notes if retyped else []),
            before=_harmless(before),
            body=_harmless(body),
            harmless=_harmless,
            inputs=[(item.name, sources.get(item.name, item.name)) for item in buffers if not item.written],
            outputs=list(outputs.values()),
            numbers=metal.numbers_of(whole),
            program=planned.program,
            threads=metal.threads_text(planned),
            launcher=launcher,
            bracketed=python.bracketed,
        )
    )
    used_helpers = {"_imports", *(name for name in _HELPERS if f"{name}(" in text)}
    return Emitted(
        whole.name, python.prelude(_HELPERS, used_helpers), text, Launch(), planned.traits, launcher.call, "mlx"
    )
