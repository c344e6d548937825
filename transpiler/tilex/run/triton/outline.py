"""Finding the jit functions of a Python file without running it."""

import ast
from collections.abc import Iterator


def is_jitted(function: ast.FunctionDef) -> bool:
    return any("jit" in ast.unparse(decorator) for decorator in function.decorator_list)


def jit_functions(node: ast.AST, scopes: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], ast.FunctionDef]]:
    """Each with the names of the classes and functions around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef) and is_jitted(child):
            yield scopes, child
        elif isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from jit_functions(child, (*scopes, child.name))
        elif not isinstance(child, ast.expr):
            yield from jit_functions(child, scopes)


def inner_kernels(tree: ast.Module) -> dict[str, ast.FunctionDef]:
    """The jit functions inside classes and functions, whose names go in front."""
    return {"_".join((*scopes, node.name)): node for scopes, node in jit_functions(tree) if scopes}
