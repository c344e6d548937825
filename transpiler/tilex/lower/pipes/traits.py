"""What a plan for an Ascend core does about speed."""

from tilex.ir import build
from tilex.lower.output import Traits
from tilex.lower.pipes.plan import Copy, Dialect, Vector, flattened
from tilex.lower.pipes.planner import Plan


def traits_of(plan: Plan, dialect: Dialect) -> Traits:
    steps = list(flattened(plan.steps))
    has_runs = plan.is_on_cube or any(isinstance(step, Copy) and step.cols != build.ONE for step in steps)
    reduces = any(isinstance(step, Vector) and step.op in ("sum", "largest", "smallest") for step in steps)
    buffers = max((slot.buffers for slot in plan.memory.slots), default=0)
    is_pto = dialect.has_tile_types
    return Traits(
        wide_accesses="whole runs by the copy engine" * has_runs,
        reductions="vector instructions" * reduces,
        matrix_unit="the cube unit" * plan.is_on_cube,
        matrix_needs="a cube kernel, which tilex does not write in PTO"
        if is_pto
        else "a kernel whose only tiles are one product's operands and sum",
        pipeline=f"queues of {buffers} buffers" if buffers > 1 else "",
        pipeline_needs="tilex gives each PTO tile one buffer"
        if is_pto
        else "cube operands have one buffer"
        if plan.is_on_cube
        else "two buffers for each queue must fit in UB",
        staging="operands in L1 and L0" if plan.is_on_cube else f"{plan.memory.size:,} bytes of UB",
        scratch_home="UB, with scalar loops where it is not accessed in runs",
    )
