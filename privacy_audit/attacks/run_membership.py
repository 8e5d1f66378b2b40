"""Run the membership attacks on a run's models. They need only a loss, so they suit every kind of task.

The candidates are members, and non-members that are comparable with them. Reference models say how hard an example is
for a model that never saw it (Watson et al. 2022). The users are split into two halves, and a model like the audited
one (the victim) is trained on each. That is repeated with other halves. An example's references are the models of the
halves without its user, so they have seen nothing of that user, whether the user helped to train the victim (a member)
or not.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from baselines_fl.client import optimisation
from baselines_fl.config.job import decay
from baselines_fl.config.options import CentralOptions, ModelOptions
from baselines_fl.models.learner import Classifier, Learner, balancing, predict
from foundation_models.finetune import seeded
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.grouping import Indices, owners, run_starts
from privacy_audit import results
from privacy_audit.attacks import membership
from privacy_audit.attacks.membership import MembershipAttack
from privacy_audit.attacks.run_models import AuditedRun, SavedModel, TrainingSet, losses, victim
from privacy_audit.data_split import text_key
from privacy_audit.options import AuditOptions
from privacy_audit.results import Audit
from silo_core.context import Context
from silo_core.errors import InputError, MethodError
from silo_core.metrics.metrics import METRICS, Floats
from silo_core.runtime.progress import progress
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder, code_version

_MAX_PAIRS = 1500
_MAX_USERS = 300
_EXAMPLES_PER_USER = 8
MAX_EXAMPLES = 10_000
"""The most examples that one reference model trains on."""
_FOR_A_HEAD = 32
_HELD_OUT_SHARE = 0.15
_Half = tuple[Indices, np.ndarray]


@dataclass(frozen=True)
class Candidates:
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
        drawn = (
            np.sort(random.permutation(users)[:_MAX_USERS]) for users in (trained_on.members, trained_on.outsiders)
        )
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


def default_count(model: SavedModel) -> int:
    """Return how many reference models to train. A head takes seconds, and a whole model minutes."""
    return _FOR_A_HEAD if model.spec.options.frozen else 2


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
        found[:, 0] = losses(learner, examples.take(asked))
        for number, (training, scored) in enumerate(parts):
            learner.load_flat(start)
            name = f"{model.name}: reference {number + 1} of {count}"
            _train(learner, examples.take(training), model, name, seed, device)
            found[scored, 1 + number // 2] = losses(learner, examples.take(asked[scored]))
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
    if isinstance(learner, Classifier) and model.options.class_weights != "none":
        learner.class_weights = balancing(learner.targets.counts(training.labels))
    epochs, epoch_steps = options.passes(len(training)), math.ceil(len(training) / options.batch_size)
    batches = optimisation.batches(training, options.batch_size, epochs, generator(seed, "reference batches"))
    best_loss, best_weights = math.inf, learner.flat()

    def steps(advance: Callable[[int], None]) -> Iterator[tuple[Examples, float]]:
        nonlocal best_loss, best_weights
        for done, batch in enumerate(batches):
            yield batch, options.learning_rate * decay(options, done, epochs * epoch_steps)
            advance(1)
            if (done + 1) % epoch_steps == 0:
                loss = float(losses(learner, held_out).mean())
                if loss < best_loss:
                    best_loss, best_weights = loss, learner.flat()
                learner.train()

    with progress(name, epochs * epoch_steps, "steps") as advance, seeded(device, seed, "reference dropout"):
        optimisation.take_steps(learner.train(), steps(advance), options.optimizer)
    if not math.isfinite(best_loss):
        raise MethodError(f"the reference model for {model.name} diverged; leave {model.name} out with --methods")
    learner.load_flat(best_weights)
    if isinstance(learner, Classifier):
        learner.class_weights = None  # the victim's loss is read without them too


def add_membership(audit: Audit, run: AuditedRun, options: AuditOptions, device: str) -> None:
    """Attack each of the run's models, and add the results to its entry in `audit.victims`."""
    sampler = Sampler(run.federation, options.seed)
    pairs = [_attacks(model, run, sampler, options, device) for model in run.models]
    all_attacks = [attack for pair in pairs for attack in pair if attack]
    for result, (by_example, by_user) in zip(audit.victims, pairs, strict=True):
        result.membership_by_example = membership.summary(by_example, all_attacks)
        result.membership_by_user = membership.summary(by_user, all_attacks)
    needs = f"needs {membership.MIN_CANDIDATES}"
    if not all(by_example for by_example, _ in pairs):
        audit.notes.append(f"Membership by example {needs} test examples of users who trained.")
    if not all(by_user for _, by_user in pairs):
        audit.notes.append(f"Membership by user {needs} users who never train, as --holdout-users makes them.")


def _attacks(
    model: SavedModel, run: AuditedRun, sampler: Sampler, options: AuditOptions, device: str
) -> list[MembershipAttack | None]:
    """Return the attack by example and the attack by user."""
    examples = sampler.examples(model.trained_on)
    users = sampler.users(model.trained_on, model.view)
    rows = np.union1d(examples.rows, users.rows)
    victim_losses = losses(model.learner, run.federation.examples.take(rows))
    if not np.isfinite(victim_losses).all():
        raise InputError(f"The model of {model.name} has no finite loss. Leave it out with --methods.")
    count = options.references or default_count(model)
    references = reference_losses(model, run.federation, rows, count, options.seed, device)
    first, second = np.searchsorted(rows, examples.rows), np.searchsorted(rows, users.rows)
    return [
        membership.by_example(victim_losses[first], references[first], examples.is_member, examples.users),
        membership.by_user(victim_losses[second], references[second], users.is_member, users.users),
    ]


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
