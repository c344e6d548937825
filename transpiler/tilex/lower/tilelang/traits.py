"""What a TileLang program does about speed."""

from tilex.lower.output import Traits
from tilex.lower.tilelang.placement import Placement
from tilex.lower.tilelang.steps import Gemm, Loop, Reduction, all_steps


def traits_of(placement: Placement, stages: int, uses_tma: bool) -> Traits:
    steps = list(all_steps(placement.steps))
    is_pipelined = stages > 1 and any(isinstance(step, Loop) and step.pipelined for step in steps)
    shared = placement.shared_bytes(stages, uses_tma)
    return Traits(
        wide_accesses="contiguous tiles, whose vector width TileLang chooses",
        reductions="T.reduce" * any(isinstance(step, Reduction) for step in steps),
        matrix_unit="T.gemm" * any(isinstance(step, Gemm) for step in steps),
        matrix_needs="f16, bf16, tf32 or i8 operands, with no batch axis",
        pipeline=f"T.Pipelined with {stages} stages{', by TMA where strides allow' * uses_tma}" * is_pipelined,
        pipeline_needs="only a loop that feeds T.gemm is pipelined",
        staging=f"{shared:,} bytes of shared memory" if shared else "",
        scratch_home="shared memory, with barriers",
    )
