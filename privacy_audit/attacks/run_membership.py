"""Run the membership attacks on a run's models. They need only a loss, so they suit every kind of task."""

import numpy as np

from baselines_fl.models.inference import predict
from privacy_audit import measures
from privacy_audit.attacks import membership
from privacy_audit.attacks.candidates import Sampler
from privacy_audit.attacks.membership import MembershipAttack
from privacy_audit.attacks.reference import default_count, reference_losses
from privacy_audit.attacks.run_models import AuditedRun, SavedModel, losses, victim
from privacy_audit.options import AuditOptions
from privacy_audit.results import Audit
from silo_core.errors import InputError
from silo_core.metrics.metrics import METRICS


def add_membership(audit: Audit, run: AuditedRun, options: AuditOptions, device: str) -> None:
    """Attack each of the run's models, and add the results to its entry in `audit.victims`."""
    sampler = Sampler(run.federation, options.seed)
    pairs = [_attacks(model, run, sampler, options, device) for model in run.models]
    all_attacks = [attack for pair in pairs for attack in pair if attack]
    for result, (by_example, by_user) in zip(audit.victims, pairs, strict=True):
        result.membership_by_example = membership.summary(by_example, all_attacks)
        result.membership_by_user = membership.summary(by_user, all_attacks)
    needs = f"needs {membership.MIN_CANDIDATES}"
    if not all(by_example for by_example, _ in pairs):
        audit.notes.append(f"Membership by example {needs} test examples of users who trained.")
    if not all(by_user for _, by_user in pairs):
        audit.notes.append(f"Membership by user {needs} users who never train, as --holdout-users makes them.")


def _attacks(
    model: SavedModel, run: AuditedRun, sampler: Sampler, options: AuditOptions, device: str
) -> list[MembershipAttack | None]:
    """Return the attack by example and the attack by user."""
    examples = sampler.examples(model.trained_on)
    users = sampler.users(model.trained_on, model.view)
    rows = np.union1d(examples.rows, users.rows)
    victim_losses = losses(model.learner, run.federation.examples.take(rows))
    if not np.isfinite(victim_losses).all():
        raise InputError(f"The model of {model.name} has no finite loss. Leave it out with --methods.")
    count = options.references or default_count(model)
    references = reference_losses(model, run.federation, rows, count, options.seed, device)
    first, second = np.searchsorted(rows, examples.rows), np.searchsorted(rows, users.rows)
    return [
        membership.by_example(victim_losses[first], references[first], examples.is_member, examples.users),
        membership.by_user(victim_losses[second], references[second], users.is_member, users.users),
    ]


def without_copies(run: AuditedRun, options: AuditOptions, device: str) -> Audit:
    """Start the audit of a run that is not text classification. It has only accuracies until `add_membership`."""
    authors = np.unique(run.tests.users, return_inverse=True)[1]
    victims = []
    for model in run.models:
        metric = METRICS["exact-match" if model.spec.kind.target == "answer" else "accuracy"]
        # A rating counts as right if it has the right level, although the exact one may lie between two levels.
        right = [[label] for label in run.tests.labels] if model.spec.kind.target == "ordinal" else run.tests.answers
        hits = metric.marks(predict(model.learner, run.tests.inputs())[0], right)
        victims.append(victim(model).result(measures.share(hits, authors)))
    first = run.models[0].trained_on
    sizes = {"victim": len(first.rows), "auxiliary": 0, "test": len(run.tests), "victim_authors": len(first.members)}
    return Audit(
        dataset=run.name,
        demo=run.demo,
        examples=sizes,
        victim_accuracy=victims[0].accuracy,
        victims=victims,
        settings=options.model_dump(mode="json") | {"device": device},
        notes=["Extraction and attribute inference need texts with classes, so only membership is audited."],
    )
