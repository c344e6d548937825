"""Calls of the user's functions, which are inlined, and the user's structs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tilex.ir.errors import InputError, UnsupportedError
from tilex.lift.mojo import library, storage
from tilex.lift.mojo.context import Context, Frame
from tilex.lift.mojo.library import Generic
from tilex.lift.mojo.names import Names
from tilex.lift.mojo.syntax import Node
from tilex.lift.mojo.values import (
    ArrayType,
    Function,
    Items,
    Lazy,
    Name,
    Place,
    PointerType,
    Record,
    Scope,
    SimdType,
    StaticType,
    StructType,
    Template,
    TensorType,
    Type,
    as_int,
    describe,
    type_from,
)

MAX_CALL_DEPTH = 48
_GIVE_IT = "give it in the call or, for a kernel, under constants in the launch file"
_BY_REFERENCE = ("mut", "inout", "ref", "out")


class MismatchError(InputError):
    """A call does not suit a function's signature."""


def _convention(formal: Node) -> str:
    return "".join(formal["convention"].words[:1]) if formal.get("convention") else ""


def match(group: Node | None, items: Items, skipped: Sequence[Node] = ()) -> dict[str, object]:
    """The items that a list of formals is given, by name. What stands before `//` can only be named."""
    nodes = [node for node in group.children if node not in skipped] if group else []
    marks = [node.text if node.kind == "marker" else "" for node in nodes]
    start = marks.index("//") + 1 if "//" in marks else 0
    stop = marks.index("*") if "*" in marks else len(nodes)
    given, rest = dict(items.named), list(items.positional)
    if extra := set(given) - {node.word("name") for node in nodes}:
        raise MismatchError(f"nothing here is named {min(extra)}")
    for node in nodes[start:stop]:
        if node.word("variadic") == "*":
            given[node.word("name")], rest = tuple(rest), []
        elif node.kind == "formal" and rest and node.word("name") not in given:
            given[node.word("name")] = rest.pop(0)
    if rest:
        raise MismatchError("too many values are given")
    return {name: value for name, value in given.items() if not (isinstance(value, Name) and value.last == "_")}


def _held_parameters(kind: object) -> dict[str, object]:
    """A type's parameters, under each name that they have had."""
    match kind:
        case SimdType(dtype, int(width)):
            return {"dtype": dtype, "size": as_int(width)}
        case PointerType(element):
            return {"type": element}
        case ArrayType(element, int(count)):
            return {"type": element, "size": as_int(count)}
        case TensorType(_, dtype, int(rank)):
            return {"dtype": dtype, "layout": kind.layout, "rank": as_int(rank), "address_space": Name((kind.space,))}
        case StructType(node, values):
            return dict(zip((formal.word("name") for formal in node.formals("parameters")), values, strict=True))
    return {}


def _inferred(
    c: Context, pattern: Node, actual: object, open_names: set[str], scope: Scope
) -> Iterator[tuple[str, object]]:
    """The open parameters that a type expression names, each with what stands in its place in `actual`."""
    if (name := pattern.text.removeprefix("Self.")) in open_names:
        yield name, actual.value if isinstance(actual, StaticType) and not isinstance(actual.value, float) else actual
    if pattern.kind != "subscript" or open_names.isdisjoint(pattern.words):
        return
    head, nodes = c.constant(pattern["value"], scope), pattern["items"].children
    named = {node.word("name"): node["value"] for node in nodes if node.kind == "keyword"}
    items = Items(tuple(node for node in nodes if node.kind != "keyword"), named)
    if isinstance(head, Generic):
        names = [word.rstrip("?").split("|")[0] for word in head.spec.split()]
        given = dict(zip(names, library.bind(items, head.spec, head.name), strict=True))
    else:
        given = match(head.node.get("parameters"), items) if isinstance(head, Template) else {}
    held = _held_parameters(actual)
    if isinstance(head, Template) and head.node.kind == "alias":
        held = dict(_inferred(c, head.node["value"], actual, set(given), head.scope))
    for name, value in held.items():
        if isinstance(inner := given.get(name), Node):
            yield from _inferred(c, inner, value, open_names, scope)


