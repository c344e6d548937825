"""The corpus. Every kernel, source and target is covered here; `make verify` runs every combination."""

import re
import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir import ops, walk
from tilex.ir.kernel import Space
from tilex.ir.languages import LANGUAGES
from tilex.ir.launch import format_launches, launch_path
from tilex.lower.targets import TARGETS, assemble
from tilex.run.verify import Settings, Trial
from tilex.safety.verdict import Verdict

CORPUS = Path(__file__).parent.parent / "corpus"
VERIFY = runpy.run_path(str(CORPUS / "verify.py"))
SOURCES = ["msl", "mojo", "triton", "ascendc"]
KERNELS = sorted(path.stem for path in (CORPUS / "tile").glob("*.tile"))
NEEDS = {"mojo": "mojo", "triton": "triton", "tilelang": "tilelang"}


def path_of(language, name):
    return CORPUS / language / (name + LANGUAGES[language].endings[0])


@cache
def lift(path):
    unit = pipeline.open_unit(path, Options())
    return unit, pipeline.lift_kernel(unit, unit.names[0], Options())


def lower(lifted, target):
    return pipeline.lower_kernel(lifted, target, LANGUAGES[target].device, Options())


def assert_agrees(unit, lifted, lowered=()):
    reference = VERIFY["numpy_route"](VERIFY["REFERENCES"][lifted.name])
    subject = replace(running.subject_of(unit, lifted, lowered), reference=reference)
    result = Trial(subject, Settings(work=2000, compile_checks=False)).run()
    assert result.passed, [item for item in result.comparisons if not item.passed] or result.problem
    assert {"raised", "source", *(item.target for item in lowered)} <= {item.label for item in result.comparisons}


@pytest.mark.parametrize("language", SOURCES)
@pytest.mark.parametrize("name", KERNELS)
def test_a_source_is_safe_raised_and_converted(language, name):
    # The rotation starts where attention misses TileLang, which takes a minute over it.
    target = list(TARGETS)[(2 + KERNELS.index(name) * len(SOURCES) + SOURCES.index(language)) % len(TARGETS)]
    for needed in {language, target} & NEEDS.keys():
        pytest.importorskip(NEEDS[needed])
    unit, lifted = lift(path_of(language, name))
    lowered = lower(lifted, target)
    assert (lifted.verdict, lowered.verdict) == (Verdict.SAFE, Verdict.SAFE)
    assert walk.used_buffers(lifted.kernel, Space.SCRATCH) == []
    products = [node for node in walk.postorder(walk.all_inputs(lifted.kernel.body)) if isinstance(node, ops.Dot)]
    assert name != "matmul" or len(products) == 1
    assert_agrees(unit, lifted, [lowered])


@pytest.mark.parametrize("name", KERNELS)
def test_a_tile_kernel_agrees_and_comes_back_from_a_source_language(name, tmp_path):
    target = SOURCES[(1 + KERNELS.index(name)) % len(SOURCES)]  # round_trip.py has the slow unrolled products
    pytest.importorskip(NEEDS.get(target, "numpy"))
    unit, lifted = lift(path_of("tile", name))
    assert_agrees(unit, lifted)
    emitted, path = lower(lifted, target).emitted, tmp_path / path_of(target, name).name
    path.write_text(assemble([emitted]))
    launch_path(path).write_text(format_launches({name: emitted.launch}))
    unit, again = lift(path)
    assert again.verdict is Verdict.SAFE
    assert_agrees(unit, again)


@pytest.mark.parametrize(("language", "name"), [("msl", "rope"), ("triton", "q_proj"), ("ascendc", "rms_norm")])
def test_example_sizes_change_no_output(language, name, tmp_path):
    original = path_of(language, name)
    table = launch_path(original).read_text()
    changed = re.sub(r"(?m)^example = .*", lambda line: re.sub(r"= (\d+)\b(?!e)", r"= \g<1>0", line[0]), table)
    (copy := tmp_path / original.name).write_text(original.read_text())
    launch_path(copy).write_text(changed)
    assert changed != table
    for target in TARGETS:
        first, second = (assemble([lower(lift(path)[1], target).emitted]) for path in (original, copy))
        assert first == second


def test_the_tile_kernels_are_short():
    lines = [line for name in KERNELS for line in path_of("tile", name).read_text().splitlines()]
    assert len(KERNELS) == 16
    assert len(lines) <= 223
