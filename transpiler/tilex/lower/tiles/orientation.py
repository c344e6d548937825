"""Turns a summed product round where that lets Hopper's matrix units take a computed operand from registers.

They read the right operand from shared memory only. One that is converted or dequantised first would go there and
back on every trip, outside the pipeline of copies.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from tilex.ir import build, elements, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Access, Binary, Body, Carried, Dot, Expr, For, Load, Stmt, Store, Transpose
from tilex.ir.views import affine

#: The rows of one warp group's matrix instruction.
_GROUP_ROWS = 64


def count_uses(body: Body) -> Counter[Expr]:
    roots = list(walk.all_inputs(body))
    return Counter([*roots, *(operand for node in walk.postorder(roots) for operand in node.operands)])


def as_loaded(operand: Expr) -> Expr:
    return operand.value if isinstance(operand, Transpose) else operand


def summed_product(total: Expr) -> tuple[Expr, Dot] | None:
    """`a` and `b`, if this is `a + b` for a product `b` and a tile `a` of its shape."""
    if isinstance(total, Binary) and total.op == "add":
        for start, product in (total.operands, total.operands[::-1]):
            if isinstance(product, Dot) and start.shape == product.shape:
                return start, product
    return None


def _turned(tile: Expr) -> Expr:
    """The transpose of a matrix or scalar, pushed down through element-wise ops."""
    shape = tile.shape[::-1]
    return build.broadcast(elements.at(tile, elements.iotas(shape)[::-1]), shape)


def _turned_operand(tile: Expr) -> Expr:
    return build.spread(_turned(tile), tile.shape[::-1])


def _turned_access(access: Access) -> Access:
    return replace(walk.map_access(access, _turned_operand), shape=access.shape[::-1])


def _gains(item: Carried, loop: For, uses: Counter[Expr]) -> Dot | None:
    start, product = summed_product(item.next) or (None, None)
    if product is None or start != item.var or len(product.shape) != 2 or product.shape[1] < _GROUP_ROWS:
        return None
    loaded = {op.result for op in loop.body if isinstance(op, Load)}
    alone = uses[item.var] == uses[item.next] == uses[product] == 1
    computed = as_loaded(product.right) not in loaded and walk.depends_on(product.right, loaded)
    return product if alone and computed and as_loaded(product.left) in loaded and product.left.dtype.size < 4 else None


def with_computed_operands_left(body: Body) -> Body:
    uses = count_uses(body)
    results: dict[Expr, Expr] = {}

    def turn(item: Carried, loop: For) -> Carried:
        product = _gains(item, loop, uses)
        if product is None:
            return item
        var, result = (build.var(old.dtype, old.shape[::-1], old.name, old.loc) for old in (item.var, item.result))
        results[item.result] = build.transpose(result, (1, 0))
        total = build.add(var, build.dot(_turned(product.right), _turned(product.left), product.tf32))
        return Carried(var, _turned(item.init), total, result)

    def visit(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, For):
            stmt = replace(stmt, carried=tuple(turn(item, stmt) for item in stmt.carried))
        return [stmt]

    turned = walk.map_statements(body, visit)
    return with_transposed_loads(walk.map_expressions(turned, walk.Rewriter(replacements=results))) if results else body


def _with_loads_turned(body: Body, wanted: Callable[[Load], bool]) -> Body:
    renamed: dict[Expr, Expr] = {}

    def visit(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Load) or len(stmt.access.shape) != 2 or not wanted(stmt):
            return [stmt]
        old = stmt.result
        result = build.var(old.dtype, old.shape[::-1], old.name, old.loc)
        renamed[old] = build.transpose(result, (1, 0))
        return [replace(stmt, result=result, access=_turned_access(stmt.access), fill=_turned_operand(stmt.fill))]

    visited = walk.map_statements(body, visit)
    return walk.map_expressions(visited, walk.Rewriter(replacements=renamed))


def with_transposed_loads(body: Body) -> Body:
    """Load a matrix transposed if it is only used so."""
    uses = count_uses(body)
    transposed = {node.value for node in uses if isinstance(node, Transpose)}
    return _with_loads_turned(body, lambda load: load.result in transposed and uses[load.result] == 1)


def with_operands_loaded_by_rows(kernel: Kernel) -> Body:
    """Load what a product takes with the buffer's last axis as the tile's, and transpose it afterwards."""
    products = [node for node in count_uses(kernel.body) if isinstance(node, Dot)]
    operands, facts = set(walk.leaves(*products)), Facts(kernel)

    def by_columns(load: Load) -> bool:
        line = affine(load.access.index[-1], load.access.shape, facts) if load.result in operands else None
        return line is not None and line.steps[0] == build.ONE != line.steps[1]

    return _with_loads_turned(kernel.body, by_columns)


def with_turned_stores(body: Body) -> Body:
    """Store a transposed product as it lies in registers, where each instruction still fills whole sectors."""
    loops = [stmt for stmt in walk.statements(body) if isinstance(stmt, For)]
    sums = {item.result for loop in loops for item in loop.carried if summed_product(item.next)}

    def visit(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Store) or len(stmt.access.shape) != 2:
            return [stmt]
        nodes = walk.postorder([elements.at(stmt.value, elements.iotas(stmt.value.shape))])
        if not any(isinstance(node, Transpose) and node.value in sums for node in nodes):
            return [stmt]
        return [replace(stmt, access=_turned_access(stmt.access), value=_turned_operand(stmt.value))]

    return walk.map_statements(body, visit)
