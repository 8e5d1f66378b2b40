"""`PublicModel`: a model before anyone has trained it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from baselines_fl.models.learner import Learner, ModelSpec
from baselines_fl.models.networks.head import Head, RegressionHead
from baselines_fl.models.prompted import PromptEncoder
from foundation_models.encoders.encoder import Encoder
from foundation_models.encoders.options import open_encoder
from leaf_data.examples import Examples
from silo_core.context import Context
from silo_core.runtime.progress import untimed


@dataclass
class PublicModel:
    """What every user has before training: the specification of a model, and the pretrained model that it builds on."""

    spec: ModelSpec
    folder: Path | None
    """The folder of the pretrained model or of the public vocabulary, if the model has one."""
    context: Context

    @cached_property
    def encoder(self) -> Encoder | None:
        """The frozen encoder, if only a head on it is trained."""
        options = self.spec.options
        if not options.frozen or not self.folder:
            return None
        if options.prompted:
            return PromptEncoder(self.spec, self.folder, self.context)
        return open_encoder(self.spec.kind.inputs, options.model, self.folder, options.model_dump(), self.context)

    def learner(self, width: int = 0, is_regression: bool = False) -> Learner:
        """Return the untrained model. A head needs the `width` of the encoder's vectors."""
        spec = self.spec
        if self.encoder is None:
            return spec.build(self.folder, self.context.device)
        head_class = RegressionHead if is_regression else Head
        head = head_class(spec.classes, self.encoder.vectors, width, spec.options.prompted)
        head.kind = spec.kind
        return head.to(self.context.device)

    def learner_for(self, parts: Mapping[str, Examples]) -> Learner:
        """Return the untrained model, ready to read these inputs. The keys title the bars for embedding them."""
        if self.encoder is None:
            with untimed():
                return self.learner()
        self.encoder.hold(parts)
        return self.learner(self.encoder.vectors(next(filter(len, parts.values())).slice(0, 1)).shape[1])
