"""The steps of a plan as the body of a function in the pto, scf and arith dialects."""

from dataclasses import replace

from tilex.ir import build
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import Const, Expr, Var
from tilex.ir.origins import stamped
from tilex.ir.types import I16, I32, I64, INDEX
from tilex.lower.interface import Interface
from tilex.lower.pipes import plan
from tilex.lower.pipes.cores import Plan, Side, part_of
from tilex.lower.pipes.plan import BLOCK, GRAIN, Steps, Storage, Tile, Vector, round_up
from tilex.lower.pipes.storage import Memory
from tilex.lower.pto.arith import Arith, Op, Typed, element_type
from tilex.lower.pto.fractals import Fractals
from tilex.lower.pto.tiles import Tiles

_REDUCTIONS = {"sum": "sum", "largest": "max", "smallest": "min"}
#: A while loop makes at most 256 ** 4 trips.
_WHILE_TRIPS, _WHILE_LEVELS = 256, 4


def work_needed(step: Vector) -> int:
    unit = BLOCK // step.result.dtype.size
    if step.op == "gather":
        return step.cols
    if step.op in _REDUCTIONS and step.mode == "across":
        return step.rows * round_up(step.cols, unit)
    return unit if step.op == "select" else 0


def _assigned(*blocks: Steps) -> list[Var]:
    """The variables from outside that these blocks change."""
    steps = [step for block in blocks for step in plan.flattened(block)]
    inner = {step.var for step in steps if isinstance(step, plan.Let)}
    return list(dict.fromkeys(step.var for step in steps if isinstance(step, plan.Assign) and step.var not in inner))


def _doubled_loops(steps: Steps, memory: Memory) -> dict[int, set[Storage]]:
    """The innermost loops that stream tiles of two buffers, by their ids, each with those tiles."""
    found: dict[int, set[Storage]] = {}
    for step in steps:
        inner = {key: own for block in plan.blocks_of(step) for key, own in _doubled_loops(block, memory).items()}
        if isinstance(step, plan.Loop) and not inner and step.stop != build.ONE:
            blocks = {id(block) for nested in plan.flattened([step]) for block in plan.blocks_of(nested)}
            own = {
                item
                for item, life in memory.lives.items()
                if id(life.block) in blocks and memory.slot_of[item].buffers > 1
            }
            inner = {id(step): own} if own else {}
        found |= inner
    return found


