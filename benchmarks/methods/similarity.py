"""Classification by a frozen encoder, on the user's device."""

from dataclasses import replace

from baselines_icl.options import LocalRidgeOptions, PrototypeOptions, SimilarityOptions
from benchmarks.declarations import Assignment, Method, Needs
from benchmarks.methods.training_defaults import class_weights
from foundation_models.encoders.options import EncoderOptions, check_prefix
from leaf_data.kinds import CLASSIFICATION, ONE_CLASS, Kind
from silo_core.errors import InputError
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy
from silo_core.workload import Workload


def _similarity(given: Assignment) -> Outcome:
    from baselines_icl.similarity import predict

    return predict(given.access, given.template, given.encoder(), given.options.ensemble)


def _prototypes(given: Assignment) -> Outcome:
    from baselines_icl.prototypes import predict

    return predict(given.access, given.template, given.encoder(), given.options)


def _local_ridge(given: Assignment) -> Outcome:
    from baselines_icl.local_ridge import predict

    return predict(given.access, given.template, given.encoder(), given.options)


def _check(options: EncoderOptions, kind: Kind) -> None:
    check_prefix(options.prefix, embeds_texts=kind.inputs != "image")


def _check_ridge(options: LocalRidgeOptions, kind: Kind) -> None:
    _check(options, kind)
    if options.class_weights != "none" and kind.labels != "one":
        raise InputError(f"class_weights does not suit a {kind} task. Leave it out.")


def _needs(options: EncoderOptions, kind: Kind) -> Needs:
    return Needs(models=[options.model], paths=["model"], privacy=Privacy.LOCAL)


SIMILARITY = Method(
    "similarity",
    "The class whose description a frozen encoder puts nearest to the input",
    CLASSIFICATION,
    _similarity,
    SimilarityOptions,
    needs=_needs,
    check=_check,
    describe=lambda options: "matching inputs to class names",
    shards=lambda options: True,
    workload=lambda options, federation, scored: Workload(repeats_embeddings=True),
)
PROTOTYPES = Method(
    "prototypes",
    "Like similarity, with each class description blended with the user's own examples",
    ONE_CLASS,
    _prototypes,
    PrototypeOptions,
    needs=_needs,
    check=_check,
    shards=lambda options: True,
    describe=lambda options: "matching inputs to the user's own examples",
    embeds_training=lambda options: True,
)
LOCAL_RIDGE = replace(
    PROTOTYPES,
    name="local-ridge",
    summary="Each user's own ridge regression on a frozen encoder, pulled towards the class descriptions",
    kinds=CLASSIFICATION,
    run=_local_ridge,
    check=_check_ridge,
    options=LocalRidgeOptions,
    describe=lambda options: "a small model that each user fits alone",
    data_defaults=lambda options, data: class_weights(data),
)
