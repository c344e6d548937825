"""Template arguments: reading, deducing and completing them, and choosing a specialisation."""

from __future__ import annotations

from collections.abc import Sequence

from tilex.ir import build
from tilex.ir.errors import InputError
from tilex.lift.cpp import conversions, expressions, names, objects, overloads, packs, typenames
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import (
    CONST,
    INT,
    Array,
    CType,
    FunctionType,
    Indirect,
    Pattern,
    Placeholder,
    Qualified,
    Qualifiers,
    Reference,
    Scalar,
    Struct,
    bare,
    qualified,
    split,
)
from tilex.lift.cpp.operands import Operand, Overloads, Place, TemplateArgument, Value, number
from tilex.lift.cpp.scopes import Declared, Scope, declarator_chain, declared_name
from tilex.lift.cpp.syntax import Node

Bindings = dict[str, TemplateArgument]
_NAME_KINDS = ("identifier", "type_identifier", "qualified_identifier", "template_type")


def arguments_of(cx: Context, node: Node, scope: Scope) -> tuple[TemplateArgument, ...]:
    return tuple(argument(cx, child, inner) for child, inner in packs.expanded(cx, node.children, scope))


def argument(cx: Context, node: Node, scope: Scope) -> TemplateArgument:
    """A type or a constant. The parser takes any lone name for a type."""
    if node.kind == "type_descriptor":
        first = node["type"]
        if first.kind not in _NAME_KINDS or isinstance(found := names.resolve(cx, first, scope), CType):
            return typenames.described(cx, node, scope)
        if isinstance(found, Scope):
            raise cx.error(f"{node.text} is a namespace")
        operand: Operand = found
        for layer in reversed(declarator_chain(node.get("declarator"))):
            operand = expressions.misread_suffix(cx, operand, layer, scope)
        return expressions.require_constant(cx, objects.load(cx, operand), "a template argument")
    if node.kind in _NAME_KINDS and isinstance(found := names.resolve(cx, node, scope), CType):
        return found
    if node.kind in ("primitive_type", "sized_type_specifier", "dependent_type", "decltype"):
        return typenames.specified(cx, node, scope)
    return expressions.constant(cx, node, scope, "a template argument")


def parameter_name(node: Node) -> str:
    if "type_parameter" in node.kind:
        name = node.get("name") or next((c for c in node.children if c is not node.get("default_type")), None)
    else:
        name = declared_name(node.get("declarator"))
    return name.text if name else f"<{node.first_word}>"


def _parts(item: object) -> tuple[object, ...]:
    match item:
        case Indirect(inner) | Qualified(inner):
            return (inner,)
        case Array(element, count):
            return element, count
        case Pattern(_, arguments):
            return arguments
    return ()


def is_open(item: object) -> bool:
    """Whether a parameter that is being deduced occurs in a type."""
    return isinstance(item, Placeholder) or any(map(is_open, _parts(item)))


def specificity(patterns: Sequence[object]) -> int:
    """Greater for patterns that fewer types match."""
    pending, seen, score = list(patterns), set(), 0
    while pending:
        item = pending.pop()
        if isinstance(item, Placeholder):
            score += item in seen
            seen.add(item)
        elif not is_open(item):
            score += 100
        else:
            score += len(item.qualifiers) if isinstance(item, Indirect | Qualified) else 0
            score += 0 if isinstance(item, Reference) else 4
            pending += _parts(item)
    return score


def same_argument(first: object, second: object) -> bool:
    if isinstance(first, Value) and isinstance(second, Value) and first.leaves and second.leaves:
        return build.constant_of(first.expr) == build.constant_of(second.expr)
    return first == second


def unify(pattern: object, actual: object, found: Bindings, *, exact: bool) -> bool:
    """Bind the placeholders in `pattern`. Unless `exact`, the pattern may have qualifiers that `actual` lacks."""
    if not is_open(pattern):
        return not exact or same_argument(pattern, actual)
    if isinstance(pattern, Placeholder):
        assert isinstance(actual, CType | Value)
        return same_argument(found.setdefault(pattern.name, actual), actual)
    if not isinstance(actual, CType):
        return False
    match pattern:
        case Qualified(inner, wanted):
            return _unify_qualified(inner, wanted, *split(actual), found, exact)
        case Indirect(inner, wanted) if isinstance(actual, Indirect) and type(actual) is type(pattern):
            return _unify_qualified(inner, wanted, actual.to, actual.qualifiers, found, exact)
        case Array(element, count) if isinstance(actual, Array):
            lengths = [number(n, INT) if isinstance(n, int) else n for n in (count, actual.count)]
            return unify(element, actual.element, found, exact=True) and unify(
                lengths[0], lengths[1], found, exact=True
            )
        case Pattern(template, arguments):
            if actual.instance_of and actual.instance_of[0] == template:
                return all(
                    unify(a, b, found, exact=True) for a, b in zip(arguments, actual.instance_of[1], strict=False)
                )
            bases = actual.bases if isinstance(actual, Struct) and not exact else []
            return any(unify(pattern, base.type, found, exact=False) for base in bases)
    return False


def _unify_qualified(
    pattern: CType, wanted: Qualifiers, actual: CType, has: Qualifiers, found: Bindings, exact: bool
) -> bool:
    if exact and not wanted <= has:
        return False
    extra = has - wanted if exact else (has - wanted) & CONST
    if isinstance(pattern, Placeholder):
        return unify(pattern, qualified(actual, extra), found, exact=exact)
    return not (exact and extra) and unify(pattern, actual, found, exact=exact)


