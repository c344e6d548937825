"""Whole PTX modules, and CUDA's inline assembly, as C++ for `ptx.h`."""

from collections.abc import Iterator, Sequence

from tilex.ir.errors import Loc, UnsupportedError
from tilex.run.native import quoted
from tilex.run.ptx.arithmetic import compute
from tilex.run.ptx.effects import EFFECTS
from tilex.run.ptx.operands import bits, identifier, parts, register_type
from tilex.run.ptx.syntax import Function, Instruction, Label, Module, Statement, Variable

#: What a failed assertion calls to print its message before it traps.
_PRINTING = "vprintf"


def _declaration(variable: Variable) -> str:
    """A register starts as poison. Any other variable's name stands for its address."""
    name, element = identifier(variable.name), register_type(variable.type)
    if variable.space == "reg":
        return f"{element} {name}; {name} = ptx::unwritten;"
    if variable.space == "shared":
        memory = f'tilex::shared("a shared array", {variable.size})' if variable.count else "ptx::dynamic_shared()"
        return f"static ptx::u64 {name} = tilex::shared_address({memory});"
    array = f"alignas({max(variable.alignment, 16)}) {element} {name}_data[{variable.count}]"
    if variable.space in ("global", "const"):
        initial = ", ".join(f"{element}({bits(item, variable.type)})" for item in variable.initial)
        return f"{array.replace(') ', ') static ', 1)} = {{{initial}}}; static ptx::u64 {name} = ptx::u64({name}_data);"
    poison = f"tilex::poison_bytes({name}_data, {variable.size});"
    return f"{array}; ptx::u64 {name}; {name} = ptx::u64({name}_data); {poison}"


class _Body:
    def __init__(self, loc: Loc, is_entry: bool) -> None:
        self.loc, self.is_entry = loc, is_entry
        self._tables: dict[str, Sequence[str]] = {}

    def lines(self, body: Sequence[Statement]) -> Iterator[tuple[int, str]]:
        """Each C++ statement, with the source's line where that is known."""
        for at, statement in enumerate(body):
            if isinstance(statement, Instruction):
                yield statement.line, self._guarded(statement)
            elif isinstance(statement, Variable):
                yield 0, _declaration(statement)
            elif isinstance(statement, Label):
                yield 0, f"{identifier(statement.name)}:;"
            else:
                labels = ", ".join(_labels(body[at + 1 :])) if statement == "{" else ""
                yield 0, statement + f" __label__ {labels};" * bool(labels)

    def _guarded(self, instruction: Instruction) -> str:
        try:
            text = self._statement(instruction)
        except (KeyError, IndexError, ValueError, StopIteration) as error:
            name = ".".join([instruction.opcode, *instruction.words])
            loc = Loc(self.loc.file, instruction.line or self.loc.line)
            raise UnsupportedError(
                f"the CPU emulation cannot run the PTX instruction {name}", loc, "use --gpu"
            ) from error
        return f"if ({bits(instruction.guard)}) {{ {text} }}" if instruction.guard else text

    def _statement(self, instruction: Instruction) -> str:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "bra":
            return f"goto {identifier(operands[0])};"
        if opcode == "branchtargets":
            self._tables[operands[0]] = operands[1:]
            return ";"
        if opcode == "brx":
            jumps = (f"case {k}: goto {identifier(label)};" for k, label in enumerate(self._tables[operands[1]]))
            return f"switch ({bits(operands[0])}) {{ {' '.join(jumps)} }}"
        if opcode == "ret" or (opcode == "exit" and self.is_entry):
            return "return;"
        if opcode == "call":
            [callee] = [operand for operand in operands if operand[0] != "("]
            arguments = [bits(name) for operand in operands if operand[0] == "(" for name in parts(operand)]
            return ";" if callee == _PRINTING else f"{identifier(callee)}({', '.join(arguments)});"
        return EFFECTS.get(opcode, compute)(instruction)


def _labels(scope: Sequence[Statement]) -> Iterator[str]:
    """The labels that belong to a scope, given its statements and all that follow them."""
    depth = 0
    for statement in scope:
        depth += (statement == "{") - (statement == "}")
        if depth < 0:
            return
        if depth == 0 and isinstance(statement, Label):
            yield identifier(statement.name)


def _signature(function: Function) -> str:
    parameters = ", ".join(f"ptx::u64 {identifier(p.name)}" for p in (*function.results, *function.parameters))
    return f"static void {identifier(function.name)}({parameters})"


def parameter_offsets(entry: Function) -> list[int]:
    """Where each parameter starts in the block of arguments, and then where that ends."""
    offsets = [0]
    for parameter in entry.parameters:
        offsets.append(offsets[-1] + (parameter.size + 15) // 16 * 16)
    return offsets


def translate(module: Module, loc: Loc) -> str:
    """A program that launches the module's entry, as `ptx::launch` describes."""
    functions = [function for function in module.functions if function.body]
    for function in module.functions:
        if function.name not in (_PRINTING, *(other.name for other in functions)):
            raise UnsupportedError(f"the CPU emulation has no device function {function.name}", loc, "use --gpu")
    lines = [*map(_declaration, module.variables), *(f"{_signature(function)};" for function in functions)]
    for function in functions:
        lines.append(_signature(function))
        last = 0
        for line, text in _Body(loc, function.is_entry).lines(function.body or ()):
            if line and line != last:
                lines.append(f"\n#line {(last := line)} {quoted(loc.file)}\n")
            lines.append(text)
    arguments = ", ".join(f"ptx::u64(block) + {offset}" for offset in parameter_offsets(module.entry)[:-1])
    call = f"{identifier(module.entry.name)}({arguments})"
    lines.append(f'\n#line 1 "the launcher"\nvoid tilex::entry() {{ ptx::launch([](void* block) {{ {call}; }}); }}\n')
    return " ".join(lines)


def translate_inline(body: Sequence[Statement], loc: Loc) -> str:
    """The statements of one `asm`, on one line. Its operands are the registers %0, %1 and so on."""
    return " ".join(text for _, text in _Body(loc, is_entry=False).lines(["{", *body, "}"]))
