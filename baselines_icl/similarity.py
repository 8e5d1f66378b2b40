"""Predict the class whose description is nearest to the input in an encoder's space (Arora and Ré 2022, section 3)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baselines_icl import caveats
from foundation_models.encoders.encoder import Encoder, Vectors, unit
from leaf_data.access import Access
from leaf_data.federation.federation import Cap
from leaf_data.personalising import OwnData, Predict, each_user, encoder_costs
from prompts.template import Template
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.outcome import Outcome

COSINE_SCALE = 20.0
"""The factor that makes logits of cosine similarities. sentence-transformers trains its models with it."""


def predict(access: Access, template: Template, encoder: Encoder, ensemble: bool) -> Outcome:
    """Predict for each test input the class whose description has the highest cosine similarity to it."""
    if not encoder.reads_descriptions:
        raise MethodError("its model cannot read class descriptions. Name a CLIP model, or use prototypes")
    classes = embed_classes(access.classes, template, encoder, ensemble)
    inputs = encoder.embed(access.test_inputs(), "test inputs")
    cosines = (inputs @ classes.T).astype(float)
    logits = (
        access.targets.regression_logits(cosines) if access.kind.target == "multi-label" else COSINE_SCALE * cosines
    )
    return _outcome(logits, access, template, encoder)


def predict_personally(
    access: Access,
    template: Template,
    encoder: Encoder,
    for_user: Callable[[OwnData, Vectors, Any], Predict],
    options: Any,
    context: Context,
) -> Outcome:
    """Let each user combine the class descriptions with their own examples, in the way of `for_user`, and predict.

    An encoder that cannot read descriptions gives zeros for them.
    """
    reads = encoder.reads_descriptions and getattr(options, "description_weight", 1) > 0
    descriptions = embed_classes(access.classes, template, encoder, options.ensemble) if reads else None

    def own_model(history: OwnData) -> Predict:
        zeros = np.zeros((len(access.classes), history.vectors.shape[1]), np.float32)
        return for_user(history, zeros if descriptions is None else descriptions, options)

    logits = each_user(access, own_model, options.max_examples, context, embed=encoder.embed)
    return _outcome(np.concatenate(logits), access, template if reads else None, encoder, options.max_examples)


def embed_classes(classes: Sequence[str], template: Template, encoder: Encoder, ensemble: bool) -> Vectors:
    """Return a unit vector for each class: of its description, or with `ensemble` the mean of several sentences."""
    if ensemble and not template.ensemble:
        raise MethodError("this task has no sentences for an ensemble. Give some in the file of --classes")
    texts = [text for name in classes for text in (template.sentences(name) if ensemble else [template.describe(name)])]
    vectors = encoder.describe(texts)
    return unit(vectors.reshape(len(classes), -1, vectors.shape[1]).mean(axis=1))


def _outcome(
    logits: np.ndarray, access: Access, template: Template | None, encoder: Encoder, own: Cap | None = None
) -> Outcome:
    """Return the outcome for these logits of the test inputs, with the encoder's warnings, costs and details.

    `template` is None if no class descriptions were used. `own` caps the training examples that each user embedded,
    and is None if they embedded none.
    """
    tests = access.test_inputs()
    counts = {"truncated_inputs": encoder.count_truncated(tests), "unreadable_inputs": encoder.count_unreadable(tests)}
    details = counts | encoder.facts()
    warnings = caveats.from_counts(details, len(logits))
    if template is not None:
        warnings = encoder.description_warnings({name: template.describe(name) for name in access.classes}) + warnings
    scores = access.targets.log_probabilities(logits)
    return Outcome(
        access.targets.choose(scores),
        scores,
        warnings=warnings,
        user_costs=encoder_costs(access, encoder, own),
        details=details,
        cached=encoder.result_cache.served,
    )
