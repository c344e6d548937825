"""Number and character literals."""

import re

from tilex.ir import types
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import INT, LONG, SCALARS, UINT, ULONG
from tilex.lift.cpp.operands import Value, number

_INTEGER = re.compile(r"(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)")
_FLOAT = re.compile(r"(0x[0-9a-f.]+p[+-]?\d+|(?:\d+\.\d*|\.\d+|\d+)(?:e[+-]?\d+)?)(f|h|bf|l|)")
#: No dialect has a double, so a literal without a suffix is a float.
_FLOAT_TYPES = {"h": types.F16, "bf": types.BF16}
_ESCAPES = {"n": 10, "t": 9, "r": 13, "0": 0, "\\": 92, "'": 39, '"': 34}
_MAX_DIGITS = 400


def number_literal(cx: Context, written: str) -> Value:
    text = written.lower().replace("'", "")[:_MAX_DIGITS]
    if match := _INTEGER.fullmatch(text):
        digits, suffix = match.groups()
        value = int(digits, 0 if digits[:2] in ("0x", "0b") else 8 if digits[0] == "0" else 10)
        for ctype in (INT, UINT, LONG, ULONG):
            signed = ctype.dtype.is_signed
            allowed = "u" not in suffix if signed else "u" in suffix or digits[0] == "0" or ctype is ULONG
            if allowed and value <= ctype.dtype.limits[1] and (ctype.size == 8 or "l" not in suffix):
                return number(value, ctype)
    elif (match := _FLOAT.fullmatch(text)) and (match[2] or not match[1].isdigit()):
        try:
            real = float.fromhex(match[1]) if text.startswith("0x") else float(match[1])
            return number(real, SCALARS[_FLOAT_TYPES.get(match[2], types.F32)])
        except (ValueError, OverflowError):
            pass
    raise cx.error(f"{written[:40]} is not a valid number")


def character_literal(cx: Context, written: str) -> Value:
    text = written[1:-1]
    code = ord(text) if len(text) == 1 and text.isascii() else _ESCAPES.get(text[1:]) if text[0] == "\\" else None
    if code is None:
        raise cx.unsupported(f"the character {written}", "write its number")
    return number(code, SCALARS[types.I8])
