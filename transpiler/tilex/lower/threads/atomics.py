"""Atomics that a language lacks, made from a compare-and-swap of the word that holds the element."""

from dataclasses import replace

from tilex.ir import build
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, U8, U16, U32, U64
from tilex.lower.threads.block import Block
from tilex.lower.threads.plan import Array, Code, Declare, Element, Replace, Set, Update

_UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}


def available(update: Update, block: Block) -> Code:
    """`update`, in operations that the language has."""
    target, scalars = update.target, block.scalars
    assert isinstance(target, Element)
    dtype, array = target.dtype, target.array
    if block.abilities.has_atomic(update):
        return (update,)
    whole, bits = U64 if dtype.size > U32.size else U32, _UNSIGNED[dtype.size]
    within = build.mod(target.indices[0], max(whole.size // array.dtype.size, 1) if bits is not whole else 1)
    word = replace(array.at(scalars.simplify(build.sub(target.indices[0], within))), dtype=whole)
    shift = build.cast(scalars.simplify(build.mul(within, array.dtype.bits)), whole)
    seen = Array(scalars.namer.fresh("seen"), whole)
    read = Update("add", word, build.const(0, whole), seen.at(), update.loc)
    if not block.abilities.has_atomic(read):
        raise UnsupportedError(f"the target has no atomic {update.op} of {dtype}", update.loc, "use a 32-bit type")

    raw = build.cast(build.binary("shr", seen.at(), shift), bits)
    old = build.cast(raw, BOOL) if dtype is BOOL else build.bitcast(raw, dtype)
    new = update.value if update.op == "exchange" else build.binary(update.op, old, update.value)
    desired: Expr = build.cast(new if dtype is BOOL else build.bitcast(new, bits), whole)
    if bits is not whole:
        kept = build.and_(seen.at(), build.not_(build.binary("shl", build.const(bits.limits[1], whole), shift)))
        desired = build.or_(kept, build.binary("shl", desired, shift))
    result = [Set(update.result, old)] if update.result else []
    return Declare(seen), read, Replace(word, desired, seen.at()), *result
