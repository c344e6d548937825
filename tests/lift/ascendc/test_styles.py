"""Whole kernels: each is safe, and gives NumPy's values on the CPU model, as written and raised."""

from functools import cache

import numpy as np
import pytest

import programs
from ascend_support import STYLES, checked, interpreted, lifted, raised, written
from tilex.ir import walk
from tilex.ir.devices import ASCEND_910B2
from tilex.ir.languages import Source
from tilex.ir.launch import read_launches
from tilex.ir.ops import For, Sync
from tilex.ir.parser import parse_kernels
from tilex.ir.printer import format_kernels
from tilex.lift.module import open_module
from tilex.lower.targets import emit
from tilex.run import routes
from tilex.safety.check import check

LAUNCHES = read_launches(STYLES.with_name("styles.cpp.toml"))


def case(name, n):
    """The inputs, and what y should hold."""
    random = np.random.default_rng(0)
    x = random.integers(-99, 99, n).astype(np.float32)
    values, wanted = {"x": x, "n": n}, 2 * x + 1
    if name == "registered_tiling":
        values = {"x": x, "tiling.n": n, "tiling.tiles": -(-n // 64), "workspace": np.zeros(1, np.uint8)}
    elif name == "shared_queue":
        values["tile"] = 24
    elif name == "gathered_sums":
        rows = x * np.arange(19, dtype=np.float32)[:, None]
        values, wanted = {"x": rows, "tiles": 19, "n": n}, rows.sum(1)
    elif name == "staged_indices":
        rows, ids = random.standard_normal((7, 64), np.float32), random.integers(0, 7, n % 40 + 1, np.int32)
        values, wanted = {"x": rows, "ids": ids, "count": len(ids), "rows": 7}, rows[ids]
    return values | {"y": np.zeros_like(wanted)}, wanted


@cache
def raised_style(name):
    return raised(checked(STYLES, name, LAUNCHES[name]))


def test_every_entry_point_is_found():
    assert list(open_module(Source(STYLES, "ascendc")).kernel_names()) == list(LAUNCHES)


@pytest.mark.parametrize("name", LAUNCHES)
def test_values(name):
    kernels = lifted(STYLES, name, LAUNCHES[name]), raised_style(name)
    for n in (1, 64, 65, 130, 461):
        values, wanted = case(name, n)
        for kernel in kernels:
            np.testing.assert_array_equal(interpreted(kernel, values)["y"], wanted)
    outcome = routes.run(Source(STYLES, "ascendc"), name, LAUNCHES[name], values)
    np.testing.assert_array_equal(outcome.buffers["y"], wanted)


@pytest.mark.parametrize("name", LAUNCHES)
def test_raising_leaves_no_memory_or_flags(name):
    kernel = raised_style(name)
    assert not kernel.locals
    assert not any(isinstance(stmt, Sync) for stmt in walk.statements(kernel.body))


@pytest.mark.parametrize(
    "name", ["registered_tiling", "toggled_buffers", "scalar_loop", "fetches_ahead", "shared_queue", "uneven_shares"]
)
def test_a_loop_over_tiles_becomes_the_grid(name):
    assert not any(isinstance(stmt, For) for stmt in walk.statements(raised_style(name).body))


def test_double_buffering_becomes_stages():
    assert raised_style("registered_tiling").stages == 2


@pytest.mark.parametrize("name", ["fetches_ahead", "toggled_buffers", "staged_indices"])
def test_the_kernel_as_written_survives_as_text(name):
    text = format_kernels([lifted(STYLES, name, LAUNCHES[name])])
    (again,) = parse_kernels(text)
    values, wanted = case(name, 130)
    np.testing.assert_array_equal(interpreted(again, values)["y"], wanted)
    assert check(again, ASCEND_910B2).verdict.value == "safe"


EMITTED = """
@kernel(grid=rows, requires=[n <= 1000, rows <= 1000])
def shares(x: f16[rows, n], y: Out[f32[rows, n]]):
    values = f32(x[block(0), 0:1024])
    y[block(0), 0:1024] = values / sum(values * values)
"""


def test_emitted_code_lifts_again(tmp_path):
    kernel = programs.kernel(EMITTED)
    emitted = emit(check(kernel, ASCEND_910B2).checked(), "ascendc")
    path = written(tmp_path, "\n".join([*emitted.prelude, emitted.text]))
    again = raised(checked(path, kernel.name, emitted.launch))
    values = programs.inputs(kernel, {"rows": 7, "n": 301})
    assert not again.locals
    programs.assert_agree(kernel, interpreted(again, values | {"cores": 3}), interpreted(kernel, values), 1e-5)
