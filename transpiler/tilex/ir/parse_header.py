"""Reads a `.tile` kernel's decorator and parameters."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilex.ir import build
from tilex.ir.clauses import dotted_name
from tilex.ir.errors import InputError, Loc
from tilex.ir.kernel import Buffer, Kernel, Model, Scalar, Space, Values
from tilex.ir.launch import Constant, suggestion
from tilex.ir.ops import Expr, Number
from tilex.ir.parse_expression import ExpressionReader, Keywords, Value, typed
from tilex.ir.spelling import unescaped
from tilex.ir.types import BOOL, INDEX, DType

_FACTS = (
    *("name", "grid", "threads", "model", "stages", "requires", "assumes", "caps", "bind", "strides", "contents"),
    *("values", "unique", "sorted", "absent", "same", "aliases", "inferred", "example", "origin", "explicit_sync"),
)
_MAX_ARRAY_FIELDS = 4096


def _decorator(function: ast.FunctionDef, loc: Loc) -> ast.Call:
    match function.decorator_list:
        case [ast.Call(ast.Name("kernel"), []) as call]:
            return call
        case [ast.Name("kernel") as name]:
            return ast.Call(name, [], [])
    raise InputError(f"{function.name} needs one decorator, @kernel(grid=...)", loc)


def kernel_name(function: ast.FunctionDef, loc: Loc) -> str:
    given = [item.value for item in _decorator(function, loc).keywords if item.arg == "name"]
    return ExpressionReader(loc.file).text(given[0]) if given else unescaped(function.name)


class HeaderReader(ExpressionReader):
    """Here a name that is no parameter is a size that the host knows."""

    def __init__(self, function: ast.FunctionDef, file: str, overrides: Mapping[str, Constant]) -> None:
        super().__init__(file)
        self.function = function
        self.constants: dict[str, Number] = {}
        self.scalars: dict[str, DType] = {}
        self.bound: dict[str, Expr] = {}
        self.sizes: set[str] = set()
        self.outputs: set[str] = set()
        self.annotations = self.parameters(overrides)

    def parameters(self, overrides: Mapping[str, Constant]) -> dict[str, ast.expr]:
        signature = self.function.args
        if signature.vararg or signature.kwarg or signature.kwonlyargs or signature.posonlyargs:
            raise InputError("a kernel has only plain parameters", self.loc(self.function))
        annotations: dict[str, ast.expr] = {}
        defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults
        for parameter, default in zip(signature.args, defaults, strict=True):
            name, annotation, loc = unescaped(parameter.arg), parameter.annotation, self.loc(parameter)
            if annotation is None or name in annotations or name in self.constants:
                raise InputError(f"{name} needs one type", loc, "such as f32, f32[rows, n], Out[f32[n]] or Tune")
            if isinstance(annotation, ast.Name) and annotation.id == "Tune":
                value = overrides.get(name, default and self.value(default))
                if not isinstance(value, int | float):
                    raise InputError(f"{name} needs a number as its value", loc)
                self.constants[name] = value
            elif default is not None:
                raise InputError("only a Tune parameter has a default", loc)
            else:
                annotations |= dict(self.members(name, annotation))
        for name in overrides.keys() - self.constants.keys():
            raise InputError(
                f"the kernel has no Tune parameter {name}", self.loc(self.function), suggestion(name, self.constants)
            )
        self.scalars = {name: self.stored(node) for name, node in annotations.items() if isinstance(node, ast.Name)}
        return annotations

    def stored(self, node: ast.expr) -> DType:
        if (dtype := self.dtype(node)) is INDEX:
            raise InputError("index is no type for an argument or a buffer", self.loc(node), "use i32 or i64")
        return dtype

    def members(self, root: str, annotation: ast.expr) -> Iterator[tuple[str, ast.expr]]:
        """A parameter, or each field of a struct."""
        if not isinstance(annotation, ast.Dict):
            yield root, annotation
            return
        for key, kind in self.entries(annotation):
            positions = [""]
            if isinstance(key, ast.Subscript) and isinstance(key.slice, ast.Slice) and key.slice.upper:
                if (count := self.integer(key.slice.upper)) > _MAX_ARRAY_FIELDS:
                    raise InputError(f"an array field has at most {_MAX_ARRAY_FIELDS} elements", self.loc(key))
                key, positions = key.value, [f"[{k}]" for k in range(count)]
            path = self.key(key)
            stem = root + path[1:] if path.split("[")[0] == "_" else f"{root}.{path}"
            yield from ((stem + position, kind) for position in positions)

    def entries(self, node: ast.expr | None) -> list[tuple[ast.expr, ast.expr]]:
        if node is None:
            return []
        if not isinstance(node, ast.Dict) or None in node.keys:
            raise InputError("a table is needed here", self.loc(node), "write {name: value}")
        return [(key, value) for key, value in zip(node.keys, node.values, strict=True) if key]

    def key(self, node: ast.expr, known: Mapping[str, object] | None = None) -> str:
        name = node.value if isinstance(node, ast.Constant) else unescaped(dotted_name(node) or "")
        if not name or not isinstance(name, str):
            raise InputError("a name is needed here", self.loc(node))
        if known is not None and name not in known:
            raise InputError(f"the kernel has no such argument as {name}", self.loc(node), suggestion(name, known))
        return name

    def argument(self, name: str) -> Value | None:
        if name in self.scalars:
            return self.bound.get(name, build.symbol(name, self.scalars[name]))
        return self.constants.get(name, build.symbol(name) if name in self.sizes else None)

    def name(self, name: str) -> Value:
        if (value := self.argument(name)) is not None:
            return value
        if not name.isidentifier() or name in getattr(self, "annotations", {name}):
            raise InputError(f"{name} is no scalar argument or size")
        self.sizes.add(name)
        return build.symbol(name)

    def launch_name(self, name: str) -> Expr:
        return typed(self.name(name))

    def subscript(self, node: ast.Subscript) -> Value:
        return self.name(unescaped(dotted_name(node) or ast.unparse(node)))

    def call(self, function: str, node: ast.Call) -> Value:
        value = super().call(function, node)
        if function in ("block", "blocks", "undefined") or (isinstance(value, Expr) and value.shape):
            raise InputError(f"{function} has no meaning in a launch fact")
        return value

    def sizes_of(self, node: ast.expr) -> tuple[Expr, ...]:
        return tuple(map(self.index, self.items(node)))

    def clauses(self, node: ast.expr | None) -> tuple[Expr, ...]:
        clauses = [self.expr(item) for item in self.items(node)] if node else []
        if node and (any(clause.dtype is not BOOL for clause in clauses) or build.FALSE in clauses):
            raise InputError("each clause must be a comparison that can be true", self.loc(node))
        return tuple(build.conjuncts(build.all_of(clauses)))

    def buffer(self, name: str, node: ast.expr, space: Space = Space.GLOBAL) -> Buffer:
        match node:
            case ast.Subscript(ast.Name("Out" | "Scratch" as wrapper), inner):
                self.outputs.add(name)
                return self.buffer(name, inner, Space.SCRATCH if wrapper == "Scratch" else space)
            case ast.Subscript(kind, extents):
                unknown = isinstance(extents, ast.Constant) and extents.value is Ellipsis
                shape = None if unknown else self.sizes_of(extents)
                if shape == () or any(build.constant_of(build.lt(extent, 1)) for extent in shape or ()):
                    raise InputError(f"{name} needs extents of at least 1", self.loc(node))
                return Buffer(name, self.stored(kind), shape, space, loc=self.loc(node))
        raise InputError(f"cannot read the type of {name}", self.loc(node), "write it like f32[rows, n]")

    def kernel(self, name: str) -> Kernel:
        """The kernel, with no body yet."""
        loc = self.loc(self.function)
        facts = self.keywords(_decorator(self.function, loc), *_FACTS)
        for key, node in self.entries(facts.get("bind")):
            scalar = self.key(key, self.scalars)
            dtype = build.symbol(scalar, self.scalars[scalar]).dtype
            self.bound[scalar] = build.cast(self.expr(node, dtype), dtype)
        buffers = {key: self.buffer(key, node) for key, node in self.annotations.items() if key not in self.scalars}
        self.describe_buffers(buffers, facts)
        params = [buffers.get(key) or Scalar(key, self.scalars[key], self.bound.get(key)) for key in self.annotations]
        empty = ast.List([])
        pairs = [
            [self.key(item, buffers) for item in self.items(group)] for group in self.items(facts.get("aliases", empty))
        ]
        model = self.text(facts["model"]) if "model" in facts else Model.SEQUENTIAL.value
        grid, threads = self.sizes_of(facts.get("grid", empty)), self.integers(facts.get("threads", empty))
        if model not in [item.value for item in Model] or (model == Model.THREADS.value and not threads):
            raise InputError('model is "sequential", "program", "pipes", or "threads" with a thread count', loc)
        if len(grid) > 3 or len(threads) > 3 or min(threads, default=1) < 1:
            raise InputError("the grid and the threads have at most three axes, each at least 1", loc)
        return Kernel(
            name,
            tuple(params),
            (),
            grid or None,
            Model(model),
            threads,
            requires=self.clauses(facts.get("requires")),
            assumes=self.clauses(facts.get("assumes")),
            caps=self.clauses(facts.get("caps")),
            inferred=tuple(map(self.text, self.items(facts.get("inferred", empty)))),
            aliases=tuple((a, b) for group in pairs for k, a in enumerate(group) for b in group[k + 1 :]),
            stages=self.integer(facts["stages"]) if "stages" in facts else 0,
            explicit_sync="explicit_sync" in facts and bool(self.integer_or_flag(facts["explicit_sync"])),
            example=tuple((self.key(key), self.number(node)) for key, node in self.entries(facts.get("example"))),
            origin=self.text(facts["origin"]) if "origin" in facts else "",
            loc=loc,
        )

    def number(self, node: ast.expr) -> Number:
        if isinstance(value := self.value(node), Expr):
            raise InputError("a number is needed here", self.loc(node))
        return value

    def describe_buffers(self, buffers: dict[str, Buffer], facts: Keywords) -> None:
        def change(key: ast.expr, **changes: Any) -> Buffer:
            name = self.key(key, buffers)
            buffers[name] = replace(buffers[name], **changes)
            return buffers[name]

        for key, node in self.entries(facts.get("strides")):
            buffer = change(key, strides=self.sizes_of(node))
            if len(self.items(node)) != len(buffer.shape or ()):
                raise InputError(f"{buffer.name} needs one stride for each axis", self.loc(node))
        for key, node in self.entries(facts.get("contents")):
            change(key, contents=self.sizes_of(node))
        for key, node in self.entries(facts.get("values")):
            if len(items := self.items(node)) < 2:
                raise InputError("values are [low, high], then any skip values", self.loc(node))
            change(key, values=Values(self.index(items[0]), self.index(items[1]), tuple(map(self.integer, items[2:]))))
        for key, node in self.entries(facts.get("same")):
            change(key, same_as=self.key(node, buffers))
        for flag in ("unique", "sorted", "absent"):
            for key in self.items(facts[flag]) if flag in facts else ():
                change(key, **{flag: True})
