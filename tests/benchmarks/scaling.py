"""How the cost of a command grows with a kernel's length and with the number of kernels, and what `--help` takes.

A kernel is a chain of stages, each with a load, arithmetic, a sum over the block and a store. Four stages are as long
as the corpus's median kernel. Arguments pick rows by a word, such as `metal`, `cuda` or `kernels`.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from processes import Cost, tilex

USUAL_STAGES, USUAL_KERNELS, GROWTH = 4, 10, 10
MAX_LENGTH_RATIO, MAX_COUNT_RATIO, MAX_HELP_SECONDS = 15, 12, 0.2

#: By ending: the file's top, a kernel's head, and stage `k`, which reads `s{k}` and defines `s{next}`.
SOURCES = {
    "metal": (
        "#include <metal_stdlib>\nusing namespace metal;\n",
        """kernel void {name}(device const float *x, device float *y, uint row [[threadgroup_position_in_grid]],
        uint t [[thread_position_in_threadgroup]]) {{
    threadgroup float partial[4];
    const float s0 = {seed}.0f;
""",
        """    const ulong i{k} = (ulong(row) * {stages} + {k}) * 128 + t;
    const float v{k} = x[i{k}] * {k}.5f + s{k}, p{k} = simd_sum(v{k} * v{k});
    if (t % 32 == 0) partial[t / 32] = p{k};
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const float s{next} = rsqrt(partial[0] + partial[1] + partial[2] + partial[3] + 1.0f);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    y[i{k}] = v{k} * s{next};
""",
    ),
    "mojo": (
        """from max.gpu import barrier, block_idx, thread_idx
from max.gpu.primitives import block
from std.math import rsqrt
""",
        """def {name}(x: Pointer[Float32, ImmutAnyOrigin], y: Pointer[Float32, MutAnyOrigin]):
    var s0 = Float32({seed})
""",
        """    var i{k} = (block_idx.x * {stages} + {k}) * 128 + thread_idx.x
    var v{k} = x[unsafe_offset=i{k}] * {k}.5 + s{k}
    var p{k} = block.sum[block_size=128, broadcast=True](v{k} * v{k})
    var s{next} = rsqrt(p{k} + 1)
    y[unsafe_offset=i{k}] = v{k} * s{next}
    barrier()
""",
    ),
    "py": (
        "import triton\nimport triton.language as tl\n",
        "@triton.jit\ndef {name}(x, y):\n    s0 = {seed}.0\n",
        """    i{k} = (tl.program_id(0) * {stages} + {k}) * 128 + tl.arange(0, 128)
    v{k} = tl.load(x + i{k}) * {k}.5 + s{k}
    s{next} = tl.rsqrt(tl.sum(v{k} * v{k}) + 1.0)
    tl.store(y + i{k}, v{k} * s{next})
""",
    ),
    "cpp": (
        '#include "kernel_operator.h"\nusing namespace AscendC;\n',
        """extern "C" __global__ __aicore__ void {name}(GM_ADDR x, GM_ADDR y) {{
    TPipe pipe;
    TQue<TPosition::VECIN, 1> in;
    TQue<TPosition::VECOUT, 1> out;
    TBuf<TPosition::VECCALC> sum, work;
    GlobalTensor<float> xGm, yGm;
    xGm.SetGlobalBuffer((__gm__ float *)x + GetBlockIdx() * {stages} * 128);
    yGm.SetGlobalBuffer((__gm__ float *)y + GetBlockIdx() * {stages} * 128);
    pipe.InitBuffer(in, 2, 512); pipe.InitBuffer(out, 2, 512); pipe.InitBuffer(sum, 32); pipe.InitBuffer(work, 512);
    const float s0 = {seed}.0f;
""",
        """    auto v{k} = in.AllocTensor<float>(), r{k} = out.AllocTensor<float>();
    DataCopy(v{k}, xGm[{k} * 128], 128); in.EnQue(v{k}); v{k} = in.DeQue<float>();
    Muls(v{k}, v{k}, {k}.5f, 128); Adds(v{k}, v{k}, s{k}, 128); Mul(r{k}, v{k}, v{k}, 128);
    ReduceSum(sum.Get<float>(), r{k}, work.Get<float>(), 128);
    const float s{next} = 1.0f / sqrt(sum.Get<float>().GetValue(0) + 1.0f);
    Muls(r{k}, v{k}, s{next}, 128); out.EnQue(r{k}); in.FreeTensor(v{k}); r{k} = out.DeQue<float>();
    DataCopy(yGm[{k} * 128], r{k}, 128); out.FreeTensor(r{k});
""",
    ),
}
PAIRS = [("metal", "triton"), ("metal", "ascendc"), ("mojo", "msl"), ("py", "cuda"), ("py", "pto"), ("cpp", "tilelang")]
PAIRS += [("cpp", "mojo")]


def write(folder: str, ending: str, stages: int, kernels: int = 1) -> Path:
    text, head, stage = SOURCES[ending]
    tables, shape = "", f"f32[rows, {stages}, 128]"
    for seed in range(kernels):
        text += head.format(name=f"chain{seed}", seed=seed, stages=stages)
        text += "".join(stage.format(k=k, next=k + 1, stages=stages) for k in range(stages))
        text += "}\n" * (ending in ("metal", "cpp"))
        tables += f'[chain{seed}]\ngrid = ["rows"]\nbuffers = {{ x = "{shape}", y = "{shape}" }}\n'
        tables += "threads = [128]\n" * (ending in ("metal", "mojo"))
    path = Path(folder, f"chain.{ending}")
    path.write_text(text)
    Path(f"{path}.toml").write_text(tables)
    return path


def measure(command: list[str], ending: str, stages: int, kernels: int = 1) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        cost = tilex(*command, write(folder, ending, stages, kernels), "--jobs", "0", "--no-cache")
    if cost.status:
        raise SystemExit(cost.output)
    return cost


def report(title: str, usual: Cost, large: Cost, most: float) -> bool:
    time, memory = large.processor_seconds / usual.processor_seconds, large.megabytes / usual.megabytes
    print(
        f"{title:<28} {usual.processor_seconds:.2f} s to {large.processor_seconds:.2f} s ({time:.1f}x), "
        f"{usual.megabytes:.0f} MB to {large.megabytes:.0f} MB ({memory:.1f}x)",
        flush=True,
    )
    return max(time, memory) <= most


def main() -> int:
    def is_wanted(title: str) -> bool:
        return not sys.argv[1:] or any(word in title for word in sys.argv[1:])

    met = []
    for ending, target in PAIRS:
        if is_wanted(title := f"length, .{ending} to {target}"):
            costs = [measure(["lower", "-t", target], ending, USUAL_STAGES * factor) for factor in (1, GROWTH)]
            met.append(report(title, *costs, MAX_LENGTH_RATIO))
    if is_wanted(title := "kernels, check"):
        costs = [measure(["check"], "metal", USUAL_STAGES, USUAL_KERNELS * factor) for factor in (1, GROWTH)]
        met.append(report(title, *costs, MAX_COUNT_RATIO))
    if is_wanted("help"):
        seconds = statistics.median(tilex("--help").processor_seconds for _ in range(9))
        print(f"{'--help':<28} {seconds:.3f} s")
        met.append(seconds <= MAX_HELP_SECONDS)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
