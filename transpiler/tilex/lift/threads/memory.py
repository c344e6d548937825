"""Buffers behind pointers: byte offsets become flat accesses in the buffer's elements."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tilex.ir import build
from tilex.ir.errors import UnsupportedError
from tilex.ir.kernel import Space
from tilex.ir.ops import Access, Atomic, Expr, Load, Store
from tilex.ir.poly import Poly
from tilex.ir.types import U8, DType
from tilex.lift.threads import bits
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.pointers import NOWHERE, Leaf, Pointer, Target, unset

#: Atomic ops of the lifters' own. `swaps.resolve` removes the last two.
READ, EXPECT, SWAP = "read", "expect", "swap"


def neutral(dtype: DType) -> tuple[str, Expr]:
    """An atomic update that changes nothing."""
    return ("add", build.const(-0.0, dtype)) if dtype.is_float else ("or", build.const(0, dtype))


class RetypedError(Exception):
    """A buffer's element type has changed, so the kernel must be lifted again."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype


class Memory(Target):
    """A global, scratch or constant buffer. Unless `fixed`, its accesses decide its element type."""

    def __init__(self, name: str, number: int, space: Space, dtype: DType | None) -> None:
        super().__init__(name, number)
        self.space = space
        self.dtype = dtype
        self.fixed = dtype is not None
        #: Whether the source declares the type, so that only a narrower store changes it.
        self.typed = False
        #: Other buffers that may be the same memory.
        self.aliases: list[Target] = []

    def _element_type(self, accessed: DType) -> DType:
        if self.dtype is None:
            self.dtype = accessed
        elif not self.fixed and not self.typed and accessed.size != self.dtype.size:
            narrowest = accessed if accessed.size < self.dtype.size else self.dtype
            wanted = narrowest if self.space is Space.SCRATCH else U8
            if wanted.size != self.dtype.size:
                self.dtype = wanted
                raise RetypedError(self.name, wanted)
        return self.dtype

    def _access(self, b: Builder, offset: Poly, dtype: DType, shape: tuple[int, ...]) -> Access:
        element = self._element_type(dtype)
        size = max(dtype.size, element.size)
        b.claim(is_multiple(offset, size), "align", f"this address in {self.name} must be a multiple of {size} bytes")
        whole, rest = offset.divide((), element.size)
        index = build.add(build.floordiv(rest.to_expr(), element.size), whole.to_expr())
        moved = element if dtype.size == element.size else dtype
        mask = as_column(b.mask) if len(index.shape) == 2 else b.mask
        return build.access(self.name, moved, [index], mask, flat=True, shape=shape)

    def read(self, b: Builder, pointer: Pointer, dtype: DType | None) -> Leaf:
        if dtype is None:
            raise UnsupportedError(f"a pointer kept in {self.name}", b.loc, "pass each buffer as its own argument")
        if b.unevaluated:
            return build.undef(dtype)
        element = self._element_type(dtype)
        if dtype.size < element.size:
            return self._read_part(b, pointer, dtype, element)
        access = self._access(b, pointer.offset, dtype, ())
        result = build.var(access.dtype, access.shape, loc=b.loc)
        b.emit(Load(result, access, build.undef(access.dtype), loc=b.loc))
        return bits.reinterpret(result, dtype)

    def _read_part(self, b: Builder, pointer: Pointer, dtype: DType, element: DType) -> Expr:
        """Load the element that holds a narrower value, and cut the value out."""
        message = f"this address in {self.name} must be a multiple of {dtype.size} bytes"
        b.claim(is_multiple(pointer.offset, dtype.size), "align", message)
        whole, rest = pointer.offset.divide((), element.size)
        index = build.add(build.floordiv(rest.to_expr(), element.size), whole.to_expr())
        holder = self.read(b, Pointer((self,), Poly.of(index) * element.size), element)
        assert isinstance(holder, Expr)
        word = bits.to_bits(holder)
        shift = build.cast(build.mul(build.mod(rest.to_expr(), element.size), 8), word.dtype)
        return bits.reinterpret(build.cast(build.binary("shr", word, shift), bits.UNSIGNED[dtype.size]), dtype)

    def _writable(self, b: Builder, dtype: DType) -> None:
        element = self._element_type(dtype)
        if dtype.size < element.size and not self.fixed:
            raise RetypedError(self.name, dtype)
        if dtype.size < element.size:
            remedy = f"give {self.name} the type {dtype} or u8 in the launch file"
            raise UnsupportedError(f"a {dtype} store to part of a {element} element of {self.name}", b.loc, remedy)

    def write(self, b: Builder, pointer: Pointer, value: Leaf) -> None:
        if isinstance(value, Pointer):
            raise UnsupportedError(f"a pointer stored in {self.name}", b.loc, "store an offset")
        if not b.unevaluated:
            self._writable(b, value.dtype)
            access = self._access(b, pointer.offset, value.dtype, value.shape)
            b.emit(Store(access, build.spread(bits.reinterpret(value, access.dtype), access.shape), loc=b.loc))

    def update(self, b: Builder, pointer: Pointer, op: str, value: Expr) -> Expr:
        """An atomic read-modify-write by each running thread."""
        if b.unevaluated:
            return build.undef(value.dtype)
        self._writable(b, value.dtype)
        access = self._access(b, pointer.offset, value.dtype, (b.size,))
        same_bits = access.dtype.is_int and value.dtype.is_int and op not in ("min", "max")
        if op not in ("exchange", READ, EXPECT, SWAP) and not same_bits:
            access = replace(access, dtype=value.dtype)
        op, operand = neutral(access.dtype) if op == READ else (op, bits.reinterpret(value, access.dtype))
        result = build.var(access.dtype, access.shape, loc=b.loc)
        b.emit(Atomic(op, result, access, build.spread(operand, access.shape), loc=b.loc))
        return bits.reinterpret(result, value.dtype)


