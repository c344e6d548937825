"""The plain function that checks PyTorch tensors and launches the kernel: what it takes, works out and tests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

from tilex.ir import build, walk
from tilex.ir.devices import Device
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Cast, Compare, Const, Expr, Select, Symbol, Unary
from tilex.ir.types import BOOL, I64, DType
from tilex.lower.interface import Argument, Derived, Interface
from tilex.lower.output import Call, Parameter
from tilex.lower.tiles.python import COMPARISONS, long_name, number_text, tuple_text

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(7)
_INFIX = {
    **{"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "floordiv": ("//", _PRODUCT)},
    **{"mod": ("%", _PRODUCT), **{op: (symbol, _COMPARISON) for op, symbol in COMPARISONS.items()}},
}
_LOGICAL = {"and": ("and", _AND), "or": ("or", _OR), "xor": ("!=", _COMPARISON)}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: str
    strides: str = ""
    #: Whether the kernel reads it in wider elements than its own, and so relies on where it starts.
    aligned: bool = False
    #: The contents of a constant table.
    data: str = ""


@dataclass(frozen=True)
class Size:
    """A size that defaults to `(axis of tensor - offset) // factor`, or to the argument `tensor` if `rank` is 0."""

    name: str
    tensor: str
    rank: int = 0
    axis: int = 0
    is_stride: bool = False
    factor: int = 1
    offset: int = 0


def python_kind(argument: Argument) -> str:
    dtype = argument.dtype
    return "tensor" if argument.buffer else "float" if dtype.is_float else "bool" if dtype is BOOL else "int"


def kept_apart(kernel: Kernel, arguments: list[Argument]) -> tuple[tuple[str, str, bool], ...]:
    """As in `Call.apart`."""
    pairs = combinations((item for item in arguments if item.buffer), 2)
    return tuple((a.name, b.name, kernel.may_overlap(a.key, b.key)) for a, b in pairs if a.written or b.written)


class LauncherPlan:
    #: The test that two tensors are one.
    sameness = "{}.data_ptr() == {}.data_ptr()"

    def __init__(
        self, kernel: Kernel, interface: Interface, supplied: list[str], device: Device, aligned: bool = False
    ) -> None:
        """`supplied` are buffers that the launcher makes itself. With `aligned`, all tensors must start on 16 bytes."""
        self._kernel, self._names, self._aligned = kernel, interface.names, aligned
        self.helpers = {"_require", "_check_tensor"}
        needed = [item for item in interface.launcher_arguments if item.key not in supplied]
        taken = [item for item in interface.all_arguments if item.key not in supplied]
        self.sizes = [self._size(way) for way in interface.derived if way.buffer.key not in supplied]
        for item in taken:
            optional = {size.name for size in self.sizes}
            if isinstance(item.bound, Symbol) and self._names[item.bound.key] in {a.name for a in needed} - optional:
                self.sizes.append(Size(self._names[item.bound.key], item.name))
        optional = {size.name for size in self.sizes}
        required = [item.name for item in needed if item.name not in optional and not self.may_omit(item)]
        plain = next((k for k, item in enumerate(taken) if item.name not in required), len(taken))
        self.parameters = [item.name if k < plain else f"{item.name}=None" for k, item in enumerate(taken)]
        self.required = [item.name for item in taken[plain:] if item.name in required]
        self.grid = tuple_text([self.text(size) for size in kernel.blocks])
        self.may_be_empty = any(build.int_of(size) is None for size in kernel.blocks)
        self.tensors = [self._tensor(item) for item in needed if item.buffer]
        self.supplied = [self._tensor(item) for item in interface.kernel_arguments if item.key in supplied]
        self.checks = [
            *self._ranges([item for item in needed if item.buffer is None and item.dtype.is_int]),
            *((self.text(clause), text) for clause, text in interface.checks),
            *self._grid_limits(device),
            *(check for item in taken for check in self._agreement(item, {other.key for other in needed})),
        ]
        self.passed = [self._passed(item) for item in interface.kernel_arguments]
        self.helpers |= {"_size"} if any(size.rank for size in self.sizes) else set()
        self.helpers |= {"_table"} if any(tensor.data for tensor in self.supplied) else set()
        self.device = f"{self.tensors[0].name}.device" if self.tensors else "None"
        self.call = Call(
            tuple(Parameter(item.name, python_kind(item), k >= plain, item.written) for k, item in enumerate(taken)),
            kept_apart(kernel, needed),
        )

    def may_omit(self, argument: Argument) -> bool:
        return False

    def dtype_text(self, dtype: DType) -> str:
        return f"torch.{long_name(dtype)}"

    def _size(self, way: Derived) -> Size:
        rank = len(self._kernel.buffers[way.buffer.key].extents)
        return Size(way.size.name, way.buffer.name, rank, way.axis, way.is_stride, way.factor, way.offset)

    def _tensor(self, argument: Argument) -> Tensor:
        buffer = self._kernel.buffers[argument.key]
        accesses = [op.access for op in walk.memory_ops(self._kernel.body) if op.access.buffer == buffer.name]
        return Tensor(
            argument.name,
            self.dtype_text(buffer.dtype),
            tuple_text([self.text(extent) for extent in buffer.extents]),
            tuple_text([self.text(stride) for stride in buffer.strides]) if buffer.strides else "",
            self._aligned or any(access.dtype.size > buffer.dtype.size for access in accesses),
            tuple_text([number_text(build.const(item, buffer.dtype).value) for item in buffer.data])
            if buffer.data
            else "",
        )

    def _ranges(self, integers: list[Argument]) -> Iterator[tuple[str, str]]:
        """Each type's limits, unless the other checks imply them. The kernel holds nothing past a signed 64 bits."""
        untyped = Facts(replace(self._kernel, params=tuple(walk.used_buffers(self._kernel)), body=()))
        for item in integers:
            bits = min(item.dtype.bits - item.dtype.is_signed, 63)
            low = -(2**bits) if item.dtype.is_signed else 0
            if item.dtype is not I64 and not untyped.within(build.symbol(item.key), low, 2**bits - 1):
                limits = f"{f'-(2**{bits})' if low else 0} <= {item.name} < 2**{bits}"
                yield limits, limits

    def _grid_limits(self, device: Device) -> list[tuple[str, str]]:
        return [
            (f"grid[{axis}] <= {limit}", f"at most {limit} blocks on axis {axis} of the grid")
            for axis, (size, limit) in enumerate(zip(self._kernel.blocks, device.max_grid, strict=False))
            if axis and not isinstance(size, Const)
        ]

    def _agreement(self, argument: Argument, known: set[str]) -> list[tuple[str, str]]:
        """An argument that the kernel does without may be left out, but not given a value that it did not assume."""
        name, buffer, bound = argument.name, argument.buffer, argument.bound
        if buffer and buffer.absent:
            return [(f"{name} is None", f"{name} to be None")]
        if buffer and buffer.same_as in known:
            other = self._names[buffer.same_as or ""]
            same = self.sameness.format(name, other)
            return [(f"{name} is None or {same}", f"{name} to be the same tensor as {other}")]
        if bound is None or not {symbol.key for symbol in walk.symbols([bound])} <= known:
            return []
        value = self.text(bound, _SUM)
        equal = f"abs({name} - ({value})) <= 1e-6 * abs({name})" if bound.dtype.is_float else f"{name} == {value}"
        return [(f"{name} is None or {equal}", f"{name} == {value}".replace('"', "'"))]

    def _passed(self, argument: Argument) -> str:
        if argument.buffer:
            return argument.name
        return f"{'float' if argument.dtype.is_float else 'int'}({argument.name})"

    def sizes_text(self, sizes: tuple[Expr, ...]) -> str:
        return tuple_text(map(self.text, sizes))

    def text(self, expr: Expr, least: int = _OR) -> str:
        """A launch expression in Python."""
        text, precedence = self._spelled(expr)
        return text if precedence >= least else f"({text})"

    def _spelled(self, expr: Expr) -> tuple[str, int]:
        match expr:
            case Const(value):
                return number_text(value), _ATOM if value >= 0 else _SUM
            case Symbol(key):
                return self._names[key], _ATOM
            case Cast(value):
                return f"{'float' if expr.dtype.is_float else 'int'}({self.text(value)})", _ATOM
            case Unary("not", value) if expr.dtype is BOOL:
                return f"not {self.text(value, _NOT)}", _NOT
            case Unary("neg", value):
                return f"-{self.text(value, _ATOM)}", _SUM
            case Unary("abs", value):
                return f"abs({self.text(value)})", _ATOM
            case Unary("next_pow2", value):
                return f"(1 << max({self.text(value, _SUM)} - 1, 0).bit_length())", _ATOM
            case Binary("min" | "max" as op, left, right):
                return f"{op}({self.text(left)}, {self.text(right)})", _ATOM
            case Binary("cdiv", left, right):
                return self._spelled(build.floordiv(build.add(left, build.sub(right, 1)), right))
            case Binary("div", left, right) if expr.dtype.is_float:
                return f"{self.text(left, _PRODUCT)} / {self.text(right, _ATOM)}", _PRODUCT
            case Binary("div", left, right):
                quotient = build.floordiv(build.unary("abs", left), build.unary("abs", right))
                return self._spelled(
                    build.select(build.lt(build.mul(left, right), 0), build.unary("neg", quotient), quotient)
                )
            case Binary("rem", left, right) if not expr.dtype.is_float:
                return self._spelled(build.sub(left, build.mul(build.div(left, right), right)))
            case Binary(op, left, right) if op in _BITWISE and expr.dtype is not BOOL:
                return f"({self.text(left, _ATOM)} {_BITWISE[op]} {self.text(right, _ATOM)})", _ATOM
            case Binary(op, left, right) | Compare(op, left, right) if op in _INFIX | _LOGICAL:
                symbol, precedence = (_INFIX | _LOGICAL)[op]
                sides = self.text(left, precedence + (precedence == _COMPARISON)), self.text(right, precedence + 1)
                return f" {symbol} ".join(sides), precedence
            case Select(condition, if_true, if_false):
                return f"({self.text(if_true)} if {self.text(condition)} else {self.text(if_false)})", _ATOM
        raise UnsupportedError("a launch expression with more than integer arithmetic", self._kernel.loc)