def bind_parameters(c: Context, node: Node, scope: Scope, given: dict[str, object]) -> None:
    """Enter a definition's parameters. One that has no value is an error only if it is used."""

    def computed(formal: Node) -> object:
        name = formal.word("name")
        if name not in given and not formal.get("default"):
            if name == "mut" or any("Origin" in word for word in formal.words):
                return Name((name,))
            raise MismatchError(f"the parameter {name} of {node.word('name')} has no value", formal.loc, _GIVE_IT)
        value = given[name] if name in given else c.constant(formal["default"], scope)
        if formal.get("type") and formal["type"].kind != "function_type" and not formal.get("variadic"):
            kind = c.constant(formal["type"], scope)
            return c.convert(value, kind) if isinstance(kind, Type) else value
        return value

    for formal in node.formals("parameters"):
        scope.names[formal.word("name")] = Lazy(partial(computed, formal))


@dataclass
class _Binding:
    node: Node
    scope: Scope
    arguments: dict[str, object]
    #: How many arguments need converting.
    conversions: int = 0


def _result_argument(node: Node) -> Node | None:
    return next((formal for formal in node.formals("arguments") if _convention(formal) == "out"), None)


def _values(formal: Node, given: dict[str, object]) -> tuple[object, ...]:
    value = given.get(formal.word("name"))
    return value if isinstance(value, tuple) and formal.get("variadic") else () if value is None else (value,)


def _bound(c: Context, function: Function, node: Node, arguments: Items) -> _Binding:
    node.require_valid()
    result = _result_argument(node)
    receiver = () if "staticmethod" in node.decorators else function.receiver
    given = match(node.get("arguments"), Items(receiver) + arguments, [result] if result else [])
    parameters = match(node.get("parameters"), function.parameters)
    scope = Scope(function.scope)
    open_names = {formal.word("name") for formal in node.formals("parameters")} - set(parameters)
    typed = [(f["type"], value) for f in node.formals("arguments") if f.get("type") for value in _values(f, given)]
    for pattern, value in sorted(typed, key=lambda pair: isinstance(pair[1], int | float)):
        parameters = dict(_inferred(c, pattern, storage.type_of(value), open_names, function.scope)) | parameters
    bind_parameters(c, node, scope, parameters)
    binding = _Binding(node, scope, {})
    for formal in node.formals("arguments"):
        if formal is not result:
            _bind_argument(c, binding, formal, given)
    return binding


def _bind_argument(c: Context, binding: _Binding, formal: Node, given: dict[str, object]) -> None:
    name = formal.word("name")
    if name not in given and not formal.get("default"):
        raise MismatchError(f"{binding.node.word('name')} needs {name}")
    value = given[name] if name in given else c.constant(formal["default"], binding.scope)
    actual = storage.type_of(value)
    by_reference = _convention(formal) in _BY_REFERENCE
    if not (isinstance(value, Place) and (by_reference or isinstance(actual, ArrayType | StructType))):
        value = tuple(map(c.load, value)) if isinstance(value, tuple) else c.load(value)
    if formal.get("type") and formal["type"].kind != "splat":
        kind = c.constant(formal["type"], binding.scope)
        if formal.get("variadic") and isinstance(value, tuple):
            value, kind = tuple(c.convert(item, kind) for item in value), None
        if not isinstance(value, Place) or (isinstance(kind, Type) and kind != actual):
            converted = c.convert(c.load(value), kind)
            changed = storage.type_of(converted) != actual
            if changed and by_reference:
                raise MismatchError(f"{name} refers to {describe(kind)}, not to {describe(actual)}")
            binding.conversions += changed
            value = value if isinstance(value, Place) and not changed else converted
    binding.arguments[name] = binding.scope.names[name] = value


def _costs(c: Context, function: Function, arguments: Items) -> dict[Node, tuple[int, ...]]:
    """The overloads that can take a call. The best needs the fewest conversions, then has the fewest parameters."""
    costs: dict[Node, tuple[int, ...]] = {}
    for node in function.overloads:
        node.require_valid()
        with suppress(InputError):
            binding = c.b.trial(partial(_bound, c, function, node, arguments)).result
            variadic = any(formal.get("variadic") for formal in node.formals("arguments"))
            costs[node] = binding.conversions, variadic, len(node.formals("parameters"))
    return costs


def _chosen(c: Context, function: Function, arguments: Items) -> Node:
    if len(function.overloads) == 1:
        return function.overloads[0]
    costs = _costs(c, function, arguments)
    best = [node for node, cost in costs.items() if cost == min(costs.values())]
    if len(best) != 1:
        problem = f"a call that {'several overloads' if best else 'no overload'} of {describe(function)} may take"
        raise UnsupportedError(problem, remedy="convert the arguments, or give the functions different names")
    return best[0]


