"""Overload resolution: which function a call means, with which template arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tilex.ir.errors import InputError
from tilex.lift.cpp import conversions, names, objects, packs, templates, typenames
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import VOID, Array, CType, PointerTo, Reference, Struct, bare, qualified, split
from tilex.lift.cpp.operands import Braces, Operand, Overloads, Place, TemplateArgument, Value
from tilex.lift.cpp.scopes import (
    CONSTRUCTOR,
    CONVERSION,
    Declared,
    Scope,
    declarator_chain,
    declared_name,
    function_declarator,
    is_functions,
)
from tilex.lift.cpp.syntax import Node


@dataclass(frozen=True)
class Parameter:
    name: str
    type: CType
    node: Node


@dataclass(frozen=True)
class Choice:
    """A function with its template arguments bound. `result` is None where the body decides it."""

    definition: Declared
    scope: Scope
    arguments: tuple[TemplateArgument, ...]
    parameters: tuple[Parameter, ...]
    result: CType | None
    defaults: tuple[Node | None, ...]
    cost: int = 0

    @property
    def signature(self) -> list[CType]:
        return [bare(parameter.type) for parameter in self.parameters]

    def is_exact_for(self, struct: Struct) -> bool:
        """Whether this is a copy constructor."""
        return not self.definition.template and isinstance(first := self.signature[0], Reference) and first.to is struct


def members(struct: Struct, name: str) -> Overloads | None:
    entry = struct.scope.names.get(name) if name == CONSTRUCTOR else struct.scope.own(name)
    return Overloads(name, tuple(entry)) if isinstance(entry, list) and is_functions(entry) else None


def parameter_nodes(cx: Context, declared: Declared) -> list[Node]:
    function = function_declarator(declared.declarator)
    nodes = function["parameters"].children if function else []
    if any(map(packs.is_variadic, nodes[:-1])):
        cx.at(nodes[0])
        raise cx.unsupported("a parameter pack that is not the last parameter", "move it to the end")
    return [] if len(nodes) == 1 and nodes[0].text == "void" else nodes


def _parameter_type(cx: Context, node: Node, scope: Scope) -> CType:
    ctype = typenames.declared_type(cx, node, node.get("declarator"), scope)
    inner, qualifiers = split(ctype)
    return PointerTo(inner.element, qualifiers) if isinstance(inner, Array) else ctype


def _result_type(cx: Context, declared: Declared, scope: Scope) -> CType | None:
    chain, function = declarator_chain(declared.declarator), function_declarator(declared.declarator)
    node, trailing = declared.node, function.of_kind("trailing_return_type") if function else []
    if trailing:
        written = trailing[0].children[0]
        return None if "decltype" in written.words else typenames.described(cx, written, scope)
    if chain and chain[-1].kind == "operator_cast":
        node, chain = chain[-1], declarator_chain(chain[-1]["declarator"])
    if node.get("type") is None:
        return None if node.kind == "lambda_expression" else VOID
    base = qualified(typenames.specified(cx, node["type"], scope), typenames.qualifiers_in(cx, node))
    return typenames.derived(cx, base, chain[: chain.index(function)] if function in chain else [], scope)


def instantiate(
    cx: Context, declared: Declared, explicit: Sequence[TemplateArgument], deduced: templates.Bindings
) -> Choice:
    def build() -> Choice:
        scope, arguments = templates.bind(cx, declared, explicit, deduced)
        parameters = []
        for node in parameter_nodes(cx, declared):
            node.require_valid()
            cx.at(node)
            name = declared_name(node.get("declarator"))
            for inner in packs.expansions(cx, node["type"], scope) if packs.is_variadic(node) else [scope]:
                parameters.append(Parameter(name.text if name else "", _parameter_type(cx, node, inner), node))
        defaults = tuple(parameter.node.get("default_value") for parameter in parameters)
        return Choice(declared, scope, arguments, tuple(parameters), _result_type(cx, declared, scope), defaults)

    return cx.once((declared, tuple(explicit), tuple(deduced.items())), build)


def _patterns(cx: Context, declared: Declared, explicit: Sequence[TemplateArgument]) -> list[CType | None]:
    """The parameters' types over placeholders; None where nothing can be deduced from one."""

    def build() -> list[CType | None]:
        scope = templates.open_scope(cx, declared, explicit)
        patterns: list[CType | None] = []
        for node in parameter_nodes(cx, declared):
            try:
                patterns.append(_parameter_type(cx, node, scope))
            except names.DependentError:
                patterns.append(None)
        return patterns

    return cx.once(("patterns", declared, tuple(explicit)), build)


def deduced_from_types(
    cx: Context, declared: Declared, explicit: Sequence[TemplateArgument], types: Sequence[CType]
) -> Choice | None:
    """The instance of a template that has exactly these parameter types."""
    found: templates.Bindings = {}
    try:
        for pattern, ctype in zip(_patterns(cx, declared, explicit), types, strict=False):
            templates.unify(pattern and bare(pattern), ctype, found, exact=True)
        choice = instantiate(cx, declared, explicit, found)
    except InputError:
        return None
    return choice if choice.signature == list(types) else None


