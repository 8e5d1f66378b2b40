"""The methods that train: federated averaging of a whole model or of a head, and its upper and lower bounds.

By default all take the model of `fedavg` or `fedavg-frozen`, so that they can be compared.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines_fl.config.federated_options import SECURE_COHORT, means_off
from baselines_fl.config.options import (
    AloneOptions,
    CentralOptions,
    FedAvgOptions,
    FrozenOptions,
    ModelOptions,
    PersonalisedOptions,
    RidgeOptions,
    TrainingOptions,
)
from baselines_fl.methods import checks
from baselines_fl.model_families import PROMPTED_KINDS, family_of, is_pretrained, public_model
from baselines_icl.options import ResidualOptions
from benchmarks.declarations import Assignment, DataSummary, Listed, Method, Needs
from benchmarks.kind_defaults import SMOL_LM
from leaf_data.kinds import CLASSIFICATION, TABLES, TABLES_AND_NUMBERS, Kind
from silo_core.errors import MethodError
from silo_core.metrics import METRICS
from silo_core.options import Options, is_on
from silo_core.outcome import Outcome
from silo_core.plugins import is_import_path
from silo_core.privacy import Privacy
from silo_core.runtime.progress import untimed

if TYPE_CHECKING:
    from baselines_fl.models.public_model import PublicModel
    from baselines_fl.trained_model import TrainedModel, Watch
    from leaf_data.access import Access
    from table_models.encoding import Encoding

MODEL_OPTIONS = {*ModelOptions.model_fields, "max_examples", "class_weights"}
"""What training in one place takes over. It has an optimiser and a length of its own."""
_RATE_FOR_RECORDS = 1.5
"""With unit=record a round is a single step, which can be larger."""
_FOR_THE_RESIDUAL = ("max_examples", "class_weights")


def as_listed(listed: Listed, given: Mapping[str, Any], usual: Sequence[str], *, frozen: bool) -> dict[str, Any]:
    """Return the task's defaults for `fedavg-frozen` or `fedavg`. The user's `frozen` overrides the method's own."""
    name, group = ("fedavg-frozen", FrozenOptions) if is_on(given.get("frozen", frozen)) else ("fedavg", FedAvgOptions)
    options = group.model_fields
    defaults = {option: field.default for option, field in options.items() if field.default is not None}
    del defaults["lora_freeze_a"]  # it follows from epsilon
    if given.get("unit") == "record":
        return defaults | listed(name) | {"round_examples": "all"}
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
    defaults = as_listed(listed, given, usual, frozen=trains_only_heads and is_pretrained(str(given.get("model", ""))))
    return {option: value for option, value in defaults.items() if option in kept}


def for_training(options: TrainingOptions, data: DataSummary) -> dict[str, Any]:
    """Return the defaults of gradient descent that depend on the data."""
    defaults = class_weights(options, data) | _prompted(options, data)
    can_tune = hasattr(options, "tune") and getattr(options, "epsilon", None) is None and not options.lora_rank
    if can_tune and data.is_quick_on_own_data and "learning_rate" not in data.given:
        defaults["tune"] = True
    return defaults


def _federated_defaults(options: FedAvgOptions, data: DataSummary) -> dict[str, Any]:
    """Return the defaults of federated averaging. For sites, DP protects a record if the other options allow that."""
    defaults = for_training(options, data) | _secure_cohort(options)
    if data.has_sites and options.private and "unit" not in data.given:
        whole = options if "round_examples" in data.given else options.model_copy(update={"round_examples": "all"})
        defaults["unit"] = "record" if checks.can_protect_records(whole, data.federation.kind) else "user"
    if options.private and defaults.get("unit", options.unit) == "record":
        defaults |= {"round_examples": "all"} | ({"learning_rate": _RATE_FOR_RECORDS} if options.model == "mlp" else {})
    return defaults


