"""The part of `bench` for Apple and Ascend targets, which reports counts from tilex's models and never times."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from tilex.cli.console import assignments
from tilex.cli.records import Record
from tilex.ir.errors import TilexError
from tilex.ir.ops import Number
from tilex.run import counting, tile
from tilex.run.admitted import Values
from tilex.run.bench import SOURCE
from tilex.run.cases import Case
from tilex.run.compare import Tolerance
from tilex.run.inputs import Inputs
from tilex.run.verify import Output, Subject, expectation, source_launch


@dataclass
class Tally:
    sizes: Values
    #: By language, then by form.
    counts: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    refusals: dict[str, TilexError] = field(default_factory=dict)

    def record(self) -> Record:
        forms = {label: counts for own in self.counts.values() for label, counts in own.items()}
        refused = {label: error.message for label, error in self.refusals.items()}
        return {"counted_sizes": self.sizes, "counts": forms, "not_counted": refused}

    def lines(self, name: str) -> Iterator[str]:
        for language, forms in self.counts.items():
            yield from ("", f"{name} at {assignments(self.sizes) or 'its one size'}; {counting.ROUTES[language]}")
            yield " " * 24 + "".join(f"{label:>14}" for label in forms)
            for key in next(iter(forms.values())):
                yield f"  {key.replace('_', ' '):<22}" + "".join(f"{counts[key]:>14,}" for counts in forms.values())
        yield from (f"  {label:<9} failed: {error.message}" for label, error in self.refusals.items())


def tally_of(subject: Subject, asked: Mapping[str, Number]) -> Tally:
    """The source is counted too, beside an output in its own language. Each must agree with the IR."""
    written, source, outputs = subject.written, subject.source, subject.outputs
    tally = Tally(counting.counted_sizes(written, asked))
    reference = partial(tile.run_kernel, subject.raised or written, source)
    expected = expectation(Inputs(written), Tolerance(written), reference, Case(tally.sizes), 0)[1]
    forms = [(output, written.name) for output in outputs]
    if any(output.source.language == source.language for output in outputs):
        own = Output(SOURCE, source, source_launch(written, subject.launch))
        forms.insert(0, (own, subject.source_name or written.name))
    for output, name in forms:
        try:
            counts = counting.counts_of(output, name, expected)
            tally.counts.setdefault(output.source.language, {})[output.label] = counts
        except TilexError as error:
            tally.refusals[output.label] = error
    return tally
