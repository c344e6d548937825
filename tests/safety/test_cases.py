"""Faulty kernels and their fixes, many after public bug reports."""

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
