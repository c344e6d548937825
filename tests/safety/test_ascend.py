"""The rules of pipes, queues and on-chip memory."""

import re
import tomllib

import pytest

from ascend_support import MODEL_KERNELS, STYLES, TESTS, checked, line_of, raised, written
from tilex.ir.errors import TilexError
from tilex.ir.launch import Launch, read_launches

CASES = TESTS / "cases" / "ascendc"
EXPECTED = tomllib.loads((CASES / "expected.toml").read_text())
RULES = MODEL_KERNELS / "rules.cpp"
LAUNCHES = read_launches(STYLES.with_name("styles.cpp.toml"))
EXPLICIT = "// tilex: explicit-sync\n"
#: What the checker says where it differs from the CPU model. The safe ones break a limit that no access depends on.
DIFFERENT = {
    (core, rule): answer
    for answer, vector, cube in [
        ("safe", [3, 12], [14, 15, 17]),
        ("bounds", [15, 16, 19, 20], [13]),
        ("race", [17], []),
        ("unknown", [84], []),
        ("refused", [18, 21, 22, 23, 24, 25, 30, 42, 86, 87, 88], [10, 11, 12, 16]),
    ]
    for core, rules in (("vector", vector), ("cube", cube))
    for rule in rules
}


def faults(report):
    assert report.verdict.value == "unsafe", report.findings
    return [(finding.kind, finding.loc.line) for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name):
    launch = read_launches(CASES / f"{name}.toml")[name]
    assert not raised(checked(CASES / f"{name}_good.cpp", name, launch)).locals
    found = faults(checked(CASES / f"{name}_bad.cpp", name, launch))
    assert any(kind in EXPECTED[name]["kinds"] and line in EXPECTED[name]["lines"] for kind, line in found)


def model_rules(explicit_only=False):
    for number, line in enumerate(RULES.read_text().splitlines(), 1):
        if entry := re.search(r"void (\w+)_rules", line):
            core = entry[1]
        case = re.match(r" +case (\d+):.*?(?:// (explicit )?(\w+))?$", line)
        if case and core != "mixed" and (case[2] or not explicit_only):
            yield pytest.param(core, int(case[1]), case[3], number, id=f"{core}{case[1]}")


def rule_report(path, core, rule):
    buffers = {"x": "f32[1024]" if core == "vector" else "f16[2048]", "y": "f32[1024]"}
    return checked(path, f"{core}_rules", Launch(grid=[2], buffers=buffers, bind={"rule": rule}))


@pytest.fixture(scope="module")
def explicit_rules(tmp_path_factory):
    return written(tmp_path_factory.mktemp("rules"), RULES.read_text() + EXPLICIT)


@pytest.mark.parametrize(("core", "rule", "kind", "line"), list(model_rules()))
def test_agrees_with_the_cpu_model(explicit_rules, core, rule, kind, line):
    wanted = DIFFERENT.get((core, rule), kind or "safe")
    if wanted == "refused":
        with pytest.raises(TilexError) as caught:
            rule_report(explicit_rules, core, rule)
        assert caught.value.loc.line == line
    elif wanted in ("safe", "unknown"):
        assert rule_report(explicit_rules, core, rule).verdict.value == wanted
    else:
        assert (wanted, line) in faults(rule_report(explicit_rules, core, rule))


@pytest.mark.parametrize(("core", "rule", "kind", "line"), list(model_rules(explicit_only=True)))
def test_the_compiler_orders_some_pipes_itself(core, rule, kind, line):
    assert rule_report(RULES, core, rule).verdict.value == "safe"


@pytest.mark.parametrize(
    ("name", "old", "new", "kind"),
    [
        # The second trip takes the first one's buffer.
        ("toggled_buffers", "first ? ping.Get<float>() : pong.Get<float>()", "ping.Get<float>()", "sync"),
        ("halves_by_parity", "if (i >= 2) Wait", "if (i >= 3) Wait", "sync"),
        ("halves_by_parity", "if (i >= 2) Wait", "if (i >= 1) Wait", "sync"),
        # With one tile, the second flag is never set.
        ("halves_by_parity", "if (tiles > 1) Wait", "Wait", "sync"),
        # A core with no tiles has still fetched one.
        ("fetches_ahead", "if (GetBlockIdx() < tiles) op.CopyIn(GetBlockIdx());", "op.CopyIn(0);", "sync"),
        ("fetches_ahead", "(inQueue, 2, TILE * sizeof(T))", "(inQueue, 1, TILE * sizeof(T))", "sync"),
        ("finishes_behind", "Stages<float, 2>", "Stages<float, 1>", "sync"),
        ("finishes_behind", "op.Finish(tiles - 1);", "", "sync"),
        # The third trip finds no free buffer.
        ("registered_tiling", "    inQueue.FreeTensor(x);", "", "sync"),
        ("registered_tiling", "    Map(y, x, Count(tile));", "inQueue.FreeTensor(x); Map(y, x, Count(tile));", "sync"),
        ("registered_tiling", "Map(y, x, Count(tile));", "Map(y, x, Count(tile) / 8 * 8);", "uninit"),
        ("uneven_shares", "share + (core < extra);", "share + (core <= extra);", "bounds"),
        ("uneven_shares", "(core < extra ? core : extra)", "extra + 1", "bounds"),
        ("shared_queue", "(queue, 2, tile * 4)", "(queue, 2, tile * 800)", "capacity"),
        ("shared_queue", "(results, 1, tile * 4)", "(results, 1, tile * 2)", "bounds"),
        ("gathered_sums", "DataCopyPad(ends.out[first], sums, Span(rows));", "ends.out(first) = sums(0);", "race"),
    ],
)
def test_a_broken_kernel_is_unsafe(tmp_path, name, old, new, kind):
    text = STYLES.read_text()
    assert old in text
    assert kind in dict(faults(checked(written(tmp_path, text.replace(old, new)), name, LAUNCHES[name])))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("finishes_behind", "op.CopyIn(0);", "op.CopyIn(tiles - 1);"),
        ("halves_fetched_ahead", "ends.Load(both, 0, EVENT_ID0);", "ends.Load(both, n - 1, EVENT_ID0);"),
        ("halves_fetched_ahead", "ends.Load(both, 0, EVENT_ID0);", "ends.Load(both[TILE], 0, EVENT_ID0);"),
    ],
)
def test_a_first_fetch_that_breaks_the_pattern_is_not_passed(tmp_path, name, old, new):
    assert not checked(written(tmp_path, STYLES.read_text().replace(old, new)), name, LAUNCHES[name]).checked()


def test_a_hazard_names_both_accesses(tmp_path):
    path = written(tmp_path, STYLES.read_text() + EXPLICIT)
    report = checked(path, "shared_queue", LAUNCHES["shared_queue"])
    assert faults(report) == [("sync", line_of(path, "Adds(sum, sum"))]
    assert report.findings[0].other.line == line_of(path, "Add(sum, a, b")
