"""Emitted Triton, run in Triton's own unpatched interpreter, compiled for sm_90, and lifted again."""

import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import programs
from lower.tile_kernels import KERNELS, assert_agree, inputs, interpreted
from tilex.ir import walk
from tilex.ir.clauses import evaluate
from tilex.ir.devices import SM_90
from tilex.ir.errors import CapacityError, UnsupportedError
from tilex.ir.languages import Source
from tilex.lift.triton import open_module
from tilex.lower.targets import assemble
from tilex.lower.triton import emit
from tilex.run import native, routes
from tilex.safety.check import check
from tilex.safety.verdict import Report, Verdict

needs_triton = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")

COMPILED = [name for name in KERNELS if not re.fullmatch(r"shapes_([3-9]|\d\d+)|ops_(i16|u16|u32|i64|f16)", name)]
COMPILED = list(KERNELS) if "TILEX_SEEDS" in os.environ else COMPILED


def emitted(kernel):
    return emit(Report(kernel, SM_90, Verdict.SAFE).checked())


HOST = """
import pickle, sys, traceback
import torch, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
import emitted

def tensor(array, dtype, shape, strides):
    return torch.from_numpy(array).view(getattr(torch, dtype)).as_strided(shape, strides)

def run(name, arguments):
    getattr(emitted, name)(**{key: tensor(*v) if isinstance(v, tuple) else v for key, v in arguments.items()})
    return {key: v[0] for key, v in arguments.items() if isinstance(v, tuple)}

def compiled(name, types):
    kernel = getattr(emitted, name + "_kernel")
    aligned = {(k,): [["tt.divisibility", 16]] for k, key in enumerate(kernel.arg_names) if types[key][0] == "*"}
    source = ASTSource(kernel, {key: types[key] for key in kernel.arg_names}, attrs=aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]

results = {}
for key, job in pickle.load(open("jobs", "rb")).items():
    try:
        results[key] = globals()[sys.argv[1]](*job)
    except Exception as error:
        results[key] = ValueError(str(error)) if type(error) is ValueError else RuntimeError(traceback.format_exc())
pickle.dump(results, open("results", "wb"))
"""


@pytest.fixture(scope="module")
def outputs():
    return {name: emitted(kernel) for name, kernel in KERNELS.items()}


@pytest.fixture(scope="module")
def folder(outputs, tmp_path_factory):
    path = tmp_path_factory.mktemp("triton")
    (path / "emitted.py").write_text(assemble(list(outputs.values())))
    (path / "host.py").write_text(HOST)
    return path


def on_host(folder, action, jobs):
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    environment = os.environ | {
        "TRITON_INTERPRET": str(int(action == "run")),
        "TRITON_CACHE_DIR": str(folder / "cache"),
    }
    subprocess.run([sys.executable, "-W", "ignore", "host.py", action], cwd=folder, env=environment, check=True)
    return pickle.loads((folder / "results").read_bytes())


def spelled(key):
    return "range_" if key == "range" else re.sub(r"\W", "_", key.replace("]", ""))


def launcher_arguments(kernel):
    """Tensors and scalars, but no size that a tensor implies."""
    values = inputs(kernel)
    arguments = {spelled(key): values[key] for key in kernel.scalars if key not in ("pitch", "step")}
    for buffer in walk.used_buffers(kernel):
        name = {"i": "int", "u": "uint", "f": "float", "b": "bfloat"}[buffer.dtype.value[0]] + str(buffer.dtype.bits)
        layout = ([evaluate(size, values) for size in sizes] for sizes in (buffer.extents, buffer.element_strides))
        arguments[buffer.name] = (values[buffer.name].view(f"i{buffer.dtype.size}"), name, *layout)
    return arguments


def floats(*shape, strides=None):
    return (
        np.zeros(4096, np.int32),
        "float32",
        shape,
        strides or [int(np.prod(shape[k + 1 :])) for k in range(len(shape))],
    )


GOOD = {"x": floats(2, 8), "w": (np.zeros(8, np.int16), "float16", [8], [1]), "y": floats(2, 8), "eps": 1.0}
REFUSED = {
    "must be a tensor of torch.float16": GOOD | {"w": floats(8)},
    r"y must have shape \(2, 8\)": GOOD | {"y": floats(8, 2)},
    r"strides \(1, 2\)": GOOD | {"y": floats(2, 8, strides=[1, 2])},
    "n % 4 == 0": GOOD | {"x": floats(2, 6), "y": floats(2, 6), "w": (np.zeros(6, np.int16), "float16", [6], [1])},
    "a tensor with 2 axes": GOOD | {"x": floats(16)},
    "must not be empty": GOOD | {"x": floats(2, 0)},
}
ACCEPTED = {
    "flat": GOOD | {"x": floats(16), "rows": 2, "n": 8},
    "no rows": GOOD | {"x": floats(0, 8), "y": floats(0, 8)},
}


