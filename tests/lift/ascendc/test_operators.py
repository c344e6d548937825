"""An operator with no launch facts but its sizes: the IR and the CPU model agree on what the host would settle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ascend_support import HEAD, checked, interpreted, lifted, written
from tilex.ir.errors import InputError
from tilex.ir.host_tiling import host_tiling
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import routes
from tilex.run.verify import source_launch

PATH = Path(__file__).parent / "kernels/operator/op_kernel/blend_rows.cpp"
PLAN = {"tiling.start": 3, "tiling.weights.gains[0]": 9.0, "tiling.weights.gains[1]": 0.25}


@pytest.mark.parametrize(
    ("name", "dtype", "scalars", "factor", "guesses"),
    [
        ("blend_rows", "f4", PLAN, -2, {"tiling_key = 5", "x is f32"}),
        ("blend_fixed", "f2", {}, 1.75, {"T = f16", "start = 3"}),
    ],
)
def test_the_ir_and_the_model_give_numpys_values(name, dtype, scalars, factor, guesses):
    launch = Launch(grid=[1])
    report = checked(PATH, name, launch)
    assert report.verdict.value == "conditional"
    assert guesses <= set(report.kernel.inferred)
    x = np.arange(24, dtype=dtype)
    values = {"x": x, "y": np.zeros(16, dtype), **scalars}
    kernel = lifted(PATH, name, replace(launch, buffers={"x": f"f{8 * x.itemsize}[24]", "y": f"f{8 * x.itemsize}[16]"}))
    modelled = routes.run(Source(PATH, "ascendc"), name, source_launch(kernel, launch), values).buffers
    for result in (interpreted(kernel, values), modelled):
        np.testing.assert_array_equal(result["y"], factor * x[3:19])


def test_packing_that_moves_members_is_refused(tmp_path):
    with pytest.raises(InputError, match="pack"):
        lifted(written(tmp_path, f"{HEAD}#pragma pack(push, 1)\n__global__ void k() {{}}\n"), "k", Launch())


@pytest.mark.parametrize(
    ("field", "wanted"),
    [("TILING_DATA_FIELD_DEF(unsigned int, a);", "struct T { unsigned int a; float b; };"), ("COMMON_FIELDS;", None)],
)
def test_no_field_of_a_host_header_is_passed_over(tmp_path, field, wanted):
    header = f"BEGIN_TILING_DATA_DEF(T) {field} TILING_DATA_FIELD_DEF(float, b); END_TILING_DATA_DEF;"
    (tmp_path / "k_tiling.h").write_text(header)
    found = host_tiling(Source(tmp_path / "k.cpp", "ascendc"), ())
    assert (found and found.text) == wanted
