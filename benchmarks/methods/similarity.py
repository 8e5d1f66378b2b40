"""Classification by a frozen encoder."""

from baselines_icl.options import SimilarityOptions
from benchmarks.declarations import Assignment, Method
from leaf_data.kinds import Kind
from silo_core.outcome import Outcome


def _similarity(given: Assignment) -> Outcome:
    from baselines_icl.similarity import predict

    return predict(given.access, given.template, given.model_folder, given.options, given.context)


SIMILARITY = Method(
    "similarity",
    "The class whose description a frozen encoder puts nearest to the input",
    {Kind.TEXT_CLASS},
    _similarity,
    SimilarityOptions,
    pretrained=lambda options: options.model,
)
