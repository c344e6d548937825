"""The side of the TileLang route that stays in tilex's own process, and imports neither TileLang nor PyTorch."""

import ast
import importlib.util
from typing import Any

from tilex.ir.errors import InputError, Loc, ToolchainError, read_text
from tilex.ir.languages import Source
from tilex.run import workers
from tilex.run.gpu.programs import Program, Script
from tilex.run.job import Compiled, Job, Outcome

_WORKER = "tilex.run.tilelang.worker"
#: What compiling one kernel may take, beyond the limit on running it.
_COMPILE_SECONDS = 600


def kernel_names(source: Source) -> list[str]:
    """The plain functions that call a function decorated with `tilelang.jit`."""
    try:
        tree = ast.parse(read_text(source.path))
    except (SyntaxError, RecursionError, MemoryError) as error:
        loc = Loc(str(source.path), getattr(error, "lineno", 0) or 0)
        raise InputError(
            f"the file is not valid Python: {getattr(error, 'msg', 'it nests too deeply')}", loc
        ) from error
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    jitted = {f.name for f in functions if any("jit" in ast.unparse(decorator) for decorator in f.decorator_list)}
    return [
        function.name
        for function in functions
        if function.name not in jitted
        and any(isinstance(node, ast.Name) and node.id in jitted for node in ast.walk(function))
    ]


def _require_toolchain(job: Job) -> None:
    read_text(job.source.path)
    if missing := [package for package in ("tilelang", "torch") if importlib.util.find_spec(package) is None]:
        raise ToolchainError(f"TileLang needs {' and '.join(missing)}", job.loc, "pip install 'tilex[tilelang]'")


def _ask(action: str, job: Job) -> Any:
    _require_toolchain(job)
    return workers.ask(workers.Service("TileLang", _WORKER), (action, job), job, _COMPILE_SECONDS)


def gpu_program(job: Job) -> Program:
    _require_toolchain(job)
    return Script("TileLang on {}", _WORKER)


def run(job: Job) -> Outcome:
    outcome: Outcome = _ask("run", job)
    return outcome


def compile_check(job: Job) -> list[Compiled]:
    return [_ask("compile", job)]
