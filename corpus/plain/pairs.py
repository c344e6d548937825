"""For each optimisation, a kernel of the corpus that has it, and plain code for the same work that does not."""

from dataclasses import dataclass, field
from pathlib import Path

from tilex.cli import pipeline
from tilex.cli.results import Result
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES

CORPUS = Path(__file__).parent.parent


@dataclass(frozen=True)
class Call:
    """One launch. Paths are within the corpus."""

    file: str
    kernel: str
    #: The buffers that it is given, where their names are not those of its arguments.
    buffers: dict[str, str] = field(default_factory=dict)
    launch_file: str = ""

    def lowered(self, target: str) -> Result:
        options = Options(launch=CORPUS / self.launch_file if self.launch_file else None)
        lifted = pipeline.lift_kernel(pipeline.open_unit(CORPUS / self.file, options), self.kernel, options)
        return pipeline.lower_kernel(lifted, target, LANGUAGES[target].device, options)


@dataclass(frozen=True)
class Pair:
    optimisation: str
    language: str
    kernel: str
    plain: tuple[Call, ...]
    #: Buffers like the output, which pass values from one plain launch to the next.
    intermediates: tuple[str, ...] = ()

    @property
    def optimised(self) -> tuple[Call, ...]:
        return (Call(f"{self.language}/{self.kernel}{LANGUAGES[self.language].endings[0]}", self.kernel),)


_UNFUSED = (
    Call("plain/unfused.py", "product", {"weight": "gate", "y": "gated"}),
    Call("plain/unfused.py", "product", {"weight": "up", "y": "lifted"}),
    Call("plain/unfused.py", "silu_times"),
)
_ONE_STAGE = Call("triton/attn_gqa.py", "attn_gqa", launch_file="plain/one_stage.toml")
PAIRS = (
    Pair("vector loads", "msl", "vec_add", (Call("plain/scalar_loads.metal", "vec_add"),)),
    Pair("SIMD reduction", "msl", "o_proj", (Call("plain/serial_sum.metal", "o_proj"),)),
    Pair("fusion", "triton", "gate_up_silu", _UNFUSED, ("gated", "lifted")),
    Pair("matrix units", "msl", "matmul", (Call("plain/scalar_products.metal", "matmul"),)),
    Pair("online softmax", "triton", "attn_gqa", (Call("plain/two_pass_softmax.py", "attn_gqa"),)),
    Pair("double buffering", "ascendc", "vec_add", (Call("plain/single_buffer.cpp", "vec_add"),)),
    Pair("double buffering", "triton", "attn_gqa", (_ONE_STAGE,)),
)
