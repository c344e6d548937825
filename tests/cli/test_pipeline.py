"""How the pipeline takes each answer of a stage. The stages are real, but for the one answer under test."""

from dataclasses import replace
from pathlib import Path

import pytest

from tilex.cli import pipeline
from tilex.ir.errors import CapacityError
from tilex.lower import targets
from tilex.rewrite import fitting
from tilex.safety.verdict import Finding, Verdict


def doubt_checks(monkeypatch, when, verdict=Verdict.UNKNOWN, kind="bounds"):
    """Make the checker answer `verdict` wherever `when(kernel, device)` holds."""
    check = pipeline.check
    finding = Finding(kind, "unknown" if verdict is Verdict.UNKNOWN else "error", None, "no answer")

    def doubting(kernel, device):
        report = check(kernel, device)
        return replace(report, verdict=verdict, findings=(finding,)) if when(kernel, device) else report

    monkeypatch.setattr(pipeline, "check", doubting)


def offer_stages(monkeypatch, *stages):
    fit = fitting.fit
    monkeypatch.setattr(
        fitting, "fit", lambda *args, **more: (replace(next(fit(*args, **more)), stages=n) for n in stages)
    )


def test_an_unproved_source_stays_unproved_through_tile_text(tilex, source, monkeypatch):
    doubt_checks(monkeypatch, lambda kernel, device: device.name == "apple7")
    refused = tilex("lift", source("scale"))
    assert (refused.status, refused.out) == (1, "")
    assert "--allow-unproved" in refused.err
    lifted = tilex("lift", "k.metal", "--allow-unproved")
    assert lifted.status == 0
    assert tilex("lower", "--target", "cuda", stdin=lifted.out).status == 1
    lowered = tilex("lower", "--target", "cuda", "--allow-unproved", stdin=lifted.out)
    assert lowered.status == 0
    assert "NOT PROVED SAFE" in lowered.out


def test_a_fitted_form_that_is_not_proved_is_unknown(tilex, source, monkeypatch):
    doubt_checks(monkeypatch, lambda kernel, device: device.name == "sm_90")
    done = tilex("check", source("scale"), "--target", "cuda", "--json")
    assert (done.status, done.json["kernels"][0]["verdict"]) == (1, "unknown")
    assert "the source was proved, but not its form as rewritten for sm_90" in done.err


def test_a_fitted_form_that_is_refuted_is_never_emitted(tilex, source, monkeypatch):
    doubt_checks(monkeypatch, lambda kernel, device: device.name == "sm_90", Verdict.UNSAFE)
    done = tilex("lower", source("scale"), "--target", "cuda", "--allow-unproved")
    assert (done.status, done.out) == (1, "")


def test_forms_that_do_not_fit_give_way_to_the_next(tilex, source, monkeypatch):
    emit, emitted = targets.emit, []

    def cramped(checked, *others):
        emitted.append(checked.kernel.stages)
        if checked.kernel.stages > 1:
            raise CapacityError(f"{checked.kernel.stages} stages are too many")
        return emit(checked, *others)

    monkeypatch.setattr(targets, "emit", cramped)
    doubt_checks(monkeypatch, lambda kernel, device: kernel.stages == 4, Verdict.UNSAFE, "capacity")
    offer_stages(monkeypatch, 4, 3, 1, 0)
    assert tilex("lower", source("scale"), "--target", "cuda").status == 0
    assert emitted == [3, 1]
    offer_stages(monkeypatch, 3, 2)
    done = tilex("lower", "k.metal", "--target", "cuda")
    assert (done.status, done.out) == (1, "")
    assert "capacity: 2 stages are too many" in done.err


def test_the_first_provable_thread_count_is_kept_else_the_first(tilex, source, monkeypatch):
    tried = []
    doubt_checks(monkeypatch, lambda kernel, device: tried.append(kernel.threads[0]) or len(tried) != 2)
    [kernel] = tilex("check", source("scale", launch=False), "--json").json["kernels"]
    assert (kernel["verdict"], len(tried)) == ("conditional", 2)
    assert f"grid = [cdiv(n, {tried[1]})]" in kernel["assumed"]
    [kernel] = tilex("check", "k.metal", "--json").json["kernels"]
    assert kernel["verdict"] == "unknown"
    assert f"grid = [cdiv(n, {tried[0]})]" in kernel["assumed"]


@pytest.mark.parametrize("fault", [KeyError("a\nb"), RecursionError(), MemoryError()])
def test_a_crash_is_one_kernels_internal_error(tilex, source, monkeypatch, fault):
    check = pipeline.check

    def crashing(kernel, device):
        if kernel.name == "racy":
            raise fault
        return check(kernel, device)

    monkeypatch.setattr(pipeline, "check", crashing)
    done = tilex("check", source("racy", "scale"))
    assert done.status == 3
    assert "scale: safe" in done.out
    assert f"internal error: {type(fault).__name__}" in done.err
    monkeypatch.setenv("TILEX_TRACEBACK", "1")
    with pytest.raises(type(fault)):
        tilex("check", "k.metal")


def test_an_interrupt_leaves_no_file(tilex, source, monkeypatch):
    def interrupted(path, target):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    assert tilex("lift", source("scale"), "-o", "k.tile").status == 130
    assert sorted(path.name for path in Path().iterdir()) == ["k.metal", "k.metal.toml"]