class Function:
    """What one kind of core runs. With `doubles`, a loop that streams tiles makes two trips at a time."""

    def __init__(self, planned: Plan, side: Side, interface: Interface, arith: Arith, doubles: bool) -> None:
        self._dtypes = {buffer.name: buffer.dtype for buffer in planned.kernel.buffers.values()}
        self._dtypes |= {channel.name: channel.dtype for channel in planned.channels}
        self._pointers = interface.names | {channel.name: channel.name for channel in planned.channels}
        self._shares = {channel.name: channel.size // channel.dtype.size for channel in planned.channels}
        self.doubled = _doubled_loops(side.steps, side.memory) if doubles else {}
        #: The storages that are in their second buffer now, and the variables that have been defined once.
        self._swapped: set[Storage] = set()
        self._named: set[Var] = set()
        self._arith, steps = arith, side.steps
        self._tiles = Tiles(steps if side is planned.vector else [], side.memory, arith, self._buffer_of)
        self._fractals = Fractals(side.memory, arith, self._buffer_of, self._window)
        for drain in (step for step in plan.flattened(steps) if isinstance(step, plan.Drain)):
            self._fractals.expect(drain)
        if planned.channels and side is planned.vector:
            # A cube core waits for both of its vector cores, so the second keeps up with the flags.
            arith.names[part := build.var(I64)] = arith.pure("pto.get_subblock_idx", in_head=True)
            flags = part_of(steps, lambda step: isinstance(step, plan.Signal | plan.Await))
            steps = [plan.Branch(build.eq(part, 0), steps, flags)]
        self._block(steps)
        #: Bytes, by memory.
        self.sizes = {"UB": self._tiles.size, **self._fractals.sizes}
        self.ops = [*sorted(arith.head, key=lambda op: not op.text.startswith("arith.constant")), *arith.ops]

    def _buffer_of(self, storage: Storage) -> int:
        return int(storage in self._swapped)

    def _name(self, var: Var) -> str:
        name = self._arith.namer.fresh(var.name) if var in self._named else var.name
        self._named.add(var)
        return name

    def _block(self, steps: Steps) -> None:
        arith = self._arith
        for step in steps:
            start = len(arith.ops)
            match step:
                case Vector():
                    self._vector(step)
                case plan.Copy():
                    self._copy(step)
                case plan.Get(var, Tile() as tile, position):
                    self._get(var, self._tiles.row(tile), position, f"%{self._name(var)}")
                case plan.Get(var, str() as buffer, position):
                    pointer, arith.names[var] = self._pointer(buffer), f"%{self._name(var)}"
                    where = f"{pointer.name}[{arith.index(position)}] : {pointer.type}"
                    arith.effect(f"pto.load_scalar {where} -> {element_type(var.dtype)}", arith.names[var])
                case plan.Put(tile, position, value):
                    self._arith.apply(
                        "tsetval", [Typed(arith.index(position), "index"), self._scalar(value)], self._tiles.row(tile)
                    )
                case plan.Let(var, value, mutable):
                    arith.names[var] = arith.value(value, "" if mutable else self._name(var))
                case plan.Assign(var, value):
                    arith.names[var] = arith.value(value)
                case plan.Loop():
                    self._loop(step)
                case plan.Repeat():
                    self._repeat(step)
                case plan.Branch():
                    self._branch(step)
                case plan.Signal(_, flag, pipe):
                    arith.effect(f"pto.sync.set <PIPE_{pipe}>, {flag}")
                case plan.Await(_, flag):
                    arith.effect(f"pto.sync.wait <PIPE_MTE2>, {flag}")
                case plan.Fetch() | plan.Feed() | plan.Multiply() | plan.Drain():
                    self._fractals.step(step)
            arith.ops[start:] = stamped(arith.ops[start:], step)

    def _types(self, variables: list[Var]) -> str:
        return ", ".join(self._arith.type_of(var.dtype) for var in variables)

    def _renamed(self, variables: list[Var]) -> tuple[str, ...]:
        self._arith.names |= {var: self._arith.fresh(var.name) for var in variables}
        return tuple(self._arith.names[var] for var in variables)

    def _current(self, variables: list[Var]) -> str:
        values = ", ".join(self._arith.names[var] for var in variables)
        return f" {values} : {self._types(variables)}" if variables else ""

    def _entered(self, variables: list[Var]) -> str:
        """Binds a region's arguments to the variables' values."""
        before = [self._arith.names[var] for var in variables]
        return ", ".join(f"{new} = {old}" for new, old in zip(self._renamed(variables), before, strict=True))

    def _loop(self, loop: plan.Loop) -> None:
        arith, variables = self._arith, _assigned(loop.body)
        streamed, counter = self.doubled.get(id(loop)), self._name(loop.counter)
        start, stop, step = map(arith.index, (loop.start, loop.stop, build.mul(loop.step, 2 if streamed else 1)))
        head = f"scf.for %{counter} = {start} to {stop} step {step}"
        head += f" iter_args({self._entered(variables)}) -> ({self._types(variables)})" if variables else ""
        with arith.region() as body:
            arith.names[loop.counter] = arith.resized(f"%{counter}", "index", arith.type_of(INDEX), True)
            self._block(loop.body)
            if streamed:
                self._swapped, advance = streamed, plan.Let(loop.counter, build.add(loop.counter, loop.step))
                self._branch(
                    plan.Branch(build.lt(loop.step, build.sub(loop.stop, loop.counter)), [advance, *loop.body])
                )
                self._swapped = set()
            if variables:
                arith.effect(f"scf.yield{self._current(variables)}")
        arith.ops.append(Op(self._renamed(variables), head, [("", body)]))

    def _repeat(self, loop: plan.Repeat) -> None:
        """ptoas crashes on a scf.while with control flow in it. Guarded loops, one inside another, soon run out."""
        body = loop.body
        for _ in range(_WHILE_LEVELS):
            counter = build.var(INDEX, name=self._arith.namer.fresh("trip"))
            body = [
                plan.Loop(
                    counter, build.ZERO, build.const(_WHILE_TRIPS), build.ONE, [plan.Branch(loop.condition, body)]
                )
            ]
        self._block(body)

    def _get(self, var: Var, source: Typed, position: Expr | int, name: str) -> None:
        where, self._arith.names[var] = f"{source.name}, {self._arith.index(position)} : {source.type}, index", name
        self._arith.effect(f"pto.tgetval ins({where}) outs : {element_type(var.dtype)}", name)

    def _branch(self, branch: plan.Branch) -> None:
        arith, variables = self._arith, _assigned(branch.body, branch.otherwise)
        head = f"scf.if {arith.value(branch.condition)}" + (f" -> ({self._types(variables)})" if variables else "")
        before: dict[Expr, str] = {var: arith.names[var] for var in variables}
        regions = []
        for word, side in (("", branch.body), ("else", branch.otherwise)):
            arith.names |= before
            with arith.region() as body:
                self._block(side)
                if variables:
                    arith.effect(f"scf.yield{self._current(variables)}")
            regions += [(word, body)] if body or not word else []
        arith.ops.append(Op(self._renamed(variables), head, regions))

    def _pointer(self, buffer: str) -> Typed:
        return Typed(f"%{self._pointers[buffer]}", f"!pto.ptr<{element_type(self._dtypes[buffer])}>")

    def _scalar(self, value: Expr) -> Typed:
        return Typed(self._arith.value(value), self._arith.type_of(value.dtype))

    def _far(self, buffer: str, offset: Expr, shape: tuple[Expr, Expr], stride: Expr, is_turned: bool = False) -> Typed:
        """Rows of global memory, which are the columns of the view if it `is_turned`."""
        arith, pointer, element = self._arith, self._pointer(buffer), element_type(self._dtypes[buffer])
        start = pointer.name
        steps: tuple[Expr, Expr] = stride, build.ONE
        if is_turned:
            shape, steps = shape[::-1], steps[::-1]
        offset = build.add(offset, build.mul(plan.CORE, self._shares.get(buffer, 0)))
        if offset != build.ZERO:
            start = arith.pure(f"pto.addptr {start}, {arith.index(offset)} : {pointer.type} -> {pointer.type}")
        sizes, strides = (f"[{', '.join(map(arith.index, pair))}]" for pair in (shape, steps))
        whole, layout = f"!pto.tensor_view<?x?x{element}>", f"{{layout = #pto.layout<{'dn' if is_turned else 'nd'}>}}"
        view = arith.pure(f"pto.make_tensor_view {start}, shape = {sizes}, strides = {strides} {layout} : {whole}")
        extents = "x".join(str(size.value) if isinstance(size, Const) else "?" for size in shape)
        kind, origin = f"!pto.partition_tensor_view<{extents}x{element}>", f"[{arith.index(0)}, {arith.index(0)}]"
        return Typed(
            arith.pure(f"pto.partition_view {view}, offsets = {origin}, sizes = {sizes} : {whole} -> {kind}"), kind
        )

    def _window(self, window: plan.Window) -> Typed:
        return self._far(window.buffer, window.offset, (window.rows, window.cols), window.stride, window.is_turned)

    def _copy(self, copy: plan.Copy) -> None:
        stored = self._dtypes[copy.buffer]
        if stored.size != copy.tile.dtype.size:
            message = f"PTO cannot access {copy.buffer}, a buffer of {stored}, as {copy.tile.dtype}"
            raise UnsupportedError(message, copy.loc, "declare the buffer in its narrowest type")
        stride = build.const(copy.pitch) if copy.rows == build.ONE else copy.stride
        far = self._far(copy.buffer, copy.offset, (copy.rows, copy.cols), stride)
        near = self._tiles.region(copy.tile.viewed_as(stored), copy.pitch, copy.rows, copy.cols)
        if copy.is_load:
            self._arith.apply("tload", [far], near)
        else:
            self._arith.apply(
                "tstore", [near], far, after=" {atomicType = #pto<atomic_type atomic_add>}" if copy.atomic else ""
            )

    def _vector(self, step: Vector) -> None:
        tiles, op, result = self._tiles, step.op, step.result
        if step.mode in ("down", "across"):
            self._along_axis(step)
            return
        if op == "overlay":
            self._overlay(step)
            return
        if op in ("and", "or"):
            words = [item for item in (result, *step.sources) if isinstance(item, Tile)]
            halves = [tiles.row(replace(item, count=round_up(item.count, GRAIN)).viewed_as(I16)) for item in words]
            self._arith.apply(f"t{op}", halves[1:], halves[0])
            return

        def typed(item: Tile | Expr) -> Typed:
            if isinstance(item, Expr):
                return self._scalar(item)
            return tiles.row(item, is_signed=op not in ("convert", "compare", "select"))

        sources, last_is_scalar = list(map(typed, step.sources)), isinstance((result, *step.sources)[-1], Expr)
        match op:
            case "fill":
                self._arith.apply("texpands", sources, typed(result))
            case "index":
                self._arith.apply("tci", [self._scalar(build.const(0, I32))], typed(result))
            case "move":
                self._arith.apply("tmov", sources, typed(result))
            case "convert":
                self._arith.apply("tcvt", sources, typed(result), f" {{rmode = #pto<round_mode {step.mode.upper()}>}}")
            case "compare":
                self._arith.apply(
                    "tcmp" + "s" * last_is_scalar, sources, typed(result), f" {{cmpMode = #pto<cmp {step.mode}>}}"
                )
            case "select" if step.work:
                sources.insert(2 if last_is_scalar else 3, typed(step.work))
                self._arith.apply("tsel" + "s" * last_is_scalar, sources, typed(result))
            case "gather" if step.work:
                self._arith.apply("tgather", [*sources, typed(step.work)], typed(result))
            case _:
                self._arith.apply(f"t{op}" + "s" * last_is_scalar, sources, typed(result))

    def _overlay(self, step: Vector) -> None:
        """Arithmetic that changes nothing, since it keeps to the valid part where a move takes whole blocks."""
        source, rows, cols = step.sources
        assert isinstance(source, Tile) and isinstance(rows, Expr) and isinstance(cols, Expr)
        name, neutral = ("tadds", 0) if source.dtype is I32 else ("tmuls", 1)
        parts = [self._tiles.region(tile, step.cols, rows, cols) for tile in (source, step.result)]
        self._arith.apply(name, [parts[0], self._scalar(build.const(neutral, source.dtype))], parts[1])

    def _along_axis(self, step: Vector) -> None:
        """A broadcast, arithmetic with one, or a reduction."""
        tiles, rows, cols, across = self._tiles, step.rows, step.cols, step.mode == "across"
        *others, last = (item for item in step.sources if isinstance(item, Tile))
        stem = "trow" if across else "tcol"

        def line(tile: Tile) -> Typed:
            return tiles.column(tile, rows) if across else tiles.line(tile)

        if step.op in _REDUCTIONS:
            sources = [tiles.matrix(tile, rows, cols) for tile in (last, step.work) if tile]
            result = tiles.row_results(step.result, rows) if across else tiles.line(step.result)
            self._arith.apply(stem + _REDUCTIONS[step.op], sources, result)
        else:
            sources = [*(tiles.matrix(tile, rows, cols) for tile in others), line(last)]
            self._arith.apply(
                f"{stem}expand{step.op if others else ''}", sources, tiles.matrix(step.result, rows, cols)
            )
