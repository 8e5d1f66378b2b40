"""The methods that start from class descriptions in an encoder's space (Arora and Ré 2022, section 3).

`similarity` predicts the nearest one. In `prototypes` and `local-ridge`, each user adds their own examples.
"""

from collections.abc import Sequence

import numpy as np

from baselines_icl import caveats
from baselines_icl.options import DescriptionOptions, LocalRidgeOptions, PrototypeOptions
from baselines_icl.personal import TINY, corrected, regression, root_weights
from foundation_models.encoders.encoder import Encoder, Vectors, unit
from leaf_data.access import Access
from leaf_data.personalising import OwnData, Predict, each_user, encoder_costs
from prompts.template import Template
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.outcome import Outcome

COSINE_SCALE = 20.0
"""The factor that makes logits of cosine similarities. sentence-transformers trains its models with it."""
IMPOSSIBLE = -3.0
"""Lower than any similarity, also after centring."""


def predict(
    access: Access, template: Template, encoder: Encoder, options: DescriptionOptions, context: Context
) -> Outcome:
    """Predict by the method that has these options. An encoder that cannot read descriptions gives zeros for them."""
    targets, tests, own_examples = access.targets, access.test_inputs(), None
    reads = encoder.reads_descriptions and getattr(options, "description_weight", 1) > 0
    descriptions = embed_classes(access.classes, template, encoder, options.ensemble) if reads else None
    if isinstance(options, PrototypeOptions | LocalRidgeOptions):

        def own_model(history: OwnData) -> Predict:
            zeros = np.zeros((len(access.classes), history.vectors.shape[1]), np.float32)
            start = zeros if descriptions is None else descriptions
            if isinstance(options, PrototypeOptions):
                return with_prototypes(history, options.description_weight * start)
            return with_ridge(history, start, options)

        own_examples = options.max_examples
        logits = np.concatenate(each_user(access, own_model, own_examples, context, embed=encoder.embed))
    elif descriptions is None:
        raise MethodError("its model cannot read class descriptions. Name a CLIP model, or use prototypes")
    else:
        cosines = (encoder.embed(tests, "test inputs") @ descriptions.T).astype(float)
        logits = targets.regression_logits(cosines) if targets.kind.target == "multi-label" else COSINE_SCALE * cosines

    counts = {"truncated_inputs": encoder.count_truncated(tests), "unreadable_inputs": encoder.count_unreadable(tests)}
    details, scores = counts | encoder.facts(), targets.log_probabilities(logits)
    warnings = encoder.description_warnings({name: template.describe(name) for name in access.classes}) if reads else []
    return Outcome(
        targets.choose(scores),
        scores,
        warnings=warnings + caveats.from_counts(details, len(logits)),
        user_costs=encoder_costs(access, encoder, own_examples),
        details=details,
        cached=encoder.result_cache.served,
    )


def embed_classes(classes: Sequence[str], template: Template, encoder: Encoder, ensemble: bool) -> Vectors:
    """Return a unit vector for each class: of its description, or with `ensemble` the mean of several sentences."""
    if ensemble and not template.ensemble:
        raise MethodError("this task has no sentences for an ensemble. Give some in the file of --classes")
    texts = [text for name in classes for text in (template.sentences(name) if ensemble else [template.describe(name)])]
    vectors = encoder.describe(texts)
    return unit(vectors.reshape(len(classes), -1, vectors.shape[1]).mean(axis=1))


def with_prototypes(history: OwnData, weighted: Vectors) -> Predict:
    """Score each class by its prototype: the sum of its `weighted` description and examples (Snell et al. 2017)."""
    labels, centre = history.classes.argmax(axis=1).tolist(), history.targets.kind.inputs == "image"
    return lambda new: COSINE_SCALE * similarities(new.vectors, history.vectors, labels, weighted, centre).astype(float)


def similarities(tests: Vectors, examples: Vectors, labels: list[int], descriptions: Vectors, centre: bool) -> Vectors:
    """Return the similarity of each of one user's `tests` to each class's prototype.

    A class with neither a description nor an example cannot win. With `centre`, the examples' mean is subtracted from
    the examples and tests, and the descriptions' mean from the descriptions.
    """
    possible = descriptions.any(axis=1) | np.isin(np.arange(len(descriptions)), labels)
    # CLIP embeds images and texts in separate regions, so without centring any image is nearer than any description.
    if centre and len(labels) > 1:
        middle = examples.mean(axis=0)
        tests, examples, descriptions = tests - middle, examples - middle, descriptions - descriptions.mean(axis=0)
    sums = descriptions.copy()
    np.add.at(sums, np.array(labels, np.intp), examples)
    return np.where(possible, tests @ unit(sums).T, IMPOSSIBLE)


def with_ridge(history: OwnData, descriptions: Vectors, options: LocalRidgeOptions) -> Predict:
    """Return the logits of `local-ridge`: the residual, with the class descriptions in place of a shared model."""
    targets = history.targets
    if options.penalty is not None:  # one plain ridge regression, pulled towards the descriptions as they are
        residuals = history.classes - history.vectors @ descriptions.T
        roots = root_weights(history, options.class_weights)
        of_intercept = np.inf if targets.kind.has_plain_labels else TINY
        weights, intercept = regression(history.vectors, residuals, roots, [options.penalty], [of_intercept])
        return lambda inputs: targets.regression_logits(intercept + inputs.vectors @ (descriptions.T + weights))

    start = targets.public_weights(descriptions)
    predict = corrected(history, lambda data: targets.public_scores(data.vectors @ start), options.class_weights)
    if targets.kind.target == "multi-label":
        return lambda inputs: targets.regression_logits(np.exp(predict(inputs)))
    return predict
