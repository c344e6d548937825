"""What a plan for an Ascend core does about speed."""

from tilex.ir import build, walk
from tilex.ir.ops import Dot
from tilex.lower.output import Traits
from tilex.lower.pipes.cores import Plan
from tilex.lower.pipes.cube import FEWEST_PRODUCTS, suits_cube
from tilex.lower.pipes.plan import Copy, Dialect, Vector, flattened


def traits_of(plan: Plan, dialect: Dialect) -> Traits:
    steps, on_cube = list(flattened(plan.vector.steps)), bool(plan.cube.steps)
    has_runs = on_cube or any(isinstance(step, Copy) and step.cols != build.ONE for step in steps)
    reduces = any(isinstance(step, Vector) and step.op in ("sum", "largest", "smallest") for step in steps)
    buffers = max((slot.buffers for side in (plan.vector, plan.cube) for slot in side.memory.slots), default=0)
    dots = [node for node in walk.postorder(walk.all_inputs(plan.kernel.body)) if isinstance(node, Dot)]
    unit = "the cube unit" + f", through {plan.share:,} bytes of workspace a core" * bool(plan.channels)
    unit += "" if all(map(suits_cube, dots)) else "; the vector unit takes the products that are too small for it"
    staging = ["operands in L1 and L0"] * on_cube + [f"{plan.vector.memory.size:,} bytes of UB"] * bool(steps)
    return Traits(
        wide_accesses="whole runs by the copy engine" * has_runs,
        reductions="vector instructions" * reduces,
        matrix_unit=unit * on_cube,
        matrix_needs=plan.cube_needs
        or f"floats, and at least {FEWEST_PRODUCTS:,} multiplications to pay for the exchange between cores",
        pipeline=f"{'tiles' if dialect.has_tile_types else 'queues'} of {buffers} buffers" if buffers > 1 else "",
        pipeline_needs="two buffers for each streamed tile must fit on the chip",
        staging=", and ".join(staging),
        scratch_home="UB, with scalar loops where it is not accessed in runs",
    )
