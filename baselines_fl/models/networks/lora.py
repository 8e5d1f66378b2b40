"""LoRA adapters (Hu et al. 2022) on the attention projections of a causal language model, through peft.

The loss is on the label words of the zero-shot prompt. Each adapter is a product BA, and B starts at zero, so the
untrained model is `zero-shot`. FFA-LoRA (Sun et al. 2024) trains only B: the mean of the updates is then exact, and
noise enters once.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.utils import SAFETENSORS_WEIGHTS_NAME
from safetensors.torch import save_file
from torch import Tensor, nn

from baselines_fl.models.learner import Classifier, FrozenModel, ModelSpec
from baselines_fl.models.prompted import LEAST_SCORE, ZeroShotPrompts
from foundation_models.cpu_linear import pack_linear_layers
from foundation_models.language.local import LocalModel
from foundation_models.loading import loaded
from leaf_data.examples import Examples
from silo_core.errors import MethodError
from silo_core.seeds import generator

_PROJECTION = re.compile(r".*?\.(\d+)\..*(attn|attention).*")
"""Matches the name of a linear layer inside attention, and gives the number of its block."""


class Lora(Classifier):
    """A language model with adapters. Only the adapters are this module's parameters, so only they are ever copied."""

    examples_at_once = 16

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__(spec.classes)
        options = spec.options
        assert spec.template and options.lora_rank and options.lora_layers
        self._model = model = loaded(options.model, lambda: LocalModel(folder, "cpu", trainable=True))
        self._prompts = ZeroShotPrompts(model, spec.template, spec.classes, options.max_tokens)
        self.tokenizer, self._is_packed = model.tokenizer, False
        self.frozen_model = FrozenModel(list(model.network.parameters()), model.weight_bytes or 0)
        modules = model.network.named_modules()
        linear = {name: layer for name, layer in modules if type(layer).__name__ in {"Linear", "Conv1D"}}
        if not (blocks := {name: int(match[1]) for name in linear if (match := _PROJECTION.fullmatch(name))}):
            raise MethodError("its model has no attention projections for LoRA adapters. Use a head, with frozen=true")
        targets = [name for name, block in blocks.items() if block > max(blocks.values()) - options.lora_layers]
        rank, is_transposed = options.lora_rank, not all(isinstance(linear[name], nn.Linear) for name in targets)
        config = LoraConfig(r=rank, lora_alpha=rank, target_modules=targets, fan_in_fan_out=is_transposed)
        self._saved = replace(config, base_model_name_or_path=options.model, task_type="CAUSAL_LM", inference_mode=True)
        inject_adapter_in_model(config, model.network).eval()
        self.adapters = nn.ParameterDict()
        for name, matrix in model.network.named_parameters():
            if ".lora_A." in name:
                # Drawn from our own seed, since a frozen A is not saved and must not change with peft's version.
                values = generator(spec.seed, "lora", name.partition(".lora_A.")[0]).uniform(-1, 1, matrix.shape)
                matrix.data.copy_(torch.from_numpy(values / matrix.shape[1] ** 0.5))
                matrix.requires_grad_(not options.lora_freeze_a)
            if ".lora_" in name:
                self.adapters[name.replace(".default", "").replace(".", "/")] = matrix

    def logits(self, examples: Examples) -> Tensor:
        """Return each class's log-probability after the prompt, summed over its spellings."""
        if not self._is_packed:  # only now is the device known
            pack_linear_layers(self._model.network, differentiable=True)
            self._is_packed = True
        scores = self._model.log_probabilities(self._prompts.requests(examples.texts))
        # A spelling with the same tokens as another has no probability of its own, and would give no gradient.
        scores = scores.nan_to_num(nan=torch.nan, neginf=20 * LEAST_SCORE)
        by_class = scores.split([len(forms) for forms in self._prompts.spellings], dim=1)
        return torch.stack([forms.logsumexp(dim=1) for forms in by_class], dim=1)

    @torch.no_grad()
    def adapter_inputs(self, text: str) -> tuple[list[int], dict[str, Tensor]]:
        """Return the tokens of a text's prompt, and each first matrix's inputs at them, by its name in `weights`."""
        network, inputs = self._model.network, {}
        ids = self.tokenizer.encode(self._prompts.fitted(text).prompt)

        def keep(name: str, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            inputs[f"adapters.{name}"] = arguments[0][0]

        with ExitStack() as hooks:
            for name in self.adapters:
                layer, is_a, _ = name.replace("/", ".").partition(".lora_A.")
                if is_a:
                    hooks.enter_context(network.get_submodule(layer).register_forward_pre_hook(partial(keep, name)))
            network.base_model(torch.tensor([ids], device=self.device), use_cache=False)
        return ids, inputs

    def export(self, folder: Path) -> None:
        """Write the adapters as peft saves them, with both matrices, so that `PeftModel.from_pretrained` loads them."""
        named = {f"base_model.model.{name.replace('/', '.')}": matrix for name, matrix in self.adapters.items()}
        matrices = {name: matrix.detach().cpu().contiguous() for name, matrix in named.items()}
        save_file(matrices, folder / SAFETENSORS_WEIGHTS_NAME, {"format": "pt"})
        self._saved.save_pretrained(str(folder))

    def truncated(self, examples: Examples) -> int:
        """Return how many of the texts are cut."""
        return sum(self._prompts.fitted(text).clipped for text in examples.texts)

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move the language model together with its adapters. PyTorch's `to` calls this."""
        self._model.network._apply(change, recurse)
        return self
