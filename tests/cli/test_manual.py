"""The walk-through and the examples of the manual do what they show."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page):
    """Each fenced block's language, its `key=value` marks and its text."""
    for opening, text in re.findall(r"(?ms)^```(.*?)\n(.*?)^```$", (ROOT / "docs" / page).read_text()):
        language, *marks = opening.split(" ")
        yield language, dict(mark.split("=") for mark in marks), text


def pattern(shown):
    """`...` is any lines where it stands alone, and else any part of a line."""
    lines = (re.escape(line).replace(re.escape("..."), ".*") + "\n" for line in shown.splitlines())
    return "".join("(.*\n)*" if line == ".*\n" else line for line in lines)


def sessions(text):
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)


def test_the_walk_through_prints_what_it_shows(tilex):
    commands = []
    for language, marks, text in blocks("walkthrough.md"):
        if language != "console":
            Path(marks["file"]).write_text(text)
        for command, shown in sessions(text):
            program, *arguments = shlex.split(command)
            if program == "cat":
                printed = Path(*arguments).read_text()
            else:
                done = tilex(*arguments)
                assert done.status == int(marks.get("status", 0)), done.err
                printed = done.err + done.out
                commands.append(arguments[0])
            assert re.fullmatch(pattern(shown), printed), f"{command}\n{printed}"
    assert commands == ["init", "check", "lift", "lower", "lower", "verify", "explain"]


def test_the_api_example_runs(tilex, capsys):
    Path("corpus").symlink_to(ROOT / "corpus")
    [(_, _, script)] = blocks("api.md")
    exec(script, {})
    assert "vec_add safe []" in capsys.readouterr().out
    assert "def rms_norm(" in Path("rms_norm.py").read_text()


def test_the_manual_links_to_pages_and_headings_that_exist():
    broken = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for file, heading in re.findall(r"\]\(((?:[\w/.-]+\.md)?)(?:#([\w-]+))?\)", prose):
            target = page.parent / file if file else page
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles}
            if not titles or (heading and heading not in anchors):
                broken.append(f"{page.name}: {file}#{heading}")
    assert broken == []
