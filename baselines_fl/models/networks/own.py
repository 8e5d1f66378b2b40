"""The user's own PyTorch model."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from baselines_fl.models.learner import Classifier, Learner, ModelSpec
from leaf_data.examples import Examples
from leaf_data.kinds import Kind
from silo_core.errors import InputError, first_line
from silo_core.plugins import imported


class OwnClassifier(Classifier):
    """A classifier around a plain module, which takes a list of texts or images and returns logits."""

    examples_at_once = 64

    def __init__(self, network: nn.Module, classes: Sequence[str], for_images: bool) -> None:
        super().__init__(classes)
        self.network, self._for_images = network, for_images

    def logits(self, examples: Examples) -> Tensor:
        """Return the module's logits, after checking their shape."""
        logits = self.network(list(examples.images()) if self._for_images else examples.texts)
        if not isinstance(logits, Tensor) or logits.shape != (len(examples), len(self.classes)):
            raise InputError("the model must return a tensor with a row for each input and a column for each class")
        return logits


def own_learner(path: str, kind: Kind, classes: Sequence[str]) -> Learner:
    """Create the model at an import path and return it as a `Learner`. Raise `InputError` if it does not fit."""
    factory = imported(path)
    try:
        model = factory(list(classes))
    except Exception as error:  # the user's code
        raise InputError(f"Cannot make {path} from the list of classes: {first_line(error)}.") from error
    if not isinstance(model, nn.Module) or not any(value.requires_grad for value in model.parameters()):
        raise InputError(f"{path} does not give a torch.nn.Module with parameters to train.")
    if not isinstance(model, Learner) and not classes:
        raise InputError(f"For a {kind} task, {path} must give a subclass of benchmarks.Learner.")
    learner = model if isinstance(model, Learner) else OwnClassifier(model, classes, kind.inputs == "image")
    learner.built_in = False
    return learner.float()


def build(spec: ModelSpec, folder: Path) -> Learner:
    """Return the model that the option `model` names by its import path."""
    return own_learner(spec.options.model, spec.kind, spec.classes)
