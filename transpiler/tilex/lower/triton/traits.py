"""What a Triton program does about speed, as far as its compiler leaves that to the program."""

from tilex.ir import walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Dot, For, Reduce, Scan
from tilex.ir.types import F32
from tilex.lower.output import Traits


def traits_of(kernel: Kernel, stages: int) -> Traits:
    """`kernel` holds only the ops that Triton has."""
    nodes = list(walk.postorder(walk.all_inputs(kernel.body)))
    products = [node for node in nodes if isinstance(node, Dot)]
    loops = [stmt for stmt in walk.statements(kernel.body) if isinstance(stmt, For)]
    loaded = {var for op in walk.memory_ops(loops) for var in walk.results(op)}
    is_pipelined = stages > 1 and any(walk.depends_on(product, loaded) for product in products)
    return Traits(
        wide_accesses="contiguous tiles, whose vector width Triton chooses",
        reductions="Triton's own reductions" * any(isinstance(node, Reduce | Scan) for node in nodes),
        matrix_unit="tl.dot" * any(product.left.dtype is not F32 or product.tf32 for product in products),
        matrix_needs="f16, bf16, tf32 or i8 operands, and a product that is not tiny",
        pipeline=f"num_stages={stages}" * is_pipelined,
        pipeline_needs="Triton pipelines only the loads that feed tl.dot",
        staging="Triton's compiler stages the operands of tl.dot" * bool(products),
        scratch_home="a workspace in global memory, with barriers",
    )
