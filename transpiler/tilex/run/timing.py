"""Whether one piece of work is faster than another, judged so that drift and noise cannot decide it."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

#: Times one side, in seconds. Both sides of a comparison must read the same clock.
Timer = Callable[[], float]
LEAST_ROUNDS, ROUNDS = 5, 7
FASTER, SLOWER, INCONCLUSIVE = "faster", "slower", "INCONCLUSIVE"


@dataclass(frozen=True)
class Ratio:
    """A time over its baseline's."""

    seconds: float
    baseline_seconds: float
    rounds: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def spread(self) -> float:
        return max(self.rounds) - min(self.rounds)

    @property
    def inverse(self) -> "Ratio":
        return Ratio(self.baseline_seconds, self.seconds, tuple(1 / ratio for ratio in self.rounds))

    @property
    def outcome(self) -> str:
        return INCONCLUSIVE if abs(self.median - 1) <= self.spread else FASTER if self.median < 1 else SLOWER


def paired(ours: Timer, baseline: Timer, rounds: int = ROUNDS) -> Ratio:
    """Each round is in the order A, B, B, A, which cancels a steady drift of the GPU's speed."""
    if rounds < LEAST_ROUNDS:
        raise ValueError(f"a comparison takes at least {LEAST_ROUNDS} rounds")
    times = [(ours(), baseline(), baseline(), ours()) for _ in range(rounds)]
    own, theirs = [(a + d) / 2 for a, _, _, d in times], [(b + c) / 2 for _, b, c, _ in times]
    ratios = tuple(a / b for a, b in zip(own, theirs, strict=True))
    return Ratio(statistics.median(own), statistics.median(theirs), ratios)
