"""Bad input gets a diagnostic and its exit status: no traceback, no lost or half-written file."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tilex.cli import files
from tilex.ir.errors import InputError


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("check missing.metal", "does not exist"),
        ("lift .", "is a folder"),
        ("check k.metal.toml", "--from"),
        ("check k.metal -k scael", "did you mean scale?"),
        ("check k.metal --launch missing.toml", "cannot read"),
        ("check k.metal -D 1=2", "NAME=VALUE"),
        ("check k.metal --target msl --device sm_90", "use apple7"),
        ("lower --target cuda", "standard input is empty"),
        ("lower k.metal", "--target"),
        ("lower k.metal --target all", "name a folder"),
        ("lift k.metal -o .", "is a folder"),
        ("lift k.metal -o k.metal/out.tile", "cannot write"),
        ("run k.metal --inputs k.metal.toml -o out.npz", "no .npz file"),
        ("run k.metal --inputs missing.npz -o out.npz", "cannot read"),
        ("verify k.metal --rtol nan", "finite"),
    ],
)
def test_bad_input_has_status_two(tilex, source, arguments, words):
    source("scale")
    done = tilex(*arguments.split())
    assert (done.status, done.out) == (2, "")
    assert words in done.err
    assert sorted(os.listdir()) == ["k.metal", "k.metal.toml"]


def test_a_table_must_name_a_kernel(tilex, source):
    source("scale")
    Path("k.metal.toml").write_text("# launches\n[sclae]\nthreads = [64]\n")
    done = tilex("check", "k.metal", "--json")
    [error] = done.json["errors"]
    assert (done.status, error["file"], error["line"], error["remedy"]) == (2, "k.metal.toml", 2, "did you mean scale?")


def test_a_size_cannot_be_its_own_buffer(tilex, source):
    source("scale")
    Path("k.metal.toml").write_text('[scale]\nbuffers = { x = "f32[n]", n = "f32[n]" }\n')
    done = tilex("check", "k.metal")
    assert (done.status, "n is both a buffer and one of its sizes" in done.err) == (2, True)


def test_faults_in_piped_text_quote_its_line(tilex, source):
    text = tilex("lift", source("scale")).out + "def broken(:\n"
    done = tilex("lower", "--target", "cuda", stdin=text)
    assert done.status == 2
    assert f"<stdin>:{len(text.splitlines())}:" in done.err
    assert "def broken(:" in done.err


def test_pickled_inputs_are_refused(tilex, source):
    np.savez("in.npz", x=np.array([{}], dtype=object))
    done = tilex("run", source("scale"), "--inputs", "in.npz", "-o", "out.npz")
    assert done.status == 2
    assert "no .npz file of numbers" in done.err


@pytest.mark.parametrize(
    "arguments",
    [
        "lift msl/scale.metal -o msl/scale.metal",
        "lift msl/scale.metal -o msl/scale.metal.toml",
        "lower msl/scale.metal --target msl -o link.metal",
        "lower msl/scale.metal --target msl -o msl/../msl/scale.metal",
        "lower msl/scale.metal --target all -o .",
        "lower msl/scale.metal --target cuda --launch other.toml -o other",
        "run msl/scale.metal --inputs other.toml -o other.toml",
    ],
)
def test_an_output_never_replaces_an_input(tilex, source, arguments):
    Path("msl").mkdir()
    Path("link.metal").symlink_to(source("scale", file="msl/scale.metal"))
    Path("other.toml").write_text("[scale]\n")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    done = tilex(*arguments.split())
    assert done.status == 2
    assert "would overwrite" in done.err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_files_are_written_together_or_not_at_all(tmp_path):
    (tmp_path / "code").write_text("earlier")
    with pytest.raises(InputError, match="cannot write"):
        files.write_all({tmp_path / "code": b"new", tmp_path / "code" / "inside": b"new"})
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("code", "earlier")]


def test_a_named_pipe_is_written_in_place(tilex, source):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert tilex("lower", source("scale"), "--target", "cuda", "-o", "pipe").status == 0
    assert b"scale" in os.read(reader, 1 << 16)
    os.close(reader)
    assert Path("pipe").is_fifo()
    assert not Path("pipe.toml").exists()


def test_kernel_names_cannot_leave_the_output_folder_or_collide():
    assert files.file_stems(["../up", "Sum", "sum"]) == {"../up": "___up", "Sum": "Sum", "sum": "sum_"}


def test_source_text_reaches_the_terminal_as_text(tilex, source):
    path = source("racy")
    path.write_text(path.read_text().replace("63 - i];", "63 - i]; // \x1b]0;title\x07 \x9b2J \u202e [red]é[/red]"))
    err = tilex("check", path).err
    assert r"// \x1b]0;title\x07 \x9b2J \u202e [red]é[/red]" in err
    assert all(line.isprintable() for line in err.split("\n"))


def test_a_closed_pipe_ends_the_command_quietly(source):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tilex", "check", source("scale")]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
