"""Metal Shading Language on a CPU: the text, lightly edited, built against our own standard library."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from dataclasses import fields as fields_of
from typing import Any

import numpy as np

from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.types import U64
from tilex.run import native
from tilex.run.job import Job, Outcome, find_name
from tilex.run.resolve import Resolution
from tilex.run.threads import clang, edits, outline, program, spaces
from tilex.run.threads.outline import Declaration
from tilex.run.threads.tokens import Token, Tokens

ROUTE = "MSL emulation (C++ on CPU fibers)"
THREADGROUP_BYTES = 32768
_LIBRARIES = "stdlib array atomic common compute geometric integer limits math matrix pack quadgroup relational"
_LIBRARIES += " assert config functional graphics logging numeric simdgroup simdgroup_matrix texture type_traits types"
_HEADERS = [f"metal_{name}" for name in f"{_LIBRARIES} uniform utility".split()]
#: The compiler's own functions are the library's, with the maths mode as one more argument.
_INTRINSIC, _MATHS_MODE = "__metal_", "tilex_maths_mode"
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_TYPES = {"f16": "half", "bf16": "bfloat", "f32": "float"} | {
    f"{sign or 'i'}{bits}": sign + name for sign in ("", "u") for bits, name in _INTEGERS.items()
}
_POSITION = re.compile(
    r"(dispatch_)?\w+_(in|per)_(grid|threadgroup|simdgroup|quadgroup)|thread_execution_width|grid_\w+"
)
_FLOAT = re.compile(r"(0x[\da-f.']*p[+-]?\d+|[\d']*\.[\d']*(?:e[+-]?\d+)?|[\d']+e[+-]?\d+|\d+(?=h))(f|h|bf|)", re.I)
_SWIZZLE = re.compile(r"[xyzw]{1,4}|[rgba]{1,4}")
_ASSIGNMENT = re.compile(r"([-+*/%&|^]|<<|>>)?=")
_COLLECTIVE = re.compile(r"(simd|simdgroup|quad)_(?!vote|matrix|\w+8x8)\w+|threadgroup_barrier")
_ABSENT_TYPE = re.compile(r"double|(texture|depth)(1d|2d|3d|cube|_buffer)\w*")


@dataclass(frozen=True)
class Counts:
    """Totals over all threadgroups, in the order of the runtime's own struct."""

    #: Of device memory, as each thread asks for them: no cache is modelled.
    bytes_read: int
    bytes_written: int
    device_accesses: int
    threadgroup_bytes: int
    #: Once a threadgroup. The next two are once a SIMD group, and the first includes the second.
    barriers: int
    simd_operations: int
    matrix_instructions: int
    threads: int


@dataclass(frozen=True)
class _Entry:
    """A kernel as a host sees it. `naming` is its definition, or the instantiation that names it."""

    definition: Declaration
    naming: Declaration
    #: The tokens of its name, with any template arguments.
    target: range


