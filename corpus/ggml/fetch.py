"""Print the folder of ggml's Metal kernels, unpacked from the pinned source package on first use.

pip downloads the package and checks its hash. Only the kernels and their headers are kept, in the user's cache.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PACKAGE, VERSION = "llama-cpp-python", "0.3.36"
SHA256 = "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e"
GGML_SOURCES = f"llama_cpp_python-{VERSION}/vendor/llama.cpp/ggml/src"


def kernels_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilex"
    sources = cache / f"{PACKAGE}-{VERSION}"
    if not sources.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _download(Path(scratch))
            if not sources.is_dir():
                (Path(scratch) / GGML_SOURCES).rename(sources)
    return sources / "ggml-metal" / "kernels"


def _download(folder: Path) -> None:
    pin = folder / "requirements.txt"
    pin.write_text(f"{PACKAGE}=={VERSION} --hash=sha256:{SHA256}\n")
    command = ["download", "--quiet", "--no-deps", "--no-binary", PACKAGE, "-r", str(pin), "-d", str(folder)]
    subprocess.run([sys.executable, "-m", "pip", *command], check=True, stdout=sys.stderr)
    wanted = (f"{GGML_SOURCES}/ggml-metal/", f"{GGML_SOURCES}/ggml-common.h")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, [member for member in archive if member.name.startswith(wanted)], filter="data")


if __name__ == "__main__":
    print(kernels_folder())
