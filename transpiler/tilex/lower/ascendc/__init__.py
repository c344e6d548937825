"""Ascend C for the vector cores of Atlas A2."""

from tilex.lower.ascendc.emitter import emit

__all__ = ["emit"]
