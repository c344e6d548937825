"""Rotary embedding of split halves: a program loads one token's angles once, for several heads."""

import triton
import triton.language as tl


@triton.jit
def rope(x, cos_table, sin_table, positions, y, heads, pairs, HEADS: tl.constexpr, PAIRS: tl.constexpr):
    token = tl.program_id(0)
    head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)
    position = tl.load(positions + token)
    for start in range(0, pairs, PAIRS):
        pair = start + tl.arange(0, PAIRS)
        cos = tl.load(cos_table + position * pairs + pair, mask=pair < pairs, other=0.0)[None, :]
        sin = tl.load(sin_table + position * pairs + pair, mask=pair < pairs, other=0.0)[None, :]
        offs = (token * heads + head[:, None]) * (2 * pairs) + pair[None, :]
        mask = (head[:, None] < heads) & (pair[None, :] < pairs)
        low = tl.load(x + offs, mask=mask, other=0.0)
        high = tl.load(x + offs + pairs, mask=mask, other=0.0)
        tl.store(y + offs, low * cos - high * sin, mask=mask)
        tl.store(y + offs + pairs, high * cos + low * sin, mask=mask)
