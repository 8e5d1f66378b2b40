"""Replay a training with an observer on the server, attack what it receives, and score the attacks.

The attacked users are chosen so that those with few and with many examples are both among them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.stats import beta
from torch import Tensor

from baselines_fl.models.learner import Classifier, Learner
from baselines_fl.models.networks.head import Head
from baselines_fl.models.networks.lora import Lora
from baselines_fl.models.networks.lstm import LstmClassifier
from baselines_fl.models.networks.next_word import NextWordLstm, public_words
from baselines_fl.models.public_model import PublicModel
from baselines_fl.server.round_runner import Received, ServerObserver
from foundation_models.hub import obtain
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.grouping import Indices
from privacy_audit.attacks.run_models import AuditedRun, SavedModel
from privacy_audit.attacks.training import retrieval, update_attack, words
from privacy_audit.attacks.training.replay import Replay
from privacy_audit.attacks.training.update_attack import UpdateAttack
from reports.store.audit import AuditEstimate, Leak, LeakPoint, Recovered, UpdateLeaks
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.seeds import generator

_NO_ATTACK = "Silobench has no attack on the inputs behind such updates, which does not show that they are hidden."
_WITH_ONE_EXAMPLE, _IN_OTHER_GROUPS = 300, 60
_LAST_GROUP = 7
_SHOWN = 12
_SAME_TRAINING = 0.01
_Guesses = dict[int, list[Any]]
"""For each observed user, every attack's guess."""


def attacks_on(
    replay: Replay, wrong: Examples, right: Examples, leaks: UpdateLeaks, seed: int, *, offline: bool
) -> list[UpdateAttack[Any]]:
    """Return the attacks, and add to `leaks` the number of candidates and what could not be attacked.

    `wrong` and `right` are the candidates among which a user's text is looked for.
    """
    attacks: list[UpdateAttack[Any]] = []
    learner = replay.public.learner_for({"candidates": wrong, "observed inputs": right})
    if isinstance(learner, Head) and not wrong:
        leaks.notes.append("Every input was trained on, so there are no candidates to pick a user's from.")
    elif isinstance(learner, Head):
        vectors, leaks.candidates = np.vstack([learner.embed(wrong), learner.embed(right)]), len(wrong) + 1
        if replay.statistic:
            attacks.append(retrieval.RidgeRetrieval(replay.statistic, vectors, wrong, right))
        else:
            attacks.append(retrieval.HeadRetrieval(learner, vectors, wrong, right))
    else:
        try:
            if on_words := _on_words(learner, replay.public, seed, offline):
                attacks.append(on_words)
            else:
                leaks.notes.append(_NO_ATTACK)
        except MethodError as error:
            leaks.notes.append(f"Its words were not attacked: that needs a public word list, and {error}.")
    if replay.statistic:
        attacks.append(update_attack.LargestColumn(replay.sites.targets, replay.statistic))
    elif isinstance(learner, Classifier) and (on_labels := update_attack.RisenClass(learner, wrong)).is_possible:
        attacks.append(on_labels)
    return attacks


def _on_words(learner: Learner, public: PublicModel, seed: int, offline: bool) -> words.WordAttack | None:
    options, folder = public.spec.options, public.folder
    if isinstance(learner, LstmClassifier):
        return words.HashedWords(learner, public_words(obtain(options.vocabulary, offline=offline), options.words))
    if isinstance(learner, NextWordLstm) and folder:
        return words.NextWords(learner, public_words(folder, options.words))
    if isinstance(learner, Lora) and folder and not options.lora_freeze_a:
        return words.LoraWords(learner, public_words(folder, words.WORDS), public.context.name, seed)
    return None


@dataclass(frozen=True)
class Observation:
    """One user's update in one round, with the examples that it came from."""

    user: int
    round: int
    examples: Examples
    """The first is the one that the server is to identify."""

    @property
    def group(self) -> int:
        """The group of users with a similar number of examples."""
        return group_of(len(self.examples))


def group_of(examples: int) -> int:
    """Return 0 for one example, 1 for two, 2 for three or four, 3 for five to eight, and so on up to 7."""
    return min(_LAST_GROUP, (examples - 1).bit_length())


def choose(senders: Mapping[int, Sequence[int]], sizes: Indices, seed: int) -> dict[int, int]:
    """Return a random sample of the users in each group, each with a random one of the rounds that they sent in."""
    updates = [(user, number) for number, users in senders.items() for user in users]
    room, chosen = np.array([_WITH_ONE_EXAMPLE, *[_IN_OTHER_GROUPS] * _LAST_GROUP]), dict[int, int]()
    for place in generator(seed, "observed updates").permutation(len(updates)):
        user, number = updates[place]
        group = group_of(int(sizes[user]))
        if user not in chosen and room[group]:
            chosen[user] = number
            room[group] -= 1
    return chosen


def audit_updates(
    model: SavedModel, run: AuditedRun, access: Access, context: Context, seed: int, *, offline: bool
) -> UpdateLeaks:
    """Return what a federated model's updates gave away. `context` has the run's seed, and `seed` is the audit's."""
    wrong = retrieval.wrong_candidates(run.federation, run.tests, model.trained_on.rows, seed)
    replay, has_secret_seed = Replay(model, access, context), model.result.has_secret_noise
    leaks = UpdateLeaks(signature=model.result.signature, seed=seed, secure=replay.options.secure, curves={})
    if has_secret_seed:
        leaks.notes.append("Its secret seed is lost, so this is a training with other cohorts and noise.")
    rounds, wanted = choose(replay.senders(), replay.sizes, seed), defaultdict(list)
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
