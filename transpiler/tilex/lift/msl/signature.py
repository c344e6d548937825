"""The signature of an existing kernel, for another body to take its place. Its own body is not looked at."""

import re
from collections.abc import Iterator, Sequence

from tilex.ir import reads
from tilex.ir.errors import InputError, read_text
from tilex.ir.kernel import Buffer, Kernel, Model
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, suggestion
from tilex.ir.signature import FunctionConstant, Parameter, Signature
from tilex.ir.types import U8
from tilex.lift.cpp import expressions, overloads, typenames
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import VOID, Array, CType, Indirect, Member, Reference, Scalar, Struct, bare
from tilex.lift.cpp.respell import Attribute
from tilex.lift.cpp.scopes import Declared, Scope
from tilex.lift.cpp.syntax import Node
from tilex.lift.msl.entry import Lifting, attributes_of, fields_of
from tilex.lift.msl.module import MetalModule
from tilex.lift.msl.typeset import Vector

_SPACES = ("device", "constant", "threadgroup")
_SEEN_BY_HOSTS = ("max_total_threads_per_threadgroup", "required_threads_per_threadgroup")
_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Original(MetalModule):
    """A file whose kernels are to be replaced."""

    def __init__(self, source: Source) -> None:
        texts: list[str] = []
        reads.text_watchers.append(lambda _, text: texts.append(text))
        try:
            super().__init__(source)
        finally:
            reads.text_watchers.pop()
        self.path, self.scope = source.path, self._scope
        defined = re.findall(r"^\s*#\s*define\s+(\w+)", "\n".join(texts), re.MULTILINE)
        self.macros = frozenset([*defined, *(name for name, _ in source.defines)])

    def reading(self, name: str, launch: Launch) -> "Reading":
        if name not in self._entries:
            raise InputError(f"the file has no kernel {name}", self._loc, suggestion(name, self._entries))
        return Reading(name, self._entries[name], self._constants, launch)


class Reading(Lifting):
    """One kernel under one table of a launch file."""

    def frame(self) -> Kernel:
        """Its arguments and launch facts, with no body."""
        with self._context((1,)) as (cx, function):
            arguments = [item for item, position in self._arguments(cx, function) if not position]
            memories = self._memories(cx, [item for item in arguments if not self._is_fields(item)])
        params: list[Buffer | str] = []
        for item in arguments:
            if item.name in memories:
                memory = memories[self.contract.target_of(item.name)]
                params.append(self.contract.buffer(item.name, memory.dtype or U8, memory.space, item.node.loc))
            else:
                params += fields_of(item.name, _pointee(item))
        loc, threads = function.definition.node.loc, self.contract.threads() or ()
        return self.contract.kernel(
            self._name, [*params, *self._open_constants], (), Model.SEQUENTIAL, loc, threads=threads
        )

    def signature(self, original: Original) -> Signature:
        with self._context((1,)) as (cx, function):
            speller = _Speller(cx, function.scope, original, self._name)
            arguments = [item for item, position in self._arguments(cx, function) if not position]
            parameters = tuple(speller.parameter(item, self._is_fields(item)) for item in arguments)
            constants = tuple(map(speller.constant, self._constants))
            stated = attributes_of(function.definition) | attributes_of(self._entry.naming)
            attributes = [speller.attribute(function.definition.node, stated[k]) for k in _SEEN_BY_HOSTS if k in stated]
        includes = _includes(read_text(original.path)) if speller.uses_headers else ""
        definitions = tuple(speller.definitions.values())
        return Signature(
            self._name,
            original.path.name,
            parameters,
            constants,
            tuple(attributes),
            includes,
            definitions,
            original.macros,
        )


def _pointee(parameter: overloads.Parameter) -> CType:
    ctype = bare(parameter.type)
    assert isinstance(ctype, Indirect)
    return ctype.to


