"""In-context learning with a frozen language model."""

from baselines_icl.options import FewShotOptions, PromptOptions
from benchmarks.declarations import Assignment, Method
from leaf_data.kinds import Kind
from silo_core.outcome import Outcome


def _prompt(given: Assignment) -> Outcome:
    from baselines_icl.prompting import predict
    from foundation_models.language.opening import open_model

    model = open_model(given.model_folder, given.context)
    return predict(given.access, given.template, model, given.options, given.context)


def _method(name: str, summary: str, options: type[PromptOptions]) -> Method:
    return Method(
        name, summary, set(Kind) - {Kind.IMAGE_CLASS}, _prompt, options, pretrained=lambda options, kind: options.model
    )


ZERO_SHOT = _method("zero-shot", "A language model, given the instruction and the input", PromptOptions)
FEW_SHOT = _method("few-shot", "A language model, also shown some labelled examples", FewShotOptions)
