"""The models behind rewriting: a language model with the guard's adapter, and an encoder for meanings."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_network import TextNetwork
from foundation_models.hub import obtain
from foundation_models.loading import loaded
from inference_guard.generated.prompts import requests
from inference_guard.model import model_folder
from inference_guard.options import ATTRIBUTES, RewriteOptions
from inference_guard.ranges import CharRange

_NEEDED = 0.4
"""The probability from which a sentence counts as depending on an attribute."""


class Rewriter:
    """A local language model and a sentence encoder for rewriting. Each loads when it is first needed."""

    def __init__(self, options: RewriteOptions, guard_folder: Path, device: str, offline: bool) -> None:
        self.options, self._guard_folder, self._device, self._offline = options, guard_folder, device, offline
        self.models = options.models(model_folder.adapter_base(guard_folder))
        """The names of both. There are none if the guard has no adapter, or the options turn it off."""
        self._one_at_a_time = threading.Lock()  # a tokenizer cannot serve two threads

    def candidates(self, passages: Sequence[tuple[str, list[CharRange]]]) -> list[list[str]]:
        """Return the adapter's rewrites of each text without the given ranges, the likeliest first."""
        with self._one_at_a_time:
            return list(self._adapter.candidates(passages)) if passages else []

    def needs_details(self, sentences: Sequence[str]) -> bool:
        """Return whether a good answer to any of the sentences may depend on an attribute of the writer."""
        vectors = self._vectors(sentences)
        return any(model.predict_proba(vectors)[:, 1].max() >= _NEEDED for model in self._needs)

    def similarities(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        """Return the cosine similarity of each text in `first` to its partner in `second`."""
        vectors = self._vectors([*first, *second])
        return np.asarray((vectors[: len(first)] * vectors[len(first) :]).sum(axis=1))

    def _vectors(self, texts: Sequence[str]) -> np.ndarray:
        with self._one_at_a_time:
            return unit(self._encoder.texts(list(texts))[0])

    @cached_property
    def _needs(self) -> list[Any]:
        """For each attribute, a regression that says whether the answer to a sentence depends on it."""
        from sklearn.linear_model import LogisticRegression

        labelled = requests()
        texts = sorted({text for own in labelled.values() for text in own})
        vectors, settings = self._vectors(texts), {"C": 4, "class_weight": "balanced"}
        labels = [[text in labelled[name] for text in texts] for name in ATTRIBUTES]
        return [LogisticRegression(**settings).fit(vectors, own) for own in labels]

    @cached_property
    def _adapter(self) -> Any:
        from inference_guard.model.adapter import Adapter

        folder = self._guard_folder / model_folder.ADAPTER
        return loaded(str(folder), lambda: Adapter(obtain(self.models[0], offline=self._offline), folder, self._device))

    @cached_property
    def _encoder(self) -> Any:
        name = self.models[1]
        return loaded(name, lambda: TextNetwork(obtain(name, offline=self._offline), None, self._device))
