"""The number of blocks on each axis, where guards tell."""

from collections.abc import Sequence

from tilex.ir import build, walk
from tilex.ir.ops import Binary, BlockIndex, Expr, GridSize, Store, Symbol
from tilex.ir.poly import BLOCK, LAUNCH, Poly, level
from tilex.ir.types import INDEX
from tilex.safety.infer.bounds import Bounds
from tilex.safety.infer.survey import QUOTIENTS, REMAINDERS, Guards, Site, coefficients, is_op, varying_atoms


def used_axes(nodes: Sequence[Expr]) -> list[int]:
    return sorted({node.axis for node in nodes if isinstance(node, BlockIndex | GridSize)})


def _mentions(polys: Sequence[Poly], block: Expr) -> bool:
    return block in walk.leaves(*(atom for poly in polys for atom in poly.atoms))


def _has_grid_size(poly: Poly) -> bool:
    return any(isinstance(leaf, GridSize) for leaf in walk.leaves(*poly.atoms))


class GridReader:
    """A block is worth launching if some guard lets it work. The survey's kernel has no grid yet."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds, self.survey, self.facts = bounds, bounds.survey, bounds.facts
        #: What the counts so far rest on.
        self.clauses: list[Expr] = []

    def count(self, axis: int) -> Poly | None:
        block = build.block_index(axis)
        sites = [site for site in self.survey.sites if site.is_global and _mentions(site.indices + site.guards, block)]
        counts = {site: self._site_count(site, block) for site in sites}
        writes, reads = ([counts[site] for site in sites if site.writes == wanted] for wanted in (True, False))
        symbolic = [count for count in counts.values() if count is not None and count.constant is None]
        if reads and all(count == 1 for count in reads) and self._stores_ignore(block):
            return Poly(1)
        if writes and None not in writes:
            found = writes
        elif reads and all(count is not None and count != 1 for count in reads):
            found = reads
        else:  # a guard on a tile is an edge test even if some accesses lack it; one on a row may be a special case
            found = [count for count in symbolic if any(is_op(atom, "cdiv") for atom in count.atoms)]
        if found and any(count is not None and count.constant is None for count in found):
            found = [count for count in found if count is not None and count.constant is None]
        most = self.bounds.greatest(count - 1 for count in found if count is not None)
        return self._from_tile_counts(block) if most is None else most + 1

    def _site_count(self, site: Site, block: Expr) -> Poly | None:
        if count := self._interleaving(site, block) or self._count(block, site.guards):
            return count
        return self._from_tile_counts(block) or self._unfolded(block, site.guards)

    def _interleaving(self, site: Site, block: Expr) -> Poly | None:
        """In `step * k + T * b + i < n`, blocks take turns: there are `step / T` of them, or work is done twice."""
        for guard in site.guards:
            steps = {moving[0]: -size for moving, size in coefficients(guard).items() if len(moving) == 1}
            tile = steps.pop(block, Poly(0))
            if not tile.constant or tile.offset < 0:
                continue
            for atom, step in sorted(steps.items(), key=lambda item: item[1].offset):
                if _has_grid_size(step) or not self.survey.nonnegative(step) or self.survey.source_of(atom):
                    continue
                if step.constant is None:
                    own_range = any(atom in other.atoms and block not in other.atoms for other in site.guards)
                    if own_range and not isinstance(atom, BlockIndex):
                        continue
                    if self._may_repeat(guard) and not all(isinstance(size, Symbol) for size in step.atoms):
                        return self.survey.quotient("cdiv", step, tile)  # the kernel itself chose the step
                    whole = build.eq(build.mod(self.facts.expr(step), tile.offset), 0)
                    self.clauses.append(build.located(whole, site.op.loc))
                    return self.survey.quotient("floordiv", step, tile)
                if step.offset > tile.offset and step.offset % tile.offset == 0:
                    return Poly(step.offset // tile.offset)
                if step == tile and self._stores_ignore(block):  # a sum that is split one way
                    return Poly(1)
        return None

    def _stores_ignore(self, block: Expr) -> bool:
        """Whether all blocks on one of several axes would store to the same places."""
        writes = [site for site in self.survey.sites if site.writes and site.is_global]
        leaves = walk.leaves(*(atom for site in writes for index in site.indices for atom in index.atoms))
        is_plain = all(isinstance(site.op, Store) for site in writes) and not any(map(self.survey.is_loaded, leaves))
        return is_plain and block not in leaves and len(used_axes(self.survey.nodes)) > 1

    def _may_repeat(self, guard: Poly) -> bool:
        """Whether work that is done twice under `guard` only stores the same results again."""
        read = walk.read_buffers(self.survey.kernel.body)
        writes = [site for site in self.survey.sites if site.writes]
        return all(isinstance(s.op, Store) and s.buffer.name not in read and guard in s.guards for s in writes)

    def _count(self, atom: Expr, guards: Guards) -> Poly | None:
        """How many values of `atom` pass the guard that bounds it most plainly."""
        options = []
        for guard in guards:
            slope, room = guard.divide((atom,))
            if not slope or varying_atoms(slope) or not self.survey.nonnegative(-slope):
                continue
            others = tuple(other for other in guards if atom not in other.atoms)
            most = None if _mentions([room], atom) else self.bounds.upper(room, others)
            if most is not None and not _has_grid_size(most - slope):
                count = self.survey.quotient("cdiv", most + 1, -slope)
                options.append((count.constant is not None, abs(most.offset + 1) * (most.constant is None), count))
        return min(options, key=lambda option: option[:2])[2] if options else None

    def _unfolded(self, block: Expr, guards: Guards) -> Poly | None:
        """A guard `b // d < m` is the guard `b < m * d`."""
        for guard in guards:
            for atom in varying_atoms(guard):
                linear = guard.linear_in(atom)
                if not (linear and linear[0] < 0 and is_op(atom, *QUOTIENTS) and block in walk.leaves(atom)):
                    continue
                top, bottom = map(self.facts.poly, atom.operands)
                count = linear[1] + 1 if linear[0] == -1 else self._count(atom, (guard,))
                if count is not None and not varying_atoms(bottom):
                    plainer = (count * bottom - 1 - top,)
                    if found := self._count(block, plainer) or self._unfolded(block, plainer):
                        return found
        return None

    def _from_tile_counts(self, block: Expr) -> Poly | None:
        """One axis that walks the tiles of a matrix in some order: the product of the tile counts that it is cut by."""
        scalars = [node for node in self.survey.nodes if node.dtype is INDEX and not node.shape]
        cuts = [node for node in scalars if is_op(node, *QUOTIENTS, *REMAINDERS)]
        divisors = [self.survey.poly(cut.operands[1]) for cut in cuts if block in walk.leaves(cut.operands[0])]
        nodes = walk.postorder(atom for divisor in divisors for atom in divisor.atoms)
        counts = [node for node in nodes if is_op(node, "cdiv") and level((node,)) == LAUNCH]
        if len(counts) < 2 or not any(varying_atoms(divisor) for divisor in divisors):
            return None
        return self.facts.poly(build.product(counts))

    def granule(self, axis: int) -> Poly:
        """What an unbounded axis comes in multiples of: `d`, if it is only ever taken apart as `b // d` and `b % d`."""
        whole: Expr = build.block_index(axis)
        size = Poly(1)
        atoms = [atom for site in self.survey.sites for index in site.indices for atom in varying_atoms(index)]
        nodes = [node for node in walk.postorder(atoms) if isinstance(node, Binary)]
        while any(node.op in REMAINDERS and node.left == whole for node in nodes):
            quotients = [n for n in nodes if n.op in QUOTIENTS and n.left == whole and level((n,)) == BLOCK]
            if not quotients or coefficients(self.facts.poly(quotients[0].right)).keys() != {()}:
                break
            whole, size = quotients[0], size * self.facts.poly(quotients[0].right)
        return size
