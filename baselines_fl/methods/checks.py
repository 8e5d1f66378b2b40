"""Refuse training options that cannot work, before any training starts. Heavy imports wait until the data is known."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from baselines_fl.config import federated_options
from baselines_fl.config.options import FedAvgOptions, FedLinearOptions, RidgeOptions, TrainingOptions
from baselines_fl.model_families import PROMPTED_KINDS, family_of, is_pretrained
from foundation_models.encoders.options import check_prefix
from leaf_data.kinds import CLASSIFICATION, Kind
from silo_core.errors import InputError, quoted
from silo_core.plugins import is_import_path

if TYPE_CHECKING:
    from baselines_fl.config.job import Cohorts
    from leaf_data.arrays import Indices
    from leaf_data.federation.federation import Federation


def check_training(options: TrainingOptions, kind: Kind) -> None:
    """Refuse a model or a way of training that does not suit the kind of task."""
    pretrained = is_pretrained(options.model)
    if (options.lora_rank or options.prompted) and (kind not in PROMPTED_KINDS or not pretrained):
        raise InputError("lora_rank and prompted need a task with one class for a text, and a causal language model.")
    if options.lora_rank and (options.frozen or options.start == "random"):
        raise InputError("lora_rank adapts a pretrained model, so it cannot go with frozen or start=random.")
    if not options.lora_rank and (options.lora_layers or options.lora_freeze_a):
        raise InputError("lora_layers and lora_freeze_a need lora_rank.")
    if options.prompted and (options.prefix or not options.frozen):
        raise InputError("prompted is for a head: it needs frozen=true, and takes no prefix.")
    if options.frozen and kind not in CLASSIFICATION:
        raise InputError(f"A frozen encoder has only a head for classes of texts or images, and this is a {kind} task.")
    if options.frozen and not pretrained:
        raise InputError(f"frozen needs a pretrained encoder as its model, not {options.model}.")
    family_of(options, kind)
    if options.start == "random" and (options.frozen or not pretrained):
        raise InputError("start=random is for a pretrained model that is trained whole.")
    if options.class_weights != "none" and not kind.has_classes:
        raise InputError(f"A {kind} task has no classes to weigh. Leave class_weights out.")
    check_class_weights(options.class_weights, kind)
    check_prefix(options.prefix, embeds_texts=options.frozen and kind.inputs == "text")


def check_class_weights(weights: str, kind: Kind) -> None:
    """Refuse to weigh classes unless each example has exactly one, of classes without an order."""
    if weights != "none" and not kind.has_plain_labels:
        raise InputError(f"class_weights does not suit a {kind} task. Leave it out.")


def can_protect_records(options: FedAvgOptions, kind: Kind) -> bool:
    """Return whether each record's gradient can be clipped, and nothing changes their sum before the noise."""
    is_one_step = (options.round_examples, options.epochs, options.optimizer) == ("all", 1, "sgd")
    is_altered = options.client or options.steps or options.attackers or options.compressed
    return is_one_step and not is_altered and family_of(options, kind).ghost_clipping


def check_federated(options: FedAvgOptions, kind: Kind) -> None:
    """Refuse what `check_training` does, and federated options that do not go together."""
    check_training(options, kind)
    options.check_combination()
    if options.attack == "label-flip" and kind.target == "multi-label":
        raise InputError("attack=label-flip needs one class for each example. Choose another attack.")
    if options.attack == "model-replacement" and kind.inputs == "table":
        raise InputError("attack=model-replacement has a trigger only for texts and images. Choose another attack.")
    if options.protects_records and not can_protect_records(options, kind):
        raise InputError(
            "unit=record takes one plain gradient step on all of a user's examples in each round, with mlp, lstm or a "
            "head. So it cannot go with round_examples, epochs, optimizer, client, steps, an attack or compression. "
            "Leave those out, or set unit=user."
        )
    if options.tune and options.private:
        raise InputError("tune cannot go with epsilon: the search would spend privacy that nothing accounts for.")


def check_ridge(options: RidgeOptions, kind: Kind) -> None:
    """Refuse options of federated ridge regression that do not go together."""
    check_prefix(options.prefix, embeds_texts=kind.inputs == "text")
    check_class_weights(options.class_weights, kind)
    if options.statistic == "class-sums" and options.epsilon is None:
        raise InputError("statistic=class-sums needs epsilon.")
    if options.statistic == "class-sums" and options.unit == "record":
        raise InputError("statistic=class-sums scales each user's sums, so it needs unit=user.")
    if options.simulated_users and options.secret_seed:
        raise InputError("simulated_users only simulates DP, so it cannot go with secret_seed. Leave one out.")
    options.of_the_sum().check_combination()


def check_linear(options: FedLinearOptions, kind: Kind) -> None:
    """Refuse options of a federated model of a table that do not go together."""
    check_class_weights(options.class_weights, kind)
    if options.trees and (options.epsilon or options.secure):
        raise InputError("Trees have neither epsilon nor secure aggregation. Use fed-linear.")
    if options.secure and options.epsilon is None:
        raise InputError("secure needs epsilon here, since only then are the sums bounded.")
    options.of_the_sum().check_combination()


def check_sums_data(options: RidgeOptions | FedLinearOptions, data: Federation, scored: Indices, seed: int) -> None:
    """Refuse federated sums that do not suit these users."""
    _checked_cohorts(options.of_the_sum(), data, data, seed)


def _checked_cohorts(options: FedAvgOptions, federation: Federation, view: Federation, seed: int) -> Cohorts:
    """Return the cohorts. Refuse them if nobody can train, delta is too large, or a secure sum would hide nothing."""
    from baselines_fl.config.job import Cohorts
    from baselines_fl.steps.accounting import count_units

    cohorts = Cohorts(view, options, seed)
    count_units(options, federation, cohorts.population)
    if options.secure and cohorts.size < 2:
        raise InputError("secure needs at least 2 users in a round, since the sum of one update is that update.")
    return cohorts


def check_own_model(options: TrainingOptions, federation: Federation, scored: Indices, seed: int) -> None:
    """Refuse a model of the user's own that cannot be built."""
    if is_import_path(options.model):
        from baselines_fl.models.networks.own import own_learner

        own_learner(options.model, federation.kind, federation.classes)


def check_federated_data(options: FedAvgOptions, federation: Federation, scored: Indices, seed: int) -> None:
    """Refuse federated options that do not suit these users, and code of the user's own that cannot be used."""
    from baselines_fl.config.job import training_view
    from baselines_fl.steps import attacks
    from baselines_fl.steps.pipeline import Pipeline
    from leaf_data.federation.user_lists import read_users

    check_own_model(options, federation, scored, seed)
    federated_options.client(options)
    Pipeline(options)
    if is_import_path(options.strategy):
        federated_options.strategy(options)
    if options.without is not None:
        known = set(federation.names(range(len(federation))))
        if unknown := [name for name in read_users(Path(options.without)) if name not in known]:
            raise InputError(f"{options.without} names {quoted(unknown[0])}, who is not a user of this data.")
    cohorts = _checked_cohorts(options, federation, training_view(federation, options), seed)
    attacks.choose(federation, cohorts.population, scored, options.attackers, seed)
    tolerated = int((options.tolerance or 0) * cohorts.size)
    if options.strategy == "krum" and cohorts.size < 2 * tolerated + 3:
        needs = f"krum needs {2 * tolerated + 3} users in a round to withstand {tolerated}"
        raise InputError(f"{needs}, and there are {cohorts.size}. Raise cohort or lower tolerance.")
