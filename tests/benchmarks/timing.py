"""Times two pieces of GPU work against each other, with one clock and a cold cache."""

import statistics
from collections.abc import Callable

import torch

ROUNDS, CALLS = 7, 15
_FLUSH_BYTES = 256 << 20


def microseconds(work: Callable[[], object]) -> float:
    """The median of several calls. Clearing a large buffer empties the cache, and hides the time to launch."""
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.int8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(CALLS)]
    work()
    for start, end in events:
        for _ in range(4):
            flush.zero_()
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events) * 1000


def compare(title: str, ours: Callable[[], object], baseline: Callable[[], object]) -> float:
    """Print and return the median ratio of times, over rounds in the order ours, baseline, baseline, ours."""
    rounds = [[microseconds(work) for work in (ours, baseline, baseline, ours)] for _ in range(ROUNDS)]
    ratios = sorted((a + d) / (b + c) for a, b, c, d in rounds)
    times = [statistics.median(each[k] for each in rounds) for k in (0, 1)]
    ratio = statistics.median(ratios)
    print(f"{title}: {times[0]:.1f} us against {times[1]:.1f} us, {ratio:.3f}x ({ratios[0]:.3f} to {ratios[-1]:.3f})")
    return ratio
