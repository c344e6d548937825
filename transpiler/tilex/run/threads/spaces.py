"""Metal's address spaces, which C++ lacks: `constant` becomes `const`, and the others go."""

from tilex.run.threads.outline import Declaration
from tilex.run.threads.tokens import Tokens

SPACES = ("device", "constant", "threadgroup", "thread")


def needs_const(tokens: Tokens, at: int) -> bool:
    """Whether the specifiers round a `constant` do not say const already."""
    start = at
    while tokens[start - 1].is_name:
        start -= 1
    for inner in tokens.outer(range(start, len(tokens)), angles=True):
        if tokens[inner].text == "const":
            return False
        if not tokens[inner].is_name and tokens[inner].text not in ("<", "::"):
            break
    return True


def _start(tokens: Tokens, declaration: Declaration) -> int:
    """Past any `public:`."""
    return declaration.span.start + 2 * (tokens[declaration.span.start + 1].text == ":")


def _without_spaces(tokens: Tokens, function: Declaration) -> tuple[str, ...]:
    words = [(at, tokens[at].text) for at in range(_start(tokens, function), function.span.stop) if tokens[at].spelling]
    return tuple(
        "const" if word == "constant" else word
        for at, word in words
        if word not in SPACES or (word == "constant" and needs_const(tokens, at))
    )


def without_twins(tokens: Tokens, found: list[Declaration], owner: str = "") -> list[Declaration]:
    """Drop functions, methods and specialisations that differ from an earlier one in address spaces alone."""
    seen: dict[object, Declaration] = {}
    for declaration in found:
        if declaration.members:
            name = tokens[declaration.head.start + 1].text
            declaration.members = without_twins(tokens, declaration.members, name)
        has_parameters = declaration.parameters_at >= 0
        if has_parameters and tokens[declaration.name_at].text == owner:
            qualifier = tokens[tokens.after(declaration.parameters_at)]
            qualifier.spelling = "" if qualifier.text in SPACES else qualifier.spelling  # no constructor is const
        may_repeat = declaration.is_function or declaration.template_parameters or (owner and has_parameters)
        key = (declaration.scope, _without_spaces(tokens, declaration)) if may_repeat else id(declaration)
        if seen.setdefault(key, declaration) is not declaration:
            tokens.drop(range(_start(tokens, declaration), declaration.span.stop))
    return list(seen.values())
