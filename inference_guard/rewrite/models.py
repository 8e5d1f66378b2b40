"""The models behind rewriting: a language model with the guard's adapter, and an encoder for meanings."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foundation_models.encoders.encoder import unit
from foundation_models.hub import obtain
from foundation_models.loading import loaded
from inference_guard.model import model_folder
from inference_guard.model.windows import CharRange
from inference_guard.options import RewriteOptions

Changes = dict[CharRange, str]
"""Ranges of a text, each with the text that replaces it."""
Reason = str
"""Why a text gets no rewrite, in words for the user."""


class Rewriter:
    """A local language model and a sentence encoder for rewriting. Each loads when it is first needed."""

    def __init__(self, options: RewriteOptions, guard_folder: Path, device: str, offline: bool) -> None:
        self.options, self._guard_folder, self._device, self._offline = options, guard_folder, device, offline
        self.models = options.models(model_folder.adapter_base(guard_folder))
        """The names of both. There are none if the guard has no adapter, or the options turn it off."""

    def candidates(self, passages: Sequence[tuple[str, list[CharRange]]]) -> list[list[str]]:
        """Return the adapter's rewrites of each text without the given ranges, the likeliest first."""
        return list(self._adapter.candidates(passages)) if passages else []

    def similarities(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        """Return the cosine similarity of each text in `first` to its partner in `second`."""
        if not first:
            return np.zeros(0)
        vectors = unit(self._encoder.texts([*first, *second])[0])
        return np.asarray((vectors[: len(first)] * vectors[len(first) :]).sum(axis=1))

    def folders(self) -> list[Path]:
        """Return the folders of the language model and the encoder, downloading them if needed."""
        return [obtain(name, offline=self._offline) for name in self.models]

    @cached_property
    def _adapter(self) -> Any:
        from inference_guard.rewrite.adapter import Adapter

        folder = self._guard_folder / model_folder.ADAPTER
        return loaded(str(folder), lambda: Adapter(self.folders()[0], folder, self._device))

    @cached_property
    def _encoder(self) -> Any:
        from foundation_models.encoders.text_network import TextNetwork

        return loaded(self.options.meaning_encoder, lambda: TextNetwork(self.folders()[1], None, self._device))
