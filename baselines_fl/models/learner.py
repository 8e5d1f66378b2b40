"""The interface between a model and the code that trains it, and the specification from which any process builds it."""

import math
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from baselines_fl.config.options import ModelOptions
from baselines_fl.model_families import ModelFamily, family_of
from foundation_models.finetune import seeded
from leaf_data.examples import Examples
from leaf_data.kinds import Kind
from leaf_data.targets import Targets
from prompts.template import Template
from table_models.encoding import Encoding

Weights = dict[str, Tensor]
Pooling = Literal["first", "last", "mean"]
"""Which hidden state of a transformer stands for a text: its first token's, its last token's, or the mean of all."""
Answers = tuple[list[str], NDArray[np.floating] | None]
"""Predictions and, for classes, log-probabilities."""


@dataclass(frozen=True)
class LayerTrace:
    """One layer's inputs and outputs in a forward pass, for ghost clipping.

    Each tensor has an axis for the examples and one for the positions in an example.
    """

    outputs: Tensor
    inputs: dict[str, Tensor]
    """What each named weight is multiplied with. For an embedding it is the ids, with 0 for padding."""
    biases: tuple[str, ...] = ()

    @property
    def is_embedding(self) -> bool:
        """Whether the layer is an embedding."""
        return not next(iter(self.inputs.values())).is_floating_point()


@dataclass(frozen=True)
class FrozenModel:
    """A pretrained model that a learner computes with, but that is not among its own modules."""

    parameters: Sequence[Tensor] = ()
    file_bytes: int = 0


class Learner(nn.Module):
    """A model that can be trained: a PyTorch module whose subclass defines `losses` and `predict`."""

    examples_at_once = 512
    """How many examples fit in memory in one forward pass."""
    fixed_statistics = False
    """Whether batch normalisation keeps the statistics that it starts with."""
    built_in = True
    """False for a user's own model, whose layers might mix a batch's examples or draw random numbers."""
    thread_safe = False
    """Whether copies may train in several threads: the model is small and draws no random numbers."""
    frozen_model = FrozenModel()
    """The model that adapters are trained in. It counts in the costs, but is never exchanged."""
    initial_buffers: Mapping[str, Tensor] = {}
    """The buffers that are not exchanged. They are reset, so that no user's data reaches the next through them."""

    def losses(self, examples: Examples) -> Tensor:
        """Return a loss for each example. It must not depend on the other examples."""
        raise NotImplementedError

    def predict(self, examples: Examples) -> Answers:
        """Return a prediction for each example and, for classes, their log-probabilities."""
        raise NotImplementedError

    def traced(self, examples: Examples) -> tuple[Tensor, list[LayerTrace]]:
        """Return the same as `losses`, and a trace of every layer with weights. Only ghost clipping needs it."""
        raise NotImplementedError

    def export(self, folder: Path) -> None:
        """Write further files beside the saved model, with which another library can load it."""

    def truncated(self, examples: Examples) -> int:
        """Return how many of the inputs are too long to be read whole."""
        return 0

    @property
    def device(self) -> torch.device:
        """The device that the weights are on."""
        return next(self.parameters()).device

    @property
    def separable(self) -> bool:
        """Whether an example's gradient depends neither on the rest of its batch nor on random numbers."""
        modules = list(self.modules())
        rates = [module.p for module in modules if isinstance(module, nn.Dropout)]
        # Some models, such as BART, keep only the rate of their dropout and have no layer for it.
        rates += [v for module in modules for k, v in vars(module).items() if "drop" in k and isinstance(v, float)]
        return self.built_in and not any(rates) and not any(isinstance(module, _BatchNorm) for module in modules)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode as PyTorch does, but keep batch normalisation's statistics if they are fixed."""
        super().train(mode)
        for module in self.modules() if self.fixed_statistics else ():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def weights(self) -> Weights:
        """Return the tensors that server and clients exchange, without copying them.

        They are the trainable parameters, and the running statistics unless those are fixed.
        """
        return {name: value.detach() for name, value in self._exchanged().items()}

    def flat(self) -> Tensor:
        """Return a copy of the weights, in one vector."""
        return torch.cat([value.reshape(-1) for value in self.weights().values()])

    def flat_gradient(self) -> Tensor:
        """Return the gradients in one vector, laid out like `flat`, with zeros where there is none."""
        gradients = [torch.zeros_like(v) if v.grad is None else v.grad for v in self._exchanged().values()]
        return torch.cat([gradient.reshape(-1) for gradient in gradients])

    def named(self, flat: Tensor) -> Weights:
        """Return a vector like `flat` as named tensors, which share its memory."""
        own = self.weights()
        parts = flat.split([value.numel() for value in own.values()])
        return {name: part.view(value.shape) for (name, value), part in zip(own.items(), parts, strict=True)}

    def load_flat(self, flat: Tensor) -> None:
        """Copy a vector like `flat` into the weights, and reset the `initial_buffers`."""
        own = self.weights().values()
        for value, part in zip(own, flat.split([value.numel() for value in own]), strict=True):
            value.copy_(part.view(value.shape))
        for name, value in self.initial_buffers.items():
            self.get_buffer(name).copy_(value)

    def _exchanged(self) -> Weights:
        return {
            name: value
            for name, value in self.state_dict(keep_vars=True).items()
            if (value.requires_grad if isinstance(value, nn.Parameter) else not self.fixed_statistics)
            and value.is_floating_point()
        }


