"""Resolving global names, through imports and top-level conditions, without running the module."""

from __future__ import annotations

import math
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import libcst as cst

from tilex.ir.errors import Loc, TilexError, UnsupportedError
from tilex.lift.triton.files import Binding, Imported, Project, PythonFile, submodule
from tilex.lift.triton.guesses import Guesses
from tilex.lift.triton.host import CONSTANTS, machine_flag
from tilex.lift.triton.trace import LIBRARY, Trace
from tilex.lift.triton.values import TL_DTYPES, Definition, External, Namespace, Value

_NEVER_READ = {"triton", "torch", "numpy", *sys.stdlib_module_names}
_TORCH_ALIASES = {"half": "float16", "float": "float32", "short": "int16", "int": "int32", "long": "int64"}
_SAME = {
    **dict.fromkeys(("triton.language", "tl.core", "tl.math", "tl.standard", "tl.random"), "tl"),
    **dict.fromkeys(("tl.libdevice", "tl.extra.libdevice", "tl.extra.cuda.libdevice"), "libdevice"),
    "triton.runtime": "triton",
    "torch._inductor.runtime.triton_helpers.libdevice": "libdevice",
    "torch._inductor.runtime.triton_helpers.math": "tl",
    **{f"torch.{short}": f"torch.{name}" for short, name in _TORCH_ALIASES.items()},
}
_MODULES = {"triton", "tl", "libdevice", "triton.experimental.gluon"}
MISSING = object()


@dataclass
class Frame:
    file: PythonFile
    variables: dict[str, Value] = field(default_factory=dict)
    #: Plain Python, where an assignment does not make a tensor of a number.
    host: bool = True
    caller: Loc | None = None
    #: Only the file's bindings before this position are seen.
    position: float = math.inf


def external(base: str, member: str) -> Value:
    name = f"{base}.{member}" if base else member
    if base == "tl" and member in TL_DTYPES:
        return TL_DTYPES[member]
    name = _SAME.get(name, name)
    return CONSTANTS.get(name, External(name))


def _identity(value: Value) -> Value:
    """What two definitions must share to be one: libdevice's functions are also Triton's own."""
    return value.name.replace("libdevice", "tl") if isinstance(value, External) else value


