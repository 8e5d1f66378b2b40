"""A run's trained models as victims, and which examples each of them really saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from baselines_fl import saved
from baselines_fl.cohorts import Cohorts
from baselines_fl.inference import predict
from baselines_fl.options import FedAvgOptions
from leaf_data.examples import Examples
from leaf_data.federation import Federation
from leaf_data.grouping import Indices, owners, positions, run_starts
from leaf_data.user_lists import users_digest
from privacy_audit.black_box import Victim
from privacy_audit.membership import Candidates
from privacy_audit.options import AuditOptions
from privacy_audit.records import Parts, Records, capped, distinct, text_key
from reports.results import MethodResult
from silo_core.errors import InputError
from silo_core.metrics import Floats
from silo_core.seeds import generator

_MOST_PAIRS, _MOST_USERS, _EXAMPLES_A_USER = 1500, 300, 8


@dataclass(frozen=True)
class Exposure:
    rows: Indices
    """Of the examples that the model could train on, user after user."""
    members: Indices
    outsiders: Indices
    """Users like the members, whom chance alone kept out: held out, or never drawn."""


def victim(folder: Path, result: MethodResult, *, offline: bool, trust_code: bool) -> Victim:
    _, learner = saved.read(folder, offline=offline, trust_code=trust_code, use_cache=True)

    def probabilities(texts: Sequence[str]) -> Floats:
        scores = predict(learner, Examples(pa.table({"text": list(texts)})))[1]
        if scores is None or not np.isfinite(scores.max(axis=1)).all():
            raise InputError(f"The model of {result.name} gives no probabilities. Leave it out with --methods.")
        return np.asarray(softmax(scores.astype(np.float64), axis=1))

    return Victim(result.name, probabilities, result.privacy, result.epsilon)


def exposure(federation: Federation, result: MethodResult, seed: int) -> Exposure:
    """With a secret seed nobody knows who was drawn, so all who could have been count as members."""
    view, members, eligible = (
        federation.capped(train=result.options["max_examples"]),
        federation.population,
        federation.population,
    )
    if "rounds" in result.options:
        options = FedAvgOptions.parse(
            {k: v for k, v in result.options.items() if k in FedAvgOptions.model_fields}, result.name
        )
        if options.without and users_digest(Path(options.without)) != result.details["without"]:
            raise InputError(f"{options.without} has changed since {result.name} ran, so its members are not known.")
        options = options.model_copy(update={"rounds": result.details.get("destroyed_in_round", options.rounds)})
        cohorts = Cohorts(view, options, seed)
        members = cohorts.everyone(answering=True)
        # Those who opt out may differ from the others.
        eligible = Cohorts(view, options.model_copy(update={"train_users": "all"}), seed).population
    held_out = np.flatnonzero(federation.held_out & (view.train_sizes > 0))
    return Exposure(view.train_rows(members), members, np.union1d(np.setdiff1d(eligible, members), held_out))


class RunData:
    def __init__(self, federation: Federation, seed: int) -> None:
        self._federation, self._seed = federation, seed
        self._all = Records.of(federation.examples, federation.classes)
        self._owners = owners(run_starts(federation.examples.table["user"]))
        _, texts, counts = np.unique(
            np.array(list(map(text_key, self._all.texts)), object), return_inverse=True, return_counts=True
        )
        self._stands_once = counts[texts] == 1

    def parts(self, exposures: Sequence[Exposure], tests: Examples, options: AuditOptions) -> Parts:
        """The victim part is what every model trained on, and the auxiliary part what none did, of other users."""
        everything, random = np.arange(len(self._all)), generator(self._seed, "audit halves")
        counts = np.bincount(np.concatenate([one.rows for one in exposures]), minlength=len(everything))
        ever = np.isin(self._owners, np.concatenate([one.members for one in exposures]))
        first_half = (random.permutation(len(self._federation)) % 2 == 0)[self._owners] & ever
        seen = frozenset(text_key(self._all.texts[row]) for row in np.flatnonzero(counts))
        test = self._chosen(
            np.flatnonzero(np.isin(self._federation.examples.column("row"), tests.column("row"))), options.test_examples
        )
        tested = frozenset(map(text_key, test.texts))
        return Parts(
            self._chosen(everything[first_half & (counts == len(exposures))], options.victim_examples, tested),
            self._chosen(everything[~first_half & (counts == 0)], options.victim_examples, seen | tested),
            test,
        )

    def examples(self, exposed: Exposure) -> Candidates:
        """As many of each member's training examples as of their test examples, which no model saw."""
        is_test = self._federation.examples.table["test"].to_numpy(zero_copy_only=False)
        unseen = np.flatnonzero(is_test & np.isin(self._owners, exposed.members))
        # A text that repeats is no clean member or non-member. Both sides lose theirs, since such texts are often easy.
        sides = [rows[self._stands_once[rows]] for rows in (exposed.rows, unseen)]
        pairs = np.minimum(*(np.bincount(self._owners[rows], minlength=len(self._federation)) for rows in sides))
        order = generator(self._seed, "audit members").permutation(len(pairs))
        pairs = pairs.clip(max=max(_EXAMPLES_A_USER, _MOST_PAIRS // max(1, int(np.count_nonzero(pairs)))))
        pairs[order[np.cumsum(pairs[order]) > _MOST_PAIRS]] = 0
        return self._candidates(*(self._of_each_user(rows, pairs) for rows in sides))

    def users(self, exposed: Exposure, most_train: int | str) -> Candidates:
        """The training examples of members, and those that outsiders would have trained on."""
        view, random = self._federation.capped(train=capped(2**30, most_train)), generator(self._seed, "audit users")
        drawn = (np.sort(random.permutation(users)[:_MOST_USERS]) for users in (exposed.members, exposed.outsiders))
        most = np.full(len(view), _EXAMPLES_A_USER)
        return self._candidates(*(self._of_each_user(view.train_rows(users), most) for users in drawn))

    def _of_each_user(self, rows: Indices, most: Indices) -> Indices:
        """At most so many of each user's rows, by the split's own shuffle."""
        rows = rows[np.lexsort((self._federation.ranks[rows], self._owners[rows]))]
        starts = np.concatenate([[0], np.cumsum(np.unique(self._owners[rows], return_counts=True)[1])]).astype(np.intp)
        return rows[positions(starts) < most[self._owners[rows]]]

    def _candidates(self, members: Indices, others: Indices) -> Candidates:
        return Candidates(
            self._all.take(np.concatenate([members, others])), np.arange(len(members) + len(others)) < len(members)
        )

    def _chosen(self, rows: Indices, most: int | str, taken: frozenset[str] = frozenset()) -> Records:
        rows = rows[distinct([self._all.texts[row] for row in rows], self._seed, taken)]
        return self._all.take(rows[: capped(len(rows), most)])
