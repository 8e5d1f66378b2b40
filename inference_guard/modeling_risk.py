"""An encoder with a head and a temperature for each attribute.

A copy of this file lies in every saved model, so it imports only PyTorch and transformers.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


class RiskConfig(PreTrainedConfig):
    model_type = "inference-guard"

    def __init__(
        self,
        backbone: dict[str, Any] | None = None,
        temperatures: dict[str, float] | None = None,
        attributes: list[str] | None = None,
        pooling: str = "first",
        **more: Any,
    ) -> None:
        self.backbone, self.pooling = backbone or {}, pooling
        self.attributes = attributes or []
        self.temperatures = temperatures or dict.fromkeys(self.attributes, 1.0)
        super().__init__(**more)


class RiskModel(PreTrainedModel):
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
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.get_input_embeddings()

    def pooled(self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None, **more: Any) -> Tensor:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **more).last_hidden_state
        if self.config.pooling == "first":
            return states[:, 0]
        if attention_mask is None:
            return states.mean(1)
        return (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)

    def read(self, pooled: Tensor) -> Tensor:
        return torch.cat([head(pooled) for head in self.heads], dim=1)

    def forward(self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None, **more: Any) -> Any:
        """`logits` has a column for each of `config.attributes`, before the temperatures."""
        return SequenceClassifierOutput(logits=self.read(self.pooled(input_ids, attention_mask, **more)))

    @torch.no_grad()
    def predict_proba(self, *inputs: Tensor, apply_temperature: bool = True, **more: Any) -> dict[str, Tensor]:
        """For each attribute, each text's probability that it can be inferred."""
        logits = self(*inputs, **more).logits
        return {
            name: torch.sigmoid(logits[:, place] / (self.config.temperatures[name] if apply_temperature else 1))
            for place, name in enumerate(self.config.attributes)
        }
