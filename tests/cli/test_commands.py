"""Options, streams, exit statuses and JSON."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from tilex.cli import command
from tilex.lower.targets import TARGETS


def test_version(tilex):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert tilex("--version").out == f"tilex {project['version']}\n"


def test_help_loads_none_of_the_compiler():
    script = "import sys; from tilex.cli.main import invoke; invoke(['lower', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "--target" in words
    assert not {"numpy", "z3", "jinja2", "tilex.ir.ops"} & set(words)


def test_a_declared_launch_is_safe_with_nothing_assumed(tilex, source):
    done = tilex("check", source("scale"), "--json")
    [kernel] = done.json["kernels"]
    assert (done.status, kernel["name"], kernel["file"], kernel["verdict"]) == (0, "scale", "k.metal", "safe")
    assert kernel["assumed"] == kernel["findings"] == []
    assert all(cap.startswith(("n <", "cdiv(n")) for cap in kernel["caps"])


def test_inferred_facts_are_reported_and_survive_lifting(tilex, source):
    [kernel] = tilex("check", source("scale", launch=False), "--json").json["kernels"]
    assert kernel["verdict"] == "conditional"
    assert "x is f32[n]" in kernel["assumed"]
    lifted = tilex("lift", "k.metal")
    assert "assumed: x is f32[n]" in lifted.err
    [again] = tilex("check", "-", "--json", stdin=lifted.out).json["kernels"]
    assert (again["file"], again["verdict"], again["assumed"]) == ("<stdin>", "conditional", kernel["assumed"])


def test_a_race_shows_both_lines_and_a_witness(tilex, source):
    done = tilex("check", source("racy"))
    assert (done.status, done.out) == (1, "racy: unsafe\n")
    for text in ("k.metal:5:", "k.metal:6:", "tile[i] = x[i];", "y[i] = tile[63 - i];", "witness: ", "remedy: "):
        assert text in done.err
    findings = tilex("check", "k.metal", "--json").json["kernels"][0]["findings"]
    race = next(finding for finding in findings if finding["kind"] == "race")
    assert {race["line"], race["other"]["line"]} == {5, 6}
    assert sum(race["witness"]["threads"]) == 63


@pytest.mark.parametrize("command", [["lift"], ["lower", "--target", "cuda"]])
def test_nothing_is_emitted_for_an_unsafe_kernel(tilex, source, command):
    Path("out").write_text("earlier")
    assert tilex(*command, source("racy"), "--allow-unproved", "-o", "out").status == 1
    assert Path("out").read_text() == "earlier"
    assert not Path("out.toml").exists()
    assert tilex(*command, "k.metal").out == ""


def test_one_failure_does_not_stop_the_rest_and_the_lowest_status_wins(tilex, source):
    path = source("textured", "racy", "scale")
    done = tilex("check", path, "--json")
    assert [kernel["verdict"] for kernel in done.json["kernels"]] == ["unsupported", "unsafe", "safe"]
    assert done.status == 1
    assert tilex("check", path, "-k", "text*", "-k", "scale").status == 3
    assert tilex("check", path, "missing.metal", "-k", "textured").status == 2
    lowered = tilex("lower", path, "--target", "cuda", "-o", "out.cu")
    assert lowered.status == 1
    assert list(tomllib.loads(Path("out.cu.toml").read_text())) == ["scale"]


def test_a_shared_launch_file_serves_several_sources(tilex, source):
    source("scale", "racy")
    files = [source(name, file=f"{name}.metal", launch=False) for name in ("scale", "racy")]
    done = tilex("check", *files, "--launch", "k.metal.toml")
    verdicts = [line for line in done.out.splitlines() if not line.startswith(" ")]
    assert verdicts == ["scale.metal: scale: safe", "racy.metal: racy: unsafe"]


def test_macros_headers_and_the_language_can_be_given(tilex, source):
    Path("inc").mkdir()
    Path("inc/gain.h").write_text("#define GAIN (BASE + 0.25f)\n")
    text = '#include "gain.h"\n' + source("scale").read_text().replace("3.0f", "GAIN")
    done = tilex("lower", "--from", "msl", "-I", "inc", "-D", "BASE=7", "--target", "triton", stdin=text)
    assert done.status == 0
    assert "7.25" in done.out


def test_the_device_decides_capacity(tilex, source):
    path = source("racy")
    barrier = "threadgroup_barrier(mem_flags::mem_threadgroup); y[i]"
    path.write_text(path.read_text().replace("tile[64]", "tile[10000]").replace("y[i]", barrier))
    [finding] = tilex("check", path, "--json").json["kernels"][0]["findings"]
    assert finding["kind"] == "capacity"
    assert tilex("check", path, "--device", "sm_90").status == 0


def test_every_target_is_written_with_its_launch_file(tilex, source):
    assert tilex("lower", source("scale"), "--target", "all", "-o", "out dir").status == 0
    endings = {"ascendc": "cpp", "cuda": "cu", "mojo": "mojo", "msl": "metal", "pto": "pto"}
    code = [f"{target}/scale.{endings.get(target, 'py')}" for target in TARGETS]
    written = {str(path.relative_to("out dir")) for path in Path("out dir").rglob("*") if path.is_file()}
    assert written == {*code, *(f"{name}.toml" for name in code)}


def test_one_npz_runs_the_source_the_ir_and_an_output(tilex, source):
    x = np.arange(100, dtype=np.float32)
    np.savez("in.npz", x=x, y=np.zeros_like(x), n=100)
    tilex("lift", source("scale"), "-o", "k.tile")
    tilex("lower", "k.tile", "--target", "cuda", "-o", "k.cu")
    for file in ("k.metal", "k.tile", "k.cu"):
        done = tilex("run", file, "--inputs", "in.npz", "-o", f"{file}.npz")
        assert (done.status, done.out) == (0, ""), done.err
        np.testing.assert_array_equal(np.load(f"{file}.npz")["y"], 3 * x)


def test_verify_names_each_route_error_and_tolerance(tilex, source):
    done = tilex("verify", source("scale"), "--target", "cuda", "--rtol", "0.125", "--json")
    [kernel] = done.json["kernels"]
    assert (done.status, kernel["passed"]) == (0, True)
    runs = [run for run in kernel["comparisons"] if run["label"] == "cuda"]
    assert len({run["sizes"]["n"] for run in runs}) > 1
    assert all(run["route"] and run["error"] == 0 and run["rtol"] == 0.125 for run in runs)


def test_a_missing_toolchain_fails_verify_only_where_its_target_was_named(tilex, source, monkeypatch):
    tilex("lift", source("scale"), "-o", "k.tile")
    monkeypatch.setattr(command, "TARGETS", {"msl": TARGETS["msl"]})
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = tilex("verify", "k.tile")
    assert (done.status, "msl       skipped" in done.out) == (0, True)
    assert tilex("verify", "k.tile", "--target", "msl").status == 2


def test_doctor_says_what_was_found_and_how_to_get_the_rest(tilex, monkeypatch):
    assert tilex("doctor", "--json").json["toolchains"][0]["found"]
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = tilex("doctor")
    assert (done.status, done.out.split()[:2], "install g++" in done.out) == (0, ["C++", "missing"], True)
