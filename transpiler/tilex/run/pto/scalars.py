"""The `arith` dialect. Integers are held signed, and None stands for a value read from undefined memory."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilex.run.pto.syntax import Op
from tilex.run.pto.types import DTYPES, Fault, is_float, require

#: ptoas gives `index` this many bits.
INDEX_BITS = 32
Function = Callable[..., Any]


def bits_of(kind: str) -> int:
    return INDEX_BITS if kind == "index" else 1 if kind == "i1" else DTYPES[kind].itemsize * 8


def fitted(value: Any, kind: str) -> Any:
    """A number as this type holds it. Integers wrap, but an index that does not fit is a fault."""
    if is_float(kind):
        return float(DTYPES[kind].type(value))
    half = 1 << (bits_of(kind) - 1)
    if kind == "index" and not -half <= value < half:
        raise Fault("overflow", f"gives {value}, which an index of {INDEX_BITS} bits cannot hold")
    return (int(value) + half) % (2 * half) - half


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _whole(x: float, least: int, bits: int) -> int | None:
    return int(x) if math.isfinite(x) and least <= int(x) < least + (1 << bits) else None


_SIGNED: dict[str, Function] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "divsi": _quotient,
    "remsi": lambda a, b: a - _quotient(a, b) * b,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "maxsi": max,
    "minsi": min,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
}
_UNSIGNED = {
    name.replace("si", "ui"): _SIGNED[name] for name in ("divsi", "remsi", "ceildivsi", "maxsi", "minsi", "shrsi")
}
_REAL: dict[str, Function] = {
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
}
#: Whether each cast takes a float, and gives one.
_CASTS = dict.fromkeys(("index_cast", "index_castui", "extsi", "extui", "trunci"), (False, False))
_CASTS |= {"extf": (True, True), "truncf": (True, True), "sitofp": (False, True), "uitofp": (False, True)}
_CASTS |= {"fptosi": (True, False), "fptoui": (True, False)}


def _constant(op: Op, kind: str) -> Any:
    text = op.words[0] if op.words else ""
    if text in ("true", "false"):
        return -(text == "true")
    try:
        if is_float(kind) and "x" in text:
            return float(np.array(int(text, 16), f"u{DTYPES[kind].itemsize}").view(DTYPES[kind]))
        require(is_float(kind) == ("." in text), "type", f"has the literal {text}, which is no {kind}")
        return fitted(float(text) if is_float(kind) else int(text, 16 if "x" in text else 10), kind)
    except (ValueError, OverflowError) as error:
        raise Fault("input", f"has the literal {text[:40]!r}") from error


def _comparison(op: Op, kind: str) -> Function:
    word = op.words[0] if op.words else ""
    require(is_float(kind) == (op.name == "arith.cmpf"), "type", f"does not take {kind}")
    if word in ("ord", "uno") and is_float(kind):
        return lambda a, b: -((a != a or b != b) == (word == "uno"))
    require(word[-2:] in ("eq", "ne", "lt", "le", "gt", "ge"), "input", f"has the predicate {word}")
    test, mask = getattr(operator, word[-2:]), (1 << bits_of(kind)) - 1
    if is_float(kind):
        return lambda a, b: -(word[0] == "u" if a != a or b != b else test(a, b))
    return (lambda a, b: -test(a & mask, b & mask)) if word[0] == "u" else (lambda a, b: -test(a, b))


def _cast(name: str, source: str, target: str) -> Function:
    bits, mask = bits_of(target), (1 << bits_of(source)) - 1
    if name == "bitcast":
        require(bits == bits_of(source) > 1 and "index" not in (source, target), "type", "needs types of one width")
        return lambda x: fitted(np.array(x).astype(DTYPES[source]).view(DTYPES[target])[()], target)
    fits = _CASTS[name] == (is_float(source), is_float(target)) and ("index" in name) == ("index" in (source, target))
    if name.startswith(("ext", "trunc")):
        fits &= bits > bits_of(source) if name.startswith("ext") else bits < bits_of(source)
    require(fits, "type", f"cannot turn {source} into {target}")
    if name.startswith("fpto"):
        least = -(1 << (bits - 1)) if name == "fptosi" else 0
        return lambda x: None if (whole := _whole(x, least, bits)) is None else fitted(whole, target)
    return (lambda x: fitted(x & mask, target)) if "ui" in name else (lambda x: fitted(x, target))


def _integer_function(name: str, kind: str) -> Function:
    function, bits = _SIGNED.get(name) or _UNSIGNED[name], bits_of(kind)
    mask = (1 << bits) - 1 if name in _UNSIGNED else -1

    def compute(a: int, b: int) -> Any:
        if name.startswith("sh") and not 0 <= b < bits:
            return None
        if b == 0 and ("div" in name or "rem" in name):
            raise Fault("overflow", "divides by zero")
        return fitted(function(a & mask, b & mask), kind)

    return compute


def arithmetic(op: Op) -> tuple[list[str], str, Function]:
    """An operation's operand types, its result type, and what it computes."""
    name = op.name.removeprefix("arith.")
    kind = op.types[0] if op.types else "i1"
    require(all(each in DTYPES or each in ("index", "i1") for each in op.types), "unsupported", f"takes {op.types}")
    require(name != "addf", "type", "is not lowered by ptoas: subtract the negation")
    if name == "constant":
        value = _constant(op, kind)
        return [], kind, lambda: value
    if name in ("cmpi", "cmpf"):
        return [kind, kind], "i1", _comparison(op, kind)
    if name in _CASTS or name == "bitcast":
        require(len(op.types) == 2, "input", "needs two types")
        return [kind], op.types[1], _cast(name, kind, op.types[1])
    require(name in _REAL or name in _SIGNED or name in _UNSIGNED, "unsupported", "is not interpreted")
    require(is_float(kind) == (name in _REAL) and kind[0] not in "su", "type", f"does not take {kind}")
    if name in _REAL:
        return [kind] * (1 if name == "negf" else 2), kind, lambda *values: fitted(_REAL[name](*values), kind)
    return [kind, kind], kind, _integer_function(name, kind)
