"""Run the CUDA outputs of `make corpus` under compute-sanitizer, and show that each of its tools finds a planted fault.

Each output runs at the sizes that `tilex verify` would choose, ragged ones among them, and at its example's.
"""

import argparse
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import launch_path, read_launches
from tilex.run import native, routes
from tilex.run.cases import case_values, choose_cases
from tilex.run.gpu import driver
from tilex.run.inputs import Inputs
from tilex.run.resolve import Resolution

ROOT = Path(__file__).parents[2]
SOURCES = ("msl", "mojo", "triton", "ascendc")
#: For each tool, an output of the MSL corpus, a pattern in it, and what to put there.
PLANTS = {
    "memcheck": ("vec_add", r"(?s)(extern \"C\" cudaError_t launch_.*?\{\n)", r"\1    n += 1;\n"),
    "racecheck": ("rms_norm", r"__syncthreads\(\);", ""),
    "synccheck": ("rms_norm", r"__syncthreads\(\);", "__syncthreads(); if (threadIdx.x <= 16) __syncwarp(0xffff);"),
}


def saved_launches(language: str, name: str, output: Path, folder: Path, plant: str = "") -> tuple[Path, int]:
    """A file of built programs with their inputs, and how many it holds."""
    unit = pipeline.open_unit(ROOT / "corpus" / language / (name + LANGUAGES[language].endings[0]), Options())
    kernel, launch = pipeline.check_kernel(unit, name, Options()).kernel, read_launches(launch_path(output))[name]
    if plant:
        text, count = re.subn(*PLANTS[plant][1:], output.read_text())
        if not count:
            raise SystemExit(f"{output} has no place for the fault that {plant} is to find")
        output = native.kept_file(output.name, text)
    cases = [case for case in choose_cases(kernel, 4000, gpu=True) if case.inputs == "random"]
    values = [case_values(Inputs(kernel), case) for case in cases]
    jobs = [Resolution(Source(output, "cuda"), name, launch, each, gpu=True).job for each in values]
    path = folder / f"{language}-{name}-{plant}"
    path.write_bytes(pickle.dumps([(routes.gpu_program(job), job) for job in jobs]))
    return path, len(jobs)


def launch_all(paths: list[Path]) -> None:
    """Each buffer is an allocation of exactly its size, so that a step past its end shows."""
    driver.start()
    for program, job in (item for path in paths for item in pickle.loads(path.read_bytes())):
        memory = {name: driver.Memory.allocate(array.nbytes) for name, array in job.buffers.items()}
        for name, block in memory.items():
            block.write(job.buffers[name])
        program.bind(job, memory)()
        driver.synchronize()
        for block in memory.values():
            block.free()


def sanitized(tool: str, paths: list[Path]) -> tuple[int, bool, str]:
    """The number of errors, whether every launch was made, and the tool's report."""
    command = ["compute-sanitizer", "--tool", tool, "--print-limit", "5", sys.executable, __file__, "--launch", *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    found = re.search(r"(?:ERROR SUMMARY:|RACECHECK SUMMARY: \d+ hazards? displayed \()\s*(\d+) error", done.stdout)
    if found is None or "Device not supported" in done.stdout:
        raise SystemExit(f"compute-sanitizer did not run:\n{done.stdout}{done.stderr}")
    return int(found[1]), done.returncode == 0, done.stdout + done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outputs", type=Path, default=ROOT / "build" / "corpus", help="what make corpus wrote")
    parser.add_argument("--launch", type=Path, nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch:
        launch_all(arguments.launch)
        return 0
    files = {language: sorted((arguments.outputs / language / "cuda").glob("*.cu")) for language in SOURCES}
    if not shutil.which("compute-sanitizer") or not all(files.values()):
        raise SystemExit("this needs compute-sanitizer on the path, and the outputs of make corpus")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        save = lambda language, path, *plant: pool.submit(  # noqa: E731
            saved_launches, language, path.stem, path, Path(folder), *plant
        )
        sound = {language: [save(language, path) for path in paths] for language, paths in files.items()}
        faulty = {tool: save("msl", files["msl"][0].with_stem(name), tool) for tool, (name, *_) in PLANTS.items()}
        runs = {(tool, key): [item.result() for item in items] for tool in PLANTS for key, items in sound.items()}
        runs |= {(tool, "planted"): [item.result()] for tool, item in faulty.items()}
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            reports = list(threads.map(lambda key: sanitized(key[0], [path for path, _ in runs[key]]), runs))
    failures = 0
    for ((tool, key), saved), (errors, is_complete, report) in zip(runs.items(), reports, strict=True):
        print(f"{tool:10}{key:8}{len(saved):3} kernels,{sum(count for _, count in saved):4} launches: {errors} errors")
        if key == "planted":
            print("   ", "".join(report.splitlines()[1:2]).lstrip("= ")[:110])
        if not errors if key == "planted" else errors or not is_complete:
            failures += 1
            print("FAILED", report[:3000])
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
