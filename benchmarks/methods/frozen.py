"""The methods that need no training and no language model: constant answers, patterns, and a frozen encoder."""

from baselines_fl.methods.checks import check_class_weights
from baselines_icl.options import (
    LocalRidgeOptions,
    PrototypeOptions,
    RegexOptions,
    SimilarityOptions,
)
from benchmarks.declarations import Assignment, DataSummary, Method, Needs
from benchmarks.methods.trained import class_weights
from foundation_models.encoders.options import EncoderOptions, check_prefix
from leaf_data.kinds import CLASSIFICATION, ONE_CLASS, VALUE_METRICS, Kind
from silo_core.costs import user_costs
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy


def _majority(given: Assignment) -> Outcome:
    access = given.access
    pooled = access.pooled_federation()
    label, sent = access.targets.usual(pooled.train_labels(pooled.population)), access.pooled_bytes(labels_only=True)
    costs = user_costs(len(sent), upload_bytes=sent, download_bytes=len(label.encode()))
    return Outcome([label] * len(access.test_inputs()), user_costs=costs)


def _user_majority(given: Assignment) -> Outcome:
    predictions = []
    for silo in given.access.silos():
        predictions += [given.access.targets.usual(silo.train.labels)] * len(silo.test)
    return Outcome(predictions, user_costs=user_costs(len(given.access.scored)))


def _regex(given: Assignment) -> Outcome:
    from baselines_icl.patterns import predict

    return predict(given.access, given.options)


def _regex_defaults(options: RegexOptions, data: DataSummary) -> dict[str, str]:
    """Look for what the run's metric compares."""
    return {"value": data.metric.removesuffix("-match")} if data.metric in VALUE_METRICS else {}


def _similarity(given: Assignment) -> Outcome:
    from baselines_icl.similarity import predict

    return predict(given.access, given.template, given.encoder(), given.options.ensemble)


def _prototypes(given: Assignment) -> Outcome:
    from baselines_icl import personal, similarity

    return similarity.predict_personally(
        given.access, given.template, given.encoder(), personal.with_prototypes, given.options, given.context
    )


def _local_ridge(given: Assignment) -> Outcome:
    from baselines_icl import residual, similarity

    return similarity.predict_personally(
        given.access, given.template, given.encoder(), residual.with_ridge, given.options, given.context
    )


def _check(options: EncoderOptions, kind: Kind) -> None:
    check_prefix(options.prefix, embeds_texts=kind.inputs == "text")
    check_class_weights(getattr(options, "class_weights", "none"), kind)


def _needs(options: EncoderOptions, kind: Kind) -> Needs:
    has_history = not isinstance(options, SimilarityOptions)
    return Needs(models=[options.model], paths=["model"], privacy=Privacy.LOCAL, history=has_history, shards=True)


MAJORITY = Method(
    "majority",
    "The commonest label in everyone's training data, or the median rating",
    set(Kind),
    _majority,
    constant_answer="everyone's commonest label",
)
USER_MAJORITY = Method(
    "user-majority",
    "The user's own commonest training label, or their median rating",
    set(Kind),
    _user_majority,
    constant_answer="the user's own commonest label",
)
REGEX = Method(
    "regex",
    "Regular expressions for a phone number or a price",
    {Kind.TEXT_ANSWER},
    _regex,
    RegexOptions,
    needs=lambda options, kind: Needs(history=False),
    data_defaults=_regex_defaults,
)
SIMILARITY = Method(
    "similarity",
    "The class whose description a frozen encoder puts nearest to the input",
    CLASSIFICATION,
    _similarity,
    SimilarityOptions,
    needs=_needs,
    check=_check,
    describe=lambda options: "matching inputs to class names",
)
PROTOTYPES = Method(
    "prototypes",
    "Like similarity, with each class description blended with the user's own examples",
    ONE_CLASS,
    _prototypes,
    PrototypeOptions,
    needs=_needs,
    check=_check,
    describe=lambda options: "matching inputs to the user's own examples",
)
LOCAL_RIDGE = Method(
    "local-ridge",
    "Each user's own ridge regression on a frozen encoder, pulled towards the class descriptions",
    CLASSIFICATION,
    _local_ridge,
    LocalRidgeOptions,
    needs=_needs,
    check=_check,
    describe=lambda options: "a small model that each user fits alone",
    data_defaults=class_weights,
)
