"""The engine's kernels: one source language's, converted to one target, on that target's CPU route or on a GPU."""

import runpy
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import torch
from engine import KERNELS

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES
from tilex.run import routes
from tilex.run.gpu.resident import Resident
from tilex.run.verify import Output

CORPUS = Path(__file__).parent.parent
SOURCES = ("msl", "mojo", "triton", "ascendc", "tile")
Arguments = torch.Tensor | float


def converted(language: str, target: str, name: str) -> Output:
    unit = pipeline.open_unit(CORPUS / language / (name + LANGUAGES[language].endings[0]), Options())
    lifted = pipeline.lift_kernel(unit, name, Options())
    lowered = pipeline.lower_kernel(lifted, target, LANGUAGES[target].device, Options())
    if lowered.emitted is None:
        raise ValueError(f"{unit.source.path} does not convert; tilex lower --target {target} says why")
    return running.saved_output(lowered)


class Conversions:
    """An engine's `Launcher`."""

    def __init__(self, language: str, target: str, gpu: bool = False) -> None:
        #: In words, what the kernels have run on.
        self.routes: set[str] = set()
        self.launches = 0
        bind = self._on_cpu if not gpu else self._in_python if target in ("triton", "tilelang") else self._on_gpu
        self._kernels = {name: bind(name, converted(language, target, name)) for name in KERNELS}

    def __call__(self, kernel: str, /, **arguments: Arguments) -> None:
        self.launches += 1
        self._kernels[kernel](**arguments)

    def _on_cpu(self, name: str, output: Output) -> Callable[..., None]:
        run = routes.repeated(output.source, name, output.launch)

        def launch(**arguments: Arguments) -> None:
            arrays = {key: value.numpy() for key, value in arguments.items() if torch.is_tensor(value)}
            outcome = run(arguments | arrays)
            self.routes.add(outcome.route)
            for key, array in arrays.items():
                array[...] = outcome.buffers[key]

        return launch

    def _in_python(self, name: str, output: Output) -> Callable[..., None]:
        """These outputs take PyTorch's tensors as they are, and use its stream, so a CUDA graph can record them."""
        self.routes.add(f"{output.label} on {torch.cuda.get_device_name()}")
        return runpy.run_path(str(output.source.path))[name]

    def _on_gpu(self, name: str, output: Output) -> Callable[..., None]:
        self.routes.add(f"{output.label} on {torch.cuda.get_device_name()}")
        kernel = partial(Resident, output.source, name, output.launch)
        at_sizes = lru_cache(lambda buffers, **sizes: kernel(sizes, buffers))

        def launch(**arguments: Arguments) -> None:
            tensors = {key: value for key, value in arguments.items() if torch.is_tensor(value)}
            sizes = {key: value for key, value in arguments.items() if key not in tensors}
            at_sizes(tuple(tensors), **sizes).bind(tensors)()

        return launch
