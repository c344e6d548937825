"""Metal as a dialect of C++."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from tilex.ir import build
from tilex.ir.kernel import Space
from tilex.ir.ops import Expr
from tilex.ir.types import U8
from tilex.lift.cpp import names
from tilex.lift.cpp.context import Context, Dialect
from tilex.lift.cpp.ctype import BOOL, Array, CType, Qualifiers, Scalar, Struct
from tilex.lift.cpp.operands import Operand, Place, TemplateArgument, Value, number
from tilex.lift.cpp.preprocess import Token, plain_tokens
from tilex.lift.cpp.scopes import Declared, Scope, declare
from tilex.lift.cpp.syntax import Node, Tree
from tilex.lift.msl import collectives, functions, matrices, typeset, vectors
from tilex.lift.msl.typeset import Fragment
from tilex.lift.threads.pointers import Pointer
from tilex.lift.threads.values import within

_KEYWORDS = dict.fromkeys(("device", "constant", "threadgroup", "thread"), "volatile")
_KEYWORDS |= dict.fromkeys(("kernel", "vertex", "fragment"), "inline") | {"coherent": ""}
_FUNCTIONS = functions.FUNCTIONS | collectives.FUNCTIONS | matrices.FUNCTIONS
#: Some code calls the compiler's own functions, which take the maths mode as one more argument.
_INTRINSIC = "__metal_"
TEXTURE = re.compile(r"(texture|depth)(1d|2d|3d|cube|_buffer)\w*|sampler")
_TENSOR = re.compile(r"mpp|(cooperative_)?tensor|tensor_(inline|handle)|d?extents")
_REFUSED = (
    (_TENSOR, "a Metal 4 tensor operation", "use simdgroup_matrix"),
    (TEXTURE, "a texture or sampler", "pass the image in a buffer"),
)


def _is_built_in_type(name: str) -> bool:
    return name in typeset.TYPES or name in typeset.TEMPLATES


@cache
def _library() -> Tree:
    text = Path(__file__).with_name("library.metal").read_text(encoding="utf-8")
    return Tree(plain_tokens(text, "<metal_stdlib>"), _KEYWORDS, _is_built_in_type)


def parse(tokens: Sequence[Token], scope: Scope) -> Tree:
    """A file that `file_scope` has made a scope for."""
    declared = list(scope.parent.everything()) if scope.parent else []
    types = {item.name for item in declared if item.kind in ("struct", "alias", "enum")}
    templates = frozenset(item.name for item in declared if item.template and item.kind != "function")
    return Tree(tokens, _KEYWORDS, lambda name: _is_built_in_type(name) or name in types, templates)


def file_scope() -> Scope:
    """An empty file's scope. It sees the library with or without `metal::`, and may add to that namespace."""
    library = Scope(is_namespace=True)
    declare(library, _library().root)
    library.names |= dict.fromkeys(("fast", "precise"), library)
    scope = Scope(library, is_namespace=True)
    metal = Scope(scope, used=[library], is_namespace=True, has_builtins=True)
    for name in ("fast", "precise"):
        metal.names[name] = Scope(metal, used=[library], is_namespace=True, has_builtins=True)
    scope.names |= {"metal": metal, "simd": Scope(scope, used=[metal], is_namespace=True, has_builtins=True)}
    return scope


class Metal(Dialect):
    """`host` answers for the variables that the host sets, and for the buffers that it binds."""

    spaces = frozenset({"device", "constant", "threadgroup"})

    def __init__(
        self,
        supplied: Callable[[Context, Declared, CType], Value | None],
        is_defined: Callable[[str], bool],
        overlaps: Callable[[str, str], bool],
    ) -> None:
        self.library = _library()
        self._supplied, self._is_defined, self._overlaps = supplied, is_defined, overlaps

    def type_named(self, name: str) -> CType | None:
        return typeset.TYPES.get(name)

    def has_template(self, name: str) -> bool:
        return name in typeset.TEMPLATES

    def instantiate(self, cx: Context, name: str, arguments: Sequence[TemplateArgument]) -> CType:
        return typeset.instantiate(cx, name, arguments)

    def has_function(self, name: str) -> bool:
        return name.removeprefix(_INTRINSIC) in _FUNCTIONS

    def call(
        self, cx: Context, name: str, explicit: Sequence[TemplateArgument], arguments: Sequence[Operand]
    ) -> Operand | None:
        function = _FUNCTIONS.get(name.removeprefix(_INTRINSIC))
        result = function(cx, explicit, arguments) if function else None
        if function and result is None and name.startswith(_INTRINSIC):
            return function(cx, explicit, arguments[:-1])
        return result

    def refusal(self, name: str) -> tuple[str, str] | None:
        return next(((f"{what} ({name})", remedy) for known, what, remedy in _REFUSED if known.fullmatch(name)), None)

    def special_call(self, cx: Context, node: Node, scope: Scope) -> Operand | None:
        if node["function"].text == "__is_empty":
            found = names.resolve(cx, node["arguments"].children[0], scope)
            return number(isinstance(found, Struct) and not found.slots, BOOL)
        if node["function"].words[-1] != "is_function_constant_defined":
            return None
        return number(self._is_defined(node["arguments"].words[-2]), BOOL)

    def conversion_cost(self, source: CType, target: CType) -> int | None:
        return vectors.conversion_cost(source, target)

    def construct(self, cx: Context, ctype: CType, arguments: Sequence[Value]) -> Value | None:
        if isinstance(ctype, Fragment) and len(arguments) == 1 and isinstance(arguments[0].type, Scalar):
            return matrices.diagonal(cx, ctype, arguments[0])
        return vectors.construct(ctype, arguments)

    def operate(self, cx: Context, op: str, operands: Sequence[Value]) -> Value | None:
        if op == "*" and isinstance(ctype := operands[0].type, Fragment) and operands[-1].type == ctype:
            return matrices.product(cx, ctype, operands)
        return vectors.operate(cx, op, operands)

    def member(self, cx: Context, owner: Value | Place, name: str) -> Operand | None:
        return vectors.member(owner, name)

    def subscript(self, cx: Context, owner: Value | Place, index: Expr) -> Operand | None:
        return vectors.subscript(cx, owner, index)

    def shift_count(self, count: Expr) -> Expr:
        most = count.dtype.bits - 1
        return count if within(count, 0, most) else build.and_(count, most)

    def supplied(self, cx: Context, declared: Declared, ctype: CType) -> Value | None:
        return self._supplied(cx, declared, ctype)

    def allocate(self, cx: Context, name: str, ctype: CType, qualifiers: Qualifiers, node: Node) -> Place | None:
        if "threadgroup" not in qualifiers:
            return None
        return Place(ctype, cx.once((node, ctype), lambda: _threadgroup_memory(cx, name, ctype)), qualifiers)

    def may_overlap(self, first: str, second: str) -> bool:
        return self._overlaps(first, second)


def _threadgroup_memory(cx: Context, name: str, ctype: CType) -> Pointer:
    extents = []
    while isinstance(ctype, Array):
        extents.append(ctype.length)
        ctype = ctype.element
    if 0 in extents:
        raise cx.error(f"{name} has no elements")
    dtype = min((slot.dtype or U8 for slot in ctype.slots), key=lambda dtype: dtype.size, default=U8)
    extents += [ctype.size // dtype.size] if ctype.size > dtype.size or not extents else []
    memory = cx.local_buffer(name, dtype, tuple(build.const(extent) for extent in extents), Space.SCRATCH)
    return Pointer((memory,))
