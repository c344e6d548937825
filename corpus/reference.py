"""What each kernel of the corpus computes, in float64. A function takes its inputs by name and returns its outputs."""

import numpy as np


def vec_add(a, b):
    return {"y": a + b}


def vec_mul(a, b):
    return {"y": a * b}


def vec_sub(a, b):
    return {"y": a - b}


def vec_exp(x):
    return {"y": np.exp(x)}


def residual_add(hidden, delta):
    return {"hidden": hidden + delta}


def rms_norm(x, weight, eps):
    return {"y": x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight}


def rope(x, cos_table, sin_table, positions):
    low, high = np.split(x, 2, axis=-1)
    cos, sin = cos_table[positions, None, :], sin_table[positions, None, :]
    return {"y": np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)}


def argmax(logits):
    return {"ids": np.argmax(logits, axis=-1)}


def matmul(a, b):
    return {"c": a @ b}


def q_proj(x, weight, bias):
    return {"y": weight @ x + bias}


def o_proj(x, weight):
    return {"y": weight @ x}


k_proj = v_proj = q_proj
down_proj = o_proj


def gate_up_silu(x, gate, up):
    opening = gate @ x
    return {"y": opening / (1 + np.exp(-opening)) * (up @ x)}


def attn_gqa(q, keys, values, scale):
    batch, kv_heads, _, dim = keys.shape
    scores = q.reshape(batch, kv_heads, -1, dim) @ keys.swapaxes(-1, -2) * scale
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return {"y": (weights @ values / weights.sum(axis=-1, keepdims=True)).reshape(q.shape)}
