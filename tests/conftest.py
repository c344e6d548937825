import os
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def ggml_kernels():
    """The folder of ggml's Metal kernels. They include headers from the two folders above it."""
    return runpy.run_path(str(ROOT / "corpus/ggml/fetch.py"))["kernels_folder"]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    """CI installs every toolchain that pip has, so only a test that needs another may skip there."""
    if os.environ.get("CI") and report.skipped and "pip cannot install" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
