"""The Python API, which `tilex` exports and the command line calls. docs/api.md describes it."""

from tilex.cli.answers import Answer
from tilex.cli.api.collected import Answers, Lifted, Lowered
from tilex.cli.api.functions import check, lift, lower, verify
from tilex.cli.api.inputs import SourceText

__all__ = ["Answer", "Answers", "Lifted", "Lowered", "SourceText", "check", "lift", "lower", "verify"]
