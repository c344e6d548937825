"""Malformed files are refused, other spellings change nothing, and text from a source stays text."""

import ast
import random
import re
import tomllib
from pathlib import Path

import pytest

import malformed
import tilex as api
from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.cli.stack import deep_stack

CASES = malformed.cases()


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("bomb cpp")])
def test_a_malformed_file_is_refused_by_name(tilex, name):
    files, named, words = CASES[name]
    done = tilex("lift", malformed.write(files, "."))
    assert (done.status in (2, 3), done.out) == (True, "")
    assert re.match(rf"{re.escape(named)}[:\d]* error: .*{words}", done.err, re.DOTALL), done.err
    assert "internal error" not in done.err


@pytest.mark.parametrize("ending", malformed.SAMPLES)
def test_how_a_file_is_saved_changes_no_output(tilex, ending):
    def resaved(text, comment):
        lines = [re.sub(r"^(    )+", lambda found: "\t" * (len(found[0]) // 4), line) for line in text.split("\n")]
        lines[1:1] = [f"{comment} größe, 行の和 \u2028 😀"]
        return b"\xef\xbb\xbf" + "\r\n".join(lines).encode()

    plain = malformed.sample(ending)
    odd = Path("a földer, with spaces", plain.name)
    odd.parent.mkdir()
    odd.write_bytes(resaved(plain.read_text(), "//" if ending in ("metal", "cpp") else "#"))
    if ending != "tile":
        Path(f"{odd}.toml").write_bytes(resaved(Path(f"{plain}.toml").read_text(), "#"))
    done = tilex("lower", odd, "--target", "triton")
    assert (done.status, done.out) == (0, tilex("lower", plain, "--target", "triton").out)


def test_a_path_and_a_name_stay_text_in_every_output(tilex, source):
    path = source("scale", file='k * """ \'\nLEAK ??%s{{7}}\rLEAK\\\n.metal', launch=False)
    path.write_text(path.read_text().replace("kernel void", r'[[host_name("s\"; */ \\ {0}\nLEAK(")]] kernel void'))
    lowered = api.lower(api.lift(path), "all")
    assert len(lowered.save_all("out")) == 14
    for output in (item for item in Path("out").rglob("*") if item.is_file()):
        text = output.read_bytes().decode()
        if output.suffix == ".toml":
            assert list(tomllib.loads(text)) == [lowered[0].name]
            continue
        assert "\r" not in text and not re.search(r"//.*\\\n", text)
        code = ast.unparse(ast.parse(text)) if output.suffix == ".py" else re.sub(r"(?m)^(//|#) .*", "", text)
        assert not re.search(r"\bLEAK\b", re.sub(r'"(\\.|[^"\\\n])*"', "", code)), output


def mutants(text, count, seed):
    """Copies with a few words or lines dropped, doubled, swapped or replaced."""
    rng, odd = random.Random(seed), ["(", "]", "'", "-", "0", "1e999", "9" * 30, "\n", "\t", "é", "", ".", "=", "None"]
    for _ in range(count):
        parts = rng.choice([re.findall(r"\w+|\W", text)] * 3 + [text.splitlines(keepends=True)])
        places = [place for place, part in enumerate(parts) if part.strip()]
        for _ in range(rng.choice((1, 1, 2, 4))):
            here, there = rng.choice(places), rng.choice(places)
            parts[here] = rng.choice(["", parts[here] * 2, parts[there], parts[there], rng.choice(odd)])
        yield "".join(parts)


@pytest.mark.parametrize(
    ("source_name", "victim"),
    [
        ("tile/attn_gqa.tile", ""),
        ("tile/argmax.tile", ""),
        ("mojo/rms_norm.mojo", ""),
        ("mojo/vec_add.mojo", ".toml"),
        ("triton/rope.py", ".toml"),
    ],
)
def test_seeded_mutants_lift_or_are_refused(tmp_path, monkeypatch, source_name, victim, count=80):
    monkeypatch.setenv("TILEX_TRACEBACK", "1")
    original, path, outcomes = malformed.CORPUS / source_name, tmp_path / Path(source_name).name, set()
    for ending in ("", ".toml")[: 1 + (original.suffix != ".tile")]:
        Path(f"{path}{ending}").write_text(Path(f"{original}{ending}").read_text())
    text = re.sub(r"(?m)^# .*\n", "", Path(f"{original}{victim}").read_text())
    for mutant in mutants(text, count, source_name):
        Path(f"{path}{victim}").write_text(mutant)
        try:
            with deep_stack():
                unit = pipeline.open_unit(path, Options())
                outcomes.add(bool(next(unit.lift(unit.names[0]))))
        except api.TilexError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_only_running_executes_a_source(tilex):
    text = malformed.sample("py").read_text()
    Path("helper.py").write_text("open('imported', 'w')\nEPS = 0.5\n")
    Path("k.py").write_text("from helper import EPS\nopen('executed', 'w')\n" + text.replace("+ eps", "+ EPS"))
    for command in (["lift"], ["check"], ["lower", "-t", "triton"], ["explain", "-t", "triton"], ["init", "-o", "-"]):
        assert tilex(*command, "k.py").status == 0
    assert sorted(path.name for path in Path().iterdir()) == ["helper.py", "k.py"]
