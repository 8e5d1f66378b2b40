"""Federated training as a method: tune, train, follow the learning curve, predict and count the cost."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from baselines_fl import costs
from baselines_fl.client.fine_tuning import FineTuning
from baselines_fl.client.trainer import Trainer
from baselines_fl.config.job import Job
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.config.training_setup import TrainingSetup
from baselines_fl.engines.choice import Connect, on_engine
from baselines_fl.methods import personal
from baselines_fl.methods.tuning import rate_search
from baselines_fl.methods.tuning.federated_trials import tune
from baselines_fl.model_families import family_of
from baselines_fl.models import saved
from baselines_fl.models.inference import predict
from baselines_fl.server import class_weights
from baselines_fl.server.cohorts import Cohorts
from baselines_fl.server.round_runner import Roles
from baselines_fl.server.secure_round import secure_warnings
from baselines_fl.server.server_app import TrainingResult, serve
from baselines_fl.server.usage import UsageCounts
from baselines_fl.steps import accounting, attackers, class_selection, poison
from baselines_fl.steps.accounting import Budget
from baselines_fl.steps.clipping import Clipping
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.grouping import Indices
from silo_core.outcome import Outcome
from silo_core.runtime.clock import untimed
from silo_core.runtime.progress import counter
from silo_core.storage.checkpoints import Checkpoint


def assign_roles(federation: Federation, options: FedAvgOptions, scored: Indices, seed: int) -> Roles:
    """Return which users train in each round, which are evaluated, and which attack."""
    cohorts = Cohorts(federation, options, seed)
    return Roles(cohorts, scored, attackers.choose(federation, cohorts.population, scored, options.attackers, seed))


def inputs_to_embed(access: Access, options: FedAvgOptions, seed: int) -> dict[str, Examples]:
    """Return the inputs that a linear head trains on, under the titles of their progress bars."""
    federation = Federation(access.federate(options.private, options.secure)).capped(train=options.max_examples)
    roles = assign_roles(federation, options, access.scored, seed)
    # Cohorts follow from the seed, so users who are never drawn need no embeddings.
    users = drawn = roles.cohorts.everyone()
    if options.fine_tuning()[0] or options.client:
        users = np.union1d(drawn, access.scored)
    inputs = {"training examples": federation.train(users).inputs()}
    if options.attack == "model-replacement":
        own, tests = federation.train(np.intersect1d(drawn, roles.attackers)).inputs(), access.test_inputs()
        both = replace(tests, table=pa.concat_tables([own.table, tests.table]))
        inputs["triggered inputs"] = poison.triggered(both, access.kind, access.classes)
    return inputs


def prepare(setup: TrainingSetup[FedAvgOptions]) -> tuple[Job, Roles, Budget | None]:
    """Return the job, the users' roles and the privacy budget of a training."""
    access, options, context = setup.access, setup.options, setup.context
    if options.secret_seed and options.client:
        # A custom client keeps a state for each user, and on disk that would tell who was drawn. So it cannot resume.
        context = replace(context, checkpoints=None)
    template = setup.template if family_of(options, access.kind).uses_template else None
    folder = access.federate(options.private, options.secure)
    job = Job(federation=folder, options=options, context=context, pretrained=setup.pretrained, template=template)
    federation = job.open_federation()
    roles = assign_roles(federation, options, access.scored, context.seed)
    budget = accounting.budget(
        options, len(roles.cohorts.population), federation.has_holdout, access.must_select_classes(options.secret_seed)
    )
    return job.model_copy(update={"class_weights": _class_weights(job, roles.cohorts, budget)}), roles, budget


def run(setup: TrainingSetup[FedAvgOptions]) -> Outcome:
    """Train by federated learning and predict with the final model.

    The learning curve uses test examples, so it is only shown: no round is chosen by it.
    """
    access, options, inputs = setup.access, setup.options, setup.access.test_inputs()
    job, roles, budget = prepare(setup)
    trainer, result, curve, search = on_engine(job.context, partial(_train, job, roles, budget, inputs))
    if budget:
        access.ledger.account(budget.release(result.usage.noisy_rounds))
        random = roles.cohorts.generators("class selection", 0)
        class_selection.record(access, trainer.federation, roles.cohorts.population, budget, random)
    if options.secret_seed:
        result.usage.anonymise(roles.cohorts, roles.attackers, options, trainer.sizes, trainer.update_bytes())
    with closing(result.states):
        outcome = personal.predictions(access, trainer, result)
    learner = trainer.learner
    learner.load_flat(result.weights)
    details = search | _details(trainer, result, roles, budget) | outcome.details
    # The curve ends with the shared model before any fine-tuning, in the last round or where an attack made it diverge.
    curve[result.destroyed_in or options.rounds] = outcome.before or outcome.predictions
    return replace(
        outcome,
        curve=curve,
        client_updates=round(result.usage.uploads.sum()),
        user_costs=costs.federated(access, trainer, result.usage, roles.cohorts),
        details=details | {"truncated_inputs": learner.truncated(inputs)},
        warnings=result.warnings
        + secure_warnings(roles.cohorts, result.usage.cut_updates)
        + rate_search.warnings(search),
        save_model=partial(_save, trainer),
    )


