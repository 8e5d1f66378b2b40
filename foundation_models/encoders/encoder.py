"""`Encoder`: a frozen model that turns examples into vectors. Each type of input has a subclass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foundation_models.hub import weight_bytes
from silo_core.context import Context
from silo_core.outcome import UserCosts, frozen_model_costs, user_costs
from silo_core.runtime.progress import Stopwatch, present_trial, progress, skip
from silo_core.storage.result_cache import ResultCache

Vectors = NDArray[np.float32]
_Rows = TypeVar("_Rows", bound=NDArray[np.floating])
_TIMED_INPUTS = 24


def unit(vectors: _Rows) -> _Rows:
    """Return the rows scaled to length 1."""
    return cast(_Rows, vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))


def cosine_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1 minus the mean cosine between rows."""
    return float(((unit(first) - unit(second)) ** 2).sum(axis=1).mean() / 2)


class Inputs(Protocol):
    """Some examples that an encoder can embed."""

    @property
    def texts(self) -> list[str]:
        """A text that identifies each input: the input itself, or an image's hash."""

    def take(self, rows: Sequence[int]) -> Self:
        """Return the inputs at these indices."""

    def images(self) -> Iterator[Any]:
        """Yield each input as a PIL image."""


class Encoder:
    """A frozen model that embeds inputs. It is loaded only when something is not in the cache, which methods share."""

    reads_descriptions = True
    """Whether it can embed class descriptions, in the same space as the inputs."""
    prefix = ""
    """The text that is put before each input."""
    identity: tuple[object, ...]
    """Everything besides the input that determines an embedding."""
    _chunk = 1024
    """Inputs between two writes to the cache. A large chunk has many texts of equal length, which need no padding."""

    def __init__(self, name: str, folder: Path, context: Context) -> None:
        self._name, self._folder, self._context = name, folder, context
        self._held: dict[str, Vectors] = {}
        self._truncated: set[str] = set()

    @cached_property
    def result_cache(self) -> ResultCache:
        """The stored embeddings of this model."""
        return ResultCache.of(self.identity, self._context)

    def embed(self, inputs: Inputs, what: str) -> Vectors:
        """Return a unit vector for each input. `what` titles the progress bar."""
        trial, texts = present_trial(), inputs.texts
        if trial is None or not texts:
            return self._embed(inputs, what)
        # A dry run times a few inputs of the mean length, and counts each input once for all methods.
        lengths, done = np.array(list(map(len, texts))), trial.setdefault(self.identity, frozenset())
        few = inputs.take(np.argsort(abs(lengths - lengths.mean()))[:_TIMED_INPUTS].tolist())
        stopwatch, vectors = Stopwatch(), self._embed(few, what)
        skip(stopwatch.seconds * (len(set(texts) - done) / len(set(few.texts)) - 1))
        trial[self.identity] = done.union(texts)
        return np.resize(vectors, (len(texts), vectors.shape[1]))

    def hold(self, parts: Mapping[str, Inputs]) -> None:
        """Keep the vectors of these inputs in memory for `vectors`, and no others. The keys title the progress bars."""
        known, self._held = self._held, {}
        for what, inputs in parts.items():
            if not known.keys() >= set(texts := inputs.texts):
                known |= zip(texts, self.embed(inputs, what), strict=True)
            self._held |= {text: known[text] for text in texts}

    def vectors(self, inputs: Inputs) -> Vectors:
        """Return what `embed` does. That is quick, and shows no progress bar, for inputs that are held."""
        if (texts := inputs.texts) and self._held.keys() >= set(texts):
            return np.stack([self._held[text] for text in texts])
        return self.embed(inputs, "inputs").copy()

    def describe(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each class description. It is in float32, since its error touches all inputs."""
        keys = [("description", text) for text in texts]
        return self._cached_rows(keys, lambda new: self._network().texts([texts[index] for index in new]))[:, :-1]

    def description_warnings(self, descriptions: Mapping[str, str]) -> list[str]:
        """Return warnings about the classes whose descriptions the model cannot read or tell apart."""
        raise NotImplementedError

    def count_truncated(self, inputs: Inputs) -> int:
        """Return how many of these inputs, which have been embedded, were too long to be read whole."""
        return sum(text in self._truncated for text in inputs.texts)

    def count_unreadable(self, inputs: Inputs) -> int:
        """Return how many of the inputs are texts that the tokenizer cannot read."""
        return 0

    def facts(self) -> dict[str, Any]:
        """Return what a result records of the encoder, with its `parameters` and their `model_bytes` in memory."""
        raise NotImplementedError

    def flops(self, inputs: Inputs) -> np.ndarray:
        """Return the FLOPs of embedding each input."""
        raise NotImplementedError

    def costs(self, training: ArrayLike, inference: np.ndarray) -> UserCosts:
        """Return each user's costs of using the encoder, given their FLOPs for training and for inference."""
        sizes = frozen_model_costs(weight_bytes(self._folder)) | {"memory_bytes": self.facts()["model_bytes"]}
        return user_costs(len(inference), training_flops=training, inference_flops=inference, **sizes)

    def _network(self) -> Any:
        """Return the loaded model."""
        raise NotImplementedError

    def _compute(self, inputs: Inputs, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the loaded model's vector for each of these inputs, and whether the input was truncated."""
        raise NotImplementedError

    def _embed(self, inputs: Inputs, what: str) -> Vectors:
        texts, table = inputs.texts, np.zeros((0, 1), np.float32)
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        with progress(f"{self._context.name}: {what}", len(texts), "inputs") as advance:
            for start in range(0, len(order), self._chunk):
                chunk = inputs.take(indices := order[start : start + self._chunk])
                rows = self._cached_rows(chunk.texts, partial(self._compute, chunk))
                if start == 0:  # the first chunk tells the embeddings' width
                    table = np.empty((len(texts), rows.shape[1]), np.float32)
                table[indices] = rows
                advance(len(indices))
        self._truncated.update(texts[index] for index in np.flatnonzero(table[:, -1]))
        return table[:, :-1]

    def _cached_rows(self, keys: Sequence[object], compute: Callable[[list[int]], tuple[Any, Any]]) -> Vectors:
        """Return a row for each key: its unit vector, followed by 1 if the input was truncated and 0 if not."""

        def packed(new: list[int]) -> list[bytes]:
            vectors, truncated = compute(new)
            return [row.tobytes() for row in np.column_stack([unit(vectors), truncated]).astype("<f4")]

        return np.frombuffer(b"".join(self.result_cache.through(keys, packed)), "<f4").reshape(len(keys), -1)
