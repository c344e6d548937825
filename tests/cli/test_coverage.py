"""The coverage report, and drafts of launch files."""

import shutil
import signal
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from tilex.cli import pipeline
from tilex.cli.batch import store
from tilex.lower import targets
from tilex.run import verify
from tilex.run.cases import Case

CORPUS = Path(__file__).parents[2] / "corpus"
TEMPLATE = """template <int K> kernel void fill(device float *y, uint i [[thread_position_in_grid]]) { y[i] = K; }
"""


def rows(done, *keys):
    return {row["name"]: tuple(row[key] for key in keys) for row in done.json["kernels"]}


def test_each_definition_counts_once_by_the_instantiation_with_a_table(tilex):
    Path("fill.metal").write_text(TEMPLATE)
    for k in (1, 2):
        naming = f'template [[host_name("fill_{k}")]] kernel decltype(fill<{k}>) fill<{k}>;\n'
        Path(f"use_{k}.metal").write_text('#include "fill.metal"\n' + naming)
    assert rows(tilex("coverage", ".", "--up-to", "check", "--json"), "instantiations") == {"fill_1": (3,)}
    Path("use_2.metal.toml").write_text("[fill_2]\nthreads = [32]\n")
    assert rows(tilex("coverage", ".", "--up-to", "check", "--json"), "has_launch_table") == {"fill_2": (True,)}


def test_a_report_says_how_far_each_kernel_gets(tilex, source):
    source("scale", "textured")
    done = tilex("coverage", ".", "--json")
    assert rows(done, "lifted", "verdict", "converted", "verified") == {
        "scale": (True, "safe", True, ["ascendc", "cuda"]),
        "textured": (False, "unsupported", False, []),
    }
    [blocking] = done.json["blocking"]
    assert (done.status, blocking["count"], "texture" in blocking["construct"]) == (0, 1, True)
    assert [done.json["totals"][key] for key in ("definitions", "lifted", "converted")] == [2, 1, 1]


def test_an_output_or_ir_that_differs_does_not_count(tilex, source, monkeypatch):
    def doubled(*arguments):
        emitted = emit(*arguments)
        return replace(emitted, text=emitted.text.replace("3.0f", "6.0f"))

    emit, lift = targets.emit, pipeline.Unit.lift
    monkeypatch.setattr(targets, "emit", doubled)
    done = tilex("coverage", source("scale"), "--target", "msl")
    assert (done.status, "1  msl: results differ" in done.out, "converted  0" in done.out) == (1, True, True)
    Path("other.metal").write_text(Path("k.metal").read_text().replace("3.0f", "4.0f"))
    other = pipeline.open_unit(Path("other.metal"), pipeline.Options(launch=Path("k.metal.toml")))
    monkeypatch.setattr(pipeline.Unit, "lift", lambda _, name: lift(other, name))
    assert rows(tilex("coverage", "k.metal", "--json"), "lifted", "converted") == {"scale": (False, False)}


def test_a_kernel_whose_check_runs_out_of_time_may_still_lift(tilex, source, monkeypatch):
    monkeypatch.setattr(pipeline, "check", lambda *_: signal.raise_signal(signal.SIGPROF))
    done = tilex("coverage", source("scale"), "--jobs", "1", "--json")
    assert rows(done, "lifted", "verdict", "converted") == {"scale": (True, "unknown", False)}
    assert [(item["stage"], item["construct"]) for item in done.json["blocking"]] == [("check", "time-out")]


def test_a_kernel_that_is_unsafe_at_ragged_sizes_is_run_at_a_round_one(tilex, monkeypatch):
    Path("fill.metal").write_text(TEMPLATE)
    Path("fill.metal.toml").write_text(
        '[fill]\ngrid = ["cdiv(n, 32)"]\nthreads = [32]\nconstants = { K = 3 }\nbuffers = { y = "f32[n]" }\n'
    )
    monkeypatch.setattr(verify, "choose_cases", lambda *_, **__: [Case({"n": 5})])
    assert rows(tilex("coverage", "fill.metal", "--json"), "lifted", "verdict") == {"fill": (True, "unsafe")}


def test_passes_can_outlive_a_change_to_tilex(tilex, source, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEX_CACHE", str(tmp_path / ".cache"))
    source("scale", "textured")
    for build, keep, kept in (("a", [], 0), ("b", ["--keep", "all"], 2), ("b", ["--keep", "passes"], 1), ("c", [], 0)):
        monkeypatch.setattr(store, "code_digest", lambda build=build: build)
        assert tilex("coverage", ".", "--up-to", "check", "--cache", "--json", *keep).json["totals"]["kept"] == kept


@pytest.mark.parametrize("file", ["msl/rms_norm.metal", "triton/rms_norm.py", "mojo/rms_norm.mojo"])
def test_a_draft_gives_the_code_that_no_launch_file_does(tilex, file):
    def code(text):
        return [line for line in text.splitlines() if not line.lstrip().startswith(("#", "//"))]

    path = shutil.copy(CORPUS / file, ".")
    before = tilex("lower", path, "--target", "triton")
    assert (before.status, tilex("init", path).status) == (0, 0)
    assert tomllib.loads(Path(f"{path}.toml").read_text())["rms_norm"].keys() >= {"grid", "buffers"}
    assert code(tilex("lower", path, "--target", "triton").out) == code(before.out)


def test_init_keeps_the_tables_that_are_there_and_says_what_does_not_lift(tilex, source):
    source("scale", "textured", "racy", launch=False)
    mine = "# mine\n[scale]\nthreads = [96]\n"
    Path("k.metal.toml").write_text(mine)
    assert tilex("init", "k.metal").status == 0
    text = Path("k.metal.toml").read_text()
    assert text.startswith(mine) and list(tomllib.loads(text)) == ["scale", "textured", "racy"]
    assert "# It does not lift yet: line 7: a texture" in text and "# Under these guesses it is unsafe" in text
    assert (tilex("init", "k.metal").status, Path("k.metal.toml").read_text()) == (0, text)
    assert tilex("init", "k.metal", "-o", "k.metal").status == 2
