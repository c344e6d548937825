"""Emitted PTO, run in our interpreter of it, and through ptoas and pto-isa where they are installed."""

import re

import pytest

import pipes_programs as tiles
import programs
from tilex.ir.errors import UnsupportedError
from tilex.lower.pto import emit
from tilex.run import routes

GENERATED = [
    *(programs.kernel(programs.operations(dtype)) for dtype in ("f32", "u8", "i64")),
    *(programs.kernel(programs.program(seed)) for seed in (4, 5, 6)),
    tiles.scalar_program(1),
]
KERNELS = tiles.KERNELS | {kernel.name: kernel for kernel in GENERATED}


def emitted_text(text):
    return emit(tiles.checked(programs.kernel(text))).text


@pytest.mark.parametrize("name", KERNELS)
def test_runs_as_the_ir_does(name):
    kernel = KERNELS[name]
    source, outputs = tiles.emitted_file(name, [kernel], "pto")
    values = tiles.inputs(kernel)
    tiles.assert_agree(kernel, routes.run(source, name, outputs[name].launch, values).buffers, values)
    text = outputs[name].text
    assert not re.search(r"arith\.addf|scf\.while|store_scalar|constant 0x", text)
    if name in tiles.RAISED_KERNELS:
        assert len(re.findall(r"tsetval.* outs\(%(?!unread)", text)) == (name == "first_peak")  # its one i64


def test_a_loop_makes_two_trips_at_a_time_on_two_buffers():
    text = """
@kernel(grid=1)
def total(x: f32[{0}, 64], y: Out[f32[64]]):
    acc = zeros(f32[64])
    for i in range({0}):
        acc += x[i, 0:64]
    y[0:64] = acc
"""
    short, long = (emitted_text(text.format(trips)) for trips in (3, 3000))
    assert short.count("\n") == long.count("\n")
    assert len(set(re.findall(r"pto.tload .* outs\((%\w+)", long))) == long.count("pto.tload") == 2


def test_a_scalar_that_ptoas_would_misprint_gets_a_second_use():
    text = "@kernel(grid=1)\ndef f(y: Out[f32[1]], a: f32, b: f32, c: f32):\n    y[0] = {}\n"
    nested = emitted_text(text.format("a / ((b - c) * a)"))
    assert re.search(r"(%\d+) = arith.mulf .*\n *pto.tsetval ins\(%c0, \1 :", nested)
    assert "tsetval" not in emitted_text(text.format("(b - c) * a - b / c"))


def test_indices_past_32_bits_are_held_in_64_and_buffers_are_capped():
    text = emitted_text("""
@kernel(grid=rows)
def f(y: Out[i64[rows, n]]):
    y[block(0), 0] = i64(block(0) * 5000000000)
""")
    assert "arith.constant 5000000000 : i64" in text
    assert "rows * n <= 2147483647" in text


def test_an_access_narrower_than_its_buffer_is_refused_with_its_line():
    with pytest.raises(UnsupportedError, match="cannot access x") as caught:
        emitted_text("""
@kernel(grid=1)
def f(x: i32[8], y: Out[u8[8]]):
    y[0:8] = load(x.flat(u8)[arange(8)])
""")
    assert caught.value.loc.line == 4
