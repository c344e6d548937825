"""Atomics that a language lacks, made from a compare-and-swap of the 32-bit word that holds the element."""

from dataclasses import replace

from tilex.ir import build
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, U8, U16, U32
from tilex.lower.threads.block import Block
from tilex.lower.threads.plan import Array, Code, Declare, Element, Replace, Set, Update

_UNSIGNED = {1: U8, 2: U16, 4: U32}


def available(update: Update, block: Block) -> Code:
    """`update`, in operations that the language has."""
    target, scalars = update.target, block.scalars
    assert isinstance(target, Element)
    dtype, array = target.dtype, target.array
    if block.abilities.has_atomic(update.op, dtype, array.home):
        return (update,)
    if dtype.size > U32.size:
        raise UnsupportedError(f"the target has no atomic {update.op} of {dtype}", update.loc, "use a 32-bit type")
    per_word = max(U32.size // array.dtype.size, 1) if dtype.size < U32.size else 1
    within = build.mod(target.indices[0], per_word)
    word = replace(array.at(scalars.simplify(build.sub(target.indices[0], within))), dtype=U32)
    shift = build.cast(scalars.simplify(build.mul(within, array.dtype.bits)), U32)
    seen, bits = Array(scalars.namer.fresh("seen"), U32), _UNSIGNED[dtype.size]

    raw = build.cast(build.binary("shr", seen.at(), shift), bits)
    old = build.cast(raw, BOOL) if dtype is BOOL else build.bitcast(raw, dtype)
    new = update.value if update.op == "exchange" else build.binary(update.op, old, update.value)
    desired: Expr = build.cast(new if dtype is BOOL else build.bitcast(new, bits), U32)
    if bits is not U32:
        kept = build.and_(seen.at(), build.not_(build.binary("shl", build.const(bits.limits[1], U32), shift)))
        desired = build.or_(kept, build.binary("shl", desired, shift))
    read = Update("or", word, build.const(0, U32), seen.at(), update.loc)
    return Declare(seen), read, Replace(word, desired, seen.at()), *([Set(update.result, old)] if update.result else [])
