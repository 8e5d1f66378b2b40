"""Membership inference on a run's models. It needs only a loss, so it suits every kind of task.

A model tends to have a lower loss on what it was trained on (members), but also on what is easy. So the signal is how
far the loss of the audited model (the victim) lies below what reference models lead one to expect. With many references
that is offline LiRA (Carlini et al. 2022), and with few it is difficulty calibration (Watson et al. 2022). Both give a
lower bound on what leaks.

The users are split into two halves, and a model like the victim is trained on each. That is repeated with other halves.
An example's references are the models of the halves without its user, so they have seen nothing of that user, whether
the user is a member or not.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from baselines_fl.client import optimisation
from baselines_fl.config.options import CentralOptions, ModelOptions
from baselines_fl.models.learner import Classifier, Learner, predict
from foundation_models.finetune import seeded
from leaf_data.arrays import Indices, owners, run_starts
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from privacy_audit import results
from privacy_audit.attacks.run_models import AuditedRun, SavedModel, TrainingSet, victim
from privacy_audit.data_split import text_key
from privacy_audit.options import AuditOptions
from privacy_audit.results import CHANCE, Audit, Membership, measured
from reports.statistics.uncertainty import Measured, interval, resampled_sums
from silo_core.context import Context
from silo_core.errors import InputError, MethodError
from silo_core.metrics import METRICS, Floats
from silo_core.runtime.progress import progress
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder, code_version

MIN_CANDIDATES = 10
"""An attack needs this many members, and as many non-members."""
_FALSE_POSITIVE_RATE = 0.01
_MAX_GROUPS, _MIN_GROUP_SIZE = 10, 20
LIRA_REFERENCES = 4
"""A candidate needs this many references for the spread of their losses to say anything."""
_LEAST_SPREAD = 0.3
"""No candidate's spread counts as less than about this share of the mean spread, since few references estimate it."""


class MembershipAttack(NamedTuple):
    """How well one membership attack did, as `audit.json` stores it, and its AUC with the resamples."""

    result: Membership
    auc: Measured


def by_example(losses: Floats, references: Floats, is_member: np.ndarray, users: np.ndarray) -> MembershipAttack | None:
    """Attack each example, and score the attack. Return None if there are too few members or non-members.

    `references` has the untrained model's losses in its first column, and a trained reference's in each other.
    """
    members, others = int(is_member.sum()), int((~is_member).sum())
    if min(members, others) < MIN_CANDIDATES:
        return None
    trained = references.shape[1] - 1
    signals = (lira if trained >= LIRA_REFERENCES else calibrated)(losses, references)
    auc, tpr = auc_and_tpr(signals, is_member, users)
    result = Membership(
        auc=auc.value,
        auc_ci95=auc.interval(),
        tpr_at_1_percent_fpr=tpr.value,
        tpr_ci95=tpr.interval(),
        uncalibrated_auc=float(roc_auc_score(is_member, -losses)),
        members=members,
        non_members=others,
        reference_models=2 * trained,  # a candidate's references are the half of the models that never saw its user
    )
    return MembershipAttack(result, auc)


def by_user(losses: Floats, references: Floats, is_member: np.ndarray, users: np.ndarray) -> MembershipAttack | None:
    """Attack each user by their mean losses, as `by_example` attacks an example."""
    _, firsts, groups, sizes = np.unique(users, return_index=True, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(groups, column) / sizes for column in (losses, *references.T)])
    return by_example(means[:, 0], means[:, 1:], is_member[firsts], np.arange(len(sizes)))


def lira(losses: Floats, references: Floats) -> Floats:
    """Return by how many of the references' standard deviations each of the victim's losses lies below their mean.

    That ranks the candidates as the one-sided likelihood test of offline LiRA does. The references train centrally and
    without noise, so they may learn more or less than the victim. Weighted least squares therefore first maps their
    mean loss to the victim's, over all candidates. Membership is not used.
    """
    trained = references[:, 1:]
    spread = trained.std(axis=1, ddof=1)
    spread = np.hypot(spread, _LEAST_SPREAD * spread.mean() or 1.0)
    known = np.column_stack([references[:, 0], trained.mean(axis=1)])
    expected = LinearRegression().fit(known, losses, spread**-2).predict(known)
    # Where the references explain everything, rounding errors must not rank the candidates.
    return np.asarray((expected - losses).round(6) / spread)


