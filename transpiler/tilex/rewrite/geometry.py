"""Fitting a kernel to a grid and a thread count that its host has fixed."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations

from tilex.ir import build, walk
from tilex.ir.devices import Device
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Dot, Expr, For, If
from tilex.ir.types import INDEX, next_pow2
from tilex.rewrite.fitting import fit, schedule_for
from tilex.rewrite.sizing import Sizing

#: The elements of a tile that one thread takes.
_PER_THREAD = 16


@dataclass(frozen=True)
class Placed:
    kernel: Kernel
    #: Whether a block may do several of the body's own, and whether it may do none.
    loops: bool
    idles: bool


def tilings(body: Kernel, host: Kernel, device: Device, may_regrid: bool) -> Iterator[Kernel]:
    """Forms whose tiles take the shares that the host's grid divides its sizes by, and one with the body's grid."""
    usual = schedule_for(device, "msl")
    nodes = [
        node for node in walk.postorder(host.blocks) if isinstance(node, Binary) and node.op in ("cdiv", "floordiv")
    ]
    shares = [n for node in nodes if (n := build.int_of(node.right) or 0) > 1 and n == next_pow2(n)]
    elements = min(_PER_THREAD * next_pow2(math.prod(host.threads)), usual.sizing.whole)
    sized = replace(usual.sizing, elements=elements, run=min(usual.sizing.run, elements))
    sizings: list[Sizing] = []
    if any(isinstance(node, Dot) for node in walk.postorder(walk.all_inputs(body.body))):
        sizings += [replace(sized, matrix=(*sides, sized.matrix[2])) for sides in permutations(shares, 2)]
    sizings += [replace(sized, run=elements // share) for share in (*shares, 1) if share <= elements]
    sizings += [replace(sized, elements=share, whole=share, run=share) for share in shares]
    for sizing in dict.fromkeys(sizings) if may_regrid else ():
        yield from islice(fit(body, device, replace(usual, sizing=sizing)), 1)
    yield from fit(body, device, replace(usual, sizing=sized), may_regrid=False)


def placements(form: Kernel, host: Kernel, pinned: Collection[int], positions: Mapping[Expr, Expr]) -> list[Placed]:
    """`form`, which has the host's sizes, under the host's grid, whose `pinned` axes it does not share out.

    `positions` replace the stand-ins that it has for the host's block indices. The last way is the easiest to prove.
    """
    facts = Facts(replace(host, body=()))
    own = {axis: size for axis, size in enumerate(form.blocks) if not facts.proves(build.eq(size, 1))}
    free = {k: size for k, size in enumerate(host.blocks) if k not in pinned and not facts.proves(build.eq(size, 1))}
    pairs: list[tuple[list[int], list[int]]] = []
    for axis, size in own.items():
        if (twin := next((k for k in free if facts.proves(build.eq(size, free[k]))), None)) is not None:
            pairs.append(([axis], [twin]))
            del free[twin]
    left, spare = [axis for axis in own if all([axis] != mine for mine, _ in pairs)], list(free)
    singly = [(left[k : k + 1], spare[k : k + 1]) for k in range(max(len(left), len(spare)))]
    ways = [[(left, spare)], singly] if left and spare and len(left) != len(spare) else [singly]
    return [_placed(form, host, [*pairs, *way], positions, facts) for way in ways]


def _placed(
    form: Kernel,
    host: Kernel,
    groups: Sequence[tuple[list[int], list[int]]],
    positions: Mapping[Expr, Expr],
    facts: Facts,
) -> Placed:
    """In each group, the blocks on some axes of the host's grid take turns at those on some of the form's."""
    indices: dict[Expr, Expr] = {build.block_index(axis): build.ZERO for axis in range(3)} | dict(positions)
    shells: list[For | If] = []
    idles = False
    for own, others in groups:
        wanted, given = (build.product(k.blocks[axis] for axis in axes) for k, axes in ((form, own), (host, others)))
        steps = (build.product(host.blocks[axis] for axis in others[:k]) for k in range(len(others)))
        number = build.total(build.mul(build.block_index(axis), step) for axis, step in zip(others, steps, strict=True))
        idles |= not facts.proves(build.le(given, wanted))
        if not facts.proves(build.le(wanted, given)):
            start, number = number, build.var(INDEX, name="block")
            shells.append(For(number, start, wanted, given, (), loc=form.loc))
        elif not facts.proves(build.le(given, wanted)):
            shells.append(If(build.lt(number, wanted), (), loc=form.loc))
        for axis in own:
            indices[build.block_index(axis)] = number if axis == own[-1] else build.mod(number, form.blocks[axis])
            number = build.floordiv(number, form.blocks[axis])
    body = walk.map_expressions(form.body, walk.Rewriter(replacements=indices))
    for shell in shells:
        body = (replace(shell, body=body) if isinstance(shell, For) else replace(shell, then=body),)
    kernel = replace(form, body=body, grid=host.grid, threads=(math.prod(host.threads),))
    return Placed(kernel, any(isinstance(shell, For) for shell in shells), idles)
