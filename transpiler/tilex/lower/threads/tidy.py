"""Makes a correct program read well: no dead code, neighbouring loops joined, repeated expressions named."""

from collections import Counter
from dataclasses import replace

from tilex.ir import build, ops, walk
from tilex.ir.ops import Expr
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, U32
from tilex.lower.threads import plan
from tilex.lower.threads.common import with_common_parts_named
from tilex.lower.threads.plan import Array, Branch, Code, CopyVector, Declare, Element, Home, Loop, Set, Statement
from tilex.lower.threads.scalars import THREAD_PLACES

#: An expression with more ops than this is split over several lines.
_LONGEST = 24
_SHORTEST_PLACE = 3


def tidy(code: Code, namer: Namer) -> Code:
    code = _joined(_without_dead_code(code))
    code = _without_dead_code(_with_places_named(_Scalarizer(code).run(code), namer))
    code = with_common_parts_named(code, namer)
    return _with_initial_values(plan.map_statements(code, lambda stmt: _with_repeats_named(stmt, namer)))


def _owner(stmt: Statement) -> Array | None:
    """The variable that a statement does no more than declare or set."""
    if isinstance(stmt, Declare):
        return stmt.array
    if isinstance(stmt, Set | CopyVector) and (array := plan.targets(stmt)[0].array).home is not Home.GLOBAL:
        return array
    return None


def _without_dead_code(code: Code) -> Code:
    sources: dict[Array | None, list[Expr]] = {}
    for stmt in plan.statements(code):
        sources.setdefault(_owner(stmt), []).extend(plan.expressions(stmt))
    live: set[Array | None] = set()
    pending: list[Array | None] = [None]
    while pending:
        if (array := pending.pop()) not in live:
            live.add(array)
            pending += [node.array for node in walk.postorder(sources.get(array, ())) if isinstance(node, Element)]

    def kept(stmt: Statement) -> Code:
        if isinstance(stmt, Branch):
            if (taken := build.constant_of(stmt.condition)) is not None:
                return stmt.body if taken else stmt.otherwise
            if not stmt.body:
                return (Branch(build.not_(stmt.condition), stmt.otherwise),) if stmt.otherwise else ()
        is_idle = (isinstance(stmt, Loop) and not stmt.body) or (isinstance(stmt, Set) and stmt.target == stmt.value)
        return () if is_idle or _owner(stmt) not in live else (stmt,)

    result = plan.map_statements(code, kept)
    return result if result == code else _without_dead_code(result)


def _joined(code: Code) -> Code:
    result: list[Statement] = []
    for stmt in code:
        position = len(result) - 1
        while position >= 0 and isinstance(last := result[position], Declare) and last.value is None:
            position -= 1
        first = result[position] if position >= 0 else None
        if isinstance(first, Loop) and isinstance(stmt, Loop) and _can_join(first, stmt):
            result.pop(position)
            stmt = replace(first, body=first.body + stmt.body)
        elif isinstance(first, Branch) and isinstance(stmt, Branch) and _can_merge(first, stmt):
            result.pop(position)
            stmt = replace(first, body=first.body + stmt.body, otherwise=first.otherwise + stmt.otherwise)
        result.append(stmt)
    return tuple(plan.map_bodies(stmt, _joined) for stmt in result)


def _can_merge(first: Branch, second: Branch) -> bool:
    """Whether they go the same way. Loads in one branch are in flight together."""
    if first.condition != second.condition:
        return False
    tested = {node.array for node in walk.postorder([first.condition]) if isinstance(node, Element)}
    written = {place.array for stmt in plan.statements([first]) for place in plan.targets(stmt)}
    sides = (first.body + second.body, first.otherwise + second.otherwise)
    declared = [Counter(stmt.array.name for stmt in side if isinstance(stmt, Declare)) for side in sides]
    is_steady = all(array.home is Home.REGISTERS and array not in written for array in tested)
    return is_steady and all(count == 1 for names in declared for count in names.values())


def _can_join(first: Loop, second: Loop) -> bool:
    """Whether each trip of `second` needs no later trip of `first`, which touches only registers."""
    if not first.unrolled or replace(first, body=()) != replace(second, body=()):
        return False
    before, after = plan.elements(first.body), plan.elements(second.body)
    if any(element.array.home is not Home.REGISTERS for element in before):
        return False
    inner = list(plan.statements(first.body + second.body))
    if any(isinstance(stmt, plan.Multiply) for stmt in inner):
        return False
    declared = [stmt.array.name for stmt in inner if isinstance(stmt, Declare)]
    written = {place.array for stmt in inner for place in plan.targets(stmt)}
    for array in written & {e.array for e in before} & {e.array for e in after}:
        axes = zip(*(e.indices for e in before + after if e.array == array), strict=False)
        if not any(all(index == first.counter for index in indices) for indices in axes):
            return False
    return len(set(declared)) == len(declared)


