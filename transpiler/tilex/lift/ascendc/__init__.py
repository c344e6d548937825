"""Lifts Ascend C, as written for the 910B2."""

from tilex.lift.ascendc.module import open_module

__all__ = ["open_module"]
