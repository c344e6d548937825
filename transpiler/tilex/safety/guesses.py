"""Tells the faults that stand on their own from those that show only under an inferred launch fact."""

import re
from collections.abc import Iterable

from tilex.ir import walk
from tilex.ir.kernel import Kernel, Model, Space
from tilex.ir.ops import Claim, Expr, Load, Store
from tilex.safety.watcher import Fault

_CONSTANT = "a constant"


def _subject(fact: str) -> str:
    """What an inferred fact is about: `threads`, `grid`, a buffer's name, or the value of some constant."""
    word = re.split(r"[^\w.]", fact.removeprefix("the elements of "), maxsplit=1)[0]
    return _CONSTANT if fact.startswith(f"{word} = ") and word not in ("threads", "grid") else word


class Guesses:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        likeliest_first = sorted(kernel.inferred, key=lambda text: " points to " in text)
        self._facts = {_subject(text): text for text in reversed(likeliest_first)}

    def _sources(self, roots: Iterable[Expr]) -> list[str]:
        """The buffers whose elements these are computed from."""
        leaves = set(walk.leaves(*roots))
        loads = (op for op in walk.memory_ops(self._kernel.body) if isinstance(op, Load) and op.result in leaves)
        return [load.access.buffer for load in loads]

    def behind(self, fault: Fault) -> str | None:
        """A guess without which the fault might not happen."""
        stmt, details = fault.stmt, fault.details
        buffer = self._kernel.buffers[stmt.access.buffer] if isinstance(stmt, walk.MemoryOp) else None
        hinges = []
        if "blocks" in details or any(details.get("block", ())):
            hinges.append("grid")
        if fault.kind == "race":
            # Threads that share a value with no barrier race at any count above one; rival stores need not.
            shares = isinstance(stmt, Load) or isinstance(fault.other, Load)
            hinges += [] if shares else ["threads"]
            if buffer and buffer.space is Space.GLOBAL and not shares:
                hinges += [buffer.name, _CONSTANT, *self._sources(stmt.access.index if isinstance(stmt, Store) else ())]
        elif fault.kind == "uninit":
            hinges += ["threads"] if walk.used_buffers(self._kernel, Space.SCRATCH) or details.get("thread") else []
        elif fault.kind == "overflow":
            hinges += ["grid", *self._kernel.buffers]
        elif fault.kind != "divergence":
            hinges += ["threads"] if details.get("thread") else []
            hinges += [buffer.name, _CONSTANT] if buffer else []
        return next((self._facts[word] for word in hinges if word in self._facts), self._free_arguments(fault))

    def _free_arguments(self, fault: Fault) -> str | None:
        """An Ascend host works out tile lengths and counts. With no launch declared, that they are free is a guess."""
        kernel = self._kernel
        is_undeclared = kernel.model is Model.PIPES and "grid" in self._facts and not kernel.requires
        if not is_undeclared or fault.kind not in ("bounds", "uninit", "align", "capacity"):
            return None
        roots = walk.inputs(fault.stmt)
        names = [*(symbol.key for symbol in walk.symbols(roots)), *self._sources(roots)]
        given = [name for name in dict.fromkeys(names) if name in {param.name for param in kernel.params}]
        if not given and isinstance(fault.stmt, Claim) and self._sources(roots):
            given = ["contents of its buffers"]  # a count or an offset that was copied in
        return f"that the host may pass any {', '.join(given)}" if given else None
