"""An entry point: what its arguments become, and the kernel that it lifts to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tilex.ir import build, cleanup, walk
from tilex.ir.contract import Contract
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Model, Space
from tilex.ir.launch import Launch
from tilex.ir.ops import Body, Sync
from tilex.ir.types import I64, STORED_DTYPES, U8, DType
from tilex.lift.ascendc import library
from tilex.lift.ascendc.core import BANKS, Core
from tilex.lift.ascendc.dialect import AscendC
from tilex.lift.ascendc.extents import Estimator
from tilex.lift.ascendc.tiling import SizeTable, buffer_names, tiling_struct, undeclared_tiling
from tilex.lift.cpp import calls, objects, overloads, templates
from tilex.lift.cpp.context import Context, guarded
from tilex.lift.cpp.ctype import SCALARS, VOID, CType, PointerTo, Scalar, bare, split
from tilex.lift.cpp.operands import TemplateArgument, Value, scalar
from tilex.lift.cpp.overloads import Choice, Parameter
from tilex.lift.cpp.scopes import Declared, Scope
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.memory import Memory, RetypedError
from tilex.lift.threads.pointers import NULL, Pointer
from tilex.lift.threads.private import Private, SeveralError

_CUBE_PIPES = {"M", "MTE1", "FIX"}


def _fields(name: str, ctype: CType) -> dict[str, DType]:
    return {name + slot.path: slot.dtype for slot in ctype.slots if slot.dtype}


class Lifting:
    """One kernel under one launch file."""

    def __init__(self, declared: Declared, launch: Launch, explicit_sync: bool) -> None:
        self._declared, self._launch, self._explicit_sync = declared, launch, explicit_sync
        #: Element types that the accesses have decided, and pointers that turned out not to be to one struct.
        self._dtypes: dict[str, DType] = {}
        self._arrays: set[str] = set()
        self._guesses: list[str] = []

    def kernel(self) -> Kernel:
        """A file may hold code for both kinds of core, so long as only one kind has any work."""
        mixed = UnsupportedError(
            "a kernel for both cube and vector cores", self._declared.node.loc, "split it into one for each"
        )
        kernel, asked_kind = self._settled(is_cube=False)
        if asked_kind:
            other = self._settled(is_cube=True)[0]
            if walk.written_buffers(kernel.body) and walk.written_buffers(other.body):
                raise mixed
            kernel = kernel if walk.written_buffers(kernel.body) else other
        pipes = {op.access.pipe for op in walk.memory_ops(kernel.body)}
        if "__mixed_kernel" in self._declared.node.specifiers or ("V" in pipes and pipes & _CUBE_PIPES):
            raise mixed
        return kernel

    def _settled(self, is_cube: bool) -> tuple[Kernel, bool]:
        while True:
            try:
                kernel, core = self._attempt(is_cube)
                if not core.is_stale:
                    return kernel, core.asked_kind
            except RetypedError as change:
                self._dtypes[change.name] = change.dtype
            except SeveralError as error:
                self._arrays.add(error.name)

    def _overlaps(self, first: str, second: str) -> bool:
        return first == second or any(first in group and second in group for group in self._launch.aliases)

    @contextmanager
    def _context(self) -> Iterator[tuple[Context, AscendC]]:
        builder, dialect = Builder((1,), self._declared.node.loc), AscendC(self._overlaps)
        with guarded(lambda: builder.loc):
            yield Context(builder, dialect, []), dialect

    def _function(self, cx: Context) -> Choice:
        """The entry point, with any template arguments taken from the launch file's constants."""
        given: dict[str, TemplateArgument] = {}
        for node in self._declared.parameters:
            value = self._launch.constants.get(name := templates.parameter_name(node))
            if isinstance(value, str) and value in STORED_DTYPES | library.TYPES:
                given[name] = library.TYPES.get(value) or SCALARS[STORED_DTYPES[value]]
            elif isinstance(value, int):
                given[name] = scalar(build.const(value, I64))
            elif not (node.get("default_type") or node.get("default_value")):
                remedy = "give it a type or a whole number under constants in the launch file"
                raise cx.unsupported(f"the template parameter {name} with no value", remedy)
        self._declared.node.require_valid()
        return overloads.instantiate(cx, self._declared, (), given)

    def _attempt(self, is_cube: bool) -> tuple[Kernel, Core]:
        declared = self._declared
        with self._context() as (cx, dialect):
            function = self._function(cx)
            parameters = [replace(item, name=item.name or f"argument{k}") for k, item in enumerate(function.parameters)]
            held = {item.name: found for item in parameters if (found := self._fields_type(cx, item))}
            dialect.tiling = next((held[p.name] for p in parameters if p.name in held and _is_pointer(p)), None)
            scalars = {key: dtype for name, ctype in held.items() for key, dtype in _fields(name, ctype).items()}
            contract = Contract(self._launch, scalars, [item.name for item in parameters if item.name not in held])
            memories = self._memories(cx, contract, [item for item in parameters if item.name not in held])

            typed = {name: dtype for name in memories if (dtype := contract.buffer_dtype(name))}
            dialect.macros = {f"DTYPE_{name.upper()}": SCALARS[dtype] for name, dtype in typed.items()}

            def finished(body: Body, local_buffers: list[Buffer]) -> Kernel:
                params: list[Buffer | str] = []
                for item in parameters:
                    if item.name in held:
                        params += _fields(item.name, held[item.name])
                    else:
                        dtype = memories[contract.target_of(item.name)].dtype or U8
                        params.append(contract.buffer(item.name, dtype, loc=item.node.loc))
                return contract.kernel(
                    declared.name, params, body, Model.PIPES, declared.node.loc, locals=local_buffers
                )

            bare_kernel = finished((), [])
            core = dialect.core = Core(cx, Estimator(Facts(bare_kernel)), self._dtypes, is_cube)
            core.names, core.taken = buffer_names(declared.node.tree), {item.name for item in parameters}
            core.taken |= {size.key for size in walk.symbols(walk.launch_expressions(bare_kernel))}
            cx.reserve([*core.taken, *(name for found in core.names.values() for _, name in found)])
            scope = Scope(function.scope)
            for item in parameters:
                cx.at(item.node)
                value = self._argument(cx, contract, item, held.get(item.name), memories)
                scope.names[item.name] = objects.new_object(cx, value, item.name, split(item.type)[1])
            calls.run_body(cx, declared, scope, VOID)
        body = cleanup.prune(tuple(cx.b.body))
        for name in walk.written_buffers(body):
            if isinstance(memories.get(name), SizeTable):
                raise UnsupportedError(
                    f"a store to {name}, which holds sizes", self._launch.loc, "leave it out of contents"
                )
        kernel = finished(body, [*_used_areas(core, body), *cx.locals])
        return replace(
            kernel, stages=core.stages, inferred=tuple(self._guesses), explicit_sync=self._explicit_sync
        ), core

    def _fields_type(self, cx: Context, parameter: Parameter) -> CType | None:
        """The type of an argument that is a scalar or a struct of them, passed itself or behind a pointer."""
        ctype, launch = bare(parameter.type), self._launch
        cx.at(parameter.node)
        if isinstance(ctype, PointerTo):
            if parameter.name in (*launch.buffers, *launch.contents, *launch.absent, *self._arrays):
                return None
            found: CType | None = tiling_struct(cx, self._declared, parameter.name, ctype.to, launch)
            if found is None and (made := undeclared_tiling(cx, self._declared, parameter.name, launch)):
                found, self._guesses = made
            if found is None:
                return None
            ctype = found
        if not ctype.slots or len(_fields("", ctype)) != len(ctype.slots):
            raise cx.unsupported(f"the argument {parameter.name}", "pass each buffer and number as its own argument")
        return ctype

    def _memories(self, cx: Context, contract: Contract, parameters: list[Parameter]) -> dict[str, Memory]:
        memories = {}
        for item in parameters:
            memory = memories[item.name] = Memory(
                item.name, cx.b.tick(), Space.GLOBAL, contract.buffer_dtype(item.name)
            )
            if memory.dtype and (contents := contract.buffer(item.name, memory.dtype).contents):
                memories[item.name] = SizeTable(item.name, memory.number, memory.dtype, contents)
            pointer = bare(item.type)
            assert isinstance(pointer, PointerTo)
            if not memory.fixed:
                stated = pointer.to.dtype if isinstance(pointer.to, Scalar) and pointer.to.size > 1 else None
                memory.dtype = self._dtypes.get(item.name, stated)
        for name, memory in memories.items():
            memory.aliases = [other for key, other in memories.items() if key != name and self._overlaps(key, name)]
        return memories

    def _argument(
        self, cx: Context, contract: Contract, parameter: Parameter, held: CType | None, memories: dict[str, Memory]
    ) -> Value:
        ctype, name = bare(parameter.type), parameter.name
        if held is None:
            return Value(
                ctype, (NULL if name in self._launch.absent else Pointer((memories[contract.target_of(name)],)),)
            )
        values = tuple(contract.value(field) for field in _fields(name, held))
        if not _is_pointer(parameter):
            return Value(ctype, values)
        target = Private(cx.b, name, held.size, [(s.position, "", v) for s, v in zip(held.slots, values, strict=True)])
        target.read_only, target.single = True, f"give {name} a type and shape under buffers in the launch file"
        return Value(ctype, (Pointer((target,)),))


def _is_pointer(parameter: Parameter) -> bool:
    return isinstance(bare(parameter.type), PointerTo)


def _used_areas(core: Core, body: Body) -> list[Buffer]:
    used = {op.access.buffer for op in walk.memory_ops(body)}
    used |= {stmt.queue for stmt in walk.statements(body) if isinstance(stmt, Sync)}
    areas = {key: area for key, area in core.areas.items() if area.name in used}
    for key, area in areas.items():
        if area.refusal:
            raise area.refusal
        if key not in BANKS and area.bank in areas:
            construct = f"tensors placed by hand in {area.bank}, beside those of a TPipe"
            raise UnsupportedError(construct, area.loc, "use one or the other")
    return [area.buffer for area in areas.values()]
