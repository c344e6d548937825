"""What clang accepts as C++14, respelt for g++'s C++20."""

from tilex.run.threads.outline import Declaration
from tilex.run.threads.tokens import Tokens

_RECORDS = ("struct", "class")


def make_standard(tokens: Tokens, found: list[Declaration]) -> None:
    _qualify_library_templates(tokens, found)
    _overload_methods(tokens, found, _named_with_arguments(tokens, found))
    _keep_aggregates(tokens, found)


def _qualify_library_templates(tokens: Tokens, found: list[Declaration]) -> None:
    """A file may specialise a template that it sees only through `using namespace metal`."""
    own = set()
    for declaration in found:
        kind, name, following = (tokens[declaration.head.start + k] for k in range(3))
        if kind.text in _RECORDS and following.text != "<":
            own.add(name.text)
        elif kind.text in _RECORDS and name.text not in own and not declaration.scope:
            name.spelling = f"metal::{name.text}"


def _named_with_arguments(tokens: Tokens, found: list[Declaration]) -> set[str]:
    return {
        tokens[at].text
        for declaration in found
        for at in declaration.span
        if tokens[at + (3 if tokens[at].text == "operator" else 1)].text == "<"
    }


def _overload_methods(tokens: Tokens, found: list[Declaration], with_arguments: set[str]) -> None:
    """A method's `template <>` inside its struct is an overload, as long as every call deduces its arguments."""
    for member in (member for declaration in found for member in declaration.members):
        prefix = range(member.head.start - 3, member.head.start)
        is_special = member.is_function and tokens.texts(prefix) == ["template", "<", ">"]
        if is_special and tokens[member.name_at].text not in with_arguments:
            tokens.drop(prefix)
        _overload_methods(tokens, [member], with_arguments)


def _keep_aggregates(tokens: Tokens, found: list[Declaration]) -> None:
    """Until C++20, braces could fill a struct whose constructors are all `= default`."""
    for declaration in found:
        name = tokens[declaration.head.start + 1].text
        constructors = [member for member in declaration.members if tokens[member.name_at].text == name]
        if all(tokens[member.head.stop - 1].text == "default" for member in constructors):
            for member in constructors:
                tokens.drop(range(member.head.start, member.span.stop))
        _keep_aggregates(tokens, declaration.members)
