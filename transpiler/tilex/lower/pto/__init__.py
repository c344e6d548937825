"""PTO, the tile dialect of MLIR that ptoas compiles for Ascend."""

from tilex.lower.pto.emitter import emit

__all__ = ["emit"]
