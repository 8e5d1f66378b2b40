"""Methods that pair any shared model that gives label scores with a way to personalise it: `adapted` and `residual`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from baselines_fl.methods.checks import check_class_weights
from baselines_icl.options import AdaptedOptions, ResidualOptions, WrapperOptions
from benchmarks.declarations import Assignment, Method, Needs, Part
from benchmarks.methods.trained import class_weights
from leaf_data.kinds import CLASSIFICATION, Kind
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy


def personalising(
    name: str,
    summary: str,
    for_user: Callable[[Any, Any], Callable[[Any], Any]],
    options: type[WrapperOptions] = WrapperOptions,
) -> Method:
    """Return a method in which each user personalises the method that its option `wraps` names.

    `for_user(history, options)` returns that user's `predict(inputs)`, which gives log-probabilities: a row for each
    input and a column for each class. `history` and `inputs` are `OwnData`.
    """

    def run(given: Assignment) -> Outcome:
        from baselines_icl.personal import adapt

        encoder = given.encoder(model) if (model := given.options.used_encoder) else None
        return adapt(given.access, partial(given.run_part, "inner"), for_user, given.options, encoder, given.context)

    return Method(name, summary, CLASSIFICATION, run, options, needs=_needs)


def _needs(options: WrapperOptions, kind: Kind) -> Needs:
    inner = Part(options.wraps, options.method_options, stored_as="method_options")
    models = [options.used_encoder] if options.used_encoder else []
    return Needs(models=models, paths=["encoder"], parts={"inner": inner}, privacy=Privacy.LOCAL)


def _built_in(history: Any, options: AdaptedOptions | ResidualOptions) -> Callable[[Any], Any]:
    from baselines_icl.personal import with_prior, with_residual

    return with_prior(history, options) if isinstance(options, AdaptedOptions) else with_residual(history, options)


def _describe(options: WrapperOptions) -> str:
    inner = "prompting a language model" if "shots" in options.method_options else options.wraps
    return f"{inner}, adjusted to the user's own labels"


_PRIOR = "Another method's label scores, adjusted with the user's own labels"
_RESIDUAL = "Another method, corrected by each user's own regression"
ADAPTED = replace(personalising("adapted", _PRIOR, _built_in, AdaptedOptions), describe=_describe)
RESIDUAL = replace(
    personalising("residual", _RESIDUAL, _built_in, ResidualOptions),
    describe=_describe,
    check=lambda options, kind: check_class_weights(options.class_weights, kind),
    data_defaults=class_weights,
)
