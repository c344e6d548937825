"""Limits on work, by a count and not by a clock, so that results repeat. A unit is about one step of the solver."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class _SpentError(BaseException):
    """Ends the innermost `allowance`. No handler of ordinary errors may take it."""


@dataclass
class Allowance:
    left: int

    @property
    def ran_out(self) -> bool:
        return self.left < 0


_current: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def spend(amount: int) -> None:
    if (current := _current.get()) is not None:
        current.left -= amount
        if current.left < 0:
            raise _SpentError


@contextmanager
def allowance(amount: int) -> Iterator[Allowance]:
    """The block is cut short once it has spent `amount`. What an allowance inside it spends is not counted."""
    granted = Allowance(amount)
    token = _current.set(granted)
    try:
        yield granted
    except _SpentError:
        pass
    finally:
        _current.reset(token)
