"""Lift what `make corpus` wrote in the four source languages: `round_trip.py [GLOB...]`, as in `mojo/vec_*`.

Each output must be safe, and its IR, as written and as raised, must agree with the NumPy reference.
"""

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


def fault(path: Path) -> str:
    unit = pipeline.open_unit(path, Options())
    lifted = pipeline.lift_kernel(unit, path.stem, Options())
    if lifted.verdict is not Verdict.SAFE or lifted.checked is None:
        return f"{lifted.verdict}: {lifted.error or [finding.message for finding in lifted.findings][:1]}"
    written, reference = lifted.checked.kernel, VERIFY["numpy_route"](VERIFY["REFERENCES"][path.stem])
    for case in choose_cases(written, 4000):
        values = case_values(Inputs(written), case)
        expected = Expectation(Tolerance(written), values, reference(values).buffers)
        for form in (written, lifted.kernel):
            if problem := expected.check(tile.run_kernel(form, unit.source, values).buffers).problem:
                return problem
    return ""


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)
    globs = sys.argv[1:] or ["msl/*", "mojo/*", "triton/*", "ascendc/*"]
    paths = [file.with_suffix("") for glob in globs for file in sorted(ROOT.glob(f"build/corpus/*/{glob}.*.toml"))]
    failures = 0
    for path in paths:
        start, problem = time.process_time(), fault(path)
        failures += bool(problem)
        print(
            f"{path.relative_to(ROOT)}: {problem or 'safe, and agrees'}, {time.process_time() - start:.1f} s",
            flush=True,
        )
    print(f"{len(paths) - failures} of {len(paths)} outputs lift again")
    sys.exit(bool(failures) or not paths)
