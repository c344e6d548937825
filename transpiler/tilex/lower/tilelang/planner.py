"""From scheduled statements to steps over tiles. Whether a tile is in registers or shared memory is settled later."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilex.ir import build, ops, walk
from tilex.ir.elements import Coords, Indexer
from tilex.ir.facts import Facts
from tilex.ir.ops import Access, Atomic, Barrier, Body, Cast, Dot, Expr, For, If, Load, Reduce, Stmt, Store, Var, While
from tilex.ir.origins import stamped
from tilex.ir.schedule import Assign, Define, Named, Namer, Schedule, schedule, step_inputs
from tilex.ir.types import BOOL, F32, I32, I64, INDEX, DType, Shape
from tilex.lower.tilelang.legalise import Division, hidden_division, is_gemm
from tilex.lower.tilelang.steps import Branch, Cell, Copy, Gemm, Let, Loop, Map, Reduction, Step, Sync, Tile, Update
from tilex.lower.tilelang.tensors import VECTOR_BYTES, View, as_box
from tilex.lower.tiles.orientation import count_uses, summed_product

_TRUNCATING = {"floordiv": "div", "mod": "rem"}
_FEW_TRIPS = 4
_SHAPE_OPS = (ops.Broadcast, ops.Reshape, ops.Transpose, ops.Take)


def scheduled(body: Body, namer: Namer) -> Schedule:
    """Names go to what needs a step of its own. Indices, masks and shape ops are worked out where they are used."""
    body = walk.map_expressions(body, walk.Rewriter(hidden_division))
    uses = count_uses(body)
    sums = {node: summed[1] for node in uses if (summed := summed_product(node)) and uses[summed[1]] == 1}
    nexts = {item.next for loop in walk.statements(body) if isinstance(loop, For | While) for item in loop.carried}
    # What a product is added to is worked out in the accumulator itself.
    starts = {item for node in sums for item in node.operands if uses[item] == 1 and not isinstance(item, Reduce)}
    held: set[Expr] = set()
    for node in walk.postorder(walk.all_inputs(body)):
        if node.shape and (isinstance(node, Var | Reduce | Dot) or not held.isdisjoint(node.operands)):
            held.add(node)

    def always(expr: Expr) -> bool:
        if expr in sums:
            return expr not in nexts or uses[expr] > 1
        return isinstance(expr, Reduce | Dot | Division) or (isinstance(expr, _SHAPE_OPS) and not expr.shape)

    def never(expr: Expr) -> bool:
        if expr in starts or isinstance(expr, ops.BlockIndex):
            return True
        cheap = expr.dtype is BOOL or (expr.dtype is INDEX and expr not in held)
        return bool(expr.shape) and not always(expr) and (cheap or isinstance(expr, _SHAPE_OPS))

    return schedule(body, namer, always=always, never=never)


def _plain_node(node: Expr) -> Expr:
    return node.value if isinstance(node, Named) else node.plain if isinstance(node, Division) else node


class Planner(Indexer):
    def __init__(self, facts: Facts, views: dict[str, View], plan: Schedule, namer: Namer, threads: int) -> None:
        super().__init__()
        self._threads = threads
        self.facts, self._views, self._names, self._namer = facts, views, plan.names, namer
        self.plain = walk.Rewriter(_plain_node)
        #: Each named scalar as a leaf, so that nothing looks at the tiles that it was computed from.
        self._leaves: dict[Expr, Expr] = {}
        self.tiles: dict[str, Tile] = {}
        #: The coordinate on each axis of each extent.
        self.coordinates: dict[tuple[int, int], Var] = {}
        self._scalars: dict[str, DType] = {}
        statements = list(walk.statements(plan.body))
        self._read = set(walk.leaves(*(expr for stmt in statements for expr in step_inputs(stmt))))
        self._changing = {views[op.access.buffer].buffer.name for op in statements if isinstance(op, Store | Atomic)}
        self._staging = False
        self.steps: list[Step] = []
        for stmt in plan.body:
            self._statement(stmt)

    def coords(self, shape: Shape) -> tuple[Var, ...]:
        for key in enumerate(shape):
            if key not in self.coordinates:
                self.coordinates[key] = build.var(INDEX)
                self.facts.ranges.define(self.coordinates[key], (0, key[1] - 1), [])
        return tuple(self.coordinates[key] for key in enumerate(shape))

    def is_narrow(self, shape: Shape) -> bool:
        """Whether it is a vector with at most one element a thread, which no wide load or store can move."""
        return len(shape) == 1 and shape[0] <= self._threads

    def _held(self, value: Expr) -> DType:
        if value.dtype is INDEX:
            return self.facts.machine_type(self.plain(value))
        return I32 if value.dtype is BOOL else value.dtype

    def _name(self, value: Expr) -> str:
        return value.label if isinstance(value, Named) else self._names[value]

    def opaque(self, tile: Expr, coords: Coords) -> Expr:
        name = self._name(tile)
        inside = [self._inside(coord, n) for coord, n in zip(coords, tile.shape, strict=True) if n > 1]
        dtype = self.tiles[name].dtype if inside else self._scalars[name]
        value = build.cast(Cell(name, tuple(inside), dtype=dtype), tile.dtype)
        if tile.dtype is INDEX:
            self.facts.ranges.define(value, self.facts.bounds(self.plain(tile)), [])
        return value

    def _inside(self, coord: Expr, extent: int) -> Expr:
        """An element that nothing uses may have any coordinate, but it is read all the same."""
        if all(isinstance(leaf, ops.Const) or leaf in self.coordinates.values() for leaf in walk.leaves(coord)):
            coord = self.facts.simplify(coord)
        return coord if self.facts.within(coord, 0, extent - 1) else build.and_(coord, extent - 1)

    def _combine(self, tile: Expr, coords: Coords, parts: list[Expr]) -> Expr:
        return super()._combine(tile, coords, parts) if tile.shape else self._scalar(tile)

    def _scalar(self, value: Expr) -> Expr:
        return walk.Rewriter(replacements=self._leaves)(value) if self._leaves else value

    def _element(self, value: Expr, shape: Shape) -> Expr:
        """`value`, as an operand of a statement that moves a tile of `shape`, at that tile's own coordinates."""
        own = iter(self.coords(build.squeezed(shape)))
        return self.at(value, [next(own) if extent > 1 else build.ZERO for extent in shape])

    def _cell(self, name: str) -> Cell:
        tile = self.tiles[name]
        return Cell(name, self.coords(tile.shape) or (build.ZERO,), dtype=tile.dtype)

    def _temporary(self, hint: str, dtype: DType, shape: Shape, shared: bool = False) -> str:
        name = self._namer.fresh(hint)
        self.tiles[name] = Tile(name, dtype, build.squeezed(shape), shared=shared)
        return name

    def _fill(self, name: str, element: Expr) -> None:
        target = self._cell(name)
        if (value := build.cast(element, target.dtype)) != target:
            self.steps.append(Map(self.coords(self.tiles[name].shape), target, value))

    def _whole(self, element: Expr, shape: Shape) -> str | None:
        """The tile that `element` is the element of, at its own coordinates."""
        found = isinstance(element, Cell) and element.array in self.tiles and element.coords == self.coords(shape)
        return element.array if isinstance(element, Cell) and found else None

    def _tile_of(self, value: Expr, hint: str, changeless: bool = False) -> str:
        element = self._element(value, value.shape)
        name = self._whole(element, build.squeezed(value.shape))
        if name is None or (changeless and self.tiles[name].mutable):
            self._fill(name := self._temporary(hint, value.dtype, value.shape), element)
        return name

    def _declare(self, variable: Expr, mutable: bool = False) -> str:
        name = self._name(variable)
        sharing = [var for var, label in self._names.items() if label == name] or [variable]
        dtype = I64 if any(self._held(var) is I64 for var in sharing) else self._held(variable)
        if shape := build.squeezed(variable.shape):
            self.tiles[name] = Tile(name, dtype, shape, mutable)
        else:
            self._scalars[name] = dtype
        return name

    def _set(self, variable: Expr, element: Expr, mutable: bool = False, opaque: bool = False) -> None:
        name = self._name(variable)
        if name in self.tiles:
            self._fill(name, element)
            return
        keys = tuple(var for var, label in self._names.items() if label == name and not var.shape)
        if isinstance(variable, Named) and not variable.shape:
            leaf = self._leaves[variable] = build.var_like(variable)
            if variable.dtype is INDEX:
                self.facts.ranges.define(leaf, self.facts.bounds(self.plain(variable)), [])
            keys = (leaf,)
        self.steps.append(Let(name, element, self._scalars[name], keys, mutable, opaque))

    def _compute(self, variable: Expr, value: Expr, mutable: bool = False) -> None:
        summed = summed_product(value)
        if summed or isinstance(value, Dot):
            start, product = summed or (build.full(value.shape, 0, value.dtype), value)
            assert isinstance(product, Dot)
            self._multiply(self._name(variable), start, product)
        elif isinstance(value, Division):
            top = self.facts.poly(self.plain(value.left))
            op = _TRUNCATING.get(value.op, value.op) if self.facts.ranges.nonnegative(top) else value.op
            self._set(variable, self._scalar(build.binary(op, value.left, value.right)), opaque=True)
        elif isinstance(value, Reduce):
            self._reduce(variable, value)
        elif isinstance(value, ops.Take) and not value.shape:
            self._set(variable, self.at(value.value, [self._scalar(coord) for coord in value.coords]))
        elif isinstance(value, ops.Reshape) and not value.shape:
            self._set(variable, self._element(value.value, value.value.shape))
        else:
            self._set(variable, self._element(build.broadcast(value, variable.shape), variable.shape), mutable)

    def _reduce(self, variable: Expr, total: Reduce) -> None:
        name, axis = self._name(variable), len(build.squeezed(total.value.shape[: total.axis]))
        source = self._tile_of(total.value, "terms")
        target = name if name in self.tiles else self._temporary(f"{name}_all", total.dtype, ())
        self.steps.append(Reduction(total.op, source, target, axis))
        if target != name:
            self._set(variable, self._cell(target))

    def _multiply(self, total: str, start: Expr, product: Dot) -> None:
        turned = [isinstance(item, ops.Transpose) and len(item.shape) == 2 for item in product.operands]
        turned = turned if is_gemm(product) else [False, False]
        left, right = (
            self._tile_of(item.operands[0] if flag else item, side, changeless=True)
            for item, flag, side in zip(product.operands, turned, ("left", "right"), strict=True)
        )
        if isinstance(start, Dot):
            self._multiply(total, build.full(start.shape, 0, start.dtype), start)
        elif earlier := summed_product(start):
            self._multiply(total, *earlier)
        else:
            self._fill(total, self._element(start, start.shape))
        self.tiles[total].mutable = True
        if is_gemm(product):
            self.steps.append(Gemm(left, right, total, (turned[0], turned[1])))
            return
        k, extent = build.var(INDEX), product.left.shape[-1]
        self.facts.ranges.define(k, (0, extent - 1), [])
        target = self._cell(total)
        *batch, row, column = target.coords
        factors = (
            Cell(left, (*batch, row, k), dtype=product.left.dtype),
            Cell(right, (*batch, k, column), dtype=product.left.dtype),
        )
        term = build.mul(*(build.cast(factor, product.dtype) for factor in factors))
        body: list[Step] = [Map(self.coords(self.tiles[total].shape), target, build.add(target, term))]
        self.steps.append(Loop(k, self._namer.fresh("term"), (build.ZERO, build.const(extent), build.ONE), body))

    @contextmanager
    def _nested(self) -> Iterator[list[Step]]:
        outer, self.steps = self.steps, []
        yield self.steps
        self.steps = outer

    def _block(self, body: Body) -> list[Step]:
        with self._nested() as steps:
            for stmt in body:
                self._statement(stmt)
        return steps

    def _statement(self, stmt: Stmt) -> None:
        start = len(self.steps)
        self._plan(stmt)
        self.steps[start:] = stamped(self.steps[start:], stmt)

    def _plan(self, stmt: Stmt) -> None:
        match stmt:
            case Define(named):
                self._declare(named)
                self._compute(named, named.value)
            case Assign(target, value, declares):
                if declares:
                    self._declare(target, mutable=True)
                self._compute(target, value, mutable=True)
            case Load():
                self._load(stmt)
            case Store():
                self._store(stmt)
            case Atomic():
                self._atomic(stmt)
            case Barrier():
                self.steps.append(Sync())
            case For(counter, start, stop, step, body):
                self._staging = pipelined = self._can_pipeline(body) and not self._is_sequel(stmt)
                bounds = self._scalar(start), self._scalar(stop), self._scalar(step)
                self.steps.append(Loop(counter, self._names[counter], bounds, self._block(body), pipelined))
                self._staging = False
            case While(condition, body):
                self.steps.append(Branch(self._scalar(condition), self._block(body), repeats=True))
            case If(condition, then, otherwise):
                self.steps.append(Branch(self._scalar(condition), self._block(then), self._block(otherwise)))

    def _is_sequel(self, loop: For) -> bool:
        """Whether it adds a few trips to a pipelined loop. A kernel with two of those gets no warp to copy for it."""
        length, step = self.plain(build.sub(loop.stop, loop.start)), self.plain(loop.step)
        is_short = self.facts.proves(build.le(length, build.mul(step, _FEW_TRIPS)))
        return is_short and any(isinstance(earlier, Loop) and earlier.pipelined for earlier in self.steps)

    def _can_pipeline(self, body: Body) -> bool:
        """Whether a loop only feeds products from memory that nothing writes, at addresses known in advance."""
        loads = [stmt for stmt in body if isinstance(stmt, Load)]
        if not loads or not all(isinstance(stmt, Load | Define | Assign) for stmt in body):
            return False
        varying = {
            self._name(stmt.result if isinstance(stmt, Load) else stmt.target)
            for stmt in body
            if isinstance(stmt, Load | Assign)
        }
        for load in loads:
            leaves = walk.leaves(*walk.inputs(load))
            if self._views[load.access.buffer].buffer.name in self._changing or not build.squeezed(load.result.shape):
                return False
            if any(self._names.get(leaf) in varying for leaf in leaves):
                return False
        values = [expr for stmt in body if not isinstance(stmt, Load) for expr in step_inputs(stmt)]
        return any(isinstance(node, Dot) and is_gemm(node) for value in values for node in (value, *value.operands))

    def _place(self, access: Access) -> tuple[Cell, Expr]:
        index = tuple(self._element(item, access.shape) for item in access.index)
        return Cell(access.buffer, index, dtype=self._views[access.buffer].dtype), self._element(
            access.mask, access.shape
        )

    def _moved(self, access: Access, tile: str, loop: Map, any_fill: bool = False) -> Step:
        """`loop`, which loads or stores a tile, as a copy if it is one."""
        view, plain = self._views[access.buffer], walk.map_access(access, self.plain)
        whole = access.dtype is view.dtype and not self.is_narrow(self.tiles[tile].shape)
        box = as_box(plain, view, self.facts, any_fill) if whole else None
        if box is None:
            return loop
        first = [self.at(index, [build.ZERO] * len(access.shape)) for index in access.index]
        corner = Cell(view.name, tuple(map(self._narrowed, first, view.shape)), dtype=view.dtype)
        sizes = self.facts.divisor(box[0][-1]), box[1][-1]
        aligned = all(size * view.dtype.size % VECTOR_BYTES == 0 for size in sizes)
        return Copy(tile, corner, tuple(box[1]), loop.target.array == tile, loop, aligned)

    def _narrowed(self, start: Expr, size: Expr) -> Expr:
        """Where a copy starts, in 32 bits if the tensor's extent is. Any start past the end moves nothing."""
        if self.facts.machine_type(start) is I32 or self.facts.machine_type(size) is I64:
            return start
        name = build.var(I32)
        self.steps.append(Let(self._namer.fresh("start"), build.minimum(start, size), I32, (name,)))
        return name

    def _load(self, load: Load) -> None:
        name, access = self._declare(load.result), load.access
        unfilled = isinstance(load.fill, ops.Undef)
        place, mask = self._place(access)
        fill = build.const(0, access.dtype) if unfilled else self._element(load.fill, access.shape)
        value = build.cast(build.select(mask, place, build.cast(fill, place.dtype)), access.dtype)
        if (tile := self.tiles.get(name)) is None:
            self._set(load.result, value)
            return
        if self._staging and len(tile.shape) == 2 and tile.shape[1] * tile.dtype.size >= VECTOR_BYTES:
            tile.shared = tile.staged = True
        loop = Map(self.coords(tile.shape), self._cell(name), build.cast(value, tile.dtype))
        zero = mask == build.TRUE or fill == build.const(0, access.dtype)
        self.steps.append(self._moved(access, name, loop, unfilled) if zero else loop)

    def _store(self, store: Store) -> None:
        access, shape = store.access, build.squeezed(store.access.shape)
        place, mask = self._place(access)
        value = build.cast(self._element(store.value, access.shape), place.dtype)
        if shape and build.squeezed(store.value.shape) and not self.is_narrow(shape):
            narrowed = isinstance(value, Cast) and value.dtype.is_float and value.value.dtype is F32
            source = self._whole(value.operands[0] if narrowed else value, shape)
            if source is None or self.tiles[source].shared:
                self._fill(source := self._temporary(f"{access.buffer}_new", place.dtype, shape), value)
                value = self._cell(source)
            self.steps.append(self._moved(access, source, Map(self.coords(shape), place, value, mask)))
        else:
            self.steps.append(Map(self.coords(shape), place, value, mask))

    def _atomic(self, atomic: Atomic) -> None:
        access, shape = atomic.access, build.squeezed(atomic.access.shape)
        place, mask = self._place(access)
        result = None
        if atomic.result in self._read:
            name = self._declare(atomic.result)
            holder = name if shape else self._temporary(f"{name}_all", access.dtype, ())
            self.tiles[holder].shared = True
            result = self._cell(holder)
        value = self._element(atomic.value, access.shape)
        self.steps.append(Update(atomic.op, self.coords(shape), place, value, mask, result))
        if result and not shape:
            self._set(atomic.result, result)
