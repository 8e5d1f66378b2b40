"""A small network for a table of features: two hidden layers, beside a linear path from the inputs to the outputs."""

from pathlib import Path

import torch
from torch import Tensor, nn

from baselines_fl.models.learner import Answers, Classifier, LayerTrace, ModelSpec
from leaf_data.examples import Examples
from silo_core.metrics import numbers_of, predicted
from table_models.encoding import Rows
from table_models.losses import HUBER, Loss


class Mlp(Classifier):
    """A network with a logit for each class. Without classes it predicts a number, in units of the encoding's noise."""

    examples_at_once, thread_safe = 4096, True

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__(spec.classes)
        assert spec.encoding
        self._encoding, width, hidden = spec.encoding, spec.encoding.width, spec.options.hidden
        self.first, self.second = nn.Linear(width, hidden), nn.Linear(hidden, hidden)
        self.last = nn.Linear(width + hidden, max(1, len(spec.classes)))

    def _layers(self, examples: Examples) -> dict[str, tuple[Tensor, Tensor]]:
        """Return the inputs and the outputs of each layer."""
        rows = Rows.of(examples.inputs(), Loss(self.targets))
        inputs = torch.from_numpy(self._encoding.matrix(rows)).float().to(self.device)[:, None]
        first = self.first(inputs)
        second = self.second(hidden := first.relu())
        joined = torch.cat([inputs, second.relu()], dim=2)
        return {"first": (inputs, first), "second": (hidden, second), "last": (joined, self.last(joined))}

    def logits(self, examples: Examples) -> Tensor:
        """Return the outputs for these examples."""
        return self._layers(examples)["last"][1][:, 0]

    def traced(self, examples: Examples) -> tuple[Tensor, list[LayerTrace]]:
        """Return the losses and each layer's trace."""
        layers = self._layers(examples)
        traces = [LayerTrace(y, {f"{name}.weight": x}, (f"{name}.bias",)) for name, (x, y) in layers.items()]
        return self.losses_of(layers["last"][1][:, 0], examples), traces

    def losses_of(self, logits: Tensor, examples: Examples) -> Tensor:
        """Return each example's cross-entropy, or for a number Huber's loss."""
        if self.classes:
            return super().losses_of(logits, examples)
        wanted = logits.new_tensor((numbers_of(examples.labels) - self._encoding.start) / self._encoding.noise)
        return nn.functional.smooth_l1_loss(logits[:, 0], wanted, reduction="none", beta=HUBER)

    def predict(self, examples: Examples) -> Answers:
        """Return each example's prediction and, for classes, their log-probabilities."""
        if self.classes:
            return super().predict(examples)
        outputs = self.logits(examples)[:, 0].cpu().double().numpy()
        return predicted(self._encoding.start + self._encoding.noise * outputs), None
