"""Ascend C for the Atlas A2."""

from tilex.lower.ascendc.emitter import emit

__all__ = ["emit"]
