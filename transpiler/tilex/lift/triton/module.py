"""A Triton file as a `lift.module.Module`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import libcst as cst

from tilex.ir.cleanup import prune
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.induction import close_forms
from tilex.ir.kernel import SIMD_WIDTH, Kernel, Model
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, suggestion
from tilex.ir.types import BOOL, F32, I32, DType
from tilex.lift.triton.arguments import Arguments, Parameter, constant_value
from tilex.lift.triton.files import Project, captured_names, descendants, statements_of
from tilex.lift.triton.guesses import Guesses
from tilex.lift.triton.names import MISSING, Frame
from tilex.lift.triton.search import Search
from tilex.lift.triton.statements import Interpreter, parameters
from tilex.lift.triton.tuning import Tuning, launches, read_tuning
from tilex.lift.triton.values import External, PointerType

_GLUON = External("triton.experimental.gluon.jit")
_JITS = (External("triton.jit"), _GLUON)
_ANNOTATIONS = {"int": I32, "float": F32, "bool": BOOL}
#: In a file that tilex emitted, the kernel NAME is the jit function NAME_kernel behind the launcher NAME.
_EMITTED_MARK, _EMITTED_SUFFIX = re.compile(r"^#.* converted by tilex\b", re.MULTILINE), "_kernel"


class TritonModule:
    def __init__(self, source: Source) -> None:
        self._project = Project(source.path, source.include_dirs)
        self._file = self._project.main

    def _reader(self, launch: Launch, guesses: Guesses) -> Interpreter:
        constants = {name: constant_value(value) for name, value in launch.constants.items()}
        return Interpreter(self._project, guesses, constants)

    @cached_property
    def _functions(self) -> dict[str, cst.FunctionDef]:
        """The jit functions, by the name that a host calls each by. A class or function around one goes in front."""
        reader, file = self._reader(Launch(), Guesses()), self._file
        emitted = _EMITTED_MARK.search(file.text)
        bindings = sorted((item for items in file.bindings.values() for item in items), key=lambda item: item.position)
        found = {}
        for binding in bindings:
            node = binding.definition
            if isinstance(node, cst.FunctionDef) and any(
                item in _JITS for item in reader.decorators(node, Frame(file))
            ):
                public = node.name.value.removesuffix(_EMITTED_SUFFIX)
                found[public if emitted and public in file.bindings else node.name.value] = node
        for scopes, node in file.inner_functions:
            found.setdefault("_".join(item.name.value for item in (*scopes, node)), node)
        return found

    def kernel_names(self) -> list[str]:
        """The jit functions that return nothing, and that the file launches or no other jit function uses."""
        inside = {name: list(descendants(node.body)) for name, node in self._functions.items()}
        used = {node.value for nodes in inside.values() for node in nodes if isinstance(node, cst.Name)}
        return [
            name
            for name, function in self._functions.items()
            if not any(isinstance(node, cst.Return) and node.value for node in inside[name])
            and (function.name.value not in used or launches(self._file, function.name.value))
        ]

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        yield self._lifted(name, launch)[0]

    def completed(self, name: str, launch: Launch) -> Launch:
        """`launch` with the constants and scalar types that lifting found or guessed, for running the source."""
        return self._lifted(name, launch)[1]

    def _parameters(self, reader: Interpreter, function: cst.FunctionDef) -> list[Parameter]:
        frame = Frame(self._file)
        if isinstance(function.params.star_arg, cst.Param) or function.params.star_kwarg:
            raise UnsupportedError("a kernel with * or ** arguments", self._file.loc(function), "name each argument")
        found = []
        for param in parameters(function):
            kind = reader.attempt(param.annotation.annotation, frame) if param.annotation else None
            kind = _ANNOTATIONS.get(kind.name) if isinstance(kind, External) else kind
            default = reader.attempt(param.default, frame) if param.default else MISSING
            found.append(
                Parameter(
                    param.name.value,
                    self._file.loc(param),
                    reader.is_constexpr(param.annotation, frame),
                    kind if isinstance(kind, DType | PointerType) else None,
                    () if default is MISSING else (default,),
                )
            )
        return found

    def _lifted(self, name: str, launch: Launch) -> tuple[Kernel, Launch]:
        if name not in self._functions:
            raise InputError(f"{self._file.path} has no kernel {name}", remedy=suggestion(name, self._functions))
        function, reader = self._functions[name], self._reader(launch, Guesses())
        self._require_triton(reader, function)
        params = self._parameters(reader, function)
        tuning = read_tuning(reader, self._file, function, [param.name for param in params])

        def start(guesses: Guesses) -> Interpreter:
            fresh = self._reader(launch, guesses)
            fresh.loc = self._file.loc(function)
            return fresh

        def one_pass(reader: Interpreter) -> tuple[Kernel, Launch] | None:
            return self._pass(name, reader, Arguments(params, launch, tuning, reader.guesses), tuning)

        return Search(start, one_pass).result()

    def _require_triton(self, reader: Interpreter, function: cst.FunctionDef) -> None:
        """Refuse what only looks like a kernel that the file's globals define."""
        loc = self._file.loc(function)
        if _GLUON in reader.decorators(function, Frame(self._file)):
            raise UnsupportedError("a Gluon kernel", loc, "tilex reads kernels under @triton.jit")
        scopes = next((scopes for scopes, node in self._file.inner_functions if node is function), ())
        if captured := captured_names(function, scopes):
            message = f"a kernel that takes {', '.join(captured)} from the code around it"
            raise UnsupportedError(message, loc, "define the kernel, and what it reads, at the top level of the file")

    def _pass(
        self, name: str, reader: Interpreter, arguments: Arguments, tuning: Tuning
    ) -> tuple[Kernel, Launch] | None:
        """Lift the kernel under the present guesses. None if that changed one."""
        function, loc = self._functions[name], reader.loc
        reader.run(statements_of(function.body), Frame(self._file, arguments.values(reader), host=False))
        if not reader.guesses.changed:
            reader.guesses.review(tuple(reader.body))
        if reader.guesses.changed:
            return None
        warps = arguments.hint("num_warps")
        wrappers = [f"@{wrapper} leaves the kernel as it is" for wrapper in tuning.wrappers]
        kernel = arguments.contract.kernel(
            name,
            arguments.params(),
            prune(close_forms(prune(tuple(reader.body)))),
            Model.PROGRAM,
            loc,
            threads=arguments.contract.threads() or ((warps * SIMD_WIDTH,) if warps else ()),
            inferred=[*arguments.notes(), *wrappers, *reader.notes],
        )
        stages = max(arguments.hint("num_stages"), reader.stages)
        completed = replace(arguments.launch, constants={**reader.machine_flags, **arguments.launch.constants})
        return replace(kernel, stages=stages, assumes=kernel.assumes + arguments.assumes), completed


def open_module(source: Source) -> TritonModule:
    return TritonModule(source)
