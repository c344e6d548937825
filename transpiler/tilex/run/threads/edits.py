"""The edits that MSL and CUDA both need before a C++ compiler can run them on fibers."""

from collections.abc import Callable, Iterable, Iterator

from tilex.ir.errors import UnsupportedError
from tilex.run.threads.outline import Declaration, declared_at, field_names, functions
from tilex.run.threads.tokens import Tokens

_BEFORE_EXPRESSIONS = ("return", "else", "do", "case")
_SITES_IN_FUNCTION = 1 << 20
#: Words that C++20 took, and that older dialects leave free.
_NEWER_KEYWORDS = ("concept", "requires", "consteval", "constinit", "char8_t", "co_await", "co_return", "co_yield")


def positions(found: Iterable[Declaration]) -> Iterator[int]:
    for declaration in found:
        yield from declaration.span


def make_portable(tokens: Tokens, found: list[Declaration]) -> None:
    """Keep integer division from trapping, and the kernel's names from meeting the host's."""
    for at in positions(found):
        token, following = tokens[at], tokens[at + 1].text
        if token.text in ("/", "%", "/=", "%=") and tokens[at - 1].text != "operator":
            if following[:1] not in "123456789":
                token.spelling = (
                    f"{token.text} tilex::By{{}} =" if "=" in token.text else f"/ tilex::By{{}} {token.text}"
                )
        elif token.text in _NEWER_KEYWORDS or token.text in ("main", "tilex"):
            token.spelling += "_"
        elif token.text == '"C"' and tokens[at - 1].text == "extern":
            token.spelling = '"C++"'
        elif tokens.texts(range(at, at + 3)) == ["=", "{", "["] and tokens[at - 1].text == "]":
            _fill_range(tokens, at)
        elif token.text in ("goto", "asm", "__asm__") and token.spelling == token.text:
            raise UnsupportedError(f"the CPU emulation cannot run {token.text}", token.loc)


def _fill_range(tokens: Tokens, at: int) -> None:
    """Clang's `a[n] = {[first ... last] = value}`, given the position of its first `=`, becomes a loop."""
    dots = [k for k in tokens.outer(tokens.inside(at + 2)) if tokens[k].text == "..."]
    array, closing = tokens[tokens[at - 1].partner - 1], tokens[at + 2].partner
    if dots and array.is_name:
        tokens[at + 1].spelling, tokens[at + 2].spelling = "{};", "for (int tilex_at ="
        tokens[dots[0]].spelling, tokens[closing].spelling = (
            "; tilex_at <= (",
            f"); tilex_at++) {array.spelling}[tilex_at]",
        )
        tokens[tokens[at + 1].partner].spelling = ""


def share_variables(tokens: Tokens, statement: range, is_dynamic: bool = False) -> None:
    """Turn a declaration of a block's own memory into references to guarded regions."""
    references = []
    for at in statement:
        if tokens[at].text in ("static", "extern"):
            tokens[at].spelling = ""
        elif tokens[at].text in ("alignas", "__attribute__"):
            tokens.drop(range(at, tokens.after(at + 1)))
        elif tokens[at].spelling == "=":
            raise UnsupportedError("a block's shared variable with an initial value", tokens[at].loc)
    for part in tokens.split(range(statement.start, statement.stop - 1)):
        token = tokens[declared_at(tokens, part)]
        name, alias = token.spelling, f"tilex_shared_{token.text}"
        memory = "tilex::dynamic_shared" if is_dynamic else f'tilex::shared("{token.text}", sizeof({alias}))'
        references.append(f" {'' if is_dynamic else 'static '}{alias}& {name} = *({alias}*){memory};")
        token.spelling = alias
    tokens.wrap(statement, "typedef ", "".join(references))


def statement_around(tokens: Tokens, at: int) -> range | None:
    """The declaration that a specifier belongs to, if it starts a statement."""
    start = at
    while tokens[start - 1].text not in (";", "{", "}", ":", ""):
        if tokens[start - 1].text == ")" and tokens[tokens[start - 1].partner - 1].text in ("alignas", "__attribute__"):
            start = tokens[start - 1].partner
        elif not tokens[start - 1].is_name:
            return None
        start -= 1
    return range(start, tokens.statement_end(start))


