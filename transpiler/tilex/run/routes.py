"""Running a file as it stands, by its own language's route."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, cast

from tilex.ir.errors import Loc, TilexError, ToolchainError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import metal
from tilex.run.gpu.programs import Program
from tilex.run.gpu.session import Session
from tilex.run.job import Compiled, Job, Outcome
from tilex.run.resolve import Resolution
from tilex.run.vendors import COMPILERS

#: What `run` takes: a file, a kernel's name, its table and its values.
Request = tuple[Source, str, Launch, Mapping[str, Any]]

_MODULES = {
    "tile": "tilex.run.tile",
    "msl": "tilex.run.threads.msl",
    "cuda": "tilex.run.threads.cuda",
    "mojo": "tilex.run.mojo",
    "tilelang": "tilex.run.tilelang.route",
    "triton": "tilex.run.triton.route",
    "ascendc": "tilex.run.ascend",
    "pto": "tilex.run.pto",
}


def _route(source: Source) -> ModuleType:
    if source.language not in _MODULES:
        remedy = f"tilex runs {', '.join(_MODULES)}"
        raise UnsupportedError(f"there is no route that runs {source.language}", Loc(str(source.path)), remedy)
    return import_module(_MODULES[source.language])


def kernel_names(source: Source) -> list[str]:
    """The names that a host calls the file's kernels by, in the file's order."""
    names: list[str] = _route(source).kernel_names(source)
    return names


def runs_on_gpu(source: Source) -> bool:
    if metal.is_mac():
        return source.language == "msl"
    return source.language in _MODULES and hasattr(_route(source), "gpu_program")


def gpu_program(job: Job) -> Program:
    """The job's kernel, built for the local GPU."""
    if not runs_on_gpu(job.source):
        remedy = "leave out --gpu" + ", or use a Mac" * (job.source.language == "msl")
        raise ToolchainError(f"tilex cannot run {job.source.language} on a GPU", job.loc, remedy)
    program: Program = _route(job.source).gpu_program(job)
    return program


def compile_check(source: Source, kernel_name: str, launch: Launch, values: Mapping[str, Any]) -> list[Compiled]:
    """Build a kernel with its vendor's compiler, if its route can without a GPU. Raises if that rejects it."""
    if source.language in COMPILERS:
        return [COMPILERS[source.language].check(source)]
    check = getattr(_route(source), "compile_check", None) if source.language in _MODULES else None
    return list(check(Resolution(source, kernel_name, launch, values).job)) if check else []


def prepare(requests: Iterable[Request], *, gpu: bool = False, compile_checks: bool = False) -> None:
    """Build ahead of many runs, where a route can share one build among kernels. Faults are left to the runs."""
    jobs: dict[ModuleType, list[Job]] = {}
    for source, name, launch, values in (request for request in requests if shares_builds(request[0])):
        with suppress(TilexError):
            jobs.setdefault(_route(source), []).append(Resolution(source, name, launch, values, gpu).job)
    for route, group in jobs.items():
        with suppress(ToolchainError):
            route.prepare(group, compile_checks)


def shares_builds(source: Source) -> bool:
    return source.language in _MODULES and hasattr(_route(source), "prepare")


def run(source: Source, kernel_name: str, launch: Launch, values: Mapping[str, Any], gpu: bool = False) -> Outcome:
    """Launch one kernel on `values`, which hold what an .npz would and are left unchanged."""
    route = _route(source)
    if source.language == "tile":
        return cast(Outcome, route.run_file(source, kernel_name, values))
    resolution = Resolution(source, kernel_name, launch, values, gpu)
    job = resolution.job
    if gpu and metal.is_mac() and runs_on_gpu(source):
        from tilex.run.metal.device import Launched

        outcome = Launched(job).run()
    else:
        outcome = Session().run(kernel_name, gpu_program(job), job) if gpu else route.run(job)
    return Outcome(resolution.restore(outcome.buffers), outcome.route)


def repeated(source: Source, kernel_name: str, launch: Launch) -> Callable[[Mapping[str, Any]], Outcome]:
    """`run` on a CPU, for many launches of a file that does not change. A route that can then translates it once."""
    route = _route(source)
    if not hasattr(route, "runner"):
        return partial(run, source, kernel_name, launch)
    runners: dict[object, Callable[[Job], Outcome]] = {}

    def launch_once(values: Mapping[str, Any]) -> Outcome:
        resolution = Resolution(source, kernel_name, launch, values)
        job = resolution.job
        scalars = tuple((name, type(value)) for name, value in job.scalars.items())
        arguments = tuple(job.dtypes.items()), tuple(job.buffers), tuple(job.unfilled), scalars
        key = arguments if arguments in runners else (arguments, tuple(job.constants.items()))
        if key not in runners:
            built = route.runner(job)
            runners[key := arguments if getattr(built, "takes_any_constants", False) else key] = built
        outcome = runners[key](job)
        return Outcome(resolution.restore(outcome.buffers), outcome.route)

    return launch_once
