"""llama.cpp's RMS norm and matvec, unmodified, under the many launch files that are right for dense tensors."""

import json

import pytest

from safety.checking import checked, edited, errors
from tilex.safety.verdict import Verdict

NORM, MATVEC = "kernel_rms_norm_f32_4", "kernel_mul_mv_f16_f32_4"


def table(name, equalities=False, bind=None, requires=(), **keys):
    """A launch file. With `equalities`, what would be bound is required to be equal instead."""
    bind = {f"args.{field}": str(value) for field, value in bind.items()}
    requires = [*requires, *(f"{field} == {value}" for field, value in bind.items() if equalities)]
    keys |= {"requires": requires, "bind": {} if equalities else bind}

    def spelled(value):
        pairs = (f'"{key}" = {json.dumps(item)}' for key, item in value.items()) if isinstance(value, dict) else None
        return json.dumps(value) if pairs is None else f"{{ {', '.join(pairs)} }}"

    return "\n".join([f"[{name}]", *(f"{key} = {spelled(value)}" for key, value in keys.items())])


def buffer(dtype, extents, form):
    count = " * ".join(f"({extent})" for extent in extents)
    size = int(dtype[1:]) // 8
    return {
        "shaped": f"{dtype}[{', '.join(extents)}]",
        "flat": f"{dtype}[{count}]",
        "bytes": f"u8[{size} * {count}]",
        "byte rows": f"u8[{', '.join([*extents[:-1], f'{size} * {extents[-1]}'])}]",
    }[form]


def norm(threads, outer, form="shaped", equalities=False, n="n", shared="f32[32]"):
    """`outer` names the axes outside a row, innermost first."""
    bind = {"ne00_t": f"{n} // 4"} | ({} if n == "args.ne00" else {"ne00": n})
    for axis in range(1, len(outer) + 1):
        bind[f"nb{axis}"] = bind[f"nbf{axis}[0]"] = " * ".join(["4", n, *outer[: axis - 1]])
    tensor = buffer("f32", [*outer[::-1], n], form)
    buffers = {"src0": tensor, "dst": tensor, "shmem_f32": shared}
    return table(NORM, equalities, bind, [f"{n} % 4 == 0"], grid=outer, threads=[threads], buffers=buffers)


