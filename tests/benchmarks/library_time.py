"""What `tilex check` costs on ggml's Metal kernels with two workers: at first, from the cache, and for a tenth of them.

It checks one instantiation of each definition, under the host's launch files. With `all`, it checks every entry point,
and infers the launches of those that have no table. Other arguments, such as `--timeout 20`, go to `check`.
"""

import runpy
import sys
import tempfile
import tomllib
from pathlib import Path

from processes import Cost, tilex

GGML = Path(__file__).parents[2] / "corpus" / "ggml"
WORKERS, GROWTH = 2, 10
MAX_SECONDS, MAX_CACHED_SECONDS, MAX_MEGABYTES, MAX_RATIO = 300, 5, 2000, 12
_BAD_INPUT = 2


def tabled_kernels() -> list[str]:
    tables = (name for path in sorted((GGML / "host").glob("*.toml")) for name in tomllib.loads(path.read_text()))
    return [name for name in tables if not name.startswith("_")]


def check(title: str, cache: str, *arguments: object) -> Cost:
    cost = tilex("check", *arguments, "--launch", GGML / "host", "--jobs", WORKERS, TILEX_CACHE=cache)
    if cost.status == _BAD_INPUT:
        raise SystemExit(cost.output)
    print(f"{title:<16} {cost}\n{'':<16} {cost.output.splitlines()[-1]}", flush=True)
    return cost


def main() -> int:
    folder = runpy.run_path(str(GGML / "fetch.py"))["kernels_folder"]()
    chosen = [folder, *(word for word in sys.argv[1:] if word != "all")]
    chosen += [] if "all" in sys.argv[1:] else [f"--kernel={name}" for name in tabled_kernels()]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as other_cache:
        first, again = check("at first", cache, *chosen), check("from the cache", cache, *chosen)
        tenth = check("every tenth", other_cache, *chosen, "--shard", f"1/{GROWTH}")
    # Each worker is charged the largest peak of any. The parent only holds results, as it does when they are cached.
    megabytes = WORKERS * first.megabytes + again.megabytes
    ratio = first.processor_seconds / tenth.processor_seconds
    print(f"all processes together hold at most {megabytes:.0f} MB; ten times the kernels cost {ratio:.1f}x")
    is_quick = first.seconds < MAX_SECONDS and again.seconds < MAX_CACHED_SECONDS
    return int(not (is_quick and megabytes < MAX_MEGABYTES and ratio <= MAX_RATIO))


if __name__ == "__main__":
    sys.exit(main())
