"""Makes PyTorch ops from Metal kernels, and runs them through opcheck and torch.compile with their values checked.

    python tests/benchmarks/torch_ops.py [TARGET...]

With no GPU, only Triton can run: in its interpreter, on the CPU. The status is 1 if anything fails.
"""

import importlib
import os
import sys
import tempfile
import traceback
from pathlib import Path

import torch

import tilex

CORPUS = Path(__file__).parents[2] / "corpus" / "msl"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"  # Inductor takes minutes to build for a CPU


def rms_norm(op, rows, n):
    def model(x, weight):
        y = torch.empty_like(x)
        op(x + 1, weight, y, eps=1e-6)
        return y * 2

    x, weight = torch.randn(rows, n, device=DEVICE), torch.randn(n, device=DEVICE).half()
    expected = torch.nn.functional.rms_norm(x + 1, (n,), weight.float(), 1e-6) * 2
    return model, (x, weight), expected, ((x, weight, torch.zeros_like(x)), {"eps": 1e-6})


def q_proj(op, rows, n):
    def model(x, weight, bias):
        y = x.new_empty(weight.shape[0])
        op(x=x.relu(), weight=weight, bias=bias, y=y)
        return y + 1

    x, weight, bias = (torch.randn(shape, device=DEVICE) for shape in ((n,), (rows, n), (rows,)))
    weight, bias = weight.half(), bias.half()
    expected = (weight.double() @ x.relu().double() + bias + 1).float()
    return model, (x, weight, bias), expected, ((), {"x": x, "weight": weight, "bias": bias, "y": x.new_zeros(rows)})


def check(case, target, folder):
    name = case.__name__
    tilex.lower(CORPUS / f"{name}.metal", target, host="torch").save(folder / f"{name}_{target}.py")
    importlib.invalidate_caches()
    op = getattr(importlib.import_module(f"{name}_{target}"), f"{name}_op")
    registered = getattr(getattr(torch.ops, f"tilex_{name}_{target}"), name).default
    model, _, _, (arguments, keywords) = case(op, 12, 1536)
    print(f"{name} on {target}: opcheck", torch.library.opcheck(registered, arguments, keywords), flush=True)
    for dynamic in (False, True):
        torch.compiler.reset()
        compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend=BACKEND)
        for sizes in ((12, 1536), (5, 100)):
            _, inputs, expected, _ = case(op, *sizes)
            torch.testing.assert_close(compiled(*inputs), expected, rtol=1e-4, atol=1e-3)
        print(f"{name} on {target}: torch.compile(fullgraph=True, dynamic={dynamic}) agrees at two sizes", flush=True)
    try:
        compiled(inputs[0], *(tensor.float() for tensor in inputs[1:]))
    except ValueError as refusal:
        print(f"{name} on {target}: a wrong dtype gives: {refusal}")
    else:
        raise AssertionError("a wrong dtype was taken")


def main(targets):
    if DEVICE == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    print(f"torch {torch.__version__} on", torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU")
    torch.manual_seed(0)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, folder)
        for target in targets or ["triton", *["tilelang"] * (DEVICE == "cuda")]:
            for case in (rms_norm, q_proj):
                try:
                    check(case, target, Path(folder))
                except Exception:
                    traceback.print_exc()
                    failures += 1
    print(f"{failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
