"""Checks the values of --host torch for MSL, of --host mlx and of --keep-abi, on the MSL emulation.

    python tests/benchmarks/host_values.py [--only mps|mlx|abi] [-k GLOB] [--launch FILE] [FILE...]

Each wrapper is compared with the lifted kernel in the interpreter, at the two largest sizes that verify would use.
--keep-abi is verified against the Metal source. The files are corpus/msl's by default.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import tilex
from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir.devices import DEVICES
from tilex.ir.types import BF16
from tilex.lower.interface import flat_name
from tilex.lower.targets import assemble
from tilex.run import tile
from tilex.run.cases import choose_cases
from tilex.run.compare import Tolerance
from tilex.run.inputs import Inputs
from tilex.run.job import find_name
from tilex.run.verify import expectation

sys.path.insert(0, str(Path(__file__).parents[1]))
from host_support import emulated_mlx, from_mlx, module_of, mps_module, to_mlx

CORPUS = Path(__file__).parents[2] / "corpus" / "msl"


def through_mps(emitted, arguments):
    import torch

    def tensor(array):
        is_bf16 = array.dtype == ml_dtypes.bfloat16
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.from_numpy(array)

    passed = {key: tensor(value) if isinstance(value, np.ndarray) else value for key, value in arguments.items()}
    getattr(mps_module(assemble([emitted])), f"{emitted.name}_op")(**passed)
    return arguments


def through_mlx(emitted, arguments):
    passed = {key: to_mlx(value) if isinstance(value, np.ndarray) else value for key, value in arguments.items()}
    with emulated_mlx():
        results = getattr(module_of(assemble([emitted])), emitted.name)(**passed)
    written = [item.name for item in emitted.call.parameters if item.written]
    return arguments | dict(zip(written, map(from_mlx, results if len(written) > 1 else [results]), strict=True))


def wrapped(unit, lifted, host, through):
    lowered = pipeline.lower_kernel(lifted, "msl", DEVICES["apple7"], Options(host=host))
    if not lowered.emitted:
        return f"refused: {lowered.findings[-1].message}"
    kernel, names = lifted.checked.kernel, [item.name for item in lowered.emitted.call.parameters]
    inputs, reference = Inputs(kernel), partial(tile.run_kernel, kernel, unit.source)
    for case in [case for case in choose_cases(kernel, 4000) if not case.aliased][-2:]:
        expected = expectation(inputs, Tolerance(kernel), reference, case, 0)[1]
        own = {key: name for key in expected.before if (name := find_name(flat_name(key), names))}
        arguments = {}
        for key, name in own.items():
            value, buffer = np.array(expected.before[key]), kernel.buffers.get(key)
            arguments[name] = (
                value.view(ml_dtypes.bfloat16 if buffer.dtype is BF16 else value.dtype) if buffer else value.item()
            )
        after = through(lowered.emitted, arguments)
        buffers = {
            key: after[name].view(expected.before[key].dtype) for key, name in own.items() if key in kernel.buffers
        }
        if problem := expected.check(buffers).problem:
            return f"DIFFERS: {problem}"
    return "agrees"


def kept(path, name, launch):
    failure = next(
        filter(None, (a.failure() for a in tilex.verify(path, kernels=name, launch=launch, keep_abi=True))), None
    )
    return (
        "agrees" if failure is None else f"{'DIFFERS' if isinstance(failure, tilex.RunError) else 'refused'}: {failure}"
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="*", type=Path, default=sorted(CORPUS.glob("*.metal")))
    parser.add_argument("--only", action="append", choices=["mps", "mlx", "abi"])
    parser.add_argument("-k", action="append", default=[])
    parser.add_argument("--launch", type=Path)
    given, differs = parser.parse_args(), False
    options = Options(kernels=tuple(given.k), launch=given.launch)
    for path in given.files:
        unit = pipeline.open_unit(path, options)
        for name in unit.names:
            lifted = pipeline.lift_kernel(unit, name, options)
            ways = {
                "mps": partial(wrapped, unit, lifted, "torch", through_mps),
                "mlx": partial(wrapped, unit, lifted, "mlx", through_mlx),
                "abi": partial(kept, path, name, given.launch),
            }
            for way in given.only or ways:
                outcome = ways[way]()
                differs |= outcome.startswith("DIFFERS")
                print(f"{name:<28} {way}  {outcome}", flush=True)
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
