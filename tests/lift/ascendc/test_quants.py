"""Four-bit numbers, results that leave in batches, and sums by blocks and pairs: NumPy's values in model and IR."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ascend_support import STYLES, checked, interpreted, lifted, raised, written
from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.languages import Source
from tilex.ir.launch import launch_path, read_launches
from tilex.ir.types import INDEX
from tilex.run import routes
from tilex.safety.exact import make_exact
from tilex.safety.periods import never_in_a_period
from tilex.safety.pipes.values import value_form
from tilex.safety.repair import repair

FILE = STYLES.with_name("quants.cpp")
LAUNCHES = read_launches(launch_path(FILE))
RANDOM = np.random.default_rng(0)


def edited(folder, name, old, new):
    assert old in FILE.read_text()
    return checked(written(folder, FILE.read_text().replace(old, new)), name, LAUNCHES[name])


@cache
def single_stores(path):
    form = value_form(make_exact(lifted(path, "pack", LAUNCHES["pack"])))
    return sum(op.access.buffer == "y" and not op.access.shape for op in walk.memory_ops(form.body))


def packed(numbers):
    pairs = numbers.astype(np.int8).view(np.uint8).reshape(-1, 2) & 15
    return pairs[:, 0] | pairs[:, 1] << 4


def assert_gives(name, kernels, values, wanted):
    values = values | {"y": np.zeros_like(wanted)}
    np.testing.assert_array_equal(
        routes.run(Source(FILE, "ascendc"), name, LAUNCHES[name], values).buffers["y"], wanted
    )
    for kernel in kernels:
        np.testing.assert_array_equal(interpreted(kernel, values)["y"], wanted)


def test_scales_that_leave_in_batches_become_one_store_each():
    report = checked(FILE, "pack", LAUNCHES["pack"])
    plain = raised(report)
    assert not plain.locals
    for rows, groups in ((1, 1), (4, 8), (5, 7)):
        x = RANDOM.integers(-8, 8, (rows, groups, 32)).astype(np.float16)
        wanted = np.concatenate([packed(x), x[..., 3].ravel().view(np.uint8)])
        assert_gives("pack", (report.kernel, plain), {"x": x, "rows": rows, "groups": groups}, wanted)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sent += BATCH", "sent += BATCH + 1"),
        ("{1, held * 2,", "{1, held * 2 + 2,"),
        ("if (held > 0) DataCopyPad(scalesOut[sent]", "if (held > 0) DataCopyPad(scalesOut[sent + 1]"),
        ("uint32_t held = 0", "uint32_t held = 1"),
        ("(y + rows * groups * 16)", "(y + rows * groups * 14)"),
    ],
)
def test_a_batch_that_goes_astray_is_left_as_written(tmp_path, old, new):
    assert (single_stores(FILE), single_stores(written(tmp_path, FILE.read_text().replace(old, new)))) == (1, 0)


def test_a_copy_of_int4_counts_bytes_and_its_overrun_is_repaired():
    report = checked(FILE, "unpack", LAUNCHES["unpack"])
    assert [(finding.kind, finding.witness["element"]) for finding in report.findings] == [("bounds", [16])]
    numbers = RANDOM.integers(-8, 8, (3, 32))
    values = {"x": packed(numbers), "y": np.zeros((3, 32), np.float16), "groups": 3}
    np.testing.assert_array_equal(interpreted(raised(repair(report).report), values)["y"], numbers)
    roomy = replace(LAUNCHES["unpack"], buffers={"x": "u8[16 * groups + 16]", "y": "f16[groups, 32]"})
    outcome = routes.run(Source(FILE, "ascendc"), "unpack", roomy, values | {"x": np.pad(values["x"], (0, 16))})
    np.testing.assert_array_equal(outcome.buffers["y"], numbers)


def test_a_single_int4_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="single element of int4b_t"):
        edited(
            tmp_path,
            "unpack",
            "in.SetGlobalBuffer((__gm__ int4b_t *)x);",
            "in.SetGlobalBuffer((__gm__ int4b_t *)x); in.GetValue(1);",
        )


def test_block_and_pair_sums_with_a_ragged_tail():
    report = checked(FILE, "short_dots", LAUNCHES["short_dots"])
    assert sum(op.access.buffer == "w" for op in walk.memory_ops(report.kernel.body)) == 1
    kernels = report.kernel, raised(report)
    for n in (8, 64, 168):
        x, w = (RANDOM.integers(-9, 9, shape).astype(np.float32) for shape in ((n, 16), 16))
        assert_gives("short_dots", kernels, {"x": x, "w": w, "n": n}, x @ w)


@pytest.mark.parametrize(("slack", "never"), [(0, True), (1, False)])
def test_a_condition_that_repeats_is_tried_over_its_whole_period(slack, never):
    n, lane = build.symbol("n", INDEX), build.iota(96)
    pieces = build.add(build.mul(build.mod(build.floordiv(n, 32), 3), 32), build.mod(n, 32))
    assert (
        never_in_a_period([build.lt(lane, build.mod(n, 96)), build.ge(lane, build.sub(pieces, slack))], Facts())
        is never
    )
    assert not never_in_a_period([build.ge(build.floordiv(n, 1000), 1)], Facts())
