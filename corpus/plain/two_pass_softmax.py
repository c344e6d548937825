"""Decode attention that finds each row's greatest score in a pass of its own. Compare triton/attn_gqa.py."""

import triton
import triton.language as tl


@triton.jit
def split(x):
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def load_tokens(cache, t, d, length, dim):
    return tl.load(cache + t[:, None] * dim + d[None, :], mask=(t[:, None] < length) & (d[None, :] < dim), other=0.0)


@triton.jit
def score(q_high, q_low, keys, t, d, length, dim, scale):
    k = tl.trans(load_tokens(keys, t, d, length, dim))
    return tl.where(t[None, :] < length, tl.dot(q_high, k, tl.dot(q_low, k)) * scale, float("-inf"))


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
    for start in range(0, length, BLOCK):
        scores = score(q_high, q_low, keys, start + tl.arange(0, BLOCK), d, length, dim, scale)
        peak = tl.maximum(peak, tl.max(scores, axis=1))

    mass = tl.zeros((HEADS,), tl.float32)
    acc = tl.zeros((HEADS, DIM), tl.float32)
    for start in range(0, length, BLOCK):
        t = start + tl.arange(0, BLOCK)
        p = tl.exp(score(q_high, q_low, keys, t, d, length, dim, scale) - peak[:, None])
        mass += tl.sum(p, axis=1)
        p_high, p_low = split(p)
        v = load_tokens(values, t, d, length, dim)
        acc = tl.dot(p_high, v, tl.dot(p_low, v, acc))
    tl.store(y + head_offs, acc / mass[:, None], mask=head_mask)
