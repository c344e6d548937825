"""The optimisations that a source has, and for each the rule that says what a target made of it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tilex.cli.explain.forms import Form
from tilex.ir import build
from tilex.ir.devices import Device
from tilex.ir.errors import Loc
from tilex.ir.kernel import SIMD_WIDTH, Model
from tilex.ir.ops import Atomic, Dot, Expr, Load, Stmt, Sync
from tilex.lower.output import Traits

#: Shorter runs than these are no optimisation: for one thread, and for a whole tile.
_LEAST_VECTOR_BYTES, _LEAST_RUN_BYTES = 8, 32


@dataclass(frozen=True)
class Fate:
    outcome: Literal["kept", "refitted", "lost", "left"]
    why: str


@dataclass(frozen=True)
class Conversion:
    """A kernel as fitted to a target's device, and what its plan does."""

    fitted: Form
    traits: Traits
    device: Device


@dataclass(frozen=True)
class Optimisation:
    kind: str
    what: str
    places: tuple[Loc, ...]
    fate: Callable[[Conversion], Fate]


def _places(items: Iterable[Stmt | Expr]) -> tuple[Loc, ...]:
    lines = {(item.loc.file, item.loc.line) for item in items if item.loc and item.loc.line}
    return tuple(Loc(*line) for line in sorted(lines))


def _tile(products: Iterable[Dot]) -> str:
    shapes = {(*product.shape[-2:], product.left.shape[-1]) for product in products}
    return " and ".join(" x ".join(map(str, shape)) for shape in sorted(shapes, reverse=True)[:2])


