"""An Ascend kernel as a sequential program on values, which is what its other obligations are proved of."""

from dataclasses import replace

from tilex.ir import walk
from tilex.ir.kernel import Kernel
from tilex.safety.exact import make_exact
from tilex.safety.pipes.batches import without_batches
from tilex.safety.pipes.cases import Cases, with_settled_strides
from tilex.safety.pipes.flow import Flow
from tilex.safety.pipes.forwarding import Forwarder
from tilex.safety.pipes.refetching import with_fetches_repeated
from tilex.safety.pipes.tensors import without_queues
from tilex.safety.pipes.unstaging import with_bursts_unrolled, without_prefetch
from tilex.safety.pipes.widening import widen_loops
from tilex.safety.prover import Prover
from tilex.safety.touches import all_touches

#: The last kernel and its form: raising asks for what the checker has just worked out.
_latest: list[tuple[Kernel, Kernel | None]] = []


def value_form(kernel: Kernel, followed: tuple[Prover, Flow] | None = None) -> Kernel | None:
    """Every access and claim stays. None if the tensors cannot be followed through the queues."""
    if not _latest or _latest[0][0] is not kernel:
        plain = _unqueued(*(followed or _followed(kernel)))
        _latest[:] = [(kernel, plain and _forwarded(plain))]
    return _latest[0][1]


def _followed(kernel: Kernel) -> tuple[Prover, Flow]:
    prover = with_settled_strides(Prover(kernel))
    flow = Flow(prover, touches := all_touches(prover), hazards=False)
    return prover, Flow(prover, touches, hazards=False, thorough=True) if flow.troubles else flow


def _unqueued(prover: Prover, flow: Flow) -> Kernel | None:
    if flow.troubles:
        return None
    if plain := without_queues(prover, flow.rows):
        return plain
    if (unrolled := with_bursts_unrolled(prover.kernel)).body != prover.kernel.body:
        return _unqueued(*_followed(unrolled))
    direct = without_prefetch(prover, flow.origins)
    return direct and _unqueued(*_followed(direct))


def _forwarded(kernel: Kernel) -> Kernel:
    if (direct := without_batches(kernel)) is not kernel:
        kernel = exact if (exact := make_exact(direct)).caps == kernel.caps else direct
    cases = Cases(kernel)
    if (body := with_fetches_repeated(cases, kernel.body)) != kernel.body:
        cases = Cases(kernel := replace(kernel, body=body))
    before = _addresses(kernel := replace(kernel, body=widen_loops(cases)))
    kernel = replace(kernel, body=Forwarder(cases).forwarded(kernel.body))
    if _addresses(kernel) == before:
        return kernel
    exact = make_exact(kernel)  # indices that came through scratch are now plain to see
    return exact if exact.caps == kernel.caps else kernel


def _addresses(kernel: Kernel) -> set[object]:
    return {op.access.index for op in walk.memory_ops(kernel.body)}
