"""The risk model: an encoder with a head and a temperature for each attribute.

The heads read the first token's vector, the mean of all tokens' vectors, or each token's. In the last case a text's
odds are the sum of its tokens' odds, so the model also says which tokens cause the risk. A further layer then
says what kind of detail each token is, such as a city or only a hint.

A "background" adds odds of at most 1 to 9 for the text's topic, by a regression on a layer that was not fine-tuned.
It may also have a "twin": a frozen copy of the encoder with linear heads, whose logits are mixed in.

Every saved model holds a copy of this file, so it imports only PyTorch and transformers.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

_MOST_BACKGROUND = -2.2


class RiskConfig(PreTrainedConfig):
    """A risk model's settings. `backbone` is the encoder's configuration, and `twin_share` the twin's weight."""

    model_type = "inference-guard"

    def __init__(
        self,
        backbone: dict[str, Any] | None = None,
        temperatures: dict[str, float] | None = None,
        attributes: list[str] | None = None,
        pooling: str = "first",
        twin_share: float = 0.0,
        kinds: list[str] | None = None,
        background_layer: int = 0,
        **more: Any,
    ) -> None:
        self.backbone, self.pooling, self.twin_share = backbone or {}, pooling, twin_share
        self.attributes, self.kinds, self.background_layer = attributes or [], kinds or [], background_layer
        self.temperatures = temperatures or dict.fromkeys(self.attributes, 1.0)
        super().__init__(**more)


def mean_of_tokens(states: Tensor, mask: Tensor | None) -> Tensor:
    """Return the mean of each text's vectors, without those of padding."""
    return states.mean(1) if mask is None else (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class RiskModel(PreTrainedModel):
    """A model that gives, for each attribute, the probability that it can be inferred from a text."""

    config_class = RiskConfig
    base_model_prefix = "risk"
    _supports_sdpa = True

    def __init__(self, config: RiskConfig) -> None:
        super().__init__(config)
        self.encoder = AutoModel.from_config(AutoConfig.for_model(**config.backbone))
        width = self.encoder.config.hidden_size
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width // 2), nn.GELU(), nn.Dropout(0.1), nn.Linear(width // 2, 1))
            for _ in config.attributes
        )
        if config.kinds:
            self.kinds = nn.Linear(width, len(config.kinds))
        if config.background_layer:
            self.background, self.centre = nn.Linear(width, len(config.attributes)), nn.Parameter(torch.zeros(width))
        if config.twin_share:
            self.twin = AutoModel.from_config(AutoConfig.for_model(**config.backbone))
            self.twin_heads = nn.Linear(width, len(config.attributes))
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        """Return the encoder's word embeddings, which the twin reads too."""
        return self.encoder.get_input_embeddings()

    def read(self, vectors: Tensor) -> Tensor:
        """Return the heads' logits for each vector."""
        return torch.cat([head(vectors) for head in self.heads], dim=-1)

    def pooled(self, states: Tensor, mask: Tensor | None) -> Tensor:
        """Return one vector for each text."""
        return states[:, 0] if self.config.pooling == "first" else mean_of_tokens(states, mask)

    def text_logits(self, states: Tensor, mask: Tensor | None, of_tokens: Tensor | None = None) -> Tensor:
        """Return the heads' logits for each text, from its tokens' vectors, or their logits if those are at hand."""
        if self.config.pooling != "tokens":
            return self.read(self.pooled(states, mask))
        logits = self.read(states) if of_tokens is None else of_tokens
        if mask is not None:
            logits = logits.masked_fill(mask[..., None] == 0, -torch.inf)
        return logits.logsumexp(dim=1)

    def forward(self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None, **more: Any) -> Any:
        """Return an output whose `logits` have a column for each of `config.attributes`, before temperature scaling."""
        output = self.encoder(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=True, **more)
        logits = self.text_logits(output.last_hidden_state, attention_mask)
        if layer := self.config.background_layer:
            topic = mean_of_tokens(output.hidden_states[layer], attention_mask) - self.centre
            unbounded = self.background(nn.functional.normalize(topic, dim=1))
            logits = logits.logaddexp(_MOST_BACKGROUND - nn.functional.softplus(_MOST_BACKGROUND - unbounded))
        if share := self.config.twin_share:
            words = more if input_ids is None else more | {"inputs_embeds": self.get_input_embeddings()(input_ids)}
            frozen = mean_of_tokens(self.twin(attention_mask=attention_mask, **words).last_hidden_state, attention_mask)
            logits = logits.lerp(self.twin_heads(nn.functional.normalize(frozen, dim=1)), share)
        return SequenceClassifierOutput(logits=logits)

    @torch.no_grad()
    def predict_proba(self, *inputs: Tensor, apply_temperature: bool = True, **more: Any) -> dict[str, Tensor]:
        """Return, for each attribute, each text's probability that the attribute can be inferred from it."""
        logits = self(*inputs, **more).logits
        return {
            name: torch.sigmoid(logits[:, place] / (self.config.temperatures[name] if apply_temperature else 1))
            for place, name in enumerate(self.config.attributes)
        }
