"""Runs a random program as source, as IR before and after each pass and as an output, and finds any that differs."""

import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import numpy as np

import arithmetic_programs
import thread_programs
from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir import arith, interpret, ops
from tilex.ir.languages import LANGUAGES
from tilex.ir.parser import parse_kernels
from tilex.ir.printer import format_kernels
from tilex.rewrite import raising
from tilex.run import routes, tile
from tilex.run.verify import source_launch

#: Taken by turns. All but "tile" are thread-level MSL.
FAMILIES = ("tile", "arithmetic", "tile", "idioms", "tile", "arithmetic", "tile", *("tile", "arithmetic") * 2, "tile")
QUICK_TARGETS = ("cuda", "triton", "msl", "pto", "ascendc")
TOPICS = ("negative division", "negative remainder", "shift", "narrow integer", "cast", "NaN", "infinity", "tie")
#: The functions of `raising` that take or give a kernel that can be interpreted, or its body.
_PASSES = ("sequential", "unroll_fills", "promote_scratch", "nested", "tiled")


@dataclass
class Trial:
    seed: int
    family: str
    #: Why it does not count, if it does not.
    skipped: str = ""
    #: The target that ran, and any before it that refused the program.
    target: str = ""
    refused: list[str] = field(default_factory=list)
    #: The distinct kernels that were interpreted, and the `TOPICS` that the first met on these inputs.
    forms: int = 0
    topics: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)


def written(seed, family, folder):
    """The program's file."""
    if family == "tile":
        (path := folder / f"{seed}.tile").write_text(arithmetic_programs.tile_program(seed))
        return path
    text, launch = (thread_programs.program if family == "idioms" else arithmetic_programs.thread_program)(seed)
    (path := folder / f"{seed}.metal").write_text(text)
    (folder / f"{seed}.metal.toml").write_text(launch)
    return path


def launches(seed, family, kernel):
    if family == "idioms":
        return [thread_programs.inputs(kernel, sizes, seed) for sizes in thread_programs.SIZES]
    pick = random.Random(seed).choice
    sizes = {"rows": 2, "n": pick([45, 77, 131, 131, 7])}
    if family == "tile":
        sizes = {"rows": 2, "n": pick([44, 44, 132, 4]), "p": pick([0, 1, 3, 3, 7])}
        sizes["n"] += 0 if "n % 4" in format_kernels([replace(kernel, body=())]) else pick([0, 1, 3])
    return [arithmetic_programs.inputs(kernel, sizes, seed)]


@contextmanager
def watched_passes(forms):
    """Puts in `forms` what each pass of raising makes, up to any change of grid, which may yet be turned down."""

    def watched(name, function):
        def call(kernel, *arguments):
            result = function(kernel, *arguments)
            form = kernel if name == "nested" else replace(kernel, body=result) if isinstance(result, tuple) else result
            if form.grid == forms.get("sequential", form).grid:
                forms[name if name == "sequential" else f"{'before ' * (name == 'nested')}{name} {len(forms)}"] = form
            return result

        return call

    with ExitStack() as stack:
        for name in _PASSES:
            stack.enter_context(patch.object(raising, name, watched(name, getattr(raising, name))))
        yield


def _topics(expr, values):
    """What one op meets, given the values of its operands."""
    op, types = getattr(expr, "op", ""), [operand.dtype for operand in expr.operands]
    if not isinstance(expr, (*ops.ELEMENTWISE, ops.Reduce, ops.Scan)):
        return
    if op in arith.DIVISIONS and expr.dtype.is_int and np.any((np.minimum(*values) < 0) & (np.fmod(*values) != 0)):
        yield "negative remainder" if op in ("rem", "mod") else "negative division"
    if op in ("shl", "shr") and np.any(values[1]):
        yield "shift"
    if expr.dtype.is_int and expr.dtype.bits < 32:
        yield "narrow integer"
    if isinstance(expr, ops.Cast) and "index" not in (expr.dtype.value, types[0].value):
        yield "cast"
    floats = [value.astype(np.float32) for value, dtype in zip(values, types, strict=True) if dtype.is_float]
    # An infinite constant is only the start of a maximum.
    yield from (
        t for t, test in (("NaN", np.isnan), ("infinity", np.isinf)) for v in floats if v.ndim and test(v).any()
    )
    if op in ("argmax", "argmin"):
        data = floats[0] if floats else values[0]
        best = arith.UFUNCS[op[3:]].reduce(data, expr.axis, keepdims=True)
        yield from ["tie"] if np.any((data == best).sum(expr.axis) > 1) else []
    elif floats and (np.any(floats[0] % 1 == 0.5) if op in ("round", "rint") else op in _ORDERS and _meet(*floats)):
        yield "tie"


