"""The PTX instructions that compute on one thread's registers. A `KeyError` means that a form is not emulated."""

from tilex.run.ptx.operands import FLOATS, TYPE, bits, encoded, parts, value
from tilex.run.ptx.syntax import Instruction, bits_of

_BOTH = {"add": "{0} + {1}", "sub": "{0} - {1}", "neg": "-{0}"}
_FLOAT = _BOTH | {
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "abs": "__builtin_fabs({0})",
    "rcp": "1.0 / {0}",
    "rsqrt": "1.0 / __builtin_sqrt({0})",
    "copysign": "__builtin_copysign({1}, {0})",
    "ex2": "__builtin_exp2({0})",
    "lg2": "__builtin_log2({0})",
    **dict.fromkeys(("fma", "mad"), "ptx::fused({0}, {1}, {2})"),
    **{name: f"__builtin_{name}({{0}})" for name in ("sqrt", "sin", "cos", "tanh")},
}
_INTEGER = _BOTH | {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "cnot": "!{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "div": "tilex::Dividend{{{0}}} / {1}",
    "rem": "tilex::Dividend{{{0}}} % {1}",
    "lop3": "ptx::lop3({0}, {1}, {2}, {3})",
    "prmt": "ptx::prmt({0}, {1}, {2})",
}
#: Operations whose first operands have the instruction's type, and whose others count bits.
_COUNTED = {"shl": 1, "shr": 1, "bfe": 1, "bfi": 2, "popc": 1, "clz": 1, "brev": 1, "bfind": 1, "szext": 1, "bmsk": 0}
_ORDERED = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_CLASSES = {"finite": "isfinite({})", "infinite": "isinf({})", "notanumber": "isnan({})", "normal": "isnormal({})"}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}


def types_of(instruction: Instruction) -> list[str]:
    return [word for word in instruction.words if TYPE.fullmatch(word)]


def _halves(raw: str) -> list[str]:
    return [f"ptx::u16({raw})", f"ptx::u16({raw} >> 16)"]


def _pair(low: str, high: str) -> str:
    return f"ptx::u16({low}) | ptx::u32({high}) << 16"


def operate(opcode: str, words: tuple[str, ...], type_name: str, raw: list[str]) -> str:
    """The bits of an operation's result, from the bits of its operands."""
    if type_name.endswith("x2"):
        lanes = zip(*map(_halves, raw), strict=True)
        return _pair(*(operate(opcode, words, type_name[:-2], list(lane)) for lane in lanes))
    numbers = [value(item, type_name, "ftz" in words) for item in raw]
    if {"cc", "xorsign", "oob"} & set(words) or ("sat" in words and type_name not in FLOATS):
        raise KeyError(words)
    if opcode in ("min", "max"):
        result = f"ptx::{opcode}{'_or_nan' * ('NaN' in words)}({', '.join(numbers)})"
        return encoded(f"ptx::relu({result})" if "relu" in words else result, type_name)
    if type_name in FLOATS:
        is_exact = type_name != "f32" or {"rz", "rm", "rp"} & set(words)
        return encoded(_FLOAT[opcode].format(*(f"double({n})" if is_exact else n for n in numbers)), type_name, words)
    if opcode in ("mul", "mad"):
        product = f"ptx::mul_{words[0]}({numbers[0]}, {numbers[1]})"
        return f"{product} + {raw[2]}" if opcode == "mad" else product
    if opcode in _COUNTED:
        typed = _COUNTED[opcode]
        variant = "".join(f"_{word}" for word in words if word in ("shiftamt", "wrap"))
        return f"ptx::{opcode}{variant}({', '.join([*numbers[:typed], *(f'ptx::u32({r})' for r in raw[typed:])])})"
    if opcode == "shf":
        amount = f"{numbers[2]} & 31" if "wrap" in words else f"ptx::min({numbers[2]}, 32u)"
        whole = f"(ptx::u64({numbers[1]}) << 32 | {numbers[0]})"
        return f"{whole} << ({amount}) >> 32" if "l" in words else f"{whole} >> ({amount})"
    if opcode == "prmt" and len(words) > 1:
        raise KeyError(words)
    return f"!{numbers[0]}" if (opcode, type_name) == ("not", "pred") else _INTEGER[opcode].format(*numbers)