def matvec(groups, batch=(), form="shaped", equalities=False, requires=("n % 4 == 0", "rows % 2 == 0"), **sizes):
    """`batch` is the columns, then the heads and the sequences. `shared` heads use one matrix."""
    columns, heads, sequences = (*batch, "1", "1", "1")[:3]
    shared = sizes.get("shared", 1)
    rows, n = sizes.get("rows", "rows"), sizes.get("n", "n")
    matrices = str(int(heads) // shared)
    bind = {"ne00": n, "ne01": rows, "ne0": rows, "nb01": f"2 * {n}", "nr0": 2}
    if batch:
        bind |= {"ne1": columns, "nb02": f"2 * {n} * {rows}", "nb03": f"2 * {n} * {rows} * {matrices}"}
        bind |= {"nb11": f"4 * {n}", "nb12": f"4 * {n} * {columns}", "nb13": f"4 * {n} * {columns} * {heads}"}
    outer = [sequences, heads, columns][3 - len(batch) :]
    buffers = {
        "src0": buffer("f16", [*[sequences, matrices][3 - len(batch) :], rows, n], form),
        "src1": buffer("f32", [*outer, n], form),
        "dst": buffer("f32", [*outer, rows], form),
        "shmem": "u8[256]" if "byte" in form else "f32[64]",
    }
    constants = {"FC_mul_mv_nsg": groups, "FC_mul_mv_ne12": int(heads), "FC_mul_mv_r2": shared, "FC_mul_mv_r3": 1}
    grid = [sizes.get("blocks", f"cdiv({rows}, 2)"), columns, f"{heads} * {sequences}"]
    bind = {field: value for field, value in bind.items() if value != f"args.{field}"}
    return table(
        MATVEC, equalities, bind, requires, grid=grid, threads=[32, groups], buffers=buffers, constants=constants
    )


CHAINED = table(
    NORM,
    True,
    {"ne00": "4 * args.ne00_t", "nb1": "4 * args.ne00", "nb2": "args.nb1 * rows", "nb3": "args.nb2 * heads"}
    | {"nbf1[0]": "args.nb1", "nbf2[0]": "args.nb2", "nbf3[0]": "args.nb3"},
    grid=["rows", "heads", "batch"],
    threads=[128],
    buffers=dict.fromkeys(["src0", "dst"], "f32[batch, heads, rows, args.ne00]") | {"shmem_f32": "f32[32]"},
)
QUADS = table(
    NORM,
    False,
    {"ne00": "4 * quads", "ne00_t": "quads", "nb1": "16 * quads", "nbf1[0]": "16 * quads"},
    grid=["rows"],
    threads=[64],
    buffers=dict.fromkeys(["src0", "dst"], "f32[rows, quads, 4]") | {"shmem_f32": "f32[32]"},
    aliases=[["src0", "dst"]],
)
PADDED = table(
    NORM,
    False,
    {"ne00": "n", "ne00_t": "n // 4"},
    ["n % 4 == 0", *(f"args.{nb} {test}" for nb in ("nb1", "nbf1[0]") for test in (">= 4 * n", "% 16 == 0"))],
    grid=["rows"],
    threads=[256],
    buffers={"src0": "f32[rows, n]", "dst": "f32[rows, n]", "shmem_f32": "f32[32]"},
    strides={"src0": ["args.nbf1[0] // 4", 1], "dst": ["args.nb1 // 4", 1]},
)
THREE, FOUR = ["rows", "heads"], ["rows", "heads", "batch"]
FIELDS = {"rows": "args.ne01", "n": "args.ne00", "requires": ["args.ne00 % 4 == 0", "args.ne01 % 2 == 0"]}
LAUNCHES = {
    "norm, one SIMD group": norm(32, ["rows"]),
    "norm, 96 threads, 3-D": norm(96, THREE),
    "norm, 1024 threads, 4-D": norm(1024, FOUR),
    "norm, 4-D, equalities": norm(256, FOUR, equalities=True),
    "norm, 4-D, flat": norm(512, FOUR, "flat"),
    "norm, 4-D, bytes": norm(64, FOUR, "bytes", shared="u8[128]"),
    "norm, rows of bytes, equalities": norm(128, THREE, "byte rows", True),
    "norm, sized by its fields": norm(256, FOUR, n="args.ne00"),
    "norm, sized by its fields, equalities": norm(256, THREE, "flat", True, n="args.ne00"),
    "norm, each stride from the last": CHAINED,
    "norm, in place, in vectors": QUADS,
    "norm, padded rows": PADDED,
    "matvec, one SIMD group": matvec(1),
    "matvec, 3 groups, columns": matvec(3, ["columns"], blocks="rows // 2"),
    "matvec, 8 groups, 4-D": matvec(8, ["columns", "4", "batch"]),
    "matvec, 4-D, shared matrices, equalities": matvec(2, ["columns", "6", "batch"], equalities=True, shared=3),
    "matvec, 4-D, flat": matvec(4, ["columns", "2", "batch"], "flat", blocks="(rows + 1) // 2"),
    "matvec, 4-D, bytes": matvec(4, ["columns", "4", "batch"], "bytes", shared=2),
    "matvec, rows of bytes": matvec(5, ["columns"], "byte rows", True),
    "matvec, sized by its fields": matvec(4, ["columns", "1", "batch"], equalities=True, **FIELDS),
    "matvec, pairs of rows": matvec(2, ["columns"], requires=["n % 32 == 0"], rows="(2 * pairs)", blocks="pairs"),
}


def report_of(kernels, folder, text, source=None):
    name = NORM if NORM in text else MATVEC
    launch_file = folder / "launch.toml"
    launch_file.write_text(text)
    path = source or kernels / ("norm.metal" if name == NORM else "mul_mv.metal")
    return checked(path, name, launch_file, (kernels, kernels.parent, kernels.parent.parent))


@pytest.mark.parametrize("title", LAUNCHES)
def test_every_correct_launch_file_is_safe(ggml_kernels, tmp_path, title):
    report = report_of(ggml_kernels, tmp_path, LAUNCHES[title])
    assert (report.verdict, report.findings) == (Verdict.SAFE, ())


@pytest.mark.parametrize(
    ("after", "lines"), [("sumf = simd_sum(sumf);", {124, 147}), ("shmem_f32[sgitg] = sumf;\n    }", {147, 152})]
)
def test_each_barrier_of_the_norm_is_needed(ggml_kernels, tmp_path, after, lines):
    barrier = "\n\n    threadgroup_barrier(mem_flags::mem_threadgroup);"
    source = edited(ggml_kernels / "norm.metal", tmp_path, after + barrier, after + "\n\n", count=-1)
    report = report_of(ggml_kernels, tmp_path, norm(256, FOUR), source)
    assert report.verdict is Verdict.UNSAFE
    [race] = errors(report)
    assert (race.kind, {race.loc.line, race.other.line}) == ("race", lines)
    assert len(set(race.witness["threads"])) == 2


@pytest.mark.parametrize(("batch", "form"), [((), "shaped"), (("columns", "2", "batch"), "bytes")])
def test_the_matvec_reads_past_an_odd_number_of_rows(ggml_kernels, tmp_path, batch, form):
    report = report_of(ggml_kernels, tmp_path, matvec(4, batch, form, requires=["n % 4 == 0"]))
    assert report.verdict is Verdict.UNSAFE
    assert {(finding.kind, finding.loc.line) for finding in errors(report)} == {("bounds", 1112), ("bounds", 1123)}
    assert all(finding.witness["rows"] == 1 for finding in errors(report))
