"""The vector operations that work element by element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilex.run.job import Array
from tilex.run.pto.instruction import (
    ELEMENTS,
    NUMBERS,
    REALS,
    WORDS,
    Use,
    instruction,
    name_of,
    require_apart,
    require_same_valid,
)
from tilex.run.pto.memory import Tile
from tilex.run.pto.types import DTYPES, is_float, require

Run = Callable[..., None]
REPEAT_BYTES = 256
_SHORT, _INTEGERS = "i8 ui8 i16 ui16", "i16 ui16 i32 ui32"
UNARY: dict[str, tuple[Callable[[Array], Any], str]] = {
    "tabs": (np.abs, REALS),
    "tneg": (np.negative, NUMBERS),
    "texp": (np.exp, REALS),
    "tlog": (np.log, REALS),
    "tsqrt": (np.sqrt, REALS),
    "trsqrt": (lambda x: 1 / np.sqrt(x.astype(np.float32)), REALS),
    "trecip": (np.reciprocal, REALS),
    "trelu": (lambda x: np.maximum(x, 0), f"{REALS} i32"),
    "tnot": (np.invert, "i16 ui16"),
}
BINARY: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "add": (np.add, NUMBERS),
    "sub": (np.subtract, NUMBERS),
    "mul": (np.multiply, NUMBERS),
    "div": (np.divide, REALS),
    "max": (np.maximum, NUMBERS),
    "min": (np.minimum, NUMBERS),
    "fmod": (np.fmod, "f32"),
    "and": (np.bitwise_and, _SHORT),
    "or": (np.bitwise_or, _SHORT),
    "xor": (np.bitwise_xor, _SHORT),
    "shl": (np.left_shift, _INTEGERS),
    "shr": (np.right_shift, _INTEGERS),
}
_BITWISE = ("and", "or", "xor")


def constant(value: Any, element: str) -> tuple[Array, bool]:
    """A scalar operand as an element, and whether it is garbage."""
    return np.array(0 if value is None else value).astype(DTYPES[element]), value is None


@instruction(*UNARY)
def _unary(use: Use) -> Run:
    name = name_of(use)
    use.takes(*((2, 3) if name == "trsqrt" else (2,)))
    function, elements = UNARY[name]
    use.alike(elements, 0, -1)

    def run(source: Tile, *rest: Tile) -> None:
        target = rest[-1]
        require_same_valid(source, target)
        if name == "trecip":
            require_apart(source, target)
        values, garbage = source.read()
        bits = source.garbage[: source.valid[0], : source.valid[1]].copy() if name == "tnot" else None
        target.write(function(values), garbage)
        if bits is not None:
            target.garbage[: target.valid[0], : target.valid[1]] = bits

    return run


def _garbage_bits(name: str, a: Tile, b: Tile) -> Array:
    """Bit operations combine comparisons' results, so they keep garbage bit by bit."""
    part = slice(a.valid[0]), slice(a.valid[1])
    bits: Array = a.garbage[part] | b.garbage[part]
    for tile in (a, b) if name != "xor" else ():
        values = tile.values[part].view(bits.dtype)
        bits &= (values if name == "and" else ~values) | tile.garbage[part]
    return bits


@instruction(*(f"t{name}" for name in BINARY))
def _binary(use: Use) -> Run:
    name = name_of(use)[1:]
    use.takes(4 if name == "xor" else 3)
    function, elements = BINARY[name]
    use.alike(elements, *range(len(use.types)))

    def run(a: Tile, b: Tile, *rest: Tile) -> None:
        *work, target = rest
        require_same_valid(a, b, *rest)
        (x, x_garbage), (y, y_garbage) = a.read(), b.read()
        bits = _garbage_bits(name, a, b) if name in _BITWISE else None
        for tile in work:
            require_apart(tile, target)
            tile.clobber()
        target.write(function(x, y), x_garbage | y_garbage)
        if bits is not None:
            target.garbage[: target.valid[0], : target.valid[1]] = bits

    return run


