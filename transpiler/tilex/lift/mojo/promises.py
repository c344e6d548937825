"""What the lifter may take to be true of a launch's sizes."""

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import COMPARE, Binary, Const, Expr, Symbol
from tilex.lift.mojo import numbers

_CLAUSE_OPS = COMPARE | {"add", "sub", "mul", "floordiv", "mod", "cdiv", "min", "max"}


class Promises:
    """Answers questions about the launch's sizes. Where the launch is left to inference, it may assume an answer."""

    def __init__(self, kernel: Kernel) -> None:
        self.facts = Facts(kernel)
        self.assumed: list[Expr] = []
        shapes = [buffer.shape for buffer in kernel.buffers.values() if not buffer.absent]
        self._is_declared = kernel.grid is not None and None not in shapes

    def grant(self, condition: Expr) -> bool:
        parts = list(walk.postorder([condition]))
        if any(isinstance(part, Binary) and part.dtype.bits < 64 for part in parts):
            return False
        condition = numbers.unbounded(condition)
        if self.facts.proves(condition):
            return True
        of_sizes = all(part.operands or isinstance(part, Symbol | Const) for part in parts)
        if self._is_declared or not of_sizes or self.facts.proves(build.not_(condition)):
            return False
        clause = self.facts.simplify(condition)
        if any(
            part.dtype.is_float or getattr(part, "op", "add") not in _CLAUSE_OPS for part in walk.postorder([clause])
        ):
            return False
        self.assumed.append(clause)
        self.facts = self.facts.assuming(clause)
        return True
