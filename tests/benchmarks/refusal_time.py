"""The time and memory that `tilex lift` takes to refuse each malformed file. Arguments pick cases by a word."""

import runpy
import sys
import tempfile
from pathlib import Path

from processes import tilex

MALFORMED = runpy.run_path(str(Path(__file__).parents[1] / "malformed.py"))


def main() -> int:
    costs = {}
    for name, (files, _, _) in MALFORMED["cases"]().items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                cost = costs[name] = tilex("lift", MALFORMED["write"](files, folder))
            print(
                f"{name:<28} status {cost.status}, {cost}: {cost.output.partition('error: ')[2].partition(chr(10))[0][:90]}",
                flush=True,
            )
    print("slowest:", *max(costs.items(), key=lambda item: item[1].processor_seconds))
    print("largest:", *max(costs.items(), key=lambda item: item[1].megabytes))
    return int(any(cost.status not in (2, 3) or "Traceback" in cost.output for cost in costs.values()))


if __name__ == "__main__":
    sys.exit(main())
