"""The one launcher that stands before a kernel's variants."""

import keyword
from collections.abc import Sequence

from tilex.ir.launch import Launch
from tilex.ir.variants import Variant
from tilex.lower.interface import flat_name
from tilex.lower.output import Emitted, templates

#: The targets whose launchers take tensors, and so can tell variants apart. In others the host picks one by name.
DISPATCHING = ("triton", "tilelang")


def dispatcher(kernel: str, launch: Launch, variants: Sequence[tuple[Variant, Emitted]], target: str) -> Emitted:
    """Its table holds only `variants`; each variant has a full one of its own."""
    text = ""
    if target in DISPATCHING:
        text = (
            templates()
            .get_template("variants.py.j2")
            .render(
                name=_identifier(kernel),
                choices=[_identifier(key) for key in variants[0][0].choices],
                variants=[(emitted.name, ascii(tuple(variant.choices.values()))) for variant, emitted in variants],
            )
        )
    return Emitted(kernel, (), text, Launch(variants=launch.variants))


def _identifier(name: str) -> str:
    flat = flat_name(name)
    return "k" * flat[0].isdigit() + flat + "_" * keyword.iskeyword(flat)
