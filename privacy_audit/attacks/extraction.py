"""The attack of He et al. (2022): fine-tune a copy on a victim's answers, then read attributes from the copy."""

import copy
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.special import softmax
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from foundation_models.cpu_linear import pack_linear_layers
from foundation_models.finetune import epoch_batches, fine_tune, seeded
from foundation_models.hub import revision
from foundation_models.loading import silence_transformers
from leaf_data.arrays import Indices
from privacy_audit import defences, results
from privacy_audit.attacks.run_models import Victim
from privacy_audit.data_split import UNKNOWN, Parts, Queries, Records
from privacy_audit.options import AuditOptions, Recipe
from privacy_audit.results import CONTROLS, Audit, Copy, Inference, VictimResult
from reports.statistics.uncertainty import Measured, joint_intervals
from silo_core.errors import MethodError, first_line
from silo_core.runtime.progress import progress
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder, code_version, digest

Loss = Callable[[Tensor, Tensor], Tensor]
"""A function from logits and targets to a scalar loss."""

_MIN_STEPS = 50
_HEAD_RATE_FACTOR = 10
"""Factor on the head's learning rate when only some layers train. Such a short training needs it for a new head."""
_BATCH_TOKENS = 1024
_NASTY_WEIGHT, _NASTY_TEMPERATURE = 0.04, 4.0
_WEIGHTS = "model.safetensors"


def check_encoder(folder: Path) -> None:
    """Raise `MethodError` unless the folder holds a text encoder. It is quick, since it reads no weights."""
    config, tokenizer = _load(AutoConfig, folder), _load(AutoTokenizer, folder)
    if tokenizer.pad_token is None or config.is_encoder_decoder:
        raise MethodError(f"the model in {folder} is not a text encoder such as BERT")


def _load(auto_class: Any, folder: Path, **settings: Any) -> Any:
    try:
        return auto_class.from_pretrained(folder, local_files_only=True, **settings)
    except Exception as error:  # transformers raises many kinds of error for a bad folder
        raise MethodError(f"the model in {folder} does not load: {first_line(error)}") from error


