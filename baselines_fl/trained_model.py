"""`TrainedModel`: what fitting gives. A run scores it, saves it and loads it again, and it predicts in one way."""

import shutil
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from torch import Tensor

from baselines_fl import costs
from baselines_fl.client.trainer import FineTuning
from baselines_fl.costs import Training
from baselines_fl.model_families import is_from_scratch
from baselines_fl.models import saved
from baselines_fl.models.learner import Learner, Weights, finite, joined, predict
from baselines_fl.models.networks.head import Head
from baselines_fl.models.networks.lstm import public_words
from baselines_fl.models.public_model import PublicModel
from baselines_fl.steps import attacks
from foundation_models import readability
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.federation import Cap
from leaf_data.personalising import OwnData, Predict, each_user
from silo_core.answers import lacks_spaces, words
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.outcome import Outcome
from silo_core.plugins import require_trust
from silo_core.runtime.progress import untimed
from silo_core.seeds import derive
from silo_core.storage.cache import digest
from silo_core.storage.files import COPY_AGAIN, PERSONAL, read_stored, write_text

_FINE_TUNING, _PEERS = "fine-tuning.json", "peers.safetensors"
_MAX_UNKNOWN = 1 / 3
"""A vocabulary that lacks a larger share of the words in the texts, as for another language, is worth a warning."""

Watch = Callable[[int, Callable[[Examples], list[str]]], None]
"""Is called during training with a round's number, and a function that predicts with the model after that round."""


class Personalising(Protocol):
    """A way in which a user trains the shared model further, on their device."""

    max_examples: Cap

    def train(self, learner: Learner, user: str, examples: Examples, state: Weights) -> int:
        """Train the learner in place, and return the number of examples trained on."""


@dataclass
class TrainedModel:
    """The shared weights, and how each user makes them their own."""

    public: PublicModel
    learner: Learner
    personal: Personalising | None = None
    training: Training | None = None
    """None for a model that was loaded. Its outcomes then have no costs."""
    label_prior: list[float] | None = None
    """The classes' shares that its scores assume, if they are known."""
    peers: dict[str, Tensor] = field(default_factory=dict)
    """After decentralised training, the network's models, under their place and the `user_key` of their last user."""
    states: Path | None = None
    """A folder with what users' clients kept from the training, such as Ditto's personal models, by `user_key`."""
    keeps_alive: object = None
    """Owns that folder if it is a temporary one."""

    def __post_init__(self) -> None:
        self.weights = self.learner.flat()
        self._latest: tuple[str, Tensor, int] | None = None
        """A hash of the latest user's history, with their weights. So their next inputs need no new fine-tuning."""
        if self.public.encoder and isinstance(self.learner, Head):  # in training, it read the sites' stored vectors
            self.learner = copy(self.learner)
            self.learner.embed = self.public.encoder.vectors

    def shared_predictions(self, inputs: Examples) -> list[str]:
        """Return the predictions of the shared weights, as for a learning curve."""
        self._hold({"test inputs": inputs})
        self.learner.load_flat(self.weights)
        return predict(self.learner, inputs)[0]

    def predict(self, access: Access, context: Context) -> Outcome:
        """Return the predictions for the scored users, each of whom first personalises the model if there is a way."""
        most: Cap = self.personal.max_examples if self.personal else "all"
        tests = access.test_inputs()
        parts = {"own examples": access.train_inputs(most)} if self.personal else {}
        self._hold(parts | {"test inputs": tests, "triggered inputs": self._triggered(tests)})
        if self.personal or self.peers:
            rows = each_user(access, self.for_user, most, context)
        else:
            rows = [self._answers(tests, self.weights, None, 0)]
        predictions, scores = joined([(row["predictions"], row["scores"]) for row in rows])
        before, triggered = (list(chain(*(row[name] for row in rows))) or None for name in ("before", "triggered"))
        if scores is not None and np.isnan(scores).any():  # a destroyed model, which predicts the first class
            scores = None
        details = {"label_prior": self.label_prior} if self.label_prior else {}
        outcome = Outcome(predictions, scores, before=before, triggered=triggered, details=details)
        training, encoder, learner, own = self.training, self.public.encoder, self.learner, {}
        if training is None:
            return outcome
        if self.personal:
            seen = np.array([row["trained_on"] for row in rows])
            own = costs.of_learning(learner, access.own_examples(most), self.personal, seen, access.train_sizes(most))
        reading, warnings = _on_reading(self.public, learner, tests)
        return replace(
            outcome,
            client_updates=training.client_updates,
            user_costs=costs.of_users(access, learner, encoder, training, own),
            details=costs.size_details(learner, encoder) | training.details | details | reading,
            warnings=warnings + training.warnings,
            remarks=list(training.remarks),
            cached=bool(encoder and encoder.result_cache.served),
        )

    def for_user(self, history: OwnData) -> Predict:
        """Return one user's model: the shared one, or their peer's, after their own training."""
        start, learner, own, name = self.weights, self.learner, history.examples, user_key(history.user)
        if self.peers:  # whoever holds no peer's model gets that of a seeded draw
            drawn = list(self.peers)[derive(self.public.spec.seed, "peer", history.user) % len(self.peers)]
            start = self.peers[next((peer for peer in self.peers if peer.endswith(name)), drawn)]
        if self.personal is None or not len(own):
            return lambda inputs: self._answers(inputs.examples, start, start if self.personal else None, 0)
        key = digest([history.user, own.texts, own.labels, own.column("context"), own.column("whole")])
        if self._latest is None or self._latest[0] != key:
            learner.load_flat(start)
            stored = saved.read_tensors(self.states / name) if self.states and (self.states / name).exists() else {}
            state = {part: value.to(learner.device) for part, value in stored.items()}
            trained_on = self.personal.train(learner, history.user, own, state)
            self._latest = key, learner.flat(), trained_on
        _, weights, trained_on = self._latest
        if not finite(weights) and not self._details.get("attacking_updates"):
            raise MethodError(f"the personal model of user {history.user!r} is not finite; lower the learning rates")
        return lambda inputs: self._answers(inputs.examples, weights, start, trained_on)

    def save(self, folder: Path, with_personal: bool) -> None:
        """Write the model into `folder`. What belongs to single users goes into `personal/`, if it is wanted."""
        self.learner.load_flat(self.weights)
        saved.write(self.public, self.learner, folder)
        if isinstance(self.personal, FineTuning):
            write_text(folder / _FINE_TUNING, self.personal.model_dump_json(indent=1) + "\n")
        if with_personal and self.states:
            shutil.copytree(self.states, folder / PERSONAL, dirs_exist_ok=True)
        if with_personal and self.peers:
            saved.write_tensors(self.peers, folder / PERSONAL / _PEERS)

    @classmethod
    def load(cls, folder: Path, context: Context, *, offline: bool, trust_code: bool) -> Self:
        """Return the model that `save` wrote. Raise `InputError` if that fails."""
        model = cls(*saved.read(folder, context, offline=offline, trust_code=trust_code), states=folder / PERSONAL)
        if (folder / _FINE_TUNING).exists():
            model.personal = tuning = read_stored(folder / _FINE_TUNING, FineTuning, COPY_AGAIN)
            require_trust([tuning.client], trust_code, f"Loading {folder}")
        if (folder / PERSONAL / _PEERS).exists():
            model.peers = dict(sorted(saved.read_tensors(folder / PERSONAL / _PEERS).items()))
        return model

    def reading(self, inputs: Examples) -> dict[str, int]:
        """Return how many of these inputs, which it has predicted for, it cuts or cannot read."""
        return _on_reading(self.public, self.learner, inputs)[0]

    @property
    def _details(self) -> dict[str, Any]:
        return self.training.details if self.training else {}

    def _hold(self, parts: dict[str, Examples]) -> None:
        if self.public.encoder:
            self.public.encoder.hold(parts)

    def _triggered(self, inputs: Examples) -> Examples:
        """Return the inputs with the trigger of a simulated backdoor attack. Without such an attack there are none."""
        spec, is_attacked = self.public.spec, "attack_target" in self._details
        return attacks.triggered(inputs, spec.kind, spec.classes) if is_attacked else inputs.take([])

    def _answers(self, inputs: Examples, weights: Tensor, shared: Tensor | None, trained_on: int) -> dict[str, Any]:
        """Return what these weights predict and, for the report of a federated method, what the `shared` ones did."""
        learner, before = self.learner, []
        if shared is not None and self.training and self.training.last_round:
            learner.load_flat(shared)
            before = predict(learner, inputs)[0]
        learner.load_flat(weights)
        (predictions, scores), triggered = predict(learner, inputs), predict(learner, self._triggered(inputs))[0]
        others = {"before": before, "triggered": triggered, "trained_on": trained_on}
        return {"predictions": predictions, "scores": scores} | others


