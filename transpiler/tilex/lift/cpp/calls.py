"""Calls, which are all inlined: functions, methods, constructors, operators and lambdas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilex.lift.cpp import (
    conversions,
    expressions,
    initial,
    names,
    objects,
    overloads,
    packs,
    statements,
    templates,
    typenames,
)
from tilex.lift.cpp.context import Context, Frame
from tilex.lift.cpp.ctype import VOID, CType, Member, Reference, Struct, bare
from tilex.lift.cpp.operands import NOTHING, Operand, Overloads, Place, Value
from tilex.lift.cpp.overloads import Choice
from tilex.lift.cpp.scopes import CONSTRUCTOR, Declared, Scope, is_functions
from tilex.lift.cpp.syntax import Node

_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
_NAMES = ("identifier", "qualified_identifier", "template_function", "primitive_type")


@dataclass(frozen=True)
class Closure(CType):
    """A lambda. Its declaration's scope holds what it captured."""

    declared: Declared

    @property
    def size(self) -> int:
        return 1

    def __str__(self) -> str:
        return "a lambda"


def make_lambda(cx: Context, node: Node, scope: Scope) -> Value:
    captures, inner = node["captures"], Scope(scope.so_far())
    items = [item.split(" ") for item in " ".join(captures.words[1:-1]).split(" , ") if item]
    if "mutable" in node.words[: node["body"].first_word - node.first_word] or any(len(item) > 2 for item in items):
        raise cx.unsupported("a mutable lambda, or a capture with an initial value", "capture a variable by reference")
    copied = [item[0] for item in items if len(item) == 1]
    if "=" in copied:
        copied += [word for word in node["body"].words if ["&", word] not in items]
    for name in dict.fromkeys(copied):
        if (
            name != "this"
            and isinstance(found := scope.lookup(name), Place)
            and not found.qualifiers & cx.dialect.spaces
        ):
            inner.names[name] = objects.new_object(cx, objects.contents(cx, found), name, found.qualifiers)
    return Value(Closure(Declared("function", "a lambda", node, inner, node.get("declarator"))))


def call(cx: Context, node: Node, scope: Scope) -> Operand:
    function = node["function"]
    if function.kind == "template_function" and function["name"].text in _CASTS:
        target = typenames.described(cx, function["arguments"].children[0], scope)
        operands = _arguments(cx, node, scope)
        if len(operands) != 1:
            raise cx.error("a cast takes one value")
        return conversions.cast(cx, operands[0], target)
    if special := cx.dialect.special_call(cx, node, scope):
        return special
    if function.kind == "field_expression":
        return _call_member(cx, node, function, scope)
    arguments = _arguments(cx, node, scope)
    callee: names.Meaning | Operand
    if function.kind == "identifier" and scope.lookup(function.text) is None and _associated(function.text, arguments):
        callee = Value(Overloads(function.text, (), cx.dialect.has_function(function.text)))
    elif function.kind in _NAMES or function.kind == "decltype":
        callee = names.resolve(cx, function, scope)
    else:
        callee = expressions.evaluate(cx, function, scope)
    cx.at(node)
    if isinstance(callee, CType):
        if len(arguments) == 1:
            return conversions.cast(cx, arguments[0], callee)
        return initial.constructed(cx, bare(callee), arguments)
    if isinstance(callee, Scope):
        raise cx.error(f"{function.text} is a namespace")
    if isinstance(callee.type, Overloads) and function.kind in _NAMES:
        callee = Value(_visible(callee.type, function, arguments))
    return apply(cx, callee, arguments, scope)


def _arguments(cx: Context, node: Node, scope: Scope) -> list[Operand]:
    arguments = expressions.evaluate_all(cx, node["arguments"].children, scope)
    cx.at(node)
    return arguments


