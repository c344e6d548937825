"""A CUDA file as it stands, built with nvcc."""

import os
import re
import shutil
from collections.abc import Sequence
from functools import cache

from tilex.ir.devices import SM_90
from tilex.ir.errors import InputError, ToolchainError, read_text
from tilex.run import native
from tilex.run.gpu.programs import Library
from tilex.run.job import Compiled, Job, find_name
from tilex.run.threads import program

_ENTRY = 'extern "C" const char* tilex_launch(const unsigned long long* integers, const double* floats)'


@cache
def local_architecture() -> str:
    """The first GPU's, such as `sm_90`."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = native.call(query, native.BUILD_SECONDS).stdout if shutil.which(query[0]) else ""
    if found := re.match(r"(\d+)\.(\d)", answer):
        return f"sm_{found[1]}{found[2]}"
    raise ToolchainError("no NVIDIA GPU was found", remedy="--gpu, bench and tune need one; the rest does not")


def executable() -> str:
    found = shutil.which("nvcc") or shutil.which("nvcc", path=os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin")
    if found is None:
        raise ToolchainError("nvcc was not found", remedy="install the CUDA toolkit, and put nvcc on the path")
    return found


def _command(job: Job, architecture: str) -> list[str]:
    path = job.source.path.absolute()
    folders = [path.parent, *job.source.include_dirs, *path.parents[1:3], native.INCLUDE]
    options = [
        *(f"-I{folder.absolute()}" for folder in folders),
        *(f"-D{n}={value}" for n, value in job.source.defines),
    ]
    return [executable(), "-std=c++17", "-O3", f"-arch={architecture}", *options]


def _key(job: Job) -> str:
    """All that a build depends on but its command and the source's own text."""
    if re.search(r'#\s*include\s*"', read_text(job.source.path)):
        command = [*_command(job, SM_90.name), "-E", "-x", "cu", str(job.source.path.absolute())]
        return native.version((executable(),)) + program.headers_digest() + native.invoke(command, "", job.loc)
    return native.version((executable(),)) + program.headers_digest()


def _text(job: Job) -> str:
    return f"#line 1 {native.quoted(str(job.source.path.absolute()))}\n{read_text(job.source.path)}\n"


def compile_check(job: Job, function: str) -> Compiled:
    """Build the file, with `function` instantiated, as far as a cubin."""
    text = _text(job) + f"void* tilex_instance = (void*)&{function};\n"
    product = native.cached([*_command(job, SM_90.name), "-cubin"], text, _key(job), job.loc, ending=".cu")
    release = re.findall(r"release ([\d.]+)", native.version((executable(),)))
    return Compiled(" ".join(["nvcc", *release, "for", SM_90.name]), native.warnings_of(product))


def library(job: Job, function: str, parameters: Sequence[str | None], is_kernel: bool, dynamic_bytes: int) -> Library:
    """Calls a launcher, or launches a kernel by the launch file. A parameter without a name is a stream."""
    buffers = [name for name in job.buffers if not find_name(name, job.launch.scalars)]
    given = {name: find_name(name, buffers) or job.scalar(name) for name in parameters if name}
    if lacking := [name for name, value in given.items() if value is None and not job.is_absent(name)]:
        raise InputError(f"the inputs have no value for {', '.join(lacking)}", job.loc)
    values = [given.get(name or "") or 0 for name in parameters]
    arguments = [f"tilex::argument<{k}>(&{function}, integers, floats)" for k in range(len(parameters))]
    if is_kernel:
        values += [*job.required_grid(), *job.required_threads(), dynamic_bytes]
        arguments = [f"&{function}", f"integers + {len(parameters)}", *arguments]
    call = f"{'tilex::launch' if is_kernel else function}({', '.join(arguments)})"
    text = f'{_text(job)}#include "cuda_device.h"\n{_ENTRY} {{ return tilex::problem([&] {{ return {call}; }}); }}\n'
    command = [*_command(job, local_architecture()), "-w", "-shared", "-Xcompiler", "-fPIC"]
    return Library("CUDA on {}", native.cached(command, text, _key(job), job.loc, ending=".cu"), tuple(values))
