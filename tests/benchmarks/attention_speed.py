"""Convert the forward kernel of Triton's fused-attention tutorial as it stands, and time it against itself on a GPU.

This imports the tutorial, which needs pytest.
"""

import argparse
import runpy
from functools import partial
from pathlib import Path

import torch
import triton
from outside import compare, converted, require_close
from problems import ROOT

from tilex.cli.tunings import GPU_TARGETS
from tilex.ir.launch import read_launches
from tilex.run.gpu import driver
from tilex.run.gpu.programs import Work

FILE, NAME = "06-fused-attention.py", "_attn_fwd"
#: The output is rounded to f16, and so are the softmax's weights.
TOLERANCE = 1e-3


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True, scale=scale)
    heads = zip(*(tensor.flatten(0, 1).double().split(4) for tensor in (q, k, v)), strict=True)
    return torch.cat([attend(*some) for some in heads]).view(q.shape)


def sources(path: Path, constants: dict, values: dict, tunes: bool) -> dict[str, Work]:
    """The tutorial's kernel on pointers: with the launch file's constants, and with those that it tunes itself to."""
    kernel = runpy.run_path(str(path))[NAME]
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))

    def grid(meta: dict) -> tuple[int, int]:
        return triton.cdiv(values["N_CTX"], meta["BLOCK_M"]), values["Z"] * values["H"]

    works = {"the source": partial(kernel.fn[grid], **values, **constants)}
    if tunes:
        fixed = {key: value for key, value in constants.items() if key not in kernel.configs[0].all_kwargs()}
        kernel[grid](**values, **fixed)
        best = kernel.best_config.all_kwargs()
        print("the source tunes itself to", best)
        works["the tuned source"] = partial(kernel.fn[grid], **values, **fixed, **best)
    return works


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"the folder that holds {FILE}")
    parser.add_argument("-t", "--target", action="append", choices=GPU_TARGETS, help="default: all")
    parser.add_argument("--launch", type=Path, default=ROOT / "corpus" / "tutorials" / f"{FILE}.toml")
    parser.add_argument("--untuned", action="store_true", help="skip the source's autotuning, which takes a minute")
    arguments = parser.parse_args()
    path, launch = arguments.folder / FILE, read_launches(arguments.launch)[NAME]
    sizes = launch.example
    print(f"{driver.start()}, PyTorch {torch.__version__}, Triton {triton.__version__}, {sizes}")

    shape = sizes["Z"], sizes["H"], sizes["N_CTX"], launch.constants["HEAD_DIM"]
    q, k, v, output = (torch.randn(4, *shape, device="cuda") * 0.5).half()
    tensors = {"M": torch.empty(shape[:-1], device="cuda"), "desc_q": q, "desc_k": k, "desc_v": v, "desc_o": output}
    wanted = reference(q, k, v, sizes["sm_scale"])
    baselines = sources(path, launch.constants, sizes | tensors, not arguments.untuned)
    for baseline in baselines.values():
        require_close(baseline, output, wanted, TOLERANCE)
    logarithms = tensors["M"].double()
    for target in arguments.target or GPU_TARGETS:
        work = converted(path, NAME, arguments.launch, target, sizes, tensors)
        require_close(work, output, wanted, TOLERANCE)
        require_close(work, tensors["M"], logarithms)
        for title, baseline in baselines.items():
            compare(f"as {target}, {title}", work, baseline)


if __name__ == "__main__":
    main()
