"""The Triton emitter."""

from tilex.lower.triton.emitter import emit

__all__ = ["emit"]
