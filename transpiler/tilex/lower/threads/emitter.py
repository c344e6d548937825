"""The steps from a checked kernel to text, which are the same for all three languages."""

import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tilex.ir import build, walk
from tilex.ir.cleanup import prune
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Scalar
from tilex.ir.ops import Expr
from tilex.ir.types import I32, I64, U32, U64
from tilex.lower.interface import Interface, header_lines, launch_of, plan_interface
from tilex.lower.output import Emitted, Traits, templates
from tilex.lower.threads.launcher import Launcher
from tilex.lower.threads.plan import Abilities, Program
from tilex.lower.threads.planner import plan_program
from tilex.lower.threads.prepare import with_rows_for
from tilex.lower.threads.spelling import Speller
from tilex.lower.threads.traits import traits_of
from tilex.lower.threads.versions import fast_case
from tilex.safety.verdict import Checked

_WIDTH = 120


@dataclass(frozen=True)
class Language:
    abilities: Abilities
    speller: Callable[[Program], Speller]
    #: The template of a kernel and its launcher, and those whose blocks are the pieces of a prelude.
    kernel_template: str
    prelude_templates: tuple[str, ...]
    maths_mode: str
    #: Names of its libraries that a kernel may not take, though an argument may.
    library: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Planned:
    kernel: Kernel
    #: The clauses under which the kernel has a version of its own.
    fast: tuple[Expr, ...]
    interface: Interface
    program: Program
    traits: Traits


def plan(checked: Checked, language: Language) -> Planned:
    body = with_rows_for(language.abilities.matrix_unit, prune(checked.kernel.body, keep_loads=False))
    kernel = replace(checked.kernel, body=body)
    pieces = _pieces(language.prelude_templates)
    reserved = language.abilities.reserved | {*pieces, f"launch_{kernel.name}"}
    abilities = replace(language.abilities, reserved=reserved)
    facts = Facts(kernel)
    kernel = replace(kernel, params=tuple(_signed(param, facts) for param in kernel.params))
    fast = fast_case(kernel, abilities)
    interface = plan_interface(kernel, facts, reserved | ({kernel.name} & language.library), fast)
    program = plan_program(kernel, fast, interface, checked.device, abilities)
    return Planned(kernel, fast, interface, program, traits_of(program, abilities))


def emit(
    checked: Checked, language: Language, context: Callable[[Interface], dict[str, Any]] = lambda _: {}
) -> tuple[Emitted, Interface]:
    """`context` gives the kernel's template whatever else it needs."""
    planned = plan(checked, language)
    kernel, fast, interface, program = planned.kernel, planned.fast, planned.interface, planned.program
    header = [*header_lines(checked, interface), f"Blocks have {program.threads} threads. {language.maths_mode}"]
    text = (
        templates()
        .get_template(language.kernel_template)
        .render(
            name=interface.name,
            header=[part for line in header for part in textwrap.wrap(line, _WIDTH - 3, subsequent_indent="  ")],
            arguments=interface.kernel_arguments,
            aliased={interface.names[name] for name in _aliased(checked)},
            program=program,
            fast=build.all_of(fast) if fast else None,
            launcher=Launcher(kernel, interface, program, checked.device),
            spell=language.speller(program),
            bracketed=bracketed,
            wrapped=wrapped,
            **context(interface),
        )
    )
    launch = launch_of(kernel, interface, (program.threads,))
    return Emitted(interface.name, prelude(language, text), text, launch, planned.traits), interface


def _aliased(checked: Checked) -> set[str]:
    """The buffers whose contents may change while the kernel runs."""
    written = walk.written_buffers(checked.kernel.body)
    buffers = walk.used_buffers(checked.kernel)
    return {b.name for b in buffers if any(checked.kernel.may_overlap(b.name, other) for other in written)}


def _signed(param: Buffer | Scalar, facts: Facts) -> Buffer | Scalar:
    """An unsigned size that never sets its top bit is the same bytes as a signed one, which needs no casts."""
    signed = {U32: I32, U64: I64}.get(param.dtype) if isinstance(param, Scalar) else None
    if (
        signed
        and facts.bounds(build.symbol(param.name))[0] > 0
        and facts.within(build.symbol(param.name), *signed.limits)
    ):
        return replace(param, dtype=signed)
    return param


@cache
def _pieces(template_names: tuple[str, ...]) -> dict[str, str]:
    found = [templates().get_template(name) for name in template_names]
    return {name: "".join(block(each.new_context())) for each in found for name, block in each.blocks.items()}


def prelude(language: Language, text: str) -> tuple[str, ...]:
    """The first piece, then each whose name the text or a later piece mentions."""
    pieces = _pieces(language.prelude_templates)
    first, *others = pieces
    used: list[str] = []
    for name in reversed(others):
        if any(re.search(rf"\b{name}\b", user) for user in (text, *used)):
            used.append(pieces[name])
    return pieces[first], *reversed(used)


def wrapped(line: str) -> str:
    return "\n".join(textwrap.wrap(line, _WIDTH, initial_indent="    ", subsequent_indent="    "))


def bracketed(head: str, items: Iterable[str], tail: str = "", indent: int = 0) -> str:
    """`head(items)tail`, with an item on each line if it is long."""
    items = list(items)
    if indent + len(line := f"{head}({', '.join(items)}){tail}") <= _WIDTH:
        return line
    margin, lines = " " * (indent + 4), [""]
    for item in items:
        if lines[-1] and (len(margin) + len(lines[-1]) + len(item) + 2 > _WIDTH or "[[" in item):
            lines.append("")
        lines[-1] += f"{item}, "
    return "\n".join([f"{head}(", *(margin + line.rstrip() for line in lines)])[:-1] + f"){tail}"
