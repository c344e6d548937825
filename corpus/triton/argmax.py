"""The first position of each row's largest logit. Each lane keeps its own best, so the loop has no reduction."""

import triton
import triton.language as tl


@triton.jit
def argmax(logits, ids, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits += row.to(tl.int64) * vocab
    lanes = tl.arange(0, BLOCK)
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    best_id = lanes
    for start in range(0, vocab, BLOCK):
        v = tl.load(logits + start + lanes, mask=start + lanes < vocab, other=float("-inf"))
        better = v > best
        best = tl.where(better, v, best)
        best_id = tl.where(better, start + lanes, best_id)
    tl.store(ids + row, tl.min(tl.where(best == tl.max(best), best_id, vocab)))