class _Speller:
    """Spells declarations with every template argument, macro and constant worked out."""

    def __init__(self, cx: Context, scope: Scope, original: Original, kernel_name: str) -> None:
        self._cx, self._scope, self._file, self._kernel_name = cx, scope, str(original.path), kernel_name
        self._file_scope = original.scope
        self.definitions: dict[Struct, str] = {}
        self._names: dict[Struct, str] = {}
        self.uses_headers = False

    def attribute(self, node: Node, attribute: Attribute, scope: Scope | None = None) -> str:
        numbers = [
            expressions.constant_integer(self._cx, argument, scope or self._scope, attribute.name)
            for argument in node.tree.arguments(attribute)
        ]
        return f"[[{attribute.name}({', '.join(map(str, numbers))})]]"

    def parameter(self, parameter: overloads.Parameter, has_fields: bool) -> Parameter:
        ctype, attributes = bare(parameter.type), parameter.node.attributes()
        assert isinstance(ctype, Indirect)
        self._cx.at(parameter.node)
        if "function_constant" in attributes:
            raise self._cx.unsupported(f"keeping the optional argument {parameter.name}", "always bind it")
        slots = [
            self.attribute(parameter.node, attributes[key]) for key in ("buffer", "threadgroup") if key in attributes
        ]
        space = next((word for word in _SPACES if word in ctype.qualifiers), "device")
        is_plain = isinstance(ctype.to, Scalar | Vector) or ctype.to is VOID
        return Parameter(
            parameter.name,
            space,
            self._named(ctype.to) if has_fields or is_plain else "char",
            "&" if has_fields and isinstance(ctype, Reference) else "*",
            "const" in ctype.qualifiers or space == "constant",
            " ".join(slots),
            has_fields,
        )

    def constant(self, declared: Declared) -> FunctionConstant:
        if declared.node.loc.file != self._file:
            self.uses_headers = True
            return FunctionConstant(declared.name, "")
        self._cx.at(declared.node)
        ctype = bare(typenames.declared_type(self._cx, declared.node, declared.declarator, declared.scope))
        index = self.attribute(declared.node, attributes_of(declared)["function_constant"], declared.scope)
        return FunctionConstant(declared.name, f"constant {ctype} {declared.name} {index};")

    def _named(self, ctype: CType) -> str:
        if isinstance(ctype, Array):
            return f"array<{self._named(ctype.element)}, {ctype.length}>"
        if isinstance(ctype, Struct) and ctype not in self._names:
            self._names[ctype] = self._struct_name(ctype)
        return self._names[ctype] if isinstance(ctype, Struct) else str(ctype)

    def _struct_name(self, struct: Struct) -> str:
        """One that no header has under a plain name is defined again from its layout."""
        home = struct.scope.parent
        found = home.names.get(struct.name) if home and home is self._file_scope else None
        is_plain = isinstance(found, list) and struct.origin is None
        if isinstance(found, list) and is_plain and found[0].node.loc.file != self._file:
            self.uses_headers = True
            return struct.name
        lines = [f"    {self._declared(member.type, member.path[1:])};\n" for member in self._in_order(struct)]
        name = struct.name if is_plain else re.sub(r"\W", "_", f"{self._kernel_name}_struct_{len(self.definitions)}")
        self.definitions[struct] = f"struct {name} {{\n{''.join(lines)}}};"
        return name

    def _declared(self, ctype: CType, name: str) -> str:
        if isinstance(ctype, Array):
            return self._declared(ctype.element, f"{name}[{ctype.length}]")
        return f"{self._named(ctype)} {name}"

    def _in_order(self, struct: Struct) -> Sequence[Member]:
        members, end = list(_members(struct)), 0
        for member in members:
            natural = -(-end // _natural(member.type)) * _natural(member.type)
            end = natural + member.type.size
            if natural != member.position or struct.is_union or struct.align != _natural(struct):
                raise self._cx.unsupported(f"keeping the layout of {struct.name}", "move its definition to a header")
        return members


def _natural(ctype: CType) -> int:
    """The alignment that a type has with no attributes."""
    if isinstance(ctype, Struct):
        return max((_natural(member.type) for member in _members(ctype)), default=1)
    return ctype.align


def _members(struct: Struct) -> Iterator[Member]:
    """With those of its bases and unnamed structs."""
    for member in (*struct.bases, *struct.fields):
        if isinstance(member.type, Struct) and not member.path:
            yield from (inner._replace(position=member.position + inner.position) for inner in _members(member.type))
        else:
            yield member


def _includes(text: str) -> str:
    """The file's directives up to its last include of a header of its own, with open conditions closed."""
    plain = _COMMENT.sub(lambda found: found[1] or " ", text.replace("\\\n", " "))
    lines = [line.strip() for line in plain.split("\n") if line.lstrip().startswith("#")]
    own = [k for k, line in enumerate(lines) if re.match(r"#\s*include\s*(?!\s|<metal_|<simd/)", line)]
    lines = [line for line in lines[: max(own, default=-1) + 1] if not re.match(r"#\s*pragma", line)]
    depth = sum(bool(re.match(r"#\s*if", line)) - bool(re.match(r"#\s*endif", line)) for line in lines)
    return "\n".join([*lines, *["#endif"] * depth])
