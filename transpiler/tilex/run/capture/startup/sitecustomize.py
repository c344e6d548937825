"""Python imports this as it starts, under `tilex capture`. It does nothing more until PyTorch or Triton is imported."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
#: For each package, the module whose `install` runs once that package is imported.
_HOOKS = {"torch": "tilex.run.capture.no_gpu", "triton": "tilex.run.capture.recorder"}


def _install(package: str) -> None:
    if "tilex" not in sys.modules and importlib.util.find_spec("tilex") is None:  # another Python than tilex's own
        sys.modules["tilex"] = ModuleType("tilex")
        sys.modules["tilex"].__path__ = [os.path.normpath(os.path.join(_HERE, "..", "..", ".."))]
    importlib.import_module(_HOOKS[package]).install()


class _Finder:
    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                _install(name)

            spec.loader.exec_module = execute_and_install
        return spec


def _run_hidden_namesake() -> None:
    others = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _Finder())
_run_hidden_namesake()
