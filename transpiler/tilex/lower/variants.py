"""The one launcher that stands before a kernel's variants."""

import keyword
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from tilex.ir.launch import Launch
from tilex.ir.variants import Variant
from tilex.lower.interface import flat_name
from tilex.lower.output import Call, Emitted, Parameter, templates


def dispatcher(kernel: str, launch: Launch, variants: Sequence[tuple[Variant, Emitted]], target: str) -> Emitted:
    """Its table holds only `variants`; each variant has a full one of its own.

    Only launchers that take tensors can tell variants apart. With others the host picks one by name.
    """
    text, (sample, first) = "", variants[0]
    if first.call:
        text = (
            templates()
            .get_template("variants.py.j2")
            .render(
                name=_identifier(kernel),
                choices=[_identifier(key) for key in sample.choices],
                variants=[(emitted.name, ascii(tuple(variant.choices.values()))) for variant, emitted in variants],
            )
        )
    emitted = Emitted(kernel, (), text, Launch(variants=launch.variants), host=first.host)
    if first.host != "torch":
        return emitted
    from tilex.lower.hosts.torch import with_op

    choices = [Parameter(_identifier(key), type(value).__name__) for key, value in sample.choices.items()]
    call = _shared([item.call for _, item in variants if item.call])
    return with_op(replace(emitted, name=_identifier(kernel), call=call), target, choices)


def _shared(calls: Sequence[Call]) -> Call:
    """The arguments that all take. Those of the source come first, so only sizes can differ."""
    columns = zip(*(call.parameters for call in calls), strict=False)
    parameters = [
        replace(same[0], optional=any(item.optional for item in same), written=any(item.written for item in same))
        for same in takewhile(lambda column: len({item.name for item in column}) == 1, columns)
    ]
    return Call(tuple(parameters), tuple(pair for pair in calls[0].apart if all(pair in c.apart for c in calls)))


def _identifier(name: str) -> str:
    flat = flat_name(name)
    return "k" * flat[0].isdigit() + flat + "_" * keyword.iskeyword(flat)
