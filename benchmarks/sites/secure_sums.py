"""`OtherSites` for a real site: its sums are masked, and go through the coordinator, or in a preview nowhere.

Methods and folds run side by side as coroutines. Each runs until it needs a sum, and one message then has them all.
"""

import hashlib
import hmac
import json
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from greenlet import getcurrent, greenlet
from numpy.typing import ArrayLike, NDArray

from benchmarks.sites.journal import Journal
from benchmarks.sites.link.messages import INTEGER, Stop
from reports.tables import aligned
from reports.units import in_bytes
from silo_core.errors import MethodError
from silo_core.metrics import Floats
from silo_core.other_sites import OtherSites, Result
from silo_core.privacy import PrivateRelease, compose
from silo_core.runtime.progress import Stopwatch, notice
from silo_core.storage.cache import digest
from silo_core.storage.files import write_text

UNIT = 2.0**-28
"""Numbers are rounded to multiples of this."""
_NONCE_BYTES, _SEED_BYTES = 12, 32
PREVIEW = "preview.json"
_NUMBERED = re.compile(r": (fold|further seed) \d+|(?<=sum) \d+")
_MOST_REPEATED = 1000
"""Of a longer sum that recurs, as in each round of a training, only the first values are written."""


def fingerprint(public_key: bytes) -> str:
    """Return a short form of a public key, which two people can compare."""
    return hashlib.sha256(public_key).hexdigest()[:24]


class Masks:
    """Secure aggregation at the site `name`. All its keys follow from its `secret`, which never leaves it.

    Each pair of sites agrees on a mask by Diffie-Hellman, which one adds and the other subtracts (Bonawitz et al.
    2017). So no site's part can be read, not even by a coordinator that is a site too. Each site also adds a mask whose
    seed it has told only the other sites. So a coordinator that is no site cannot read the total either. All arithmetic
    is modulo 2⁶⁴. No sum is ever taken without a site, so no key is ever revealed for one that has dropped out.
    """

    def __init__(self, name: str, secret: bytes) -> None:
        self._name, self._secret = name, secret
        self._private = X25519PrivateKey.from_private_bytes(self.derived("key agreement"))
        self.public_key = self._private.public_key().public_bytes_raw()
        self._shared: dict[str, bytes] = {}
        self._seeds = {name: self.derived("mask of the total")}

    def derived(self, purpose: str) -> bytes:
        """Return a secret for this purpose."""
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def agree(self, public_keys: Mapping[str, bytes]) -> None:
        """Compute the key that this site shares with each other one."""
        keys = {name: X25519PublicKey.from_public_bytes(key) for name, key in public_keys.items() if name != self._name}
        self._shared = {name: self._private.exchange(key) for name, key in keys.items()}

    def sealed(self, text: bytes) -> dict[str, bytes]:
        """Return the text and the seed of this site's own mask, encrypted for each other site."""
        nonce, content = secrets.token_bytes(_NONCE_BYTES), self._seeds[self._name] + text
        return {name: nonce + self._cipher(name).encrypt(nonce, content, self._name.encode()) for name in self._shared}

    def opened(self, sender: str, sealed: bytes) -> bytes:
        """Return the text that another site has `sealed`, and keep its seed."""
        content = self._cipher(sender).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], sender.encode())
        self._seeds[sender] = content[:_SEED_BYTES]
        return content[_SEED_BYTES:]

    def masked(self, values: Floats, number: int) -> bytes:
        """Return this site's part of a sum. An exchange's `number` must never be used for other values."""
        if not np.all(abs(values) < 2**63 * UNIT / len(self._seeds)):
            raise MethodError("a sum has a value that is too large for secure aggregation. Look for stray numbers")
        integers = np.rint(values / UNIT).astype("<i8").view(INTEGER)
        integers += _mask(self._seeds[self._name], number, len(values))
        for name, key in self._shared.items():
            mask = _mask(key, number, len(values))
            integers += mask if self._name < name else -mask
        return integers.tobytes()

    def unmasked(self, total: bytes, number: int) -> Floats:
        """Return the numbers in the coordinator's sum of all sites' parts."""
        integers = np.frombuffer(total, INTEGER).copy()
        for seed in self._seeds.values():
            integers -= _mask(seed, number, len(integers))
        return integers.view("<i8") * UNIT

    def _cipher(self, other: str) -> AESGCM:
        return AESGCM(hmac.digest(self._shared[other], b"sealing", "sha256"))


def _mask(key: bytes, number: int, length: int) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.shake_256(b"mask %d " % number + key).digest(length * INTEGER.itemsize), INTEGER)