def class_weights(options: Options, data: DataSummary) -> dict[str, Any]:
    """Return balanced class weights as a default, if the metric counts every class the same."""
    is_by_class = data.federation.kind.target == "class" and METRICS[data.metric].by_class
    return {"class_weights": "balanced"} if is_by_class else {}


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


def public_model_of(given: Assignment, options: ModelOptions, encoding: Encoding | None = None) -> PublicModel:
    """Return the model that these options describe, before any training."""
    with untimed():
        from baselines_fl.models.learner import ModelSpec
        from baselines_fl.models.public_model import PublicModel

    access, context = given.access, given.context
    spec = ModelSpec(access.kind, access.classes, options, context.seed, template=given.template, encoding=encoding)
    return PublicModel(spec, next(iter(given.folders.values()), None), context)


def _fit_federated(given: Assignment, watch: Watch) -> TrainedModel:
    with untimed():
        from baselines_fl.methods import federated, tables
        from baselines_fl.sites import Sites

    options, encoding = given.options, None
    if given.access.kind in TABLES:
        options, encoding = tables.for_a_network(given.access, options, given.context)
    with Sites(given.access, options, given.context, public_model_of(given, options, encoding)) as sites:
        return federated.fit(sites, options, given.context.metric, watch)


def _fit_ridge(given: Assignment, watch: Watch) -> TrainedModel:
    with untimed():
        from baselines_fl.methods import ridge
        from baselines_fl.sites import Sites
        from baselines_icl.similarity import embed_classes

    public = public_model_of(given, given.options.of_the_head())
    descriptions = None
    if given.options.epsilon is not None and public.encoder and public.encoder.reads_descriptions:
        descriptions = embed_classes(given.access.classes, given.template, public.encoder, ensemble=False)
    with Sites(given.access, given.options.of_the_sum(), given.context, public) as sites:
        return ridge.fit(sites, given.options, public, descriptions)


def _predict_by_ridge(given: Assignment) -> Outcome:
    """Predict with the shared head, which each user corrects first if the option `personalise` says so."""
    from baselines_icl.personal import adapt, with_residual

    def shared(access: Access | None) -> Outcome:
        return given.model.predict(access or given.access, given.context)

    if not given.options.personalise:
        return shared(None)
    options = ResidualOptions(wraps="the shared head", **given.options.model_dump(include=set(_FOR_THE_RESIDUAL)))
    return adapt(given.access, shared, with_residual, options, given.model.public.encoder, given.context)


def _fit_central(given: Assignment, watch: Watch) -> TrainedModel:
    with untimed():
        from baselines_fl.methods.single_model import fit_central, pooled_encoding

    encoding = pooled_encoding(given.access, given.options) if given.access.kind in TABLES else None
    return fit_central(given.access, given.options, public_model_of(given, given.options, encoding))


def predict_by_model(given: Assignment) -> Outcome:
    """Return the predictions of the model that the method fitted."""
    return given.model.predict(given.access, given.context)


def _train_alone_and_predict(given: Assignment) -> Outcome:
    with untimed():
        from baselines_fl.methods.single_model import for_training_alone

    model = for_training_alone(given.access, given.options, public_model_of(given, given.options))
    return model.predict(given.access, given.context)


def _describe(options: TrainingOptions) -> str:
    if options.lora_rank:
        return "a language model that users fine-tune together"
    if options.prompted:
        return "a layer on a language model, which users train together"
    return "a small model that users train together" if options.frozen else "a model that users train together"


def _needs(privacy: Privacy, options: TrainingOptions, kind: Kind) -> Needs:
    model = public_model(options, kind)
    return Needs(
        models=[model] if model else [],
        paths=["vocabulary", "model"] if is_pretrained(options.model) else ["vocabulary"],
        code=[options.model] if is_import_path(options.model) else [],
        device=True,
        wording=(lambda template: template) if family_of(options, kind).uses_template else None,
        privacy=privacy,
    )


