"""`check` and `lower` on folders: workers, the cache, shards, baselines and SARIF."""

import json
import os
import pickle
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import pytest

from tilex.cli import pipeline
from tilex.cli.batch import store

TEMPLATE = """#include <metal_stdlib>
using namespace metal;
template <typename T> kernel void flip(device const T *x, device T *y, uint i [[thread_position_in_threadgroup]]) {
    threadgroup T tile[64];
    tile[i] = x[i];
    y[i] = tile[63 - i];
}
template [[host_name("flip_f32")]] kernel decltype(flip<float>) flip<float>;
template [[host_name("flip_i32")]] kernel decltype(flip<int>) flip<int>;
"""
TRITON = """import triton
import triton.language as tl
from gains import GAIN

@triton.jit
def amplify(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n) * GAIN, mask=i < n)
"""
TILEX = [sys.executable, "-m", "tilex"]


@pytest.fixture
def library(source):
    """A folder with three kernels, among files that hold none."""
    for folder in ("lib/deep er", "lib/.hidden", "lib/venv"):
        Path(folder).mkdir(parents=True)
    source("scale", "textured", file="lib/a.metal")
    source("racy", file="lib/deep er/b.metal")
    for name in (".hidden/c.metal", "venv/d.metal", "venv/pyvenv.cfg", "setup.py", "host.cpp", "notes.txt"):
        Path("lib", name).write_text("{ not a kernel")
    Path("lib/helpers.metal").write_text("inline float twice(float x) { return 2 * x; }\n")


@pytest.fixture
def checks(tilex, monkeypatch, tmp_path):
    """Turns a private cache on, and lists the kernels that reach the checker."""
    monkeypatch.setenv("TILEX_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setenv("TILEX_RESULT_CACHE", "1")
    names, check_kernel = [], pipeline.check_kernel
    monkeypatch.setattr(pipeline, "check_kernel", lambda *given: names.append(given[1]) or check_kernel(*given))
    return names


def verdicts(done):
    return {kernel["name"]: kernel["verdict"] for kernel in done.json["kernels"]}


def test_workers_give_what_one_process_does(tilex, library):
    done = tilex("check", "lib", "--json", "-j2")
    assert verdicts(done) == {"scale": "safe", "textured": "unsupported", "racy": "unsafe"}
    assert done == tilex("check", "lib", "--json")
    assert (done.status, done.json["errors"]) == (1, [])


def test_kernels_can_be_listed_excluded_and_sharded(tilex, library):
    every = ["lib/a.metal: scale", "lib/a.metal: textured", "lib/deep er/b.metal: racy"]
    assert tilex("check", "lib", "--list").out.splitlines() == every
    assert tilex("lower", "lib/a.metal", "--list").out == "scale\ntextured\n"
    assert tilex("check", "lib", "--list", "--exclude", "deep*").out.splitlines() == every[:2]
    shards = [list(verdicts(tilex("check", "lib", "--json", "--shard", f"{k}/2"))) for k in (1, 2)]
    assert shards == [["scale", "racy"], ["textured"]]
    assert tilex("check", "lib", "--shard", "5/5").status == 0
    assert tilex("check", "lib", "--shard", "0/2").status == 2


def test_a_folder_with_no_kernel_is_bad_input(tilex):
    Path("empty").mkdir()
    done = tilex("check", "empty")
    assert (done.status, "empty: error: no file there holds a kernel" in done.err) == (2, True)


def test_launch_files_can_mirror_the_sources_in_another_folder(tilex, library):
    Path("ours/deep er").mkdir(parents=True)
    Path("lib/a.metal.toml").rename("ours/a.metal.toml")
    Path("ours/b.metal.toml").write_text("[of_another_b]\n")
    assert verdicts(tilex("check", "lib", "--json"))["scale"] == "conditional"
    done = tilex("check", "lib", "--launch", "ours", "--json")
    assert (verdicts(done)["scale"], done.json["errors"]) == ("safe", [])
    assert "scale: safe" in tilex("lift", "lib/a.metal", "--launch", "ours").err


def test_a_folder_is_lowered_to_a_tree_that_is_no_source(tilex, library):
    for _ in range(2):
        assert tilex("lower", "lib", "--target", "msl", "-o", "lib/out").status == 1
        assert sorted(map(str, Path("lib/out").rglob("*.*"))) == [
            f"lib/out/msl/a/scale.metal{e}" for e in ("", ".toml")
        ]
    assert "among the sources" in tilex("lower", "lib", "--target", "msl", "-o", ".").err


@pytest.mark.parametrize(
    ("misbehave", "verdict", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "unsupported", "process ended early"),
        (lambda: sum(range(10**12)), "unknown", "longer than the limit of 1 s"),
    ],
)
def test_a_crash_or_a_hang_stops_nothing_else(tilex, source, monkeypatch, misbehave, verdict, words):
    tilex("check", source("racy", "scale"))  # the workers then have nothing to import
    check = pipeline.check
    monkeypatch.setattr(pipeline, "check", lambda k, device: misbehave() if k.name == "racy" else check(k, device))
    done = tilex("check", "k.metal", "--json", "-j1", "--timeout", "1")
    assert verdicts(done) == {"racy": verdict, "scale": "safe"}
    assert words in done.err


