"""Greedy decoding, one token at a time. All arithmetic is in the kernels; the engine only copies."""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import torch
from checkpoint import Checkpoint, Layer

KERNELS = (
    *("rms_norm", "q_proj", "k_proj", "v_proj", "rope", "attn_gqa", "o_proj"),
    *("residual_add", "gate_up_silu", "down_proj", "argmax"),
)
#: For each layer, f16[2, kv_heads, length, dim]: its keys and its values.
Cache = list[torch.Tensor]


class Launcher(Protocol):
    def __call__(self, kernel: str, /, **arguments: torch.Tensor | float) -> None:
        """Launch a kernel of the corpus, with its buffers and every size by name."""


class Engine:
    """Tokens are i32[1] on the model's device, so a step never waits for the host."""

    def __init__(self, model: Checkpoint, launch: Launcher) -> None:
        self._model, self._launch, device = model, launch, model.embedding.device
        (vocab, width), inner = model.embedding.shape, len(model.layers[0].gate)
        self._hidden, self._normed, self._delta = (torch.zeros(width, device=device) for _ in range(3))
        self._inner, self.logits = torch.zeros(inner, device=device), torch.zeros(vocab, device=device)
        # A row a head: queries, keys, then values. One launch rotates the first two; the cache takes the last two.
        self._turning = torch.zeros(model.heads + model.kv_heads, model.dim, device=device)
        self._heads = torch.zeros(model.heads + 2 * model.kv_heads, model.dim, device=device)
        self._attended = torch.zeros(model.heads, model.dim, device=device)
        self._position, self.choice = (torch.zeros(1, dtype=torch.int32, device=device) for _ in range(2))

    def empty_cache(self) -> Cache:
        model = self._model
        return [model.embedding.new_empty(2, model.kv_heads, 0, model.dim) for _ in model.layers]

    def read(self, token: torch.Tensor, cache: Cache) -> Cache:
        """Pass a token through the layers, and give the cache with it added."""
        position = cache[0].shape[2]
        if position >= len(self._model.cos_table):
            raise ValueError(f"the text is longer than the context of {len(self._model.cos_table)} tokens")
        self._position.fill_(position)
        self._hidden.copy_(self._model.embedding.index_select(0, token)[0])
        grown = []
        for layer, past in zip(self._model.layers, cache, strict=True):
            grown.append(self._attend(layer, past))
            self._feed_forward(layer)
        return grown

    def predict(self) -> None:
        """Fill `logits` and `choice` for the token after the last one read."""
        self._normalise(self._model.final_norm)
        self._project("o_proj", self._normed, self.logits, weight=self._model.head)
        self._launch("argmax", logits=self.logits[None], ids=self.choice, rows=1, vocab=len(self.logits))

    def generate(self, prompt: Sequence[int], count: int, stops: Collection[int] = ()) -> Iterator[int]:
        cache = self.empty_cache()
        for token in torch.tensor(prompt, dtype=torch.int32, device=self.choice.device).split(1):
            cache = self.read(token, cache)
        for remaining in reversed(range(count)):
            self.predict()
            yield (choice := int(self.choice))
            if not remaining or choice in stops:
                return
            cache = self.read(self.choice, cache)

    def _normalise(self, weight: torch.Tensor) -> None:
        x, y = self._hidden[None], self._normed[None]
        self._launch("rms_norm", x=x, weight=weight, y=y, rows=1, n=len(weight), eps=self._model.eps)

    def _project(self, kernel: str, x: torch.Tensor, y: torch.Tensor, **weights: torch.Tensor) -> None:
        self._launch(kernel, x=x.view(-1), y=y.view(-1), rows=y.numel(), n=x.numel(), **weights)

    def _add_delta(self) -> None:
        self._launch("residual_add", hidden=self._hidden, delta=self._delta, n=len(self._hidden))

    def _attend(self, layer: Layer, past: torch.Tensor) -> torch.Tensor:
        model, turning = self._model, self._turning
        heads, kv_heads, dim = model.heads, model.kv_heads, model.dim
        self._normalise(layer.attention_norm)
        self._project("q_proj", self._normed, turning[:heads], **vars(layer.query))
        self._project("k_proj", self._normed, turning[heads:], **vars(layer.key))
        self._project("v_proj", self._normed, self._heads[len(turning) :], **vars(layer.value))
        angles = {"cos_table": model.cos_table, "sin_table": model.sin_table, "positions": self._position}
        sizes = {"tokens": 1, "heads": len(turning), "pairs": dim // 2, "context": len(model.cos_table)}
        self._launch("rope", x=turning[None], y=self._heads[None, : len(turning)], **angles, **sizes)

        # The attention kernel takes a dense cache, so each step copies it into one that is a token longer.
        cache = torch.cat([past, self._heads[heads:].view(2, kv_heads, 1, dim).half()], dim=2)
        buffers = {"q": self._heads[None, :heads], "keys": cache[:1], "values": cache[1:], "y": self._attended[None]}
        sizes = {"batch": 1, "kv_heads": kv_heads, "group": heads // kv_heads, "length": cache.shape[2], "dim": dim}
        self._launch("attn_gqa", **buffers, **sizes, scale=dim**-0.5)
        self._project("o_proj", self._attended, self._delta, weight=layer.output)
        self._add_delta()
        return cache

    def _feed_forward(self, layer: Layer) -> None:
        self._normalise(layer.mlp_norm)
        self._project("gate_up_silu", self._normed, self._inner, gate=layer.gate, up=layer.up)
        self._project("down_proj", self._inner, self._delta, weight=layer.down)
        self._add_delta()