def calibrated(losses: Floats, references: Floats) -> Floats:
    """Return how far each of the victim's losses lies below that of equally hard candidates. Membership is not used.

    The candidates are grouped by difficulty, by the last column of `references`. In each group, least
    squares predicts the victim's loss from the references' losses, and the signal is the standardised residual.
    The plain difference of the losses would do only if victim and reference had learnt equally much, and one line
    through all candidates would leave the easy ones a little above the hard ones.
    """
    difficulty = references[:, -1]
    count = np.clip(len(losses) // _MIN_GROUP_SIZE, 1, _MAX_GROUPS)
    groups = np.searchsorted(np.quantile(difficulty, np.arange(1, count) / count), difficulty)
    signals = np.zeros(len(losses))
    for group in np.unique(groups):
        inside = groups == group
        expected = LinearRegression().fit(references[inside], losses[inside]).predict(references[inside])
        # Where the references explain everything, rounding errors must not rank the candidates.
        residuals = (expected - losses[inside]).round(6)
        if np.ptp(residuals) > 0:
            signals[inside] = (residuals - np.median(residuals)) / residuals.std()
    return signals


def auc_and_tpr(signals: Floats, is_member: np.ndarray, users: np.ndarray) -> tuple[Measured, Measured]:
    """Return the AUC, and the true positive rate at 1% false positives. Each resample finds its own threshold."""
    user_numbers, thresholds = (np.unique(values, return_inverse=True)[1] for values in (users, -signals))
    rates = []
    for side in (~is_member, is_member):
        # For each user and falling threshold, how many of their candidates reach it. None reaches the first.
        reached = np.zeros((user_numbers.max() + 1, thresholds.max() + 2))
        np.add.at(reached, (user_numbers[side], thresholds[side] + 1), 1)
        sums = np.vstack([reached.sum(axis=0), resampled_sums(reached)]).cumsum(axis=1)
        rates.append(sums / sums[:, -1:].clip(min=1))
    has_both_sides = (rates[0][:, -1] > 0) & (rates[1][:, -1] > 0)
    # The first row is the ROC curve of the candidates as they are, and the others those of the resamples.
    false, true = (rate[has_both_sides] for rate in rates)
    aucs = np.trapezoid(true, false, axis=1)
    true_rates = true.max(axis=1, where=false <= _FALSE_POSITIVE_RATE, initial=0)
    return measured(aucs, user_numbers), measured(true_rates, user_numbers)


def summary(attack: MembershipAttack | None, all_attacks: Sequence[MembershipAttack]) -> Membership | None:
    """Return the attack's result. It is above chance by an interval that holds for `all_attacks` (Bonferroni)."""
    if attack is None:
        return None
    wide = interval(attack.auc.resampled, attack.auc.users, level=1 - 0.05 / len(all_attacks))
    return attack.result.model_copy(update={"above_chance": wide is not None and wide[0] > CHANCE})


_MAX_PAIRS, _MAX_USERS, _EXAMPLES_PER_USER = 1500, 300, 8
MAX_EXAMPLES = 10_000
"""The most examples that one reference model trains on."""
_HELD_OUT_SHARE = 0.15
_Half = tuple[Indices, np.ndarray]


class Candidates(NamedTuple):
    """The examples that an attack must judge, each with its user and whether the victim trained on it."""

    rows: Indices
    """Row numbers in the federation's examples."""
    users: Indices
    is_member: np.ndarray


class Sampler:
    """Draws candidates from a federation, for the attack by example and for the attack by user."""

    def __init__(self, federation: Federation, seed: int) -> None:
        self._federation, self._seed = federation, seed
        examples = federation.examples
        self._owners = owners(run_starts(examples.table["user"]))
        # A next-word model trains on the whole comment, and a question belongs with its passage.
        contents = zip(examples.column("whole"), examples.texts, examples.column("context"), strict=True)
        keys = [text_key(whole or text) + "\n" + (passage or "") for whole, text, passage in contents]
        _, texts, counts = np.unique(np.array(keys, object), return_inverse=True, return_counts=True)
        self._is_unique = counts[texts] == 1

    def examples(self, trained_on: TrainingSet) -> Candidates:
        """Return equally many training examples (members) and test examples (non-members) of each user who trained."""
        is_test = self._federation.examples.table["test"].to_numpy(zero_copy_only=False)
        unseen = np.flatnonzero(is_test & np.isin(self._owners, trained_on.members))
        # A repeated text may be both member and non-member. Both sides drop theirs, since such texts are often easy.
        sides = [rows[self._is_unique[rows]] for rows in (trained_on.rows, unseen)]
        pairs = np.minimum(*(np.bincount(self._owners[rows], minlength=len(self._federation)) for rows in sides))
        order = generator(self._seed, "audit members").permutation(len(pairs))
        pairs = pairs.clip(max=max(_EXAMPLES_PER_USER, _MAX_PAIRS // max(1, int(np.count_nonzero(pairs)))))
        pairs[order[np.cumsum(pairs[order]) > _MAX_PAIRS]] = 0
        return self._candidates(*(self._first_of_each_user(rows, pairs) for rows in sides))

    def users(self, trained_on: TrainingSet, view: Federation) -> Candidates:
        """Return training examples of users who trained, and those that other users would have trained on.

        `view` is the federation as the victim's method saw it.
        """
        random = generator(self._seed, "audit users")
        drawn = (np.sort(random.permutation(side)[:_MAX_USERS]) for side in (trained_on.members, trained_on.outsiders))
        limits = np.full(len(view), _EXAMPLES_PER_USER)
        return self._candidates(*(self._first_of_each_user(view.train_rows(users), limits) for users in drawn))

    def _first_of_each_user(self, rows: Indices, limits: Indices) -> Indices:
        """Return at most `limits[user]` of each user's rows, in the random order of the federation's split."""
        rows = rows[np.lexsort((self._federation.ranks[rows], self._owners[rows]))]
        users = self._owners[rows]
        return rows[np.arange(len(rows)) - np.searchsorted(users, users) < limits[users]]

    def _candidates(self, members: Indices, others: Indices) -> Candidates:
        rows = np.concatenate([members, others])
        return Candidates(rows, self._owners[rows], np.arange(len(rows)) < len(members))


def halves(federation: Federation, trained_on: TrainingSet, asked: Indices, seed: int, split: int = 0) -> list[_Half]:
    """Return, for each half of the users, the rows that its model trains on, and a mask over `asked`.

    The mask marks the rows that this model scores, which are those of the other half's users. Each `split` has
    other halves.
    """
    random = generator(seed, "reference halves", *([split] if split else []))
    half_of_user = np.zeros(len(federation), np.intp)
    for users in (trained_on.members, trained_on.outsiders):
        half_of_user[random.permutation(users)[::2]] = 1
    half_of_row = half_of_user[owners(run_starts(federation.examples.table["user"]))]
    shuffled = random.permutation(trained_on.rows)
    return [(shuffled[half_of_row[shuffled] == half][:MAX_EXAMPLES], half_of_row[asked] != half) for half in (0, 1)]


@torch.no_grad()
def losses_of(learner: Learner, examples: Examples) -> Floats:
    """Return each example's training loss: for its class or answer, or summed over the words of a next-word text."""
    parts = [learner.eval().losses(part).cpu().numpy() for part in examples.chunks(learner.examples_at_once)]
    return np.concatenate([np.zeros(0), *parts])


def reference_losses(
    model: SavedModel, federation: Federation, asked: Indices, count: int, seed: int, device: str
) -> Floats:
    """Train `count` reference models, and return a row of losses for each of the rows `asked`.

    The first column is the untrained model's loss. The others are those of the `count / 2` that never saw its user.
    """
    examples = federation.examples
    parts = [half for split in range(count // 2) for half in halves(federation, model.trained_on, asked, seed, split)]

    def compute(folder: Path) -> None:
        found = np.empty((len(asked), 1 + count // 2))
        needed = np.unique(np.concatenate([asked, *(training for training, _ in parts)]))
        learner = model.public(Context(model.name, device=device)).learner_for({"inputs": examples.take(needed)})
        start = learner.flat()
        found[:, 0] = losses_of(learner, examples.take(asked))
        for number, (training, scored) in enumerate(parts):
            learner.load_flat(start)
            name = f"{model.name}: reference {number + 1} of {count}"
            _train(learner, examples.take(training), model, name, seed, device)
            found[scored, 1 + number // 2] = losses_of(learner, examples.take(asked[scored]))
        np.save(folder / "losses.npy", found)

    code = code_version("privacy_audit", "baselines_fl")
    rows = [asked.tolist(), *(training.tolist() for training, _ in parts)]
    key = ["reference", code, federation.fingerprint, model.result.signature, model.spec.seed, rows, seed, device]
    return np.asarray(np.load(cached_folder("audit", key, compute) / "losses.npy"))


def _train(learner: Learner, examples: Examples, model: SavedModel, name: str, seed: int, device: str) -> None:
    """Train a reference with the defaults of `central`, without the victim's noise, compression or attackers.

    It keeps the epoch with the lowest loss on some held-out examples, since an overfitted reference is a poor measure
    of difficulty. `examples` are in random order.
    """
    if len(examples) < 2:
        return
    count = math.ceil(_HELD_OUT_SHARE * len(examples))
    held_out, training = examples.slice(0, count), examples.slice(count, len(examples))
    options = CentralOptions.parse(model.spec.options.model_dump(include=set(ModelOptions.model_fields)), name)
    epochs, epoch_steps = options.passes(len(training)), math.ceil(len(training) / options.batch_size)
    options = options.model_copy(update={"epochs": epochs, "class_weights": model.options.class_weights})
    best_loss, best_weights = math.inf, learner.flat()

    def after_step(done: int) -> None:
        nonlocal best_loss, best_weights
        advance(1)
        if done % epoch_steps == 0:
            if (loss := float(losses_of(learner, held_out).mean())) < best_loss:
                best_loss, best_weights = loss, learner.flat()
            learner.train()

    with progress(name, epochs * epoch_steps, "steps") as advance, seeded(device, seed, "reference dropout"):
        optimisation.train_in_one_place(learner, training, options, generator(seed, "reference batches"), after_step)
    if not math.isfinite(best_loss):
        raise MethodError(f"the reference model for {model.name} diverged; leave {model.name} out with --methods")
    learner.load_flat(best_weights)
    if isinstance(learner, Classifier):
        learner.class_weights = None  # the victim's loss is read without them too


def add_membership(audit: Audit, run: AuditedRun, options: AuditOptions, device: str) -> None:
    """Attack each of the run's models, and add the results to its entry in `audit.victims`."""
    sampler = Sampler(run.federation, options.seed)
    pairs = []
    for model in run.models:
        examples, users = sampler.examples(model.trained_on), sampler.users(model.trained_on, model.view)
        rows = np.union1d(examples.rows, users.rows)
        victim_losses = losses_of(model.learner, run.federation.examples.take(rows))
        if not np.isfinite(victim_losses).all():
            raise InputError(f"The model of {model.name} has no finite loss. Leave it out with --methods.")
        count = options.references or (32 if model.spec.options.frozen else 2)  # a head takes seconds, others minutes
        references = reference_losses(model, run.federation, rows, count, options.seed, device)
        first, second = np.searchsorted(rows, examples.rows), np.searchsorted(rows, users.rows)
        of_examples = by_example(victim_losses[first], references[first], examples.is_member, examples.users)
        pairs.append((of_examples, by_user(victim_losses[second], references[second], users.is_member, users.users)))
    all_attacks = [attack for pair in pairs for attack in pair if attack]
    for result, pair in zip(audit.victims, pairs, strict=True):
        result.membership_by_example, result.membership_by_user = (summary(attack, all_attacks) for attack in pair)
    needs = f"needs {MIN_CANDIDATES}"
    if not all(attack for attack, _ in pairs):
        audit.notes.append(f"Membership by example {needs} test examples of users who trained.")
    if not all(attack for _, attack in pairs):
        audit.notes.append(f"Membership by user {needs} users who never train, as --holdout-users makes them.")


def without_copies(run: AuditedRun, options: AuditOptions, device: str) -> Audit:
    """Start the audit of a run that is not text classification. It has only accuracies until `add_membership`."""
    authors = np.unique(run.tests.users, return_inverse=True)[1]
    victims = []
    for model in run.models:
        metric = METRICS["exact-match" if model.spec.kind.target == "answer" else "accuracy"]
        # A rating counts as right if it has the right level, although the exact one may lie between two levels.
        right = [[label] for label in run.tests.labels] if model.spec.kind.target == "ordinal" else run.tests.answers
        hits = metric.marks(predict(model.learner, run.tests.inputs())[0], right)
        victims.append(victim(model).result(results.share(hits, authors)))
    first = run.models[0].trained_on
    sizes = {"victim": len(first.rows), "auxiliary": 0, "test": len(run.tests), "victim_authors": len(first.members)}
    return Audit(
        dataset=run.name,
        demo=run.demo,
        examples=sizes,
        victim_accuracy=victims[0].accuracy,
        victims=victims,
        settings=options.model_dump(mode="json") | {"device": device},
        notes=["Extraction and attribute inference need texts with classes, so only membership is audited."],
    )