def _associated(name: str, arguments: Sequence[Operand]) -> list[Declared]:
    """The free functions that the arguments' own namespaces declare, and their friends."""
    found: list[Declared] = []
    for struct in (argument.type for argument in arguments if isinstance(argument.type, Struct)):
        scope: Scope | None = struct.scope
        found += struct.scope.friends.get(name, [])
        while scope and not scope.is_namespace:
            scope = scope.parent
        entry = scope.names.get(name) if scope else None
        found += entry if isinstance(entry, list) and is_functions(entry) else []
    return found


def _visible(functions: Overloads, use: Node, arguments: Sequence[Operand]) -> Overloads:
    """Leave out free functions that are declared after their use, and add those that the arguments bring."""
    if functions.name != (use.get("name") or use).text or not all(f.scope.is_namespace for f in functions.declared):
        return functions
    earlier = [f for f in functions.declared if f.node.tree is not use.tree or f.node.first_word <= use.first_word]
    brought = _associated(functions.name, arguments) if use.kind != "qualified_identifier" else []
    declared = tuple(dict.fromkeys(earlier + brought))
    return replace(functions, declared=declared) if declared or functions.in_library else functions


def _call_member(cx: Context, node: Node, function: Node, scope: Scope) -> Operand:
    owner = expressions.owner_of(cx, function, scope)
    name = function["field"]
    if isinstance(owner.type, Struct) and name.text.startswith("operator "):
        written = name.text.removeprefix("operator ")
        target = names.meaning(cx, name, scope.lookup(written), None, scope, None, written)
        if not isinstance(target, CType):
            raise cx.error(f"{written} is not a type")
        return conversions.convert(cx, owner, bare(target))
    if isinstance(owner.type, Struct):
        this = objects.place_of(cx, owner)
        callee = expressions.as_operand(
            cx, names.resolve(cx, name, Scope(scope, {"this": this}), owner.type.scope), name
        )
        return apply(cx, callee, _arguments(cx, node, scope), Scope(scope, {"this": this}))
    result = cx.dialect.call(cx, f".{name.text}", (), [owner, *_arguments(cx, node, scope)])
    if result is None:
        raise cx.unsupported(f"the method {name.text} of {owner.type}")
    return result


def apply(cx: Context, callee: Operand, arguments: Sequence[Operand], scope: Scope) -> Operand:
    this = scope.lookup("this")
    functions = callee.type
    if isinstance(functions, Closure):
        functions = Overloads("the lambda", (functions.declared,))
    elif isinstance(functions, Struct):
        this, functions = objects.place_of(cx, callee), overloads.members(functions, "operator()") or functions
    if not isinstance(functions, Overloads):
        raise cx.error(f"{functions} cannot be called")
    is_method = isinstance(this, Place) and any(declared.scope.owner for declared in functions.declared)
    owner = this if is_method and isinstance(this, Place) else None
    choice = overloads.best(cx, functions, arguments, owner)
    if functions.in_library and (choice is None or choice.cost >= conversions.PROMOTION):
        result = cx.dialect.call(cx, functions.name, functions.arguments or (), arguments)
        if result is None and choice is None and any(isinstance(item.type, Struct) for item in arguments):
            values = [conversions.arithmetic(cx, item) if isinstance(item.type, Struct) else item for item in arguments]
            result = cx.dialect.call(cx, functions.name, functions.arguments or (), values)
        if result is not None:
            return result
    if choice is None:
        given = ", ".join(str(objects.decayed(argument)) for argument in arguments)
        if functions.in_library or all(item.node.tree is cx.dialect.library for item in functions.declared):
            raise cx.unsupported(f"{functions.name}({given})", "check the arguments' types, or cast them")
        raise cx.error(f"no function {functions.name} takes ({given})")
    return invoke(cx, choice, arguments, owner)


