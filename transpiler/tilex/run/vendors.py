"""Apple's and Huawei's own compilers, as checks that they take a file. tilex's tests have only mocks of them."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tilex.ir.errors import Loc, ToolchainError
from tilex.ir.languages import Source
from tilex.run import native
from tilex.run.job import Compiled


@dataclass(frozen=True)
class Compiler:
    name: str
    command: tuple[str, ...]
    options: tuple[str, ...]
    remedy: str

    def version(self) -> str:
        """Raises if it is missing. Without Xcode's Metal toolchain, `xcrun` is there and fails."""
        done = (
            native.call([*self.command, "--version"], native.BUILD_SECONDS) if shutil.which(self.command[0]) else None
        )
        if done is None or done.returncode:
            raise ToolchainError(f"{self.name} was not found", remedy=self.remedy)
        return (done.stdout or done.stderr).strip().split("\n")[0]

    def check(self, source: Source) -> Compiled:
        """Raises if it rejects the file."""
        version = self.version()
        with TemporaryDirectory(prefix="tilex-") as folder:
            files = ["-c", str(source.path.absolute()), "-o", str(Path(folder, "kernel.o"))]
            native.invoke(
                [*self.command, *self.options, *native.source_flags(source), *files], "", Loc(str(source.path))
            )
        return Compiled(f"{self.name} ({version})")


#: By language.
COMPILERS = {
    "msl": Compiler(
        "xcrun metal",
        ("xcrun", "-sdk", "macosx", "metal"),
        ("-x", "metal", "-fno-fast-math"),
        "on a Mac, install Xcode and its Metal toolchain",
    ),
    "ascendc": Compiler(
        "bisheng",
        ("bisheng",),
        ("-xasc", "--npu-arch=dav-2201", "-std=c++17", "-O2"),
        "install Huawei's CANN toolkit, and source its set_env.sh",
    ),
}
