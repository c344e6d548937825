"""Kernels over views with byte strides, as libraries write them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from safety.checking import edited
from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.parser import parse_kernels
from tilex.run.admitted import Admitted
from tilex.run.inputs import Inputs
from tilex.run.verify import Settings, Trial
from tilex.safety.verdict import Verdict

VIEWS = Path(__file__).parent / "strided_kernels" / "views.metal"
UNIT, REPAIR, QUICK = pipeline.open_unit(VIEWS, Options()), Options(repair=True), Settings(work=300)
PLANES = """@kernel(grid=1, requires=[plane % 4 == 0, line % 4 == 0, line >= 4 * n, plane >= line * rows],
        strides={x: [plane // 4, line // 4, 1]})
def k(x: Out[f32[planes, rows, n]], plane: i64, line: i64):
    x[0, 0, 0] = 1.0
"""


@pytest.fixture(scope="module")
def repaired():
    return pipeline.check_kernel(UNIT, "row_pairs", REPAIR)


@pytest.mark.parametrize("name", ["joined", "running_sums"])
def test_a_chosen_pointer_and_a_step_that_is_a_size_are_proved(name):
    result = pipeline.check_kernel(UNIT, name, Options())
    assert result.verdict is Verdict.SAFE
    assert Trial(running.subject_of(UNIT, result, ()), QUICK).run().passed


def test_every_field_of_a_missing_row_is_masked(repaired):
    assert pipeline.check_kernel(UNIT, "row_pairs", Options()).verdict is Verdict.UNSAFE
    assert repaired.verdict is Verdict.SAFE
    assert {(repair.buffer, repair.loc.line) for repair in repaired.repairs} == {("table", 15), ("table", 16)}


def test_a_repaired_kernel_is_compared_with_its_source(repaired, tmp_path):
    subject = replace(running.subject_of(UNIT, repaired, ()), may_stand_in=False)
    verification = Trial(subject, QUICK).run()
    assert verification.passed
    assert verification.reference.endswith("with room after table")
    assert any(run.sizes["at.rows"] % 2 for run in verification.comparisons)
    other = replace(subject.source, path=edited(VIEWS, tmp_path, "weights[5]", "weights[4]"))
    assert not Trial(replace(subject, source=other), QUICK).run().passed


def test_every_record_of_a_padded_table_gets_an_ordinary_scale(repaired):
    table = Inputs(repaired.kernel).values({"at.rows": 50, "at.records": 9, "at.row_bytes": 80})["table"]
    gains = np.pad(table, (0, 8)).view(np.float16).reshape(50, 10, 4)[:, :9, 0]
    assert 0 < abs(gains).max() < 1


def test_an_offset_in_whole_byte_strides_splits_by_axis():
    [kernel] = parse_kernels(PLANES)
    plane, line, i = (build.symbol(name) for name in ("plane", "line", "i"))
    offset = build.add(build.mul(i, line), build.floordiv(build.add(build.mul(plane, 3), line), 4))
    facts = Facts(kernel)
    wanted = build.const(3), build.add(build.mul(i, 4), 1), build.ZERO
    assert list(map(facts.poly, facts.split(offset, kernel.buffers["x"]))) == list(map(facts.poly, wanted))
    assert not walk.symbols([facts.simplify(build.mod(line, 4))])


def test_free_strides_are_the_least_that_leave_the_padding():
    sizes = Admitted(parse_kernels(PLANES)[0]).near({"planes": 2, "rows": 131, "n": 1061}, padding=3)
    assert (sizes["line"], sizes["plane"]) == (4 * 1064, 4 * (131 * 1064 + 3))
