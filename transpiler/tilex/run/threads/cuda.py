"""CUDA on a CPU, built against our own headers; or on a GPU, built with nvcc."""

import re

from tilex.ir.errors import UnsupportedError
from tilex.ir.languages import Source
from tilex.run.gpu.programs import Program
from tilex.run.job import Compiled, Job, Outcome, plain_name
from tilex.run.threads import assembly, edits, nvcc, outline, program
from tilex.run.threads.outline import Declaration
from tilex.run.threads.tokens import Tokens

ROUTE = "CUDA emulation (C++ on CPU fibers)"
_C_HEADERS = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string")
_HEADERS = [
    *("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "cuda_fp16.h", "cuda_bf16.h", "math_constants.h", "mma.h"),
    *("cuda_pipeline.h", "cuda_pipeline_primitives.h"),
    *(header for name in _C_HEADERS for header in (f"{name}.h", f"c{name}")),
]
_TYPES = {"f16": "__half", "bf16": "__nv_bfloat16", "f32": "float"} | {
    f"{sign[:1] or 'i'}{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_COLLECTIVE = re.compile(r"__sync\w+|\w+_sync|__activemask")
_ALIGNMENT_CHECKS = ("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")


class _File:
    def __init__(self, source: Source) -> None:
        self.tokens = tokens = Tokens(program.preprocessed(source, "cuda_macros.h", _HEADERS))
        self.declarations = list(outline.declarations(tokens, range(len(tokens))))
        self._functions = {tokens[d.name_at].text: d for d in self.declarations if d.is_function}
        self.kernels = {name: d for name, d in self._functions.items() if "__global__" in tokens.texts(d.head)}

    def entry(self, job: Job) -> tuple[Declaration, str]:
        """The function that a run calls, and its full name: the kernel's launcher if it has one."""
        name = program.choose(job.name, self.kernels, job)
        function = (
            self._functions.get(f"launch_{name}")
            or self._functions.get(f"launch_{plain_name(name)}")
            or self.kernels[name]
        )
        arguments = program.template_arguments(self.tokens, function, job, _TYPES)
        return function, function.scope + self.tokens[function.name_at].text + arguments

    def is_kernel(self, function: Declaration) -> bool:
        return function in self.kernels.values()

    def parameters(self, function: Declaration) -> list[str | None]:
        """Each parameter's name; None for a stream."""
        tokens = self.tokens
        parts = [part for part in tokens.split(tokens.inside(function.parameters_at)) if tokens.texts(part) != ["void"]]
        return [
            None if "cudaStream_t" in tokens.texts(part) else tokens[outline.declared_at(tokens, part)].text
            for part in parts
        ]

    def dynamic_bytes(self, job: Job) -> int:
        """What the launch file gives the `extern __shared__` arrays, which all start at one address."""
        tokens = self.tokens
        spans = [edits.statement_around(tokens, at) for at in range(len(tokens)) if tokens[at].text == "__shared__"]
        names = [tokens[outline.declared_at(tokens, s)].text for s in spans if s and "extern" in tokens.texts(s)]
        return max((job.unfilled[name] * job.dtypes[name].size for name in names if name in job.unfilled), default=0)

    def translate(self, job: Job) -> str:
        tokens = self.tokens
        function, name = self.entry(job)
        kept = outline.keep_reachable(tokens, self.declarations, [function])
        for at in edits.positions(kept):
            if tokens[at].text in ("asm", "__asm__"):
                assembly.respell(tokens, at)
        edits.make_portable(tokens, kept)
        in_functions = {at for f in outline.functions(kept) for at in f.span}
        for at in edits.positions(kept):
            if tokens[at].text in ("__global__", "__shared__"):
                tokens[at].spelling = ""
            if tokens[at].text == "__shared__":
                self._share(at, at in in_functions)
            elif tokens[at].text == "<<<":
                self._launch(at)
        edits.mark_paths(tokens, kept, lambda name: bool(_COLLECTIVE.fullmatch(name)))
        parameters = self.parameters(function)
        bindings = [program.binding(job, parameter) if parameter else "" for parameter in parameters]
        call = f"{name}({', '.join(f'a{k}' if parameter else 'nullptr' for k, parameter in enumerate(parameters))})"
        if self.is_kernel(function):
            job.required_grid(), job.required_threads()
            size = 'tilex::setting("dynamic_bytes")'
            call = (
                f"cudaFuncSetAttribute(0, cudaFuncAttributeMaxDynamicSharedMemorySize, {size}); "
                f'tilex::Launch(tilex::triple("grid"), tilex::triple("threads"), {size}).run([] {{ {call}; }})'
            )
        elif "cudaError_t" in tokens.texts(range(function.head.start, function.name_at)):
            call = f"tilex::require_success({call})"
        statement = f"tilex::expect_alignment_traps(); {call}; tilex::require_success(cudaSuccess);"
        fields = [*outline.field_names(tokens, kept), *"xyzw"]
        return tokens.render() + program.entry_point(f"&{name}", dict.fromkeys(fields), bindings, statement)

    def _share(self, at: int, is_local: bool) -> None:
        statement = edits.statement_around(self.tokens, at)
        is_dynamic = statement is not None and "extern" in self.tokens.texts(statement)
        if statement is None or (is_dynamic and not is_local):
            remedy = "declare it in a statement of its own, inside the kernel"
            raise UnsupportedError("the CPU emulation cannot place this shared memory", self.tokens[at].loc, remedy)
        edits.share_variables(self.tokens, statement, is_dynamic)

    def _launch(self, at: int) -> None:
        """`kernel<<<sizes>>>(arguments)` becomes `Launch(sizes).run([&] { kernel(arguments); })`."""
        tokens = self.tokens
        ends = (
            k for k in tokens.outer(range(at, len(tokens))) if tokens.texts(range(k, k + 4)) == [">", ">", ">", "("]
        )
        end = next(ends, None)
        if end is not None:
            start = edits.callee_start(tokens, edits.template_name(tokens, at))
            sizes = "".join(tokens[k].space + tokens[k].spelling for k in range(at + 1, end))
            tokens.drop(range(at, end + 3))
            tokens.wrap(range(start, tokens.after(end + 3)), f"tilex::Launch({sizes}).run([&] {{ ", "; })")


def kernel_names(source: Source) -> list[str]:
    return list(_File(source).kernels)


def compile_check(job: Job) -> list[Compiled]:
    return [nvcc.compile_check(job, _File(job.source).entry(job)[1])]


def gpu_program(job: Job) -> Program:
    file = _File(job.source)
    function, name = file.entry(job)
    return nvcc.library(job, name, file.parameters(function), file.is_kernel(function), file.dynamic_bytes(job))


def run(job: Job, header: str = "cuda_threads.h") -> Outcome:
    file = _File(job.source)
    function, _ = file.entry(job)
    settings = {"dynamic_bytes": file.dynamic_bytes(job)}
    if file.is_kernel(function) and min(job.required_grid()) == 0:
        return Outcome(job.buffers, ROUTE)
    built = program.build(file.translate(job), header, job, _ALIGNMENT_CHECKS)
    return Outcome(program.run_checked(built, job, settings), ROUTE)
