"""The method `adapted`, which wraps any method that gives label scores."""

from typing import TYPE_CHECKING

from baselines_icl.options import AdaptedOptions
from benchmarks.declarations import Assignment, Method, Needs, Part
from leaf_data.kinds import CLASSIFICATION, Kind
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy
from silo_core.workload import Workload

if TYPE_CHECKING:
    from leaf_data.federation.federation import Federation
    from leaf_data.grouping import Indices

_IMAGE_SIZE = 128
"""The side of an image for the encoder, as in the other methods by default."""


def _adapt(given: Assignment) -> Outcome:
    from baselines_icl.adaptation import adapt
    from foundation_models.encoders.encoder import Encoder

    options, encoder = given.options, None
    inner = given.run_part("inner")
    if options.neighbours:
        images = given.access.kind.inputs == "image"
        size = _IMAGE_SIZE if images else options.max_tokens
        encoder = Encoder(options.encoder, given.folders[options.encoder], images, size, given.context)
    return adapt(given.access, inner, options, encoder)


def _needs(options: AdaptedOptions, kind: Kind) -> Needs:
    inner = Part(options.wraps, options.method_options, stored_as="method_options")
    models = [options.encoder] if options.neighbours else []
    return Needs(models=models, paths=["encoder"], parts={"inner": inner}, privacy=Privacy.LOCAL)


def _describe(options: AdaptedOptions) -> str:
    inner = "prompting a language model" if "shots" in options.method_options else options.wraps
    return f"{inner}, adjusted to the user's own labels"


def _workload(options: AdaptedOptions, federation: "Federation", scored: "Indices") -> Workload:
    own = federation.capped(train=options.max_examples).train_sizes[scored].sum()
    return Workload(embedded_examples=int(own) if options.neighbours else 0)


ADAPTED = Method(
    "adapted",
    "Another method's label scores, adjusted with the user's own labels",
    CLASSIFICATION,
    _adapt,
    AdaptedOptions,
    needs=_needs,
    describe=_describe,
    workload=_workload,
)
