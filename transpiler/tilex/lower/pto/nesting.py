"""Which scalars ptoas would print wrongly.

It folds each value that has one use into the expression that uses it, and its printer (MLIR 19's) leaves out the
brackets round the operands of an op that is itself in brackets: `a / ((b - c) * d)` becomes `a / (b - c * d)`.
A value with a second use gets a statement of its own.
"""

import re
from dataclasses import dataclass

_CHOICE, _CONJUNCTION, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _CAST, _ATOM = range(8)
_PRECEDENCE = {
    **dict.fromkeys(("select", "minsi", "maxsi", "minui", "maxui", "shrsi"), _CHOICE),
    **{"cmpi": _COMPARISON, "cmpf": _CONJUNCTION, "subf": _SUM, "constant": _ATOM},
    **dict.fromkeys(("mulf", "divf", "divsi", "remsi"), _PRODUCT),
}
#: These are printed as unsigned arithmetic between casts. In brackets, they lose only the cast back to signed.
_WRAPPED = frozenset({"addi", "subi", "muli", "andi", "ori", "xori", "shli", "divui", "remui", "shrui"})


@dataclass(frozen=True)
class _Printed:
    precedence: int = _ATOM
    #: Whether brackets round it change its value, and whether they make it unsigned.
    breaks: bool = False
    loses_sign: bool = False


class Nesting:
    def __init__(self) -> None:
        self._printed: dict[str, _Printed] = {}

    def is_at_risk(self, value: str, precedence: int = _CAST, minds_sign: bool = False) -> bool:
        """Whether an op of this precedence must not be the value's only use. A `True` is taken to be acted on."""
        printed = self._printed.get(value, _Printed())
        at_risk = printed.precedence <= precedence and (printed.breaks or (printed.loses_sign and minds_sign))
        if at_risk:
            del self._printed[value]
        return at_risk

    def note(self, result: str, text: str) -> list[str]:
        """Learn of an op, and give its operands that need a second use."""
        if not text.startswith("arith."):
            return []
        op, operands, kind = text.split()[0].removeprefix("arith."), re.findall(r"%\w+", text), text.split()[-1]
        is_wrapped = op in _WRAPPED and kind != "i1"
        precedence = _LOGIC if op in _WRAPPED and kind == "i1" else _PRECEDENCE.get(op, _CAST)
        casts_operands = is_wrapped or op.endswith("ui") or op == "shrsi" or text.startswith("arith.cmpi u")
        minds_sign = op in ("extsi", "sitofp") or (op == "index_cast" and kind == "i64")
        risky = [v for v in operands if self.is_at_risk(v, _CAST if casts_operands else precedence, minds_sign)]
        if op in ("extui", "shrsi"):  # these are printed as several ops, of which an inner one may be in brackets
            risky += [v for v in operands if self._printed.pop(v, _Printed()).precedence < _CAST]
        inner = [self._printed.get(value, _Printed()).precedence for value in operands]
        if is_wrapped:
            breaks = op == "shrui" or kind in ("i8", "i16")
        elif op == "select":
            breaks = inner[0] == _CHOICE
        else:
            # The operands of a minimum, a maximum or a float comparison are used twice.
            breaks = (
                op[:3] not in ("min", "max")
                and op != "cmpf"
                and any(p < _CAST and p <= max(precedence, _LOGIC) for p in inner)
            )
        self._printed[result] = _Printed(precedence, breaks or op == "shrsi", is_wrapped)
        return risky
