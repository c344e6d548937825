"""A function checked as ptoas would check it, and turned into steps that run it."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from tilex.ir.errors import InputError, RunError, TilexError, UnsupportedError
from tilex.run.pto import scalars, transfers
from tilex.run.pto.instruction import BUILDERS, Core, Use
from tilex.run.pto.pairs import CORES, CUBE
from tilex.run.pto.syntax import Op
from tilex.run.pto.types import MEMORIES, Fault, TileType, Type, parse_type, require

Values = dict[str, Any]
Step = Callable[[Values], object]
Scope = ChainMap[str, Type]
_ALIASES = ("pto.treshape", "pto.bitcast", "pto.subset")
_POSITIONS = ("pto.get_block_idx", "pto.get_block_num", "pto.get_subblock_idx", "pto.get_subblock_num")


def _error(fault: Fault, op: Op) -> TilexError:
    message = f"{op.name} {fault}"
    if fault.kind in ("input", "unsupported"):
        return (InputError if fault.kind == "input" else UnsupportedError)(message, op.loc)
    return RunError(fault.kind, message, op.loc)


@contextmanager
def blamed(op: Op) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise _error(fault, op) from None


def _defined(value: Any) -> Any:
    require(value is not None, "uninit", "depends on memory that nothing wrote")
    return value


@dataclass
class _Region:
    steps: list[tuple[Op, Step]]
    #: The operands of its terminator.
    yields: list[str]

    def run(self, values: Values) -> list[Any]:
        for op, step in self.steps:
            try:
                step(values)
            except Fault as fault:
                raise _error(fault, op) from None
        return [values[name] for name in self.yields]


@dataclass
class _Lifetime:
    """Where a tile that ptoas places is in use, in the order of the text."""

    op: Op
    kind: TileType
    #: The number of loops round its allocation.
    depth: int
    first: float = float("inf")
    last: float = 0


class Program:
    def __init__(self, function: Op, deadline: float, core: Core) -> None:
        self.core, self._deadline = core, deadline
        self._lifetimes: list[_Lifetime] = []
        self._owners: dict[str, _Lifetime] = {}
        #: For each loop being read: its position, and the outer tiles that it uses.
        self._loops: list[tuple[int, list[_Lifetime]]] = []
        self._position = 0
        self._constants: Values = {}
        self._sides: set[bool] = set()
        self._has_flags = False
        with blamed(function):
            require(len(function.operands) == len(function.types), "input", "needs a type for each argument")
            self.arguments = dict(zip(function.operands, map(parse_type, function.types), strict=True))
            self._body = self._region(function.regions[0], ChainMap(), list(self.arguments.items()), [])
        self._require_capacity()

    def run(self, arguments: Values, block: int, blocks: int) -> None:
        self.core.block, self.core.blocks, self.core.banks = block, blocks, {}
        self._check_time()
        self._body.run(dict(arguments))
        for op in self.core.flags.values():
            raise _error(Fault("sync", "is still set when the kernel ends"), op)

    def _check_time(self) -> None:
        if monotonic() > self._deadline:
            raise RunError("timeout", "the kernel ran past the limit that TILEX_TIMEOUT sets")

    def _require_capacity(self) -> None:
        for tile in self._lifetimes:
            capacity, alignment = MEMORIES[tile.kind.place]
            live = [t for t in self._lifetimes if t.kind.place == tile.kind.place and t.first <= tile.first <= t.last]
            total = sum(t.kind.bytes + -t.kind.bytes % alignment for t in live)
            if total > capacity:
                message = f"brings the live tiles in {tile.kind.place} to {total} B, over its {capacity} B"
                raise _error(Fault("capacity", message), tile.op)

    def _region(
        self, ops: list[Op], outer: Scope, arguments: Sequence[tuple[str, Type]], yields: list[Type]
    ) -> _Region:
        scope = outer.new_child()
        self._define(scope, arguments)
        ends = bool(ops) and ops[-1].name in ("return", "func.return", "scf.yield", "scf.condition")
        steps = []
        for op in ops[: len(ops) - ends]:
            with blamed(op):
                for name in op.results:
                    self._constants.pop(name, None)
                step, results = self._operation(op, scope)
                require(len(results) == len(op.results), "input", f"gives {len(results)} results")
                self._define(scope, list(zip(op.results, results, strict=True)))
            steps.append((op, step))
        names = ops[-1].operands if ends else []
        require(self._types(names, scope) == yields, "type", "has a region that does not yield its result types")
        return _Region(steps, names)

    def _define(self, scope: Scope, values: Sequence[tuple[str, Type]]) -> None:
        for name, kind in values:
            require(name not in scope, "input", f"defines {name} again")
            scope[name] = kind

    def _types(self, names: list[str], scope: Scope) -> list[Type]:
        """The types of some operands. The tiles among them are live here, and throughout loops that they outlast."""
        self._position += 1
        for name in names:
            require(name in scope, "input", f"uses {name}, which is not defined there")
            if isinstance(scope[name], TileType) and (tile := self._owners.get(name)):
                tile.first, tile.last = min(tile.first, self._position), self._position
                if len(self._loops) > tile.depth:
                    self._loops[tile.depth][1].append(tile)
        return [scope[name] for name in names]

    @contextmanager
    def _loop(self) -> Iterator[None]:
        self._loops.append((self._position, []))
        yield
        start, tiles = self._loops.pop()
        for tile in tiles:
            tile.first, tile.last = min(tile.first, start), self._position

    def _operation(self, op: Op, scope: Scope) -> tuple[Step, list[Type]]:
        """An operation's step, and its result types."""
        results = [parse_type(text) for text in op.result_types]
        if op.name in ("scf.for", "scf.if", "scf.while"):
            require(op.regions and op.operands, "input", "needs operands and a region")
            return getattr(self, f"_{op.name[4:]}")(op, scope, results), results
        if op.name.startswith("pto.section.") and op.regions:
            is_own = not self.core.peers or op.name.endswith("cube") == (self.core.number == CUBE)
            return self._region(op.regions[0] if is_own else [], scope, [], []).run, []
        types = self._types(op.operands, scope)
        function: Callable[..., Any]
        if op.name == "arith.select":
            results = [parse_type(text) for text in op.types[-1:]]
            require(types == ["i1", *results, *results], "type", "needs an i1 and two values of its type")
            return self._step(op, lambda test, a, b: None if test is None else a if test else b), results
        if op.name.startswith("arith."):
            wanted, result, compute = scalars.arithmetic(op)
            require(types == wanted, "type", f"needs operands of type {', '.join(wanted)}")
            self._constants.update(zip(op.results, [] if wanted else [compute()], strict=False))
            return self._step(op, lambda *numbers: None if None in numbers else compute(*numbers)), [result]
        if op.name in _POSITIONS:
            core, k = self.core, _POSITIONS.index(op.name)
            parts = (core.number - 1, CORES - 1) if core.number != CUBE else (0, 1)
            function, results = lambda: (core.block, core.blocks, *parts)[k], ["i64"]
        elif op.name in ("pto.sync.set", "pto.sync.wait", "pto.set_ffts"):
            function = self._crossing(op)
        elif op.name in ("pto.set_flag", "pto.wait_flag", "pto.barrier"):
            function = partial(self._synchronise, op)
        else:
            require(op.name in BUILDERS, "unsupported", "is not interpreted")
            function, results = self._instruction(Use(op, types, self.core, self._constants), results)
        return self._step(op, function), results

    def _instruction(self, use: Use, results: list[Type]) -> tuple[Callable[..., Any], list[Type]]:
        op = use.op
        written = [parse_type(text) for text in op.types]
        if "ins" in op.groups:
            require(written[: len(use.types)] == use.types, "type", "spells a type that its operand does not have")
        elif op.name not in ("pto.alloc_tile", "pto.make_tensor_view", "pto.store_scalar"):
            require(written[:1] == use.types[:1], "type", "spells a type that its operand does not have")
        require(use.types or op.name == "pto.alloc_tile", "input", "needs operands")
        function = BUILDERS[op.name](use)
        if op.name in ("pto.make_tensor_view", "pto.tgetval"):
            results = written[-1:]
        elif op.name in ("pto.alloc_tile", *_ALIASES) and op.results:
            kind = transfers.result_tile(use)
            results = [kind]
            self._sides.add(kind.place == "vec")
            require(len(self._sides) == 1, "unsupported", "puts vector and cube tiles on one core")
            self._owners.pop(op.results[0], None)
            if op.name in _ALIASES and op.operands[0] in self._owners:
                self._owners[op.results[0]] = self._owners[op.operands[0]]
            elif op.name == "pto.alloc_tile" and "addr" not in op.groups:
                self._owners[op.results[0]] = _Lifetime(op, kind, len(self._loops))
                self._lifetimes.append(self._owners[op.results[0]])
        # Tile operations pass on a scalar that is garbage; addresses and shapes may not be.
        if op.name != "pto.textract" and ("ins" in op.groups or op.name == "pto.store_scalar"):
            return function, results
        return lambda *operands: function(*map(_defined, operands)), results

    def _step(self, op: Op, function: Callable[..., Any]) -> Step:
        operands, result = op.operands, op.results[0] if op.results else ""

        def step(values: Values) -> None:
            values[result] = function(*[values[name] for name in operands])

        return step

    def _crossing(self, op: Op) -> Callable[..., None]:
        peers, core = self.core.peers, self.core.number
        if op.name == "pto.set_ffts":
            self._has_flags = True
            return lambda address: None
        if not peers or op.choice("ffts_mode", "2") != "2":
            raise Fault("unsupported", "is interpreted only in mode 2, between a cube section and a vector section")
        require(self._has_flags, "sync", "needs pto.set_ffts before it")
        pipe, *fixed = (word.strip("<>") for word in op.words or [""])
        require(len(fixed) + len(op.operands) == 1 and all(map(str.isdigit, fixed)), "input", "needs a pipe and a flag")
        act = partial(peers.signal, core, pipe) if op.name == "pto.sync.set" else partial(peers.wait, core)
        return lambda *flag: act(int(_defined([*fixed, *flag][0])))

    def _synchronise(self, op: Op) -> None:
        """ptoas inserts what order is missing, so flags need only pair up."""
        key = tuple(word.rpartition("<")[2] for word in op.words)
        if op.name == "pto.set_flag":
            require(key not in self.core.flags, "sync", "sets a flag that nothing has waited for")
            self.core.flags[key] = op
        elif op.name == "pto.wait_flag":
            require(self.core.flags.pop(key, None), "sync", "waits for a flag that is not set")

    def _for(self, op: Op, scope: Scope, results: list[Type]) -> Step:
        counter, *bounds = op.operands[:4]
        carried, starts = op.operands[4::2], op.operands[5::2]
        kinds = self._types(bounds + starts, scope)
        require(len(bounds) == 3 and len(carried) == len(starts), "input", "needs bounds and a step")
        require(
            kinds[:3] == ["index"] * 3 and kinds[3:] == results,
            "type",
            "needs index bounds, and starts of its result types",
        )
        with self._loop():
            body = self._region(
                op.regions[0], scope, [(counter, "index"), *zip(carried, results, strict=True)], results
            )

        def step(values: Values) -> None:
            start, stop, stride = (_defined(values[name]) for name in bounds)
            require(stride > 0, "bounds", f"has the step {stride}")
            require(min(start, stop) >= 0, "overflow", "has a negative bound, which ptoas reads as unsigned")
            state = [values[name] for name in starts]
            for values[counter] in range(start, stop, stride):
                self._check_time()
                values.update(zip(carried, state, strict=True))
                state = body.run(values)
            values.update(zip(op.results, state, strict=True))

        return step

    def _if(self, op: Op, scope: Scope, results: list[Type]) -> Step:
        require(self._types(op.operands, scope) == ["i1"], "type", "needs an i1")
        taken, other = (self._region(ops, scope, [], results) for ops in [*op.regions, []][:2])

        def step(values: Values) -> None:
            region = taken if _defined(values[op.operands[0]]) else other
            values.update(zip(op.results, region.run(values), strict=True))

        return step

    def _while(self, op: Op, scope: Scope, results: list[Type]) -> Step:
        carried, starts = op.operands[::2], op.operands[1::2]
        kinds = self._types(starts, scope)
        require(len(op.regions) == 2 and len(carried) == len(starts), "input", "needs starts and two regions")
        ops = op.regions[1]
        names, ops = (ops[0].operands, ops[1:]) if ops and ops[0].name == "^" else ([], ops)
        require(len(names) == len(results), "input", "needs an argument in its body for each result")
        with self._loop():
            test = self._region(op.regions[0], scope, list(zip(carried, kinds, strict=True)), ["i1", *results])
            body = self._region(ops, scope, list(zip(names, results, strict=True)), kinds)

        def step(values: Values) -> None:
            state = [values[name] for name in starts]
            while True:
                self._check_time()
                values.update(zip(carried, state, strict=True))
                goes_on, *state = test.run(values)
                if not _defined(goes_on):
                    return values.update(zip(op.results, state, strict=True))
                values.update(zip(names, state, strict=True))
                state = body.run(values)

        return step
