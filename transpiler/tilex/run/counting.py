"""What a kernel does on a chip that tilex only models, as counts. A form is counted only if its values are right."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tilex.ir.errors import InputError, RunError
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Number
from tilex.run import ascend
from tilex.run.admitted import Values
from tilex.run.bench import timed_sizes
from tilex.run.cases import elements_of
from tilex.run.compare import Expectation
from tilex.run.threads import msl
from tilex.run.verify import Output

#: The languages whose routes count, each with its route's name.
ROUTES = {"msl": msl.ROUTE, "ascendc": ascend.ROUTE}
#: Sizes that nothing gives grow until the buffers have this many elements; and the most that a model is given.
_FILLING_ELEMENTS, _MOST_ELEMENTS = 1 << 18, 1 << 25


def counted_sizes(kernel: Kernel, asked: Mapping[str, Number]) -> Values:
    sizes = timed_sizes(kernel, asked, _FILLING_ELEMENTS)
    if (elements := elements_of(kernel, sizes)) > _MOST_ELEMENTS:
        message = f"the buffers of {kernel.name} have {elements:,} elements, and a model takes {_MOST_ELEMENTS:,}"
        raise InputError(message, kernel.loc, "give smaller sizes with --size")
    return sizes


def counts_of(output: Output, name: str, expected: Expectation) -> dict[str, int]:
    """Both models give `bytes_read`, `bytes_written`, `barriers` and `matrix_instructions`, and more of their own."""
    route: Any = msl if output.source.language == "msl" else ascend
    outcome, counts = route.measure(output.source, name, output.launch, expected.before)
    if problem := expected.check(outcome.buffers).problem:
        raise RunError("differs", problem)
    return asdict(counts)
