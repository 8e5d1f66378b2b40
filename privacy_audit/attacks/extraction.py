"""The attack of He et al. (2022): copy a victim from its answers, then read attributes from the copy."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from privacy_audit import defences, results
from privacy_audit.attacks.attribute_model import as_in_the_paper, majority, tuned
from privacy_audit.attacks.network import CachedNetwork, nasty_loss
from privacy_audit.attacks.run_models import Victim
from privacy_audit.data_split import UNKNOWN, Parts, Queries
from privacy_audit.options import AuditOptions
from privacy_audit.results import CONTROLS, Audit, Copy, EmpiricalPrivacy, VictimResult
from reports.statistics.uncertainty import Measured, joint_intervals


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
            network = self._network("nasty teacher", model, data.texts, np.hstack([labels, network.logits(data.texts)]))
            network.loss = nasty_loss
        return Victim(name, network.probabilities)

    def assess(self, victim: Victim) -> VictimResult:
        """Return the victim's result, with its accuracy on the test part."""
        return victim.result(self._accuracy(victim.probabilities(self.parts.test.texts).argmax(axis=1)))

    def extract(self, victim: Victim, queries: Queries, defence: str = defences.NONE) -> None:
        """Train a copy on the victim's defended answers, measure it, and add the result to `copies`."""
        test, seed = self.parts.test, self.options.seed
        answers = victim.answers(queries.texts, defence, seed)
        name = f"copy of {victim.name}, {queries.source} x{queries.multiple:g}"
        if defence != defences.NONE:
            name += f", {defence}"
        copy = self._network(name, self._copy_model, queries.texts, answers, is_copy=True)
        undefended = victim.probabilities(test.texts).argmax(axis=1)
        defended = victim.answers(test.texts, defence, seed + 1).argmax(axis=1)
        copied = copy.logits(test.texts).argmax(axis=1)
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
            paper, tuned = self._infer_attributes(copy)
            self._leaks.append(self.controls["pretrained_tuned"].overall.minus(tuned.overall))
            result.privacy, result.privacy_paper_recipe = tuned.overall.value, paper.overall.value
            result.leak, result.inference = results.estimate(self._leaks[-1]), tuned.inference
        self.copies.append(result)

    @cached_property
    def controls(self) -> dict[str, EmpiricalPrivacy]:
        """The privacy against each attacker who has no access to the victim. The data must have attributes."""
        guesses = majority(self.parts.auxiliary, len(self.parts.victim))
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
        audit.controls = {name: privacy.overall.value for name, privacy in self.controls.items()}
        audit.control_details = {name: privacy.inference for name, privacy in self.controls.items()}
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

    def _infer_attributes(self, network: CachedNetwork) -> list[EmpiricalPrivacy]:
        """Return the privacy against the network's representations: under the paper's recipe, and under tuning."""
        auxiliary, victim = self.parts.auxiliary, self.parts.victim
        known, vectors = network.representations(auxiliary.texts), network.representations(victim.texts)
        recipes = (as_in_the_paper, tuned)
        return [results.privacy(guess(known, auxiliary, vectors, self.options.seed), victim) for guess in recipes]