def user_key(user: str) -> str:
    """Return the name under which a saved model keeps what belongs to a user: a hash of their id."""
    return digest(["user", user])


def _on_reading(public: PublicModel, learner: Learner, inputs: Examples) -> tuple[dict[str, int], list[str]]:
    """Return how many inputs the model cuts or cannot read, and the warnings about that."""
    spec, encoder, warnings = public.spec, public.encoder, list[str]()
    counts = {"truncated_inputs": encoder.count_truncated(inputs) if encoder else learner.truncated(inputs)}
    if spec.kind.inputs == "table" and any(inputs.texts):
        warnings.append("it reads only the features, and not the text")
    if spec.kind.inputs != "text":
        return counts, warnings
    texts, passages = inputs.texts, inputs.column("context")
    if encoder:
        counts["unreadable_inputs"] = encoder.count_unreadable(inputs)
    elif public.folder and spec.kind.target == "next-word":
        known = set(public_words(public.folder, spec.options.words))
        lacks = [word not in known for text in texts for word in words(text)]
        if sum(lacks) > _MAX_UNKNOWN * len(lacks):
            warnings.append(
                f"{np.mean(lacks):.0%} of the words in the test inputs are not in its vocabulary, and it can neither "
                "read nor predict such words, so raise words, or set vocabulary to a model for their language"
            )
    elif public.folder:
        with untimed():
            tokenizer = readability.load_tokenizer(public.folder)
        counts["unreadable_inputs"] = readability.count_unreadable(tokenizer, texts, passages)
    example = readability.MULTILINGUAL_ENCODER
    warnings += readability.input_warnings(counts.get("unreadable_inputs", 0), len(texts), example=example)
    unspaced = sum(lacks_spaces(text + (passage or "")) for text, passage in zip(texts, passages, strict=True))
    if is_from_scratch(spec.options.model) and unspaced >= readability.UNREADABLE_INPUTS * len(texts):
        warnings.append(
            f"it cannot read {unspaced:,} of {len(texts):,} test inputs word by word, since their script has no "
            f"spaces, so segment the texts first, or use a pretrained model such as {example}"
        )
    return counts, warnings
