"""Lifts the Metal Shading Language."""

from tilex.lift.msl.module import open_module

__all__ = ["open_module"]
