"""The plain sources that the transfer benchmark sets against the corpus's optimised ones."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

from tilex.cli import running
from tilex.ir.languages import Source
from tilex.ir.launch import launch_path, read_launches
from tilex.run import routes
from tilex.run.job import storage_dtype
from tilex.run.resolve import Resolution
from tilex.safety.verdict import Verdict

CORPUS = Path(__file__).parent.parent / "corpus"
PAIRS = runpy.run_path(str(CORPUS / "plain" / "pairs.py"))["PAIRS"]
REFERENCES = runpy.run_path(str(CORPUS / "reference.py"))
SIZES = {
    "vec_add": {"n": 4099},
    "o_proj": {"rows": 131, "n": 516},
    "gate_up_silu": {"rows": 7, "n": 515},
    "matmul": {"m": 19, "n": 20, "k": 68},
    "attn_gqa": {"batch": 1, "kv_heads": 2, "group": 3, "length": 133, "dim": 24, "scale": 0.3},
}


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.plain[0].launch_file or pair.plain[0].file)
def test_a_plain_source_is_safe_and_its_conversion_does_the_kernels_work(pair):
    pytest.importorskip("triton")
    sizes, reference, random = SIZES[pair.kernel], REFERENCES[pair.kernel], np.random.default_rng(0)
    source = Source(CORPUS / pair.optimised[0].file, pair.language)
    job = Resolution(source, pair.kernel, read_launches(launch_path(source.path))[pair.kernel], sizes).job
    held = {
        key: random.normal(size=layout.shape).astype(storage_dtype(job.dtypes[key]))
        for key, layout in job.layouts.items()
    }
    given = sizes | {key: array.astype(np.float64) for key, array in held.items()}
    ((name, wanted),) = reference(*(given[key] for key in inspect.signature(reference).parameters)).items()
    held |= {key: np.zeros_like(held[name]) for key in pair.intermediates}
    for call in pair.plain:
        lowered = call.lowered("triton")
        assert lowered.verdict is Verdict.SAFE
        output = running.saved_output(lowered)
        names = {key: call.buffers.get(key, key) for key in output.launch.buffers}
        outcome = routes.run(
            output.source, call.kernel, output.launch, sizes | {key: held[own] for key, own in names.items()}
        )
        held |= {own: outcome.buffers[key] for key, own in names.items()}
    assert np.linalg.norm(held[name] - wanted) < 1e-5 * np.linalg.norm(wanted)
