"""Reference models, whose loss says how hard an example is for a model that never saw it (Watson et al. 2022).

The users are split into two halves, and a model like the audited one (the victim) is trained on each. That is repeated
with other halves. An example's references are the models of the halves without its user, so they have seen nothing of
that user, whether the user helped to train the victim (a member) or not.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from baselines_fl.client import optimisation
from baselines_fl.config.job import decay
from baselines_fl.config.options import CentralOptions, ModelOptions
from baselines_fl.models.learner import Classifier, Learner, balancing
from foundation_models.training.randomness import seeded
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.grouping import Indices, owners, run_starts
from privacy_audit.attacks.run_models import SavedModel, TrainingSet, losses
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.metrics.metrics import Floats
from silo_core.runtime.progress import progress
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder, code_version

MAX_EXAMPLES = 10_000
"""The most examples that one reference model trains on."""
_FOR_A_HEAD = 32
_HELD_OUT_SHARE = 0.15
_Half = tuple[Indices, np.ndarray]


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
