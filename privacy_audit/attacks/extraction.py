"""The attack of He et al. (2022): copy a victim from its answers, then read attributes from the copy."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from foundation_models.finetune import seeded
from leaf_data.grouping import Indices
from privacy_audit import defences, results
from privacy_audit.attacks.network import CachedNetwork, nasty_loss
from privacy_audit.attacks.run_models import Victim
from privacy_audit.data_split import UNKNOWN, Parts, Queries, Records
from privacy_audit.options import AuditOptions
from privacy_audit.results import CONTROLS, Audit, Copy, Inference, VictimResult
from reports.statistics.uncertainty import Measured, joint_intervals
from silo_core.seeds import generator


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
