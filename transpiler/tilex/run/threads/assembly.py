"""CUDA's inline PTX as C++."""

import ast
import itertools
import re

from tilex.ir.errors import TilexError, UnsupportedError
from tilex.run.ptx import syntax
from tilex.run.ptx.operands import identifier
from tilex.run.ptx.translate import translate_inline
from tilex.run.threads.tokens import Tokens

_REGISTERS = {"h": "u16", "r": "u32", "f": "u32", "l": "u64", "d": "u64", "n": "u64"}


def respell(tokens: Tokens, at: int) -> None:
    """`asm("text" : outputs : inputs)` becomes a call of a lambda that takes the operands."""
    opening, loc = next(k for k in range(at, len(tokens) + 1) if tokens[k].text in ("(", "")), tokens[at].loc
    inside = list(tokens.outer(tokens.inside(opening)))
    strings = itertools.takewhile(lambda k: tokens[k].text.startswith('"'), inside)
    operands = [k for k in inside if tokens[k].text == "("]
    try:
        text = "".join(ast.literal_eval(tokens[k].text) for k in strings).replace("%%", "%")
        body = [item for item in syntax.statements(text) if not isinstance(item, syntax.Function)]
        constraints = [tokens[k - 1].text.strip('"') for k in operands]
        kinds = [_REGISTERS[re.sub("[=+&]", "", constraint)] for constraint in constraints]
    except (TilexError, KeyError, IndexError, ValueError, SyntaxError) as error:
        raise UnsupportedError("the CPU emulation cannot read this assembly", loc, "use --gpu") from error
    before = after = ""
    for k, (constraint, kind) in enumerate(zip(constraints, kinds, strict=True)):
        register = identifier(f"%{k}")
        before += f"ptx::{kind} {register} = {'0' if '=' in constraint else f'ptx::operand(o{k})'}; "
        after += f" ptx::assign(o{k}, {register});" if constraint[0] in "=+" else ""
    parameters = ", ".join(f"auto&& o{k}" for k in range(len(operands)))
    code = translate_inline(body, loc).replace("__COUNTER__", str(at))
    tokens.drop(range(at, opening))
    tokens.drop(range(opening + 1, operands[0] if operands else tokens[opening].partner))
    for operand, following in zip(operands, [*operands[1:], tokens[opening].partner], strict=False):
        tokens.drop(range(tokens.after(operand), following))
        tokens[tokens[operand].partner].spelling += "," * (operand != operands[-1])
    tokens[at].spelling = f"[]({parameters}) {{ {before}{code}{after} }}"
