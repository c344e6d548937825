"""Matrix units, and how a product's sums and operands lie over the threads that use one.

A unit works on blocks of 8 x 8 elements. Each lane of a SIMD group holds two neighbours in one row of a block.
"""

import math
from dataclasses import dataclass, replace

from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Dot
from tilex.ir.types import BF16, F16, F32
from tilex.lower.threads.layout import Axis, Digit, Layout

BLOCK, PAIR = 8, 2


@dataclass(frozen=True)
class MatrixUnit:
    #: The digits of a lane's number that give its row in a block, and its pair in that row.
    row: tuple[Digit, ...]
    pair: tuple[Digit, ...]
    #: The blocks of rows that one instruction sums.
    height: int
    #: Whether it takes the right operand's blocks transposed, cuts f32 to tf32, and is fed through shared memory.
    is_tensor_core: bool

    def depth(self, dot: Dot) -> int:
        """The blocks along the summed axis that one instruction takes."""
        return 2 if self.is_tensor_core and dot.left.dtype.size == 2 else 1

    def takes(self, dot: Dot) -> bool:
        dtype, (rows, columns) = dot.left.dtype, dot.shape[-2:]
        exact = dtype in (F16, BF16) or (dtype is F32 and (dot.tf32 or not self.is_tensor_core))
        return exact and not (
            rows % (BLOCK * self.height) or columns % BLOCK or dot.left.shape[-1] % (BLOCK * self.depth(dot))
        )

    def sums(self, dot: Dot, threads: int, whole_rows: bool) -> Layout:
        """With `whole_rows`, a SIMD group takes as much of each row as it can, to use it as the next left operand."""
        *batch, rows, columns = dot.shape
        groups, stride = threads // SIMD_WIDTH, SIMD_WIDTH
        counts = []
        for extent in batch:
            counts.append(math.gcd(extent, groups))
            groups //= counts[-1]
        tall = [n for n in range(groups, 0, -1) if groups % n == 0 and rows // (BLOCK * self.height) % n == 0]
        splits = [(n, math.gcd(groups // n, columns // BLOCK)) for n in tall[: 1 if whole_rows else None]]
        counts += min(splits, key=lambda split: (-math.prod(split), rows // split[0] + columns // split[1]))
        axes = [*map(Axis, batch), Axis(rows, 1, self.row), Axis(columns, PAIR, self.pair)]
        for k, count in enumerate(counts):
            if count > 1:
                axes[k] = replace(axes[k], digits=(*axes[k].digits, Digit(count, stride)))
                stride *= count
        return tuple(axes)

    def operand(self, dot: Dot, sums: Layout, is_left: bool) -> Layout:
        """One instruction's depth of an operand, with the summed axis last."""
        *batch, rows, columns = sums
        depth = BLOCK * self.depth(dot)
        if is_left:
            return (*batch, rows, Axis(depth, PAIR, self.pair))
        if self.is_tensor_core:
            across = Axis(columns.extent, 1, self.row + columns.digits[len(self.pair) :])
            return (*batch, across, Axis(depth, PAIR, self.pair))
        return (*batch, columns, Axis(depth, 1, self.row))


#: PTX's `mma.sync`, in the shapes m16n8k16 and, for tf32, m16n8k8.
TENSOR_CORE = MatrixUnit((Digit(8, 4),), (Digit(4, 1),), height=2, is_tensor_core=True)
#: `simdgroup_matrix`. Apple does not specify this layout; it is the one that MLX relies on.
SIMD_MATRIX = MatrixUnit((Digit(4, 2), Digit(2, 16)), (Digit(2, 1), Digit(2, 8)), height=1, is_tensor_core=False)
