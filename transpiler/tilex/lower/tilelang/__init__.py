"""The TileLang emitter."""

from tilex.lower.tilelang.emitter import emit

__all__ = ["emit"]
