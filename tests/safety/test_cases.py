"""Faulty kernels and their fixes, many after public bug reports."""

import json
import os
import subprocess
import sys
import tomllib

import pytest

from safety.checking import CASES, checked, errors
from tilex.safety.verdict import Verdict

EXPECTED = {
    f"{path.parent.name}/{name}": table
    for path in sorted(CASES.glob("*/expected.toml"))
    for name, table in tomllib.loads(path.read_text()).items()
}


def source(case, form):
    [path] = CASES.glob(f"{case}_{form}.*")
    return path


def report_of(case, form):
    return checked(source(case, form), case.split("/")[1], CASES / f"{case}.toml")


def test_every_pair_has_its_expectation():
    assert len(EXPECTED) == len(list(CASES.glob("*/*_bad.*"))) == 23


@pytest.mark.parametrize("case", EXPECTED)
def test_the_fault_is_found_where_it_is(case):
    report, expected = report_of(case, "bad"), EXPECTED[case]
    assert report.verdict is Verdict.UNSAFE
    assert any(item.kind in expected["kinds"] and item.loc.line in expected["lines"] for item in errors(report))
    assert all(item.witness for item in errors(report))


@pytest.mark.parametrize("case", EXPECTED)
def test_the_fix_is_safe(case):
    assert report_of(case, "good").verdict is Verdict.SAFE


def test_findings_and_witnesses_repeat_whatever_the_hash_seed_and_the_order(tmp_path):
    files = []
    for case in EXPECTED:
        files.append(copy := tmp_path / source(case, "bad").name)
        copy.write_text(source(case, "bad").read_text())
        copy.with_name(f"{copy.name}.toml").write_text((CASES / f"{case}.toml").read_text())
    answers = []
    for seed, order in (("1", files), ("2", files[::-1])):
        command = [sys.executable, "-m", "tilex", "check", "--json", *order]
        done = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True)
        answers.append({kernel["name"]: kernel for kernel in json.loads(done.stdout)["kernels"]})
    assert len(answers[0]) == len(EXPECTED)
    assert answers[0] == answers[1]