class _Scalarizer:
    """Turns an array into a scalar if each element is set and then used within one trip."""

    def __init__(self, code: Code) -> None:
        self.uses = self._counted(code)
        self.gone: set[Array] = set()

    @staticmethod
    def _counted(code: Code) -> Counter[Array]:
        return Counter(
            node.array
            for stmt in plan.statements(code)
            for node in walk.postorder(plan.expressions(stmt))
            if isinstance(node, Element)
        )

    def run(self, code: Code) -> Code:
        code = self._visit(code, inside=False)
        return plan.map_statements(code, lambda s: [] if isinstance(s, Declare) and s.array in self.gone else [s])

    def _visit(self, code: Code, inside: bool) -> Code:
        for position in range(len(code) if inside else 0):
            stmt, rest = code[position], code[position:]
            if isinstance(stmt, Set) and self._is_local(place := plan.targets(stmt)[0], stmt.value, rest):
                self.gone.add(place.array)
                scalar = Array(place.label, place.dtype)
                rename = walk.Rewriter(replacements={place: scalar.at()})
                later = plan.map_statements(rest[1:], lambda s, f=rename: [plan.map_expressions(s, f)])  # type: ignore[misc]
                code = (*code[:position], Declare(scalar, stmt.value, origin=stmt.origin), *later)
        return tuple(
            plan.map_bodies(stmt, self._in_nest if isinstance(stmt, Loop) and stmt.unrolled else self._outside)
            for stmt in code
        )

    def _in_nest(self, code: Code) -> Code:
        return self._visit(code, inside=True)

    def _outside(self, code: Code) -> Code:
        return self._visit(code, inside=False)

    def _is_local(self, place: Element, value: Expr, rest: Code) -> bool:
        array = place.array
        if array.home is not Home.REGISTERS or array.is_vector or not array.extents or walk.depends_on(value, {place}):
            return False
        same = all(element == place for element in plan.elements(rest) if element.array == array)
        return same and self._counted(rest)[array] == self.uses[array]


def _with_initial_values(code: Code) -> Code:
    result: list[Statement] = []
    for stmt in code:
        if isinstance(stmt, Declare) and stmt.zeroed and not stmt.array.extents:
            stmt = Declare(stmt.array, build.const(0, stmt.array.dtype))
        if (
            isinstance(stmt, Set)
            and (array := plan.targets(stmt)[0].array).home is Home.REGISTERS
            and not array.extents
        ):
            waiting = [k for k, other in enumerate(result) if other == Declare(array)]
            if waiting and all(element.array != array for element in plan.elements(result[waiting[0] :])):
                del result[waiting[0]]
                stmt = Declare(array, stmt.value, origin=stmt.origin)
        result.append(plan.map_bodies(stmt, _with_initial_values))
    return tuple(result)


def _with_places_named(code: Code, namer: Namer) -> Code:
    """Name, at the top, the long sums that say where in a tile a thread starts."""
    first = code[0] if code else None
    if not (isinstance(first, Declare) and first.value and plan.ThreadIndex(dtype=U32) in walk.leaves(first.value)):
        return code
    names: dict[Expr, Expr] = {}
    for node in plan.nodes(code):
        parts = list(walk.postorder([node])) if node.name in THREAD_PLACES else []
        is_of_thread = all(part == first.array.at() for part in parts if isinstance(part, Element))
        if is_of_thread and sum(isinstance(part, ops.Binary) for part in parts) >= _SHORTEST_PLACE:
            names[node] = Array(namer.fresh(node.name), node.dtype).at()
    rename = walk.Rewriter(replacements=names)
    declared = [Declare(name.array, value) for value, name in names.items() if isinstance(name, Element)]
    return first, *declared, *plan.map_statements(code[1:], lambda stmt: [plan.map_expressions(stmt, rename)])


def _with_repeats_named(stmt: Statement, namer: Namer) -> list[Statement]:
    """Name what a statement would spell twice. Nothing that reads memory moves, since a test may guard it."""
    if isinstance(stmt, plan.Repeat | plan.Replace):
        return [stmt]
    roots = plan.expressions(stmt)
    uses = Counter(roots)
    for node in walk.postorder(roots):
        uses.update(node.operands)
    sizes: dict[Expr, int] = {}
    pinned: set[Expr] = set()
    picks = {
        index
        for e in walk.postorder(roots)
        if isinstance(e, Element) and e.array.home is Home.REGISTERS
        for index in e.indices
    }
    done: dict[Expr, Expr] = {}
    names: list[Statement] = []
    for node in walk.postorder(roots):
        is_op = isinstance(node, ops.ELEMENTWISE)
        reads_memory = isinstance(node, Element) and node.array.home is not Home.REGISTERS
        if reads_memory or any(operand in pinned for operand in node.operands):
            pinned.add(node)
        sizes[node] = sum(sizes[operand] for operand in node.operands) + (is_op and not isinstance(node, ops.Cast))
        done[node] = build.rebuild(node, [done[operand] for operand in node.operands])
        repeats = uses[node] > 1 and sizes[node] > (3 if node in picks else 1)
        if is_op and node not in pinned and (repeats or (sizes[node] > _LONGEST and node not in roots)):
            hint = node.name or ("holds" if node.dtype is BOOL else "t" if node.dtype.is_float else "idx")
            scalar = Array(namer.fresh(hint), node.dtype)
            names.append(Declare(scalar, done[node], origin=stmt.origin))
            done[node], sizes[node] = scalar.at(), 0
    return [*names, plan.map_expressions(stmt, done.__getitem__)]
