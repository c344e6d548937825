"""What the header and the launch file of a plan say."""

import textwrap
from dataclasses import replace

from tilex.ir import build
from tilex.ir.launch import Launch
from tilex.lower.interface import Interface, header_lines, launch_of
from tilex.lower.pipes.planner import Plan
from tilex.safety.verdict import Checked

WIDTH = 120


def header(checked: Checked, planned: Plan, interface: Interface) -> list[str]:
    lines = header_lines(replace(checked, kernel=planned.kernel), interface)
    room = f"UB: {planned.memory.size:,} of {checked.device.scratch_bytes:,} bytes"
    lines.append(f"{'Runs on the cube cores' if planned.is_on_cube else room}. Needs INF/NAN mode, the default.")
    if planned.cores == 1:
        lines.append("Only one core does any work: the chip has no atomic for what this kernel does.")
    return [part for line in lines for part in textwrap.wrap(line, WIDTH - 3, subsequent_indent="  ")]


def launch_on_cores(planned: Plan, interface: Interface) -> Launch:
    cores = build.minimum(build.product(planned.kernel.blocks), planned.cores)
    return launch_of(replace(planned.kernel, grid=(cores,)), interface, threads=())
