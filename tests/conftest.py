import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def ggml_kernels():
    """The folder of ggml's Metal kernels. They include headers from the two folders above it."""
    return runpy.run_path(str(ROOT / "examples/ggml/fetch.py"))["kernels_folder"]()
