"""Random programs agree as source and after every pass. tests/benchmarks/random_programs.py makes long runs."""

import pytest

from random_runs import trial

TARGETS = ["cuda", "ascendc", "msl", "pto"]


@pytest.mark.parametrize("seed", range(24))
def test_every_form_agrees(seed, tmp_path):
    assert trial(seed, tmp_path, [TARGETS[seed // 2 % len(TARGETS)]]).differences == []
