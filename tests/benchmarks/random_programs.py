"""A long run of random programs: `random_programs.py LOG [COUNT [PROCESSES]]`.

It takes seeds in order until COUNT programs have been proved safe and run, with a line in LOG for each. Started
again, it goes on from the log, and first repeats the seeds that differed. With a COUNT of 0 it only reports.
"""

import gc
import json
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import asdict
from itertools import count, islice
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from random_runs import FAMILIES, QUICK_TARGETS, TOPICS, Trial, trial

#: Their compilers take seconds, so each gets one program in so many. Primes, so that they meet every family.
_SLOW_TARGETS = {"mojo": 401, "tilelang": 101}


def targets_of(seed):
    turn = seed % len(QUICK_TARGETS)
    slow = [target for target, period in _SLOW_TARGETS.items() if seed % period == 0]
    return (*slow, *QUICK_TARGETS[turn:], *QUICK_TARGETS[:turn])


def record(seed):
    start = time.process_time() + sum(os.times()[2:4])
    sys.setrecursionlimit(10_000)
    gc.disable()
    try:
        with tempfile.TemporaryDirectory() as folder:
            found = trial(seed, Path(folder), targets_of(seed))
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        found = Trial(seed, FAMILIES[seed % len(FAMILIES)], differences=[f"{where.name}: {error!r:.300}"])
    # Collect one program's garbage, and never look again at what outlives it.
    gc.collect()
    gc.freeze()
    return {**asdict(found), "seconds": round(time.process_time() + sum(os.times()[2:4]) - start, 2)}


def report(records):
    ran = [item for item in records if not item["skipped"]]
    differing = [item for item in records if item["differences"]]
    for item in differing:
        print(item["seed"], item["family"], *item["differences"][:3], sep="; ")
    print(f"{len(ran)} programs ran, as {sum(item['forms'] for item in ran)} forms of IR; {len(differing)} differ")
    print(f"{len(records) - len(ran)} more were not proved safe or not emitted")
    print("refusals:", dict(Counter(text.split(":")[0] for item in ran for text in item["refused"])))
    for family in dict.fromkeys(FAMILIES):
        own = [item for item in ran if item["family"] == family]
        topics = Counter(topic for item in own for topic in item["topics"])
        print(f"{family}: {len(own)}, {sum(item['seconds'] for item in own):.0f} s")
        print("  by target:", dict(sorted(Counter(item["target"] for item in own).items())))
        print("  by topic:", {topic: topics[topic] for topic in TOPICS})
    return bool(differing)


def main(log, wanted=5000, processes=1):
    records = {item["seed"]: item for item in map(json.loads, log.read_text().splitlines() if log.exists() else ())}
    seeds = [seed for seed, item in records.items() if item["differences"] and wanted]
    with Pool(processes) as pool, log.open("a", buffering=1) as stream:
        while True:
            lacking = max(wanted - sum(not item["skipped"] for item in records.values()), 0)
            seeds += islice((seed for seed in count() if seed not in records), lacking)
            if not seeds:
                return report(list(records.values()))
            for item in pool.imap_unordered(record, seeds):
                records[item["seed"]] = item
                print(json.dumps(item), file=stream)
            seeds = []


if __name__ == "__main__":
    os.environ.setdefault("TILEX_CXXFLAGS", "-O0")
    sys.exit(main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