def _save(trainer: Trainer, folder: Path) -> None:
    """Save the shared model, and how users fine-tune it if they do."""
    saved.write(trainer.spec, trainer.learner, folder)
    if fine_tuning := FineTuning.of(trainer):
        fine_tuning.write(folder)


def _train(
    job: Job, roles: Roles, budget: Budget | None, inputs: Examples, connect: Connect
) -> tuple[Trainer, TrainingResult, dict[int, list[str]], dict[str, Any]]:
    """Tune the learning rate if asked, and train.

    Return the trainer, its result, the predictions for `inputs` after some rounds, and the details of the search.
    """
    trials: list[UsageCounts] = []
    rate, search = tune(job, roles, connect, trials) if job.options.tune else (job.options.learning_rate, {})
    with untimed():
        trainer = Trainer(job.changed(learning_rate=rate))
    learner, rounds = trainer.learner, job.options.rounds
    curve_rounds = set(np.linspace(0, rounds, job.options.curve_points + 1).round().astype(int).tolist()) - {rounds}
    curve = {"0": predict(learner, inputs)[0]}  # it goes into the checkpoint, whose keys must be texts
    with counter(job.context.name, rounds, "rounds") as show_progress:

        def observe(number: int, cohort: list[int], weights: Tensor) -> None:
            if number in curve_rounds:
                learner.load_flat(weights)
                curve[str(number)] = predict(learner, inputs)[0]
            show_progress(number)

        result = serve(trainer, connect(trainer), roles, budget, observe, curve)
    for trial in trials:
        result.usage.add_trial(trial, trainer.federation.population)
    return trainer, result, {int(number): predictions for number, predictions in curve.items()}, search


def _class_weights(job: Job, cohorts: Cohorts, budget: Budget | None) -> list[float] | None:
    if job.options.class_weights == "none":
        return None
    federation, users = job.open_federation(), cohorts.population
    if budget and budget.counts_noise:
        # A resumed run has another secret seed, so counting again would spend unaccounted privacy.
        counted = Checkpoint(job.context.checkpoints, "class weights")
        random = cohorts.generators("class counts", 0)
        weights = counted.load() or class_weights.private(federation, users, budget.counts_noise, random)
        counted.save(weights)
        return weights
    return class_weights.shared(federation, users)


def _details(trainer: Trainer, result: TrainingResult, roles: Roles, budget: Budget | None) -> dict[str, Any]:
    """Return the facts about the training that are stored with the result."""
    options, usage, users = trainer.job.options, result.usage, len(roles.cohorts.population)
    details: dict[str, Any] = {
        **costs.size_details(trainer.learner),
        "train_users": users,
        "train_examples": int(trainer.federation.train_sizes[usage.uploads > 0].sum()),
        "fused_updates": None if options.secret_seed else usage.fused,
        "scored_users_who_may_train": int(np.isin(roles.scored, roles.cohorts.population).sum()),
        "mean_upload_bytes": float(usage.upload_bytes[roles.cohorts.population].mean()),
        "participant_upload_bytes": costs.participant_upload(options, usage, roles.cohorts),
    }
    if options.secret_seed:
        details["chance_to_be_drawn"] = costs.chance_to_be_drawn(options, roles.cohorts)
    if budget:
        details |= budget.details(trainer.federation.has_made_users)
        details |= {"clip": Clipping(options, trainer.ghost_clipping).bound(1), "noisy_rounds": usage.noisy_rounds}
    elif trainer.federation.classes and options.class_weights == "none":
        labels = trainer.federation.train(np.flatnonzero(usage.uploads)).labels
        details["label_prior"] = trainer.federation.targets.shares(labels)
    if options.attack != "none":
        details |= {"attacking_users": len(roles.attackers), "attacking_updates": usage.attacks}
        details["scored_attackers"] = int(np.isin(roles.attackers, roles.scored).sum())
    if options.attack == "model-replacement":
        details["attack_target"] = poison.target(trainer.federation.kind, trainer.federation.classes)
    if options.compressed:
        uncompressed = (int(usage.uploads.sum()) + usage.trial_uploads) * result.weights.nbytes
        uploaded = int(usage.upload_bytes.sum())
        details |= {"uploaded_bytes": uploaded, "saved_bytes": uncompressed - uploaded}
    if options.tune:
        details["tuning_updates"] = usage.trial_uploads
    if options.dropouts:
        details["dropped_updates"] = usage.dropouts
    if result.destroyed_in:
        details["destroyed_in_round"] = result.destroyed_in
    return details