def call_function(c: Context, function: Function, arguments: Items) -> object:
    if c.frame.depth >= MAX_CALL_DEPTH:
        raise UnsupportedError(f"recursion, or calls nested over {MAX_CALL_DEPTH} deep", remedy="use a loop")
    loc = c.b.loc
    binding = _bound(c, function, _chosen(c, function, arguments), arguments)
    node, scope = binding.node, binding.scope
    for formal in node.formals("arguments"):
        value = binding.arguments.get(name := formal.word("name"))
        is_copied = not isinstance(value, Place) or _convention(formal) in ("var", "owned")
        if formal is not _result_argument(node) and is_copied and not formal.get("variadic"):
            scope.names[name] = storage.declare(c.b, name, c.load(value))
    frame = Frame(node, scope, c.b.tick(), loc, c.frame.depth + 1)
    result = run_body(c, frame)
    c.b.loc = loc
    return result


def run_body(c: Context, frame: Frame) -> object:
    node = frame.function
    assert node is not None
    if named := _result_argument(node):
        kind = c.constant(named["type"], frame.scope) if named.get("type") else c.look_up("Self", frame.scope)
        frame.result = storage.declare(c.b, named.word("name"), storage.undefined(type_from(kind)))
        frame.scope.names[named.word("name")] = frame.result
    elif node.get("result"):
        if node["result"].kind == "reference":
            raise UnsupportedError("a function that returns a reference", node["result"].loc, "return a pointer")
        frame.result_type = c.constant(node["result"], frame.scope)
    with c.inside(frame.scope, frame), c.b.region("return"):
        if node.kind == "lambda":
            return c.convert(c.value(node["value"]), frame.result_type)
        c.run(node["body"])
    return c.load(frame.result)


def instantiate(c: Context, names: Names, template: Template, items: Items) -> object:
    """A parametric alias's value, or a struct type."""
    node, outer = template.node, Scope(template.scope)
    node.require_valid()
    given = match(node.get("parameters"), items)
    formals = node.formals("parameters")
    if node.kind == "struct" and any(f.word("name") not in given and not f.get("default") for f in formals):
        return template
    bind_parameters(c, node, outer, given)
    if node.kind == "alias":
        return c.constant(node["value"], outer)
    values = tuple(names.forced(outer, formal.word("name")) for formal in formals)
    members = [member.undecorated for member in node["body"].children]

    def fields() -> dict[str, Type]:
        declared = (member for member in members if member.kind == "declaration")
        return {member.word("target"): type_from(c.constant(member["type"], outer)) for member in declared}

    kind = outer.names["Self"] = StructType(node, values, Scope(None, outer.names), fields)
    for member in members:
        names.define(member, kind.scope, outer)
    return kind


def construct(c: Context, kind: StructType, arguments: Items) -> object:
    initialiser = kind.scope.names.get("__init__")
    fieldwise = not {"fieldwise_init", "value"}.isdisjoint(kind.node.decorators)
    if isinstance(initialiser, Function) and (not fieldwise or _costs(c, initialiser, arguments)):
        return call_function(c, initialiser, arguments)
    given = library.bind(arguments, " ".join(kind.fields), describe(kind))
    fields = zip(given, kind.fields.values(), strict=True)
    return Record(kind, tuple(c.convert(c.load(value), part) for value, part in fields))


def construct_inferring(c: Context, template: Template, arguments: Items) -> object:
    """Make a struct whose parameters follow from the values of its fields, or its one initialiser's arguments."""
    members = [member.undecorated for member in template.node["body"].children]
    makers = [member for member in members if member.kind == "function" and member.word("name") == "__init__"]
    fields = makers[0].formals("arguments")[1:] if makers else [m for m in members if m.kind == "declaration"]
    open_names = {formal.word("name") for formal in template.node.formals("parameters")}
    found: dict[str, object] = {}
    for formal, value in zip(fields, arguments.positional, strict=False):
        found = dict(_inferred(c, formal["type"], storage.type_of(value), open_names, template.scope)) | found
    kind = c.subscript(template, Items(named=found))
    if not isinstance(kind, StructType):
        raise UnsupportedError(f"{describe(template)} with parameters left out", remedy="give them all")
    return construct(c, kind, arguments)
