"""In-context learning with a frozen language model. The four methods are one, under different defaults."""

from collections.abc import Collection
from dataclasses import replace

from baselines_icl.options import CalibratedOptions, DecomposedOptions, FewShotOptions, PromptOptions
from benchmarks.declarations import Assignment, Method
from leaf_data.kinds import CLASSIFICATION, Kind
from silo_core.clock import untimed
from silo_core.costs import added
from silo_core.outcome import Outcome

_TEXT = set(Kind) - {Kind.IMAGE_CLASS}


def _prompt(given: Assignment) -> Outcome:
    with untimed():
        from baselines_icl import costs, demonstrations, prompting
        from foundation_models.encoders import Encoder
        from foundation_models.language.opening import open_model

    options, context, encoder = given.options, given.context, None
    if options.uses_encoder:
        encoder = Encoder(options.encoder, given.folders[options.encoder], False, options.max_tokens, context)
    questions = list(demonstrations.questions(given.access, encoder))
    if options.remote_host():
        given.access.send_away()
    with open_model(options, None if options.base_url else given.folders[options.model], context.device) as model:
        outcome = prompting.predict(given.access, questions, given.template, model, options, context)
    if encoder is None:
        return outcome
    return replace(outcome, user_costs=added(outcome.user_costs, costs.of_encoder(given.access, encoder, "all")))


def _method(name: str, summary: str, kinds: Collection[Kind], options: type[PromptOptions]) -> Method:
    return Method(
        name,
        summary,
        kinds,
        _prompt,
        options,
        pretrained=lambda options, kind: (
            [options.model] * (not options.base_url) + [options.encoder] * options.uses_encoder
        ),
        check=lambda options, kind: options.check(kind in CLASSIFICATION),
        shards=lambda options: not options.base_url,
    )


ZERO_SHOT = _method("zero-shot", "A language model, given the instruction and the input", _TEXT, PromptOptions)
FEW_SHOT = _method("few-shot", "The same, also shown some labelled examples", _TEXT, FewShotOptions)
CALIBRATED = _method(
    "calibrated", "The same, without its bias towards some labels", {Kind.TEXT_CLASS}, CalibratedOptions
)
DECOMPOSED = _method(
    "decomposed", "The same, choosing among a few classes at a time", {Kind.TEXT_CLASS}, DecomposedOptions
)
