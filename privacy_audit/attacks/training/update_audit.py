"""Replay a training with an observer on the server, attack what it receives, and score the attacks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from scipy.stats import beta
from torch import Tensor

from baselines_fl.server.observer import Received, ServerObserver
from leaf_data.access import Access
from leaf_data.examples import Examples
from privacy_audit.attacks.run_models import AuditedRun, SavedModel
from privacy_audit.attacks.training import observations, retrieval
from privacy_audit.attacks.training.choice import attacks_on
from privacy_audit.attacks.training.observations import Observation
from privacy_audit.attacks.training.replay import Replay
from privacy_audit.attacks.training.update_attack import UpdateAttack
from reports.store.audit import AuditEstimate, Leak, LeakPoint, Recovered, UpdateLeaks
from silo_core.context import Context

_SHOWN = 12
_SAME_TRAINING = 0.01
_Guesses = dict[int, list[Any]]
"""For each observed user, every attack's guess."""


def audit_updates(
    model: SavedModel, run: AuditedRun, access: Access, context: Context, seed: int, *, offline: bool
) -> UpdateLeaks:
    """Return what a federated model's updates gave away. `context` has the run's seed, and `seed` is the audit's."""
    wrong = retrieval.wrong_candidates(run.federation, run.tests, model.trained_on.rows, seed)
    replay, has_secret_seed = Replay(model, access, context), model.result.has_secret_noise
    leaks = UpdateLeaks(signature=model.result.signature, seed=seed, secure=replay.options.secure, curves={})
    if has_secret_seed:
        leaks.notes.append("Its secret seed is lost, so this is a training with other cohorts and noise.")
    rounds, wanted = observations.choose(replay.senders(), replay.sizes, seed), defaultdict(list)
    for user, number in rounds.items():
        wanted[number].append(user)
    observed = [Observation(user, number, replay.examples(user, number)) for user, number in rounds.items()]
    if len(observed) < 2:
        leaks.notes.append("Fewer than two users sent an update, so there is no control, and nothing was measured.")
        return leaks
    right = replace(wrong, table=pa.concat_tables([one.examples.table.slice(0, 1) for one in observed]))
    attacks = attacks_on(replay, wrong, right, leaks, seed, offline=offline)
    guesses: _Guesses = {}
    controls: _Guesses = {}

    def receive(received: Received) -> None:
        size = int(replay.sizes[received.user])
        guesses[received.user] = [attack.guess(received.start, received.update, size) for attack in attacks]
        if received.without_user is not None:
            controls[received.user] = [attack.guess(received.start, received.without_user, size) for attack in attacks]

    if attacks:
        again = replay.run(ServerObserver(wanted, receive))
        if not (replay.ridge or has_secret_seed or "destroyed_in_round" in model.result.details):
            _compare(replay.start(model).cpu(), again.weights.cpu(), model.model.weights, leaks)
    observed = [one for one in observed if one.user in guesses]  # an attack on the training can end it early
    leaks.curves = _curves(attacks, observed, guesses, controls or _other_users(observed, guesses))
    of_one = {name: points[0].found.value for name, points in leaks.curves.items() if points[0].most_examples == 1}
    leaks.text_retrieved, leaks.words_found = of_one.get("text"), of_one.get("words")
    leaks.word_precision, leaks.label_found = of_one.get("word_precision"), of_one.get("label")
    if model.spec.kind.inputs != "image" and leaks.curves.keys() & {"text", "words"}:
        smallest = sorted(observed, key=lambda one: one.group)[:_SHOWN]
        leaks.examples = [_recovered(attacks, guesses[one.user], one.examples) for one in smallest]
    return leaks


def _compare(start: Tensor, final: Tensor, saved: Tensor, leaks: UpdateLeaks) -> None:
    """Note if the training from `start` ended at other weights than the saved ones."""
    leaks.replay_error = float((final - saved).norm() / (saved - start).norm().clamp(min=1e-30))
    if leaks.replay_error > _SAME_TRAINING:
        leaks.notes.append(
            f"The replay ended {leaks.replay_error:.0%} of the training's distance away from the saved model. "
            "Other code, or rounding on another number of cores, can cause that."
        )


def _other_users(observed: Sequence[Observation], guesses: _Guesses) -> _Guesses:
    """Return for each user the guesses from another user's update, who is in the same group unless nobody else is."""
    controls = {}
    for one in observed:
        peers = [other.user for other in observed if other.group == one.group]
        if len(peers) == 1:
            peers = [other.user for other in observed]
        controls[one.user] = guesses[peers[peers.index(one.user) - 1]]
    return controls


def _curves(
    attacks: Sequence[UpdateAttack[Any]], observed: Sequence[Observation], guesses: _Guesses, controls: _Guesses
) -> dict[Leak, list[LeakPoint]]:
    """Return each figure for each group of users, from those with the fewest examples."""
    scored: dict[tuple[Leak, int], list[tuple[int, float, float]]] = defaultdict(list)
    for one in sorted(observed, key=lambda one: one.group):
        for attack, guess, control in zip(attacks, guesses[one.user], controls[one.user], strict=True):
            by_chance = attack.score(control, one.examples)
            for name, value in attack.score(guess, one.examples).items():
                scored[name, one.group].append((len(one.examples), value, by_chance[name]))
    curves = defaultdict(list)
    for (name, _), rows in scored.items():
        sizes, found, by_controls = zip(*rows, strict=True)
        extent = {"least_examples": min(sizes), "most_examples": max(sizes), "users": len(rows)}
        curves[name].append(LeakPoint(**extent, found=mean_share(found), control=mean_share(by_controls)))
    return dict(curves)


def mean_share(values: Sequence[float]) -> AuditEstimate:
    """Return the mean of the users' values, with Clopper and Pearson's interval.

    A bootstrap would give no width where every user has 1. For values between 0 and 1 the interval is a little wide.
    """
    hits, misses = sum(values), len(values) - sum(values)
    low = beta.ppf(0.025, hits, misses + 1) if hits > 0 else 0.0
    high = beta.ppf(0.975, hits + 1, misses) if misses > 0 else 1.0
    return AuditEstimate(value=hits / len(values), ci95=(float(low), float(high)))


def _recovered(attacks: Sequence[UpdateAttack[Any]], guesses: Sequence[Any], truth: Examples) -> Recovered:
    shown = Recovered(text=truth.column("whole")[0] or truth.texts[0])
    for attack, guess in zip(attacks, guesses, strict=True):
        attack.show(guess, truth, shown)
    return shown