class Summand(NamedTuple):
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
        releases = tuple(self._releases.values())
        return dict(zip(("epsilon", "delta"), compose(releases), strict=True)) if releases else {}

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
        return {what: part.reshape(summands[what].values.shape) for what, part in zip(summands, parts, strict=False)}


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
            for name in sealed:
                values[name] = json.loads(self._masks.opened(name, bytes.fromhex(values[name][self.own])))
        except InvalidTag:
            raise Stop("keys", [self.own], "A site has lost its folder state/. Start a new study.") from None
        try:
            return check(values | {self.own: own})
        except Stop:
            self._journal.take_back()
            raise

    def finish(self, results: str) -> None:
        """Give the coordinator the content of `results.json`."""
        contents = {"contents": "results.json", "text": json.loads(results)}
        self._journal.exchange("result", results.encode, contents | self.spent)

    def _share(self, what: str, sent: Any, text: Any = None) -> dict[str, Any]:
        contents = {"contents": what, "text": text or sent}
        answer = json.loads(self._journal.exchange("share", json.dumps(sent).encode, contents))
        return {name: answer[name] for name in self.names}  # a coordinator cannot leave a site out

    def _add(self, summands: Summands) -> Floats:
        parts = [{"what": what, "numbers": one.values.size, "noise": one.has_noise} for what, one in summands.items()]
        # The last number shows whether all sites have added the same things, and whether all masks are gone.
        check, number = int(digest(parts)[:6], 16), self._journal.number
        values = np.concatenate([*(one.values.ravel() for one in summands.values()), [check]])
        contents = {"contents": parts} | self.spent
        answer = self._journal.exchange("sum", lambda: self._masks.masked(values, number), contents, self._left)
        if len(answer) != values.nbytes or (totals := self._masks.unmasked(answer, number))[-1] != self.count * check:
            raise Stop("step", self.names)
        return totals


class Preview(RealSites):
    """`join --preview`: records every message, and stands in for the other sites as if each had this one's file."""

    def __init__(self, names: Sequence[str], own: str, masks: Masks) -> None:
        super().__init__(names, own, masks)
        self._messages: list[Any] = [{"readable by the coordinator": {"a public key": masks.public_key.hex()}}]
        self._shown: set[str] = set()
        self._sums: dict[tuple[str, bool], list[int]] = {}

    def secret(self, purpose: str) -> int:
        """Return a new seed, so that the preview's file does not show the noise of the study."""
        return secrets.randbits(128)

    def compare(self, what: str, own: Any, check: Callable[[dict[str, Any]], Result]) -> Result:
        """Record the value, and return `check` of it."""
        self._messages.append({"encrypted for the other sites": {what: own}})
        return check(dict.fromkeys(self.names, own))

    def finish(self, results: str) -> None:
        """Record the last message."""
        self._messages.append({"readable by the coordinator": {"results.json": json.loads(results)}})

    def _add(self, summands: Summands) -> Floats:
        shown = {}
        for what, one in summands.items():
            self._sums.setdefault((_NUMBERED.sub("", what), one.has_noise), []).append(one.values.size)
            is_repeated = what in self._shown and one.values.size > _MOST_REPEATED
            shown[what] = f"{one.values.size:,} numbers, as before" if is_repeated else one.values.ravel().tolist()
        self._shown |= summands.keys()
        self._messages.append({"masked": shown})
        return self.count * np.concatenate([one.values.ravel() for one in summands.values()])

    def write(self, folder: Path) -> list[str]:
        """Write every message with its values before masking, and return the lines of a summary."""
        lines = ",\n".join(json.dumps(one, ensure_ascii=False) for one in self._messages)
        write_text(folder / PREVIEW, f"[\n{lines}\n]\n")
        rows = [
            [what, "yes" if has_noise else "no", f"{len(sizes):,}", f"{sum(sizes):,}"]
            for (what, has_noise), sizes in self._sums.items()
        ]
        size = in_bytes(INTEGER.itemsize * sum(map(sum, self._sums.values())))
        return [
            f"Nothing was sent. In the study, this site would send about {len(self._messages):,} messages and {size}.",
            "",
            "The coordinator can read a public key, and at the end results.json, which has only totals over all sites.",
            "The other sites can read hashes of the settings, the code, the models and the names of the columns.",
            "All else is masked. The other sites get the totals of these sums, and the coordinator cannot read "
            "even those:",
            "",
            *aligned(["sum", "DP noise", "times", "numbers"], rows, 2),
            "",
            f"{folder / PREVIEW} has every message with its values, as if all sites had this file.",
        ]
