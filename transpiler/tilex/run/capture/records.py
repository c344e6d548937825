"""What is recorded of one launch. The user's Python imports this, and may have none of tilex's dependencies."""

from dataclasses import dataclass, field
from typing import Literal

#: The environment variables that say where to record, and how to run kernels.
FOLDER, MODE = "TILEX_CAPTURE_FOLDER", "TILEX_CAPTURE_MODE"
Mode = Literal["interpret", "skip", "gpu"]


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: list[int]
    strides: list[int]
    #: The first argument that starts at the same address, if that is another.
    twin: str = ""
    #: The block shape, if the host passed a tensor descriptor.
    block: list[int] = field(default_factory=list)
    #: The negative values among its elements, if they are integers and there are only one or two.
    skips: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Record:
    file: str
    kernel: str
    grid: list[int]
    tensors: dict[str, Tensor]
    #: The other arguments. A type is given by its name in launch files.
    values: dict[str, bool | int | float | str | None]
    constexprs: list[str]
    #: `num_warps` and `num_stages`.
    hints: dict[str, int]
    #: What cannot be put in a launch file, in words.
    problem: str = ""
