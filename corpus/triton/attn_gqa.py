"""Decode attention with an online softmax. The query heads that share keys are the rows of one tensor-core tile.

f32 operands enter tl.dot as two f16 terms, which keeps about 22 bits of each.
"""

import triton
import triton.language as tl


@triton.jit
def split(x):
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def attn_gqa(
    q, keys, values, y, kv_heads, group, length, dim, scale, HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr
):
    cache = (tl.program_id(1) * kv_heads + tl.program_id(0)).to(tl.int64)
    head = tl.arange(0, HEADS)
    d = tl.arange(0, DIM)
    head_offs = (cache * group + head[:, None]) * dim + d[None, :]
    head_mask = (head[:, None] < group) & (d[None, :] < dim)
    q_high, q_low = split(tl.load(q + head_offs, mask=head_mask, other=0.0))
    keys += cache * length * dim
    values += cache * length * dim

    peak = tl.full((HEADS,), float("-inf"), tl.float32)
    mass = tl.zeros((HEADS,), tl.float32)
    acc = tl.zeros((HEADS, DIM), tl.float32)
    for start in range(0, length, BLOCK):
        t = start + tl.arange(0, BLOCK)
        offs = t[:, None] * dim + d[None, :]
        mask = (t[:, None] < length) & (d[None, :] < dim)
        k = tl.trans(tl.load(keys + offs, mask=mask, other=0.0))
        scores = tl.dot(q_high, k, tl.dot(q_low, k)) * scale
        scores = tl.where(t[None, :] < length, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        fade = tl.exp(peak - higher)
        p = tl.exp(scores - higher[:, None])
        mass = mass * fade + tl.sum(p, axis=1)
        p_high, p_low = split(p)
        v = tl.load(values + offs, mask=mask, other=0.0)
        acc = tl.dot(p_high, v, tl.dot(p_low, v, acc * fade[:, None]))
        peak = higher
    tl.store(y + head_offs, acc / mass[:, None], mask=head_mask)
