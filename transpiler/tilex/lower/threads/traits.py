"""What a thread's program does about speed."""

from tilex.lower.output import Traits
from tilex.lower.threads.plan import (
    Abilities,
    AwaitCopies,
    Home,
    Multiply,
    Program,
    Shuffle,
    SimdReduce,
    nodes,
    statements,
)


def traits_of(program: Program, abilities: Abilities) -> Traits:
    steps, kinds = list(statements(program.body)), {type(node) for node in nodes(program.body)}
    widest = max((size for step in steps for array, size in step.wide_accesses if array.home is Home.GLOBAL), default=0)
    stages = max((step.pending + 2 for step in steps if isinstance(step, AwaitCopies)), default=0)
    across = "SIMD-group reductions" if SimdReduce in kinds else "shuffles" if Shuffle in kinds else ""
    ways = ["within each thread", across, "shared memory" * bool(program.shared.size)]
    is_nvidia = abilities.matrix_unit.is_tensor_core
    return Traits(
        wide_accesses=f"up to {widest} bytes a thread" if widest else "",
        reductions=", then ".join(filter(None, ways)),
        matrix_unit=("mma.sync" if is_nvidia else "simdgroup_matrix") * any(isinstance(s, Multiply) for s in steps),
        matrix_needs="f16, bf16 or tf32 operands, in multiples of 16 x 8 x 16"
        if is_nvidia
        else "float operands, in multiples of 8 x 8 x 8",
        pipeline=f"asynchronous copies into {stages} stages" if stages else "",
        pipeline_needs="only the unit-stride operands of a product are copied ahead, and only if they fit"
        if is_nvidia
        else "this GPU has no asynchronous copies",
        staging=f"{program.shared.size:,} bytes of shared memory" if program.shared.size else "",
        scratch_home="shared memory, with barriers",
    )