def _candidate(
    cx: Context, declared: Declared, explicit: Sequence[TemplateArgument], arguments: Sequence[Operand]
) -> Choice | None:
    nodes = parameter_nodes(cx, declared)
    has_pack = bool(nodes) and packs.is_variadic(nodes[-1])
    fixed = len(nodes) - has_pack
    if (len(arguments) > fixed and not has_pack) or (
        len(arguments) < fixed and not nodes[len(arguments)].get("default_value")
    ):
        return None
    if not declared.template:
        return None if explicit else instantiate(cx, declared, (), {})
    found: templates.Bindings = {}
    try:
        patterns = _patterns(cx, declared, explicit)
        if has_pack and patterns[-1]:
            rows: list[templates.Bindings] = [{} for _ in arguments[fixed:]]
            if not all(map(partial(templates.deduce, patterns[-1]), arguments[fixed:], rows)):
                return None
            found = {name: packs.Pack(tuple(row[name] for row in rows)) for name in (rows[0] if rows else ())}
        for pattern, argument in zip(patterns[:fixed], arguments, strict=False):
            deducible = pattern is not None and not isinstance(argument, Braces)
            if pattern and deducible and not templates.deduce(pattern, argument, found):
                return None
        found.pop("auto", None)
        choice = instantiate(cx, declared, explicit, found)
        return choice if len(choice.parameters) >= len(arguments) else None
    except InputError:  # a substitution failure
        return None


def _is_specialization(declared: Declared) -> bool:
    return declared.template is not None and not declared.parameters


def best(
    cx: Context,
    functions: Overloads,
    arguments: Sequence[Operand],
    this: Operand | None = None,
    *,
    user_defined: bool = True,
) -> Choice | None:
    """The overload whose conversions cost least; then one that is no template, then the most special."""
    explicit, loc = functions.arguments or (), cx.b.loc
    ranked = []
    for declared in functions.declared:
        choice = None if _is_specialization(declared) else _candidate(cx, declared, explicit, arguments)
        if choice is None:
            continue
        costs = [
            0
            if templates.is_open(parameter.type)
            else conversions.cost(cx, argument, parameter.type, user_defined=user_defined)
            for argument, parameter in zip(arguments, choice.parameters, strict=False)
        ]
        if None not in costs:
            total = sum(cost or 0 for cost in costs) + _object_cost(cx, declared, this)
            special = templates.specificity(_patterns(cx, declared, ())) if declared.template else 0
            has_pack = any(map(packs.is_variadic, declared.parameters))
            rank = total, declared.node.tree is cx.dialect.library, declared.template is not None, has_pack, -special
            ranked.append((rank, replace(choice, cost=total)))
    cx.b.loc = loc
    return definition_of(cx, min(ranked, key=lambda item: item[0])[1], functions.declared) if ranked else None


def _object_cost(cx: Context, declared: Declared, this: Operand | None) -> int:
    function = function_declarator(declared.declarator)
    if this is None or function is None or "static" in declared.node.specifiers:
        return 0
    return conversions.qualifier_cost(objects.qualifiers_of(this), typenames.qualifiers_in(cx, function))


def definition_of(cx: Context, choice: Choice, known: Sequence[Declared]) -> Choice:
    """The explicit specialisation, or else the declaration with a body, of a chosen function."""
    chosen = choice.definition
    entry = chosen.scope.names.get(chosen.name)
    others = [
        item for item in dict.fromkeys([*known, *(entry if isinstance(entry, list) else ())]) if item is not chosen
    ]
    found = None
    for other in (item for item in others if item.node.get("body")):
        if len(parameter_nodes(cx, other)) != len(choice.parameters):
            continue
        if _is_specialization(other) and chosen.template:
            stated = templates.arguments_of(cx, other.arguments, other.scope) if other.arguments else ()
            if all(map(templates.same_argument, stated, choice.arguments)):
                special = instantiate(cx, other, (), {})
                if special.signature == choice.signature:
                    found = special
                    break
        elif not chosen.node.get("body") and len(other.parameters) == len(chosen.parameters):
            same_object = _qualifiers(cx, other) == _qualifiers(cx, chosen)
            found = found or (
                deduced_from_types(cx, other, choice.arguments, choice.signature) if same_object else None
            )
    return replace(found, defaults=choice.defaults, cost=choice.cost) if found else choice


def _qualifiers(cx: Context, declared: Declared) -> frozenset[str]:
    function = function_declarator(declared.declarator)
    return typenames.qualifiers_in(cx, function) if function else frozenset()


def conversion(cx: Context, operand: Operand, target: CType | None) -> Choice | None:
    """The conversion operator of a struct that best gives `target`, or any type if that is None."""
    operators = members(operand.type, CONVERSION) if isinstance(operand.type, Struct) else None
    ranked = []
    for declared in operators.declared if operators else ():
        explicit = [target] if declared.template and target else []
        choice = _candidate(cx, declared, explicit, [])
        if choice is None or choice.result is None:
            continue
        result = bare(choice.result)
        sample: Operand = objects.blank(result) if result.slots else Value(result)
        if isinstance(result, Reference):
            sample = Place(result.to, objects.blank(result).pointer, result.qualifiers)
        cost = conversions.cost(cx, sample, target, user_defined=False) if target else 0
        if cost is not None:
            ranked.append(((cost, _object_cost(cx, declared, operand)), choice))
    return definition_of(cx, min(ranked, key=lambda item: item[0])[1], ()) if ranked else None
