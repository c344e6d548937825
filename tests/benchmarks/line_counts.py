"""Lines of kernel code in the corpus's tile kernels and in their conversions: no blanks, comments or launchers."""

import re
from pathlib import Path

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.lower.targets import TARGETS

CORPUS = Path(__file__).parents[2] / "corpus"


def count(text: str) -> int:
    return sum(bool(line.strip()) and not re.match(r"\s*(//|# |#$)", line) for line in text.splitlines())


def kernel_part(text: str, name: str, target: str) -> str:
    start = rf"def {name}\(" if target in ("triton", "tilelang") else rf'(def|extern "C" \w+) launch_{name}\(|#else'
    return re.split(rf"(?m)^(?:{start})", text)[0]


def main() -> None:
    totals = dict.fromkeys(["tile", *TARGETS], 0)
    for path in sorted(CORPUS.glob("tile/*.tile")):
        totals["tile"] += count(path.read_text())
        lifted = pipeline.lift_kernel(pipeline.open_unit(path, Options()), path.stem, Options())
        for target, device in pipeline.target_devices(list(TARGETS), Options()).items():
            text = pipeline.lower_kernel(lifted, target, device, Options()).emitted.text
            totals[target] += count(kernel_part(text, path.stem, target))
    for language, total in totals.items():
        print(f"{language:9}{total:6}")


if __name__ == "__main__":
    main()
