"""`OtherSites` for a real site. Its sums go through the coordinator, or in a preview nowhere.

Methods and folds run side by side as coroutines. Each runs until it needs a sum, and one message then has them all.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from greenlet import getcurrent, greenlet
from numpy.typing import ArrayLike

from benchmarks.sites.journal import Journal
from benchmarks.sites.link.messages import Stop
from benchmarks.sites.masks import Masks, fingerprint
from silo_core.metrics.metrics import Floats
from silo_core.other_sites import OtherSites, Result
from silo_core.privacy import PrivateRelease, compose
from silo_core.runtime.progress import Stopwatch, notice
from silo_core.storage.cache import digest


@dataclass(frozen=True)
class Summand:
    """This site's part of one sum."""

    values: Floats
    has_noise: bool


Summands = dict[str, Summand]
"""The parts that go into one message, by their description."""


class RealSites(OtherSites):
    """The sites with these `names`, as the one with these `masks` sees them. A subclass does the sending."""

    def __init__(self, names: Sequence[str], own: str, masks: Masks) -> None:
        self.names, self.own, self.count, self._masks = list(names), own, len(names), masks
        self._waited = defaultdict[greenlet, float](float)
        self._main, self._releases, self._left = getcurrent(), dict[str, PrivateRelease](), 0

    def total(self, what: str, values: ArrayLike, has_noise: bool = False) -> Floats:
        """Return the sum of every site's `values`."""
        return self._totals({what: Summand(np.asarray(values, float), has_noise)})[what]

    def together(self, jobs: Mapping[str, Callable[[], Result]]) -> dict[str, Result]:
        """Return each job's result."""
        running, results = {name: greenlet(job) for name, job in jobs.items()}, dict[str, Any]()
        answers: dict[str, dict[str, Floats]] = {}
        while True:
            asked: dict[str, Summands] = {}
            for name, job in running.items():
                given = job.switch(answers[name]) if name in answers else job.switch()
                (results if job.dead else asked)[name] = given
            if not (running := {name: running[name] for name in asked}):
                return {name: results[name] for name in jobs}
            totals = self._totals({f"{name}: {what}": one for name, own in asked.items() for what, one in own.items()})
            answers = {name: {what: totals[f"{name}: {what}"] for what in own} for name, own in asked.items()}

    def spend(self, fitting: str, release: PrivateRelease) -> None:
        """Record the budget of a fitting. Noise from the run's seed protects nothing, and is not counted."""
        if not release.is_seeded:
            self._releases[fitting] = release

    def expect(self, exchanges: int) -> None:
        """Note how many sums a training is about to ask for."""
        self._left = max(self._left, exchanges)

    def secret(self, purpose: str) -> int:
        """Return a seed that follows from the site's secret."""
        return int.from_bytes(self._masks.derived(f"seed of {purpose}"))

    @property
    def waited(self) -> float:
        """The seconds for which the calling job has waited for sums, and for other jobs."""
        return self._waited[getcurrent()]

    @property
    def spent(self) -> dict[str, float]:
        """The `epsilon` and `delta` of all noisy sums so far. It is empty if there was none."""
        return (
            dict(zip(("epsilon", "delta"), compose(tuple(self._releases.values())), strict=True))
            if self._releases
            else {}
        )

    def compare(self, what: str, own: Any, check: Callable[[dict[str, Any]], Result]) -> Result:
        """Show the other sites a value that the coordinator cannot read, and return `check` of all sites' values."""
        raise NotImplementedError

    def finish(self, results: str) -> None:
        """Give the coordinator the content of `results.json`."""
        raise NotImplementedError

    def _add(self, summands: Summands) -> Floats:
        """Return the totals of all these values, in one vector."""
        raise NotImplementedError

    def _totals(self, summands: Summands) -> dict[str, Floats]:
        if (job := getcurrent()) is not self._main:
            away = Stopwatch()
            totals: dict[str, Floats] = job.parent.switch(summands)
            self._waited[job] += away.seconds
            return totals
        self._left = max(0, self._left - 1)
        parts = np.split(self._add(summands), np.cumsum([one.values.size for one in summands.values()]))
        return {
            what: part.reshape(one.values.shape) for (what, one), part in zip(summands.items(), parts, strict=False)
        }


class ConnectedSites(RealSites):
    """Sites whose messages go through the coordinator. `peers` are the fingerprints of the others' keys, if known."""

    def __init__(self, names: Sequence[str], own: str, masks: Masks, journal: Journal, peers: Collection[str]) -> None:
        super().__init__(names, own, masks)
        self._journal = journal
        keys = {name: bytes.fromhex(key) for name, key in self._share("a public key", masks.public_key.hex()).items()}
        seen = {name: fingerprint(key) for name, key in keys.items() if name != own}
        notice("The other sites' keys: " + ", ".join(f"{name} {key}" for name, key in seen.items()) + ".")
        if peers and set(peers) != set(seen.values()):
            journal.take_back()
            raise Stop("keys", [own], "They are not those of --peers, so nothing was sent but a public key.")
        masks.agree(keys)

    def compare(self, what: str, own: Any, check: Callable[[dict[str, Any]], Result]) -> Result:
        """Show the other sites a value that the coordinator cannot read, and return `check` of all sites' values."""
        sealed = {name: text.hex() for name, text in self._masks.sealed(json.dumps(own).encode()).items()}
        values = self._share(f"{what}, encrypted for the other sites", sealed, own)
        try:
            for name in self.names:
                is_own = name == self.own
                values[name] = (
                    own if is_own else json.loads(self._masks.opened(name, bytes.fromhex(values[name][self.own])))
                )
        except InvalidTag:
            raise Stop("keys", [self.own], "A site has lost its folder state/. Start a new study.") from None
        try:
            return check(values)
        except Stop:
            self._journal.take_back()
            raise

    def finish(self, results: str) -> None:
        """Give the coordinator the content of `results.json`."""
        self._journal.exchange(
            "result", results.encode, {"contents": "results.json", "text": json.loads(results)} | self.spent
        )

    def _share(self, what: str, sent: Any, text: Any = None) -> dict[str, Any]:
        contents = {"contents": what, "text": text or sent}
        answer = json.loads(self._journal.exchange("share", json.dumps(sent).encode, contents))
        return {name: answer[name] for name in self.names}  # a coordinator cannot leave a site out

    def _add(self, summands: Summands) -> Floats:
        contents = [
            {"what": what, "numbers": one.values.size, "noise": one.has_noise} for what, one in summands.items()
        ]
        # The last number shows whether all sites have added the same things, and whether all masks are gone.
        check, number = int(digest(contents)[:6], 16), self._journal.number
        values = np.concatenate([*(one.values.ravel() for one in summands.values()), [check]])
        answer = self._journal.exchange(
            "sum", lambda: self._masks.masked(values, number), {"contents": contents} | self.spent, self._left
        )
        if len(answer) != values.nbytes or (totals := self._masks.unmasked(answer, number))[-1] != self.count * check:
            raise Stop("step", self.names)
        return totals