class _File:
    def __init__(self, source: Source) -> None:
        self.tokens = Tokens(program.preprocessed(source, "metal_macros.h", [*_HEADERS, "simd/simd.h"]))
        self.declarations = list(outline.declarations(self.tokens, range(len(self.tokens))))
        self.entries = self._entries()

    def _entries(self) -> dict[str, _Entry]:
        tokens = self.tokens
        entries: dict[str, _Entry] = {}
        templates: dict[str, Declaration] = {}
        for declaration in self.declarations:
            head = declaration.head
            attributes = tokens.attributes(range(declaration.span.start, head.stop))
            host_name = "".join(part[1:-1] for part in attributes.get("host_name", []))
            if declaration.is_function and ("kernel" in attributes or "kernel" in tokens.texts(head)):
                name = tokens[declaration.name_at].text
                target = range(declaration.name_at, declaration.parameters_at)
                entries[host_name or name] = _Entry(declaration, declaration, target)
                if declaration.template_parameters:
                    templates[name] = declaration
            elif tokens[head.start].text == "template":
                for at in [at for at in tokens.outer(head, angles=True) if tokens[at].text in templates][-1:]:
                    start, stop = at, tokens.after_angles(at + 1) if tokens[at + 1].text == "<" else at + 1
                    while tokens[start - 1].text == "::":
                        start -= 2
                    entries.pop(tokens[at].text, None)
                    name = host_name or tokens[at].text
                    entries[name] = _Entry(templates[tokens[at].text], declaration, range(start, stop))
        return entries

    def translate(self, job: Job) -> str:
        tokens = self.tokens
        entry = self.entries[program.choose(job.name, self.entries, job)]
        kept = outline.keep_reachable(tokens, self.declarations, [entry.definition, entry.naming])
        kept = spaces.without_twins(tokens, kept)
        fields = outline.field_names(tokens, kept)
        edits.make_portable(tokens, kept)
        for at in edits.positions(kept):
            self._respell(at, fields)
        for declaration in kept:
            self._bind_globals(declaration)
        clang.make_standard(tokens, kept)
        for function in outline.functions(kept):
            self._share(function)
        edits.mark_paths(tokens, kept, lambda name: bool(_COLLECTIVE.fullmatch(name)))
        bindings, arguments = self._arguments(entry.definition, job)
        self._name_kernel(entry, job)
        kernel = f"{entry.naming.scope}tilex_kernel"
        launcher = program.entry_point(kernel, fields, bindings, program.grid_launch(kernel, arguments))
        return f"static int tilex_limit = (tilex::limit_shared({THREADGROUP_BYTES}), 0);{tokens.render()}{launcher}"

    def _respell(self, at: int, fields: list[str]) -> None:
        token, previous = self.tokens[at], self.tokens[at - 1].text
        if not token.spelling:
            return
        if token.text in (*spaces.SPACES, "kernel"):
            token.spelling = "const" if token.text == "constant" and spaces.needs_const(self.tokens, at) else ""
        elif token.text.startswith(_INTRINSIC):
            token.spelling = f"::metal::{token.text.removeprefix(_INTRINSIC)}"
        elif token.text == _MATHS_MODE and previous == ",":
            self.tokens.drop(range(at - 1, at + 1))
        elif token.text.lstrip(".")[:1].isdigit() and (number := _FLOAT.fullmatch(token.text)):
            digits, suffix = number[1] + "." * number[1].isdigit(), number[2].lower()
            token.spelling = {"h": f"half({digits})", "bf": f"bfloat({digits}f)"}.get(suffix, f"{digits}f")
        elif previous in (".", "->") and _SWIZZLE.fullmatch(token.text) and token.text not in fields:
            self._swizzle(token, self.tokens[at + 1].text)
        elif _ABSENT_TYPE.fullmatch(token.text) or token.text == previous == "long":
            if token.text in ("double", "long"):
                raise InputError(f"Metal has no {'long ' * (token.text == 'long')}{token.text}", token.loc)
            if self.tokens[at + 1].text == "<":
                raise UnsupportedError("the CPU emulation has no textures", token.loc)

    @staticmethod
    def _swizzle(token: Token, following: str) -> None:
        picked = ["xyzwrgba".index(letter) % 4 for letter in token.text]
        if following == "(":
            return
        method = "pick" if _ASSIGNMENT.fullmatch(following) else "swizzle"
        many = f"template {method}<{', '.join(map(str, picked))}>()"
        token.spelling = many if len(picked) > 1 else "xyzw"[picked[0]]

    def _bind_globals(self, declaration: Declaration) -> None:
        """Give a function constant its value, and answer questions about whether it has one."""
        tokens = self.tokens
        for at in declaration.span:
            if tokens[at].text == "is_function_constant_defined":
                tokens[at].spelling, tokens[at + 2].spelling = "tilex::is_given", native.quoted(tokens[at + 2].text)
        if declaration.parameters_at >= 0 or declaration.members or tokens[declaration.head.start].text == "template":
            return
        attributes = tokens.attributes(declaration.span)
        name = tokens[outline.declared_at(tokens, declaration.head)]
        if "function_constant" in attributes:
            for at in declaration.head:
                tokens[at].spelling = "" if tokens[at].text == "constexpr" else tokens[at].spelling
            name.spelling += f' = tilex::constant<tilex::bare<decltype({name.spelling})>>("{name.text}")'
        elif any(_POSITION.fullmatch(attribute) for attribute in attributes):
            raise UnsupportedError("a thread position that is not a kernel's argument", name.loc)

    def _share(self, function: Declaration) -> None:
        tokens = self.tokens
        for at in tokens.inside(function.body_at):
            statement = edits.statement_around(tokens, at) if tokens[at].text == "threadgroup" else None
            if statement and tokens[statement.start].text not in ("typedef", "using", "return"):
                words = [tokens[k].text for k in tokens.outer(statement, angles=True)]
                declared = words[: words.index("=")] if "=" in words else words
                if {"*", "&", "auto"}.isdisjoint(declared) and not ("=" in words and "(" in declared):
                    self._drop_initial_values(statement)
                    edits.share_variables(tokens, statement)

    def _drop_initial_values(self, statement: range) -> None:
        """None is promised for memory that threads share, so it stays poisoned."""
        tokens = self.tokens
        for part in tokens.split(range(statement.start, statement.stop - 1)):
            for at in (at for at in tokens.outer(part, angles=True) if tokens[at].text == "="):
                tokens.drop(range(at, part.stop))

    def _arguments(self, kernel: Declaration, job: Job) -> tuple[list[str], list[str]]:
        """How each parameter is bound before the launch, and what each thread is passed for it."""
        tokens = self.tokens
        bindings, arguments = [], []
        for k, part in enumerate(tokens.split(tokens.inside(kernel.parameters_at))):
            name = tokens[outline.declared_at(tokens, part)].text
            position = next((key for key in tokens.attributes(part) if _POSITION.fullmatch(key)), None)
            if position:
                bindings.append("")
            elif "threadgroup" in tokens.texts(part):
                bindings.append(f"share({native.quoted(find_name(name, job.layouts) or name)})")
            else:
                bindings.append(program.binding(job, name))
            given = f"tilex::attribute::as<tilex::bare<P{k}::Type>>(tilex::attribute::{position}())"
            arguments.append(given if position else f"a{k}")
        return bindings, arguments

    def _name_kernel(self, entry: _Entry, job: Job) -> None:
        """Define `tilex_kernel` where the file names the kernel, so that its template arguments mean the same."""
        tokens, kind = self.tokens, "auto tilex_kernel"
        target = tokens.spelt(entry.target)
        if entry.naming is entry.definition:
            target = f"::{entry.naming.scope}{target}"  # the library may have a function of this name too
            target += program.template_arguments(tokens, entry.definition, job, _TYPES)
        else:
            if tokens[entry.target.stop].text == "(":
                kind = f"void (*tilex_kernel)({tokens.spelt(tokens.inside(entry.target.stop))})"
            tokens.drop(entry.naming.span)
        tokens.wrap(entry.naming.span, "", f" constexpr {kind} = &{target};")


