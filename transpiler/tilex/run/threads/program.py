"""Building a translated kernel against the fiber runtime, and running it in ways that expose its faults."""

import hashlib
import os
import platform
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from tilex.ir.errors import InputError, Loc, RunError, read_text
from tilex.ir.languages import Source
from tilex.ir.launch import suggestion
from tilex.ir.ops import Number
from tilex.ir.types import BF16, F16, F32, DType
from tilex.run import native
from tilex.run.job import Array, Job, as_numbers, find_name, flat_name, lookup, plain_name
from tilex.run.threads.outline import Declaration, declared_at
from tilex.run.threads.tokens import Tokens

_NOTES_BYTES = 1 << 14
#: How far sums of atomics may differ between two orders, as a share of the buffer's largest value.
_ATOMIC_ROUNDING = {F32: 1e-4, F16: 3e-2, BF16: 2e-1}


def preprocessed(source: Source, macros: str, headers: Sequence[str]) -> str:
    """A source with its macros expanded. Its system `headers` are empty here: ours come in when it is built."""
    read_text(source.path)
    stubs = native.cache_folder() / "headers" / source.language
    for header in headers:
        if not (stubs / header).exists():
            (stubs / header).parent.mkdir(parents=True, exist_ok=True)
            (stubs / header).touch()
    options = ["-std=c++17", "-w", "-undef", "-nostdinc", "-imacros", str(native.INCLUDE / macros)]
    options += [*native.source_flags(source), f"-I{stubs}", "-E", "-x", "c++", str(source.path.absolute())]
    return native.invoke([*native.compiler(), *options], "", Loc(str(source.path)))


def choose(name: str, names: Iterable[str], job: Job) -> str:
    """The file's spelling of a kernel's name."""
    names = list(names)
    found = find_name(name, names)
    if found is None:
        raise InputError(f"the file has no kernel {name}", job.loc, suggestion(name, names))
    return found


def template_arguments(tokens: Tokens, function: Declaration, job: Job, types: Mapping[str, str]) -> str:
    """The `<...>` that the launch file's constants give a kernel template."""
    arguments = []
    for part in tokens.split(function.template_parameters):
        name, texts = tokens[declared_at(tokens, part)], tokens.texts(part)
        value = lookup(job.constants, name.text)
        if value is None and "=" in texts:
            arguments.append(tokens.spelt(range(part.start + texts.index("=") + 1, part.stop)))
        elif isinstance(value, str) and re.fullmatch(r"[\w:]+", value):
            arguments.append(types.get(value, value))
        elif isinstance(value, int):
            arguments.append(str(value).lower())
        else:
            raise InputError(f"the template parameter {name.text} needs a value", name.loc, "give it under constants")
    return f"<{', '.join(arguments)}>" if arguments else ""


def entry_point(kernel: str, fields: Iterable[str], bindings: Sequence[str], statement: str) -> str:
    """C++ that fills structs field by field, binds argument k to `a<k>`, and then launches by `statement`."""
    fills = "".join(
        f'        if constexpr (requires {{ &value.{name}; }}) tilex::fill(value.{name}, Name(name, "{name}"));\n'
        for name in fields
    )
    bound = "".join(
        f"    using P{k} = decltype(tilex::parameter<{k}>({kernel}));\n"
        + (f"    static decltype(auto) a{k} = P{k}::{binding};\n" if binding else "")
        for k, binding in enumerate(bindings)
    )
    return (
        '#line 1 "the launcher"\n'
        "template <class T> struct tilex::Fields {\n"
        f"    static void fill(T& value, const Name& name) {{\n{fills}}}\n}};\n"
        f"static void tilex_launch() {{\n{bound}    {statement}\n}}\n"
        "void tilex::entry() { tilex_launch(); }\n"
    )


