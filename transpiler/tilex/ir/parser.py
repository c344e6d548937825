"""Reads `.tile` text. It is parsed as Python, and never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tilex.ir import build
from tilex.ir.clauses import parse_expression
from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.parse_body import BodyReader
from tilex.ir.parse_header import HeaderReader, kernel_name
from tilex.ir.printer import FORMAT_VERSION
from tilex.ir.types import BOOL
from tilex.ir.validate import validate


class TileModule:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        version = re.match(r"\s*#\s*tilex\s+(\d{1,9})\b", text)
        if version and int(version[1]) > FORMAT_VERSION:
            message = f"the text is in format {version[1]}, and this tilex reads up to {FORMAT_VERSION}"
            raise InputError(message, Loc(file, 1, 1), "upgrade tilex")
        self.functions: dict[str, ast.FunctionDef] = {}
        for node in _syntax_tree(text, file).body:
            loc = Loc(file, node.lineno, node.col_offset + 1)
            if isinstance(node, ast.FunctionDef):
                if self.functions.setdefault(name := kernel_name(node, loc), node) is not node:
                    raise InputError(f"the kernel {name} is defined twice", loc)
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                raise InputError(
                    "only kernels may stand at the top of .tile text", loc, "write @kernel(...) def name(...):"
                )

    def kernel_names(self) -> list[str]:
        return list(self.functions)

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        if replace(launch, constants={}, example={}, requires=[]) != Launch():
            remedy = "give only constants, requires and example, and put the rest in @kernel(...)"
            raise InputError(".tile text holds its own launch facts", launch.loc, remedy)
        try:
            header = HeaderReader(self.functions[name], self.file, launch.constants)
            kernel = header.kernel(name)
            extra = [parse_expression(clause, header.launch_name, launch.loc) for clause in launch.requires]
            if any(clause.dtype is not BOOL for clause in extra):
                raise InputError("each clause must be a comparison", launch.loc)
            requires = (*kernel.requires, *build.conjuncts(build.all_of(extra)))
            kernel = replace(kernel, requires=requires, example=tuple((dict(kernel.example) | launch.example).items()))
            kernel = BodyReader(kernel, header).read_body(self.functions[name].body)
        except RecursionError:
            raise InputError("the kernel nests too deeply", Loc(self.file, self.functions[name].lineno, 1)) from None
        validate(kernel)
        yield replace(kernel, origin=kernel.origin or (Path(self.file).name if self.file.endswith(".tile") else ""))


def _syntax_tree(text: str, file: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"not .tile text: {error.msg}", Loc(file, error.lineno or 1, error.offset or 1)) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError("not .tile text: it nests too deeply or is not text", Loc(file)) from error


def open_module(source: Source) -> TileModule:
    return TileModule(read_text(source.path), str(source.path))


def parse_kernels(text: str, file: str = "<text>") -> list[Kernel]:
    module = TileModule(text, file)
    return [next(module.lift(name, Launch())) for name in module.kernel_names()]
