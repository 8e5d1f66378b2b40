"""Fine-tune the risk model's encoder and heads, and fit each head's temperature (Guo et al. 2017)."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import AutoModel, AutoTokenizer

from foundation_models.loading import silence_transformers
from foundation_models.training.finetune import epoch_batches, fine_tune
from inference_guard.bands import ATTRIBUTES
from inference_guard.generated.prompts import prompts
from inference_guard.model import examples
from inference_guard.model.examples import SIDE_TASKS, UNKNOWN, Example
from inference_guard.model.modeling_risk import RiskConfig, RiskModel
from inference_guard.model.scorer import Scorer
from inference_guard.model.synthpai import Comment
from inference_guard.options import TrainOptions
from silo_core.errors import MethodError, first_line
from silo_core.runtime.memory import tidy
from silo_core.seeds import derive, generator
from silo_core.storage.checkpoints import Checkpoint

_WEIGHT_DECAY = 0.01
_MAX_GRADIENT_NORM = 1.0
_TOKEN_WEIGHT = 0.3
"""The loss weight of one token's target, where a text's has 1."""


def fit(
    comments: Sequence[Comment],
    taught: np.ndarray | None,
    encoder: Path,
    options: TrainOptions,
    device: str,
    checkpoint: Checkpoint,
) -> Scorer:
    """Return a risk model trained on the comments and on generated prompts. `taught` has the teachers' logits."""
    with torch.random.fork_rng():
        torch.manual_seed(derive(options.seed, "guard"))
        scorer = _untrained(encoder, options)
        max_tokens = min(options.max_tokens, scorer.model.to(device).encoder.config.max_position_embeddings - 2)
        pool = examples.of_comments(comments, taught, scorer, max_tokens)
        pool += examples.of_prompts(prompts(options.statements, options.seed), scorer, max_tokens)
        _train_encoder(scorer, pool, _batches(pool, len(comments), options), options, checkpoint)
    scorer.model.eval().requires_grad_(False)
    return scorer


def _untrained(folder: Path, options: TrainOptions) -> Scorer:
    silence_transformers()
    try:
        encoder = AutoModel.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
        backbone = {name: value for name, value in encoder.config.to_dict().items() if not name.startswith("_")}
        config = RiskConfig(backbone, None, list(ATTRIBUTES), options.pooling)
        model = RiskModel(config)
        model.encoder = encoder
        if options.frozen_share:
            _freeze_lower_layers(encoder, options.frozen_share)
        scorer = Scorer(model, AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
        scorer.logits(["a trial"])  # fails now, not in training, if it cannot encode a text
    except Exception as error:  # each architecture raises its own kind of error
        raise MethodError(f"{options.encoder} does not load as a text encoder: {first_line(error)}") from error
    for layer in (module for module in model.heads.modules() if isinstance(module, nn.Linear)):
        layer.reset_parameters()
    return scorer


def _freeze_lower_layers(encoder: nn.Module, share: float) -> None:
    """Freeze the embeddings and that share of the layers, from the input side. The backward pass then ends early."""
    layers = next(module for module in encoder.modules() if isinstance(module, nn.ModuleList))
    encoder.requires_grad_(False)
    layers[int(share * len(layers)) :].requires_grad_(True)


def _batches(pool: list[Example], comments: int, options: TrainOptions) -> list[np.ndarray]:
    """Return all batches as indices into `pool`. Its first `comments` come in every epoch, and the rest in only one."""
    generated = comments + generator(options.seed, "generated sentences").permutation(len(pool) - comments)
    batches = []
    for epoch, part in enumerate(np.array_split(generated, options.epochs)):
        indices, random = np.concatenate([np.arange(comments), part]), generator(options.seed, "guard batches", epoch)
        batches += [
            indices[batch] for batch in epoch_batches([pool[n].ids for n in indices], options.batch_size, random)
        ]
    return batches


def _train_encoder(
    scorer: Scorer, pool: list[Example], batches: list[np.ndarray], options: TrainOptions, checkpoint: Checkpoint
) -> None:
    """Fine-tune the encoder with the four heads, and with a head for the side tasks that is discarded afterwards."""
    model = scorer.model.train(options.dropout)
    side = nn.Linear(model.encoder.config.hidden_size, SIDE_TASKS, device=model.device)
    # The biases start at the base rates, so that the first steps do not distort the encoder to learn them.
    rates = torch.tensor([example.targets for example in pool]).float().clamp(min=0).mean(0).logit(eps=0.003)
    summed_tokens = np.mean([len(example.ids) for example in pool]) if options.pooling == "tokens" else 1
    for head, rate in zip(model.heads, rates, strict=False):
        head[-1].bias.data.fill_(rate - math.log(summed_tokens))
    side.bias.data.copy_(rates[len(ATTRIBUTES) :])
    heads = {"params": [*model.heads.parameters(), *side.parameters()], "lr": options.head_learning_rate}
    encoder = {"params": model.encoder.parameters(), "lr": options.learning_rate}
    optimiser = torch.optim.AdamW([encoder, heads], weight_decay=_WEIGHT_DECAY, fused=True)

    def batch_loss(batch: np.ndarray) -> Tensor:
        tidy()
        return _loss([pool[index] for index in batch], scorer, side, options)

    fine_tune("the risk model", optimiser, batches, batch_loss, _MAX_GRADIENT_NORM, checkpoint)


def _loss(batch: list[Example], scorer: Scorer, side: nn.Module, options: TrainOptions) -> Tensor:
    """Return the mean loss: on the labels, on the teachers' logits, and on the tokens that state an attribute."""
    model, (ids, mask) = scorer.model, scorer.padded([example.ids for example in batch])
    states = model.states(ids, mask)
    logits = model.text_logits(states, mask)
    labels = logits.new_tensor([example.targets for example in batch])
    weights = logits.new_tensor([1.0] * len(ATTRIBUTES) + [options.side_weight] * SIDE_TASKS) * (labels != UNKNOWN)
    all_logits = torch.cat([logits, side(model.pooled(states, mask))], dim=1)
    loss = binary_cross_entropy_with_logits(all_logits, labels.clamp(min=0), weights, reduction="sum")
    token_logits = model.read(states) if options.pooling == "tokens" else None
    for number, example in enumerate(batch):
        if example.teacher_logits is not None:
            # Unlike a loss on probabilities, this also teaches the order of the many texts whose risk is low.
            differences = logits[number] - logits.new_tensor(example.teacher_logits)
            loss = loss + options.teacher_weight * differences.square().sum()
        if example.token_targets is not None and token_logits is not None:
            own, wanted = token_logits[number, : len(example.ids)], logits.new_tensor(example.token_targets)
            loss = loss + _TOKEN_WEIGHT * binary_cross_entropy_with_logits(own, wanted, reduction="sum")
    return loss / (len(batch) * len(ATTRIBUTES))


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that maximises the labels' likelihood, found by L-BFGS.

    It is 1 if the labels are all equal or all predicted correctly, since there is then no finite optimum.
    """
    if labels.all() or not labels.any() or ((logits > 0) == labels).all():
        return 1.0
    scores, truth = torch.tensor(logits), torch.tensor(labels, dtype=torch.float64)
    log_temperature = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([log_temperature], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = binary_cross_entropy_with_logits(scores / log_temperature.exp(), truth)
        value.backward()
        return value

    optimiser.step(loss)
    return float(log_temperature.detach().exp().clamp(0.05, 20))
