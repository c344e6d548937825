"""Count what each corpus kernel does in the MSL and Ascend C models: the corpus's own, and each source's conversion.

A conversion may move at most 1.25 times the global bytes of the corpus's own kernel in its language. Counts are logged
by the file's contents and sizes, and a file is not run again until they change.
"""

import argparse
import gc
import hashlib
import json
import runpy
import sys
from fnmatch import fnmatch
from pathlib import Path

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import launch_path, read_launches
from tilex.run import counting
from tilex.run.compare import Expectation, Tolerance
from tilex.run.inputs import Inputs
from tilex.run.verify import Output

ROOT = Path(__file__).parents[2]
VERIFY = runpy.run_path(str(ROOT / "corpus" / "verify.py"))
SOURCES, LIMIT = ("msl", "mojo", "triton", "ascendc"), 1.25
#: Replace those of the kernel's example.
SIZES = {
    **{name: {"n": 100_000} for name in ("vec_add", "vec_mul", "vec_sub", "vec_exp", "residual_add")},
    "rms_norm": {"rows": 192},
    "rope": {"tokens": 96},
    "argmax": {"rows": 2},
    **{name: {"rows": 768} for name in ("q_proj", "k_proj", "v_proj", "o_proj", "gate_up_silu", "down_proj")},
    "matmul": {"m": 256, "n": 256, "k": 256},
    "attn_gqa": {"batch": 2, "length": 512},
}


def path_of(language, name):
    return ROOT / "corpus" / language / (name + LANGUAGES[language].endings[0])


def forms_of(name, targets, sources):
    """Each file to count, with the kernel that its inputs are made for."""
    for language in dict.fromkeys([*targets, *sources]):
        unit = pipeline.open_unit(path := path_of(language, name), Options())
        lifted = pipeline.lift_kernel(unit, name, Options())
        if lifted.checked is None:
            raise SystemExit(f"{path} is not safe: {lifted.error or lifted.findings}")
        if language in targets:
            yield Output("own", Source(path, language), read_launches(launch_path(path))[name]), "own", lifted
        for target in targets if language in sources else ():
            lowered = pipeline.lower_kernel(lifted, target, LANGUAGES[target].device, Options())
            yield running.saved_output(lowered), language, lifted


def counted(output, lifted, logged, log):
    written = lifted.checked.kernel
    sizes = counting.counted_sizes(written, SIZES[written.name])
    key = hashlib.sha256(output.source.path.read_bytes() + repr(SIZES[written.name]).encode()).hexdigest()
    if key not in logged:
        values, reference = Inputs(written).values(sizes), VERIFY["numpy_route"](VERIFY["REFERENCES"][written.name])
        expected = Expectation(Tolerance(written), values, reference(values).buffers)
        logged[key] = counting.counts_of(output, written.name, expected)
        print(json.dumps({key: logged[key]}), file=log)
    return logged[key]


def moved(counts):
    return counts["bytes_read"] + counts["bytes_written"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"], help="of kernel names")
    parser.add_argument("-t", "--target", action="append", choices=list(counting.ROUTES))
    parser.add_argument("-s", "--source", action="append", choices=SOURCES)
    parser.add_argument("--log", type=Path, default=ROOT / "build" / "counts.log")
    parser.add_argument("--json", type=Path, help="write every count there")
    arguments = parser.parse_args()
    targets, sources = arguments.target or list(counting.ROUTES), arguments.source or SOURCES
    results, over = {}, []
    arguments.log.parent.mkdir(exist_ok=True)
    with arguments.log.open("a+", buffering=1) as log:
        log.seek(0)
        logged = {key: counts for line in log for key, counts in json.loads(line).items()}
        for name in (name for name in SIZES if any(fnmatch(name, glob) for glob in arguments.globs)):
            found = results[name] = {target: {} for target in targets}
            for output, label, lifted in forms_of(name, targets, sources):
                found[output.source.language][label] = counted(output, lifted, logged, log)
            for target, forms in found.items():
                ratios = {source: moved(forms[source]) / moved(forms["own"]) for source in sources}
                over += [f"{source}/{target}/{name}" for source, ratio in ratios.items() if ratio > LIMIT]
                cells = "".join(f"  {source} {ratio:.2f}" for source, ratio in ratios.items())
                print(f"{name:<13}{target:<8}{moved(forms['own']):>12,} bytes{cells}", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    total = len(results) * len(targets) * len(sources)
    print(f"{total - len(over)} of {total} conversions move at most {LIMIT} times the bytes", *over)
    return int(bool(over) or not total)


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)
    gc.set_threshold(200_000)
    sys.exit(main())
