"""Removes moves between tiles that can be one, and scalars that nothing reads."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from tilex.ir import build, walk
from tilex.ir.ops import Expr
from tilex.lower.pipes.counts import add_counts
from tilex.lower.pipes.plan import (
    Branch,
    Dialect,
    Get,
    Let,
    Step,
    Steps,
    Storage,
    Tile,
    Vector,
    all_touches,
    blocks_of,
    scalars_of,
)


class _Merger:
    """Has the steps that make a moved tile write where it is moved to."""

    def __init__(self, steps: Steps) -> None:
        self.totals = Counter(touch.tile.storage for touch in all_touches(steps))
        self.merged: dict[Storage, Storage] = {}
        self._visit(steps)

    def _visit(self, steps: Steps) -> None:
        places: dict[Storage, list[int]] = defaultdict(list)
        loaded = set()
        for k, step in enumerate(steps):
            for touch in all_touches([step]):
                places[touch.tile.storage].append(k)
                loaded |= {touch.tile.storage} if touch.pipe == "MTE2" else set()
        dropped = set()
        for k, step in enumerate(steps):
            match step:
                case Vector("move", result, (Tile() as source,)) if result.is_whole and source.is_whole:
                    old, new = source.storage, result.storage
                    mine, theirs = places[old], places[new]
                    if old is new or old.pinned or new.pinned or old in loaded:
                        continue
                    if len(mine) < self.totals[old] or mine[-1] != k or self._is_in_use(new, theirs, steps, mine[0], k):
                        continue
                    self.merged[old], new.label = new, new.label or old.label
                    places[new] = sorted([*mine[:-1], *theirs])
                    places[new].remove(k)
                    self.totals[new] += self.totals[old] - 2
                    dropped.add(k)
        steps[:] = [step for k, step in enumerate(steps) if k not in dropped]
        for step in steps:
            for block in blocks_of(step):
                self._visit(block)

    def _is_in_use(self, storage: Storage, places: list[int], steps: Steps, first: int, move: int) -> bool:
        """Whether a step from `first` up to the move still needs what the storage holds."""
        before = bisect_right(places, move - 1)
        if not before or places[before - 1] < first:
            return False
        step = steps[first]
        if places[before - 1] > first or not isinstance(step, Vector):
            return True
        tiles = [item for item in step.sources if isinstance(item, Tile) and self.root(item.storage) is storage]
        return not all(map(step.may_overwrite, tiles))

    def root(self, storage: Storage) -> Storage:
        while storage in self.merged:
            storage = self.merged[storage]
        return storage

    def renamed(self, item: object) -> object:
        if isinstance(item, Tile):
            return replace(item, storage=self.root(item.storage))
        if isinstance(item, list | tuple):
            return type(item)(map(self.renamed, item))
        if not isinstance(item, Step):
            return item
        fields: dict[str, Any] = {key: self.renamed(value) for key, value in vars(item).items()}
        return replace(item, **fields)


def _without_unread(steps: Steps, read: set[Expr]) -> Steps:
    kept: Steps = []
    for step in reversed(steps):
        if isinstance(step, Let | Get) and step.var not in read and not (isinstance(step, Let) and step.mutable):
            continue
        for block in reversed(blocks_of(step)):
            block[:] = _without_unread(block, read)
        if isinstance(step, Branch) and not step.body:
            if not step.otherwise:
                continue
            step = replace(step, condition=build.not_(step.condition), body=step.otherwise, otherwise=[])
        read.update(walk.leaves(*scalars_of(step)))
        kept.append(step)
    return kept[::-1]


def tidy(steps: Steps, dialect: Dialect) -> Steps:
    steps = _without_unread(steps, set())
    if not dialect.has_tile_types:
        add_counts(steps)
    renamed = _Merger(steps).renamed(steps)
    assert isinstance(renamed, list)
    return renamed
