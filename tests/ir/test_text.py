"""The .tile printer and parser."""

import re
from pathlib import Path

import pytest

import programs
from tilex.ir.errors import InputError
from tilex.ir.parser import parse_kernels
from tilex.ir.printer import format_kernels

ROOT = Path(__file__).parents[2]
HEAD = "# tilex 1\n@kernel(grid=[1])\ndef k(x: f32[n], y: Out[f32[n]]):\n"


@pytest.mark.parametrize("seed", range(20))
def test_printed_text_computes_the_same(seed):
    kernel = programs.kernel(programs.program(seed))
    again, values = programs.kernel(format_kernels([kernel])), programs.inputs(kernel)
    programs.assert_agree(kernel, programs.interpreted(again, values), programs.interpreted(kernel, values))


@pytest.mark.parametrize("path", sorted((ROOT / "corpus" / "tile").glob("*.tile")), ids=lambda path: path.stem)
def test_printing_settles(path):
    printed = format_kernels(parse_kernels(path.read_text()))
    once = format_kernels(parse_kernels(printed))
    assert format_kernels(parse_kernels(once)) == once


def test_the_manual_s_example_parses():
    [text] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "tile.md").read_text(), re.DOTALL)
    assert list(programs.kernel(text).buffers) == ["x", "y"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x[0:4] = 1.0", "x is an input"),
        ("y[0:n] = 1.0", "positive constant"),
        ("y[0:4] = x[0:8]", "broadcast"),
        ("y[0] = sqr(x[0])", "no function sqr"),
        ("y[0] = z", "z is not defined"),
        ("import os", "not part of .tile"),
        ("y[0] = __import__('os').getpid()", "not part of .tile"),
    ],
)
def test_a_fault_names_its_line(body, words):
    with pytest.raises(InputError, match=words) as caught:
        parse_kernels(f"{HEAD}    {body}\n", "k.tile")
    assert caught.value.loc.line == 4


def test_a_later_version_is_refused():
    with pytest.raises(InputError, match="2"):
        parse_kernels(HEAD.replace("tilex 1", "tilex 2") + "    y[0] = 1.0\n")
