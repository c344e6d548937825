"""The Triton lifter. It reads Python source with libcst, and never imports it."""

from tilex.lift.triton.module import TritonModule, open_module

__all__ = ["TritonModule", "open_module"]
