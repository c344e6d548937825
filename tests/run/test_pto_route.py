"""The PTO interpreter: its operations against NumPy, and the limits that it keeps."""

import re

import numpy as np
import pytest

from tilex.ir.errors import InputError, RunError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import native, routes

X, Y = np.random.default_rng(0).standard_normal((2, 8, 64)).astype(np.float32)
WHOLE = "!pto.partition_tensor_view<?x?xf32>"
VIEW = f"!pto.tensor_view<?x?xf32> -> {WHOLE}"
TYPES = {
    **dict.fromkeys("abcw", "vec, 8x64xf32"),
    **dict.fromkeys(("i", "j", "k"), "vec, 8x64xi32"),
    "h": "vec, 8x64xf16",
    "bf": "vec, 8x64xbf16",
    "bits": "vec, 8x32xi8",
    "column": "vec, 8x1xf32, blayout=col_major",
    "row": "vec, 1x64xf32",
    "count": "vec, 1x64xi32",
    "turned": "vec, 64x8xf32",
    "part": "vec, 8x64xf32, valid=3x21",
    "padded": "vec, 8x64xf32, pad=3",
}
TYPES = {f"%{name}": f"!pto.tile_buf<{text}>" for name, text in TYPES.items()}
TYPES |= dict.fromkeys(("%px", "%py", "%pz", "%p"), WHOLE)
TYPES |= {"%half": "f32", "%s": "f32", "%five": "i32", "%c0": "index", "%c3": "index"}


def typed(body, types=TYPES):
    """Fills in the types of `ins(...)` and `outs(...)`, where a test leaves them out."""

    def group(match):
        return f"{match[1]}({match[2]} : {', '.join(types[name] for name in re.findall(r'%[a-z0-9]+', match[2]))})"

    return re.sub(r"\b(ins|outs)\(([^:()]*)\)", group, body)


def kernel(body):
    """The body is on line 3. It starts with x in %a and y in %b."""
    numbers = " ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 3, 8, 21, 64))
    views = " ".join(
        f"%v{n} = pto.make_tensor_view %{n}, shape = [%c8, %c64], strides = [%c64, %c1] : !pto.tensor_view<?x?xf32> "
        f"%p{n} = pto.partition_view %v{n}, offsets = [%c0, %c0], sizes = [%c8, %c64] : {VIEW}"
        for n in "xyz"
    )
    tiles = " ".join(f"{name} = pto.alloc_tile : {kind}" for name, kind in TYPES.items() if "tile_buf" in kind)
    start = "%half = arith.constant 0.5 : f32 %five = arith.constant 5 : i32"
    loads = "pto.tload ins(%px) outs(%a) pto.tload ins(%py) outs(%b)"
    head = "module { func.func @k(%x: !pto.ptr<f32>, %y: !pto.ptr<f32>, %z: !pto.ptr<f32>) {"
    return typed(f"{head}\n{numbers} {views} {tiles} {start} {loads}\n{body}\nreturn }} }}\n")


def run(text, values=None, blocks=1):
    source = Source(native.kept_file("kernel.pto", text), "pto")
    return routes.run(source, "k", Launch(grid=[blocks]), values or {"x": X, "y": Y, "z": np.zeros_like(X)}).buffers