class Finder:
    """`written` shows how the source spells its optimisations, and `raised` what they amount to."""

    def __init__(self, written: Form, raised: Form) -> None:
        self.written, self.raised, self.model = written, raised, written.kernel.model

    def all(self) -> list[Optimisation]:
        finders = (
            *(self._wide_accesses, self._reductions, self._staging, self._products, self._pipelining),
            *(self._rescaling, self._fusion, self._unpacking, self._rows, self._block_order, self._block_loops),
            *(self._interior, self._atomics, self._unraised),
        )
        return [found for finder in finders for found in finder()]

    def _wide_accesses(self) -> Iterator[Optimisation]:
        by_thread = self.model is Model.THREADS
        least = _LEAST_VECTOR_BYTES if by_thread else _LEAST_RUN_BYTES
        runs = [
            (op, size) for op, size in (self.written.vectors() if by_thread else self.written.runs()) if size >= least
        ]

        def fate(to: Conversion) -> Fate:
            if not to.fitted.runs():
                return Fate("lost", "no access of the fitted kernel is contiguous")
            if not to.traits.wide_accesses and to.traits.matrix_unit:
                return Fate("refitted", f"operands go straight to {to.traits.matrix_unit}")
            if not to.traits.wide_accesses:
                return Fate("lost", "its plan has no vector access: a run must be aligned, and lie in one thread")
            return Fate("kept", to.traits.wide_accesses)

        if runs:
            what = f"up to {max(size for _, size in runs):,} bytes {'a thread' if by_thread else 'in a run'}"
            yield Optimisation("vector accesses", what, _places(op for op, _ in runs), fate)

    def _reductions(self) -> Iterator[Optimisation]:
        written = self.written
        ways: dict[str, Iterable[Stmt | Expr]] = {"over whole tiles": written.reductions}
        if self.model is Model.THREADS:
            groups = [node for node in written.reductions if node.value.shape[node.axis] in range(2, SIMD_WIDTH + 1)]
            ways = {
                "by SIMD-group operations": groups,
                "by block-wide operations": [node for node in written.reductions if node not in groups],
                "by shuffles": written.combined_gathers(),
                "through shared memory": written.scratch_reductions(),
            }
            ways = {way: items for way, items in ways.items() if items}

        def fate(to: Conversion) -> Fate:
            if to.fitted.reductions and to.traits.reductions:
                return Fate("refitted" if self.model is Model.THREADS else "kept", to.traits.reductions)
            if to.fitted.reductions:
                return Fate("refitted", "this target spells it with element-wise operations")
            if to.fitted.products and not (to.fitted.gathers or to.fitted.scratch):
                return Fate("refitted", "it is part of a matrix product")
            if to.fitted.gathers or to.fitted.scratch:
                return Fate("lost", "it was not raised to one reduction, so its steps are copied as written")
            return Fate("refitted", "the fitted kernel combines its values element by element")

        if any(ways.values()):
            places = _places(item for items in ways.values() for item in items)
            yield Optimisation("parallel reduction", " and ".join(ways), places, fate)

    def _staging(self) -> Iterator[Optimisation]:
        stores = self.written.staging_stores() if self.model is Model.THREADS else []
        buffers = [self.written.kernel.buffers[name] for name in dict.fromkeys(op.access.buffer for op in stores)]

        def fate(to: Conversion) -> Fate:
            if to.fitted.staging_stores():
                is_on_chip = "global" not in to.traits.scratch_home
                return Fate("kept" if is_on_chip else "lost", f"in {to.traits.scratch_home}")
            plan = to.traits.staging or "loads go straight to registers"
            return Fate("refitted", f"raised to plain loads, and staged anew: {plan}" if to.traits.staging else plan)

        if stores:
            size = sum((build.int_of(buffer.span) or 0) * buffer.dtype.size for buffer in buffers)
            what = f"{f'{size:,} bytes of ' * bool(size)}shared memory hold{'s' * (not size)} what was loaded"
            yield Optimisation("staging", what, _places(stores), fate)

    def _products(self) -> Iterator[Optimisation]:
        written, raised = self.written.products, self.raised.products
        before = _tile(raised or written)

        def fate(to: Conversion) -> Fate:
            after, unit = _tile(to.fitted.products), to.traits.matrix_unit
            if not after:
                return Fate("lost", "fitting left no matrix product, only sums of products")
            if unit:
                return Fate("kept" if after == before and written else "refitted", f"{after} on {unit}")
            why = f"{after} by multiplying and adding; the matrix unit needs {to.traits.matrix_needs}"
            return Fate("lost" if written else "kept" if after == before else "refitted", why)

        if written:
            what = f"{before} a block" if raised else f"{before} at a time"
            yield Optimisation("matrix units", what, _places(written), fate)
        elif raised:
            yield Optimisation("tiled matrix product", f"multiply-adds that make {before}", _places(raised), fate)

    def _pipelining(self) -> Iterator[Optimisation]:
        written, kernel = self.written, self.written.kernel
        takes = [stmt for stmt in written.statements if isinstance(stmt, Sync) and stmt.op == "alloc"]
        queues = [stmt for stmt in takes if (build.int_of(kernel.buffers[stmt.queue].extents[0]) or 1) > 1]
        ahead = {item.next for item in written.prefetches()}
        places: Iterable[Stmt | Expr]
        if queues:
            what, places = "queues with several buffers", queues
        elif rotating := written.rotating_stores():
            what, places = "loads fill one part of scratch while another is used", rotating
        elif ahead:
            what, places = "a loop loads the next trip's values", ahead
        elif kernel.stages > 1 and written.loops:
            what, places = f"{kernel.stages} stages asked for", written.loops
        else:
            return

        def fate(to: Conversion) -> Fate:
            if to.traits.pipeline:
                return Fate("kept", to.traits.pipeline)
            if to.fitted.prefetches() or to.fitted.rotating_stores():
                return Fate("kept", "as written")
            if not to.device.cores and not to.fitted.products:
                return Fate("refitted", "other resident blocks hide the wait for loads")
            return Fate("lost", to.traits.pipeline_needs)

        yield Optimisation("double buffering", what, _places(places), fate)

    def _rescaling(self) -> Iterator[Optimisation]:
        def fate(to: Conversion) -> Fate:
            if to.fitted.rescalings():
                return Fate("kept", "one pass, with a running maximum")
            return Fate("refitted", "the fitted loop no longer carries both the maximum and the sum")

        if found := self.written.rescalings() or self.raised.rescalings():
            yield Optimisation("online rescaling", "running sums follow a running maximum", _places(found), fate)

    def _fusion(self) -> Iterator[Optimisation]:
        def fate(to: Conversion) -> Fate:
            if to.fitted.scratch and "global" in to.traits.scratch_home:
                return Fate("lost", f"one kernel, but some values pass through {to.traits.scratch_home}")
            return Fate("kept", "one kernel, with no intermediate in global memory")

        if found := self.raised.fusions():
            nodes = [node for nodes in found.values() for node in nodes]
            yield Optimisation("fusion", f"arithmetic {' and '.join(found)}", _places(nodes), fate)

    def _unpacking(self) -> Iterator[Optimisation]:
        if found := self.written.unpackings():
            kept = Fate("kept", "the packed form is what is read from global memory")
            yield Optimisation("packed loads", "fields are unpacked as they are used", _places(found), lambda _: kept)

    def _rows(self) -> Iterator[Optimisation]:
        before, shared = self.raised.rows(), self.raised.shared_loads()

        def fate(to: Conversion) -> Fate:
            after = to.fitted.rows()
            if to.fitted.products:
                return Fate("refitted", f"a matrix product of {_tile(to.fitted.products)}")
            if after == 1:
                return Fate("lost", f"one row fills the tile that suits {to.device.name}")
            return Fate("kept" if after == before else "refitted", f"{after} rows a block")

        if before > 1 and not self.raised.products:
            what = f"{before} rows{', which share one load of an operand' * bool(shared)}"
            yield Optimisation("several rows a block", what, _places(shared or self.raised.reductions), fate)

    def _block_order(self) -> Iterator[Optimisation]:
        def fate(to: Conversion) -> Fate:
            if to.fitted.reorderings():
                return Fate("kept", "blocks take their tiles in groups")
            return Fate("lost", "the grid was cut anew, in plain order")

        if found := self.raised.reorderings():
            places = _places(found) or _places(self.raised.outer)
            yield Optimisation("block order", "neighbouring blocks share operands in the cache", places, fate)

    def _block_loops(self) -> Iterator[Optimisation]:
        def fate(to: Conversion) -> Fate:
            if to.device.cores:
                return Fate("kept", f"each of up to {to.device.cores} cores loops over its tiles")
            if to.fitted.block_loops():
                return Fate("kept", "as written")
            return Fate("refitted", "one block a tile, so that the grid fills the GPU")

        if loops := self.written.block_loops():
            yield Optimisation("long-running blocks", "each block loops over its share", _places(loops), fate)

    def _interior(self) -> Iterator[Optimisation]:
        def fate(to: Conversion) -> Fate:
            if to.fitted.interior_paths():
                return Fate("kept", "as written")
            return Fate("refitted", "one path with masks, from which the target derives its guards")

        if branches := self.written.interior_paths():
            yield Optimisation("unguarded interior", "only tiles at an edge test bounds", _places(branches), fate)

    def _atomics(self) -> Iterator[Optimisation]:
        def fate(to: Conversion) -> Fate:
            return Fate("kept", "blocks still combine their results in global memory")

        if found := [op for op in self.written.outer if isinstance(op, Atomic)]:
            yield Optimisation("split across blocks", "partial results meet in atomics", _places(found), fate)

    def _unraised(self) -> Iterator[Optimisation]:
        raised = self.raised
        gathers = raised.gathers if self.model is not Model.SEQUENTIAL and self.model is not Model.PROGRAM else []
        scratch = raised.scratch if self.model is not Model.SEQUENTIAL else []

        def fate(to: Conversion) -> Fate:
            parts = [f"scratch lies in {to.traits.scratch_home}"] * bool(to.fitted.scratch)
            parts += ["the exchanges are gathers, and the tile keeps the source's size"] * bool(to.fitted.gathers)
            return Fate("left", "; ".join(parts)) if parts else Fate("refitted", "fitting removed it")

        if gathers or scratch:
            names = ", ".join(dict.fromkeys(op.access.buffer for op in scratch))
            parts = [f"scratch memory ({names})"] * bool(scratch) + ["exchanges between lanes"] * bool(gathers)
            places = _places([*gathers, *(op for op in scratch if not isinstance(op, Load))])
            yield Optimisation("left unraised", f"{' and '.join(parts)}: right, but may be slow", places, fate)
