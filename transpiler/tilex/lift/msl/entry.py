"""An entry point: which function it is, what its arguments become, and the kernel that it lifts to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tilex.ir import build, cleanup
from tilex.ir.contract import Contract
from tilex.ir.errors import InputError, TilexError
from tilex.ir.kernel import Buffer, Kernel, Model, Space
from tilex.ir.launch import Launch
from tilex.ir.ops import Expr
from tilex.ir.types import STORED_DTYPES, U8, DType
from tilex.lift.cpp import addresses, calls, expressions, names, objects, overloads, templates, typenames
from tilex.lift.cpp.context import Context, guarded
from tilex.lift.cpp.ctype import SCALARS, VOID, Array, CType, Indirect, PointerTo, Reference, Struct, bare, split
from tilex.lift.cpp.operands import Overloads, Place, TemplateArgument, Value, scalar
from tilex.lift.cpp.overloads import Choice, Parameter
from tilex.lift.cpp.respell import Attribute
from tilex.lift.cpp.scopes import Declared, Scope, declared_name, function_declarator
from tilex.lift.msl import ranks, typeset
from tilex.lift.msl.dialect import TEXTURE, Metal
from tilex.lift.msl.positions import POSITIONS, highest_axis, hints_from, position, without_discards
from tilex.lift.threads import swaps
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.cycles import close_cycles
from tilex.lift.threads.guesses import Hints
from tilex.lift.threads.memory import Memory, RetypedError
from tilex.lift.threads.pointers import NULL, Pointer
from tilex.lift.threads.private import Private, SeveralError
from tilex.lift.threads.spills import SpillError, Spills

#: An argument passed by reference is a buffer if it has more scalars than this.
_MAX_FIELDS = 512


def attributes_of(declared: Declared) -> dict[str, Attribute]:
    function = function_declarator(declared.declarator)
    inner = [part for part in (declared.node.get("body"), function and function["parameters"]) if part]
    return (declared.template or declared.node).attributes(outside=inner)


@dataclass(frozen=True)
class Entry:
    """`naming` is a kernel's definition, or an explicit instantiation of one."""

    naming: Declared

    def function(self, cx: Context, launch: Launch) -> Choice:
        declared = self.naming
        cx.at(declared.node)
        if declared.node.kind != "template_instantiation":
            _refuse_graphics(cx, declared)
            given = {name: _constant(cx, launch, name) for name in map(templates.parameter_name, declared.parameters)}
            try:
                return overloads.instantiate(cx, declared, (), {k: v for k, v in given.items() if v is not None})
            except InputError as error:
                missing = [name for name, value in given.items() if value is None and f" {name} " in error.message]
                if not missing:
                    raise
                raise cx.unsupported(f"the template parameter {missing[0]} with no value", _GIVE_CONSTANT) from error
        declared.node.require_valid()
        found = names.resolve(cx, declared_name(declared.declarator) or declared.node, declared.scope)
        if not isinstance(found, Value) or not isinstance(found.type, Overloads):
            raise cx.error(f"{declared.name} is no function template")
        explicit, choices = found.type.arguments or (), []
        primaries = [item for item in found.type.declared if item.parameters]
        if function_declarator(declared.declarator):
            types = overloads.instantiate(cx, replace(declared, template=None), (), {}).signature
            choices = [
                choice for item in primaries if (choice := overloads.deduced_from_types(cx, item, explicit, types))
            ]
        for item in primaries:
            try:
                choices = choices or [overloads.instantiate(cx, item, explicit, {})]
            except InputError:
                if item is primaries[-1]:
                    raise
        if not choices:
            raise cx.error(f"{declared.name} is no function template")
        return overloads.definition_of(cx, choices[0], found.type.declared)


_GIVE_CONSTANT = "give it under constants in the launch file"


def _refuse_graphics(cx: Context, declared: Declared) -> None:
    for node in overloads.parameter_nodes(cx, declared):
        if node.attributes().keys() & {"texture", "sampler"} or any(map(TEXTURE.fullmatch, node["type"].words)):
            cx.at(node)
            raise cx.unsupported("a texture or sampler", "pass the image in a buffer")


