"""The side of the Triton route that stays in tilex's own process, and imports neither Triton nor PyTorch."""

import ast
import importlib.util
from typing import Any

from tilex.ir.errors import InputError, Loc, ToolchainError, read_text
from tilex.ir.languages import Source
from tilex.run import workers
from tilex.run.gpu.programs import Program, Script
from tilex.run.job import Compiled, Job, Outcome
from tilex.run.native import BUILD_SECONDS
from tilex.run.triton.outline import inner_kernels, is_jitted


def kernel_names(source: Source) -> list[str]:
    """The launchers of a file that tilex emitted; in any other, the jit functions that no jit function calls."""
    text = read_text(source.path)
    try:
        tree = ast.parse(text)
    except (SyntaxError, RecursionError, MemoryError) as error:
        loc = Loc(str(source.path), getattr(error, "lineno", 0) or 0)
        raise InputError(
            f"the file is not valid Python: {getattr(error, 'msg', 'it nests too deeply')}", loc
        ) from error
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    jitted = [f for f in functions if is_jitted(f)]
    inner = {node.id for f in jitted for part in f.body for node in ast.walk(part) if isinstance(node, ast.Name)}
    kernels = [f.name for f in jitted if f.name not in inner]
    launchers = [f.name for f in functions if f not in jitted and _launches(f, kernels)]
    return launchers if launchers and "converted by tilex" in text else [*kernels, *inner_kernels(tree)]


def _launches(function: ast.FunctionDef, kernels: list[str]) -> bool:
    return any(isinstance(node, ast.Subscript) and ast.unparse(node.value) in kernels for node in ast.walk(function))


def _require_toolchain(job: Job) -> None:
    read_text(job.source.path)
    if missing := [package for package in ("triton", "torch") if importlib.util.find_spec(package) is None]:
        raise ToolchainError(f"running Triton needs {' and '.join(missing)}", job.loc, "pip install 'tilex[triton]'")


def _ask(mode: str, job: Job, extra_seconds: float = 0) -> Any:
    _require_toolchain(job)
    environment = (("TILEX_TRITON_MODE", mode), ("TRITON_INTERPRET", str(int(mode == "interpret"))))
    return workers.ask(workers.Service("Triton", "tilex.run.triton.worker", environment), job, job, extra_seconds)


def run(job: Job) -> Outcome:
    outcome: Outcome = _ask("interpret", job)
    return outcome


def gpu_program(job: Job) -> Program:
    _require_toolchain(job)
    return Script("Triton on {}", "tilex.run.triton.worker")


def compile_check(job: Job) -> list[Compiled]:
    return [_ask("compile", job, BUILD_SECONDS)]