def test_only_what_changed_is_checked_again(tilex, source, checks, monkeypatch):
    def checked_again(*more):
        checks.clear()
        return tilex("check", "k.metal", *more), sorted(checks)

    path, launch = source("scale", "racy"), Path("k.metal.toml")
    first, names = checked_again()
    assert names == ["racy", "scale"]
    path.write_text(path.read_text())
    assert checked_again() == (first, [])
    launch.write_text(launch.read_text().replace("[racy]", 'requires = ["n > 2"]\n[racy]'))
    assert checked_again()[1] == ["scale"]
    assert checked_again("--repair")[1] == checked_again("--no-cache")[1] == names
    monkeypatch.setattr(store, "code_digest", lambda: "another build")
    assert checked_again()[1] == names


@pytest.mark.parametrize(
    ("name", "header", "form"), [("k.metal", "gains.h", "#define GAIN {}f\n"), ("k.py", "gains.py", "GAIN = {}\n")]
)
def test_the_cache_follows_what_a_source_includes_or_imports(tilex, source, checks, name, header, form):
    metal = '#include "gains.h"\n' + source("scale", launch=False).read_text().replace("3.0f", "GAIN")
    Path("src").mkdir()
    Path("src", name).write_text(metal if name == "k.metal" else TRITON)
    for place, gain in ((".", 1.25), (".", 2.25), ("src", 3.25)):  # the last hides the one that was found before
        Path(place, header).write_text(form.format(gain))
        for _ in range(2):
            assert str(gain) in tilex("lower", f"src/{name}", "--target", "triton").out
    assert len(checks) == 3
    assert "would overwrite" in tilex("lower", f"src/{name}", "--target", "triton", "-o", f"src/{header}").err


def test_a_damaged_entry_or_one_that_is_not_plain_data_is_ignored(tilex, source, checks):
    first = tilex("check", source("racy"))
    foreign = pickle.dumps((store.code_digest(), Path("entry")))
    for damage in (
        lambda data: data[:-9],
        lambda data: data.replace(b"race", b"type"),
        lambda _: sha256(foreign).digest() + foreign,
    ):
        for entry in Path(".cache/results").iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        assert tilex("check", "k.metal") == first
    assert len(checks) == 4