_ORDERS = ("lt", "le", "gt", "ge")


def _meet(a, b):
    return np.any((a == b) & np.isfinite(a))


@contextmanager
def watched_values(topics):
    def apply(expr, operands, usual=interpret.apply):
        with np.errstate(all="ignore"):
            topics.update(_topics(expr, [operand.data for operand in operands]))
        return usual(expr, operands)

    with patch.object(interpret, "apply", apply):
        yield


def trial(seed, folder, targets=QUICK_TARGETS, family=None):
    """One program, through the first of `targets` that does not refuse it."""
    found = Trial(seed, family or FAMILIES[seed % len(FAMILIES)])
    unit, options = pipeline.open_unit(written(seed, found.family, folder), Options()), Options()
    name, topics = unit.names[0], set()
    with watched_passes(forms := {}):
        lifted = pipeline.lift_kernel(unit, name, options)
    if lifted.error:
        return replace(found, differences=[f"lifting: {lifted.error}"])
    if lifted.checked is None:
        return replace(found, skipped=f"{lifted.verdict.value}: {lifted.findings[0].message}")
    first, checked = next(unit.lift(name)), lifted.checked.kernel
    forms = {"checked": checked, **forms, "raised": lifted.kernel}
    forms["printed"] = parse_kernels(format_kernels([lifted.kernel]), "printed.tile")[0]
    files = {} if found.family == "tile" else {"source": (unit.source, name, source_launch(checked, unit.launch(name)))}
    for target in targets:
        lowered = pipeline.lower_kernel(lifted, target, LANGUAGES[target].device, options)
        if lowered.emitted:
            output, found.target, forms["fitted"] = running.saved_output(lowered), target, lowered.kernel
            files[target] = output.source, name, output.launch
            break
        found.refused.append(f"{target}: {lowered.error or lowered.findings[-1].message}")
        is_refusal = lowered.exit_status == 3 or any(finding.kind == "capacity" for finding in lowered.findings)
        if not is_refusal or "internal error" in found.refused[-1]:
            found.differences.append(f"not emitted for {found.refused[-1]}")
    distinct = {(first.grid, first.body): None}
    for label, form in forms.items():
        distinct.setdefault((form.grid, form.body), label)
    for values in launches(seed, found.family, checked):
        with watched_values(topics):
            wanted = tile.run_kernel(first, unit.source, values).buffers
        got = {label: tile.run_kernel(forms[label], unit.source, values) for label in distinct.values() if label}
        got |= {label: routes.run(*file, values) for label, file in files.items()}
        for label, outcome in got.items():
            pairs = ((key, _mismatch(outcome.buffers[key], wanted[key], first.buffers[key].dtype)) for key in wanted)
            found.differences += [f"{label}: {key}{text}" for key, text in pairs if text]
    skipped = "" if found.target else "every target refused it"
    return replace(found, skipped=skipped, forms=len(distinct), topics=sorted(topics))


def _mismatch(got, wanted, dtype):
    """The first element that differs. There is no tolerance, but all NaNs are alike, as are both zeros."""
    got, wanted = (data.view(arith.NUMPY_DTYPES[dtype]).reshape(-1) for data in (got, wanted))
    wrong = np.flatnonzero((got != wanted) & ((got == got) | (wanted == wanted)))
    return f"[{wrong[0]}] is {got[wrong[0]]}, not {wanted[wrong[0]]}" if wrong.size else ""
