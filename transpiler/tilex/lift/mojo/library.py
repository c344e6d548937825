"""The table of what tilex knows of Mojo's libraries. The modules in `std` fill it.

Names moved between modules from one release to the next, so an entry goes by its own name, or by that and the one
before it (`warp.sum`, `Layout.row_major`).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

from tilex.ir.errors import InputError, UnsupportedError
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.values import Items, Name, Type
from tilex.lift.threads.builder import Builder

#: The first names of the paths that lead into the libraries.
PACKAGES = frozenset(
    {"std", "max", "layout", "gpu", "math", "memory", "sys", "utils", "algorithm", "bit", "os", "builtin"}
    | {"collections", "tensor", "tensor_internal", "extensibility", "runtime", "buffer", "nn", "linalg", "random"}
)
#: Keywords that change no value.
_HINTS = frozenset(
    {"mut", "origin", "invariant", "non_temporal", "volatile", "cache_policy", "eviction_policy", "l2_prefetch"}
    | {"bypass_L1_16B", "ordering", "scope", "target", "unroll_factor", "name", "_trace_description", "read_only"}
    | {"layout_int_type", "linear_idx_type", "prefetch_size"}
)


@cache
def _formals(spec: str) -> list[tuple[list[str], bool]]:
    return [(word.rstrip("?").split("|"), word.endswith("?")) for word in spec.split()]


def bind(items: Items, spec: str, owner: str) -> list[object]:
    """Match items to a list like `ptr value|val alignment?`. What is optional and left out is None."""
    formals, positional = _formals(spec), list(items.positional)
    named = dict(items.named)
    values = []
    for names, optional in formals:
        keyword = next((name for name in names if name in named), None)
        if keyword is None and not positional and not optional:
            raise InputError(f"{owner} needs {names[0]}")
        values.append(named.pop(keyword) if keyword else positional.pop(0) if positional else None)
    if extra := [name for name in named if name not in _HINTS]:
        raise UnsupportedError(f"{owner} with {extra[0]}", remedy="leave it out, or spell out what it does")
    if positional:
        raise UnsupportedError(f"this form of {owner}", remedy=f"tilex knows it with: {spec or 'nothing'}")
    return values


@dataclass(frozen=True)
class Call:
    c: Context
    name: str
    parameters: Items
    #: As given: some may be places.
    given: Items

    @property
    def b(self) -> Builder:
        return self.c.b

    def params(self, spec: str = "") -> list[object]:
        return bind(self.parameters, spec, self.name)

    def args(self, spec: str = "") -> list[object]:
        return [self.c.load(value) for value in self.places(spec)]

    def param(self, name: str) -> object:
        return self.params(name)[0]

    def arg(self, name: str) -> object:
        return self.args(name)[0]

    def all_params(self) -> list[object]:
        bind(Items(named=self.parameters.named), "", self.name)
        return list(self.parameters.positional)

    def places(self, spec: str) -> list[object]:
        return bind(self.given, spec, self.name)

    def all_args(self) -> list[object]:
        bind(Items(named=self.given.named), "", self.name)
        return [self.c.load(value) for value in self.given.positional]


@dataclass(frozen=True)
class Builtin:
    """A library function or method, with the parameters given so far."""

    name: str
    action: Callable[[Call], object]
    parameters: Items = field(default_factory=Items)


@dataclass(frozen=True)
class Generic:
    """A library type that is waiting for its parameters, which `spec` lists as for `bind`."""

    name: str
    spec: str
    make: Callable[..., Type]

    def of(self, items: Items) -> Type:
        return self.make(*bind(items, self.spec, self.name))


_F = TypeVar("_F", bound=Callable[..., object])
NAMES: dict[str, object] = {}
#: By the class of the object and the name. A method takes the object and the call; a property, the object and context.
METHODS: dict[tuple[type, str], Callable[..., object]] = {}
PROPERTIES: dict[tuple[type, str], Callable[..., object]] = {}


def _entering(enter: Callable[[str, _F], object], names: str) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        for name in names.split():
            enter(name, function)
        return function

    return decorate


def function(names: str) -> Callable[[_F], _F]:
    return _entering(lambda name, action: NAMES.setdefault(name, Builtin(name, action)), names)


def generic(names: str, spec: str) -> Callable[[Callable[..., Type]], Callable[..., Type]]:
    return _entering(lambda name, make: NAMES.setdefault(name, Generic(name, spec, make)), names)


def method(owner: type, names: str) -> Callable[[_F], _F]:
    return _entering(lambda name, action: METHODS.setdefault((owner, name), action), names)


def attribute(owner: type, names: str) -> Callable[[_F], _F]:
    return _entering(lambda name, action: PROPERTIES.setdefault((owner, name), action), names)


def find(path: tuple[str, ...]) -> object:
    """What a path into the libraries names."""
    qualified = ".".join(path[-2:])
    if qualified in NAMES:
        return NAMES[qualified]
    is_member = len(path) > 1 and path[-2][:1].isupper()
    return NAMES[path[-1]] if path[-1] in NAMES and not is_member else Name(path)
