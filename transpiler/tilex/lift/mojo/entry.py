"""One kernel of a file, lifted under one launch."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tilex.ir import build, cleanup, walk
from tilex.ir.contract import Contract
from tilex.ir.errors import InputError, TilexError, UnsupportedError
from tilex.ir.kernel import Kernel, Model, Space
from tilex.ir.launch import Launch
from tilex.ir.ops import Expr
from tilex.ir.spelling import format_expression
from tilex.ir.types import DType
from tilex.lift.mojo import calls, flights, numbers, storage
from tilex.lift.mojo.arguments import Arguments
from tilex.lift.mojo.context import Frame, Launching, RetryError, as_accessed
from tilex.lift.mojo.evaluator import Evaluator
from tilex.lift.mojo.host import Host, own_names, takes_context
from tilex.lift.mojo.library import Generic
from tilex.lift.mojo.names import Files
from tilex.lift.mojo.parameters import ARGUMENT, OPEN, Parameters
from tilex.lift.mojo.promises import Promises
from tilex.lift.mojo.std.core import parts_of
from tilex.lift.mojo.syntax import Node
from tilex.lift.mojo.values import (
    INT,
    Items,
    Name,
    NotConstantError,
    Scope,
    StaticType,
    Tensor,
    Type,
    as_int,
    placed,
    type_from,
)
from tilex.lift.threads import guesses, swaps
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.cycles import close_cycles
from tilex.lift.threads.memory import RetypedError
from tilex.lift.threads.spills import SpillError, Spills

Threads = tuple[int, ...]
_MAX_RETRIES = 64
_MAX_THREADS = 1 << 16


class Entry:
    def __init__(self, name: str, node: Node, host: Host, files: Files, launch: Launch) -> None:
        node.require_valid()
        self._name, self._node, self._host = name, node, host
        self._c = Evaluator(Builder((1,), node.loc), files, dated=host.dated)
        self._parameters = Parameters(self._c, host, node, launch)
        self._launch = self._parameters.launch
        self._words = host.reach(node)
        self._site = next((site for site in host.launches if site.function is node), None)
        self._ranks: dict[str, int] = {}
        self._spills = Spills()
        self._retyped: dict[str, DType] = {}

    def readings(self) -> Iterator[Kernel]:
        launch = self._launch
        if threads := Contract(
            Launch(threads=launch.threads, constants=launch.constants, loc=launch.loc), {}, []
        ).threads():
            yield from self._launched(self._kernel(threads))
        elif threads := self._host_sizes("block_dim"):
            yield from self._launched(self._kernel(threads, "stated"))
        else:
            yield from guesses.readings(self._hints(), partial(self._kernel, origin="guessed"))

    def _host_sizes(self, keyword: str) -> Threads:
        """The constant extents that the file's own launch gives, without trailing ones; else none."""
        value = self._host.constant(self._c, self._site.keyword(keyword)) if self._site else None
        sizes = [numbers.literal(part) for part in parts_of(value)]
        while len(sizes) > 1 and sizes[-1] == 1:
            sizes.pop()
        return tuple(map(int, filter(None, sizes))) if all(isinstance(n, int) and n > 0 for n in sizes) else ()

    def _launched(self, kernel: Kernel) -> Iterator[Kernel]:
        """With any grid and with the file's own, which is first if types fix every size; last, with its arguments."""
        extents = [extent for buffer in walk.used_buffers(kernel) for extent in buffer.shape or [build.symbol("n")]]
        if kernel.grid is not None or not (grid := self._host_sizes("grid_dim")):
            yield kernel
            return
        inferred = (*kernel.inferred, f"grid = {list(grid)}")
        launched = replace(kernel, grid=tuple(map(build.const, grid)), inferred=inferred)
        yield from (kernel, launched) if walk.symbols(extents) else (launched, kernel)
        if sizes := self._host_arguments(kernel):
            yield replace(launched, assumes=(*launched.assumes, *sizes))

    def _host_arguments(self, kernel: Kernel) -> list[Expr]:
        """For each integer argument that the file's own launch gives a constant, that it has that value."""
        assert self._site is not None
        formals = self._node.formals("arguments")
        given = [item for item in self._site.call["items"].children if item.kind != "keyword"][-len(formals) :]
        values = {
            name: numbers.literal(self._host.constant(self._c, node))
            for formal, node in zip(formals, given, strict=False)
            if (name := formal.word("name")) in kernel.scalars and kernel.scalars[name].dtype.is_int
        }
        return [build.eq(build.symbol(name), value) for name, value in values.items() if isinstance(value, int)]

    def _hints(self) -> guesses.Hints:
        if self._host.is_grid_loop(self._node):
            return guesses.Hints(required=(256,))
        reached = [node for node in self._host.file.statements if node.word("name") in self._words]
        text = " ".join(" ".join(node.words) for node in (self._node, *reached))
        axes = re.findall(r"(?:thread|global)_idx\w* ([yz])\b", text)
        limit = self._node.decorators.get("__llvm_metadata")
        stated = [node for node in limit.descendants() if node.kind == "call"][1:] if limit else []
        most = numbers.literal(self._host.constant(self._c, stated[0]["items"].children[0])) if stated else None
        return guesses.Hints(
            rank=1 + max(map(" yz".index, axes), default=0),
            adapts=bool({"block_dim", "global_idx"} & self._words),
            most=int(most) if most else None,
        )

    def _kernel(self, threads: Threads, origin: str = "") -> Kernel:
        unknown: NotConstantError | None = None
        for _ in range(_MAX_RETRIES):
            try:
                return self._attempt(threads, origin)
            except SpillError:
                continue
            except NotConstantError as error:
                if not self._parameters.fix(error.names):
                    raise
                unknown = unknown or error
            except InputError as error:
                raise (unknown or error) from None  # a guess that does not suit the kernel is no fault of its text
            except RetypedError as change:
                self._retyped[change.name] = change.dtype
            except RetryError as retry:
                if retry.subject == "threads":
                    threads, origin = (retry.value,), "stated"
                elif retry.subject in self._ranks:
                    break
                else:
                    self._ranks[retry.subject] = retry.value
        remedy = "give its shape under buffers in the launch file"
        raise UnsupportedError("a tensor whose rank does not follow from its uses", self._c.b.loc, remedy)

    def _formals(self) -> list[Node]:
        """The kernel's own arguments, then those of the functions around it that it captures."""
        *outers, own = (function.formals("arguments") for function in self._parameters.functions)
        names = own_names(self._node) | {"self"}
        captured = [formal for formals in outers for formal in formals if formal.word("name") in self._words - names]
        return own + captured

    def _scope(self, parameters: dict[Node, object], arguments: dict[str, object]) -> Scope:
        c, functions = self._c, self._parameters.functions

        def formals(function: Node) -> dict[str, object]:
            if function not in functions:
                return {}
            given = {f.word("name"): parameters[f] for f in function.formals("parameters") if f in parameters}
            scope = Scope(self._host.scope_at(c, function, formals))
            calls.bind_parameters(c, function, scope, given)
            own = [formal.word("name") for formal in function.formals("arguments")]
            return scope.names | {name: arguments[name] for name in own if name in arguments}

        return self._host.scope_at(c, self._node["body"], formals)

    def _type(self, formal: Node, scope: Scope) -> Type:
        if takes_context(formal):
            return StaticType(Name(("DeviceContext",)))
        try:
            if formal.get("variadic") or not formal.get("type"):
                raise UnsupportedError("a kernel argument that is variadic or has no type")
            kind = self._c.constant(formal["type"], scope)
            return kind.of(Items()) if isinstance(kind, Generic) else type_from(kind)
        except TilexError as error:
            raise placed(error, formal.loc) from None

    def _arguments(self, parameters: dict[Node, object], dynamic: list[str]) -> Arguments:
        """Bind the arguments, and with them the layout parameters that were left open."""
        typed, earlier = [], dict[str, object]()
        sizes = [formal for formal, value in parameters.items() if value is ARGUMENT]
        parameters |= {formal: as_int(build.symbol(formal.word("name"))) for formal in sizes}
        for formal in self._formals():
            kind = self._type(formal, self._scope(parameters, earlier))
            typed.append((formal.word("name"), kind, formal.loc))
            earlier[formal.word("name")] = kind
        typed += [(formal.word("name"), INT, formal.loc) for formal in sizes]
        open_layouts = {formal: self._parameters.typed_by(formal) for formal, v in parameters.items() if v is OPEN}
        families = {name: names[0] for names in open_layouts.values() for name in names}
        arguments = Arguments(self._c, self._launch, typed, dynamic, families, self._ranks)
        for formal, names in open_layouts.items():
            tensors = [value for name in names if isinstance(value := arguments.values.get(name), Tensor)]
            parameters[formal] = tensors[0].layout if tensors else Name((formal.word("name"),))
        return arguments

    def _dynamic_memory(
        self, contract: Contract, names: list[str], dtype: DType
    ) -> tuple[DType, tuple[Expr, ...] | None]:
        if names:
            buffer = contract.buffer(names[0], dtype, Space.SCRATCH)
            return buffer.dtype, buffer.shape
        size = self._host_sizes("shared_mem_bytes")
        return dtype, (build.const(size[0] // dtype.size),) if size and size[0] >= dtype.size else None

    def _attempt(self, threads: Threads, origin: str) -> Kernel:
        c, node, launch = self._c, self._node, self._launch
        if math.prod(threads) > _MAX_THREADS:
            raise InputError(f"a block of over {_MAX_THREADS:,} threads", launch.loc or node.loc)
        c.b = Builder((1,), node.loc)
        state = c.launching = Launching(
            threads_guessed=origin == "guessed",
            has_grid=launch.grid is not None,
            retyped=self._retyped,
            spills=self._spills,
        )
        parameters, notes = self._parameters.at(math.prod(threads))
        own = {formal.word("name") for formal in self._formals()}
        dynamic = [
            name
            for name in launch.buffers
            if name not in own and name in self._words and "external_memory" in self._words
        ]
        arguments = self._arguments(parameters, dynamic)
        contract, tick = arguments.contract, c.b.tick
        frame = contract.kernel(self._name, arguments.declared, (), Model.THREADS, node.loc)
        promises = Promises(frame)
        state.grants, state.may_overlap = promises.grant, frame.may_overlap
        state.dynamic_memory = partial(self._dynamic_memory, contract, dynamic)
        scope = Scope(self._scope(parameters, arguments.values))
        c.b = Builder(threads, node.loc)
        c.b.tick = tick
        for formal in node.formals("arguments"):
            name = formal.word("name")
            scope.names[name] = storage.declare(c.b, name, arguments.values[name])
        calls.run_body(c, Frame(node, scope, c.b.tick()))
        self._spills.require_unmarked(c.b)
        body = swaps.resolve(cleanup.prune(flights.settled(tuple(c.b.body))))
        body = arguments.by_axis(close_cycles(body))
        params, shapes = arguments.finished(body, state.grid or ())
        touched = walk.read_buffers(body) | walk.written_buffers(body)
        kernel = contract.kernel(
            self._name,
            params,
            body,
            Model.THREADS,
            node.loc,
            threads=threads,
            locals=[as_accessed(buffer, memory) for memory, buffer in state.own.values() if buffer.name in touched],
            inferred=[*([f"threads = {list(threads)}"] if origin else []), *notes, *shapes],
        )
        kernel = replace(kernel, assumes=(*kernel.assumes, *promises.assumed))
        if kernel.grid is None and state.grid is not None:
            grid = tuple(promises.facts.simplify(numbers.unbounded(size)) for size in state.grid)
            note = f"grid = [{', '.join(map(format_expression, grid))}]"
            kernel = replace(kernel, grid=grid, inferred=(*kernel.inferred, note))
        return kernel
