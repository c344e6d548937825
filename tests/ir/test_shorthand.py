"""The launch file's keys that stand for others."""

import pytest

from tilex.ir.clauses import evaluate, parse_expression
from tilex.ir.errors import InputError
from tilex.ir.launch import read_launches

ROWS = """
[_rows]
grid = ["rows", "heads"]
buffers = { x = "f32[heads, rows, n]", y = "f16[heads, rows, n + 1]" }
requires = ["n >= 2"]
"""


def read(tmp_path, text):
    (path := tmp_path / "k.toml").write_text(text)
    return read_launches(path)


def test_a_table_adds_to_the_one_that_it_is_like(tmp_path):
    heirs = '[a]\nlike = "_rows"\ngrid = [1]\nrequires = ["n < 9"]\n[b]\nlike = "a"\nbuffers.x = "u8[n]"\n[_own]'
    launches = read(tmp_path, ROWS + heirs)
    assert list(launches) == ["a", "b", "_own"]
    assert (launches["b"].grid, launches["b"].requires) == ([1], ["n >= 2", "n < 9"])
    assert launches["b"].buffers == {"x": "u8[n]", "y": "f16[heads, rows, n + 1]"}
    assert launches["a"].buffers["x"] == "f32[heads, rows, n]"


@pytest.mark.parametrize(
    ("plane", "is_admitted"),
    [(24, True), (26, True), (25, False), (22, False)],
    ids=["dense", "padded", "odd", "short"],
)
def test_byte_strides_are_whole_elements_and_nested_ones_do_not_overlap(tmp_path, plane, is_admitted):
    launch = read(tmp_path, ROWS + '[k]\nlike = "_rows"\nbyte_strides.y = ["p.nb[2]"]\nnested = ["y"]')["k"]
    sizes = {"heads": 2, "rows": 3, "n": 3, "p.nb[2]": plane}
    assert [evaluate(parse_expression(term), sizes) for term in launch.strides["y"]] == [plane // 2, 4, 1]
    assert all(evaluate(parse_expression(clause), sizes) for clause in launch.requires) is is_admitted


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[k]\nlike = "j"\n[j]\nlike = "k"', "is like itself"),
        ('[k]\nlike = "j"', "no table of this file"),
        ("".join(f'[k{i}]\nlike = "k{i + 1}"\n' for i in range(40)) + "[k40]", "past the limit"),
        ('[k]\nnested = ["x"]', "needs a shape"),
        ('[k]\nbuffers.x = "f32[n]"\nbyte_strides.x = ["a", "b"]', "more strides than axes"),
        ('[k]\nbuffers.x = "f32[n]"\nbyte_strides.x = ["a"]\nstrides.x = [1]', "strides too"),
    ],
    ids=["cycle", "missing", "deep", "shapeless", "too many", "both"],
)
def test_bad_shorthand_is_refused(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, text)
