"""A quick sample of the mutation run. `tests/benchmarks/mutation_run.py` is the whole of it."""

import pytest

from safety import source_mutants


@pytest.mark.parametrize(("language", "count"), [("triton", 10), ("msl", 5), ("ascendc", 5), ("mojo", 2)])
def test_every_mutant_that_a_route_catches_is_unsafe(language, count):
    kernels = ("rms_norm", "vec_add")
    mutants = [m for m in source_mutants.sample(language, 200) if m.original.stem in kernels][:count]
    source_mutants.prepare(mutants)
    trials = [source_mutants.trial(mutant) for mutant in mutants]
    caught = [trial for trial in trials if trial["caught"] not in (None, "rejected")]
    assert len(trials) == count and caught
    assert [trial for trial in caught if trial["verdict"] != "unsafe" or False in trial["replays"]] == []
