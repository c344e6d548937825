"""MSL under an existing kernel's signature. Each launch geometry of that kernel is one branch of the new one."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.contract import Contract
from tilex.ir.errors import CapacityError, InputError, UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import SIMD_WIDTH, Buffer, Kernel, Space
from tilex.ir.launch import Launch
from tilex.ir.ops import Const, Expr, Symbol
from tilex.ir.poly import Poly
from tilex.ir.signature import Parameter, Signature
from tilex.ir.spelling import format_expression
from tilex.ir.types import INDEX
from tilex.lower.interface import Argument, comment_text, header_lines
from tilex.lower.msl import MSL, MetalSpeller
from tilex.lower.output import Branch, Emitted, templates
from tilex.lower.threads import emitter
from tilex.safety.verdict import Checked

_POSITIONS = ("block_position", "thread_position", "block_count", "thread_count")
_WIDTH = 120


def host_bytes(kernel: Kernel) -> float:
    """The most threadgroup memory that the host itself sets aside."""
    facts = Facts(replace(kernel, body=()))
    scratch = [b for b in kernel.params if isinstance(b, Buffer) and b.space is Space.SCRATCH and b.shape]
    sizes = [facts.bounds(buffer.span)[1] * buffer.dtype.size for buffer in scratch]
    return math.inf if math.inf in sizes else sum(-(-size // 16) * 16 for size in sizes)


class _Sources:
    """How the kernel comes by each number: from an argument, a function constant or the grid, or by solving for it."""

    def __init__(self, kernel: Kernel, signature: Signature, table: Launch) -> None:
        scalars = kernel.scalars
        pointers = [item.name for item in kernel.params if isinstance(item, Buffer)]
        contract = Contract(table, {name: scalar.dtype for name, scalar in scalars.items()}, pointers)
        named = {item.name for item in signature.constants} & table.constants.keys()
        values = {name: contract.parse(value) for name, value in table.constants.items() if name in named}
        #: The function constants that the launch file fixes.
        self.fixed = {name: value for name, value in values.items() if isinstance(value, Const)}
        self._parameters = {item.name: item for item in signature.parameters}
        self._kernel, self._facts = kernel, Facts(replace(kernel, body=()))
        self._texts = {name: self._field(name) for name, scalar in scalars.items() if scalar.bound is None}
        equations = [(self._field(name), scalar.bound) for name, scalar in scalars.items() if scalar.bound is not None]
        equations += values.items()
        for name in (name for name in pointers if name not in walk.written_buffers(kernel.body)):
            buffer = kernel.buffers[name]
            if self._parameters[name].pointee == MetalSpeller.types[buffer.dtype]:
                equations += [(f"{name}[{k}]", size) for k, size in enumerate(buffer.contents or ())]
        equations += [(f"block_count.{axis}", size) for axis, size in zip("xyz", kernel.blocks, strict=False)]
        polys = [(text, Facts().poly(value)) for text, value in equations if value.dtype is INDEX]
        while any(self._solve(text, poly) for text, poly in sorted(polys, key=lambda pair: _weight(pair[1]))):
            pass

    def _field(self, key: str) -> str:
        name = re.split(r"[.\[]", key)[0]
        parameter = self._parameters.get(name)
        return f"{name}[0]{key[len(name) :]}" if parameter and parameter.mark == "*" else key

    def _solve(self, text: str, poly: Poly) -> bool:
        """Learn the one unknown size in `text == poly`, if there is one and it follows."""
        unknown = [atom for atom in poly.atoms if not isinstance(atom, Symbol) or atom.key not in self._texts]
        if len(unknown) != 1 or not isinstance(size := unknown[0], Symbol):
            return False
        factor, rest = poly.divide((size,))
        if size in factor.atoms or not self._facts.proves(build.ge(factor.to_expr(), 1)):
            return False
        if rest or factor != 1:
            text = f"(long({text}) - {self._spelled(rest)})" if rest else f"long({text})"
            text += f" / {self._spelled(factor)}" if factor != 1 else ""
        self._texts[size.key] = text
        return True

    def _spelled(self, poly: Poly) -> str:
        terms = []
        for atoms, c in poly.terms.items():
            sizes = [f"long({self._texts[atom.key]})" for atom in atoms if isinstance(atom, Symbol)]
            terms.append(" * ".join(sizes if c == 1 and sizes else [str(c), *sizes]))
        return terms[0] if len(terms) == 1 and " * " not in terms[0] else f"({' + '.join(terms)})"

    def text(self, argument: Argument) -> str:
        if argument.key not in self._texts:
            message = (
                f"a form that needs the size {argument.key}, which no argument, function constant or grid size gives"
            )
            raise UnsupportedError(message, self._kernel.loc, "bind an argument to it in the launch file")
        return self._texts[argument.key]


def _weight(poly: Poly) -> tuple[int, int]:
    """Plain equalities come first."""
    return sum(map(len, poly.terms)) + len(poly.terms), sum(map(abs, poly.terms.values()))


def _constant_test(name: str, value: Expr) -> str:
    number = build.constant_of(value)
    if isinstance(number, bool):
        return name if number else f"!{name}"
    return f"{name} == {format_expression(value)}{'f' * isinstance(number, float)}"


def emit(checked: Checked, signature: Signature, table: Launch, threads: Sequence[int]) -> Emitted:
    """`checked` has the original's arguments and grid. `table` is its launch, with `threads` on each axis."""
    kernel, device = checked.kernel, checked.device
    if math.prod(threads) % SIMD_WIDTH:
        raise UnsupportedError(
            f"keeping a threadgroup of {math.prod(threads)} threads, which is no multiple of 32", kernel.loc
        )
    parameters = {item.name: item for item in signature.parameters}
    for name in walk.written_buffers(kernel.body) & parameters.keys():
        if parameters[name].is_const:
            raise InputError(f"the new body writes {name}, which {signature.name} only reads", kernel.loc)
    as_they_are = {
        b.name for b in walk.used_buffers(kernel) if parameters[b.name].pointee == MetalSpeller.types[b.dtype]
    }
    taken = {*parameters, *(item.name for item in signature.constants), *signature.macros, *_POSITIONS} - as_they_are
    language = replace(MSL, abilities=replace(MSL.abilities, reserved=MSL.abilities.reserved | taken))
    room = int(max(device.scratch_bytes - host_bytes(kernel), 0))
    try:
        planned = emitter.plan(replace(checked, device=replace(device, scratch_bytes=room)), language)
    except CapacityError as error:
        error.message += " (beside what the host sets aside)" * (room < device.scratch_bytes)
        raise
    sources = _Sources(planned.kernel, signature, table)
    arguments = planned.interface.kernel_arguments
    tests = [_constant_test(name, value) for name, value in sources.fixed.items()]
    tests += [f"thread_count.{axis} == {n}" for axis, n in zip("xyz", (*threads, 1, 1), strict=False)]
    spell = language.speller(planned.program)
    module = templates().get_template("msl/abi_parts.metal.j2").module
    body = module.branch(  # type: ignore[attr-defined]
        planned.program,
        spell,
        [item for item in arguments if item.buffer and item.name != item.key],
        [(item, sources.text(item)) for item in arguments if not item.buffer],
    )
    shown = replace(
        planned.interface, all_arguments=tuple(replace(a, name=a.key) for a in planned.interface.all_arguments)
    )
    header = header_lines(replace(checked, kernel=replace(kernel, name=signature.name)), shown)
    bound = [f"{s.name} == {format_expression(s.bound)}" for s in kernel.scalars.values() if s.bound is not None]
    header += [comment_text(f"Grid: {', '.join(map(format_expression, kernel.blocks))}.")]
    header += [comment_text(f"Bound: {', '.join(bound)}.")] * bool(bound)
    helpers = [re.sub(r"^#.*\n", "", piece, flags=re.MULTILINE) for piece in emitter.prelude(language, str(body))[1:]]
    tables = str(module.constants(planned.program, spell, emitter.wrapped))  # type: ignore[attr-defined]
    branch = Branch(signature, tuple(header), tuple(tests), str(body), tuple(filter(None, [*helpers, tables])))
    return joined([Emitted(signature.name, (), "", table, planned.traits, branches=(branch,))], table)