def kernel_names(source: Source) -> list[str]:
    return list(_File(source).entries)


def run(job: Job) -> Outcome:
    return runner(job)(job)


def runner(first: Job) -> "_Built":
    return _Built(first)


class _Built:
    """A kernel for every job that has the names and types of the first one's arguments."""

    def __init__(self, job: Job) -> None:
        file = _File(job.source)
        text, entry = file.translate(job), file.entries[program.choose(job.name, file.entries, job)]
        #: Whether a job may have other constants: function constants are read as it runs, template arguments are not.
        self.takes_any_constants = entry.naming is not entry.definition or not entry.definition.template_parameters
        job.required_grid(), job.required_threads()
        self._path = program.build(text, "metal_threads.h", job)

    def __call__(self, job: Job) -> Outcome:
        return Outcome(program.run_checked(self._path, job), ROUTE)


def measure(source: Source, name: str, launch: Launch, values: Mapping[str, Any]) -> tuple[Outcome, Counts]:
    """Run a kernel once, and count its work. -Wp gives the option to the compiler and keeps it from the linker."""
    resolution = Resolution(source, name, launch, values)
    job, totals = resolution.job, np.zeros(len(fields_of(Counts)), np.uint64)
    job.required_grid(), job.required_threads()
    built = program.build(_File(source).translate(job), "metal_threads.h", job, ["-Wp,-fsanitize=thread"])
    job = replace(job, buffers=job.buffers | {"@tally": totals}, dtypes=job.dtypes | {"@tally": U64})
    buffers = program.run_once(built, job)
    counts = Counts(*map(int, buffers.pop("@tally")))
    return Outcome(resolution.restore(buffers), ROUTE), counts
