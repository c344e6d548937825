"""The declarations of a C++ file, as far as tokens alone can tell them. The compiler is left to judge the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tilex.run.threads.tokens import Tokens

_RECORDS = ("struct", "class", "union", "enum")
_NOT_FUNCTIONS = ("decltype", "alignas", "__attribute__", "noexcept", "sizeof", "static_assert", "requires")


@dataclass
class Declaration:
    span: range
    #: The enclosing namespaces, as a prefix such as `ops::`.
    scope: str
    #: From past any `template <...>` to the body or the end.
    head: range
    template_parameters: range = range(0)
    #: The positions of a function's name, and of the brackets that open its parameters and its body.
    name_at: int = -1
    parameters_at: int = -1
    body_at: int = -1
    #: The declarations inside a struct.
    members: list["Declaration"] = field(default_factory=list)

    @property
    def is_function(self) -> bool:
        return self.body_at >= 0


def declarations(tokens: Tokens, span: range, scope: str = "") -> Iterator[Declaration]:
    """The declarations in a span, with those inside namespaces and linkage blocks."""
    at = span.start
    while at < span.stop:
        words = tokens.texts(range(at, at + 3))
        if words[0] == "namespace" or words[:2] == ["inline", "namespace"] or words == ["extern", '"C"', "{"]:
            opening = next((k for k in range(at, span.stop) if tokens[k].text in ("{", "=")), at)
            if tokens[opening].text == "{":
                name = "".join(tokens.texts(range(at + 1, opening))) if words[0] == "namespace" else ""
                yield from declarations(tokens, tokens.inside(opening), f"{scope}{name}::" if name else scope)
                at = tokens.after(opening)
                continue
        found = _declaration(tokens, range(at, span.stop), scope)
        yield found
        at = found.span.stop


def _declaration(tokens: Tokens, rest: range, scope: str) -> Declaration:
    start = rest.start + 2 * (tokens[rest.start].text in ("public", "private", "protected"))
    found = Declaration(rest, scope, range(start, rest.stop))
    while tokens.texts(range(start, start + 2)) == ["template", "<"]:
        stop = tokens.after_angles(start + 1)
        found.template_parameters, start = range(start + 2, stop - 1), stop
    at, name_at, is_record, has_value, initialises = start, -1, False, False, False
    while at < rest.stop and (text := tokens[at].text) != ";":
        if text == "operator":
            name_at = at
            at = next((k for k in range(at + 2, rest.stop) if tokens[k].text == "("), rest.stop)
            continue
        if text == "{" and not has_value:
            if found.parameters_at >= 0 and not (initialises and tokens[at - 1].text not in (")", "}")):
                found.body_at = at
                break
            if is_record:
                found.members = list(declarations(tokens, tokens.inside(at), scope))
        elif text == "(" and found.parameters_at < 0 and not has_value and tokens[name_at].text not in _NOT_FUNCTIONS:
            found.name_at, found.parameters_at = name_at, at
        is_record |= text in _RECORDS
        has_value |= text == "="
        initialises |= text == ":" and found.parameters_at >= 0
        name_at = at if tokens[at].is_name else name_at
        at = tokens.after_angles(at) if text == "<" and not has_value else tokens.after(at)
    found.span, found.head = range(rest.start, min(tokens.after(at), rest.stop)), range(start, at)
    return found


def functions(found: Iterable[Declaration]) -> Iterator[Declaration]:
    """Function definitions, methods included."""
    for declaration in found:
        yield from [declaration] if declaration.is_function else functions(declaration.members)


def declared_at(tokens: Tokens, span: range) -> int:
    """The position of the name that one parameter or variable declares; -1 if it has none."""
    found = -1
    for at in tokens.outer(span, angles=True):
        if tokens[at].text in ("=", ":"):
            break
        if tokens[at].text == "(" and tokens[at + 1].text in ("*", "&"):
            return declared_at(tokens, tokens.inside(at))
        found = at if tokens[at].is_name and tokens[at].text not in _NOT_FUNCTIONS else found
    return found


def field_names(tokens: Tokens, found: Iterable[Declaration]) -> list[str]:
    """The names of all structs' fields, in order."""
    names: list[str] = []
    for declaration in found:
        for member in declaration.members:
            if member.parameters_at < 0 and tokens[member.head.start].text not in ("using", "typedef", "static"):
                names += [tokens[declared_at(tokens, part)].text for part in tokens.split(member.head)]
        names += field_names(tokens, declaration.members) if "enum" not in tokens.texts(declaration.head)[:2] else []
    return [name for name in dict.fromkeys(names) if name and name not in _RECORDS]


def _droppable_name(tokens: Tokens, declaration: Declaration) -> str | None:
    """The one name that a declaration defines, if it is of no use where that name is not mentioned."""
    head = declaration.head
    words = [tokens[at].text for at in tokens.outer(head, angles=True)]
    if declaration.is_function:
        return None if "operator" in words else tokens[declaration.name_at].text
    if not words or "," in words or "enum" in words or "operator" in words or declaration.template_parameters:
        return None
    if words[0] == "using":
        return words[1] if "=" in words else None
    if words[0] == "typedef":
        is_plain = ("(" not in words or words[1] == "decltype") and ("{" not in words or words[2] == "{")
        return tokens[declared_at(tokens, head)].text if is_plain else None
    if ("=" in words or "constant" in words) and declaration.parameters_at < 0 and not declaration.members:
        return tokens[declared_at(tokens, head)].text
    return None


def keep_reachable(tokens: Tokens, found: list[Declaration], roots: list[Declaration]) -> list[Declaration]:
    """Drop what the roots cannot reach by name, so that it costs no build time and its faults do not matter."""
    by_name: dict[str, list[Declaration]] = {}
    pending = list(roots)
    for declaration in found:
        if name := _droppable_name(tokens, declaration):
            by_name.setdefault(name, []).append(declaration)
        elif tokens[declaration.head.start].text not in ("template", "static_assert"):
            pending.append(declaration)
    reached = set()
    while pending:
        declaration = pending.pop()
        reached.add(declaration.span.start)
        for text in tokens.texts(declaration.span):
            pending += by_name.pop(text, [])
    for declaration in found:
        if declaration.span.start not in reached:
            tokens.drop(declaration.span)
    return [declaration for declaration in found if declaration.span.start in reached]