PART = f"%p = pto.partition_view %vx, offsets = [%c1, %c3], sizes = [%c3, %c21] : {VIEW} "
LESS = "pto.tcmp ins(%a, %b {cmpMode = #pto<cmp lt>}) outs(%bits) "
TO_FLOAT = " pto.tcvt ins(%i) outs(%c)"
VALUES = {
    "pto.tdiv ins(%a, %b) outs(%c)": X / Y,
    "pto.texp ins(%a) outs(%c)": np.exp(X),
    "pto.tdivs ins(%half, %a) outs(%c)": 0.5 / X,
    "pto.tmaxs ins(%a, %half) outs(%c)": np.maximum(X, 0.5),
    "pto.tmov ins(%b) outs(%c) pto.taxpy ins(%a, %half) outs(%c)": Y + X / 2,
    LESS + "pto.tsel ins(%bits, %a, %b, %w) outs(%c)": np.minimum(X, Y),
    LESS + "pto.tsels ins(%bits, %a, %w, %half) outs(%c)": np.where(X < Y, X, 0.5),
    "pto.trowsum ins(%a, %w) outs(%column) pto.trowexpand ins(%column) outs(%c)": X.sum(1, keepdims=True),
    "pto.trowmax ins(%a, %w) outs(%column) pto.trowexpandsub ins(%b, %column) outs(%c)": Y - X.max(1, keepdims=True),
    "pto.tcolmin ins(%a) outs(%row) pto.tcolexpandmul ins(%b, %row) outs(%c)": Y * X.min(0),
    "pto.tcvt ins(%a {rmode = #pto<round_mode FLOOR>}) outs(%i)" + TO_FLOAT: np.floor(X),
    "pto.tcvt ins(%a) outs(%h) pto.tcvt ins(%h) outs(%c)": X.astype(np.float16),
    "pto.tcvt ins(%a {rmode = #pto<round_mode TRUNC>}) outs(%bf) pto.tcvt ins(%bf) outs(%c)": (
        X.view(np.uint32) >> 16 << 16
    ).view(np.float32),
    "pto.tci ins(%five) outs(%count) pto.tcolexpand ins(%count) outs(%i)" + TO_FLOAT: np.arange(5, 69),
    "pto.tci ins(%five) outs(%count) pto.tcolexpand ins(%count) outs(%i) pto.tgather ins(%a, %i, %j) outs(%c)": (
        X.ravel()[5:69]
    ),
    "pto.ttri ins(%five) outs(%c)": np.tri(8, 64, 5),
    f"pto.ttrans ins(%a, %w) outs(%turned) %r = pto.treshape %turned : {TYPES['%turned']} -> {TYPES['%a']} "
    f"pto.tmov ins(%r : {TYPES['%a']}) outs(%c)": X.T.reshape(8, 64),
    PART + "pto.tload ins(%p) outs(%part) pto.tfillpad ins(%part) outs(%padded) pto.tmov ins(%padded) outs(%c)": np.pad(
        X[1:4, 3:24], ((0, 5), (0, 43)), constant_values=-np.inf
    ),
    "%s = pto.tgetval ins(%a, %c3) outs : f32 pto.texpands ins(%s) outs(%c)": X[0, 3],
    "%s = scf.for %n = %c0 to %c8 step %c3 iter_args(%sum = %half) -> (f32) { "
    "%v = pto.load_scalar %x[%n] : !pto.ptr<f32> -> f32 %up = arith.cmpi ugt, %n, %c0 : index "
    "%next = scf.if %up -> (f32) { %t = arith.subf %sum, %v : f32 scf.yield %t : f32 } else { scf.yield %sum : f32 } "
    "scf.yield %next : f32 } pto.texpands ins(%s) outs(%c)": 0.5 - X[0, 3] - X[0, 6],
    "%r:2 = scf.while (%n = %c21, %v = %half) : (index, f32) -> (index, f32) { %more = arith.cmpi sgt, %n, %c0 : index "
    "scf.condition(%more) %n, %v : index, f32 } do { ^bb0(%m: index, %u: f32): %less = arith.divsi %m, %c3 : index "
    "%twice = arith.divf %u, %half : f32 scf.yield %less, %twice : index, f32 } "
    "pto.texpands ins(%r#1 : f32) outs(%c)": 4,
    "%m = arith.constant -7 : i32 %q = arith.remsi %m, %five : i32 %u = arith.shrui %q, %five : i32 "
    "%t = arith.trunci %u : i32 to i8 %s = arith.uitofp %t : i8 to f32 pto.texpands ins(%s) outs(%c)": 255,
}


@pytest.mark.parametrize("body", VALUES, ids=map(str, range(len(VALUES))))
def test_values(body):
    got = run(kernel(body + " pto.tstore ins(%c) outs(%pz)"))["z"]
    np.testing.assert_allclose(got, np.broadcast_to(VALUES[body], got.shape), rtol=1e-6)


def test_blocks_add_atomically():
    got = run(kernel("pto.tstore ins(%a) outs(%pz) {atomicType = #pto<atomic_type atomic_add>}"), blocks=2)["z"]
    np.testing.assert_array_equal(got, 2 * X)


def large(count, together):
    kind = "!pto.tile_buf<vec, 64x256xf32>"
    fills = [f"%t{n} = pto.alloc_tile : {kind} pto.texpands ins(%half) outs(%t{n} : {kind})" for n in range(count)]
    uses = [f"pto.tabs ins(%t{n} : {kind}) outs(%t{n} : {kind})" for n in range(count)]
    return " ".join(fills + uses * together)


