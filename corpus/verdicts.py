"""Print the verdict of every conversion, from the reports that `tilex lower --json` wrote."""

import json
import sys
from pathlib import Path


def main(reports: list[Path]) -> None:
    rows = {f"{path.parent.name}/{path.stem}": json.loads(path.read_text())["kernels"] for path in reports}
    results = [result for row in rows.values() for result in row]
    targets = list(dict.fromkeys(result["target"] for result in results))
    print(f"{'':22}", *(f"{target:11}" for target in targets))
    for source, row in rows.items():
        print(f"{source:22}", *(f"{result['verdict']:11}" for result in row))
    print(f"{sum(result['verdict'] == 'safe' for result in results)} of {len(results)} outputs are safe")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
