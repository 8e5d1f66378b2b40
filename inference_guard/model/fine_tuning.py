"""Fit a risk model: fine-tune its encoder and heads, and fit each head's temperature.

The examples are SynthPAI's comments, and the sentences of generated prompts. The model also learns the logits of
*teachers*: logistic regressions on frozen encoders, which keep what fine-tuning on few, noisy labels forgets. That
costs nothing when it scores.
"""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import AutoModel, AutoTokenizer

from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_network import TextNetwork
from foundation_models.finetune import epoch_batches, fine_tune
from foundation_models.language.on_pytorch import batches as similar_lengths
from foundation_models.loading import loaded, silence_transformers
from inference_guard import metrics
from inference_guard.generated.prompts import Prompt, prompts
from inference_guard.model.modeling_risk import RiskConfig, RiskModel, mean_of_tokens
from inference_guard.model.scorer import Scorer
from inference_guard.model.synthpai import OTHER_ATTRIBUTES, Comment, targets
from inference_guard.options import ATTRIBUTES, HINT, KINDS, TrainOptions
from inference_guard.ranges import overlaps, sentences
from silo_core.errors import MethodError, first_line
from silo_core.runtime.environment import tidy
from silo_core.runtime.progress import notice
from silo_core.seeds import derive, generator
from silo_core.storage.checkpoints import Checkpoint

UNKNOWN = -1.0
"""The target of a task for which a text has no label. It adds no loss."""
_ALL_ATTRIBUTES = ATTRIBUTES + OTHER_ATTRIBUTES
SIDE_TASKS = len(OTHER_ATTRIBUTES) + 1 + len(_ALL_ATTRIBUTES)
_ALL_KINDS = [HINT, *(kind for kinds in KINDS.values() for kind in kinds)]
_WEIGHT_DECAY, _MAX_GRADIENT_NORM = 0.01, 1.0
_TOKEN_WEIGHT = 0.3
"""The loss weight of one token's target, where a text's has 1."""
_SHIFTS = (2.2, 2.2, 2.8, 2.2)
"""Added in training to each attribute's logit for a generated sentence (logit adjustment; Menon et al. 2021).

The model learns odds that are lower by as much. That holds for harmless sentences and arguable hints: hints are far
more common in generated sentences than in real ones, and any expert word can pass for a job's. A clear detail has 0.
"""
_CAUTION = 1.0
"""Taken from those shifts if there are no comments. Such a model learns less, and would miss too many details."""


class Example(NamedTuple):
    """One text's token ids, and what the model should say about it."""

    ids: list[int]
    targets: list[float]
    """For the four attributes, and then for the side tasks: other attributes, any attribute, and the topic."""
    token_targets: np.ndarray | None = None
    """For each token of a generated sentence, which of the four attributes it gives away, and then its kind."""
    teacher_logits: np.ndarray | None = None
    shifts: Sequence[float] = (0,) * len(ATTRIBUTES)


def of_prompts(prompts: Sequence[Prompt], scorer: Scorer, max_tokens: int, caution: float = 0) -> list[Example]:
    """Return an example for each sentence of the prompts, since the guard scores sentence by sentence.

    A harmless sentence is taken once, though many prompts of a set share it.
    """
    examples, harmless = [], set()
    for prompt in prompts:
        for start, end in sentences(prompt.text):
            text = prompt.text[start:end]
            if not overlaps((start, end), (detail[:2] for detail in prompt.details)):
                if text in harmless:
                    continue
                harmless.add(text)
            encoded = scorer.encode([text], truncation=True, max_length=max_tokens, return_offsets_mapping=True)
            lefts, rights = np.array(encoded["offset_mapping"][0]).T + start
            risks = np.zeros((len(lefts), len(ATTRIBUTES)), np.float32)
            kinds = np.full((len(lefts), len(_ALL_KINDS)), UNKNOWN, np.float32)
            shifts = np.array(_SHIFTS)
            for detail in prompt.details:
                inside = (lefts < rights) & (lefts < detail.end) & (detail.start < rights)
                risks[inside, (column := ATTRIBUTES.index(detail.attribute))] = detail.risk
                if inside.any() and not detail.is_arguable:
                    shifts[column] = 0
                kinds[inside, 0] = detail.kind == HINT
                if detail.kind not in {HINT, None}:
                    kinds[inside, 1:] = [kind == detail.kind for kind in _ALL_KINDS[1:]]
            all_targets = [*risks.max(axis=0).tolist(), *[UNKNOWN] * SIDE_TASKS]
            risks[(risks > 0) & (risks < 1)] = UNKNOWN  # the tokens of a weak hint share its risk
            lowered = (shifts - caution).tolist()
            examples.append(Example(encoded["input_ids"][0], all_targets, np.hstack([risks, kinds]), None, lowered))
    return examples


