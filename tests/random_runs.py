"""Runs a random program as source, as IR after each pass and as outputs, and finds any that differs."""

from dataclasses import replace

import numpy as np

import programs
import thread_programs
from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir.devices import DEVICES
from tilex.ir.facts import Facts
from tilex.ir.parser import parse_kernels
from tilex.ir.printer import format_kernels
from tilex.rewrite.extrema import with_extrema
from tilex.rewrite.fitting import fit
from tilex.rewrite.raising import sequential
from tilex.rewrite.scratch import promote_scratch
from tilex.run import routes, tile
from tilex.run.verify import source_launch


def forms(written, raised, seed):
    plain = sequential(written)
    promoted = replace(plain, body=promote_scratch(plain, Facts(plain)))
    device = list(DEVICES.values())[seed % len(DEVICES)]
    yield from {"sequential": plain, "promoted": promoted, "raised": raised}.items()
    yield "extrema", replace(promoted, body=with_extrema(promoted.body))
    yield "printed", parse_kernels(format_kernels([raised]), "printed.tile")[0]
    yield f"fitted to {device.name}", next(fit(raised, device, may_regrid=False))


def differences(seed, folder, targets=()):
    """What disagrees for one program, or None if it is not proved safe. Even seeds are MSL, and odd ones tiles."""
    if seed % 2:
        (path := folder / f"{seed}.tile").write_text(programs.program(seed))
    else:
        text, launch = thread_programs.program(seed)
        (path := folder / f"{seed}.metal").write_text(text)
        (folder / f"{seed}.metal.toml").write_text(launch)
    unit, options = pipeline.open_unit(path, Options()), Options()
    lifted = pipeline.lift_kernel(unit, name := unit.names[0], options)
    if lifted.error:
        return [f"lifting: {lifted.error}"]
    if lifted.checked is None:
        return None
    written, found = lifted.checked.kernel, []
    runs = {
        label: lambda values, form=form: tile.run_kernel(form, unit.source, values)
        for label, form in forms(written, lifted.kernel, seed)
    }
    if seed % 2 == 0:
        runs["source"] = lambda values: routes.run(unit.source, name, source_launch(written, unit.launch(name)), values)
    for target, device in pipeline.target_devices(targets, options).items():
        if (lowered := pipeline.lower_kernel(lifted, target, device, options)).emitted:
            output = running.saved_output(lowered)
            runs[target] = lambda values, output=output: routes.run(output.source, name, output.launch, values)
        elif lowered.exit_status != 3 and not any(finding.kind == "capacity" for finding in lowered.findings):
            found.append(f"{target}: not emitted: {lowered.error or lowered.findings[-1].message}")
    cases = (
        [programs.inputs(written)]
        if seed % 2
        else [thread_programs.inputs(written, s, seed) for s in thread_programs.SIZES]
    )
    for values in cases:
        wanted = tile.run_kernel(written, unit.source, values).buffers
        for label, run in runs.items():
            got = run(values).buffers
            found += [
                f"{label}: {key}" for key in wanted if not _same(got[key], wanted[key], written.buffers[key].dtype)
            ]
    return found


def _same(got, wanted, dtype):
    if dtype.value == "bf16":
        got, wanted = ((bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32) for bits in (got, wanted))
    return np.array_equal(got, wanted, equal_nan=dtype.is_float)
