"""The Mojo lifter."""

from collections.abc import Iterator

from tilex.ir.errors import InputError, Loc, UnsupportedError
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, suggestion
from tilex.lift.mojo.entry import Entry
from tilex.lift.mojo.host import Host
from tilex.lift.mojo.names import Files


class MojoModule:
    def __init__(self, source: Source) -> None:
        self._loc = Loc(str(source.path))
        self._files = Files(source)
        self._host = Host(self._files.read(source.path), source.launch)

    def kernel_names(self) -> list[str]:
        if not self._host.kernels:
            for node in self._host.file.broken.values():
                node.require_valid()
        return list(self._host.kernels)

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        kernels = self._host.kernels
        if name not in kernels:
            raise InputError(f"the file has no kernel {name}", self._loc, suggestion(name, kernels))
        try:
            yield from Entry(name, kernels[name], self._host, self._files, launch).readings()
        except RecursionError:
            raise UnsupportedError("code that is nested this deeply", kernels[name].loc, "split it up") from None


def open_module(source: Source) -> MojoModule:
    return MojoModule(source)
