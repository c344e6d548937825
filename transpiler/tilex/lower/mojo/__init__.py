"""Emits Mojo in today's spelling: a kernel that builds for NVIDIA and Apple GPUs, and its launcher."""

import keyword

from tilex.ir.types import F32
from tilex.lower.mojo.spelling import FUNCTIONS, TYPES, WARP_REDUCTIONS, MojoSpeller
from tilex.lower.output import Emitted
from tilex.lower.threads import emitter
from tilex.lower.threads.plan import Abilities, Update
from tilex.lower.threads.units import TENSOR_CORE
from tilex.safety.verdict import Checked

_WORDS = """alias borrowed case comptime deinit fn imm inout let match mut out owned raises read ref self Self struct
    trait var where main range len Int UInt SIMD Scalar DType Array Tuple Pointer Error AddressSpace MutAnyOrigin
    MutUntrackedOrigin ImmutAnyOrigin StaticTuple MAX_THREADS_PER_BLOCK_METADATA DeviceBuffer DeviceContext
    FuncAttribute Atomic Ordering thread_idx block_idx lane_id barrier warp stack_allocation external_memory
    global_constant bitcast inf nan fma mma ld_matrix async_copy async_copy_commit_group async_copy_wait_group
    is_nvidia_gpu SIMDLength ctx grid std _"""


def _has_atomic(update: Update) -> bool:
    """`Atomic` has no bit operations, and its `min` and `max` return nothing."""
    dtype = update.target.dtype
    is_word = dtype.is_int and dtype.size >= 4
    if update.op == "add":
        return is_word or dtype is F32
    return is_word and update.op in ("min", "max") and update.result is None


MOJO = emitter.Language(
    Abilities(
        frozenset({*keyword.kwlist, *_WORDS.split(), *TYPES.values(), *FUNCTIONS.values()}),
        max_lanes=16,
        simd_reductions=frozenset(WARP_REDUCTIONS),
        has_atomic=_has_atomic,
        matrix_unit=TENSOR_CORE,
    ),
    MojoSpeller,
    "mojo/kernel.mojo.j2",
    ("mojo/prelude.mojo.j2",),
    "Maths: Mojo's own, whose exp, log and sqrt flush subnormal numbers on NVIDIA GPUs.",
)


def emit(checked: Checked) -> Emitted:
    return emitter.emit(checked, MOJO)[0]