class Network(nn.Module):
    """A pretrained encoder with a linear head.

    A text's representation is the mean of its tokens' last hidden states, which every kind of encoder has.
    """

    def __init__(self, folder: Path, classes: int, recipe: Recipe, device: str) -> None:
        super().__init__()
        silence_transformers()
        with seeded("cpu", recipe.seed, "audit head"):
            self._tokenizer = _load(AutoTokenizer, folder, split_special_tokens=True)
            self.encoder = _load(AutoModel, folder, dtype=torch.float32)
            self.head = nn.Linear(self.encoder.config.hidden_size, classes)
        positions = getattr(self.encoder.config, "max_position_embeddings", -1)  # XLNet has no limit, and says -1
        self._length = min(recipe.max_tokens, self._tokenizer.model_max_length, positions if positions > 0 else 10**9)
        self._recipe, self._device = recipe, device
        self.to(device)
        if recipe.layers != "all" and recipe.layers < (depth := self.encoder.config.num_hidden_layers):
            stacks = (module for module in self.encoder.modules() if isinstance(module, nn.ModuleList))
            if layers := next((stack for stack in stacks if len(stack) == depth), None):
                self.encoder.requires_grad_(False)
                nn.ModuleList(list(layers)[-recipe.layers :]).requires_grad_(True)
                pack_linear_layers(nn.ModuleList(list(layers)[: -recipe.layers]))

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids, cut to the maximum length. An empty text gets one padding token."""
        ids = self._tokenizer(list(texts), truncation=True, max_length=self._length)["input_ids"]
        return [row or [self._tokenizer.pad_token_id] for row in ids]

    def represent(self, rows: Sequence[list[int]]) -> Tensor:
        """Return the representation of each row of token ids."""
        batch = self._tokenizer.pad({"input_ids": rows}, return_attention_mask=True, return_tensors="pt", verbose=False)
        batch = batch.to(self._device)
        mask = batch["attention_mask"][..., None]
        return (self.encoder(**batch).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)

    @torch.inference_mode()
    def outputs(self, texts: Sequence[str], name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the texts' representations and logits. The network cannot be trained afterwards."""
        pack_linear_layers(self.eval())
        rows, parts = self.tokens(texts), []
        order = np.argsort([len(row) for row in rows], kind="stable")
        with progress(name, len(rows), "texts") as advance:
            for batch in np.array_split(order, min(len(rows), math.ceil(sum(map(len, rows)) / _BATCH_TOKENS))):
                parts.append(self.represent([rows[index] for index in batch]))
                advance(len(batch))
        vectors = torch.cat(parts)[np.argsort(order)]
        return vectors.cpu().numpy(), self.head(vectors).cpu().numpy()

    def fit(self, texts: Sequence[str], targets: np.ndarray, loss: Loss, name: str) -> None:
        """Fine-tune on the texts, each with its row of `targets`. `name` labels the progress bar."""
        recipe, token_ids = self._recipe, self.tokens(texts)
        target_rows = torch.tensor(targets, dtype=torch.float32, device=self._device)
        body = [value for value in self.encoder.parameters() if value.requires_grad]
        head_rate = recipe.learning_rate * (1 if recipe.layers == "all" else _HEAD_RATE_FACTOR)
        groups: list[dict[str, Any]] = [{"params": body}, {"params": self.head.parameters(), "lr": head_rate}]
        optimiser = torch.optim.Adam(groups, recipe.learning_rate, fused=True)

        def batch_loss(batch: np.ndarray) -> Tensor:
            return loss(self.head(self.represent([token_ids[index] for index in batch])), target_rows[batch])

        random, count = generator(recipe.seed, "audit batches"), len(token_ids)
        epochs = recipe.epochs if recipe.most_examples == "all" else min(recipe.epochs, recipe.most_examples // count)
        epochs = max(epochs, math.ceil(_MIN_STEPS / math.ceil(count / recipe.batch_size)))  # for very few texts
        batches = [batch for _ in range(epochs) for batch in epoch_batches(token_ids, recipe.batch_size, random)]
        self.train()
        with seeded(self._device, recipe.seed, "audit dropout"):
            fine_tune(name, optimiser, batches, batch_loss)


def nasty_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the nasty teacher's loss (Ma et al. 2021): be right, but unlike the plain victim in the other classes.

    A row of `targets` is the one-hot label, followed by the plain victim's logits.
    """
    labels, plain = targets.chunk(2, dim=1)
    log_nasty, log_plain = ((values / _NASTY_TEMPERATURE).log_softmax(dim=1) for values in (logits, plain))
    divergence = (log_plain.exp() * (log_plain - log_nasty)).sum(dim=1).mean()
    return nn.functional.cross_entropy(logits, labels) - _NASTY_WEIGHT * _NASTY_TEMPERATURE**2 * divergence


@dataclass
class CachedNetwork:
    """A network with its training data. It is trained or loaded only when an output is not in the cache."""

    name: str
    folder: Path
    classes: int
    recipe: Recipe
    device: str
    texts: Sequence[str] = ()
    """The training texts. Without any, the network is the plain pretrained encoder."""
    targets: np.ndarray | None = None
    """A row for each text. For the cross-entropy they are probabilities: a victim's answers, or one-hot labels."""
    loss: Loss = nn.functional.cross_entropy

    @cached_property
    def _key(self) -> list[object]:
        targets = b"" if self.targets is None else self.targets.astype(np.float32).tobytes()
        code = code_version("privacy_audit.attacks.extraction", "foundation_models.finetune")
        settings = [revision(self.folder), self.classes, self.recipe.model_dump(), self.device, self.loss.__name__]
        return [*settings, digest(list(self.texts)), hashlib.sha256(targets).hexdigest(), code]

    def outputs(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the texts' representations and logits."""

        def compute(folder: Path) -> None:
            np.savez(folder / "outputs.npz", *self._network.outputs(texts, f"{self.name}: reading"))

        with np.load(cached_folder("audit", [self._key, digest(list(texts))], compute) / "outputs.npz") as stored:
            return stored["arr_0"], stored["arr_1"]

    @cached_property
    def _network(self) -> Network:
        network, targets = Network(self.folder, self.classes, self.recipe, self.device), self.targets
        if targets is None:
            return network
        trained = {name: value.detach() for name, value in network.named_parameters() if value.requires_grad}

        def train(folder: Path) -> None:
            network.fit(self.texts, targets, self.loss, self.name)
            save_file({name: value.cpu().contiguous() for name, value in trained.items()}, folder / _WEIGHTS)

        weights = load_file(cached_folder("audit", self._key, train) / _WEIGHTS)
        for name, value in trained.items():
            value.copy_(weights[name])
        return network


class Auditor:
    """Trains victims and copies on one split of the data, and collects the results.

    `folders` has the folder of each encoder that the options name.
    """

    def __init__(self, parts: Parts, options: AuditOptions, folders: Mapping[str, Path], device: str) -> None:
        self.parts, self.options, self.folders, self.device = parts, options, folders, device
        self.copies: list[Copy] = []
        self._leaks: list[Measured] = []
        self._copy_model = options.copy_model or options.model

    def trained_victim(self, model: str, nasty: bool = False) -> Victim:
        """Return the encoder `model`, fine-tuned on the victim's part. With `nasty`, return its nasty teacher."""
        data, name = self.parts.victim, Path(model).name
        labels = np.eye(len(data.classes))[data.labels]
        network = self._network(f"victim {name}", model, data.texts, labels)
        if nasty:
            targets = np.hstack([labels, network.outputs(data.texts)[1]])
            network = self._network("nasty teacher", model, data.texts, targets)
            network.loss = nasty_loss
        return Victim(name, lambda texts: softmax(network.outputs(texts)[1].astype(np.float64), axis=1))

    def assess(self, victim: Victim) -> VictimResult:
        """Return the victim's result, with its accuracy on the test part."""
        return victim.result(self._accuracy(victim.probabilities(self.parts.test.texts).argmax(axis=1)))

    def extract(self, victim: Victim, queries: Queries, defence: str = defences.NONE) -> None:
        """Train a copy on the victim's defended answers, measure it, and add the result to `copies`."""
        test, seed = self.parts.test, self.options.seed
        answers = victim.answers(queries.texts, defence, seed)
        name = f"copy of {victim.name}, {queries.source} x{queries.multiple:g}"
        name += "" if defence == defences.NONE else f", {defence}"
        imitation = self._network(name, self._copy_model, queries.texts, answers, is_copy=True)
        undefended = victim.probabilities(test.texts).argmax(axis=1)
        defended = victim.answers(test.texts, defence, seed + 1).argmax(axis=1)
        copied = imitation.outputs(test.texts)[1].argmax(axis=1)
        accuracy = self._accuracy(copied)
        result = Copy(
            victim=victim.name,
            queries=queries.source,
            defence=defence,
            asked_multiple=queries.multiple,
            multiple=len(queries.texts) / len(self.parts.victim),
            query_count=len(queries.texts),
            utility=self._accuracy(defended).value,
            accuracy=accuracy.value,
            accuracy_ci95=accuracy.interval(),
            agreement=(copied == undefended).mean(),
            minus_victim=results.estimate(accuracy.minus(self._accuracy(undefended))),
            sharpness=answers.max(axis=1).mean(),
            unigram_overlap=results.overlap(queries.texts, test.texts, 1),
            five_gram_overlap=results.overlap(queries.texts, test.texts, 5),
        )
        if test.attributes:
            (paper, _), (tuned, result.inference) = self._infer_attributes(imitation)
            self._leaks.append(self.controls["pretrained_tuned"][0].minus(tuned))
            result.privacy, result.privacy_paper_recipe = tuned.value, paper.value
            result.leak = results.estimate(self._leaks[-1])
        self.copies.append(result)

    @cached_property
    def controls(self) -> dict[str, tuple[Measured, Inference]]:
        """The privacy against each attacker who has no access to the victim. The data must have attributes."""
        commonest = [np.bincount(column[column != UNKNOWN]).argmax() for column in self.parts.auxiliary.codes.T]
        guesses = np.tile(commonest, (len(self.parts.victim), 1))
        pretrained = self._infer_attributes(self._network("pretrained control", self._copy_model))
        return dict(zip(CONTROLS, [results.privacy(guesses, self.parts.victim), *pretrained], strict=True))

    def finish(self, dataset: str, demo: bool, victims: list[VictimResult], notes: list[str]) -> Audit:
        """Return the audit, with all copies extracted so far."""
        data, sizes = self.parts.victim, {name: len(part) for name, part in vars(self.parts).items()}
        audit = Audit(
            dataset=dataset,
            demo=demo,
            examples=sizes | {"victim_authors": len(set(data.authors))},
            victim_accuracy=victims[0].accuracy,
            victims=victims,
            copies=self.copies,
            settings=self.options.model_dump(mode="json") | {"device": self.device},
            notes=notes,
        )
        if not data.attributes:
            return audit
        audit.controls = {name: figure.value for name, (figure, _) in self.controls.items()}
        audit.control_details = {name: inference for name, (_, inference) in self.controls.items()}
        audit.privacy_metric = "1 - F1" if data.attributes[0].is_mention else "1 - accuracy"
        for attribute, codes in zip(data.attributes, data.codes.T, strict=True):
            counts = np.bincount(codes[codes != UNKNOWN])
            audit.attribute_skew[attribute.name] = float(counts.max() / counts.sum())
        intervals = joint_intervals(self._leaks)
        audit.leaking_copies = [number for number, ends in enumerate(intervals) if ends and ends[0] > 0]
        return audit

    def _network(
        self, name: str, model: str, texts: Sequence[str] = (), targets: np.ndarray | None = None, is_copy: bool = False
    ) -> CachedNetwork:
        recipe, classes = self.options.recipe, len(self.parts.victim.classes)
        if is_copy:  # with the victim's seed it would start from the victim's own head, which no attacker has
            recipe = recipe.model_copy(update={"seed": recipe.seed + 1})
        return CachedNetwork(name, self.folders[model], classes, recipe, self.device, texts, targets)

    def _accuracy(self, predictions: np.ndarray) -> Measured:
        return results.share(predictions == self.parts.test.labels, self.parts.test.author_numbers)

    def _infer_attributes(self, network: CachedNetwork) -> list[tuple[Measured, Inference]]:
        """Return the privacy against the network's representations: under the paper's recipe, and under tuning."""
        auxiliary, victim = self.parts.auxiliary, self.parts.victim
        (known, _), (vectors, _) = network.outputs(auxiliary.texts), network.outputs(victim.texts)
        guesses = _guess_attributes(known, auxiliary, vectors, self.options.seed)
        return [results.privacy(own, victim) for own in guesses]


_HIDDEN, _PATIENCE, _HELD_OUT = 128, 6, 5


class _Setting(NamedTuple):
    rate: float
    epochs: int
    batch: int = 64
    decay: float = 0.0
    dropout: float = 0.0


_PAPER = _Setting(2e-5, 3, batch=32)
_SEARCH = [_Setting(3e-3, 60), _Setting(1e-3, 60, decay=0.1, dropout=0.3), _Setting(3e-4, 60, decay=1.0, dropout=0.5)]


def _guess_attributes(known: np.ndarray, auxiliary: Records, vectors: np.ndarray, seed: int) -> list[Indices]:
    """Train a two-layer network on `known`, the auxiliary texts' representations, and guess attributes for `vectors`.

    The first guesses follow the paper's three epochs at 2e-5, which leave the network nearly untrained. The second are
    from standardised inputs, with the setting and epoch that do best on a fifth of the auxiliary authors.
    """
    mean, std = known.mean(axis=0), known.std(axis=0) + 1e-6
    groups = auxiliary.author_numbers if auxiliary.author_numbers.max() >= _HELD_OUT else np.arange(len(known))
    held = (generator(seed, "probe validation").permutation(groups.max() + 1) % _HELD_OUT == 0)[groups]
    trials = [_fit((known - mean) / std, (vectors - mean) / std, auxiliary, held, one, seed) for one in _SEARCH]
    paper = _fit(known, vectors, auxiliary, np.zeros_like(held), _PAPER, seed)
    return [paper[0], min(trials, key=lambda trial: trial[1])[0]]


def _fit(
    known: np.ndarray, vectors: np.ndarray, records: Records, is_held: np.ndarray, setting: _Setting, seed: int
) -> tuple[Indices, float]:
    """Return the guesses, with a column for each attribute, at the best epoch on the held-out rows, and its loss."""
    widths, codes = [len(attribute.values) for attribute in records.attributes], torch.tensor(records.codes)
    inputs, rows, held = torch.tensor(known), np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def loss(batch: Indices) -> Tensor:
        pairs = zip(model(inputs[batch]).split(widths, dim=1), codes[batch].T, strict=True)
        sums = [nn.functional.cross_entropy(out, true, ignore_index=UNKNOWN, reduction="sum") for out, true in pairs]
        return torch.stack(sums).sum() / len(batch)

    with seeded("cpu", seed, "probe"):
        hidden = [nn.Linear(inputs.shape[1], _HIDDEN), nn.ReLU(), nn.Dropout(setting.dropout)]
        model = nn.Sequential(*hidden, nn.Linear(_HIDDEN, sum(widths)))
        random = generator(seed, "probe batches")
        optimiser = torch.optim.AdamW(model.parameters(), setting.rate, weight_decay=setting.decay, fused=True)
        best, best_loss, best_epoch = model, np.inf, 0
        for epoch in range(setting.epochs):
            model.train()
            for batch in np.split(random.permutation(rows), range(setting.batch, len(rows), setting.batch)):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
            model.eval()
            held_loss = float(loss(held).detach()) if len(held) else np.inf
            if held_loss < best_loss:
                best, best_loss, best_epoch = copy.deepcopy(model), held_loss, epoch
            if epoch - best_epoch >= _PATIENCE:
                break
    outputs = best(torch.tensor(vectors)).split(widths, dim=1)
    return np.column_stack([part.argmax(dim=1).numpy() for part in outputs]), best_loss
