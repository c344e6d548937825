"""The rules of the package's layout."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "transpiler" / "tilex"
STAGES = ["ir", "lift", "safety", "rewrite", "lower", "run", "cli"]


def imported_stages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (
                stage for package, *rest in names if package == "tilex" for stage in rest[:1] if stage in STAGES
            )


def test_a_stage_imports_only_those_before_it():
    files = [(stage, path) for stage in STAGES for path in (PACKAGE / stage).rglob("*.py")]
    late = [
        (path, other)
        for stage, path in files
        for other in imported_stages(path)
        if STAGES.index(other) > STAGES.index(stage)
    ]
    assert len(files) > 100
    assert late == []


def test_no_emitter_or_route_imports_a_lifter():
    files = [path for stage in ("rewrite", "lower", "run") for path in (PACKAGE / stage).rglob("*.py")]
    assert [path for path in files if "lift" in imported_stages(path)] == []
