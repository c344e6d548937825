"""What one run of the command line costs, start-up and workers included."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    status: int
    output: str
    seconds: float
    processor_seconds: float
    #: Of the largest process.
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.processor_seconds:.2f} s of processor time, {self.megabytes:.0f} MB"


def tilex(*arguments: object, **environment: str) -> Cost:
    start, command = time.perf_counter(), [sys.executable, "-m", "tilex", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return Cost(os.waitstatus_to_exitcode(status), log.read(), seconds, usage.ru_utime + usage.ru_stime, megabytes)
