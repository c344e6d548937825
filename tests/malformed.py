"""Files that tilex must refuse quickly, for each source language."""

from pathlib import Path

CORPUS = Path(__file__).parent.parent / "corpus"
SAMPLES = {"metal": "msl", "mojo": "mojo", "py": "triton", "cpp": "ascendc", "tile": "tile"}
_KERNELS = {
    "metal": "kernel void k(device float *y) {{ y[0] = {}; }}\n",
    "cpp": '#include "kernel_operator.h"\nextern "C" __global__ __aicore__ void k(GM_ADDR y) {{\n'
    "    AscendC::GlobalTensor<float> g; g.SetGlobalBuffer((__gm__ float *)y); g.SetValue(0, {});\n}}\n",
    "py": "import triton\nimport triton.language as tl\n@triton.jit\ndef k(y):\n    tl.store(y, {})\n",
    "mojo": "from gpu import thread_idx\ndef k(y: UnsafePointer[Float32, MutAnyOrigin]):\n    y[thread_idx.x] = {}\n",
    "tile": "@kernel(grid=[1])\ndef k(y: Out[f32[1]]):\n    y[0] = {}\n",
}
_NO_KERNEL = {"metal": "int f();\n", "cpp": "int f();\n", "py": "x = 1\n", "mojo": "comptime X = 1\n", "tile": "# x\n"}
_DEEP = 50_000
_HUGE_TILE = {"py": "tl.sum(tl.zeros([1 << 20, 1 << 20], tl.float32))", "tile": "sum(zeros(f32[1099511627776]))"}
_HUGE_NUMBER = dict.fromkeys(("py", "mojo", "tile"), "9 ** 9 ** 9")


def sample(ending):
    return CORPUS / SAMPLES[ending] / f"rms_norm.{ending}"


def cases():
    """By name: the source, its other files by name, the file that the message must name, and words of the cause."""
    found = {}
    for ending, kernel in _KERNELS.items():
        file, whole = f"k.{ending}", sample(ending).read_text()
        good, cut = kernel.format("1.0"), whole[: whole.index("(", whole.rindex("rms_norm(") + 200) + 1]
        own = {
            "empty": ("", "no kernel"),
            "binary": (bytes(range(256)) * 64, "not UTF-8"),
            "truncated": (cut, ""),
            "kernel-less": (_NO_KERNEL[ending], "no kernel"),
            "nested": (kernel.format("(" * _DEEP + "1.0" + ")" * _DEEP), "nest"),
            "unclosed": (kernel.format("[" * _DEEP), ""),
            "chained": (kernel.format("- " * _DEEP + "1.0"), ""),
            "oversized": (good + " " * (8 << 20), "limit"),
        }
        if ending in ("metal", "cpp"):
            bomb = "#define M0 1.0f\n" + "".join(f"#define M{n + 1} M{n} + M{n}\n" for n in range(64))
            recursion = "template <int N> float f() { return f<N + 1>() + f<N + 2>(); }\n"
            own |= {
                "include loop": (f'#include "{file}"\n#include "{file}"\n{good}', "includes nest"),
                "missing include": (f'#include "gone.h"\n{good}', "gone.h"),
                "macro bomb": (bomb + kernel.format("M64"), "macro"),
                "macro argument bomb": ("#define D(x) x + x\n" + kernel.format("D(" * 64 + "1" + ")" * 64), "macro"),
                "template bomb": (recursion + kernel.format("f<0>()"), ""),
            }
        for name, table in (("huge tile", _HUGE_TILE), ("huge number", _HUGE_NUMBER)):
            own |= {name: (kernel.format(table[ending]), "")} if ending in table else {}
        found |= {f"{name} {ending}": ({file: text}, file, words) for name, (text, words) in own.items()}
        for name, table, word in (("key", "[k]\ngird = [1]\n", "grid"), ("kernel name", "[kk]\n", "kk")):
            found[f"misspelt {name} {ending}"] = ({file: good, f"{file}.toml": table}, f"{file}.toml", word)
    for name, text in (("table", "[" * _DEEP + "]" * _DEEP), ("clause", '["' + "(" * 900 + "1" + ")" * 900 + '"]')):
        files = {"k.metal": _KERNELS["metal"].format("1.0"), "k.metal.toml": f"[k]\ngrid = {text}\n"}
        found[f"nested {name} toml"] = (files, "k.metal.toml", "")
    return found


def write(files, folder):
    """Gives the source's path."""
    for name, contents in files.items():
        Path(folder, name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return Path(folder, next(iter(files)))