@instruction(*(f"t{name}s" for name in BINARY if name != "xor"), "tlrelu", "taxpy")
def _with_scalar(use: Use) -> Run:
    use.takes(3)
    name = name_of(use)[1:].removesuffix("s")
    function, elements = BINARY.get(name, (lambda x, y: np.where(x > 0, x, x * y), REALS))
    is_reversed = name == "div" and isinstance(use.types[0], str)
    element = use.tile(is_reversed, elements).element
    use.tile(2, f"{element} f32" if name == "axpy" else element)
    use.scalar(not is_reversed, element, *(() if is_float(element) else ("i16", "i32")))

    def run(first: Any, second: Any, target: Tile) -> None:
        source, scalar = (second, first) if is_reversed else (first, second)
        require_same_valid(source, target)
        if name in _BITWISE:
            require_apart(source, target)
        if name.startswith("sh") and scalar is not None:
            require(0 <= scalar <= DTYPES[element].itemsize * 8, "capacity", f"shifts by {scalar}")
        (x, garbage), (y, is_garbage) = source.read(), constant(scalar, element)
        if name == "axpy":
            old, old_garbage = target.read()
            target.write(old + x.astype(np.float32) * y, garbage | is_garbage | old_garbage)
        else:
            target.write(function(y, x) if is_reversed else function(x, y), garbage | is_garbage)

    return run


@instruction("tpartadd", "tpartmul", "tpartmax", "tpartmin")
def _partial(use: Use) -> Run:
    use.takes(3)
    use.alike(NUMBERS, 0, 1, 2)
    function = BINARY[name_of(use)[5:]][0]

    def run(a: Tile, b: Tile, target: Tile) -> None:
        whole, part = (a, b) if a.valid == target.valid else (b, a)
        require_same_valid(whole, target)
        require(
            part.valid <= whole.valid and part.valid[1] <= whole.valid[1], "type", "has a source larger than its result"
        )
        (x, x_garbage), (y, y_garbage) = whole.read(part.valid), part.read()
        combined = function(x, y)
        target.write(*whole.read())
        target.write(combined, x_garbage | y_garbage, part.valid)

    return run


@instruction("texpands")
def _fill(use: Use) -> Run:
    use.takes(2)
    element = use.tile(1, f"{NUMBERS} bf16", "vec mat").element
    use.scalar(0, element)
    return lambda value, target: target.write(*constant(value, element))


