"""Names the index arithmetic that several statements share, as far out as its variables allow."""

from collections import Counter
from functools import partial

from tilex.ir import ops, walk
from tilex.ir.ops import Expr
from tilex.ir.schedule import Namer
from tilex.lower.threads import plan
from tilex.lower.threads.plan import Array, Code, Declare, Element, Home, Loop, Statement

#: Fewer operators than this are clearer spelled out.
_SHORTEST = 3


def with_common_parts_named(code: Code, namer: Namer) -> Code:
    return _Namer(code, namer).scope(code, set())


class _Namer:
    def __init__(self, code: Code, namer: Namer) -> None:
        self.namer = namer
        every = list(plan.statements(code))
        changing = {place.array.name for stmt in every for place in plan.targets(stmt)}
        # A name that is declared twice may hide one value behind another.
        declared = Counter(stmt.array.name for stmt in every if isinstance(stmt, Declare))
        changing |= {name for name, count in declared.items() if count > 1}
        self.local: set[Expr] = {stmt.array.at() for stmt in every if isinstance(stmt, Declare)}
        self.local |= {stmt.counter for stmt in every if isinstance(stmt, Loop)}
        #: The local variables and the size of each expression that is made of integer constants alone.
        self.parts: dict[Expr, tuple[frozenset[Expr], int]] = {}
        for node in plan.nodes(code):
            if node.dtype.is_float or not all(operand in self.parts for operand in node.operands):
                continue
            if isinstance(node, (ops.Const, *ops.ELEMENTWISE)):
                inner = [self.parts[operand] for operand in node.operands]
                size = sum(part[1] for part in inner) + isinstance(node, ops.Binary)
                self.parts[node] = frozenset().union(*(part[0] for part in inner)), size
            elif isinstance(node, Element) and node.array.home is Home.REGISTERS and not node.array.extents:
                self.parts |= {} if node.label in changing else {node: (frozenset({node} & self.local), 0)}
        self.names: dict[Expr, Expr] = {}

    def _uses(self, code: Code, visible: set[Expr]) -> Counter[Expr]:
        """How many statements hold each longest expression that needs no more than `visible`."""
        found: Counter[Expr] = Counter()
        for stmt in plan.statements(code):
            pending, seen = plan.expressions(stmt), set()
            while pending:
                if (node := pending.pop()) not in seen and node not in self.names:
                    seen.add(node)
                    variables, size = self.parts.get(node, (None, 0))
                    if variables is not None and variables <= visible and node.dtype.is_int:
                        found[node] += size >= _SHORTEST and not isinstance(node, ops.Cast)
                        pending += node.operands if isinstance(node, ops.Cast) else ()
                    else:
                        pending += node.operands
        return found

    def scope(self, code: Code, visible: set[Expr]) -> Code:
        outer, visible = dict(self.names), set(visible)
        result: list[Statement] = []
        uses = self._uses(code, visible)
        for position, stmt in enumerate(code):
            mine = self._uses((stmt,), visible)
            for node in (node for node in mine if mine[node] and (uses[node] > 1)):
                scalar = Array(self.namer.fresh(node.name or "offset"), node.dtype)
                result.append(Declare(scalar, walk.substitute(node, self.names)))
                self.names[node] = scalar.at()
            inside = visible | ({stmt.counter} if isinstance(stmt, Loop) else set())
            stmt = plan.map_bodies(stmt, partial(self.scope, visible=inside))
            result.append(plan.map_expressions(stmt, walk.Rewriter(replacements=self.names)))
            if isinstance(stmt, Declare) and stmt.array.at() in self.parts:
                visible.add(stmt.array.at())
                uses = self._uses(code[position + 1 :], visible)
        self.names = outer
        return tuple(result)
