"""The method `central`: one model trained on everyone's pooled data. It is the upper bound of federated learning."""

import math
from functools import partial

import numpy as np

from baselines_fl import costs
from baselines_fl.config.options import CentralOptions
from baselines_fl.config.training_setup import TrainingSetup
from baselines_fl.methods.single_model import details, fit, untrained
from baselines_fl.methods.tuning import rate_search
from baselines_fl.models import saved
from baselines_fl.models.inference import predict
from baselines_fl.server.cohorts import first_users
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.federation.validation import validation_of
from leaf_data.grouping import Indices
from silo_core.errors import MethodError
from silo_core.outcome import Outcome
from silo_core.runtime.progress import progress
from silo_core.storage.checkpoints import Checkpoint


def run(setup: TrainingSetup[CentralOptions]) -> Outcome:
    """Train one model on the pooled examples, after tuning its learning rate if asked, and predict with it."""
    access, options, context = setup.access, setup.options, setup.context
    spec, learner = untrained(setup)
    federation, users = _pooled_users(access, options, context.seed)
    start, pool = learner.flat(), federation.train(users)
    if not len(pool):
        raise MethodError("no user has a training example")

    def train(examples: Examples, rate: float, title: str) -> bool:
        learner.load_flat(start)
        chosen = options.model_copy(update={"learning_rate": rate, "epochs": options.passes(len(examples))})
        with progress(title, chosen.epochs * math.ceil(len(examples) / options.batch_size), "steps") as advance:
            checkpoint = Checkpoint(context.checkpoints, f"{len(examples)} at {rate}")
            return fit(learner, examples, chosen, context, "", advance, checkpoint)

    rate, search = options.learning_rate, dict[str, object]()
    if options.tune:
        validation, numbers = validation_of(federation), np.searchsorted(federation.population, users)
        training, held_out = validation.train(numbers), rate_search.held_out(validation, numbers, 0)

        def trial(rate: float, name: str) -> list[str] | None:
            if not train(training, rate, f"{context.name}: {name}"):
                return None
            return predict(learner, held_out.inputs())[0]

        rate, search = rate_search.search(
            rate, held_out, access.targets.metric(context.metric), rate_search.one_by_one(trial)
        )
    if not train(pool, rate, context.name):
        raise MethodError("the model is not finite; lower learning_rate")
    amounts: dict[str, object] = {"train_examples": len(pool), "epochs": options.passes(len(pool))}
    if options.train_users != "all":
        amounts["train_users"] = len(users)
    if access.classes and options.class_weights == "none":
        amounts["label_prior"] = access.targets.shares(pool.labels)
    return Outcome(
        *predict(learner, access.test_inputs()),
        user_costs=costs.central(access, learner, options, users),
        details=details(access, learner) | search | amounts,
        save_model=partial(saved.write, spec, learner),
    )


def inputs_to_embed(access: Access, options: CentralOptions, seed: int) -> dict[str, Examples]:
    """Return the inputs that a linear head trains on, under the title of their progress bar."""
    federation, users = _pooled_users(access, options, seed)
    return {"training examples": federation.train(users).inputs()}


def _pooled_users(access: Access, options: CentralOptions, seed: int) -> tuple[Federation, Indices]:
    """Return the pooled data, and the users whose examples are trained on."""
    federation = access.pooled_federation(options.max_examples)
    return federation, first_users(federation, federation.population, options.train_users, seed)