@pytest.fixture(scope="module")
def runs(folder):
    jobs = {name: (name, launcher_arguments(kernel)) for name, kernel in KERNELS.items()}
    return on_host(folder, "run", jobs | {key: ("scaled_rows", given) for key, given in (REFUSED | ACCEPTED).items()})


@pytest.fixture(scope="module")
def ptx(folder, outputs):
    def types(launch):
        pointers = {key: "*" + text.partition("[")[0] for key, text in launch.buffers.items()}
        scalars = {key: "fp32" if "f" in text else "i32" for key, text in launch.scalars.items()}
        return scalars | {key: text.replace("*f", "*fp") for key, text in pointers.items()}

    return on_host(folder, "compiled", {name: (name, types(outputs[name].launch)) for name in COMPILED})


@needs_triton
@pytest.mark.parametrize("name", KERNELS)
def test_runs_as_the_ir_does(name, runs):
    assert isinstance(runs[name], dict), runs[name]
    assert_agree(KERNELS[name], runs[name], interpreted(KERNELS[name], inputs(KERNELS[name])))


@needs_triton
@pytest.mark.parametrize("name", COMPILED)
def test_compiles_for_sm_90(name, ptx):
    assert isinstance(ptx[name], str), ptx[name]
    assert f".entry {name}_kernel" in ptx[name]


@needs_triton
@pytest.mark.parametrize("name", ["scaled_rows", "wide_rows"])
def test_rows_move_128_bits_at_a_time_though_triton_is_not_told_the_length_divides(name, ptx):
    moves = re.findall(r"\b(?:ld|st)\.global\S*", ptx[name])
    assert moves
    assert set(moves) <= {"ld.global.v4.b32", "st.global.v4.b32", "ld.global.v2.b32"}
    assert "ld.global.v4.b32" in moves


@needs_triton
@pytest.mark.parametrize("message", REFUSED)
def test_launcher_refuses(message, runs):
    assert isinstance(runs[message], ValueError), runs[message]
    assert re.search(message, str(runs[message]))


@needs_triton
@pytest.mark.parametrize("case", ACCEPTED)
def test_launcher_accepts(case, runs):
    assert isinstance(runs[case], dict), runs[case]


@pytest.fixture(scope="module")
def lifted_again(folder):
    return open_module(Source(folder / "emitted.py", "triton"))


def test_output_names_its_kernels_as_the_source_did(lifted_again):
    assert lifted_again.kernel_names() == list(KERNELS)


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "staged"])
def test_output_lifts_again_to_the_same_values(name, outputs, lifted_again):
    values = inputs(KERNELS[name])
    again = next(lifted_again.lift(name, outputs[name].launch))
    got = interpreted(again, {spelled(key): value for key, value in values.items()})
    assert_agree(KERNELS[name], got, interpreted(KERNELS[name], values))


@pytest.mark.parametrize("name", ["scaled_rows", "shifted", "product", "online", "matvec", "staged", "unsigned_sizes"])
def test_output_is_proved_safe_again(name):
    output = emit(check(KERNELS[name], SM_90).checked())
    again = open_module(Source(native.kept_file("again.py", assemble([output])), "triton"))
    assert check(next(again.lift(name, output.launch)), SM_90).verdict is Verdict.SAFE


@needs_triton
@pytest.mark.parametrize("seed", range(int(os.environ.get("TILEX_SEEDS", 12))))
def test_exact_programs_give_exactly_the_same(seed):
    kernel = programs.kernel(programs.program(seed))
    output, values = emitted(kernel), programs.inputs(kernel)
    source = Source(native.kept_file("random.py", assemble([output])), "triton")
    got = routes.run(source, kernel.name, output.launch, values).buffers
    programs.assert_agree(kernel, got, programs.interpreted(kernel, values))


@pytest.mark.parametrize(
    ("name", "count"),
    [("scaled_rows", 0), ("in_place", 0), ("product", 0), ("tally", 0), ("shifted", 2), ("staged", 2)],
)
def test_barriers_stand_only_where_memory_carries_a_dependence(name, count, outputs):
    assert outputs[name].text.count("tl.debug_barrier()") == count


def test_hints_reach_the_launch(outputs):
    assert "num_warps=2, num_stages=2" in outputs["product"].text
    assert 'input_precision="ieee"' in outputs["dot_f32_16"].text


def test_capped_sizes_keep_all_arithmetic_in_32_bits(outputs):
    assert "int64" not in outputs["scaled_rows"].text


def test_a_product_past_shared_memory_is_refused():
    with pytest.raises(CapacityError, match="bytes of shared memory"):
        emitted(replace(KERNELS["product"], stages=200))


def test_an_atomic_that_triton_lacks_is_refused():
    kernel = programs.kernel("@kernel(grid=2)\ndef most(x: f16[8], y: Out[f16[8]]):\n    atomic_max(y[0:8], x[0:8])\n")
    with pytest.raises(UnsupportedError, match="atomic max on f16"):
        emitted(kernel)