def joined(parts: Sequence[Emitted], table: Launch) -> Emitted:
    """One kernel for all these geometries."""
    branches = [branch for part in parts for branch in part.branches]
    signature = branches[0].signature
    if len({branch.tests for branch in branches}) < len(branches) or any(b.signature != signature for b in branches):
        message = f"the variants of {signature.name} differ in more than function constants and thread counts"
        raise InputError(message, table.loc, "pick one with -k, or give each a name of its own in the source")
    words = set(re.findall(r"\w+", " ".join(text for branch in branches for text in (*branch.tests, branch.body))))
    words |= table.constants.keys()
    own = [item.declaration for item in signature.constants if item.name in words and item.declaration]
    lines = list(dict.fromkeys(line for branch in branches for line in branch.header))
    lines += [f"It does nothing in a launch that no branch below is for. {MSL.maths_mode}"]
    text = (
        templates()
        .get_template("msl/abi.metal.j2")
        .render(
            signature=signature,
            header=[part for line in lines for part in textwrap.wrap(line, _WIDTH - 3, subsequent_indent="  ")],
            parameters=[_declared(item) for item in signature.parameters],
            branches=branches,
            counts_blocks="block_count" in words,
            bracketed=emitter.bracketed,
        )
    )
    notice = comment_text(f"// To paste this into {signature.file}, leave out what that declares already.")
    start = "\n".join(filter(None, [notice, signature.includes, "#include <metal_stdlib>", "using namespace metal;"]))
    needs = [piece for branch in branches for piece in branch.needs]
    prelude = (start, *signature.definitions, *own, *needs)
    return Emitted(signature.name, prelude, text, table, parts[-1].traits, branches=tuple(branches))


def _declared(parameter: Parameter) -> str:
    """Buffers are all in device memory, which takes whatever a host binds to a constant one."""
    space = "device" if parameter.space == "constant" and not parameter.has_fields else parameter.space
    const = "const " * (parameter.is_const and space != "constant")
    return f"{space} {const}{parameter.pointee}{parameter.mark} {parameter.name} {parameter.attribute}".rstrip()