def _federated_needs(options: FedAvgOptions, kind: Kind) -> Needs:
    def versions() -> dict[str, str]:
        from leaf_data.federation.user_lists import users_digest

        return {"without": users_digest(Path(options.without))} if options.without else {}

    needs = _needs(Privacy.FEDERATED, options, kind)
    code = [options.strategy, options.client or "", *options.step_paths]
    own_code = [*needs.code, *filter(is_import_path, code)]
    return replace(
        needs, paths=[*needs.paths, "without"], code=own_code, private=options.private, versions=versions, engine=True
    )


def _ridge_needs(options: RidgeOptions, kind: Kind) -> Needs:
    return Needs(
        models=[options.model],
        paths=["model"],
        private=options.epsilon is not None,
        privacy=Privacy.FEDERATED,
        saved_options=("personalise", *_FOR_THE_RESIDUAL) if options.personalise else (),
    )


def _ridge_defaults(options: RidgeOptions, data: DataSummary) -> dict[str, Any]:
    return class_weights(options, data) | _secure_cohort(options) | summing_defaults(data)


def summing_defaults(data: DataSummary) -> dict[str, Any]:
    """Return the privacy of federated sums that suits the data. One user cannot hide in a sum, nor one of few sites."""
    alone = {"secure": False} if len(data.federation.population) < 2 or data.is_of_one_site else {}
    return alone | ({"unit": "record"} if data.has_sites else {})


def _secure_cohort(options: Any) -> dict[str, Any]:
    """Return, with secure aggregation, a cohort whose sum hides its members."""
    return {"cohort": max(options.cohort, SECURE_COHORT)} if options.secure else {}


FEDAVG = Method(
    "fedavg",
    "A whole model, by default small and from scratch, trained by federated learning",
    set(Kind) - {Kind.TEXT_NUMBER},
    predict_by_model,
    FedAvgOptions,
    fit=_fit_federated,
    needs=_federated_needs,
    describe=_describe,
    check=checks.check_federated,
    check_data=checks.check_federated_data,
    task_defaults=partial(as_listed, frozen=False),
    data_defaults=_federated_defaults,
)
FEDAVG_FROZEN = replace(
    FEDAVG,
    name="fedavg-frozen",
    summary="A linear head on a frozen encoder, trained by federated learning",
    kinds=CLASSIFICATION,
    options=FrozenOptions,
    task_defaults=partial(as_listed, frozen=True),
)
PERSONALISED = replace(
    FEDAVG,
    name="personalised",
    summary="Federated learning, then fine-tuning on each device",
    options=PersonalisedOptions,
    describe=lambda options: f"{_describe(options)}, then each alone",
    task_defaults=partial(inherited, set(FedAvgOptions.model_fields)),
)
FED_RIDGE = Method(
    "fed-ridge",
    "Ridge regression on a frozen encoder, by federated learning in one round",
    CLASSIFICATION,
    _predict_by_ridge,
    RidgeOptions,
    fit=_fit_ridge,
    needs=_ridge_needs,
    describe=lambda options: "a small model that users fit together" + ", then each alone" * options.personalise,
    check=checks.check_ridge,
    check_data=checks.check_sums_data,
    data_defaults=_ridge_defaults,
)
LOCAL_ONLY = Method(
    "local-only",
    "Each user trains alone, from public initial weights",
    set(Kind) - TABLES_AND_NUMBERS,
    _train_alone_and_predict,
    AloneOptions,
    needs=partial(_needs, Privacy.LOCAL),
    check=checks.check_training,
    check_data=checks.check_own_model,
    task_defaults=partial(inherited, MODEL_OPTIONS),
    data_defaults=for_training,
)
CENTRAL = replace(
    LOCAL_ONLY,
    name="central",
    summary="One model trained on everyone's pooled data",
    kinds=FEDAVG.kinds,
    run=predict_by_model,
    fit=_fit_central,
    options=CentralOptions,
    needs=partial(_needs, Privacy.POOLED),
    task_defaults=partial(inherited, MODEL_OPTIONS | {"tune"}),
)
