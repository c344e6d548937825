"""A launch file's `variants`: one ordinary table for each combination of their values."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilex.ir.errors import InputError
from tilex.ir.launch import Constant, Launch, Term

MAX_VARIANTS = 64
#: Under `variants`, the thread count on the first axis.
_THREADS = "threads"


@dataclass(frozen=True)
class Variant:
    #: The kernel's name in the source, and this variant's own in all that tilex writes.
    kernel: str
    name: str
    launch: Launch
    #: The values that a caller must name, because neither dtypes nor sizes tell them.
    choices: Mapping[str, Constant]


def variants_of(kernel: str, launch: Launch) -> list[Variant]:
    """A table with no `variants` is its own only variant, under the kernel's name."""
    if math.prod(map(len, launch.variants.values())) > MAX_VARIANTS:
        raise InputError(f"{kernel} has more than the limit of {MAX_VARIANTS} variants", launch.loc)
    found = []
    for values in itertools.product(*launch.variants.values()):
        fixed, choices = replace(launch, variants={}), dict[str, Constant]()
        for key, value in zip(launch.variants, values, strict=True):
            fixed, is_implied = _fixed(fixed, key, value)
            choices |= {} if is_implied else {key: value}
        words = [re.sub(r"\W", "_", str(value).lower().replace("-", "m")) for value in values]
        found.append(Variant(kernel, "_".join([kernel, *words]), fixed, choices))
    if len({variant.name for variant in found}) < len(found):
        raise InputError(f"two variants of {kernel} have the same values", launch.loc)
    return found


def _fixed(launch: Launch, key: str, value: Constant) -> tuple[Launch, bool]:
    """The table with one value put in, and whether the arguments of a launch then imply that value."""
    formula: Constant | None
    if key == _THREADS:
        if type(value) is not int:
            raise InputError("the variants of threads must be integers", launch.loc)
        threads: list[Term] = launch.threads or [value]
        formula, fixed = threads[0], replace(launch, threads=[value, *threads[1:]])
    else:
        formula, fixed = launch.constants.get(key), replace(launch, constants={**launch.constants, key: value})
    if isinstance(formula, str) and type(value) is int:
        return replace(fixed, requires=[*launch.requires, _picks(formula, value)]), True
    typed = re.compile(rf"^\s*{re.escape(key)}(?=\s*\[)")
    buffers = {name: typed.sub(lambda _: str(value), text) for name, text in launch.buffers.items()}
    scalars = {name: str(value) if text == key else text for name, text in launch.scalars.items()}
    return replace(fixed, buffers=buffers, scalars=scalars), buffers != launch.buffers


def _picks(formula: str, value: int) -> str:
    """The clause that the formula has this value; for `next_pow2`, bare or clamped, as bounds that are easy to use."""
    match = re.fullmatch(r"\s*(?:(min|max)\((\d+),\s*)?next_pow2\(([^()]*)\)(?(1)\))\s*", formula)
    if match and value.bit_count() == 1:
        clamp, limit, size = match[1], int(match[2] or 0), match[3]
        if value == limit:
            return f"{value // 2} < {size}" if clamp == "min" else f"{size} <= {value}"
        if not clamp or (value < limit) == (clamp == "min"):
            return f"{value // 2} < {size} <= {value}"
    return f"({formula}) == {value}"
