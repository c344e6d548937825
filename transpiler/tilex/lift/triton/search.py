"""Lifting a kernel again and again, until the guesses about its arguments suit it."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from tilex.ir.build import TypeMismatchError
from tilex.ir.errors import InputError, TilexError, UnsupportedError
from tilex.lift.triton.guesses import Guesses
from tilex.lift.triton.statements import Interpreter
from tilex.lift.triton.values import WrongTypeError

_T = TypeVar("_T")
_MAX_PASSES = 60
#: How many nodes may be evaluated in all while other defaults are tried.
_MOST_STEPS = 250_000


def _revisions(guesses: Guesses) -> Iterator[Guesses]:
    """The same guesses with one default changed: to the nearest other numbers first, and the latest default first."""
    numbers = {name: value for name, value in reversed(guesses.pinned.items()) if type(value) is int and value > 0}
    options = {name: (n * 2, n // 2, 1, 0, n * 8, n // 8, n * 4, n // 4, 2) for name, n in numbers.items()}
    tried = set(numbers.items())
    for values in zip(*options.values(), strict=True):
        for name, value in zip(options, values, strict=True):
            if (name, value) not in tried:
                tried.add((name, value))
                yield guesses.revised(name, value)


class Search(Generic[_T]):
    """`one_pass` lifts the kernel with a reader that `start` made, and gives None if that changed a guess."""

    def __init__(self, start: Callable[[Guesses], Interpreter], one_pass: Callable[[Interpreter], _T | None]) -> None:
        self._start, self._one_pass = start, one_pass
        #: The reader of the last pass, and the work of all passes.
        self._reader = start(Guesses())
        self._steps = 0

    def result(self) -> _T:
        """Where defaults contradict the source, as two tiles' shapes may, each is changed while that gets further."""
        guesses = Guesses()
        try:
            return self._settled(guesses)
        except InputError as error:
            fault = error
        pending, best, self._steps = _revisions(guesses), self._reader, 0
        while self._steps < _MOST_STEPS and (revision := next(pending, None)):
            try:
                result = self._settled(revision)
                if self._got_past(best):
                    return result
            except TilexError as error:
                if self._got_past(best) and len(self._reader.visited) > len(best.visited):
                    if isinstance(error, UnsupportedError):
                        raise
                    pending, best = _revisions(revision), self._reader
        raise fault

    def _got_past(self, earlier: Interpreter) -> bool:
        """Whether the last pass went through the code at which an earlier one failed, and not round it."""
        return earlier.latest in self._reader.visited

    def _settled(self, guesses: Guesses) -> _T:
        for _ in range(_MAX_PASSES):
            guesses.begin()
            reader = self._reader = self._start(guesses)
            try:
                if result := self._one_pass(reader):
                    return result
            except RecursionError as error:
                raise InputError("the kernel nests too deeply", reader.loc, "use fewer nested branches") from error
            except TilexError as error:
                if isinstance(error, WrongTypeError):
                    guesses.mend(error)
                if guesses.changed or guesses.shorten():
                    continue
                if guesses.has_rolled:
                    guesses.may_roll = False
                    continue
                if error.loc and not isinstance(error, TypeMismatchError):
                    raise
                kind = UnsupportedError if isinstance(error, UnsupportedError) else InputError
                raise kind(error.message, reader.loc, error.remedy) from error
            finally:
                self._steps += reader.steps
        raise UnsupportedError("arguments whose types tilex cannot infer", reader.loc, "give them in a launch file")
