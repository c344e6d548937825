"""Lift what `make corpus` wrote in the four source languages. Each must be safe, and agree with the NumPy reference.

An output that passes is logged by its contents, and is not lifted again until they change.
"""

import argparse
import gc
import hashlib
import runpy
import sys
import time
from pathlib import Path

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.run import tile
from tilex.run.cases import case_values, choose_cases
from tilex.run.compare import Expectation, Tolerance
from tilex.run.inputs import Inputs
from tilex.safety.verdict import Verdict

ROOT = Path(__file__).parents[2]
VERIFY = runpy.run_path(str(ROOT / "corpus" / "verify.py"))


def fault(path: Path, raised: bool) -> str:
    unit = pipeline.open_unit(path, Options())
    lifted = (pipeline.lift_kernel if raised else pipeline.check_kernel)(unit, path.stem, Options())
    if lifted.verdict is not Verdict.SAFE or lifted.checked is None:
        return f"{lifted.verdict}: {lifted.error or [finding.message for finding in lifted.findings][:1]}"
    written, reference = lifted.checked.kernel, VERIFY["numpy_route"](VERIFY["REFERENCES"][path.stem])
    for case in choose_cases(written, 4000):
        values = case_values(Inputs(written), case)
        expected = Expectation(Tolerance(written), values, reference(values).buffers)
        for form in (written, lifted.kernel) if raised else (written,):
            if problem := expected.check(tile.run_kernel(form, unit.source, values).buffers).problem:
                return problem
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["msl/*", "mojo/*", "triton/*", "ascendc/*"], help="TARGET/NAME")
    parser.add_argument("--raised", action="store_true", help="also raise each, and run that form")
    parser.add_argument("--corpus", type=Path, default=ROOT / "build" / "corpus")
    parser.add_argument("--log", type=Path, default=ROOT / "build" / "round_trip.log")
    arguments = parser.parse_args()
    launches = [file for glob in arguments.globs for file in sorted(arguments.corpus.glob(f"*/{glob}.*.toml"))]
    failures = 0
    with arguments.log.open("a+", buffering=1) as log:
        log.seek(0)
        passed = set(log.read().split())
        for launch in launches:
            path, start = launch.with_suffix(""), time.process_time()
            key = hashlib.sha256(path.read_bytes() + launch.read_bytes() + bytes([arguments.raised])).hexdigest()
            if key in passed:
                continue
            if problem := fault(path, arguments.raised):
                failures += 1
            else:
                print(key, file=log)
            seconds = time.process_time() - start
            print(f"{path.relative_to(arguments.corpus)}: {problem or 'safe, and agrees'}, {seconds:.1f} s", flush=True)
    print(f"{len(launches) - failures} of {len(launches)} outputs lift again")
    return int(bool(failures) or not launches)


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)
    gc.set_threshold(200_000)
    sys.exit(main())
