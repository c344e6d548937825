"""The processor time that checking each corpus kernel takes, once it is lifted."""

import statistics
import sys
import time
from pathlib import Path

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES
from tilex.safety.check import check
from tilex.safety.verdict import Verdict

CORPUS = Path(__file__).parents[2] / "corpus"
MEDIAN_SECONDS, WORST_SECONDS = 0.5, 10


def main():
    seconds, unproved = {}, []
    for language in (LANGUAGES[name] for name in ("msl", "mojo", "triton", "ascendc")):
        for path in sorted((CORPUS / language.name).glob(f"*{language.endings[0]}")):
            kernel = next(pipeline.open_unit(path, Options()).lift(path.stem))
            title, started = f"{language.name}/{path.stem}", time.process_time()
            verdict = check(kernel, language.device).verdict
            seconds[title] = time.process_time() - started
            unproved += [] if verdict is Verdict.SAFE else [title]
    slowest = sorted(seconds, key=seconds.get, reverse=True)[:5]
    median = statistics.median(seconds.values())
    print(f"{len(seconds) - len(unproved)} of {len(seconds)} kernels are safe", *unproved)
    print(f"median {median:.2f} s; slowest:", ", ".join(f"{title} {seconds[title]:.2f} s" for title in slowest))
    return int(bool(unproved) or median >= MEDIAN_SECONDS or seconds[slowest[0]] >= WORST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