class Names(Trace):
    def __init__(self, project: Project, guesses: Guesses, constants: dict[str, Value]) -> None:
        super().__init__(guesses, Loc(str(project.main.path)))
        self.project = project
        #: From the launch file, for the globals that only running the module would give.
        self._constants = constants
        #: The globals that were given their values on sm_90.
        self.machine_flags: dict[str, bool] = {}
        self._values: dict[int, Value] = {}
        self._resolving: set[tuple[int, str]] = set()

    def evaluate(self, node: cst.BaseExpression, frame: Frame) -> Value:
        raise NotImplementedError

    def attempt(self, node: cst.BaseExpression, frame: Frame) -> Value:
        """The value of host code, or MISSING if it cannot be worked out."""
        loc = self.loc
        try:
            return self.evaluate(node, frame)
        except TilexError:
            return MISSING
        finally:
            self.loc = loc

    def lookup(self, name: str, frame: Frame) -> Value:
        if name in frame.variables:
            return self.refreshed(frame.variables[name])
        try:
            value = self._global(name, frame.file, frame.position)
        except UnsupportedError:
            if name not in self._constants:
                raise
            value = MISSING
        if value is MISSING or (isinstance(value, External) and not value.name.startswith(("tl", "triton"))):
            value = self._constants.get(name, value)
        return value

    def _global(self, name: str, file: PythonFile, position: float) -> Value:
        bindings = [binding for binding in file.bindings.get(name, ()) if binding.position < position]
        if module := self._triton_or_placeholder(bindings, file):
            return module
        tried, fallbacks = [b for b in bindings if not b.fallback], [b for b in bindings if b.fallback]
        candidates: list[Value] = []
        for binding in reversed(tried or fallbacks):
            holds = self._holds(binding, file)
            if holds is not False:
                candidates.append(self._bound(name, binding, file))
            if holds:
                break
        if any(_identity(candidate) != _identity(candidates[0]) for candidate in candidates[1:]):
            remedy = "give it, or the flag that chooses it, under constants in the launch file"
            raise UnsupportedError(
                f"{name}, which is defined under a condition that only running Python would decide", remedy=remedy
            )
        return candidates[-1] if candidates else self._starred(name, file)

    def _triton_or_placeholder(self, bindings: list[Binding], file: PythonFile) -> External | None:
        """A module of Triton's that is imported if Triton is installed, and is otherwise a placeholder."""
        imports = [item.definition for item in bindings if isinstance(item.definition, Imported)]
        others = [item for item in bindings if not isinstance(item.definition, Imported)]
        if len(imports) != 1 or imports[0].level or imports[0].module.partition(".")[0] != "triton" or not others:
            return None
        if not all(isinstance(item.definition, cst.Call) and item.guards for item in others):
            return None
        module = self._imported(imports[0], file.path)
        if module == External("libdevice") and not self._imports_triton_under(others[0], file):
            return None  # the other may be a vendor's own mathematics
        return module if isinstance(module, External) and module.name in _MODULES else None

    def _imports_triton_under(self, placeholder: Binding, file: PythonFile) -> bool:
        """Whether the conditions that make a placeholder also make one of `triton` itself."""
        return any(binding.guards == placeholder.guards for binding in file.bindings.get("triton", ()))

    def _starred(self, name: str, file: PythonFile) -> Value:
        if (id(file), name) in self._resolving:
            return MISSING
        self._resolving.add((id(file), name))
        try:
            for binding in reversed(file.bindings.get("*", ())):
                module = self._bound("*", binding, file)
                if isinstance(module, Namespace) and (value := self.member(module, name)) is not MISSING:
                    return value
                if module == External("tl") and (f"tl.{name}" in LIBRARY or name in TL_DTYPES):
                    return external("tl", name)
            return MISSING
        finally:
            self._resolving.discard((id(file), name))

    def _holds(self, binding: Binding, file: PythonFile) -> bool | None:
        known = True
        for test, wanted in binding.guards:
            value = self.attempt(test, Frame(file, position=binding.position))
            if not isinstance(value, int | str | None):
                known = False
            elif bool(value) != wanted:
                return False
        return known or None

    def _bound(self, name: str, binding: Binding, file: PythonFile) -> Value:
        key = id(binding)
        if key not in self._values:
            if (key, name) in self._resolving:
                return MISSING
            self._resolving.add((key, name))
            try:
                self._values[key] = self._defined(name, binding, file)
            finally:
                self._resolving.discard((key, name))
        return self._values[key]

    def _defined(self, name: str, binding: Binding, file: PythonFile) -> Value:
        definition, frame = binding.definition, Frame(file, position=binding.position)
        if isinstance(definition, Imported):
            return self._imported(definition, file.path)
        if isinstance(definition, cst.FunctionDef):
            return Definition(file, definition, External("triton.jit") in self.decorators(definition, frame))
        if isinstance(definition, cst.ClassDef):
            return Definition(file, definition)
        value = self.attempt(definition, frame) if definition and name not in file.reassigned else MISSING
        if value is MISSING and name not in self._constants and (flag := machine_flag(name)) is not None:
            self.notes[f"{name} is {flag}, as on sm_90"] = None
            self.machine_flags[name] = flag
            return flag
        if value is MISSING and self._falls_back_to_libdevice(name, binding, file):
            self.notes[f"{name} is Triton's libdevice"] = None
            return External("libdevice")
        if value is MISSING:
            remedy = f"give {name} under constants in the launch file"
            raise UnsupportedError(f"the global {name}, whose value only running Python would give", remedy=remedy)
        return value

    def _falls_back_to_libdevice(self, name: str, binding: Binding, file: PythonFile) -> bool:
        """Libraries try a vendor's own mathematics module first, and take Triton's if that fails."""
        fallbacks = [other for other in file.bindings[name] if other.fallback and not binding.fallback]
        with suppress(UnsupportedError):
            return bool(fallbacks) and self._bound(name, fallbacks[0], file) == External("libdevice")
        return False

    def decorators(self, function: cst.FunctionDef, frame: Frame) -> list[Value]:
        """What decorates a function, without its arguments."""
        nodes = [item.decorator for item in function.decorators]
        return [self.attempt(node.func if isinstance(node, cst.Call) else node, frame) for node in nodes]

    def _imported(self, imported: Imported, importer: Path) -> Value:
        parts = imported.module.split(".")
        path = None if parts[0] in _NEVER_READ and not imported.level else self.project.find(imported, importer)
        if path:
            value = self.member(Namespace(path), imported.member) if imported.member else Namespace(path)
            if value is not MISSING:
                return value
        value = External("")
        for part in [*parts, imported.member] if imported.member else parts:
            value = external(value.name, part) if isinstance(value, External) else value
        return value

    def member(self, module: Namespace, name: str) -> Value:
        """A module's global or a package's submodule, or MISSING."""
        if module.path.is_dir() and (path := submodule(module.path, name)) and path.is_dir():
            return Namespace(path)
        source = module.path / "__init__.py" if module.path.is_dir() else module.path
        value = self._global(name, self.project.file(source), math.inf) if source.is_file() else MISSING
        if (value is MISSING or isinstance(value, External)) and module.path.is_dir():
            path = submodule(module.path, name)
            return Namespace(path) if path else value
        return value
