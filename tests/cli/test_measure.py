"""`bench` and `tune` without a GPU: the forms run in emulation, and a made-up clock times them."""

import itertools
import re
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tilex.ir.errors import ToolchainError
from tilex.run import bench, routes, timing
from tilex.run.threads import nvcc

TUNING = Path("k.metal.tuning.toml")
SIZE = ("--size", "n=5000")


def clock(*times):
    return itertools.cycle(times).__next__


def test_rounds_go_a_b_b_a_so_that_drift_cancels():
    order, ticks = [], itertools.count(100)
    ratio = timing.paired(*(lambda side=side: order.append(side) or next(ticks) for side in "AB"), rounds=5)
    assert "".join(order) == "ABBA" * 5
    assert ratio.rounds == (1.0,) * 5
    assert ratio.outcome == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("rounds", "median", "outcome"),
    [
        ((80, 81, 79, 80, 82), 0.8, "faster"),
        ((120, 121, 119, 120, 122), 1.2, "slower"),
        ((90, 90, 90, 90, 105), 0.9, "INCONCLUSIVE"),
    ],
)
def test_an_effect_counts_only_past_the_spread(rounds, median, outcome):
    ratio = timing.paired(clock(*(time for time in rounds for _ in "AA")), clock(100), rounds=5)
    assert (ratio.median, ratio.outcome) == (pytest.approx(median), outcome)
    assert ratio.spread == pytest.approx((max(rounds) - min(rounds)) / 100)


def test_fewer_than_five_rounds_are_refused(tilex, source):
    with pytest.raises(ValueError, match="at least 5"):
        timing.paired(clock(1), clock(1), rounds=4)
    assert tilex("bench", source("scale"), "--rounds", 4).status == 2


@pytest.fixture
def rig(monkeypatch):
    """CUDA runs in emulation, TileLang is missing, and NumPy stands in for the other targets."""

    class FakeRig(bench.Rig):
        timed: list = []  # noqa: RUF012
        microseconds = staticmethod(lambda form: 100)
        spoils = staticmethod(lambda form, values: False)

        def __init__(self):
            pass

        def build(self, forms, values):
            pass

        def run(self, form, values):
            if form.label == "tilelang":
                raise ToolchainError("TileLang is missing")
            if form.label == "cuda":
                return routes.run(*form.request(values))
            factor = 4 if self.spoils(form, values) else 3
            return bench.Outcome({"x": values["x"], "y": values["x"] * factor}, "NumPy")

        load = run

        def seconds(self, form):
            self.timed.append(form)
            return self.microseconds(form) * 1e-6

    monkeypatch.setattr(bench, "Rig", FakeRig)
    monkeypatch.setattr("tilex.run.doctor._PROBES", (("GPU", "", lambda: "<a & b>", ""),))
    return FakeRig


def test_bench_ranks_the_targets_and_draws_them(tilex, source, rig):
    rig.microseconds = staticmethod(lambda form: {"triton": 100, "cuda": 50, "mojo": 80}[form.label])
    done = tilex("bench", source("scale"), *SIZE, "--json", "--plot", "times.svg")
    [kernel] = done.json["kernels"]
    assert (done.status, done.json["machine"], kernel["sizes"]) == (0, {"GPU": "<a & b>"}, {"n": 5000})
    assert (kernel["baseline"], kernel["best"], kernel["margin"]["over"]) == ("triton", "cuda", "mojo")
    assert kernel["times"]["cuda"]["rounds"] == pytest.approx([0.5] * 7)
    assert kernel["not_timed"] == {"tilelang": "TileLang is missing"}
    picture = ElementTree.parse("times.svg").getroot()
    assert "<a & b>" in "".join(picture.itertext())
    widths = [float(bar.get("width")) for bar in picture.findall("{*}rect")[1:]]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 0.5, 0.8])


def test_bench_calls_a_close_race_inconclusive(tilex, source, rig):
    noisy = clock(90, 90, 104, 104, 99, 99)
    rig.microseconds = staticmethod(lambda form: noisy() if form.label == "mojo" else 100)
    done = tilex("bench", source("scale"), *SIZE, "-t", "triton", "-t", "mojo")
    assert done.status == 0
    assert re.search(r"best: \w+, against \w+ .* INCONCLUSIVE; a tie", done.out)


@pytest.mark.parametrize(("is_large", "words"), [(False, "from the source"), (True, "from triton at the timed size")])
def test_a_wrong_form_is_never_timed(tilex, source, rig, is_large, words):
    rig.spoils = staticmethod(lambda form, values: form.label == "mojo" and (values["n"] == 5000) == is_large)
    done = tilex("bench", source("scale"), *SIZE, "-t", "triton", "-t", "mojo")
    assert done.status == 1
    assert f"mojo      failed: differs {words}" in done.out
    assert {form.label for form in rig.timed} == {"triton"}


