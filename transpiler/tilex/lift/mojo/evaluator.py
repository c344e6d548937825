"""Walks a kernel's syntax tree, recording what it does in the lock-step builder."""

from collections.abc import Callable
from functools import partial

from tilex.ir.errors import TilexError, UnsupportedError
from tilex.lift.mojo import expressions, objects, statements, std
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.names import Files, Names
from tilex.lift.mojo.syntax import Node
from tilex.lift.mojo.values import Items, Scope, placed
from tilex.lift.threads.builder import Builder

__all__ = ["Evaluator", "std"]

_EXPRESSIONS = expressions.RULES | {"walrus": statements.walrus}
_CONSTRUCTS = {
    "try": "a try statement",
    "slice": "a slice",
    "comprehension": "a comprehension",
}


class Evaluator(Context):
    def __init__(self, b: Builder, files: Files, *, dated: bool) -> None:
        super().__init__(b, dated=dated)
        self.names, self.defines = Names(self, files), dict(files.source.defines)

    def _apply(self, rule: Callable[[Context, Node], object] | None, node: Node) -> object:
        """Apply a node's rule, giving its line to an error that has none."""
        try:
            if rule is None:
                raise UnsupportedError(f"{_CONSTRUCTS.get(node.kind, node.kind)} in a kernel")
            return rule(self, node)
        except TilexError as error:
            if error.loc is not None:
                raise
            self.mark(node)
            raise placed(error, self.b.loc) from None

    def evaluate(self, node: Node) -> object:
        return self._apply(_EXPRESSIONS.get(node.kind), node)

    def run(self, block: Node) -> None:
        with self.inside(Scope(self.scope)):
            self.b.sequence([partial(self._execute, node) for node in block.children])

    def _execute(self, node: Node) -> None:
        while node.kind in ("decorated", "comptime"):
            node = node["body"]
        self.mark(node)
        if node.kind == "function":
            self.names.define(node, self.scope, statements.closure_scope(self, node))
        elif node.kind in ("alias", "import", "import_from"):
            self.names.define(node, self.scope, Scope(self.scope.parent, self.scope.names))
        else:
            self._apply(statements.RULES.get(node.kind), node)

    def look_up(self, name: str, scope: Scope) -> object:
        return self.names.look_up(name, scope)

    def call(self, callee: object, arguments: Items) -> object:
        return objects.call(self, callee, arguments)

    def subscript(self, value: object, items: Items) -> object:
        return objects.subscript(self, self.names, value, items)

    def attribute(self, value: object, name: str) -> object:
        return objects.attribute(self, self.names, value, name)

    def convert(self, value: object, kind: object) -> object:
        return objects.convert(self, value, kind)
