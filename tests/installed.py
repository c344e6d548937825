"""Install tilex outside the checkout, from a wheel and from a git URL, and use it there. `make wheel` runs this.

The git URL gives what is committed. The wheel is built from a source package of the working tree, and left in dist/.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("msl/rms_norm.metal", "mojo/rms_norm.mojo", "triton/rms_norm.py", "ascendc/rms_norm.cpp")
TARGETS = ("all", "ascendc", "msl", "triton")
EXTRAS = {"torch", "triton", "tilelang", "max-core", "mojo-compiler"}


def run(*command: object, folder: Path) -> str:
    outside = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment = outside | {"TILEX_CACHE": str(folder / "cache"), "TILEX_RESULT_CACHE": "0"}
    done = subprocess.run([*map(str, command)], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return done.stdout


def use(origin: object, folder: Path) -> None:
    python, tilex = folder / "venv/bin/python", folder / "venv/bin/tilex"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", origin, folder=folder)
    assert not EXTRAS & {item["name"] for item in json.loads(run(*pip, "list", "--format=json", folder=folder))}
    assert run(python, "-c", "import tilex; print(tilex.__file__)", folder=folder).startswith(str(folder))
    shutil.rmtree(folder / "out", ignore_errors=True)
    for source, target in zip(SOURCES, TARGETS, strict=True):
        name = Path(shutil.copy(ROOT / "corpus" / source, folder)).name
        shutil.copy(ROOT / "corpus" / f"{source}.toml", folder)
        run(tilex, "lower", name, "--target", target, "-o", f"out/{name}", folder=folder)
    assert sum("converted by tilex" in path.read_text() for path in folder.glob("out/**/*") if path.is_file()) == 10
    assert "rms_norm: verified" in run(tilex, "verify", "rms_norm.metal", "--target", "ascendc", folder=folder)
    run(tilex, "explain", "rms_norm.py", "--target", "triton", "--html", "page.html", folder=folder)
    run(*pip, "uninstall", "--yes", "tilex", folder=folder)
    print(f"{origin}: converts from four languages, and verifies", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="tilex-") as name:
        folder = Path(name).resolve()
        run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, folder=folder)
        shutil.copytree(folder / "dist", ROOT / "dist", dirs_exist_ok=True)
        venv.create(folder / "venv", symlinks=True)
        use(next(folder.glob("dist/*.whl")), folder)
        use(f"git+{ROOT.as_uri()}", folder)


if __name__ == "__main__":
    main()
