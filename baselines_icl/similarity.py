"""The class whose description lies nearest to the input (Arora and Ré 2022, section 3)."""

from pathlib import Path

from baselines_icl.options import SimilarityOptions
from foundation_models.text_encoder import TextEncoder
from leaf_data.access import Access
from prompts.template import Template
from silo_core.context import Context
from silo_core.outcome import Outcome


def predict(access: Access, template: Template, model: Path, options: SimilarityOptions, context: Context) -> Outcome:
    encoder = TextEncoder(model, options.max_tokens, context)
    descriptions = [template.describe(name) for name in access.classes]
    vectors, clipped = encoder.embed(descriptions + access.test_inputs().texts, "inputs")
    classes, inputs = vectors[: len(descriptions)], vectors[len(descriptions) :]
    return Outcome(
        [access.classes[nearest] for nearest in (inputs @ classes.T).argmax(axis=1)],
        details={"truncated_inputs": int(clipped[len(descriptions) :].sum())},
        cached=encoder.memo.served,
    )
