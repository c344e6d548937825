"""What Triton libraries need beyond single constructs: packages, host descriptors, locks and in-place updates."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir import walk
from tilex.ir.devices import DEVICES
from tilex.ir.errors import UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Const, For
from tilex.ir.parser import parse_kernels
from tilex.ir.printer import format_kernels
from tilex.ir.variants import variants_of
from tilex.run import routes
from tilex.run.verify import verify
from tilex.safety.invariants import candidate_invariants
from tilex.safety.verdict import Verdict

needs_triton = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")


@pytest.fixture(scope="module")
def unit():
    return pipeline.open_unit(Path(__file__).parent / "triton_kernels" / "libraries.py", Options())


def checked(unit, name):
    return pipeline.check_kernel(unit, name, Options())


@needs_triton
@pytest.mark.parametrize(
    "name", ["rolled", "defined_on_one_trip", "described", "locked", "networks", "name_used_again"]
)
def test_ir_computes_what_triton_does(name, unit):
    result = checked(unit, name)
    assert bool(result.checked) == (name != "locked")
    launch = unit.module.completed(name, unit.launch(name))
    verification = verify(result.kernel, unit.source, launch, None, [], work=1000)
    assert verification.passed
    assert verification.comparisons


def test_a_static_range_over_a_size_is_a_loop_where_it_can_be(unit):
    assert any(isinstance(stmt, For) for stmt in checked(unit, "rolled").kernel.body)
    assert "n = 4, a default" in checked(unit, "defined_on_one_trip").kernel.inferred


def test_inference_ends_where_two_loaded_offsets_share_one_axis(unit):
    assert checked(unit, "two_offsets").verdict is Verdict.CONDITIONAL


def test_a_sorting_network_gets_no_guesses_about_single_elements(unit):
    loops = [stmt for stmt in walk.statements(next(unit.lift("networks")).body) if isinstance(stmt, For)]
    [exchange] = [loop for loop in loops if not isinstance(loop.stop, Const)]
    guesses = candidate_invariants(exchange)
    assert guesses
    assert all([leaf for leaf in walk.leaves(fact) if leaf.shape] == [var] for var, fact in guesses)


def test_a_lock_is_unknown_and_is_printed_but_never_emitted(unit):
    options = Options(allow_unproved=True)
    result = pipeline.lift_kernel(unit, "locked", options)
    assert result.verdict is Verdict.UNKNOWN
    [again] = parse_kernels(format_kernels([result.kernel]), "locked.tile")
    assert len(walk.swaps(again.body)) == len(walk.swaps(result.kernel.body)) == 4
    lowered = pipeline.lower_kernel(result, "cuda", DEVICES["sm_90"], options)
    assert not lowered.emitted
    assert isinstance(lowered.error, UnsupportedError) or lowered.verdict is Verdict.UNSUPPORTED


def test_only_a_store_and_a_later_read_race_within_a_program(unit):
    result = checked(unit, "overwritten")
    assert (result.verdict, [(f.kind, f.severity) for f in result.findings]) == (Verdict.SAFE, [("race", "warning")])
    assert checked(unit, "read_back").verdict is Verdict.UNSAFE
    assert not checked(unit, "label_in_place").findings


def test_a_lone_early_load_does_not_keep_its_row_from_being_cut_to_fit(unit):
    lifted = pipeline.lift_kernel(unit, "label_in_place", Options())
    assert pipeline.lower_kernel(lifted, "ascendc", DEVICES["910b2"], Options()).emitted


@pytest.mark.parametrize(
    ("formula", "clauses"),
    [
        ("min(64, next_pow2(n))", ["16 < n <= 32", "32 < n"]),
        ("max(32, next_pow2(n))", ["n <= 32", "32 < n <= 64"]),
    ],
)
def test_a_clamped_power_of_two_picks_by_plain_bounds(formula, clauses):
    variants = variants_of("k", Launch(constants={"B": formula}, variants={"B": [32, 64]}))
    assert [clause for variant in variants for clause in variant.launch.requires] == clauses


@needs_triton
def test_the_route_finds_the_package_and_sees_it_change(tmp_path):
    for factor, root in enumerate(("one", "other"), 2):
        folder = tmp_path / root / "package" / "ops"
        folder.mkdir(parents=True)
        (folder.parent / "__init__.py").write_text(f"import triton.language as tl\nFACTOR = tl.constexpr({factor})\n")
        (folder / "__init__.py").write_text("from package import FACTOR\n")
        (folder / "kernel.py").write_text(
            "import triton\nimport triton.language as tl\nfrom . import FACTOR\n\n"
            "@triton.jit\ndef kernel(y):\n    tl.store(y, FACTOR)\n"
        )
        launch, values = Launch(grid=[1], buffers={"y": "i32[1]"}), {"y": np.zeros(1, np.int32)}
        assert routes.run(Source(folder / "kernel.py", "triton"), "kernel", launch, values).buffers["y"] == [factor]
