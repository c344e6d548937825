"""The plot of `bench` and the page of `explain`. Text from a source is escaped in both."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from tilex.cli.console import assignments, printable
from tilex.lower.output import templates

if TYPE_CHECKING:
    from tilex.run.bench import Standings


def render(template: str, **context: Any) -> str:
    environment = templates().overlay(autoescape=True, finalize=_printable, cache_size=0)
    return environment.get_template(f"reports/{template}.j2").render(**context)


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def plot(results: Mapping[str, "Standings"], gpu: str) -> str:
    """A bar for each form's time over its baseline's, with a whisker from its least round to its greatest."""
    timed = {name: found for name, found in results.items() if found.ratios}
    longest = max((max(ratio.rounds) for found in timed.values() for ratio in found.ratios.values()), default=1)
    return render("bench.svg", results=timed, gpu=gpu, longest=longest, assignments=assignments)
