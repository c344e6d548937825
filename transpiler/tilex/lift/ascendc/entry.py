"""An entry point: what its arguments become, and the kernel that it lifts to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tilex.ir import build, cleanup, walk
from tilex.ir.contract import Contract
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Model, Space
from tilex.ir.launch import Launch
from tilex.ir.ops import CUBE_CORE, SECOND_CORE, Body, Sync
from tilex.ir.types import F32, I64, STORED_DTYPES, U8, DType
from tilex.lift.ascendc import library
from tilex.lift.ascendc.core import BANKS, Core, Role
from tilex.lift.ascendc.dialect import AscendC
from tilex.lift.ascendc.extents import Estimator
from tilex.lift.ascendc.guesses import KEY_NAMES, KeyGuessedError, with_template_arguments
from tilex.lift.ascendc.tiling import SizeTable, buffer_names, tiling_struct, undeclared_tiling
from tilex.lift.ascendc.weaving import crossings, woven
from tilex.lift.ascendc.workspace import SharedError, Workspaces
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
_ONE_KIND = "put each kind's work under if ASCEND_IS_AIC or if ASCEND_IS_AIV"


@dataclass
class _Block:
    """What the cores of a block share while they are lifted, one after another."""

    is_mixed: bool
    workspaces: Workspaces = field(default_factory=lambda: Workspaces({}))
    #: Their own buffers, the global ones whose types their accesses decide, and all that they access.
    names: set[str] = field(default_factory=set)
    guessed: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)


def _fields(name: str, ctype: CType) -> dict[str, DType]:
    return {name + slot.path: slot.dtype for slot in ctype.slots if slot.dtype}


class Lifting:
    """One kernel under one launch file."""

    def __init__(self, declared: Declared, launch: Launch, explicit_sync: bool) -> None:
        self._declared, self._explicit_sync = declared, explicit_sync
        self._launch, self._assumed = with_template_arguments(declared, launch)
        #: Element types that the accesses have decided, and pointers that turned out not to be to one struct.
        self._dtypes: dict[str, DType] = {}
        self._arrays: set[str] = set()
        self._guesses: list[str] = []
        #: The workspaces that blocks do not use part by part.
        self._shared: set[str] = set()

    def kernel(self) -> Kernel:
        """Unless the kernel states its cores, a block has those that have work: if both kinds, two vector cores."""
        node = self._declared.node
        shape = next((library.SHAPES[word] for word in (*node.specifiers, *node.words) if word in library.SHAPES), None)
        if shape and all(shape):
            return self._mixed(shape[1])
        [kernel], asked_kind = self._settled([Role(is_cube=shape == (1, 0))])
        if asked_kind and not shape:
            [other], _ = self._settled([Role(is_cube=True)])
            if all(walk.written_buffers(side.body) or crossings(side.body) for side in (kernel, other)):
                return self._mixed(2)
            kernel = kernel if walk.written_buffers(kernel.body) else other
        for sync in crossings(kernel.body):
            construct = f"CrossCore{'Set' if sync.op == 'signal' else 'Wait'}Flag in a kernel for one kind of core"
            raise UnsupportedError(construct, sync.loc, "split the kernel in two at this point")
        pipes = {op.access.pipe for op in walk.memory_ops(kernel.body)}
        if "V" in pipes and pipes & _CUBE_PIPES:
            raise UnsupportedError("cube and vector instructions on one core", node.loc, _ONE_KIND)
        return kernel

    def _mixed(self, vectors: int) -> Kernel:
        roles = [Role(is_cube=True), *(Role(False, part, vectors) for part in range(vectors))]
        sides = self._settled(roles)[0]
        return woven(dict(zip((CUBE_CORE, "", SECOND_CORE), sides, strict=False)))

    def _settled(self, roles: list[Role]) -> tuple[list[Kernel], bool]:
        """The kernel as each core runs it, and whether the last asked what kind it is."""
        while True:
            try:
                block, before = _Block(len(roles) > 1), dict(self._dtypes)
                kernels, cores = zip(*(self._attempt(role, block) for role in roles), strict=True)
                have_agreed = not block.is_mixed or all(
                    before.get(name) is self._dtypes[name] for name in block.guessed
                )
                if have_agreed and not any(core.is_stale for core in cores):
                    return list(kernels), cores[-1].asked_kind
            except RetypedError as change:
                self._dtypes[change.name] = change.dtype
            except KeyGuessedError as guess:
                self._launch = replace(self._launch, constants={**self._launch.constants, KEY_NAMES[0]: guess.key})
                self._assumed.append(f"{KEY_NAMES[0]} = {guess.key}")
            except SeveralError as error:
                self._arrays.add(error.name)
            except SharedError as error:
                self._shared.add(error.name)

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

    def _attempt(self, role: Role, block: _Block) -> tuple[Kernel, Core]:
        declared = self._declared
        with self._context() as (cx, dialect):
            function = self._function(cx)
            parameters = [replace(item, name=item.name or f"argument{k}") for k, item in enumerate(function.parameters)]
            held = {item.name: found for item in parameters if (found := self._fields_type(cx, item))}
            dialect.tiling = next((held[p.name] for p in parameters if p.name in held and _is_pointer(p)), None)
            scalars = {key: dtype for name, ctype in held.items() for key, dtype in _fields(name, ctype).items()}
            contract = Contract(self._launch, scalars, [item.name for item in parameters if item.name not in held])
            memories = self._memories(cx, contract, [item for item in parameters if item.name not in held])

            guessed_types = self._define_types(dialect, memories)
            keys = (self._launch.constants.get(name) for name in KEY_NAMES)
            dialect.tiling_key = next((key for key in keys if isinstance(key, int)), None)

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
            block.workspaces.spans = {
                buffer.name: build.mul(buffer.span, buffer.dtype.size)
                for buffer in map(bare_kernel.buffers.__getitem__, set(self._launch.workspace) - self._shared)
                if buffer.shape
                and not any(self._overlaps(buffer.name, name) for name in memories.keys() - {buffer.name})
            }
            core = dialect.core = Core(cx, Estimator(Facts(bare_kernel)), self._dtypes, role, block.workspaces)
            core.names, core.taken = buffer_names(declared.node.tree), {item.name for item in parameters}
            core.taken |= {size.key for size in walk.symbols(walk.launch_expressions(bare_kernel))}
            core.taken |= block.names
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
        own = [*_used_areas(core, body, block.is_mixed), *cx.locals]
        block.names |= {buffer.name for buffer in own}
        used = {op.access.buffer for op in walk.memory_ops(body)}
        for name in used & memories.keys() if block.is_mixed else ():
            if (dtype := memories[name].dtype) and not memories[name].fixed:
                block.guessed.add(name)
                self._dtypes.setdefault(name, dtype)
        block.used |= used
        kernel = finished(body, [*own, *block.workspaces.buffers(block.used, core.taken | block.names)])
        return replace(
            kernel,
            stages=core.stages,
            inferred=(*self._assumed, *guessed_types, *self._guesses),
            explicit_sync=self._explicit_sync,
        ), core

    def _define_types(self, dialect: AscendC, memories: dict[str, Memory]) -> list[str]:
        """Define each `DTYPE_X` that the file names, as f32 where nothing else says. Gives the guesses made."""
        macros = {word for word in self._declared.node.tree.words.texts if word.startswith("DTYPE_")}
        guesses = []
        for name, memory in memories.items():
            # The build takes the name from the operator's definition, which may spell `expandX` as `expand_x`.
            for macro in (word for word in macros if word[6:].replace("_", "") == name.upper().replace("_", "")):
                memory.dtype = memory.dtype or F32
                dialect.macros[macro] = SCALARS[memory.dtype]
                guesses += [] if memory.fixed else [f"{name} is {memory.dtype}"]
        return guesses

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
                if not found.slots:
                    remedy = "include its header, or list its fields under scalars in the launch file"
                    raise cx.unsupported(f"the tiling data {parameter.name}, whose struct is declared nowhere", remedy)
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
        values = tuple(contract.value(key) for key in _fields(name, held))
        if not _is_pointer(parameter):
            return Value(ctype, values)
        target = Private(cx.b, name, held.size, [(s.position, "", v) for s, v in zip(held.slots, values, strict=True)])
        target.read_only, target.single = True, f"give {name} a type and shape under buffers in the launch file"
        return Value(ctype, (Pointer((target,)),))


def _is_pointer(parameter: Parameter) -> bool:
    return isinstance(bare(parameter.type), PointerTo)


def _used_areas(core: Core, body: Body, is_mixed: bool) -> list[Buffer]:
    used = {op.access.buffer for op in walk.memory_ops(body)}
    used |= {stmt.queue for stmt in walk.statements(body) if isinstance(stmt, Sync)}
    areas = {key: area for key, area in core.areas.items() if area.name in used}
    for key, area in areas.items():
        if area.refusal:
            raise area.refusal
        if is_mixed and (area.bank == "UB") == core.role.is_cube:
            raise UnsupportedError(f"{area.name} on a core that has no {area.bank}", area.loc, _ONE_KIND)
        if key not in BANKS and area.bank in areas:
            construct = f"tensors placed by hand in {area.bank}, beside those of a TPipe"
            raise UnsupportedError(construct, area.loc, "use one or the other")
    return [area.buffer for area in areas.values()]
