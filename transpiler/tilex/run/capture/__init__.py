"""Running a user's program so that its Triton launches are recorded."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tilex.ir.errors import InputError
from tilex.run.capture.records import FOLDER, MODE, Mode, Record, Tensor


@dataclass(frozen=True)
class Capture:
    #: The distinct launches of each kernel, by its file and name.
    launches: dict[tuple[Path, str], list[Record]]
    exit_status: int


def capture(command: Sequence[str], mode: Mode) -> Capture:
    """Run `command`. Every Python that it starts loads `startup/sitecustomize.py`, and so records its launches."""
    search_path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    with TemporaryDirectory(prefix="tilex-") as folder:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(search_path), FOLDER: folder, MODE: mode}
        if mode != "gpu":
            environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
        try:
            status = subprocess.run(command, env=environment, check=False).returncode
        except OSError as error:
            remedy = "write it like: tilex capture -- python train.py"
            raise InputError(f"cannot run {command[0]}: {error.strerror}", remedy=remedy) from error
        # A process that was killed may have left half a line.
        lines = [line for log in sorted(Path(folder).iterdir()) for line in log.read_text().split("\n")[:-1]]
    launches: dict[tuple[Path, str], list[Record]] = {}
    for fields in map(json.loads, dict.fromkeys(lines)):
        record = Record(**fields | {"tensors": {name: Tensor(**item) for name, item in fields["tensors"].items()}})
        launches.setdefault((Path(record.file), record.kernel), []).append(record)
    return Capture(launches, status)