def _test(word: str, a: str, b: str) -> str:
    unordered = f"({a} != {a} || {b} != {b})"
    if word in ("nan", "num"):
        return "!" * (word == "num") + unordered
    if word.removesuffix("u") in _ORDERED and word not in _ORDERED:
        return f"({a} {_ORDERED[word[:-1]]} {b} || {unordered})"
    return f"({a} < {b} || {a} > {b})" if word == "ne" else f"({a} {(_ORDERED | _UNSIGNED)[word]} {b})"


def _compare(instruction: Instruction) -> str:
    words, (*result_type, type_name) = instruction.words, types_of(instruction)
    target, *sources = instruction.operands
    raw, is_pair = [bits(source, type_name) for source in sources[:2]], type_name.endswith("x2")
    lanes = zip(*map(_halves, raw), strict=True) if is_pair else [tuple(raw)]
    type_name = type_name.removesuffix("x2")
    tests = [_test(words[0], *(value(item, type_name, "ftz" in words) for item in lane)) for lane in lanes]
    tests += [] if is_pair else [f"!{tests[0]}"]
    if words[1] in _LOGIC:
        tests = [f"({test} {_LOGIC[words[1]]} bool({bits(sources[2])}))" for test in tests]
    if instruction.opcode == "set":
        kind = result_type[0].removesuffix("x2")
        marks = [f"({test} ? {encoded('1', kind) if kind in FLOATS else '~0u'} : 0)" for test in tests]
        return f"{bits(target)} = {_pair(*marks) if is_pair else marks[0]};"
    targets = [bits(name.strip()) for name in target.split("|")]
    if len(targets) == 1:
        return f"{targets[0]} = {tests[0]};"
    return f"{{ bool p = {tests[0]}, q = {tests[1]}; {targets[0]} = p, {targets[1]} = q; }}"


def _convert(instruction: Instruction) -> str:
    words, (to, source) = instruction.words, types_of(instruction)
    if "satfinite" in words or "pack" in words or source.endswith("x2"):
        raise KeyError(words)
    numbers = [value(bits(item, source), source, "ftz" in words) for item in instruction.operands[1:]]
    for word in _WHOLE.keys() & words:
        numbers = [f"__builtin_{_WHOLE[word]}({number})" for number in numbers]
    if to.endswith("x2"):
        return _pair(*(encoded(number, to[:-2], words) for number in numbers[::-1]))
    if to not in FLOATS and (source in FLOATS or "sat" in words):
        return f"ptx::clamped<ptx::{to}>({numbers[0]})"
    return encoded(numbers[0], to, words)


def _move(instruction: Instruction) -> str:
    [type_name] = types_of(instruction)
    targets, sources = map(parts, instruction.operands)
    width = bits_of(type_name) // max(len(targets), len(sources))
    if len(targets) > 1:
        pieces = "".join(f" {bits(target)} = ptx::u{width}(w >> {k * width});" for k, target in enumerate(targets))
        return f"{{ ptx::u64 w = {bits(sources[0])};{pieces} }}"
    if len(sources) > 1:
        whole = " | ".join(f"ptx::u64(ptx::u{width}({bits(s)})) << {k * width}" for k, s in enumerate(sources))
        return f"{bits(targets[0])} = {whole};"
    return f"{bits(targets[0])} = {bits(sources[0], type_name)};"


def compute(instruction: Instruction) -> str:
    """One C++ statement."""
    opcode, words, types = instruction.opcode, instruction.words, types_of(instruction)
    if opcode in ("setp", "set"):
        return _compare(instruction)
    if opcode == "mov":
        return _move(instruction)
    target, *sources = instruction.operands
    raw = [bits(source, types[-1]) for source in sources]
    if opcode == "cvt":
        result = _convert(instruction)
    elif opcode == "selp":
        result = f"{raw[2]} ? {raw[0]} : {raw[1]}"
    elif opcode == "testp":
        result = "__builtin_" + _CLASSES[words[0]].format(value(raw[0], types[0]))
    elif opcode == "dp4a":
        result = f"ptx::dp4a<ptx::{types[0][0]}8, ptx::{types[1][0]}8>({', '.join(raw)})"
    else:
        result = operate(opcode, words, types[-1], raw)
    return f"{bits(target)} = {result};"
