"""Checks and runs seeded mutants of the corpus, and reports how far the verdicts can be trusted.

Each result is appended to the log as it comes, and a second run takes up where the first stopped.
"""

import argparse
import json
import os
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from safety import source_mutants

#: Mutants of each language in one round. Mojo's are few, since they are slow to build.
ROUND = {"triton": 16, "msl": 16, "ascendc": 16, "mojo": 4}
MOJO_BATCH = 16


def planned(count, seed):
    rounds = -(-count // sum(ROUND.values()))
    samples = {language: source_mutants.sample(language, share * rounds, seed) for language, share in ROUND.items()}
    return [m for k in range(rounds) for name, n in ROUND.items() for m in samples[name][k * n : (k + 1) * n]]


def report(records):
    """Print the figures, and tell whether each meets its bar."""
    built = [record for record in records if record["caught"] != "rejected"]
    caught = [record for record in built if record["caught"]]
    verdicts = Counter(record["verdict"] for record in caught)
    replays = Counter(outcome for record in built for outcome in record["replays"])
    print(f"{len(built)} mutants ({len(records) - len(built)} more did not build); the routes catch {len(caught)}")
    print(f"  {sum(record['only at the witness'] for record in caught)} of those only at the sizes of the witness")
    for key in ("kind", "language"):
        for value, count in sorted(Counter(record[key] for record in built).items()):
            own = [record["verdict"] for record in caught if record[key] == value]
            print(f"  {value:22}{count:5} made{len(own):5} caught{own.count('unsafe'):5} of those unsafe")
    print("verdicts of the caught:", dict(verdicts))
    print("verdicts of the others:", dict(Counter(record["verdict"] for record in built if not record["caught"])))
    print(f"witnesses: {replays[True]} replay, {replays[False]} do not, {replays[None]} are too large to run")
    for record in built:
        if (record["caught"] and record["verdict"] != "unsafe") or False in record["replays"]:
            print(f"  {record['title']}: {record['verdict']}, route: {record['caught']}, replays: {record['replays']}")
    return (
        2 * len(caught) >= len(built)
        and {record["kind"] for record in caught} == set(source_mutants.KINDS)
        and not (verdicts["safe"] or verdicts["conditional"] or replays[False])
        and verdicts["unsafe"] >= 0.95 * len(caught)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1100, help="0 only reports on the log")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, default=Path("build/mutants.jsonl"))
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="one of N runs on a log")
    arguments = parser.parse_args()
    os.environ.setdefault("TILEX_TIMEOUT", "60")
    arguments.log.parent.mkdir(parents=True, exist_ok=True)
    with arguments.log.open("a+", buffering=1) as log:
        log.seek(0)
        records = [json.loads(line) for line in log]
        done = {record["title"] for record in records}
        (part, parts), mutants = arguments.shard, planned(arguments.count, arguments.seed)
        own = mutants[part * len(mutants) // parts : (part + 1) * len(mutants) // parts]
        waiting = [mutant for mutant in own if mutant.title not in done]
        mojo = [mutant for mutant in waiting if mutant.language == "mojo"]
        for mutant in waiting:
            if mutant in mojo[::MOJO_BATCH]:
                source_mutants.prepare(mojo[mojo.index(mutant) :][:MOJO_BATCH])
            records.append(source_mutants.trial(mutant))
            print(json.dumps(records[-1]), file=log)
    return 0 if report(records) else 1


if __name__ == "__main__":
    sys.exit(main())