def mark_paths(tokens: Tokens, found: list[Declaration], is_collective: Callable[[str], bool]) -> None:
    """Make each thread record the calls and loop trips that lead it to a barrier or SIMD operation.

    The runtime compares these paths to tell which lanes are at an operation together.
    """
    bodies = [f for f in functions(found) if "constexpr" not in tokens.texts(f.head)]
    fields = set(field_names(tokens, found))
    calls = [_calls(tokens, tokens.inside(function.body_at)) for function in bodies]
    variables = [fields | _variables(tokens, function.span) for function in bodies]
    reaching: set[str] = set()

    def marked(index: int) -> list[range]:
        names = reaching | variables[index]
        return [span for name, span in calls[index] if name in names or is_collective(name)]

    while more := {tokens[f.name_at].text for k, f in enumerate(bodies) if marked(k)} - reaching:
        reaching |= more
    for index, function in enumerate(bodies):
        # Callers come later in a file, and get smaller sites: a call's arguments are then ahead of its body.
        first_site = (len(bodies) - index) * _SITES_IN_FUNCTION - function.body_at
        spans = marked(index)
        for span in spans:
            tokens.wrap(span, f"({{ tilex::Scope tilex_call({first_site + span.stop}u); ", "; })")
        for loop, body in _loops(tokens, tokens.inside(function.body_at)):
            if any(span.start in loop for span in spans):
                name = f"tilex_loop_{loop.start - function.body_at}"
                tokens.wrap(body, f"{{ tilex::Trip {name}_trip{{{name}}}; ", " }")
                tokens.wrap(loop, f"{{ tilex::Scope {name}({first_site + loop.start}u); ", " }")
        for at in tokens.inside(function.body_at):
            if tokens[at].text == "return" and tokens[at + 1].text == ";":
                tokens.wrap(range(at, at + 2), "{ tilex::self->returned_early = true; ", " }")


def _variables(tokens: Tokens, span: range) -> set[str]:
    """Names that look declared here. A call through one is to a lambda, functor or function pointer."""
    return {
        tokens[at].text
        for at in span
        if tokens[at + 1].text in ("=", ",", ";", ")", ">", "{")
        and (tokens[at - 1].is_name or tokens[at - 1].text in ("*", "&", ">"))
        and tokens[at - 1].text not in ("typename", "class", "struct", "using", "const", "unsigned", "long", "else")
        and tokens[at - 2].text != "typedef"
    }


def _calls(tokens: Tokens, body: range) -> list[tuple[str, range]]:
    """Each callee's name, with the span of the whole call."""
    calls = []
    for at in body:
        if tokens[at].is_name and tokens[at + 1].text in ("(", "<"):
            past = at + 3 if tokens.texts(range(at, at + 3)) == ["operator", "(", ")"] else at + 1
            opening = tokens.after_angles(past) if tokens[past].text == "<" else past
            start = callee_start(tokens, at)
            if tokens[opening].text == "(" and tokens[opening - 1].text != "<" and not _follows_type(tokens, start):
                calls.append((tokens[at].text, range(start, tokens.after(opening))))
    return calls


def _follows_type(tokens: Tokens, at: int) -> bool:
    """Whether the name here is being declared: by `T name` anywhere, or by `T<...> name` to start a statement."""
    if tokens[at - 1].text == ">":
        name = template_name(tokens, at)
        start = callee_start(tokens, name)
        return tokens[name].is_name and (tokens[start - 1].text in (";", "{", "}") or _follows_type(tokens, start))
    return tokens[at - 1].is_name and tokens[at - 1].text not in _BEFORE_EXPRESSIONS


def callee_start(tokens: Tokens, at: int) -> int:
    """Where `a[i].b::c` starts, given the position of `c`."""
    while tokens[(link := at - 1 - (tokens[at - 1].text == "template"))].text in (".", "->", "::"):
        at = link
        while tokens[link].text != "::" and (
            tokens[at - 1].text in (")", "]") or (at == link and tokens[at - 1].text == "}")
        ):
            if tokens[tokens[at - 1].partner - 1].text in ("if", "for", "while"):
                break
            at = tokens[at - 1].partner
        name = template_name(tokens, at)
        if not tokens[name].is_name or tokens[name].text in _BEFORE_EXPRESSIONS:
            break
        at = name
    return at


def template_name(tokens: Tokens, past: int) -> int:
    """The position before `past`, or before the template arguments that end there."""
    if tokens[past - 1].text == ">":
        for at in range(past - 2, 0, -1):
            if tokens[at].text in (";", "{", "}"):
                break
            if tokens[at].text == "<" and tokens.after_angles(at) == past:
                return at - 1
    return past - 1


def _loops(tokens: Tokens, span: range) -> Iterator[tuple[range, range]]:
    """Each loop statement, with its body."""
    tails = set()
    for at in span:
        if tokens[at].text in ("for", "while", "do") and at not in tails:
            start = at + 1 if tokens[at].text == "do" else tokens.after(at + 1)
            body = range(start, tokens.statement_end(start))
            tails |= {body.stop} if tokens[at].text == "do" else set()
            yield range(at, tokens.statement_end(at)), body
