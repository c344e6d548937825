"""What a launcher takes, tests and computes. It holds every integer in 64 bits, and narrows it once tested."""

from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.devices import Device
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Expr, Symbol
from tilex.ir.spelling import format_expression
from tilex.ir.types import I64, INDEX, U64, DType
from tilex.lower.interface import Argument, Interface, comment_text
from tilex.lower.threads import plan
from tilex.lower.threads.plan import Home, Program


@dataclass(frozen=True, eq=False, repr=False)
class Product(Expr):
    """A product that could overflow. It stops at a value past every size."""

    OPERANDS = ("left", "right")
    left: Expr
    right: Expr

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, left=operands[0], right=operands[1])


@dataclass(frozen=True)
class Check:
    holds: Expr
    text: str


class Launcher:
    """In order: test `ranges`, return if one of `empty` holds, test `checks` and the buffers, launch."""

    def __init__(self, kernel: Kernel, interface: Interface, program: Program, device: Device) -> None:
        self._names = interface.names
        self._typed = Facts()
        self._rewrite = walk.Rewriter(self._for_host)
        self.arguments = interface.launcher_arguments
        sizes = [item for item in self.arguments if item.buffer is None and item.dtype.is_int]
        for size in sizes:
            self._typed.ranges.define(build.symbol(size.name), size.dtype.limits, [])
        self.ranges = [size for size in sizes if size.dtype.bits < 64]

        grid = [*kernel.blocks, build.ONE, build.ONE][:3]
        self.grid = [self.host(size) for size in grid]
        self.empty = [axis for axis, size in enumerate(grid) if (build.int_of(size) or 0) < 1]
        self.limited = [
            (axis, limit)
            for axis, limit in enumerate(device.max_grid)
            if self._typed.bounds(self._named(grid[axis]))[1] > limit
        ]
        buffers = walk.used_buffers(kernel)
        premises = [build.ge(extent, 1) for buffer in buffers for extent in buffer.extents if extent not in grid]
        premises += [build.ge(stride, 0) for buffer in buffers for stride in buffer.strides or ()]
        sized = walk.symbols([*grid, *premises, *(clause for clause, _ in interface.checks)])
        unsigned = {item.key for item in sizes if item.dtype is U64}
        premises[:0] = [build.ge(size, 0) for size in sized if size.key in unsigned]  # below 2^63, once cast
        clauses = dict.fromkeys([*premises, *(clause for clause, _ in interface.checks)])
        self.checks = [
            Check(self.host(clause), comment_text(format_expression(self._named(clause), escape=False)))
            for clause in clauses
            if clause != build.TRUE
        ]
        #: The elements that each buffer spans, and the alignment that the kernel relies on.
        self.spans = {self._names[b.name]: self.host(b.span) for b in buffers}
        self.alignments = _alignments(program)

    @staticmethod
    def dtype(argument: Argument) -> DType:
        """The type in which the launcher takes a number."""
        return I64 if argument.dtype.is_int and argument.dtype is not U64 else argument.dtype

    def host(self, expr: Expr) -> Expr:
        return self._rewrite(self._named(expr))

    def _named(self, expr: Expr) -> Expr:
        return walk.substitute(expr, {s: replace(s, key=self._names[s.key]) for s in walk.symbols([expr])})

    def _for_host(self, expr: Expr) -> Expr:
        match expr:
            case Binary("mul", left, right) if (
                expr.dtype is INDEX and build.int_of(left) is build.int_of(right) is None
            ):
                if not self._typed.within(expr, *I64.limits):
                    return Product(left, right, dtype=INDEX)
            case Symbol(key) if any(item.name == key and item.dtype is U64 for item in self.arguments):
                return build.cast(Symbol(key, dtype=U64), INDEX)
        return expr


def _alignments(program: Program) -> dict[str, int]:
    """The global buffers that are accessed in pieces wider than their elements, and the widest such piece."""
    widths = [(element.array, element.dtype.size) for element in plan.elements(program.body)]
    widths += [wide for stmt in plan.statements(program.body) for wide in stmt.wide_accesses]
    found: dict[str, int] = {}
    for array, width in widths:
        if array.home is Home.GLOBAL and width > array.dtype.size:
            found[array.name] = max(width, found.get(array.name, 0))
    return found
