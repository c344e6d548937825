"""Ascend C on a strict CPU model of the 910B2."""

from tilex.run.ascend.route import ROUTE, Counts, kernel_names, measure, run, runner

__all__ = ["ROUTE", "Counts", "kernel_names", "measure", "run", "runner"]
