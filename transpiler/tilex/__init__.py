"""A source-to-source transpiler for accelerator kernels.

    tilex.lower("norm.metal", "triton").save("norm.py")

`lift`, `check`, `lower` and `verify` do what the commands do. The compiler is imported when one is first used.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

_HOMES = {
    "tilex.cli.api": ("Answer", "Answers", "Lifted", "Lowered", "SourceText", "check", "lift", "lower", "verify"),
    "tilex.ir.errors": (
        *("CapacityError", "InputError", "Loc", "RunError", "TilexError", "ToolchainError"),
        *("UnsafeError", "UnsupportedError"),
    ),
    "tilex.safety.verdict": ("Finding", "Verdict"),
}

if TYPE_CHECKING:
    from tilex.cli.api import Answer as Answer
    from tilex.cli.api import Answers as Answers
    from tilex.cli.api import Lifted as Lifted
    from tilex.cli.api import Lowered as Lowered
    from tilex.cli.api import SourceText as SourceText
    from tilex.cli.api import check as check
    from tilex.cli.api import lift as lift
    from tilex.cli.api import lower as lower
    from tilex.cli.api import verify as verify
    from tilex.ir.errors import CapacityError as CapacityError
    from tilex.ir.errors import InputError as InputError
    from tilex.ir.errors import Loc as Loc
    from tilex.ir.errors import RunError as RunError
    from tilex.ir.errors import TilexError as TilexError
    from tilex.ir.errors import ToolchainError as ToolchainError
    from tilex.ir.errors import UnsafeError as UnsafeError
    from tilex.ir.errors import UnsupportedError as UnsupportedError
    from tilex.safety.verdict import Finding as Finding
    from tilex.safety.verdict import Verdict as Verdict
else:
    __all__ = [name for names in _HOMES.values() for name in names]

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(home), name)
        raise AttributeError(f"module 'tilex' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]

    class _Stage(ModuleType):
        """`tilex.lift` and `tilex.lower` are packages, so calling one calls the function of its name."""

        @property
        def __wrapped__(self) -> Any:
            return __getattr__(self.__name__.removeprefix("tilex."))

        def __call__(self, *arguments: Any, **options: Any) -> Any:
            return self.__wrapped__(*arguments, **options)

    import_module("tilex.lift").__class__ = import_module("tilex.lower").__class__ = _Stage
