"""A Metal file, and the entry points in it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tilex.ir.errors import InputError, Loc
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, suggestion
from tilex.lift.cpp.context import guarded
from tilex.lift.cpp.preprocess import preprocess
from tilex.lift.cpp.scopes import Declared, declare, function_declarator, is_functions
from tilex.lift.msl import dialect
from tilex.lift.msl.entry import Entry, Lifting, attributes_of
from tilex.lift.msl.macros import MACROS
from tilex.lift.threads import guesses


class MetalModule:
    def __init__(self, source: Source) -> None:
        self._loc = Loc(str(source.path))
        self._scope = dialect.file_scope()
        with guarded(lambda: self._loc):
            tokens = preprocess(source, MACROS)
            if tokens:
                declare(self._scope, dialect.parse(tokens, self._scope).root)
            declarations = sorted(dict.fromkeys(self._scope.everything()), key=lambda item: item.node.first_word)
            self._entries = _entries([item for item in declarations if item.kind == "function"])
            for name, entry in list(self._entries.items()):
                if entry.naming.parameters and entry.naming.node.loc.file != str(source.path):
                    del self._entries[name]  # a header's template that this file never instantiates
            self._constants = [
                item for item in declarations if item.kind == "variable" and "function_constant" in attributes_of(item)
            ]

    def kernel_names(self) -> list[str]:
        return list(self._entries)

    def definition(self, name: str) -> tuple[str, Loc]:
        """The function or template that the entry point `name` is made from."""
        declared = self._entries[name].naming
        found = declared.scope.lookup(declared.name) if declared.node.kind == "template_instantiation" else None
        if isinstance(found, list):
            declared = next((item for item in found if item.parameters and item.node.get("body")), declared)
        return declared.name, declared.node.loc

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        if name not in self._entries:
            raise InputError(f"the file has no kernel {name}", self._loc, suggestion(name, self._entries))
        lifting = Lifting(name, self._entries[name], self._constants, launch)
        if threads := lifting.contract.threads():
            yield lifting.kernel(threads)
        else:
            yield from guesses.readings(lifting.hints(), partial(lifting.kernel, guessed=True))


def _is_kernel(declared: Declared) -> bool:
    return "kernel" in declared.node.specifiers or "kernel" in attributes_of(declared)


def _host_name(declared: Declared) -> str | None:
    attribute = attributes_of(declared).get("host_name")
    strings = [token.value[1:-1] for token in attribute.arguments if token.type == "CPP_STRING"] if attribute else []
    return "".join(strings) or None


def _entries(functions: list[Declared]) -> dict[str, Entry]:
    """A template is an entry point under each name that it is instantiated with, or else under its own."""
    entries: dict[str, Entry] = {}
    for declared in functions:
        if declared.node.kind == "template_instantiation":
            found = declared.scope.lookup(declared.name)
            known = found if isinstance(found, list) and is_functions(found) else []
            if _is_kernel(declared) or _host_name(declared) or any(map(_is_kernel, known)):
                if declared.name in entries and entries[declared.name].naming.parameters:
                    del entries[declared.name]
                entries[_host_name(declared) or declared.name] = Entry(declared)
        elif _is_kernel(declared) and declared.node.get("body") and function_declarator(declared.declarator):
            name = _host_name(declared) or declared.name
            if name in entries and not declared.template and not entries[name].naming.template:
                raise InputError(f"two kernels are called {name}", declared.node.loc, "give one another host_name")
            entries.setdefault(name, Entry(declared))
    return entries


def open_module(source: Source) -> MetalModule:
    return MetalModule(source)
