"""The methods for tables and for numbers: a linear model and boosted trees on each side, or any estimator."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from baselines_fl.config.options import FedLinearOptions, FedTreesOptions, ModelOptions
from baselines_fl.methods import checks
from baselines_icl.options import EstimatorOptions, LocalTreesOptions
from benchmarks.declarations import Assignment, DataSummary, Method, Needs
from benchmarks.methods.trained import class_weights, predict_by_model, public_model_of, summing_defaults
from foundation_models.encoders.options import EncoderOptions
from leaf_data.kinds import TABLES_AND_NUMBERS, Kind
from silo_core.errors import InputError
from silo_core.outcome import Outcome
from silo_core.plugins import is_import_path
from silo_core.privacy import Privacy
from silo_core.runtime.progress import untimed
from table_models.options import LinearOptions, TableOptions

if TYPE_CHECKING:
    from baselines_fl.trained_model import Watch
    from baselines_fl.trained_table_model import TrainedTableModel


def _alone(given: Assignment) -> Outcome:
    from baselines_icl import estimators
    from table_models import predicting

    options = given.options
    predict: Any = estimators.predict if isinstance(options, EstimatorOptions) else predicting.predict
    return predict(given.access, given.context, given.encoder(options.encoder) if options.encoder else None, options)


def _fit_together(given: Assignment, watch: Watch) -> TrainedTableModel:
    with untimed():
        from baselines_fl.methods import tables
        from baselines_fl.sites import Sites
        from baselines_fl.trained_table_model import Shared, TrainedTableModel
        from foundation_models.hub import weights_checksum

    options, public = given.options, None
    if options.encoder:
        reading = options.model_dump(include={"max_tokens", "precision"})
        public = public_model_of(given, ModelOptions(frozen=True, model=options.encoder, **reading))
    with Sites(given.access, options.of_the_sum(), given.context, public) as sites:
        model, record = tables.fit(sites, options)
    shared = Shared(
        options=LinearOptions(**options.model_dump(include=set(LinearOptions.model_fields))),
        personalise=options.personalise,
        encoder_checksum=weights_checksum(public.folder) if public and public.folder else None,
        model=model,
    )
    return TrainedTableModel(shared, public.encoder if public else None, record)


def _needs(options: TableOptions, kind: Kind) -> Needs:
    is_federated = isinstance(options, FedLinearOptions)
    return Needs(
        models=[options.encoder] if options.encoder else [],
        paths=["encoder"],
        code=[options.estimator] if isinstance(options, EstimatorOptions) else [],
        private=getattr(options, "epsilon", None) is not None,
        privacy=Privacy.FEDERATED if is_federated else Privacy.LOCAL,
        shards=not is_federated,
    )


def _defaults(options: TableOptions, data: DataSummary) -> dict[str, Any]:
    defaults = class_weights(options, data)
    if data.federation.has_text:
        defaults["encoder"] = EncoderOptions.model_fields["model"].default
    elif options.encoder:
        raise InputError("The option encoder needs a text column. Name one with --text-column.")
    if data.metric == "mse" and isinstance(options, LinearOptions):
        defaults["loss"] = "squared"
    return defaults | (summing_defaults(data) if isinstance(options, FedLinearOptions) else {})


def _check_estimator(options: EstimatorOptions, kind: Kind) -> None:
    from baselines_icl.estimators import gives_numbers, new_estimator

    checks.check_class_weights(options.class_weights, kind)
    if not is_import_path(options.estimator):
        raise InputError(
            "Name the estimator by its import path, as in estimator=sklearn.ensemble:ExtraTreesClassifier."
        )
    estimator = new_estimator(options)
    is_tagged = hasattr(estimator, "__sklearn_tags__")
    if is_tagged and kind.target != "ordinal" and gives_numbers(estimator) != (kind.target == "number"):
        raise InputError(f"A {kind} task needs a {'regressor' if kind.target == 'number' else 'classifier'}.")


def _describe(options: LinearOptions) -> str:
    model = "boosted trees" if options.trees else "a linear model"
    if isinstance(options, FedLinearOptions):
        return f"{model} that users fit together" + ", then each alone" * options.personalise
    return f"{model} that each user fits alone"


LOCAL_LINEAR = Method(
    "local-linear",
    "Each user's own linear or logistic regression",
    TABLES_AND_NUMBERS,
    _alone,
    LinearOptions,
    needs=_needs,
    check=lambda options, kind: checks.check_class_weights(options.class_weights, kind),
    describe=_describe,
    data_defaults=_defaults,
)
LOCAL_TREES = replace(
    LOCAL_LINEAR, name="local-trees", summary="Like local-linear, with boosted trees", options=LocalTreesOptions
)
LOCAL_ESTIMATOR = replace(
    LOCAL_LINEAR,
    name="local-estimator",
    summary="Any estimator with scikit-learn's interface, which each user fits alone",
    options=EstimatorOptions,
    check=_check_estimator,
    describe=lambda options: f"each user's own {options.estimator.rpartition(':')[2]}",
)
FED_LINEAR = replace(
    LOCAL_LINEAR,
    name="fed-linear",
    summary="Linear or logistic regression, from a few federated sums",
    run=predict_by_model,
    options=FedLinearOptions,
    fit=_fit_together,
    check=checks.check_linear,
    check_data=checks.check_sums_data,
)
FED_TREES = replace(
    FED_LINEAR,
    name="fed-trees",
    summary="Like fed-linear, with boosted trees from federated sums of histograms",
    options=FedTreesOptions,
)