@instruction("tcmp", "tcmps")
def _compare(use: Use) -> Run:
    """Results are packed into bits, and whole repeats are written."""
    use.takes(3)
    has_scalar, mode = name_of(use) == "tcmps", use.op.choice("cmpMode", "eq").lower()
    tests = {
        "eq": np.equal,
        "ne": np.not_equal,
        "lt": np.less,
        "le": np.less_equal,
        "gt": np.greater,
        "ge": np.greater_equal,
    }
    kind = use.alike(f"{REALS} i32", 0, 0 if has_scalar else 1)
    use.tile(2, "i8 ui8")
    if has_scalar:
        use.scalar(1, kind.element)
    require(mode in tests, "input", f"has the mode {mode}")
    require(kind.element != "i32" or mode in ("eq", "ne"), "type", "compares i32 only for equality on this chip")
    lanes = REPEAT_BYTES // kind.dtype.itemsize

    def run(a: Tile, b: Any, target: Tile) -> None:
        require_same_valid(a, *(() if has_scalar else (b,)))
        require_same_valid(a, target, axes=slice(1))
        (x, x_garbage), (y, y_garbage) = a.read(), constant(b, kind.element) if has_scalar else b.read()
        rows, columns = a.valid
        bits = np.ones((2, rows, -(-columns // lanes) * lanes), bool)
        bits[0, :, :columns], bits[1, :, :columns] = tests[mode](x, y), x_garbage | y_garbage
        values, garbage = np.packbits(bits, axis=2, bitorder="little").view(np.int8)
        target.write(values, False, values.shape)
        target.garbage[:rows, : values.shape[1]] = garbage

    return run


@instruction("tsel", "tsels")
def _select(use: Use) -> Run:
    use.takes(5)
    has_scalar = name_of(use) == "tsels"
    element = use.alike(REALS if has_scalar else WORDS, 1, 1 if has_scalar else 2, 4).element
    use.tile(0, ELEMENTS)
    use.tile(2 if has_scalar else 3)
    if has_scalar:
        use.scalar(3, element)

    def run(mask: Tile, a: Tile, third: Tile, fourth: Any, target: Tile) -> None:
        rows, columns = target.valid
        fits = rows <= mask.type.shape[0] and columns <= mask.type.shape[1] * mask.type.dtype.itemsize * 8
        require(fits, "bounds", "has a mask with too few bits")
        chosen, is_unknown = (
            np.unpackbits(plane[:rows].view(np.uint8), axis=1, count=columns, bitorder="little").view(bool)
            for plane in (mask.values, mask.garbage)
        )
        if has_scalar:
            require_same_valid(a, target)
        x, x_garbage = a.read(target.valid)
        y, y_garbage = constant(fourth, element) if has_scalar else third.read(target.valid)
        result = np.where(chosen, x, y), is_unknown | np.where(chosen, x_garbage, y_garbage)
        work = third if has_scalar else fourth
        require_apart(work, target)
        work.flat()[1][: 8 // work.type.dtype.itemsize] = -1
        target.write(*result)

    return run


#: What each element type converts to.
_CONVERSIONS = {
    "i8": "f16",
    "ui8": "f16",
    "i16": "f16 f32",
    "i32": "i16 i64 f32",
    "i64": "i32 f32",
    "f16": "i8 ui8 i16 i32 f32",
    "bf16": "i32 f32",
    "f32": "i16 i32 i64 f16 bf16 f32",
}
#: The significant bits of each float type, and its largest exponent.
_FORMATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127)}
_WHOLE: dict[str, Callable[[Array], Any]] = {
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "TRUNC": np.trunc,
    "ROUND": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "ODD": lambda x: np.where(x == np.trunc(x), x, 2 * np.trunc(x / 2) + np.sign(x)),
}


def _narrowed(x: Array, element: str, mode: str) -> Array:
    """Wide floats rounded to the numbers of a narrower type."""
    digits, exponent = _FORMATS[element]
    unit = np.maximum(np.frexp(x)[1] - 1, 1 - exponent) - digits + 1
    result = np.ldexp(_WHOLE.get(mode, np.rint)(np.ldexp(x, -unit)), unit)
    top = (2**digits - 1) * 2.0 ** (exponent - digits + 1)
    most, least = (np.inf if mode not in (side, "TRUNC", "ODD") else top for side in ("FLOOR", "CEIL"))
    return np.where(np.isfinite(x), result.clip(-least, most), x).astype(np.float64)


@instruction("tcvt")
def _convert(use: Use) -> Run:
    use.takes(2, 3)
    source, target = use.tile(0).element, use.tile(-1).element
    require(target in _CONVERSIONS.get(source, "").split(), "type", f"cannot turn {source} into {target} on this chip")
    require(use.tile(0).shape == use.tile(-1).shape, "type", "needs tiles of one shape")
    mode = use.op.choice("rmode", "RINT")
    narrows = DTYPES[target].itemsize < DTYPES[source].itemsize or (source, target) == ("f16", "i16")
    saturates = not narrows or use.op.choice("sat_mode", "OFF") == "ON"

    def run(tile: Tile, *rest: Tile) -> None:
        result = rest[-1]
        if DTYPES[target].itemsize != DTYPES[source].itemsize:
            require_apart(tile, result)
        x, garbage = tile.read(result.valid)
        if not is_float(source) and not is_float(target):
            limits = np.iinfo(DTYPES[target])
            x = x.astype(np.int64).clip(limits.min, limits.max) if saturates else x
        elif source == target:
            x = _WHOLE.get(mode, np.rint)(x.astype(np.float64))
        elif is_float(target) and (mode in _WHOLE or source == "i64"):
            x = _narrowed(
                x.astype(np.float64).astype(np.longdouble) if is_float(source) else x.astype(np.longdouble),
                target,
                mode,
            )
        elif not is_float(target):
            limits, whole = np.iinfo(DTYPES[target]), _WHOLE.get(mode, np.rint)(x.astype(np.float64))
            is_high, is_low = whole >= limits.max + 1.0, whole < limits.min
            x = np.where(is_high, limits.max, np.nan_to_num(whole).clip(limits.min, None).astype(np.int64))
            # Without saturation, what an out-of-range value becomes is not documented.
            garbage = garbage if saturates else garbage | is_high | is_low
        result.write(x.astype(DTYPES[target]), garbage)

    return run