def grid_launch(kernel: str, arguments: Iterable[str]) -> str:
    body = f"[](void*) {{ {kernel}({', '.join(arguments)}); }}"
    return f'tilex::run_grid(tilex::triple("grid"), tilex::triple("threads"), {body}, nullptr);'


def binding(job: Job, name: str) -> str:
    """How `entry_point` binds an argument that is a buffer, a scalar or a struct."""
    key = find_name(name, [*job.buffers, *job.launch.absent]) or find_name(name, [*job.scalars, *job.constants]) or name
    return f"bind({native.quoted(flat_name(key))})"


@cache
def _machine_flags(compiler: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the options that we would like which this compiler and processor take."""
    wanted = ["-fexcess-precision=16", "-ftrivial-auto-var-init=pattern"]
    if platform.machine() == "x86_64":
        # GPUs tolerate some vector accesses that x86's aligned moves would trap.
        wanted.append("-Wa,-muse-unaligned-vector-move")
        processor = Path("/proc/cpuinfo")
        wanted += ["-mf16c"] if processor.exists() and " f16c" in processor.read_text() else []
    taken = []
    for flag in wanted:
        try:
            native.cached([*compiler, flag, "-Werror", "-c"], "int x;", native.version(compiler), None)
        except InputError:
            continue
        taken.append(flag)
    return tuple(taken)


@cache
def headers_digest() -> str:
    files = sorted(path for path in native.INCLUDE.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def build(text: str, header: str, job: Job, flags: Sequence[str] = ()) -> Path:
    """The program for a translated kernel, which includes nothing but our `header`."""
    compiler = native.compiler()
    common = [*compiler, *native.FLAGS, f"-I{native.INCLUDE}", "-fno-exceptions", "-fsigned-char"]
    key = native.version(compiler) + headers_digest()
    runtime = native.cached([*common, "-O2", "-c"], '#include "fibers.cpp"\n', key, None)
    options = [
        "-O1",
        "-fno-threadsafe-statics",
        "-Wno-narrowing",
        "-Ulinux",
        "-Uunix",
        *_machine_flags(compiler),
        *(flag for flag in flags if flag.startswith("-")),
        *shlex.split(os.environ.get("TILEX_CXXFLAGS", "")),
    ]
    objects = [str(runtime), *(flag for flag in flags if not flag.startswith("-"))]
    parsed = native.precompiled([*common, *options], header, "".join([key, *objects]))
    return native.cached([*common, *options, *parsed, *objects], f'#include "{header}"\n{text}', key, job.loc)


@dataclass(frozen=True)
class _Conditions:
    """What must not matter to a sound kernel's results."""

    reversed: bool = False
    other_poison: bool = False
    #: Which stand-ins for left-out numbers change: none (0), the k-th, or all (-1).
    vary: int = 0


@dataclass(frozen=True)
class _Run:
    buffers: dict[str, Array]
    used_atomics: bool
    left_out: list[str]


def _element_code(dtype: DType) -> int:
    return dtype.size * 4 + (1 if dtype.is_float else 2)


def _numbers(job: Job) -> dict[str, Number]:
    given = {name: value for name, value in {**job.constants, **job.scalars}.items() if not isinstance(value, str)}
    numbers = {spell(name): value for spell in (plain_name, flat_name) for name, value in given.items()}
    for key, triple in (("grid", job.grid), ("threads", job.threads)):
        numbers |= {f"@{key}_{axis}": size for axis, size in enumerate(triple or ())}
    numbers |= {f"@absent_{flat_name(name)}": 1 for name in job.launch.absent}
    numbers |= {f"@bytes_{name}": layout.span * job.dtypes[name].size for name, layout in job.layouts.items()}
    undeclared = [name for name in job.buffers if name not in job.launch.buffers]
    return numbers | {f"@element_{flat_name(name)}": _element_code(job.dtypes[name]) for name in undeclared}


def _run(program: Path, job: Job, numbers: dict[str, Number], conditions: _Conditions) -> _Run:
    memory = {flat_name(name): array for name, array in job.buffers.items()}
    after = native.execute(
        program,
        memory | {"@notes": np.zeros(_NOTES_BYTES, np.uint8)},
        numbers | {"@reversed": conditions.reversed, "@vary": conditions.vary},
        job.loc,
        poison=0x7B if conditions.other_poison else 0xFF,
        guard_start=conditions.other_poison,
    )
    atomics, *left_out = after["@notes"].tobytes().rstrip(b"\0").decode(errors="replace").split()
    return _Run({name: after[flat_name(name)] for name in job.buffers}, atomics == "1", left_out)


def _difference(job: Job, first: _Run, second: _Run) -> str | None:
    """The first element on which two runs disagree by more than their atomics explain."""
    for name, dtype in ((name, job.dtypes[name]) for name in job.buffers):
        if first.buffers[name].tobytes() == second.buffers[name].tobytes():
            continue
        a, b = (as_numbers(run.buffers[name], dtype) for run in (first, second))
        slack = 0.0
        if first.used_atomics and dtype.is_float:
            slack = _ATOMIC_ROUNDING[dtype] * max(np.abs(a[np.isfinite(a)]).max(initial=0), 1)
        differs = _differs(a, b, slack)
        # Slots that atomics hand out may be filled in any order.
        if differs.any() and not (first.used_atomics and not _differs(np.sort(a), np.sort(b), slack).any()):
            at = int(differs.argmax())
            return f"element {at} of {name} is {a[at]:g} in one run and {b[at]:g} in another"
    return None


def _differs(a: Array, b: Array, slack: float) -> Array:
    differs: Array = ~np.isclose(a, b, rtol=0, atol=slack, equal_nan=True) if a.dtype.kind == "f" else a != b
    return differs


def run_once(program: Path, job: Job) -> dict[str, Array]:
    return _run(program, job, _numbers(job), _Conditions()).buffers


def run_checked(program: Path, job: Job, settings: Mapping[str, int] | None = None) -> dict[str, Array]:
    """Run twice, changing all that should not matter; if the results differ, find out which change did it."""
    plain = _Conditions()
    numbers = _numbers(job) | {f"@{name}": value for name, value in (settings or {}).items()}
    try:
        first = _run(program, job, numbers, plain)
    except RunError as error:
        if error.kind != "timeout":
            _blame_left_out(program, job, numbers)
        raise

    def change(conditions: _Conditions) -> str | RunError | None:
        try:
            return _difference(job, first, _run(program, job, numbers, conditions))
        except RunError as error:
            return error

    found = change(_Conditions(reversed=True, other_poison=True, vary=-1))
    if found is None:
        return first.buffers
    if first.left_out and change(replace(plain, vary=-1)):
        singly = (name for k, name in enumerate(first.left_out, 1) if change(replace(plain, vary=k)))
        raise _left_out_error(job, next(singly, "one of " + ", ".join(first.left_out)))
    if isinstance(found, RunError):
        raise found
    if race := change(replace(plain, reversed=True)):
        raise RunError("race", f"the results depend on the order in which threads run: {race}", job.loc)
    message = f"the results depend on memory that nothing wrote, or that lies just outside a buffer: {found}"
    raise RunError("uninit", message, job.loc)


def _blame_left_out(program: Path, job: Job, numbers: dict[str, Number]) -> None:
    """Raise if a fault goes away with other stand-ins for the numbers that the inputs leave out."""
    try:
        names = _run(program, job, numbers, _Conditions(vary=-1)).left_out
    except RunError:
        return
    raise _left_out_error(job, ("one of " if len(names) > 1 else "") + ", ".join(names))


def _left_out_error(job: Job, what: str) -> InputError:
    remedy = "add it to the inputs, or to bind or constants in the launch file"
    return InputError(f"the results depend on {what}, which has no value", job.loc, remedy)
