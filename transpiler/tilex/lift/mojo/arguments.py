"""A kernel's arguments: the buffers and scalars that they become, and the values that its body sees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.contract import Contract, declared_dtype
from tilex.ir.errors import InputError, Loc, UnsupportedError
from tilex.ir.kernel import Buffer
from tilex.ir.launch import Launch
from tilex.ir.ops import Binary, Body, Expr, Stmt
from tilex.ir.poly import Poly
from tilex.ir.spelling import format_expression
from tilex.ir.types import F32, U8, DType
from tilex.lift.mojo import numbers, storage
from tilex.lift.mojo.context import Context, as_accessed
from tilex.lift.mojo.values import (
    UNKNOWN,
    Address,
    ArrayType,
    Layout,
    PointerType,
    Record,
    SimdType,
    StaticType,
    StructType,
    Tensor,
    TensorType,
    Type,
    Vector,
)
from tilex.lift.threads.memory import Memory
from tilex.lift.threads.pointers import NULL, Pointer, as_poly


def _parts(name: str, kind: Type) -> list[tuple[str, Type]]:
    if isinstance(kind, SimdType):
        return [(f"{name}[{k}]", SimdType(kind.dtype)) for k in range(kind.width or 1)]
    spell = "{}.{}" if isinstance(kind, StructType) else "{}[{}]"
    return [(spell.format(name, key), part) for _, part, key in storage.members(kind)]


def _leaves(name: str, kind: Type) -> Iterator[tuple[str, Type]]:
    """The scalars, pointers and tensors in an argument, under the names that a launch file gives them."""
    if isinstance(kind, PointerType | TensorType) or (isinstance(kind, SimdType) and (kind.width or 1) == 1):
        yield name, kind
    elif not isinstance(kind, StaticType):
        for key, part in _parts(name, kind):
            yield from _leaves(key, part)


def _expanded(index: Expr) -> Poly:
    if isinstance(index, Binary) and index.op in ("add", "sub", "mul"):
        left, right = _expanded(index.left), _expanded(index.right)
        return left * right if index.op == "mul" else left + right if index.op == "add" else left - right
    return as_poly(index)


class Arguments:
    """`families` names the layout parameter that tensors share; `ranks`, the rank to guess for a family."""

    def __init__(
        self,
        c: Context,
        launch: Launch,
        typed: Sequence[tuple[str, Type, Loc]],
        dynamic: Sequence[str],
        families: Mapping[str, str],
        ranks: Mapping[str, int],
    ) -> None:
        self._c, self._families, self._ranks = c, families, ranks
        self._leaves = {key: (leaf, loc) for name, kind, loc in typed for key, leaf in _leaves(name, kind)}
        scalars = {
            name: kind.dtype or declared_dtype(launch, name) or F32
            for name, (kind, _) in self._leaves.items()
            if isinstance(kind, SimdType)
        }
        for name, dtype in scalars.items():
            if (declared := declared_dtype(launch, name)) and declared.is_float != dtype.is_float:
                raise InputError(f"{name} is {dtype} in the source, but {declared} here", launch.loc)
        pointers = [name for name in self._leaves if name not in scalars]
        self.contract = Contract(launch, scalars, [*pointers, *dynamic])
        self._buffers: dict[str, Buffer] = {}
        self._memories: dict[str, Memory] = {}
        #: The tensors whose extents are sizes that we named.
        self._named: dict[str, list[Expr]] = {}
        for name in pointers:
            self._buffers[name] = self.contract.buffer(name, self._dtype(name), loc=self._leaves[name][1])
            self._memories[name] = c.memory(self._buffers[name])
            self._memories[name].fixed = self.contract.buffer_dtype(name) is not None
        for group in launch.aliases:
            for name in set(group) & set(pointers):
                self._memories[name].aliases += [
                    self._memories[other] for other in pointers if other in group and other != name
                ]
        c.launching.taken |= set(self._leaves)
        self.values = {name: self._value(name, kind) for name, kind, _ in typed}

    @property
    def declared(self) -> list[Buffer | str]:
        return [self._buffers.get(name, name) for name in self._leaves]

    def _dtype(self, name: str) -> DType:
        """A buffer's element type, if the launch file gives none."""
        kind = self._leaves[name][0]
        if isinstance(kind, TensorType):
            return kind.dtype or F32
        assert isinstance(kind, PointerType)
        dtypes = {dtype for _, dtype, _ in storage.slots(kind.element)} if kind.element else {F32}
        if None in dtypes:
            raise UnsupportedError(f"{name}, a buffer of pointers", self._leaves[name][1], "pass each as an argument")
        return (dtypes.pop() if len(dtypes) == 1 else None) or U8

    def _value(self, name: str, kind: Type) -> object:
        if isinstance(kind, StaticType):
            return kind.value
        if name not in self._leaves:
            items = tuple(self._value(key, part) for key, part in _parts(name, kind))
            if isinstance(kind, SimdType):
                return Vector(tuple(item.scalar for item in items if isinstance(item, Vector)))
            return Record(kind, items) if isinstance(kind, ArrayType | StructType) else items
        if isinstance(kind, SimdType):
            return Vector((self.contract.value(name),))
        buffer = self._buffers[name]
        pointer = NULL if buffer.absent else Pointer((self._memories[buffer.same_as or name],))
        if isinstance(kind, PointerType):
            return Address(pointer, kind.element or SimdType(buffer.dtype))
        assert isinstance(kind, TensorType)
        layout = self._layout(name, kind)
        return Tensor(kind.kind, kind.dtype or buffer.dtype, pointer, layout, layout.shape, kind.lanes)

    def _layout(self, name: str, kind: TensorType) -> Layout:
        """What the type leaves open comes from the launch file; the buffer takes from it what that leaves open."""
        buffer, family = self._buffers[name], self._families.get(name, name)
        rank = kind.rank or len(buffer.shape or ()) or self._ranks.get(family, 1)
        if not kind.rank and not buffer.shape:
            self._c.launching.guessed_ranks[name] = family
        stated = kind.layout or Layout.dense([UNKNOWN] * rank)
        stated = Layout(tuple(map(numbers.unbounded, stated.shape)), tuple(map(numbers.unbounded, stated.strides)))
        given = buffer.shape or tuple(build.symbol(f"{family}_dim{axis}".replace(".", "_")) for axis in range(rank))
        if len(given) != rank:
            if UNKNOWN in stated.shape:
                raise InputError(f"{name} has rank {rank}, so it needs that many extents", self.contract.launch.loc)
            given = stated.shape
        shape = tuple(new if old == UNKNOWN else old for old, new in zip(stated.shape, given, strict=True))
        dense = Layout.dense(shape, by_column=stated.by_column).strides
        steps = buffer.strides if buffer.strides and len(buffer.strides) == rank else dense
        if kind.layout:
            steps = tuple(new if old == UNKNOWN else old for old, new in zip(stated.strides, steps, strict=True))
        if buffer.shape is None:
            strides = None if steps == Layout.dense(shape).strides else steps
            self._buffers[name] = replace(buffer, shape=shape, strides=strides)
            self._named[name] = [size for size in shape if size in given]
        return Layout(shape, steps)

    def by_axis(self, body: Body) -> Body:
        """Give each access to a tensor whose extents we named one index an axis, for inference to bound them by."""

        def split(stmt: Stmt) -> list[Stmt]:
            if not isinstance(stmt, walk.MemoryOp) or not self._named.get(stmt.access.buffer):
                return [stmt]
            access, buffer = stmt.access, self._buffers[stmt.access.buffer]
            rest, index = _expanded(access.index[0]), []
            for stride in map(_expanded, buffer.element_strides[:-1]):
                ((factors, weight),) = stride.terms.items()
                whole, rest = rest.divide(factors, weight)
                index.append(whole)
            if (
                not any(index)
                or self._memories[buffer.name].dtype is not buffer.dtype
                or not walk.symbols(buffer.element_strides)
                or buffer.strides
                or access.dtype is not buffer.dtype
            ):
                return [stmt]
            indices = [part.to_expr() for part in (*index, rest)]
            return [
                replace(stmt, access=build.access(buffer.name, buffer.dtype, indices, access.mask, shape=access.shape))
            ]

        return walk.map_statements(body, split)

    def finished(self, body: Body, grid: Sequence[Expr]) -> tuple[list[Buffer | str], list[str]]:
        """The kernel's parameters, and what was assumed of them. A length that nothing reads is left to inference."""
        used, notes = set(walk.symbols([*walk.all_inputs(body), *grid])), []
        for name, sizes in self._named.items():
            buffer = self._buffers[name]
            if sizes and used.isdisjoint(sizes) and len(buffer.extents) == 1:
                self._buffers[name] = replace(buffer, shape=None, strides=None)
            elif sizes:
                notes.append(f"{name} is {buffer.dtype}[{', '.join(map(format_expression, buffer.extents))}]")
        self._buffers = {name: as_accessed(buffer, self._memories[name]) for name, buffer in self._buffers.items()}
        return self.declared, notes