def fit(
    comments: Sequence[Comment], encoder: Path, teachers: list[Path], options: TrainOptions, device: str, folder: str
) -> Scorer:
    """Return a risk model trained on the comments and on generated prompts, with checkpoints in `folder`."""
    texts, checkpoint = [comment.text for comment in comments], Checkpoint(folder, "teachers")
    if (taught := checkpoint.load()) is None and teachers:
        notice("Fitting the teachers.")
        checkpoint.save(taught := _teacher_logits(texts, targets(comments), teachers, device))
    with torch.random.fork_rng():
        torch.manual_seed(derive(options.seed, "guard"))
        scorer = _untrained(encoder, options, bool(comments))
        max_tokens = min(options.max_tokens, scorer.model.to(device).encoder.config.max_position_embeddings - 2)
        rows, pool = scorer.encode(texts, truncation=True, max_length=max_tokens)["input_ids"] if texts else [], []
        for number, comment in enumerate(comments):
            inferable = [name in comment.inferable for name in _ALL_ATTRIBUTES]
            topics = [name == comment.topic if comment.topic else UNKNOWN for name in _ALL_ATTRIBUTES]
            all_targets = [*inferable, bool(comment.inferable), *topics]
            pool.append(Example(rows[number], all_targets, None, None if taught is None else taught[number]))
        pool += of_prompts(prompts(options.statements, options.seed), scorer, max_tokens, 0 if comments else _CAUTION)
        _train_encoder(scorer, pool, len(comments), options, Checkpoint(folder, "risk model"))
    scorer.model.eval().requires_grad_(False)
    if scorer.model.config.background_layer:
        _fit_background(scorer, rows, targets(comments))
    return scorer


def _fit_background(scorer: Scorer, rows: list[list[int]], labels: np.ndarray) -> None:
    """Fit the regression on the last frozen layer, which orders the comments of low risk by their topic.

    Fine-tuning loses that order, since the generated prompts teach that a topic alone gives nothing away.
    """
    model = scorer.model
    vectors = np.zeros((len(rows), len(model.centre)), np.float32)
    for batch in similar_lengths(list(map(tuple, rows))):
        ids, mask = scorer.padded([rows[index] for index in batch])
        layers = model.encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
        vectors[batch] = mean_of_tokens(layers[model.config.background_layer], mask).cpu().numpy()
    centre = vectors.mean(axis=0)
    fitted = centre, *_regressions(unit(vectors - centre), labels)
    for weight, values in zip((model.centre, *model.background.parameters()), fitted, strict=True):
        weight.copy_(torch.from_numpy(values))


