"""A causal language model that reads each text in the task's zero-shot prompt.

A head or LoRA adapters are trained on top of it. Untrained, both predict exactly what `zero-shot` does, so local and
federated methods are compared on the same model.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from baselines_fl.models.learner import ModelSpec
from foundation_models import readability
from foundation_models.encoders.encoder import Encoder, Inputs, Vectors, unit
from foundation_models.language.cached import CachedModel, open_model
from foundation_models.language.interface import Request
from foundation_models.language.options import LanguageModelOptions
from prompts.template import SPARE_TOKENS, FittedPrompt, Fitter, Shot, Template, spellings, summed
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.runtime.progress import untimed

_ANSWER_TOKENS = 16
"""The room that `zero-shot` leaves for an answer by default. With the same room, long texts are cut alike."""
LEAST_SCORE = -50.0
"""The lowest log-probability of a class. A class that the model rules out would give an infinite loss."""
# A model's states share a large common part, which slows learning. Its mean on these texts is subtracted. They are
# constants, so the mean reveals nothing about users. Changing them would change every saved head.
PUBLIC_TEXTS = (
    "The meeting was moved to Thursday afternoon.",
    "thanks so much, that made my day",
    "I cannot get this to work and I am tired of trying.",
    "Where did you put the keys?",
    "Prices rose by three percent last year, the report says.",
    "just got home, going to bed now",
    "The team lost the final game of the season.",
    "Could you send me the file again, please?",
    "What a beautiful morning!",
    "ugh, late again",
    "The new version fixes two faults in the printer driver.",
    "I think you are wrong about that, and here is why.",
    "We had pasta and watched a film.",
    "Is anyone else waiting for the bus?",
    "It was a sad story, but well told.",
    "ok see you tomorrow",
)


class ZeroShotPrompts:
    """Writes the same prompts and label spellings as the method `zero-shot`."""

    def __init__(self, model: Any, template: Template, classes: Sequence[str], max_tokens: int) -> None:
        if not model.gives_states:
            raise MethodError("its model must be a causal language model, such as GPT-2 or SmolLM2")
        labels = {name: template.continuation(name) for name in classes}
        self.spellings = list(spellings(labels).values())
        """For each class, the spellings whose probabilities are added."""
        self.continuations = tuple(text for forms in self.spellings for text in forms)
        room = model.window - max(_ANSWER_TOKENS, *map(model.count, labels.values())) - SPARE_TOKENS
        self._fitter, self._write = Fitter(model, max_tokens, room), partial(template.prompt, classes=classes)

    def fitted(self, text: str) -> FittedPrompt:
        """Return the prompt for a text, and whether the text was cut."""
        return self._fitter.fit(self._write, [], Shot(text=text))

    def requests(self, texts: Sequence[str]) -> list[Request]:
        """Return for each text the request that scores every spelling of every class."""
        return [Request(self.fitted(text).prompt, self.continuations) for text in texts]


class PromptEncoder(Encoder):
    """A language model as an encoder. A text's vector is its state, followed by each class's zero-shot score."""

    def __init__(self, spec: ModelSpec, folder: Path, context: Context) -> None:
        name, template, max_tokens = spec.options.model, spec.template, spec.options.max_tokens
        assert template
        super().__init__(name, folder, context)
        options = LanguageModelOptions.parse({"model": name, "precision": spec.options.precision}, name)
        with open_model(options, folder, context.device) as model:
            self.model: Any = model
        self._prompts = ZeroShotPrompts(model, template, spec.classes, max_tokens)
        self._cached = CachedModel(model, context)
        self.identity = (model.identity, template.model_dump_json(), max_tokens)
        self.result_cache = self._cached.result_cache

    def _embed(self, inputs: Inputs, what: str) -> Vectors:
        """Return a row for each input: its centred state as a unit vector, then the classes' log-probabilities."""
        if not inputs.texts:
            return np.zeros((0, 0), np.float32)
        answers = self._cached.score_with_states(self._prompts.requests(inputs.texts), what)
        self._truncated.update(text for text in inputs.texts if self._prompts.fitted(text).clipped)
        scores = log_softmax([summed(np.array(row), self._prompts.spellings) for row, _ in answers], axis=1)
        states = unit(np.array([state for _, state in answers]) - self.centre)
        return np.hstack([states, scores.clip(min=LEAST_SCORE)], dtype=np.float32)

    @cached_property
    def centre(self) -> Vectors:
        """The mean state of some public texts, which is subtracted from every state."""
        with untimed():  # a device would get it with the model
            answers = self.model.score_with_states(self._prompts.requests(PUBLIC_TEXTS))
        return np.asarray(np.mean([state for _, state in answers], axis=0))

    def count_unreadable(self, inputs: Inputs) -> int:
        """Return how many of the inputs the tokenizer cannot read."""
        return readability.count_unreadable(self.model.tokenizer, inputs.texts)

    def facts(self) -> dict[str, Any]:
        """Return the model's number of parameters, and their size in memory."""
        return dict(self.model.facts())

    def flops(self, inputs: Inputs) -> np.ndarray:
        """Return the FLOPs of scoring each input, counted as for `zero-shot`."""
        lengths = [self.model.count(request.prompt) for request in self._prompts.requests(inputs.texts)]
        return np.asarray(self.model.shape.flops(lengths, sum(map(self.model.count, self._prompts.continuations))))
