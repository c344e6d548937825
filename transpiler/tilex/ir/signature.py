"""What a Metal kernel's host relies on, apart from the launch: its name, arguments, slots and function constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Parameter:
    name: str
    #: Its address space and what it points to, as MSL spells them.
    space: str
    pointee: str
    #: `*` or `&`.
    mark: str
    is_const: bool
    #: The slot attribute, where the source states one. The others follow from the order.
    attribute: str = ""
    #: Whether it holds scalars that the IR names one by one, rather than being a buffer.
    has_fields: bool = False


@dataclass(frozen=True)
class FunctionConstant:
    name: str
    #: Empty if a header declares it.
    declaration: str


@dataclass(frozen=True)
class Signature:
    name: str
    file: str
    #: Without the thread positions, which are no concern of the host's.
    parameters: tuple[Parameter, ...]
    constants: tuple[FunctionConstant, ...]
    #: The kernel's own attributes that the host can see.
    attributes: tuple[str, ...]
    #: The directives that bring in the headers which define its types, and the definitions of the other types.
    includes: str
    definitions: tuple[str, ...]
    #: Names that the headers and the file define as macros.
    macros: frozenset[str]
