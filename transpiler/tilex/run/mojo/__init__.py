"""Mojo: its own compiler builds the kernel for an NVIDIA GPU, and that PTX runs on CPU fibers or on the GPU."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from tilex.ir.devices import SM_90
from tilex.ir.errors import TilexError, read_text
from tilex.ir.languages import Source
from tilex.run.gpu.programs import Program, Ptx
from tilex.run.job import Compiled, Job, Outcome, find_name, plain_name
from tilex.run.mojo import arguments, compiler, modules, spelling
from tilex.run.mojo.nesting import OUTER, Nest
from tilex.run.mojo.outline import Function, Outline
from tilex.run.ptx import launch, syntax
from tilex.run.ptx.translate import parameter_offsets
from tilex.run.threads import nvcc, program

ROUTE = "Mojo's compiler for sm_90, with its PTX on CPU fibers (emulation)"
_CHECKED_TARGETS = (SM_90.name, "apple-m4")
#: A grid loop strides over its shape, so it is right on any launch.
_GRID_LOOP_THREADS = 256
_outline, _modernised = cache(Outline), cache(spelling.modernised)


@cache
def _parsed(code: str) -> syntax.Module:
    return syntax.parse(code, compiler.FILE_NAME)


class _Kernel:
    def __init__(self, job: Job) -> None:
        written = spelling.without_main(read_text(job.source.path))
        self.job, self.text = job, _modernised(written)
        self.remark = ", respelt for today's compiler" * (self.text != written)
        self.text = modules.with_absolute_imports(job.source.path, self.text)
        self.outline = _outline(self.text)
        functions = self.outline.functions
        self.nest = None if find_name(job.name, self.outline.kernels()) else Nest.find(self.text, job.name)
        if self.nest:
            self.nest.require_no_captures(job.loc)
            self.outline, self.function = self.nest.outline(), self.nest.definitions[-1]
        else:
            self.function = functions.get(job.name) or functions[program.choose(job.name, self.outline.kernels(), job)]
            if re.search(r"^fn ", written, re.M):
                floats = arguments.float_parameters(self.function, self.outline, job)
                self.text = spelling.with_floats(self.text, self.function.name, floats)
        if self.outline.is_grid_loop(self.function):
            self.text = spelling.with_grid_loop(self.text, self.function.name)
            self.remark += ", with tilex's own loop for elementwise"
            self.job = replace(job, grid=job.grid or (1, 1, 1), threads=job.threads or (_GRID_LOOP_THREADS, 1, 1))
        self.launcher: Function | None = functions.get(find_name(f"launch_{plain_name(job.name)}", functions) or "")

    def request(self, target: str) -> compiler.Request:
        if self.nest:
            return self._nested_request(self.nest, target)
        entry = self.function.name + self._parameters(self.function, self._uses)
        is_built = self.launcher and not self.launcher.parameters and target == SM_90.name
        launcher = self.launcher.name if self.launcher and is_built else ""
        return compiler.Request(self.job.source, self.text, entry, target, launcher)

    def _parameters(self, owner: Function, uses: Callable[[str], bool]) -> str:
        return arguments.parameters_text(owner, self.function, self.outline, self.job, uses)

    def _uses(self, parameter: str) -> bool:
        text = f"{self.function.arguments} {self.function.body} {[item.type for item in self.function.parameters]}"
        return parameter in re.findall(r"\w+", text)

    def _nested_request(self, nest: Nest, target: str) -> compiler.Request:
        names = [OUTER] * (len(nest.definitions) - 1) + [self.function.name]
        if nest.in_struct:
            names[0] = nest.definitions[0].name
        steps = [name + self._parameters(owner, nest.uses) for name, owner in zip(names, nest.definitions, strict=True)]
        if nest.in_struct:
            steps[:2] = [".".join(steps[:2])]
        *outers, entry = steps
        if not outers:
            return compiler.Request(self.job.source, nest.text([]), entry, target)
        text = nest.text([*(f"{outer}()" for outer in outers[1:]), compiler.printing(entry, target)])
        return compiler.Request(self.job.source, text, outers[0], target, prints_itself=True)

    def dynamic_bytes(self, module: syntax.Module) -> int:
        """What the launch file or the launcher gives `external_memory`, else the most that a launch gets unasked."""
        job = self.job
        if all(variable.count for variable in launch.shared_variables(module)):
            return 0
        own = [name for name in job.unfilled if not find_name(name, (item.name for item in self.function.arguments))]
        stated = re.findall(r"shared_mem_bytes\s*=\s*(\d+)\s*[,)]", self.launcher.body if self.launcher else "")
        sizes = [job.unfilled[name] * job.dtypes[name].size for name in own] or map(int, stated)
        return max(sizes, default=48 << 10)


def kernel_names(source: Source) -> list[str]:
    return list(_outline(read_text(source.path)).kernels())


def run(job: Job) -> Outcome:
    kernel = _Kernel(job)
    job = kernel.job
    module = _parsed(compiler.build(kernel.request(SM_90.name)).code)
    packed = arguments.pack(kernel.function, kernel.outline, module.entry, job)
    if min(job.required_grid()) == 0:
        return Outcome(job.buffers, ROUTE + kernel.remark)
    return Outcome(launch.emulate(module, packed, job, kernel.dynamic_bytes(module)), ROUTE + kernel.remark)


def gpu_program(job: Job) -> Program:
    kernel = _Kernel(job)
    code = compiler.build(kernel.request(nvcc.local_architecture())).code
    module = _parsed(code)
    packed = arguments.pack(kernel.function, kernel.outline, module.entry, job)
    route, offsets = "Mojo on {}" + kernel.remark, tuple(parameter_offsets(module.entry))
    return Ptx(route, code, module.entry.name, packed.block, offsets, packed.pointers, kernel.dynamic_bytes(module))


def compile_check(job: Job) -> list[Compiled]:
    kernel, found = _Kernel(job), []
    for target in _CHECKED_TARGETS:
        warnings = compiler.build(kernel.request(target)).warnings
        route = f"{compiler.version().split(' (')[0]} for {target}"
        found.append(Compiled(route, tuple(f"line {line}: {text}" for line, text in warnings)))
    return found


def prepare(jobs: Iterable[Job], compile_checks: bool) -> None:
    requests: list[compiler.Request] = []
    for job in jobs:
        with suppress(TilexError):  # its run will say so
            targets = [nvcc.local_architecture()] if job.gpu else _CHECKED_TARGETS[: 1 + compile_checks]
            requests += map(_Kernel(job).request, targets)
    compiler.build_all(requests)
