"""Random programs agree as source, after every pass and as outputs. tests/benchmarks/random_programs.py runs long."""

import pytest

from random_runs import TOPICS, trial
from tilex.ir import build, walk
from tilex.lift.cpp import operators
from tilex.lower.threads import machine
from tilex.rewrite import raising

TARGETS = ["cuda", "ascendc", "msl", "pto"]


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setenv("TILEX_CXXFLAGS", "-O0")


def test_every_form_agrees_on_every_topic(tmp_path):
    trials = [trial(seed, tmp_path, [TARGETS[seed // 3 % len(TARGETS)]]) for seed in range(44, 60)]
    assert [found for found in trials if found.skipped or found.differences] == []
    assert {topic for found in trials for topic in found.topics} == set(TOPICS)


def first_to_differ(folder, seeds, target):
    found = next(filter(None, (trial(seed, folder, [target]).differences for seed in seeds)), ["nothing"])
    return found[0].split(":")[0]


def test_a_fault_planted_in_a_lifter_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(operators.ARITHMETIC, "%", "mod")
    assert first_to_differ(tmp_path, [58, 65, 68], "pto") == "source"


def test_a_fault_planted_in_a_pass_is_caught(tmp_path, monkeypatch):
    def rounding_down(node):
        return build.floordiv(*node.operands) if getattr(node, "op", "") == "div" and node.dtype.is_int else node

    faulty = walk.Rewriter(rounding_down)
    monkeypatch.setattr(raising, "with_extrema", lambda body: walk.map_expressions(body, faulty))
    assert first_to_differ(tmp_path, [58, 65, 68], "pto").startswith("before nested")


def test_a_fault_planted_in_an_emitter_is_caught(tmp_path, monkeypatch):
    usual = machine._divide
    monkeypatch.setattr(machine, "_divide", lambda op, a, b, _, by_positive: usual(op, a, b, True, by_positive))
    assert first_to_differ(tmp_path, [71, 21, 16, 38], "msl") == "msl"


@pytest.mark.parametrize(
    ("seed", "target"),
    [
        pytest.param(1387, "msl", id="a cap over an xor"),
        pytest.param(1624, "ascendc", id="a copy of one row or none"),
        pytest.param(2121, "tilelang", id="a clamped read beside a cast"),
        pytest.param(3434, "tilelang", id="narrow integers packed in a vector"),
    ],
)
def test_a_program_that_once_differed(tmp_path, seed, target):
    found = trial(seed, tmp_path, [target])
    assert (found.target, found.differences) == (target, [])
