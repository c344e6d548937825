"""Python's `and`, `or`, `not`, `min` and `max` as Triton compiles them.

The interpreter leaves them to Python, which takes a whole tile for true.
"""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def _truth(tensor: Any) -> Any:
    kind = tl.block_type(tl.int1, list(tensor.shape)) if tensor.shape else tl.int1
    return tl.tensor(interpreter.TensorHandle(tensor.handle.data != 0, tl.int1), kind)


def _connected(is_or: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts the evaluation short."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) == is_or:
            return value
    if len(tensors) < 2:
        return tensors[0] if tensors else value
    return reduce(lambda a, b: a | b if is_or else a & b, map(_truth, tensors))


def _negated(value: Any) -> Any:
    return _truth(value) ^ True if isinstance(value, tl.tensor) else not value


def _extreme(function: Callable[..., Any], *values: Any, **options: Any) -> Any:
    if function not in (min, max) or not any(isinstance(value, tl.tensor) for value in values):
        return function(*values, **options)
    return reduce(tl.minimum if function is min else tl.maximum, values)


def _call(name: str, args: list[ast.expr], keywords: list[ast.keyword] | None = None) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), args, keywords or [])


def _visit_connective(self: ast.NodeTransformer, node: ast.BoolOp) -> ast.AST:
    self.generic_visit(node)
    nothing = ast.arguments([], [], None, [], [], None, [])
    delayed = [ast.Lambda(nothing, value) for value in node.values]
    return _call("tilex_connected", [ast.Constant(isinstance(node.op, ast.Or)), *delayed])


def _visit_unary(self: ast.NodeTransformer, node: ast.UnaryOp) -> ast.AST:
    self.generic_visit(node)
    return _call("tilex_negated", [node.operand]) if isinstance(node.op, ast.Not) else node


def _visit_call(self: ast.NodeTransformer, node: ast.Call) -> ast.AST:
    self.generic_visit(node)
    is_extreme = isinstance(node.func, ast.Name) and node.func.id in ("min", "max")
    return _call("tilex_extreme", [node.func, *node.args], node.keywords) if is_extreme else node


def install() -> None:
    vars(interpreter).update(tilex_connected=_connected, tilex_negated=_negated, tilex_extreme=_extreme)
    transformer = interpreter.ASTTransformer
    transformer.visit_BoolOp, transformer.visit_UnaryOp = _visit_connective, _visit_unary
    transformer.visit_Call = _visit_call
    assign = transformer.visit_Assign
    transformer.visit_Assign = lambda self, node: assign(self, self.generic_visit(node))