BLOCK = "%id = pto.get_block_idx %n = arith.index_cast %id : i64 to index "
FAULTS = [
    ("type", "pto.tadd ins(%bf, %bf) outs(%bf)"),
    ("type", "pto.texp ins(%i) outs(%j)"),
    ("type", "pto.tadd ins(%a, %part) outs(%c)"),
    ("type", f"pto.tabs ins(%a : {TYPES['%part']}) outs(%c)"),
    ("type", "pto.tcvt ins(%h) outs(%bf)"),
    ("type", "pto.tcmp ins(%i, %j {cmpMode = #pto<cmp lt>}) outs(%bits)"),
    ("type", "pto.tload ins(%px) outs(%part)"),
    ("type", "%t = arith.addi %c0, %five : index"),
    ("type", "%t = arith.addf %half, %half : f32"),
    ("align", "%t = pto.alloc_tile : !pto.tile_buf<vec, 4x12xf32>"),
    ("capacity", large(4, together=True)),
    ("bounds", f"%p = pto.partition_view %vx, offsets = [%c1, %c0], sizes = [%c8, %c64] : {VIEW}"),
    ("bounds", "%n = arith.muli %c8, %c64 : index %s = pto.load_scalar %x[%n] : !pto.ptr<f32> -> f32"),
    ("overflow", "%big = arith.constant 65536 : index %n = arith.muli %big, %big : index"),
    ("uninit", "pto.tadd ins(%a, %w) outs(%c) pto.tstore ins(%c) outs(%pz)"),
    ("uninit", "pto.trowsum ins(%a, %b) outs(%column) pto.tstore ins(%b) outs(%pz)"),
    ("uninit", "%s = pto.tgetval ins(%w, %c3) outs : f32 %t = arith.cmpf olt, %s, %half : f32 scf.if %t { }"),
    ("race", BLOCK + "pto.store_scalar %half, %z[%n] : !pto.ptr<f32>, f32"),
    ("race", "pto.tadd ins(%a, %b) outs(%c) pto.tstore ins(%c) outs(%px)"),
    ("sync", "pto.set_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID0>]"),
]


@pytest.mark.parametrize(("kind", "body"), FAULTS, ids=map(str, range(len(FAULTS))))
def test_fault(kind, body):
    with pytest.raises(RunError) as caught:
        run(kernel(body), blocks=2)
    assert caught.value.kind == kind
    assert caught.value.loc.line == (2 if "%px)" in body and kind == "race" else 3)


def test_tiles_that_are_never_live_together_share_memory():
    assert not run(kernel(large(4, together=False)))["z"].any()


@pytest.mark.parametrize(
    ("error", "body"),
    [
        (InputError, "pto.tabs ins(%nothing : f32) outs(%c)"),
        (InputError, "%c0 = arith.constant 0 : index"),
        (UnsupportedError, "pto.tsort32 ins(%a, %i) outs(%c)"),
    ],
)
def test_refusal_names_the_line(error, body):
    with pytest.raises(error) as caught:
        run(kernel(body))
    assert caught.value.loc.line == 3


def test_every_prefix_of_a_file_is_refused_cleanly():
    text = kernel(list(VALUES)[-2])
    for length in range(0, len(text) - 3, 37):
        with pytest.raises(InputError):
            run(text[:length])


def test_ragged_product_on_the_cube():
    def tile(place, shape, valid, layout):
        return f"!pto.tile_buf<{place}, {shape}, valid={valid}, {layout}>"

    nz, zn = "blayout=col_major, slayout=row_major", "blayout=row_major, slayout=col_major"
    types = {
        "%a1": tile("mat", "32x48xf16", "30x40", nz),
        "%b1": tile("mat", "48x16xf16", "40x9", zn),
        "%a2": tile("left", "32x48xf16", "30x40", "blayout=row_major, slayout=row_major"),
        "%b2": tile("right", "48x16xf16", "40x9", zn),
        "%sums": tile("acc", "32x16xf32", "30x9", nz + ", fractal=1024"),
    }
    lines = [f"{name} = pto.alloc_tile : {kind}" for name, kind in types.items()]
    lines += [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 9, 30, 40)]
    for name, element, shape, strides in (
        ("a", "f16", "%c30, %c40", "%c40, %c1"),
        ("b", "f16", "%c40, %c9", "%c1, %c40"),
        ("y", "f32", "%c30, %c9", "%c9, %c1"),
    ):
        view, types[f"%p{name}"] = f"!pto.tensor_view<?x?x{element}>", f"!pto.partition_tensor_view<?x?x{element}>"
        lines += [
            f"%v{name} = pto.make_tensor_view %{name}, shape = [{shape}], strides = [{strides}] : {view}",
            f"%p{name} = pto.partition_view %v{name}, offsets = [%c0, %c0], sizes = [{shape}] "
            f": {view} -> {types[f'%p{name}']}",
        ]
    lines += [f"pto.tload ins(%p{n}) outs(%{n}1) pto.tmov ins(%{n}1) outs(%{n}2)" for n in "ab"]
    lines += ["pto.tmatmul ins(%a2, %b2) outs(%sums)", "pto.tmatmul.acc ins(%sums, %a2, %b2) outs(%sums)"]
    lines += ["pto.tstore ins(%sums) outs(%py)", "return }"]
    text = "\n".join(["func.func @k(%a: !pto.ptr<f16>, %b: !pto.ptr<f16>, %y: !pto.ptr<f32>) {", *lines])
    a, b = (np.random.default_rng(rows).integers(-9, 9, (rows, 40)).astype(np.float16) for rows in (30, 9))
    got = run(typed(text, types), {"a": a, "b": b, "y": np.zeros((30, 9), np.float32)})["y"]
    np.testing.assert_array_equal(got, 2 * a.astype(np.float32) @ b.astype(np.float32).T)
