"""The defaults of the methods that train. All take the model of `fedavg` or `fedavg-frozen`, so that they compare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from baselines_fl.config.federated_options import means_off
from baselines_fl.config.options import (
    FedAvgOptions,
    FrozenOptions,
    ModelOptions,
    TrainingOptions,
)
from baselines_fl.model_families import PROMPTED_KINDS, is_pretrained
from benchmarks.declarations import DataSummary, Listed
from benchmarks.kind_defaults import SMOL_LM
from silo_core.errors import MethodError
from silo_core.options import is_on

MODEL_OPTIONS = {*ModelOptions.model_fields, "max_examples", "class_weights"}
"""What training in one place takes over. It has an optimiser and a length of its own."""


def as_listed(frozen: bool, listed: Listed, given: Mapping[str, Any], usual: Sequence[str]) -> dict[str, Any]:
    """Return the task's defaults for `fedavg-frozen` or `fedavg`. The user's `frozen` overrides the method's own."""
    if is_on(given.get("frozen", frozen)):
        name, options = "fedavg-frozen", FrozenOptions.model_fields
    else:
        name, options = "fedavg", FedAvgOptions.model_fields
    defaults = {option: field.default for option, field in options.items() if field.default is not None}
    del defaults["lora_freeze_a"]  # it follows from epsilon
    if given.get("lora_rank"):  # it reads the prompt of `zero-shot`, on the same model
        zero_shot = {option: value for option, value in listed("zero-shot").items() if option in options}
        zero_shot.pop("precision", None)  # adapters train in float32
        return defaults | _lora(given) | zero_shot
    return defaults | listed(name)


def _lora(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults of federated LoRA. They replace the task's, which are for another model."""
    defaults = {"model": SMOL_LM, "max_tokens": 128, "rounds": 60, "cohort": 20, "round_examples": 8, "curve_points": 1}
    if not means_off("epsilon", given.get("epsilon", "inf")):
        # Training only B is stable at a high rate. Adam on the server would scale its steps by the noise.
        return defaults | {"rounds": 30, "cohort": 50, "learning_rate": 15.0}
    # With both matrices, plain SGD either diverges or hardly moves.
    return defaults | {"strategy": "fedadam", "learning_rate": 2.0}


def inherited(kept: set[str], listed: Listed, given: Mapping[str, Any], usual: Sequence[str]) -> dict[str, Any]:
    """Return the `kept` defaults of the federated method that the preset runs."""
    trains_only_heads = "fedavg-frozen" in usual and "fedavg" not in usual and not given.get("lora_rank")
    defaults = as_listed(trains_only_heads and is_pretrained(str(given.get("model", ""))), listed, given, usual)
    return {option: value for option, value in defaults.items() if option in kept}


def for_training(options: TrainingOptions, data: DataSummary) -> dict[str, Any]:
    """Return the defaults of gradient descent that depend on the data."""
    defaults = class_weights(data) | _prompted(options, data)
    can_tune = hasattr(options, "tune") and getattr(options, "epsilon", None) is None and not options.lora_rank
    if can_tune and data.is_quick_on_own_data and "learning_rate" not in data.given:
        defaults["tune"] = True
    return defaults


def class_weights(data: DataSummary) -> dict[str, Any]:
    """Return balanced class weights as a default, if the metric counts every class the same."""
    from silo_core.metrics.metrics import METRICS

    kind = data.federation.kind
    if kind.target != "class":
        return {}
    return {"class_weights": "balanced"} if METRICS[data.metric].by_class else {}


def _prompted(options: TrainingOptions, data: DataSummary) -> dict[str, Any]:
    """Return `prompted` as a default for a head on a causal language model, unless that was made to embed texts."""
    from foundation_models.architectures import is_causal_language_model
    from foundation_models.hub import obtain, obtain_config

    if not options.frozen or options.prefix or data.federation.kind not in PROMPTED_KINDS:
        return {}
    try:
        if not is_causal_language_model(obtain_config(options.model, offline=data.offline)):
            return {}
        is_for_embeddings = (obtain(options.model, offline=data.offline) / "modules.json").exists()
    except MethodError:  # it is reported when the run fetches its models
        return {}
    return {} if is_for_embeddings else {"prompted": True}