def as_column(value: Expr) -> Expr:
    """A per-thread value, for an access in which each thread moves several elements."""
    return build.expand_dims(value, 1) if value.shape else value


def as_columns(offset: Poly) -> Poly:
    return Poly({tuple(map(as_column, monomial)): c for monomial, c in offset.terms.items()})


def is_multiple(offset: Poly, size: int) -> Expr:
    rest = offset.divide((), size)[1]
    rest = rest - rest.offset + rest.offset % size
    return build.eq(build.mod(rest.to_expr(), size), 0)


def through(b: Builder, pointer: Pointer, action: Callable[[Target], Leaf], rest: Sequence[Target] = ()) -> Leaf:
    """Act on the object that each thread's pointer points into."""
    first, *others = rest or pointer.targets or (NOWHERE,)
    if not others:
        return action(first)
    return b.either(pointer.points_into(first), partial(action, first), partial(through, b, pointer, action, others))


def load(b: Builder, pointer: Pointer, dtype: DType | None) -> Leaf:
    if len(pointer.targets) == 1:
        return pointer.targets[0].read(b, pointer, dtype)
    return through(b, pointer, lambda target: target.read(b, pointer.into(target), dtype))


def store(b: Builder, pointer: Pointer, value: Leaf) -> None:
    def write(target: Target) -> Leaf:
        target.write(b, pointer.into(target), value)
        return build.ZERO

    through(b, pointer, write)


def atomic(b: Builder, pointer: Pointer, op: str, value: Expr) -> Expr:
    def update(target: Target) -> Leaf:
        if isinstance(target, Memory):
            return target.update(b, pointer.into(target), op, value)
        if target is not NOWHERE:
            raise UnsupportedError(f"an atomic operation on the private variable {target.name}", b.loc)
        target.write(b, pointer, value)
        return unset(value.dtype)

    result = through(b, pointer, update)
    assert isinstance(result, Expr)
    return result


def expect_aligned(b: Builder, pointer: Pointer, size: int) -> None:
    """Note that the source moves `size` bytes at once, which tilex moves an element at a time."""
    if names := [target.name for target in pointer.targets if isinstance(target, Memory)]:
        message = f"this vector access to {' or '.join(names)} should start on a multiple of {size} bytes"
        b.claim(is_multiple(pointer.offset, size), "align", message, "warning")


def same_address(b: Builder, first: Pointer, second: Pointer) -> Expr:
    for target in first.targets:
        if isinstance(target, Memory) and any(other in target.aliases for other in second.targets):
            remedy = "list them under same, or as distinct buffers, in the launch file"
            raise UnsupportedError(f"a comparison of {target.name} with a buffer that it may alias", b.loc, remedy)
    for one, other in ((first, second), (second, first)):
        if other.targets == (NOWHERE,):
            return one.points_into(NOWHERE)
    return build.and_(build.eq(first.number, second.number), build.eq((first.offset - second.offset).to_expr(), 0))