def deduce(pattern: CType, operand: Operand, found: Bindings) -> bool:
    """Deduce from passing `operand` to a parameter."""
    pattern = bare(pattern)
    if isinstance(pattern, Reference):
        has = objects.qualifiers_of(operand)
        return _unify_qualified(pattern.to, pattern.qualifiers, operand.type, has, found, False)
    return unify(pattern, objects.decayed(operand), found, exact=False)


def with_auto(cx: Context, declared: CType, operand: Operand) -> CType:
    """A declared type, with its `auto` deduced from an initialiser."""
    ctype, qualifiers = split(declared)
    if isinstance(ctype, Reference):
        return Reference(operand.type, ctype.qualifiers | objects.qualifiers_of(operand))
    if not isinstance(operand, Value | Place) or not deduce(ctype, operand, {}):
        raise cx.error(f"auto cannot be deduced from {operand.type}")
    return qualified(objects.decayed(operand), qualifiers)


def open_scope(cx: Context, declared: Declared, explicit: Sequence[TemplateArgument] = ()) -> Scope:
    """A scope for the template's parameters: the `explicit` ones bound, and a placeholder for each other."""
    scope = Scope(declared.scope)
    if len(explicit) > len(declared.parameters) and not any(map(packs.is_variadic, declared.parameters)):
        raise cx.error(f"{declared.name} takes {len(declared.parameters)} template arguments, not {len(explicit)}")
    for position, parameter in enumerate(declared.parameters):
        name = parameter_name(parameter)
        given = position < len(explicit)
        if given and packs.is_variadic(parameter):
            scope.names[name] = packs.Pack(tuple(_accepted(cx, parameter, item, scope) for item in explicit[position:]))
        else:
            scope.names[name] = _accepted(cx, parameter, explicit[position], scope) if given else Placeholder(name)
    return scope


def _accepted(cx: Context, parameter: Node, value: TemplateArgument, scope: Scope) -> TemplateArgument:
    if parameter.kind.startswith("template_template"):
        raise cx.unsupported("a template template parameter", "pass the instantiated type")
    if isinstance(value, Placeholder):
        return value
    if isinstance(value, CType) != ("type_parameter" in parameter.kind):
        raise cx.error(f"the template parameter {parameter_name(parameter)} is given the wrong kind of argument")
    if isinstance(value, CType):
        return value
    ctype = bare(typenames.declared_type(cx, parameter, parameter.get("declarator"), scope))
    if isinstance(ctype, FunctionType) and isinstance(value.type, Overloads) and ctype.arity is not None:
        counts = [len(overloads.parameter_nodes(cx, item)) for item in value.type.declared]
        if counts and ctype.arity not in counts:
            raise cx.error(f"{value.type} does not take {ctype.arity} arguments")
    return conversions.convert(cx, value, ctype) if isinstance(ctype, Scalar) else value


def bind(
    cx: Context, declared: Declared, explicit: Sequence[TemplateArgument], deduced: Bindings
) -> tuple[Scope, tuple[TemplateArgument, ...]]:
    """Every parameter's value: explicit, deduced or default."""
    scope = open_scope(cx, declared, explicit)
    values: list[TemplateArgument] = []
    for position, parameter in enumerate(declared.parameters):
        name = parameter_name(parameter)
        default = parameter.get("default_type") or parameter.get("default_value")
        if packs.is_variadic(parameter):
            pack = scope.names[name] = (
                scope.names[name] if position < len(explicit) else deduced.get(name, packs.Pack(()))
            )
            values += [item for item in getattr(pack, "items", ()) if not isinstance(item, Place)]
            continue
        if position < len(explicit):
            value = scope.names[name]
            assert isinstance(value, CType | Value)
        elif name in deduced or default:
            value = deduced[name] if name in deduced or not default else argument(cx, default, scope)
            scope.names[name] = value = _accepted(cx, parameter, value, scope)
        else:
            _accepted(cx, parameter, Placeholder(name), scope)
            raise cx.error(f"the template parameter {name} of {declared.name} has no argument")
        values.append(value)
    return scope, tuple(values)


def completed(cx: Context, entry: list[Declared], given: Sequence[TemplateArgument]) -> tuple[TemplateArgument, ...]:
    return bind(cx, entry[0], given, {})[1]


def specialization(cx: Context, entry: list[Declared], values: Sequence[TemplateArgument]) -> tuple[Declared, Scope]:
    """The most special declaration of a struct or variable template that these arguments match."""
    matches = []
    for declared in entry:
        if declared.arguments is not None and (match := _match(cx, entry, declared, values)):
            matches.append((match[0], declared, match[1]))
    if matches:
        return max(matches, key=lambda match: match[0])[1:]
    primary = next((item for item in entry if item.arguments is None and item.node.get("body")), entry[0])
    return primary, bind(cx, primary, values, {})[0]


def _match(
    cx: Context, entry: list[Declared], declared: Declared, values: Sequence[TemplateArgument]
) -> tuple[int, Scope] | None:
    assert declared.arguments is not None
    found: Bindings = {}
    opened = open_scope(cx, declared)
    patterns: list[object] = []
    try:
        for node, value in zip(declared.arguments.children, values, strict=False):
            try:
                patterns.append(argument(cx, node, opened))
            except names.DependentError:
                patterns.append(None)
                continue
            if not unify(patterns[-1], value, found, exact=True):
                return None
        scope = bind(cx, declared, (), found)[0]
        actual = completed(cx, entry, arguments_of(cx, declared.arguments, scope))
    except InputError:  # a substitution failure; what is merely unsupported must not change the choice
        return None
    return (
        (specificity(patterns), scope)
        if len(actual) == len(values) and all(map(same_argument, actual, values))
        else None
    )