def finite(values: Tensor) -> bool:
    """Return whether the sum of the values is finite, which is a fast check for NaN and infinity."""
    return math.isfinite(values.sum())


def balancing(counts: np.ndarray) -> list[float]:
    """Return a weight for each class's loss, inversely proportional to its number of examples."""
    return list((counts.sum() / (np.count_nonzero(counts) * counts.clip(min=1))).tolist())


class Classifier(Learner):
    """A learner that predicts a class. A subclass defines only `logits`."""

    kind = Kind.TEXT_CLASS
    """The kind of its task, which says how logits become losses and predictions."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = list(classes)
        self._class_numbers = {name: number for number, name in enumerate(classes)}
        self.class_weights: list[float] | None = None

    @property
    def targets(self) -> Targets:
        """The kind of its task, with the classes."""
        return Targets(self.kind, self.classes)

    def logits(self, examples: Examples) -> Tensor:
        """Return the logits, with a row for each example and a column for each class."""
        raise NotImplementedError

    def losses(self, examples: Examples) -> Tensor:
        """Return each example's cross-entropy."""
        return self.losses_of(self.logits(examples), examples)

    def losses_of(self, logits: Tensor, examples: Examples) -> Tensor:
        """Return each example's cross-entropy for these logits, times its class weight if there are any."""
        if self.kind.target == "multi-label":  # the sum of a binary cross-entropy for each class
            wanted = torch.from_numpy(self.targets.matrix(examples.labels)).to(logits)
            return nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(dim=1)
        targets = torch.tensor([self._class_numbers[label] for label in examples.labels], device=self.device)
        weights = None if self.class_weights is None else torch.tensor(self.class_weights, device=self.device)
        return nn.functional.cross_entropy(logits, targets, weights, reduction="none")

    def predict(self, examples: Examples) -> Answers:
        """Return each example's prediction, and the log-probabilities of all classes."""
        logits = self.logits(examples).float()
        scores = nn.functional.logsigmoid(logits) if self.kind.target == "multi-label" else logits.log_softmax(-1)
        return self.targets.choose(scores.cpu().numpy()), scores.cpu().numpy()


@torch.no_grad()
def predict(learner: Learner, inputs: Examples) -> Answers:
    """Return the learner's predictions for these inputs, computed in chunks that fit in memory."""
    learner.eval()
    return joined([learner.predict(part) for part in inputs.chunks(learner.examples_at_once)])


def joined(parts: Sequence[Answers]) -> Answers:
    """Return the answers for several parts of the inputs as one."""
    scores = [part for _, part in parts if part is not None]
    return [answer for answers, _ in parts for answer in answers], np.concatenate(scores) if scores else None


@dataclass(frozen=True)
class ModelSpec:
    """Everything that decides a model before training."""

    kind: Kind
    classes: list[str]
    options: ModelOptions
    seed: int
    fixed_statistics: bool = False
    """Whether batch normalisation keeps its initial running statistics."""
    pooling: Pooling | None = None
    """For a transformer classifier, which hidden state stands for a text. None lets the architecture decide."""
    template: Template | None = None
    """The task's prompt template. Only a family that `uses_template` can rely on it."""
    encoding: Encoding | None = None
    """For a table, how its rows are encoded. This alone comes from users' examples, by federated sums."""

    @property
    def family(self) -> ModelFamily:
        """The model family that the options select."""
        return family_of(self.options, self.kind)

    def build(self, folder: Path | None, device: str, class_weights: list[float] | None = None) -> Learner:
        """Return the untrained model. `folder` has the family's public model, or for a head the embeddings."""
        builder = pkgutil.resolve_name(f"baselines_fl.models.networks.{self.family.builder}")
        with seeded("cpu", self.seed, "initial weights"):
            learner: Learner = builder(self, folder or Path())
        learner.fixed_statistics = self.fixed_statistics
        if isinstance(learner, Classifier):
            learner.kind, learner.class_weights = self.kind, class_weights
        learner.to(device)
        if not learner.built_in:
            exchanged, buffers = learner.weights(), learner.named_buffers()
            learner.initial_buffers = {name: value.clone() for name, value in buffers if name not in exchanged}
        return learner