def _constant(cx: Context, launch: Launch, name: str) -> TemplateArgument | None:
    """A template argument from the launch file."""
    value = launch.constants.get(name)
    if value is None:
        return None
    if isinstance(value, str) and (value in STORED_DTYPES or value in typeset.TYPES):
        return SCALARS[STORED_DTYPES[value]] if value in STORED_DTYPES else typeset.TYPES[value]
    number = build.int_of(Contract(Launch(constants=launch.constants, loc=launch.loc), {}, []).parse(value))
    if number is None:
        raise InputError(f"the template parameter {name} takes a type or a whole number", launch.loc)
    return scalar(build.const(number, DType.I64))


def fields_of(name: str, ctype: CType) -> dict[str, DType]:
    return {name + slot.path: slot.dtype for slot in ctype.slots if slot.dtype}


def _element_dtype(ctype: CType) -> DType | None:
    """The one type of the scalars in an object, unless it is plain bytes or mixed."""
    while isinstance(ctype, Array):
        ctype = ctype.element
    dtypes = {slot.dtype for slot in ctype.slots}
    return dtypes.pop() if len(dtypes) == 1 else U8 if dtypes else None


class Lifting:
    """One kernel under one launch file. `constants` are the file's function constants."""

    def __init__(self, name: str, entry: Entry, constants: Sequence[Declared], launch: Launch) -> None:
        self._name, self._entry, self._constants, self._launch = name, entry, constants, launch
        #: Pointers to structs that turned out to be arrays of them.
        self._arrays: set[str] = set()
        #: Element types that the accesses have decided.
        self._dtypes: dict[str, DType] = {}
        #: Arguments that count axes, and are lifted at a guessed value.
        self._ranks: list[str] = []
        self._spills = Spills()
        self._open_constants: dict[str, DType] = {}
        self._reached: list[str] = []
        self.contract = self._contract()

    @contextmanager
    def _context(self, threads: Sequence[int]) -> Iterator[tuple[Context, Choice]]:
        builder = Builder(threads, self._entry.naming.node.loc)
        cx = Context(builder, Metal(self._supplied, self._launch.constants.__contains__, self._overlaps), [])
        cx.narrowed, cx.spills = self._dtypes, self._spills
        with guarded(lambda: builder.loc):
            yield cx, self._entry.function(cx, self._launch)

    def _is_fields(self, parameter: Parameter) -> bool:
        """Whether an argument is a scalar or a struct of them, rather than a buffer."""
        ctype, launch = bare(parameter.type), self._launch
        if not isinstance(ctype, Indirect):
            return True
        listed = (*launch.buffers, *launch.contents, *launch.absent, *self._arrays)
        if (
            parameter.name in listed
            or not ctype.qualifiers & {"constant", "const"}
            or "threadgroup" in ctype.qualifiers
        ):
            return False
        is_single = isinstance(ctype, Reference) or isinstance(ctype.to, Struct)
        return is_single and ctype.to.size <= 8 * _MAX_FIELDS and 0 < len(ctype.to.slots) <= _MAX_FIELDS

    def _arguments(self, cx: Context, function: Choice) -> Iterator[tuple[Parameter, str | None]]:
        """Each argument, with the attribute that makes it a position."""
        for number, parameter in enumerate(function.parameters):
            cx.at(parameter.node)
            attribute = next((name for name in parameter.node.attributes() if name in POSITIONS), None)
            ctype = bare(parameter.type)
            if attribute is None and not isinstance(ctype, Indirect):
                raise cx.unsupported(f"the argument {parameter.name}", "pass a pointer, a reference or a position")
            yield replace(parameter, name=parameter.name or f"argument{number}"), attribute

    def _contract(self) -> Contract:
        scalars: dict[str, DType] = {}
        pointers = []
        with self._context((1,)) as (cx, function):
            for parameter, attribute in self._arguments(cx, function):
                ctype = bare(parameter.type)
                if isinstance(ctype, Indirect) and not attribute:
                    scalars |= fields_of(parameter.name, ctype.to) if self._is_fields(parameter) else {}
                    pointers += [] if self._is_fields(parameter) else [parameter.name]
            for declared in self._constants:
                if declared.name not in (*self._launch.constants, *scalars, *pointers):
                    try:
                        ctype = bare(typenames.declared_type(cx, declared.node, declared.declarator, declared.scope))
                    except TilexError:  # reported if the kernel reaches it
                        continue
                    self._open_constants |= fields_of(declared.name, ctype)
        return Contract(self._launch, scalars | self._open_constants, pointers)

    def _overlaps(self, first: str, second: str) -> bool:
        return first == second or any(first in group and second in group for group in self._launch.aliases)

    def _axes(self) -> int:
        return len(self._launch.grid or "xyz")

    def _supplied(self, cx: Context, declared: Declared, ctype: CType) -> Value | None:
        """A position, or a function constant. One that the launch file does not fix becomes an argument."""
        attributes = attributes_of(declared)
        if attribute := next((name for name in attributes if name in POSITIONS), None):
            return position(cx, attribute, ctype, self._axes())
        if "function_constant" not in attributes:
            return None
        fields = fields_of(declared.name, ctype)
        if fields.keys() <= self._open_constants.keys():
            self._reached += fields
            return Value(ctype, tuple(self.contract.value(name) for name in fields))
        if declared.name not in self._launch.constants or len(fields) != 1:
            raise cx.unsupported(f"the function constant {declared.name} of type {ctype}", "bind its components")
        value, dtype = self.contract.parse(self._launch.constants[declared.name]), fields[declared.name]
        number = build.int_of(value)
        if not dtype.is_float and (value.dtype.is_float or (number is not None and not _fits(number, dtype))):
            raise InputError(f"the value of {declared.name} is no {ctype}", self._launch.loc)
        return Value(ctype, (build.cast(value, dtype),))

    def hints(self) -> Hints:
        """What the signature says of the thread count."""
        with self._context((1,)) as (cx, function):
            declared = function.definition
            stated = attributes_of(declared) | attributes_of(self._entry.naming)
            counts = {
                key: tuple(
                    expressions.constant_integer(cx, node, function.scope, key)
                    for node in declared.node.tree.arguments(stated[key])
                )
                for key in ("required_threads_per_threadgroup", "max_total_threads_per_threadgroup")
                if key in stated
            }
            words, used = without_discards(declared.node["body"].words), {}
            for parameter, attribute in self._arguments(cx, function):
                if attribute and parameter.name in words:
                    used[attribute] = highest_axis(parameter.name, len(bare(parameter.type).slots), words)
        most = counts.get("max_total_threads_per_threadgroup")
        return hints_from(used, counts.get("required_threads_per_threadgroup"), most[0] if most else None)

    def kernel(self, threads: tuple[int, ...], *, guessed: bool = False) -> Kernel:
        while True:
            try:
                kernel = self._attempt(threads, guessed)
                if not (more := [name for name in ranks.rank_arguments(kernel) if name not in self._ranks]):
                    return self._with_ranks_assumed(kernel)
                self._ranks += more
            except RetypedError as change:
                self._dtypes[change.name] = change.dtype
            except SpillError:
                continue
            except SeveralError as error:
                self._arrays.add(error.name)
                self.contract = self._contract()

    def _with_ranks_assumed(self, kernel: Kernel) -> Kernel:
        clauses = [build.eq(build.symbol(name), ranks.GUESSED_RANK) for name in self._ranks]
        return replace(kernel, assumes=(*kernel.assumes, *clauses))

    def _field_value(self, name: str, dtype: DType) -> Expr:
        return build.const(ranks.GUESSED_RANK, dtype) if name in self._ranks else self.contract.value(name)

    def _attempt(self, threads: tuple[int, ...], guessed: bool) -> Kernel:
        self._reached = []
        with self._context(threads) as (cx, function):
            declared = function.definition
            if declared.node.get("body") is None:
                raise cx.error(f"{declared.name} is declared but never defined", "include its definition")
            declared.node.require_valid()
            arguments = list(self._arguments(cx, function))
            cx.reserve([*(parameter.name for parameter, _ in arguments), *self._open_constants])
            memories = self._memories(cx, [item for item, at in arguments if not at and not self._is_fields(item)])
            scope = Scope(function.scope)
            for parameter, attribute in arguments:
                cx.at(parameter.node)
                scope.names[parameter.name] = self._bound(cx, parameter, attribute, memories)
            calls.run_body(cx, declared, scope, VOID)
        self._spills.require_unmarked(cx.b)
        body = close_cycles(swaps.resolve(cleanup.prune(tuple(cx.b.body))))
        if cx.starts:
            addresses.require_none(body)
        params: list[Buffer | str] = []
        for parameter, attribute in arguments:
            ctype = bare(parameter.type)
            if parameter.name in memories:
                memory = memories[self.contract.target_of(parameter.name)]
                params.append(
                    self.contract.buffer(parameter.name, memory.dtype or U8, memory.space, parameter.node.loc)
                )
            elif isinstance(ctype, Indirect) and not attribute:
                params += fields_of(parameter.name, ctype.to)
        return self.contract.kernel(
            self._name,
            [*params, *(name for name in self._open_constants if name in self._reached)],
            body,
            Model.THREADS,
            declared.node.loc,
            threads=threads,
            locals=cx.locals,
            inferred=[f"threads = {list(threads)}"] if guessed else [],
        )

    def _memories(self, cx: Context, parameters: Sequence[Parameter]) -> dict[str, Memory]:
        memories = {}
        for parameter in parameters:
            ctype, name = bare(parameter.type), parameter.name
            assert isinstance(ctype, Indirect)
            space = Space.SCRATCH if "threadgroup" in ctype.qualifiers else Space.GLOBAL
            memory = memories[name] = Memory(name, cx.b.tick(), space, self.contract.buffer_dtype(name))
            if not memory.fixed:
                is_bytes = ctype.to in (SCALARS[DType.I8], SCALARS[U8], VOID)
                memory.dtype = self._dtypes.get(name) or (None if is_bytes else _element_dtype(ctype.to))
                memory.typed = not is_bytes
        for name, memory in memories.items():
            memory.aliases = [other for key, other in memories.items() if key != name and self._overlaps(key, name)]
        return memories

    def _bound(
        self, cx: Context, parameter: Parameter, attribute: str | None, memories: dict[str, Memory]
    ) -> Value | Place:
        (ctype, qualifiers), name = split(parameter.type), parameter.name
        if attribute:
            return objects.new_object(cx, position(cx, attribute, ctype, self._axes()), name, qualifiers)
        assert isinstance(ctype, Indirect)
        if name in memories:
            pointer = NULL if name in self._launch.absent else Pointer((memories[self.contract.target_of(name)],))
        else:
            pointer = self._struct_argument(cx, name, ctype)
        value = Value(ctype, (pointer,))
        return (
            objects.new_object(cx, value, name, qualifiers) if isinstance(ctype, PointerTo) else objects.referent(value)
        )

    def _struct_argument(self, cx: Context, name: str, ctype: Indirect) -> Pointer:
        fields = fields_of(name, ctype.to)
        if len(fields) != len(ctype.to.slots):
            raise cx.unsupported(f"pointers inside the argument {name}", "pass each buffer as its own argument")
        values = [self._field_value(field, dtype) for field, dtype in fields.items()]
        contents = [(slot.position, "", value) for slot, value in zip(ctype.to.slots, values, strict=True)]
        target = Private(cx.b, name, ctype.to.size, contents)
        target.read_only = True
        target.single = f"give {name} a type and shape under buffers in the launch file" * isinstance(ctype, PointerTo)
        return Pointer((target,))


def _fits(number: int, dtype: DType) -> bool:
    return dtype.limits[0] <= number <= dtype.limits[1]
