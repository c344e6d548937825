"""What the header and the launch file of a plan say."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace

from tilex.ir import build
from tilex.ir.launch import Launch
from tilex.lower.interface import Interface, header_lines, launch_of
from tilex.lower.pipes.cores import Plan
from tilex.safety.verdict import Checked

WIDTH = 120


def header(checked: Checked, planned: Plan, interface: Interface, workspace: Mapping[str, str]) -> list[str]:
    lines = header_lines(replace(checked, kernel=planned.kernel), interface)
    room = f"UB: {planned.vector.memory.size:,} of {checked.device.scratch_bytes:,} bytes"
    room = "Runs on the cube cores" if planned.cube.steps and not planned.vector.steps else room
    lines.append(f"{room}. Needs INF/NAN mode, the default.")
    if workspace:
        buffers = ", ".join(f"{name}: {kind}" for name, kind in workspace.items())
        lines.append(f"Runs on up to {planned.cores} cube cores, each of which trades tiles with one vector core.")
        lines.append(f"Workspace, which is device memory with any contents: {buffers}.")
    if planned.cores == 1:
        lines.append("Only one core does any work: the chip has no atomic for what this kernel does.")
    return [part for line in lines for part in textwrap.wrap(line, WIDTH - 3, subsequent_indent="  ")]


def launch_on_cores(planned: Plan, interface: Interface, workspace: Mapping[str, str]) -> Launch:
    cores = build.minimum(build.product(planned.kernel.blocks), planned.cores)
    launch = launch_of(replace(planned.kernel, grid=(cores,)), interface, threads=())
    return replace(launch, buffers={**launch.buffers, **workspace}, workspace=list(workspace))
