"""What the Python hosts of Metal share: the kernel's text is a string, and its numbers travel in two arrays."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from tilex.ir import build
from tilex.ir.errors import UnsupportedError
from tilex.lower.interface import Argument, Interface, header_lines
from tilex.lower.msl import MSL, SLOTS
from tilex.lower.output import templates
from tilex.lower.threads import emitter
from tilex.lower.tiles import python
from tilex.safety.verdict import Checked

_OWN_WORDS = {"mx", "math", "tx_integers", "tx_floats", "_check_device", "_check_apart", "_shader", "_DEVICE"}


@dataclass(frozen=True)
class Numbers:
    """An array of the kernel's integers, or of its floats."""

    name: str
    is_float: bool
    arguments: list[Argument]

    @property
    def text(self) -> str:
        kind = "float" if self.is_float else "int"
        return "[" + ", ".join(f"{kind}({item.name})" for item in self.arguments) + "]"


def language(**changes: Any) -> emitter.Language:
    """MSL, with names that Python takes too."""
    reserved = MSL.abilities.reserved | python.RESERVED | _OWN_WORDS | changes.pop("reserved", set())
    return replace(MSL, abilities=replace(MSL.abilities, reserved=reserved), **changes)


def numbers_of(interface: Interface) -> list[Numbers]:
    scalars = [item for item in interface.kernel_arguments if item.buffer is None]
    groups = [
        Numbers(name, is_float, [item for item in scalars if item.dtype.is_float == is_float])
        for name, is_float in (("tx_integers", False), ("tx_floats", True))
    ]
    groups = [group for group in groups if group.arguments]
    if len(interface.kernel_arguments) - len(scalars) + len(groups) > SLOTS:
        raise UnsupportedError(f"{interface.name} needs more than Metal's {SLOTS} buffer slots", remedy="merge buffers")
    return groups


def device_text(planned: emitter.Planned, dialect: emitter.Language) -> tuple[str, str]:
    """The functions and tables that the kernel needs before it, and what stands between its braces."""
    module: Any = templates().get_template("hosts/parts.metal.j2").module
    program, spell = planned.program, dialect.speller(planned.program)
    body = str(module.inside(program, spell, numbers_of(planned.interface)))
    helpers = [re.sub(r"^#.*\n", "", piece, flags=re.MULTILINE) for piece in emitter.prelude(dialect, body)[1:]]
    return "\n".join([*helpers, str(module.constants(program, spell, emitter.wrapped))]), body


def thread_limit(planned: emitter.Planned, bits: int) -> list[tuple[str, str]]:
    """These hosts count a grid in threads."""
    most, blocks = (2**bits - 1) // planned.program.threads, build.int_of(planned.kernel.blocks[0])
    return [(f"grid[0] <= {most}", f"at most {most} blocks on axis 0 of the grid")] * (not blocks or blocks > most)


def threads_text(planned: emitter.Planned) -> str:
    rank = len(planned.kernel.blocks)
    others = (f"grid[{axis}]" if axis < rank else "1" for axis in (1, 2))
    return python.tuple_text([f"grid[0] * {planned.program.threads}", *others])


def header(checked: Checked, interface: Interface, notes: Iterable[str]) -> list[str]:
    return python.comment_lines([*header_lines(checked, interface), *notes])