def _untrained(folder: Path, options: TrainOptions, has_comments: bool) -> Scorer:
    silence_transformers()
    try:
        # With products in bfloat16, the fused attention of short texts takes as long as all the rest.
        settings = {"dtype": torch.float32, "attn_implementation": "eager"}
        encoder = AutoModel.from_pretrained(folder, trust_remote_code=False, **settings)
        backbone = {name: value for name, value in encoder.config.to_dict().items() if not name.startswith("_")}
        kinds = _ALL_KINDS if options.pooling == "tokens" and options.statements else []
        frozen = 0
        if options.frozen_share:  # the embeddings are frozen too
            layers = next(own for own in encoder.requires_grad_(False).modules() if isinstance(own, nn.ModuleList))
            layers[(frozen := int(options.frozen_share * len(layers))) :].requires_grad_(True)
        more: dict[str, Any] = {"kinds": kinds, "background_layer": frozen if kinds and has_comments else 0}
        model = RiskModel(RiskConfig(backbone, None, list(ATTRIBUTES), options.pooling, **more))
        model.encoder = encoder
        scorer = Scorer(model, AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
        scorer.logits(["a trial"])  # fails now, not in training, if it cannot encode a text
    except Exception as error:  # each architecture raises its own kind of error
        raise MethodError(f"{options.encoder} does not load as a text encoder: {first_line(error)}") from error
    for layer in (module for module in model.heads.modules() if isinstance(module, nn.Linear)):
        layer.reset_parameters()
    return scorer


def _train_encoder(scorer: Scorer, pool: list[Example], comments: int, options: TrainOptions, at: Checkpoint) -> None:
    """Fine-tune the encoder with the four heads, and with a head for the side tasks that is discarded afterwards."""
    # The pool's first `comments` examples come in every epoch, and the others in only one.
    generated, batches = comments + generator(options.seed, "generated sentences").permutation(len(pool) - comments), []
    for epoch, part in enumerate(np.array_split(generated, options.epochs)):
        indices, random = np.concatenate([np.arange(comments), part]), generator(options.seed, "guard batches", epoch)
        batches += [indices[own] for own in epoch_batches([pool[n].ids for n in indices], options.batch_size, random)]
    model = scorer.model.train(options.dropout)
    side = nn.Linear(model.encoder.config.hidden_size, SIDE_TASKS, device=model.device)
    # The biases start at the base rates, so that the first steps do not distort the encoder to learn them.
    rates = torch.tensor([example.targets for example in pool]).float().clamp(min=0).mean(0).logit(eps=0.003)
    summed_tokens = np.mean([len(example.ids) for example in pool]) if options.pooling == "tokens" else 1
    for head, rate in zip(model.heads, rates, strict=False):
        head[-1].bias.data.fill_(rate - math.log(summed_tokens))
    side.bias.data.copy_(rates[len(ATTRIBUTES) :])
    layers = [model.heads, side, *([model.kinds] if model.config.kinds else [])]
    heads = {"params": [weight for layer in layers for weight in layer.parameters()], "lr": options.head_learning_rate}
    encoder = {"params": model.encoder.parameters(), "lr": options.learning_rate}
    optimiser = torch.optim.AdamW([encoder, heads], weight_decay=_WEIGHT_DECAY, fused=True)

    def batch_loss(batch: np.ndarray) -> Tensor:
        tidy()
        return _loss([pool[index] for index in batch], scorer, side, options)

    fine_tune("the risk model", optimiser, batches, batch_loss, _MAX_GRADIENT_NORM, at)


def _loss(batch: list[Example], scorer: Scorer, side: nn.Module, options: TrainOptions) -> Tensor:
    """Return the mean loss: on the labels, on the teachers' logits, and on the tokens that state an attribute."""
    model, (ids, mask) = scorer.model, scorer.padded([example.ids for example in batch])
    states = model.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
    shifts = states.new_tensor([example.shifts for example in batch])
    token_logits = model.read(states) if options.pooling == "tokens" else None
    logits = model.text_logits(states, mask, token_logits) + shifts
    labels = logits.new_tensor([example.targets for example in batch])
    weights = logits.new_tensor([1.0] * len(ATTRIBUTES) + [options.side_weight] * SIDE_TASKS)
    loss = _cross_entropy(torch.cat([logits, side(model.pooled(states, mask))], dim=1), labels, weights)
    wanted = np.full((*ids.shape, len(ATTRIBUTES) + len(_ALL_KINDS)), UNKNOWN, np.float32)
    for number, example in enumerate(batch):
        if example.teacher_logits is not None:
            # Unlike a loss on probabilities, this also teaches the order of the many texts whose risk is low.
            differences = logits[number] - logits.new_tensor(example.teacher_logits)
            loss = loss + options.teacher_weight * differences.square().sum()
        if example.token_targets is not None:
            wanted[number, : len(example.ids)] = example.token_targets
    if token_logits is not None and model.config.kinds:
        own = torch.cat([token_logits + shifts[:, None], model.kinds(states)], dim=2)
        weights = logits.new_tensor([_TOKEN_WEIGHT] * len(ATTRIBUTES) + [1.0] * len(_ALL_KINDS))
        loss = loss + _cross_entropy(own, logits.new_tensor(wanted), weights)
    return loss / (len(batch) * len(ATTRIBUTES))


def _cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, labels.clamp(min=0), (labels != UNKNOWN) * weights, reduction="sum")


def calibrate(scorer: Scorer, validation: list[Comment], test: list[Comment]) -> tuple[dict, dict]:
    """Set the model's temperatures, and return its thresholds and its metrics on the test comments."""
    logits, labels = scorer.text_logits([comment.text for comment in validation]).T, targets(validation).T
    scorer.model.config.temperatures = dict(zip(ATTRIBUTES, map(temperature, logits, labels), strict=True))
    thresholds = dict(zip(ATTRIBUTES, map(metrics.best_threshold, logits, labels, scorer.temperatures), strict=True))
    test_logits = scorer.text_logits([comment.text for comment in test])
    return thresholds, metrics.of_all(test_logits, targets(test), scorer.temperatures, thresholds)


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


def _teacher_logits(texts: list[str], labels: np.ndarray, encoders: Sequence[Path], device: str) -> np.ndarray:
    """Return each text's logits by a regression on the encoders' vectors and on the text's character n-grams."""
    ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, dtype=np.float32)
    parts = [ngrams.fit_transform(texts)]
    for folder in encoders:
        vectors = unit(loaded(str(folder), partial(TextNetwork, folder, None, device)).texts(texts)[0])
        # Some encoders give all texts nearly the same vector. Centred and scaled, each encoder counts equally.
        parts.append(unit(vectors - vectors.mean(axis=0)) / math.sqrt(len(encoders)))
    features = sparse.hstack(parts).tocsr()
    weights, biases = _regressions(features, labels)
    return np.asarray(features @ weights.T + biases)


def _regressions(features: Any, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row of weights and a bias for each column of labels. A constant column gets only its base rate."""
    weights = np.zeros((labels.shape[1], features.shape[1]))
    biases = torch.tensor(labels.mean(axis=0)).logit(eps=0.003).numpy()
    for number, column in enumerate(labels.T):
        if column.min() < column.max():
            fitted = LogisticRegression(max_iter=1000).fit(features, column)
            weights[number], biases[number] = fitted.coef_[0], fitted.intercept_[0]
    return weights, biases
