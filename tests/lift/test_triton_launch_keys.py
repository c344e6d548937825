"""Each key of the launch file, on a Triton source."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.safety.verdict import Verdict

KEYS = [
    ("strided", "strides"),
    ("bound", "bind"),
    ("sized_by_memory", "contents"),
    ("scattered", "values"),
    ("scattered", "unique"),
    ("segments", "sorted"),
    ("in_place", "same"),
    ("weighted", "absent"),
]


@pytest.fixture(scope="module")
def unit():
    return pipeline.open_unit(Path(__file__).parent / "triton_kernels" / "launch_keys.py", Options())


def verdict(unit, name, **keys):
    changed = replace(unit, launches={name: replace(unit.launch(name), **keys)})
    return pipeline.check_kernel(changed, name, Options()).verdict


@pytest.mark.parametrize(("name", "key"), KEYS)
def test_the_proof_needs_the_key(name, key, unit):
    assert verdict(unit, name) is Verdict.SAFE
    left_out = type(getattr(unit.launch(name), key))()
    assert verdict(unit, name, **{key: left_out}) in (Verdict.UNSAFE, Verdict.UNKNOWN, Verdict.CONDITIONAL)


@pytest.mark.parametrize("key", ["aliases", "same"])
def test_shared_memory_can_make_a_race(key, unit):
    assert verdict(unit, "shifted") is Verdict.SAFE
    assert verdict(unit, "shifted", **{key: [["y", "x"]]}) is Verdict.UNSAFE


@pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")
@pytest.mark.parametrize("name", [*dict(KEYS), "varied_bf16_4", "varied_f32_8"])
def test_triton_runs_the_same_launch(name, unit):
    verified = running.verify_kernel(unit, name, {}, Options(), work=200)
    assert verified.exit_status == 0
    assert verified.verification.comparisons
