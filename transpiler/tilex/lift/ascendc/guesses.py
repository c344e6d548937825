"""What the vendor's build would settle, where the launch file does not: the tiling key and element types."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tilex.ir.launch import Constant, Launch
from tilex.lift.cpp import templates
from tilex.lift.cpp.scopes import Declared

KEY_NAMES = ("tiling_key", "TILING_KEY", "tilingKey")
_CALL_TYPES = {"half": "f16", "bfloat16_t": "bf16", "float": "f32"}
_CALL_TYPES |= {f"{sign}int{bits}_t": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


class KeyGuessedError(Exception):
    """The kernel first tests its tiling key against this value, which is taken from now on."""

    def __init__(self, key: int) -> None:
        self.key = key


def _first_instance(entry: Declared) -> Sequence[str]:
    """The template arguments with which the file first names a kernel."""
    found = re.search(rf"\b{re.escape(entry.name)} < ([\w, ]+) >", " ".join(entry.node.tree.words.texts))
    return [word.strip() for word in found[1].split(",")] if found else ()


def with_template_arguments(entry: Declared, launch: Launch) -> tuple[Launch, list[str]]:
    """Those of the file's own first launch; else f32 for a type. Also gives the guesses made."""
    guessed: dict[str, Constant] = {}
    words = _first_instance(entry)
    for position, node in enumerate(entry.parameters):
        name, word = templates.parameter_name(node), words[position] if position < len(words) else ""
        if name in launch.constants or (not word and (node.get("default_type") or node.get("default_value"))):
            continue
        if "type_parameter" in node.kind:
            guessed[name] = _CALL_TYPES.get(word, "f32")
        elif word.isdecimal() or word in ("true", "false"):
            guessed[name] = int(word) if word.isdecimal() else word == "true"
    notes = [f"{name} = {value}" for name, value in guessed.items()]
    return replace(launch, constants={**guessed, **launch.constants}), notes
