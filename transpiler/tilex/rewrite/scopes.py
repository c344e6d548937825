"""The nested blocks of a tile program as it is being written, and how far out of them work can move."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilex.ir import walk
from tilex.ir.ops import Expr, Stmt, Var
from tilex.rewrite.nest import Axis, Read


@dataclass
class Scope:
    #: Whether work that does not change from trip to trip may move out of it.
    is_loop: bool
    steps: list[Stmt] = field(default_factory=list)
    known: dict[object, Expr] = field(default_factory=dict)


class Scopes:
    def __init__(self) -> None:
        self.scopes: list[Scope] = []
        self.depths: dict[Expr, int] = {}
        #: The scope of the statement in hand, which a read of memory that changes may not leave.
        self.statement_depth = 0

    @contextmanager
    def scope(self, variables: Sequence[Var] = (), *, is_loop: bool) -> Iterator[Scope]:
        self.depths |= dict.fromkeys(variables, len(self.scopes))
        self.scopes.append(Scope(is_loop))
        yield self.scopes[-1]
        self.scopes.pop()

    def emit(self, stmt: Stmt) -> None:
        self.scopes[-1].steps.append(stmt)
        self.depths |= dict.fromkeys(walk.results(stmt), len(self.scopes) - 1)

    def remember(self, key: object, value: Expr) -> Expr:
        self.scopes[-1].known[key] = value
        return value

    def recall(self, key: object) -> Expr | None:
        return next((scope.known[key] for scope in reversed(self.scopes) if key in scope.known), None)

    def home(self, roots: Sequence[Expr]) -> int | None:
        """The outermost scope in which these can be computed; None if they use a variable that is yet to come."""
        nodes = list(walk.postorder(roots))
        variables = [node for node in nodes if isinstance(node, Var) and not isinstance(node, Axis)]
        needed = max((self.depths.get(variable, math.inf) for variable in variables), default=0)
        if any(isinstance(node, Read) and node.epoch is not None for node in nodes):
            needed = max(needed, self.statement_depth)
        depth = len(self.scopes) - 1
        while depth > needed and self.scopes[depth].is_loop:
            depth -= 1
        return depth if needed <= depth else None

    @contextmanager
    def hoisted(self, roots: Sequence[Expr]) -> Iterator[None]:
        scopes, depth = self.scopes, self.home(roots)
        self.scopes = scopes if depth is None else scopes[: depth + 1]
        yield
        self.scopes = scopes
