"""A progress bar on standard error, where that is a terminal."""

import sys
from typing import Self


class Progress:
    """It is hidden while anything else is printed, and leaves nothing behind."""

    def __init__(self, title: str, total: int, wanted: bool) -> None:
        self._bar = None
        if wanted and total > 1 and sys.stderr is not None and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                *("{task.description}", progress.BarColumn(), progress.MofNCompleteColumn()),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,  # that would take a thread, and workers are forked
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task(title, total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def show(self) -> None:
        if self._bar:
            self._bar.start()
            self._bar.refresh()

    def hide(self) -> None:
        if self._bar and self._bar.live.is_started:
            self._bar.stop()

    def advance(self) -> None:
        if self._bar:
            self._bar.advance(self._task)
