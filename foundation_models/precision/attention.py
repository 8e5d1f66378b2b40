"""Attention and matrix products whose float32 result for a prompt does not depend on the others in its batch.

In float32 attention, the place of a prompt in a pass changes the order of sums, and so the last bit. That is harmless,
until 8-bit layers round such a value the other way and the difference grows. Sums in float64 round to the same float32.

In a matrix product, a library may choose another order of summation for another number of rows. Where it does, the rows
are multiplied in tiles of one size.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "silobench_float64"
_QUERIES_AT_ONCE = 32
Product = Callable[[Tensor], Tensor]
_TRIED_SHARES = (0, 1 / 40, 1 / 7, 1, 3)
"""The numbers of rows that are compared, as shares of a tile."""


def use_float64_attention(model: Any) -> None:
    """Switch a transformers model to this attention, if its architecture allows a choice."""
    AttentionInterface.register(_NAME, _Attention())
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    if model.config._attn_implementation == "sdpa":
        model.set_attn_implementation(_NAME)


class Float64Matmul(TorchFunctionMode):
    """A context in which `torch.matmul` sums in float64, for a model that writes its attention out, as MPNet does.

    `torch.matmul` hands one text's keys to the matrix library transposed, and a batch's as a plain copy.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.matmul:
            return func(*(factor.double() for factor in args)).float()
        return func(*args, **(kwargs or {}))


class _Attention:
    """Computes a few queries at a time, on only the keys that they can see. In a prefix tree those are few."""

    def __init__(self) -> None:
        self._mask: Tensor | None = None
        self._blocks: list[tuple[slice, Tensor, Tensor]] = []

    def __call__(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **more: Any
    ) -> tuple[Tensor, None]:
        query, key, value = query.double(), key.double(), value.double()
        if mask is None or not mask.is_floating_point():  # not a prefix tree
            return sdpa_attention_forward(module, query, key, value, mask, **more)[0].float(), None
        outputs = torch.empty(len(query), query.shape[2], query.shape[1], value.shape[3])
        for rows, seen, own_mask in self._blocks_of(mask):
            keys, values = key.index_select(2, seen), value.index_select(2, seen)
            outputs[:, rows] = nn.functional.scaled_dot_product_attention(
                query[:, :, rows], keys, values, own_mask, scale=more.get("scaling"), enable_gqa=True
            ).transpose(1, 2)
        return outputs, None

    def _blocks_of(self, mask: Tensor) -> list[tuple[slice, Tensor, Tensor]]:
        """Return each block's rows, the keys that they see, and its mask. All layers of a pass have the same."""
        if mask is not self._mask:
            self._mask, self._blocks = mask, []
            for start in range(0, mask.shape[2], _QUERIES_AT_ONCE):
                rows = slice(start, start + _QUERIES_AT_ONCE)
                seen = (mask[:, :, rows] == 0).flatten(0, 2).any(dim=0).nonzero().flatten()
                self._blocks.append((rows, seen, mask[:, :, rows][..., seen].double()))
        return self._blocks


def needs_tiles(product: Product, width: int, tile: int, fewest: int = 1) -> bool:
    """Return whether a row's result changes with the number of rows, of which there are at least `fewest`."""
    rows = torch.randn(4 * tile + fewest, width, generator=torch.Generator().manual_seed(0))
    whole, counts = product(rows), [fewest + int(share * tile) for share in _TRIED_SHARES]
    return not all(product(rows[-count:]).equal(whole[-count:]) for count in counts)


def in_tiles(product: Product, inputs: Tensor, tile: int) -> Tensor:
    """Return the product for all rows, from calls with exactly `tile` rows each."""
    rows = inputs.flatten(0, -2)
    padded = nn.functional.pad(rows, (0, 0, 0, -len(rows) % tile))
    return torch.cat([product(part) for part in padded.split(tile)])[: len(rows)].view(*inputs.shape[:-1], -1)


class TiledLayer(nn.Module):
    """A layer that is applied in tiles."""

    def __init__(self, layer: nn.Module, tile: int) -> None:
        super().__init__()
        self._layer, self._tile, self.weight = layer, tile, layer.weight

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer."""
        return in_tiles(self._layer, inputs, self._tile)
