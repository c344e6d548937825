"""Seeded mutants of the safe kernels, each checked and then run at sizes that the checker did not choose.

For a long run: `PYTHONPATH=tests python -m safety.mutants COUNT [SEED]`, with the mutants to make of each kernel.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass, replace

from safety.checking import language_of, lifted, sound_kernels
from tilex.ir import build, ops, walk
from tilex.ir.errors import InputError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer
from tilex.safety.check import check
from tilex.safety.launches import Launches
from tilex.safety.prover import Scenario
from tilex.safety.replay import replay

_OTHER_OP = {"lt": "le", "le": "lt", "gt": "ge", "ge": "gt", "eq": "ne", "ne": "eq"}
_OTHER_OP |= {"add": "sub", "sub": "add", "mul": "add", "and": "or", "min": "max", "div": "rem", "rem": "div"}


def _statement_changes(stmt):
    if isinstance(stmt, ops.Barrier):
        yield "barrier dropped", []
        yield "fence dropped", [replace(stmt, fences_scratch=False, fences_global=False)]
        yield "barrier narrowed", [replace(stmt, scope="simd")]
    if isinstance(stmt, ops.Store):
        yield "store dropped", []
    if isinstance(stmt, ops.Atomic):
        yield "atomic made plain", [ops.Load(stmt.result, stmt.access, stmt.value), ops.Store(stmt.access, stmt.value)]
    if isinstance(stmt, ops.Load) and stmt.access.mask != build.TRUE and not isinstance(stmt.fill, ops.Undef):
        yield "fill dropped", [replace(stmt, fill=build.undef(stmt.access.dtype))]
    if isinstance(stmt, ops.For):
        yield "loop lengthened", [replace(stmt, stop=build.add(stmt.stop, 1))]
        yield "loop shortened", [replace(stmt, start=build.add(stmt.start, stmt.step))]
    if isinstance(stmt, walk.MemoryOp):
        access, parts = stmt.access, build.conjuncts(stmt.access.mask)
        for part in parts:
            mask = build.all_of(other for other in parts if other != part)
            yield "mask dropped", [replace(stmt, access=replace(access, mask=mask))]
        for shift in (-1, 1):
            index = (*access.index[:-1], build.add(access.index[-1], shift))
            yield "index shifted", [replace(stmt, access=replace(access, index=index))]


def _expression_changes(node):
    if isinstance(node, ops.BlockIndex):
        yield "block ignored", build.broadcast(build.ZERO, node.shape)
    if isinstance(node, ops.Binary | ops.Compare) and not node.left.dtype.is_float:
        make = build.binary if isinstance(node, ops.Binary) else build.compare
        if node.op in _OTHER_OP:
            yield "operator changed", make(_OTHER_OP[node.op], node.left, node.right)
        if node.right.dtype.is_int:
            yield "operand changed", make(node.op, node.left, build.add(node.right, 1))


def mutants(kernel):
    """Pairs of a description and a function that makes the mutant."""

    def with_statement(old, new):
        def rewritten(body):
            return tuple(s for stmt in body for s in (new if stmt is old else [walk.map_bodies(stmt, rewritten)]))

        return lambda: replace(kernel, body=rewritten(kernel.body))

    def with_expression(old, new):
        return lambda: replace(kernel, body=walk.map_expressions(kernel.body, walk.Rewriter(replacements={old: new})))

    def with_buffer(old, **changes):
        params, local = (
            tuple(replace(old, **changes) if b is old else b for b in group) for group in (kernel.params, kernel.locals)
        )
        return lambda: replace(kernel, params=params, locals=local)

    for stmt in walk.statements(kernel.body):
        yield from ((f"{what} at {stmt.loc}", with_statement(stmt, new)) for what, new in _statement_changes(stmt))
    roots = [
        expr for stmt in walk.statements(kernel.body) if not isinstance(stmt, ops.Claim) for expr in walk.inputs(stmt)
    ]
    for node in walk.postorder(roots):
        yield from ((f"{what} in {node}", with_expression(node, new)) for what, new in _expression_changes(node))
    for buffer in kernel.params + kernel.locals:
        if isinstance(buffer, Buffer) and buffer.shape:
            shorter = (*buffer.shape[:-1], build.maximum(build.sub(buffer.shape[-1], 1), 1))
            yield f"{buffer.name} shortened", with_buffer(buffer, shape=shorter)
            if buffer.unique or buffer.sorted:
                yield f"{buffer.name} unordered", with_buffer(buffer, unique=False, sorted=False)
    for clause in kernel.requires:
        yield (
            f"{clause} dropped",
            lambda c=clause: replace(kernel, requires=tuple(r for r in kernel.requires if r != c)),
        )


@dataclass(frozen=True)
class Trial:
    change: str
    verdict: str
    #: The kinds of fault that running the mutant showed.
    seen: frozenset


def _faults_seen(kernel, device):
    examples = Launches(kernel, Facts(kernel)).examples((1, 5, 37, 130, 290), tries=3)
    for seed, sizes in enumerate(examples, start=100):
        if faults := replay(kernel, device, Scenario(sizes), seed):
            return frozenset(fault.kind for fault in faults)
    return frozenset()


def trials(path, name, launch_file, count, seed=0):
    kernel, device = lifted(path, name, launch_file), language_of(path).device
    choices = list(mutants(kernel))
    for change, make in random.Random(f"{seed}{name}").sample(choices, min(count, len(choices))):
        mutant = make()
        try:
            verdict = check(mutant, device).verdict.value
        except InputError:
            continue
        yield Trial(f"{name}: {change}", verdict, _faults_seen(mutant, device))


if __name__ == "__main__":
    totals, kinds = Counter(), Counter()
    for source in sound_kernels():
        for trial in trials(*source, *map(int, sys.argv[1:])):
            totals["caught" if trial.seen else "quiet", trial.verdict] += 1
            kinds.update(trial.seen)
            if trial.verdict == "unknown" or (trial.seen and trial.verdict != "unsafe"):
                print(trial, flush=True)
    print(sorted(totals.items()), dict(kinds))
