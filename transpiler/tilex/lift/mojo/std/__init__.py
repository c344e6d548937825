"""What the lifter knows of Mojo's standard, GPU and layout libraries. Importing a module enters its names."""

from tilex.lift.mojo.std import (
    copies,
    core,
    functional,
    gpu,
    layouts,
    maths,
    matrices,
    philox,
    pointers,
    tensors,
    vectors,
)

__all__ = [
    "copies",
    "core",
    "functional",
    "gpu",
    "layouts",
    "maths",
    "matrices",
    "philox",
    "pointers",
    "tensors",
    "vectors",
]