def test_two_runs_share_a_cache(tilex, library, checks):
    runs = [subprocess.Popen([*TILEX, "check", "lib", "--json", "-j1"], stdout=subprocess.PIPE) for _ in range(2)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert reports == [tilex("check", "lib", "--json").json] * 2


def test_an_interrupted_run_leaves_outputs_and_cache_whole(tilex, source, checks):
    source("scale", "racy")
    Path("out.cu").write_text("earlier")
    script = """import os, pathlib, time
from tilex.cli import main, pipeline
lift = pipeline.lift_kernel
def stuck(unit, name, options):
    if name == "racy":
        pathlib.Path("worker").symlink_to(str(os.getpid()))
        time.sleep(600)
    return lift(unit, name, options)
pipeline.lift_kernel = stuck
main.main()"""
    arguments = ["lower", "k.metal", "--target", "cuda", "-o", "out.cu"]
    with subprocess.Popen([sys.executable, "-c", script, *arguments, "-j1"], stderr=subprocess.PIPE) as run:
        assert run.stderr.readline() == b"scale: safe\n"
        while not Path("worker").is_symlink() and run.poll() is None:
            time.sleep(0.01)
        run.terminate()
        assert (run.wait(), b"Traceback" in run.stderr.read()) == (130, False)
    with pytest.raises(ProcessLookupError):
        os.kill(int(os.readlink("worker")), 0)
    assert Path("out.cu").read_text() == "earlier"
    assert (tilex(*arguments).status, "scale" in Path("out.cu").read_text()) == (1, True)


def test_a_terminal_gets_a_progress_bar(library):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*TILEX, "check", "lib"], stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
        assert b"\x1b" not in run.stdout.read()
    assert b"checking" in shown and b"2/3" in shown


def test_one_finding_stands_for_all_instantiations(tilex):
    Path("a b.metal").write_text(TEMPLATE)
    done = tilex("check", "a b.metal", "--sarif", "out.sarif")
    assert done.err.count("error: race") == 1
    assert "flip_i32: unsafe\n  as above: race at a b.metal:" in done.out
    [run] = json.loads(Path("out.sarif").read_text())["runs"]
    [race] = [result for result in run["results"] if result["ruleId"] == "race"]
    assert (race["level"], race["properties"]["kernels"]) == ("error", ["flip_f32", "flip_i32"])
    places = [item["physicalLocation"] for item in race["locations"] + race["relatedLocations"]]
    assert {(at["artifactLocation"]["uri"], at["region"]["startLine"]) for at in places} == {
        ("a%20b.metal", n) for n in (5, 6)
    }
    assert "race" in {rule["id"] for rule in run["tool"]["driver"]["rules"]}
    assert json.loads(tilex("check", "a b.metal", "--sarif", "-").out)["runs"] == [run]
    assert "would overwrite" in tilex("check", "a b.metal", "--sarif", "a b.metal").err


def test_fail_on_sets_the_least_that_fails(tilex, source, checks):
    source("scale", "textured", "racy", launch=False)
    levels = ("never", "unsafe", "unknown", "unsupported", "warning", "conditional")
    statuses = {"racy": [0, 1, 1, 1, 1, 1], "textured": [0, 0, 0, 3, 3, 3], "scale": [0, 0, 0, 0, 0, 1]}
    for name, expected in statuses.items():
        assert [tilex("check", "k.metal", "-k", name, "--fail-on", level).status for level in levels] == expected
    assert tilex("check", "missing.metal", "--fail-on", "never").status == 2


def test_a_baseline_excuses_known_findings_wherever_they_move(tilex, source):
    path = source("racy", "textured", launch=False)
    assert tilex("check", path, "--write-baseline", "known.json").status == 0
    text = "// two more\n\n" + path.read_text().replace("    y[i]", "\ty[i]")
    path.write_text(text)
    done = tilex("check", path, "--baseline", "known.json", "--sarif", "out.sarif")
    assert (done.status, "error" in done.err, "racy: unsafe\n  in the baseline: race" in done.out) == (0, False, True)
    assert {item["baselineState"] for item in json.loads(Path("out.sarif").read_text())["runs"][0]["results"]} == {
        "unchanged"
    }
    path.write_text(
        text + text[text.index("kernel void racy") : text.index("kernel void text")].replace("racy", "copy")
    )
    done = tilex("check", path, "--baseline", "known.json", "--json")
    assert (done.status, {name for item in done.json["findings"] if not item["known"] for name in item["kernels"]}) == (
        1,
        {"copy"},
    )
    assert "were not met" in tilex("check", source("scale"), "--baseline", "known.json").err
    assert tilex("check", path, "--baseline", path).status == 2
