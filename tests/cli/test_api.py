"""`tilex.lift`, `check`, `lower` and `verify`, called from Python."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import triton
import triton.language as tl

import tilex as api

GAIN = tl.constexpr(2.5)
TABLE = {"grid": ["cdiv(n, 64)"], "buffers": {"x": "f32[n]", "y": "f32[n]"}, "constants": {"BLOCK": 64}}


@triton.jit
def amplified(value):
    return value * GAIN


@triton.autotune([triton.Config({"BLOCK": 128})], key=["n"], do_bench=lambda *_: 0)
@triton.jit
def amplify(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, amplified(tl.load(x + i, mask=i < n)), mask=i < n)


def test_importing_tilex_loads_none_of_the_compiler():
    script = "import sys, tilex; assert callable(tilex.lift) and callable(tilex.lower); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {name for name in loaded if name.startswith(("tilex", "numpy", "click"))} == {
        "tilex",
        "tilex.lift",
        "tilex.lower",
    }


def test_the_functions_give_what_the_commands_do(tilex, source, capsys):
    lifted, lowered = api.lift(source("scale")), api.lower("k.metal", "cuda")
    assert capsys.readouterr() == ("", "")
    assert lifted.text == tilex("lift", "k.metal").out
    assert lowered.text == tilex("lower", "k.metal", "--target", "cuda").out
    assert api.lower(lifted, "cuda").text == tilex("lower", "--target", "cuda", stdin=lifted.text).out
    assert lowered.save("k.cu") == [Path("k.cu"), Path("k.cu.toml")]
    assert api.lower.targets.TARGETS and "source" in inspect.signature(api.lower).parameters


def test_answers_are_objects(source):
    answers = api.check(source("scale", "racy", "textured"), jobs=2)
    assert [answer.verdict.value for answer in answers] == ["safe", "unsafe", "unsupported"]
    race = answers["racy"].findings[0]
    assert (race.kind, {race.loc.line, race.other.line}, sum(race.witness["threads"])) == ("race", {9, 10}, 63)
    assert (answers.ok, answers.exit_status, answers.passing().ok) == (False, 1, True)


def test_text_is_never_silently_partial(source):
    lowered = api.lower(source("scale", "racy"), ["cuda", "triton"])
    with pytest.raises(api.UnsafeError, match="racy for cuda is unsafe: race"):
        lowered.for_target("cuda").save("k.cu")
    assert "def scale(" in lowered.passing().for_target("triton").text
    with pytest.raises(api.InputError, match="several files"):
        lowered.passing().save("k.cu")
    with pytest.raises(api.InputError, match="would overwrite"):
        api.lower("k.metal", "msl", kernels="scale").save("k.metal")
    with pytest.raises(api.UnsupportedError, match="texture"):
        api.lift(source("textured")).require()


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.lift("missing.metal"),
        lambda: api.lift(42),
        lambda: api.check(),
        lambda: api.check("k.metal", kernels="other"),
        lambda: api.check("k.metal", device="abacus"),
        lambda: api.check("k.metal", reapir=True),
        lambda: api.check("k.metal", launch={"scale": {"gird": [1]}}),
        lambda: api.check("k.metal", launch={"scale": {"grid": None}}),
        lambda: api.check("k.metal", shard=(3, 2)),
        lambda: api.lower("k.metal", "fortran"),
        lambda: api.lower(api.SourceText("def broken(:"), "cuda"),
    ],
)
def test_bad_input_raises_one_family(source, call):
    source("scale")
    with pytest.raises(api.InputError) as raised:
        call()
    assert isinstance(raised.value, api.TilexError) and raised.value.exit_status == 2


def test_a_jit_function_lifts_from_its_own_file():
    [answer] = api.lift(amplify)
    assert (answer.name, answer.file, answer.verdict) == ("amplify", __file__, api.Verdict.CONDITIONAL)
    assert "2.5" in answer.tile and "128" in answer.tile


def test_a_nested_jit_function_takes_the_present_values_of_its_names():
    shift, kind = tl.constexpr(0.75), tl.float16

    @triton.jit
    def shifted(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, (amplified(tl.load(x + i, mask=i < n)) + shift).to(kind), mask=i < n)

    lifted = api.lift(shifted, launch={"shifted": TABLE | {"scalars": {"n": "i32"}}})
    assert lifted[0].verdict is api.Verdict.SAFE
    assert all(word in lifted.text for word in ("2.5", "0.75", "f16("))


def test_verify_gives_each_run(source):
    [answer] = api.verify(source("scale"), "cuda").require()
    assert {run.label for run in answer.verification.comparisons} == {"lifted", "raised", "cuda"}
    assert [item.target for item in answer.conversions] == ["cuda"]
