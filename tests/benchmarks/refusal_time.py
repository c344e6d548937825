"""The time and memory that `tilex lift` takes to refuse each malformed file. Arguments pick cases by a word."""

import runpy
import sys
import tempfile
from pathlib import Path

from processes import Cost, tilex

MALFORMED = runpy.run_path(str(Path(__file__).parents[1] / "malformed.py"))
MAX_SECONDS, MAX_MEGABYTES = 10, 1000


def is_refusal(cost: Cost) -> bool:
    is_cheap = cost.processor_seconds <= MAX_SECONDS and cost.megabytes <= MAX_MEGABYTES
    return is_cheap and cost.status in (2, 3) and "Traceback" not in cost.output


def main() -> int:
    costs = {}
    for name, (files, _, _) in MALFORMED["cases"]().items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                cost = costs[name] = tilex("lift", MALFORMED["write"](files, folder))
            cause = cost.output.partition("error: ")[2].partition("\n")[0]
            print(f"{name:<28} status {cost.status}, {cost}: {cause[:90]}", flush=True)
    print("slowest:", *max(costs.items(), key=lambda item: item[1].processor_seconds))
    print("largest:", *max(costs.items(), key=lambda item: item[1].megabytes))
    return int(not all(map(is_refusal, costs.values())))


if __name__ == "__main__":
    sys.exit(main())