def test_a_named_target_must_run_and_sizes_must_be_admitted(tilex, source, rig):
    path = source("scale")
    assert tilex("bench", path, *SIZE, "-t", "triton", "-t", "tilelang").status == 2
    for size, words in (("m=4", "no size or scalar m"), ("n=0", "do not admit"), ("n", "NAME=NUMBER")):
        done = tilex("bench", path, "--size", size, "-t", "triton")
        assert (done.status, words in done.err) == (2, True)


def test_both_need_a_gpu(tilex, source, monkeypatch):
    monkeypatch.setenv("PATH", "")
    nvcc.local_architecture.cache_clear()
    for command in ("bench", "tune"):
        done = tilex(command, source("scale"), "-t", "cuda")
        assert (done.status, "no NVIDIA GPU" in done.err) == (2, True)
    assert not TUNING.exists()


def schedule(form):
    """The tile and the threads of an output."""
    launch = form.output.launch
    return int(re.search(r"\d+", launch.grid[0])[0]), launch.threads[0]


def test_tune_saves_the_fastest_right_schedule_for_lower(tilex, source, rig):
    """The clock likes large tiles and 64 threads, but the largest tile is wrong."""
    rig.microseconds = staticmethod(lambda form: 1e6 / schedule(form)[0] + schedule(form)[1] / 8)
    rig.spoils = staticmethod(lambda form, values: schedule(form)[0] == 8192)
    path = source("scale")
    usual = {target: tilex("lower", path, "-t", target).out for target in ("triton", "cuda")}
    done = tilex("tune", path, "-t", "triton", *SIZE, "--json")
    [kernel] = done.json["kernels"]
    assert (done.status, kernel["schedule"]) == (0, {"elements": 4096, "threads": 64})
    assert any("differs from the source" in attempt["problem"] for attempt in kernel["attempts"])
    assert 8192 not in {schedule(form)[0] for form in rig.timed}
    assert tomllib.loads(TUNING.read_text())["version"] == 1

    tuned = tilex("lower", path, "-t", "triton")
    assert "tl.arange(0, 4096)" in tuned.out
    assert "num_warps=2" in tuned.out
    assert "tuned for triton: elements = 4096, threads = 64" in tuned.err
    assert tilex("lower", path, "-t", "cuda").out == usual["cuda"]
    assert "4096" not in tilex("lower", path, "-t", "triton", "--device", "sm_80").out

    # Tuning again starts from the defaults, and keeps other targets' tables.
    rig.microseconds = staticmethod(lambda form: 100)
    assert len(tilex("tune", path, "-t", "mojo", *SIZE, "--budget", 2, "--json").json["kernels"][0]["attempts"]) == 2
    assert tilex("lower", path, "-t", "triton").out == tuned.out
    assert "clearly faster" in tilex("tune", path, "-t", "triton", *SIZE, "--budget", 2).out
    assert tilex("lower", path, "-t", "triton").out == usual["triton"]


def test_tune_saves_nothing_if_the_default_is_wrong(tilex, source, rig):
    rig.spoils = staticmethod(lambda form, values: True)
    assert tilex("tune", source("scale"), "-t", "triton", *SIZE).status == 1
    assert not TUNING.exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version = 2", "version 2"),
        ("version =", "not valid TOML"),
        ("version = 1\nkernels = 3", "holds only"),
        ("version = 1\n[kernels.scale.msl]\ndevice = 'sm_90'", "the target is one of"),
        ("version = 1\n[kernels.scale.cuda]\ndevice = 'sm_90'\nthread = 64", "did you mean threads"),
        ("version = 1\n[kernels.scale.cuda]\ndevice = 'sm_90'\nelements = 1000", "power of two"),
        ("version = 1\n[kernels.scale.cuda]\ndevice = 'sm_90'\nstages = true", "whole number"),
    ],
)
def test_a_bad_tuning_file_is_refused(tilex, source, text, words):
    TUNING.write_text(text)
    done = tilex("lower", source("scale"), "-t", "cuda")
    assert (done.status, words in done.err, done.out) == (2, True, "")


def test_bench_counts_apple_and_ascend_targets_and_times_neither(tilex, tmp_path):
    (tmp_path / "twice.tile").write_text(
        "@kernel(grid=cdiv(n, 64))\ndef twice(x: f16[n], y: Out[f32[n]]):\n"
        "    i = block(0) * 64\n    y[i:i + 64] = f32(x[i:i + 64]) * 2.0\n"
    )
    done = tilex("bench", "twice.tile", "-t", "msl", "-t", "ascendc", *SIZE, "--json")
    [kernel] = done.json["kernels"]
    assert done.status == 0
    assert "times" not in kernel
    for counts in (kernel["counts"]["msl"], kernel["counts"]["ascendc"]):
        assert (counts["bytes_read"], counts["bytes_written"], counts["matrix_instructions"]) == (10_000, 20_000, 0)
