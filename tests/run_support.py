"""Running the kernels of a text, for the tests of the routes."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from tilex.ir.errors import RunError
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch
from tilex.run import native, routes


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def bf16_bits(array):
    return array.astype(ml_dtypes.bfloat16).view(np.uint16)


def from_bf16(bits):
    return bits.view(ml_dtypes.bfloat16).astype(np.float32)


@dataclass
class Kernels:
    language: str
    text: str

    @property
    def source(self):
        return Source(native.kept_file("kernels" + LANGUAGES[self.language].endings[0], self.text), self.language)

    def request(self, name, values, **table):
        return self.source, name, Launch(**{"grid": [1], "threads": [32], **table}), values

    def run(self, name, values, **table):
        return routes.run(*self.request(name, values, **table)).buffers

    def fault(self, name, values, **table):
        """The kind of fault that a run ends in, and the text of the line that it blames."""
        with pytest.raises(RunError) as caught:
            self.run(name, values, **table)
        line = caught.value.loc.line
        return caught.value.kind, self.text.split("\n")[line - 1].strip() if line else ""
