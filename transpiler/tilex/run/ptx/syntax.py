"""PTX text as functions, variables and instructions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilex.ir.errors import UnsupportedError

_STATEMENT = re.compile(
    r"""\s*(?:
        \.(?:version|target|address_size|file)\b[^\n]*
      | \.section\s+\S+\s*\{[^}]*\}
      | (?P<loc>\.loc\b[^\n]*)
      | (?P<header>(?:\.\w+\s+)*\.(?:entry|func)\b[^{;]*[{;])
      | (?P<brace>[{}])
      | (?P<label>[\w$]+)\s*:(?!:)(?!\s*\.branchtargets)
      | (?P<plain>[^;]*);
    )""",
    re.X,
)
_DECLARATION = re.compile(r"(?:\.(?:visible|extern|weak|common)\s+)*\.(reg|param|shared|local|global|const)\b")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    #: The type of one element, such as `b32`, and how many there are; 0 if the launch decides.
    type: str
    count: int = 1
    alignment: int = 1
    initial: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.count * bits_of(self.type) // 8


@dataclass(frozen=True)
class Instruction:
    opcode: str
    #: What follows the opcode, between dots: modifiers and types.
    words: tuple[str, ...]
    operands: tuple[str, ...]
    #: The predicate that it runs under, with any `!`.
    guard: str = ""
    #: The line of the user's file that it came from; 0 if unknown.
    line: int = 0


@dataclass(frozen=True)
class Label:
    name: str


#: A brace opens or closes a scope.
Statement = Variable | Instruction | Label | str


@dataclass
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    #: None for a function that is only declared.
    body: list[Statement] | None = None


@dataclass(eq=False)
class Module:
    variables: list[Variable] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)

    @property
    def entry(self) -> Function:
        return next(function for function in self.functions if function.is_entry)


def bits_of(type_name: str) -> int:
    numbers = [int(number) for number in re.findall(r"\d+", type_name)]
    return 8 if not numbers else numbers[0] * (2 if type_name.endswith("x2") else 1)


def split_operands(text: str) -> list[str]:
    return [operand.strip() for operand in _OPERAND.findall(text)]


def _variables(text: str) -> Iterator[Variable]:
    declared, _, initial = text.partition("=")
    space = re.findall(r"\.(reg|param|shared|local|global|const)\b", declared)[0]
    type_name = re.findall(r"\.(pred|b?[bsuf]\d+(?:x2)?)\b", declared)[0]
    alignment = int(next(iter(re.findall(r"\.align\s+(\d+)", declared)), 1))
    values = tuple(split_operands(initial.strip().strip("{}")))
    for item in re.sub(r"\.align\s+\d+|\.[\w:]+", "", declared).split(","):
        name, count = re.findall(r"([\w$%]+)\s*([<\[]\d*)?", item)[0]
        if count.startswith("<"):
            yield from (Variable(space, f"{name}{k}", type_name) for k in range(int(count[1:])))
        else:
            yield Variable(space, name, type_name, int(count[1:] or len(values)) if count else 1, alignment, values)


def _header(text: str) -> Function:
    match = re.search(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?", text)
    assert match
    results, parameters = ([v for p in (match[k] or "").split(",") if p.strip() for v in _variables(p)] for k in (2, 4))
    return Function(match[3], match[1] == "entry", results, parameters)


def _instruction(text: str, line: int) -> Instruction:
    if table := re.fullmatch(r"([\w$]+)\s*:\s*\.branchtargets(.*)", text, re.S):
        return Instruction("branchtargets", (), (table[1], *split_operands(table[2])))
    match = re.fullmatch(r"(?:@\s*(!?[\w$%]+)\s+)?([\w.:]+)(.*)", text, re.S)
    if match is None:
        raise UnsupportedError(f"the CPU emulation cannot read the PTX {text[:60]!r}")
    opcode, *words = match[2].split(".")
    words = [word.removeprefix("L2::").split("::")[0] for word in words]
    return Instruction(opcode, tuple(words), tuple(split_operands(match[3])), match[1] or "", line)


class _Lines:
    """Follows `.loc` from inlined library code out to the user's file."""

    def __init__(self, text: str, file: str) -> None:
        files = re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text)
        self._own = {number for number, path in files if path.rpartition("/")[2] == file}
        self._callers: dict[tuple[str, ...], int] = {}
        self.line = 0

    def move(self, directive: str) -> None:
        here, *caller = re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)", directive)
        line = int(here[1]) if here[0] in self._own else self._callers.get(caller[0], 0) if caller else 0
        self.line = self._callers[here] = line or self.line


def statements(text: str, file: str = "") -> Iterator[Statement | Function]:
    lines = _Lines(text, file)
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.S).rstrip()
    at = 0
    while at < len(text):
        match = _STATEMENT.match(text, at)
        if match is None:
            raise UnsupportedError(f"the CPU emulation cannot read the PTX {text[at : at + 60].strip()!r}")
        at, plain = match.end(), (match["plain"] or "").strip()
        if match["loc"]:
            lines.move(match["loc"])
        elif match["header"]:
            yield _header(match["header"])
            yield from "{" * match["header"].endswith("{")
        elif match["brace"] or match["label"]:
            yield match["brace"] or Label(match["label"])
        elif _DECLARATION.match(plain):
            yield from _variables(plain)
        elif plain and not plain.startswith(".pragma"):
            yield _instruction(plain, lines.line)


def parse(text: str, file: str = "") -> Module:
    """`file` is the base name of the source whose lines the instructions should carry."""
    module, depth = Module(), 0
    body: list[Statement] = []
    for statement in statements(text, file):
        if isinstance(statement, Function):
            module.functions.append(statement)
            continue
        if depth == 0 and isinstance(statement, Variable):
            module.variables.append(statement)
            continue
        if depth == 0:
            body = module.functions[-1].body = []
        depth += (statement == "{") - (statement == "}")
        body.append(statement)
    return module
