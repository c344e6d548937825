"""A verdict depends on the kernel alone: not on hashing, on what was checked before, or on a clock."""

import os
import subprocess
import sys
from pathlib import Path

from safety.checking import CASES, checked
from tilex.ir import work
from tilex.safety import check
from tilex.safety.verdict import Verdict

#: Prints the findings of the cases named, with their witnesses, and the work that each took.
PROGRAM = """
import sys
from pathlib import Path
from safety.checking import checked
from tilex.ir import work

spend = work.spend
work.spend = lambda amount: (spent.append(amount), spend(amount))
for path in map(Path, sys.argv[1:]):
    name, spent = path.stem.rsplit("_", 1)[0], []
    report = checked(path, name, path.with_name(name + ".toml"))
    print(path.name, report.verdict, report.findings, report.kernel.caps, sum(spent))
"""


def findings(paths, hash_seed):
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", PROGRAM, *map(str, paths)]
    return sorted(subprocess.run(command, env=environment, capture_output=True, check=True).stdout.splitlines())


def test_witnesses_and_work_repeat_under_other_hashes_and_in_another_order():
    paths = sorted(CASES.glob("*/*_bad.*"))
    first = findings(paths, 1)
    assert len(first) == len(paths) >= 23
    assert findings(paths[::-1], 2) == first


def test_a_check_that_runs_out_of_work_is_unknown_and_is_never_emitted(monkeypatch):
    monkeypatch.setattr(check, "MAX_WORK", 5000)
    report = checked(CASES / "msl" / "mean_center_good.metal", "mean_center", CASES / "msl" / "mean_center.toml")
    assert report.verdict is Verdict.UNKNOWN
    assert "limit of 5,000 steps" in report.findings[0].message
    assert report.checked(allow_unproved=True) is None


def test_an_inner_allowance_ends_only_its_own_block():
    with work.allowance(10) as outer:
        with work.allowance(3) as inner:
            work.spend(20)
            raise AssertionError("the block went on")
        work.spend(4)
    assert inner.ran_out
    assert outer.left == 6
