"""Time the example decoder against plain PyTorch under CUDA graphs, at the 1.5B model's shape with random weights."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import transformers
from problems import report

from tilex.run import timing
from tilex.run.gpu import driver

sys.path.append(str(Path(__file__).parents[2] / "corpus" / "decoder"))
from checkpoint import CORPUS_SHAPE, Checkpoint, checkpoint_of, random_model
from conversions import SOURCES, Conversions
from engine import Engine
from pytorch_decoder import PlainDecoder

#: The most that the norm of a token's error in logits may be, over their norm, against PyTorch in each type.
TOLERANCES = {"f32": 1e-3, "f16": 1e-2}
#: Decodes the same few tokens each time, and gives each one's logits.
Run = Callable[[], list[torch.Tensor]]


def engine_run(engine: Engine, past: torch.Tensor, tokens: torch.Tensor) -> Run:
    def run() -> list[torch.Tensor]:
        cache, logits = list(past), []
        for token in tokens.split(1):
            cache = engine.read(token, cache)
            engine.predict()
            logits.append(engine.logits.clone())
        return logits

    return run


def plain_run(model: Checkpoint, dtype: torch.dtype, past: torch.Tensor, tokens: torch.Tensor) -> Run:
    plain, cached = PlainDecoder(model, dtype), past.shape[3]
    plain.cache[:, :, :, :cached] = past
    return lambda: [plain.step(token, position)[0] for position, token in enumerate(tokens.split(1), cached)]


def recorded(run: Run) -> tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]:
    """A graph of the run, and the logits that replaying it gave."""
    run()  # compiles
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = run()
    for row in logits:
        row.fill_(torch.nan)
    graph.replay()
    return graph, logits


def error(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> float:
    ours, theirs = torch.stack(got).double(), torch.stack(wanted).double()
    return float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max())


def microseconds_by_kernel(graph: torch.cuda.CUDAGraph, count: int) -> dict[str, float]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    return {event.key: event.device_time_total / count for event in events if event.device_time_total}


def measure(model: Checkpoint, engine: Engine, cached: int, count: int) -> tuple[dict, torch.cuda.CUDAGraph, Run]:
    """A row of figures, and the engine's graph with the run that holds its inputs."""
    past = torch.randn(len(model.layers), 2, model.kv_heads, cached, model.dim, device="cuda").half()
    tokens = torch.randint(len(model.embedding), (count,), device="cuda", dtype=torch.int32)
    runs = engine_run(engine, past, tokens), plain_run(model, torch.float16, past, tokens)
    (ours, logits), (theirs, half_logits) = map(recorded, runs)
    errors = {"f32": error(logits, plain_run(model, torch.float32, past, tokens)()), "f16": error(logits, half_logits)}
    row = {"cached": cached, "errors": errors}
    if all(errors[key] <= most for key, most in TOLERANCES.items()):
        ratio = timing.paired(*(partial(driver.seconds, graph.replay) for graph in (ours, theirs)), timing.LEAST_ROUNDS)
        row |= {"tokens_a_second": count / ratio.seconds, "pytorch_tokens_a_second": count / ratio.baseline_seconds}
        row |= {"ratio": ratio.median, "spread": ratio.spread, "outcome": ratio.outcome}
    return row, ours, runs[0]


def summary(rows: list[dict]) -> Iterator[str]:
    yield "\ncached  error: f32      f16  tokens a second  PyTorch's  time over its  spread"
    for row in rows:
        head = f"{row['cached']:6}{row['errors']['f32']:12.1e}{row['errors']['f16']:9.1e}"
        if "outcome" not in row:
            yield f"{head}  FAILED: the tolerances are {TOLERANCES}"
            continue
        speeds = f"{row['tokens_a_second']:17.0f}{row['pytorch_tokens_a_second']:11.0f}"
        yield f"{head}{speeds}{row['ratio']:15.3f}{row['spread']:8.3f}  {row['outcome']}"
    for row in (row for row in rows if "kernels" in row):
        yield f"\nMicroseconds a token, after {row['cached']} tokens"
        yield from (f"{time:9.1f}  {name[:70]}" for name, time in row["kernels"].items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-s", "--source", choices=SOURCES, default="msl")
    parser.add_argument("-t", "--target", choices=("triton", "tilelang"), default="triton")
    parser.add_argument(
        "--cached", type=int, nargs="+", default=[0, 128, 512, 2048], help="tokens in the cache at first"
    )
    parser.add_argument("--tokens", type=int, default=4, help="decoded in one graph")
    parser.add_argument("--profile", action="store_true", help="give each kernel's share of the engine's time")
    parser.add_argument("--json", type=Path, help="write every figure here")
    arguments = parser.parse_args()
    driver.start()
    config, context = transformers.Qwen2Config(**CORPUS_SHAPE), max(arguments.cached) + arguments.tokens
    model = checkpoint_of(random_model(config, "cuda"), context, "cuda")
    engine = Engine(model, Conversions(arguments.source, arguments.target, gpu=True))
    results = [measure(model, engine, cached, arguments.tokens) for cached in arguments.cached]
    for row, graph, _ in results if arguments.profile else ():  # the profiler slows what runs after it
        row["kernels"] = microseconds_by_kernel(graph, arguments.tokens)
    rows = [row for row, _, _ in results]
    report(rows, summary(rows), arguments.json)
    return int(any("outcome" not in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
