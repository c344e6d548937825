"""Kernels as libraries hold them: in packages, structs and host functions. The IR and the real compiler agree."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mojo_support import interpreted, lifted, line_of, written
from tilex.ir.errors import UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import routes

SOURCE = Source(Path(__file__).parent / "kernels/package/ops/layers.mojo", "mojo")
X = np.arange(32, dtype=np.float32) - 9
VALUES = {"x": X, "y": np.zeros(32, np.float32), "bias": 0.5}
PLAIN = Launch(grid=[1], threads=[32], buffers=dict.fromkeys("xy", "f32[32]"))
#: The constants, and the result.
CASES = {
    "method": ({"step": 3}, 2 * X + 6),
    "wrapper": ({"step": 3, "gain": 4}, (2 * X + 6) * 5 + 0.5),
    "backward_wrapper": ({}, np.trunc(X[::-1] / 3)),
    "gated": ({"chunks": 2}, 2 * X),
}


def request(name):
    return SOURCE, name, replace(PLAIN, constants=CASES[name][0] if name in CASES else {}), VALUES


@pytest.fixture(scope="module")
def one_build():
    pytest.importorskip("mojo")
    routes.prepare(map(request, [*CASES, "noise"]))


@pytest.mark.parametrize("name", CASES)
def test_the_ir_gives_numpys_values(name):
    np.testing.assert_array_equal(interpreted(lifted(*request(name)[:3]), VALUES)["y"], CASES[name][1])


@pytest.mark.parametrize("name", CASES)
def test_the_real_compiler_gives_the_same(one_build, name):
    np.testing.assert_array_equal(routes.run(*request(name)).buffers["y"], CASES[name][1])


def test_random_numbers_are_the_librarys(one_build):
    got = interpreted(lifted(SOURCE, "noise", PLAIN), VALUES)["y"]
    np.testing.assert_array_equal(got, routes.run(*request("noise")).buffers["y"])
    assert len(set(got)) == 32


def test_a_capture_is_named_when_it_stops_a_run():
    with pytest.raises(UnsupportedError, match="captures x") as caught:
        routes.run(*request("borrower"))
    assert caught.value.loc.line == line_of(SOURCE, "def borrower")


def test_a_parameter_that_sizes_an_array_is_guessed_and_reported():
    kernel = lifted(SOURCE, "gated", PLAIN)
    assert "chunks = 4" in kernel.inferred
    np.testing.assert_array_equal(interpreted(kernel, VALUES)["y"], 4 * X)


def test_a_defined_string_selects_code():
    kernel = lifted(replace(SOURCE, defines=(("TYPE_4", "float16"),)), "gated", PLAIN)
    assert not interpreted(kernel, VALUES)["y"].any()


def test_a_guess_that_does_not_suit_is_not_blamed_on_the_source(tmp_path):
    text = "def k[n: Int](y: Floats, x: Floats):\n    y[thread_idx.x] = x.load[width = n // 8](0)[0]\n"
    with pytest.raises(UnsupportedError, match="known only at run time") as caught:
        lifted(written(tmp_path, text), "k", PLAIN)
    assert "give n under constants" in caught.value.remedy


def test_nested_unrolling_is_refused_before_it_starts(tmp_path):
    loops = "".join(f"{'    ' * depth}comptime for i{depth} in range(60):\n" for depth in range(1, 5))
    source = written(tmp_path, f"def k(y: Floats, x: Floats):\n{loops}{' ' * 20}y[thread_idx.x] += 1\n")
    with pytest.raises(UnsupportedError, match="16,384 trips") as caught:
        lifted(source, "k", PLAIN)
    assert caught.value.loc.line == line_of(source, "i3")
