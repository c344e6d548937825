"""A CUDA file as it stands, built with nvcc and run on the local GPU."""

import shutil
from collections.abc import Sequence

import numpy as np

from tilex.ir.errors import InputError, ToolchainError, read_text
from tilex.run import native
from tilex.run.job import Job, Outcome, find_name
from tilex.run.threads import program

_NAME_BYTES = 256


def run(job: Job, function: str, parameters: Sequence[str | None], is_kernel: bool, dynamic_bytes: int) -> Outcome:
    """Call a launcher, or launch a kernel by the launch file. A parameter without a name is a stream."""
    nvcc = shutil.which("nvcc")
    if nvcc is None or shutil.which("nvidia-smi") is None:
        raise ToolchainError("--gpu needs nvcc and an NVIDIA GPU", job.loc, "leave it out to run in emulation")
    numbers = {name: job.scalar(name) for name in parameters if name and not job.is_absent(name)}
    keys = {name: find_name(name, job.buffers) for name in numbers}
    if lacking := [name for name, number in numbers.items() if number is None and keys[name] is None]:
        raise InputError(f"the inputs have no value for {', '.join(lacking)}", job.loc)
    given = {name: number for name, number in numbers.items() if number is not None}
    buffers = {name: job.buffers[key] for name, key in keys.items() if key}
    arguments = ", ".join(
        f"tilex::argument<{k}>(&{function}, {native.quoted(name)})" if name in numbers and name else "nullptr"
        for k, name in enumerate(parameters)
    )
    if is_kernel:
        sizes = [*job.required_grid(), *job.required_threads(), dynamic_bytes]
        given |= {f"@{k}": size for k, size in enumerate(sizes)}
        call = f"tilex::launch(&{function}, {arguments})"
    else:
        call = f"{function}({arguments})"
    path = job.source.path.absolute()
    text = f'#line 1 {native.quoted(str(path))}\n{read_text(path)}\n#include "cuda_device.h"\n'
    text += f"int main(int, char** argv) {{ tilex::run_on_device(argv, [] {{ return {call}; }}); }}\n"
    folders = [path.parent, *job.source.include_dirs, *path.parents[1:3], native.INCLUDE]
    command = [nvcc, "-std=c++17", "-O3", "-w", "-arch=native", *(f"-I{folder.absolute()}" for folder in folders)]
    command += [f"-D{name}={value}" for name, value in job.source.defines]
    cards = native.invoke(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"], "", job.loc)
    expanded = native.invoke([*command, "-E", "-x", "cu", str(path)], "", job.loc)
    key = native.version((nvcc,)) + cards + program.headers_digest() + expanded
    built = native.cached(command, text, key, job.loc, ending=".cu")
    after = native.execute(built, buffers | {"@device": np.zeros(_NAME_BYTES, np.uint8)}, given, job.loc)
    changed = {id(buffers[name]): after[name] for name in buffers}
    device = after["@device"].tobytes().rstrip(b"\0").decode(errors="replace")
    return Outcome({name: changed.get(id(array), array) for name, array in job.buffers.items()}, f"CUDA on {device}")
