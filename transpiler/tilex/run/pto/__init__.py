"""PTO text on a NumPy interpreter that keeps the limits of ptoas and of pto-isa's A2 instructions."""

from tilex.run.pto.route import compile_check, kernel_names, run

__all__ = ["compile_check", "kernel_names", "run"]
