"""The PTX instructions that touch memory or other threads. A `KeyError` means that a form is not emulated."""

import re
from collections.abc import Callable

from tilex.run.ptx.arithmetic import operate, types_of
from tilex.run.ptx.operands import address, bits, parts
from tilex.run.ptx.syntax import Instruction, bits_of

_ATOMIC_FORMS = {
    "exch": "{0}",
    "cas": "old == decltype(old)({0}) ? {1} : old",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
}
_OPERATIONS = ("add", "min", "max", "and", "or", "xor", *_ATOMIC_FORMS)


def _element(type_name: str) -> str:
    return f"ptx::{'s' if type_name[0] == 's' else 'u'}{bits_of(type_name)}"


def _transfer(instruction: Instruction) -> str:
    [type_name], is_load = types_of(instruction), instruction.opcode != "st"
    place, registers = instruction.operands[1::-1] if is_load else instruction.operands[:2]
    members = [bits(member, type_name) for member in parts(registers)]
    pointer = address(place, instruction.words, len(members) * bits_of(type_name) // 8)
    moves = (f" {member} = p[{k}];" if is_load else f" p[{k}] = {member};" for k, member in enumerate(members))
    return f"{{ auto* p = (volatile {_element(type_name)}*){pointer};{''.join(moves)} }}"


def _atomic(instruction: Instruction) -> str:
    [type_name], words = types_of(instruction), instruction.words
    target, place, *sources = (*(["_"] if instruction.opcode == "red" else []), *instruction.operands)
    op = next(word for word in words if word in _OPERATIONS)
    lanes = list(zip(*map(parts, sources[: 1 + (op == "cas")]), strict=True))
    steps = []
    for k, (lane, result) in enumerate(zip(lanes, parts(target) * len(lanes), strict=False)):
        raw = [bits(source, type_name) for source in lane]
        new = _ATOMIC_FORMS[op].format(*raw) if op in _ATOMIC_FORMS else operate(op, (), type_name, ["old", *raw])
        steps.append(f" {{ auto old = p[{k}]; p[{k}] = {new}; {bits(result)} = old; }}")
    pointer = address(place, words, len(lanes) * bits_of(type_name) // 8)
    return f"{{ tilex::used_atomics = true; auto* p = (ptx::u{bits_of(type_name)}*){pointer};{''.join(steps)} }}"


def _convert_address(instruction: Instruction) -> str:
    target, source = map(bits, instruction.operands)
    if "to" in instruction.words:
        return f"{target} = {f'tilex::shared_address((void*){source})' if 'shared' in instruction.words else source};"
    return f"{target} = ptx::u64({address(f'[{instruction.operands[1]}]', instruction.words, 0)});"


def _barrier(instruction: Instruction) -> str:
    words, operands = instruction.words, [bits(operand) for operand in instruction.operands]
    if "warp" in words:
        return f"ptx::ballot({operands[0]}, true);"
    if "red" in words and len(operands) == 3:
        count = f"ptx::block_count(__COUNTER__, {'!' * ('and' in words)}{operands[2]})"
        return f"{operands[0]} = {'!' * ('and' in words)}{count};"
    if "sync" not in words or "cluster" in words:
        raise KeyError(words)
    return f"ptx::barrier(__COUNTER__, {operands[1] if len(operands) > 1 else 0});"


def _shuffle(instruction: Instruction) -> str:
    targets, *sources = instruction.operands
    target, valid, *_ = (*(bits(name.strip()) for name in targets.split("|")), bits("_"))
    call = f"ptx::shuffle(ptx::{instruction.words[1]}, {', '.join(map(bits, sources))})"
    return f"{{ auto got = {call}; {target} = got.value, {valid} = got.valid; }}"


def _vote(instruction: Instruction) -> str:
    target, vote, mask = map(bits, instruction.operands)
    yes, no = f"ptx::ballot({mask}, {vote})", f"ptx::ballot({mask}, !{vote})"
    results = {"ballot": yes, "any": yes, "all": f"!{no}", "uni": f"!{yes} | !{no}"}
    return f"{target} = {results[instruction.words[1]]};"


def _reduce(instruction: Instruction) -> str:
    target, source, mask = map(bits, instruction.operands)
    combine = operate(instruction.words[1], (), types_of(instruction)[0], ["a", "b"])
    return f"{target} = ptx::reduce({mask}, {source}, [](ptx::u32 a, ptx::u32 b) -> ptx::u32 {{ return {combine}; }});"


def _registers(operand: str, type_name: str = "b32") -> str:
    return f"{{{', '.join(f'ptx::u32({bits(member, type_name)})' for member in parts(operand))}}}"


def _unpacked(operand: str, call: str) -> str:
    return f"{{ auto got = {call};{''.join(f' {bits(r)} = got.r[{k}];' for k, r in enumerate(parts(operand)))} }}"


def _multiply(instruction: Instruction) -> str:
    words, (result, left, right, total) = instruction.words, types_of(instruction)
    [depth] = [match[1] for word in words if (match := re.fullmatch(r"m16n8k(\d+)", word))]
    if words[3:5] != ("row", "col") or "satfinite" in words or "f64" in words:
        raise KeyError(words)
    target, a, b, c = instruction.operands
    kinds = ", ".join(f"ptx::Kind::{name}" for name in (result, left, right, total))
    fragments = f"{_registers(a)}, {_registers(b)}, {_registers(c, total)}"
    return _unpacked(target, f"ptx::mma({{{depth}, {kinds}}}, {fragments})")


def _matrices(instruction: Instruction) -> str:
    words, is_load = instruction.words, instruction.opcode == "ldmatrix"
    place, registers = instruction.operands[::-1] if is_load else instruction.operands
    count = len(parts(registers))
    if "m8n8" not in words:
        raise KeyError(words)
    row = f"tilex::lane() < {8 * count} ? {address(place, words, 16)} : nullptr"
    held = "{}" if is_load else _registers(registers)
    call = f"ptx::matrices({row}, {held}, {count}, {int('trans' in words)}, {int(not is_load)})"
    return _unpacked(registers, call) if is_load else f"{call};"


def _copy(instruction: Instruction) -> str:
    words, operands = instruction.words, instruction.operands
    if words[:2] == ("async", "commit_group"):
        return "ptx::commit_copies();"
    if words[:2] in (("async", "wait_group"), ("async", "wait_all")):
        return f"ptx::await_copies({bits(operands[0]) if operands else -1});"
    if words[1] not in ("ca", "cg"):
        raise KeyError(words)
    size, *rest = map(bits, operands[2 : len(operands) - ("cache_hint" in words)])
    source = f"(const char*){bits(operands[1][1:-1].strip())}"
    return f"ptx::start_copy({address(operands[0], ('shared',), size)}, {source}, {size}, {(*rest, size)[0]});"


EFFECTS: dict[str, Callable[[Instruction], str]] = {
    **dict.fromkeys(("ld", "ldu", "st"), _transfer),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("bar", "barrier"), _barrier),
    **dict.fromkeys(("ldmatrix", "stmatrix"), _matrices),
    **dict.fromkeys(("membar", "fence", "prefetch", "prefetchu", "nanosleep", "griddepcontrol"), lambda _: ";"),
    "cvta": _convert_address,
    "shfl": _shuffle,
    "vote": _vote,
    "redux": _reduce,
    "activemask": lambda instruction: f"{bits(instruction.operands[0])} = ptx::active_mask(__COUNTER__);",
    "mma": _multiply,
    "cp": _copy,
    "trap": lambda _: 'tilex::fail("crash", "the kernel trapped, as a failed assertion does");',
}
