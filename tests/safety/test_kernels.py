"""Sound kernels that lean on each of the checker's methods, and the exactness of the indices that it hands on."""

import numpy as np
import pytest

from safety.checking import KERNELS, checked, lowered, run_output, written
from tilex.cli.sources import Options
from tilex.ir.launch import read_launches
from tilex.safety.verdict import Verdict

FILES = ("tiles.py", "threads.metal")


@pytest.mark.parametrize(
    ("file", "name"), [(file, name) for file in FILES for name in read_launches(KERNELS / f"{file}.toml")]
)
def test_a_sound_kernel_is_safe(file, name):
    report = checked(KERNELS / file, name, KERNELS / f"{file}.toml")
    assert report.verdict is Verdict.SAFE, report.findings


def test_unsigned_64_bit_data_and_seeds_keep_their_whole_range():
    text = """#include <metal_stdlib>
using namespace metal;
kernel void k(device const ulong *x, device ulong *y, constant uint &seed, uint t [[thread_position_in_grid]]) {
    y[t] = max(x[t], ulong(7)) / 3 + (x[t] < 4 ? x[x[t]] : 0) + ((seed + t) >> 4);
}"""
    launch = written("k.toml", '[k]\ngrid = [1]\nthreads = [4]\nbuffers = { x = "u64[4]", y = "u64[4]" }\n')
    result = lowered(written("k.metal", text), "msl", Options(launch=launch))
    assert (result.verdict, result.caps) == (Verdict.SAFE, [])
    x, seed = [2**64 - 1, 2**63, 1, 9], 2**32 - 2
    wanted = [max(v, 7) // 3 + (x[v] if v < 4 else 0) + ((seed + t) % 2**32 >> 4) for t, v in enumerate(x)]
    values = {"x": np.array(x, np.uint64), "y": np.zeros(4, np.uint64), "seed": seed}
    assert run_output(result, values)["y"].tolist() == wanted
