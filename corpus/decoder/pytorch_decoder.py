"""The same model in plain PyTorch, which shares nothing with the engine but its weights."""

import torch
from checkpoint import Checkpoint, Projection
from torch.nn import functional


class PlainDecoder:
    """PyTorch's own fused norm and attention, and a cache that is written in place. All values have one `dtype`."""

    def __init__(self, model: Checkpoint, dtype: torch.dtype) -> None:
        self._model, self._dtype = model, dtype
        self._cos, self._sin = (table.repeat(1, 2).to(dtype) for table in (model.cos_table, model.sin_table))
        #: For each layer, its keys and its values.
        self.cache = self._cos.new_zeros(len(model.layers), 2, model.kv_heads, len(self._cos), model.dim)

    def _norm(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, weight.shape, weight.to(self._dtype), self._model.eps)

    def _linear(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, weight.to(self._dtype))

    def _heads(self, x: torch.Tensor, projection: Projection) -> torch.Tensor:
        y = functional.linear(x, projection.weight.to(self._dtype), projection.bias.to(self._dtype))
        return y.view(-1, self._model.dim)

    def _rotated(self, x: torch.Tensor, position: int) -> torch.Tensor:
        low, high = x.chunk(2, dim=-1)
        return x * self._cos[position] + torch.cat([-high, low], dim=-1) * self._sin[position]

    def step(self, token: torch.Tensor, position: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits after a token, and the greedy choice among them."""
        model = self._model
        hidden = model.embedding.index_select(0, token).to(self._dtype)
        for layer, (keys, values) in zip(model.layers, self.cache, strict=True):
            x = self._norm(hidden, layer.attention_norm)
            query = self._rotated(self._heads(x, layer.query), position)
            keys[:, position] = self._rotated(self._heads(x, layer.key), position)
            values[:, position] = self._heads(x, layer.value)
            past = keys[None, :, : position + 1], values[None, :, : position + 1]
            attended = functional.scaled_dot_product_attention(query[None, :, None], *past, enable_gqa=True)
            hidden = hidden + self._linear(attended.reshape(1, -1), layer.output)
            x = self._norm(hidden, layer.mlp_norm)
            inner = functional.silu(self._linear(x, layer.gate)) * self._linear(x, layer.up)
            hidden = hidden + self._linear(inner, layer.down)
        logits = self._linear(self._norm(hidden, model.final_norm), model.head)[0]
        return logits, logits.argmax()
