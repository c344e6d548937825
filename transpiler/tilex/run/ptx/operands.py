"""PTX operands as C++. A register holds bits, and each instruction says how to read them."""

import re
import struct

from tilex.run.ptx.syntax import bits_of, split_operands

FLOATS = ("f16", "bf16", "tf32", "f32", "f64")
TYPE = re.compile(r"pred|[bsu](8|16|32|64)|[su]16x2|b?f16(x2)?|tf32|f32|f64")
_TRIPLES = {"tid": "self->position", "ntid": "block_size", "ctaid": "block_position", "nctaid": "grid_size"}
_SPECIAL = {
    **{f"%{name}.{axis}": f"tilex::{triple}.{axis}" for name, triple in _TRIPLES.items() for axis in "xyz"},
    "%laneid": "tilex::lane()",
    "%warpid": "(tilex::self->index / 32)",
    "%lanemask_eq": "(1u << tilex::lane())",
    "%lanemask_lt": "((1u << tilex::lane()) - 1)",
    "%lanemask_le": "((2u << tilex::lane()) - 1)",
    "%lanemask_gt": "(~1u << tilex::lane())",
    "%lanemask_ge": "(~0u << tilex::lane())",
    "WARP_SZ": "32",
    "_": "ptx::discarded",
}


def identifier(name: str) -> str:
    return "ptx_" + name.replace("%", "R").replace("$", "S")


def register_type(type_name: str) -> str:
    return "bool" if type_name == "pred" else f"ptx::u{bits_of(type_name)}"


def bits(operand: str, type_name: str = "b64") -> str:
    """An operand's bits: of a register, a literal, or the address of a variable."""
    if operand in _SPECIAL:
        return _SPECIAL[operand]
    if operand.startswith("!"):
        return f"!{bits(operand[1:])}"
    if re.fullmatch(r"0[fFdD][\da-fA-F]{8,16}", operand):
        return f"0x{operand[2:]}ull"
    if type_name in ("f32", "f64") and re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", operand):
        return f"0x{struct.pack('>f' if type_name == 'f32' else '>d', float(operand)).hex()}ull"
    if re.fullmatch(r"-?(0[xX][\da-fA-F]+|\d+)U?", operand):
        return f"({operand.rstrip('U')}ull)"
    base, plus, offset = operand.partition("+")
    if not re.fullmatch(r"[\w$%]+", base.strip()):
        raise KeyError(operand)
    return f"({bits(base.strip())} + {bits(offset.strip())})" if plus else identifier(base)


def parts(operand: str) -> list[str]:
    """The members of `{a, b}` or `(a, b)`; any other operand is its own only member."""
    return split_operands(operand[1:-1]) if operand[0] in "{(" else [operand]


def value(raw: str, type_name: str, flush: bool = False) -> str:
    """Bits as a C++ number. All floats of up to 32 bits are `float`."""
    if type_name in FLOATS:
        read = f"ptx::{type_name}({raw})"
        return f"ptx::flush({read})" if flush and type_name == "f32" else read
    return f"bool({raw})" if type_name == "pred" else f"ptx::{type_name.replace('b', 'u')}({raw})"


def encoded(number: str, type_name: str, words: tuple[str, ...] = ()) -> str:
    """A C++ number as the bits of a type, after the instruction's rounding and clamping."""
    if type_name not in FLOATS:
        return value(number, type_name)
    for word in ("relu", "sat"):
        number = f"ptx::{word}({number})" if word in words else number
    mode = next((word for word in words if word in ("rz", "rm", "rp", "rna")), None)
    if mode or type_name == "tf32":
        number = f"ptx::rounded({number}, ptx::{type_name}_format, ptx::{mode or 'rn'})"
    if "ftz" in words and type_name == "f32":
        number = f"ptx::flush({number})"
    return f"ptx::of_{type_name}({number})"


def address(operand: str, words: tuple[str, ...], size: int | str) -> str:
    """A host pointer for `[base + offset]`, checked for alignment and, in shared memory, for bounds."""
    space = next((word for word in words if word in ("shared", "local", "const", "param")), "global")
    return f"ptx::in_{space}({bits(operand[1:-1].strip())}, {size})"