def user_operator(cx: Context, op: str, operands: Sequence[Operand], scope: Scope) -> Operand | None:
    """The result of an overloaded operator, if one applies."""
    name, first = f"operator{op}", operands[0]
    methods = overloads.members(first.type, name) if isinstance(first.type, Struct) else None
    method = overloads.best(cx, methods, operands[1:], first) if methods else None
    while scope.parent and not scope.is_namespace:
        scope = scope.parent
    entry = scope.lookup(name)
    declared = dict.fromkeys([*(entry if isinstance(entry, list) else []), *_associated(name, operands)])
    free = overloads.best(cx, Overloads(name, tuple(declared)), operands) if declared else None
    if method and (free is None or method.cost <= free.cost):
        return invoke(cx, method, operands[1:], objects.place_of(cx, first))
    return invoke(cx, free, operands, None) if free else None


def invoke(cx: Context, choice: Choice, arguments: Sequence[Operand], this: Place | None) -> Operand:
    declared = choice.definition
    body = declared.node.get("body")
    result = None if choice.result is None or templates.is_open(choice.result) else bare(choice.result)
    if cx.b.unevaluated and result is not None:
        return _returned(objects.blank(result))
    if body is None:
        raise cx.error(f"{declared.name} is declared but never defined", "include its definition")
    declared.node.require_valid()
    scope = Scope(choice.scope)
    if this is not None and declared.scope.owner and isinstance(this.type, Struct):
        scope.names["this"] = this.part(this.type.position_of(declared.scope.owner) or 0, declared.scope.owner)
    pack = []
    for position, parameter in enumerate(choice.parameters):
        default = choice.defaults[position]
        given = arguments[position] if position < len(arguments) or not default else None
        argument = initial.as_initializer(given or expressions.evaluate(cx, default or body, choice.scope))
        scope.names[parameter.name] = variable = initial.variable(cx, parameter.name, parameter.type, argument)
        pack += [variable] if packs.is_variadic(parameter.node) else []
    for node in filter(packs.is_variadic, overloads.parameter_nodes(cx, declared)):
        scope.names[node.words[-1]] = packs.Pack(tuple(pack))
    return run_body(cx, declared, scope, choice.result)


def run_body(cx: Context, declared: Declared, scope: Scope, result: CType | None) -> Operand:
    """Run a function whose parameters are bound in `scope`."""
    b = cx.b
    cx.count_call()
    saved = cx.frame, cx.caller, b.loc
    frame = cx.frame = Frame(result, b.tick())
    if b.kernel_exit and declared.node.tree is not cx.dialect.library:
        cx.caller = b.loc
    try:
        with cx.nested(), b.region("return"):
            if declared.name == CONSTRUCTOR:
                _initialize_members(cx, declared.node, scope)
            statements.execute(cx, declared.node["body"], scope)
    finally:
        cx.frame, cx.caller = saved[:2]
    b.loc = saved[2]
    if frame.result is None or templates.is_open(frame.result) or frame.result is VOID:
        return NOTHING
    ctype = bare(frame.result)
    return _returned(Value(ctype, tuple(cell.value for cell in frame.cells)) if frame.cells else objects.blank(ctype))


def _returned(value: Value) -> Operand:
    return objects.referent(value) if isinstance(value.type, Reference) else value


def _initialize_members(cx: Context, node: Node, scope: Scope) -> None:
    this = names.this(cx, scope)
    assert isinstance(this.type, Struct)
    fields = {member.path[1:]: member for member in this.type.fields}
    written: dict[Member, Node] = {}
    for item in (item for group in node.of_kind("field_initializer_list") for item in group.children):
        name, value = item.children[0], item.children[-1]
        cx.at(item)
        base = None if name.text in fields else names.resolve(cx, name, scope)
        if base is this.type:
            return initial.initialize(cx, this, initial.evaluate_initializer(cx, value, scope))
        member = fields.get(name.text) or next((member for member in this.type.bases if member.type == base), None)
        if member is None:
            raise cx.unsupported(f"an initial value for {name.text}", "assign it in the constructor's body")
        written[member] = value
    for member in written if this.type.is_union else this.type.members:
        if member in written:
            given = initial.evaluate_initializer(cx, written[member], scope)
            initial.initialize(cx, this.part(member.position, member.type), given)
        else:
            initial.default_member(cx, this, member)
