"""The method `adapted`: another method's label scores, adjusted on the device with the user's own examples.

The user's label prior is added first. Then, if asked, the user's nearest examples vote (kNN-Per; Marfoq et al. 2022).
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit, softmax

from baselines_icl.costs import of_encoder
from baselines_icl.options import AdaptedOptions
from baselines_icl.own_examples import Embedded, embedded_users
from foundation_models.encoders.encoder import Encoder
from foundation_models.hub import full_name
from leaf_data.access import Access
from silo_core.costs import added, larger
from silo_core.errors import MethodError
from silo_core.metrics.metrics import Floats
from silo_core.outcome import Outcome

_KERNEL_SCALE = 10.0
"""A neighbour's vote grows with the exponential of this times its cosine similarity."""
_HALF_WEIGHT_EXAMPLES = 10
"""A user with this many examples gives the vote half of `neighbour_weight`."""


def adapt(access: Access, inner: Outcome, options: AdaptedOptions, encoder: Encoder | None) -> Outcome:
    """Return the inner method's outcome, adapted to each user. `encoder` is needed only for neighbours."""
    if inner.label_scores is None:
        raise MethodError(
            f"{options.wraps} gives no label scores to adapt. Set wraps to one that does, such as zero-shot"
        )
    # An input that got no answer, such as one that the guard blocked, gets none here either.
    answered = np.isfinite(inner.label_scores).any(axis=1)
    scores = _with_own_prior(np.where(answered[:, None], inner.label_scores, 0), access, inner, options)
    costs, remarks = inner.user_costs, [f"{options.wraps} with each user's label prior"]
    if encoder:
        by_user = np.split(scores, np.cumsum(access.test_sizes)[:-1])
        users = embedded_users(access, encoder, options.max_examples)
        scores = np.concatenate([_with_votes(*pair, options) for pair in zip(by_user, users, strict=True)])
        combined = larger if full_name(inner.details.get("encoder", "")) == full_name(options.encoder) else added
        costs = costs | combined(costs, of_encoder(access, encoder, options.max_examples))
        remarks[0] += f" and {options.neighbours} nearest examples"
    best = zip(access.targets.choose(scores), answered, strict=True)
    return replace(
        inner,
        predictions=[label if has_answer else "" for label, has_answer in best],
        label_scores=np.where(answered[:, None], scores, -np.inf),
        before=inner.predictions,
        curve={},
        triggered=None,
        save_model=None,
        user_costs=costs,
        remarks=remarks + inner.remarks,
    )


def _with_own_prior(scores: Floats, access: Access, inner: Outcome, options: AdaptedOptions) -> Floats:
    """Return the log-probabilities with each user's label prior in place of the one that the inner method assumes."""
    targets, has_several = access.targets, access.kind.labels == "several"
    uniform = np.full(len(access.classes), 1 / (len(access.classes) + has_several))  # having no label is a choice too
    assumed = np.array(inner.details.get("label_prior") or uniform)
    corrections = []
    for silo in access.silos(options.max_examples):
        counts = targets.counts(silo.train.labels) + options.prior_weight * assumed
        own = counts / (len(silo.train) + options.prior_weight)
        corrections += [logit(own) - logit(assumed) if has_several else np.log(own / assumed)] * len(silo.test)
    logits = logit(np.exp(scores).clip(max=1 - 1e-9)) if has_several else scores
    return targets.log_probabilities(logits + corrections)


def _with_votes(scores: Floats, user: Embedded, options: AdaptedOptions) -> Floats:
    """Return one user's log-probabilities, mixed with the vote of each test input's nearest training examples."""
    count = len(user.examples)
    if not count:
        return scores
    cosines = user.tests @ user.examples.T
    nearest = np.argsort(-cosines, axis=1, kind="stable")[:, : options.neighbours]
    weights = softmax(_KERNEL_SCALE * np.take_along_axis(cosines, nearest, axis=1), axis=1)
    votes = np.einsum("tn,tnc->tc", weights, user.classes[nearest])
    share = options.neighbour_weight * count / (count + _HALF_WEIGHT_EXAMPLES)
    with np.errstate(divide="ignore"):
        return np.asarray(np.logaddexp(scores + np.log(1 - share), np.log(share * votes)))
