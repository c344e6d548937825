"""A long run of random programs: `random_programs.py FIRST COUNT [TARGET...]`. Each goes to one target, by turns."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from random_runs import differences

if __name__ == "__main__":
    sys.setrecursionlimit(10_000)
    first, count, targets, tally = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:], Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            try:
                found = differences(seed, Path(folder), targets[seed // 2 % len(targets) :][:1] if targets else ())
            except Exception as error:
                found = [repr(error)[:300]]
            tally["not proved" if found is None else "differ" if found else "agree"] += 1
            if found or seed % 50 == 49:
                print(seed, *dict.fromkeys(found or ()), dict(tally), sep="; ", flush=True)
    print(dict(tally))
    sys.exit(bool(tally["differ"]))
