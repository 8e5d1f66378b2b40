"""Secure aggregation (Bonawitz et al. 2017), in which each client has few neighbours (Bell et al. 2020).

A client clips its update, rounds it to integers and adds masks: vectors of random integers, modulo 2³². Clients sit on
a ring in random order, and share a mask with each of the nearest. The first of a pair adds it and the second subtracts
it, so it cancels in the sum. Each client also adds a mask of its own.

Before it sends, a real client gives its neighbours secret shares of its keys. Afterwards the server collects enough
shares to rebuild the own mask of each client who answered, and the shared masks of each who dropped out. Here the masks
and the sum are computed exactly. The shares are only counted, in bytes, and to tell whether enough of them are left.
Keys are simulated: they follow from the run's seed, where real clients would agree on them by Diffie-Hellman.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import hypergeom
from torch import Tensor

from baselines_fl.config.job import Cohorts
from baselines_fl.steps.differential_privacy import clipped
from baselines_fl.steps.step import MaskingRequest
from silo_core.seeds import derive, generator

Integers = NDArray[np.uint32]
LARGEST = 2**31 - 1
"""The largest sum that the integers can stand for. Those above it stand for negative numbers."""
_BLOCK = 2**15
"""Masks are made in blocks of so many integers, which stay in the processor's cache."""
_ZEROS = memoryview(bytes(4 * _BLOCK))


def masked_update(update: Tensor, request: MaskingRequest, is_honest: bool) -> Tensor:
    """Return what a client sends: its update in multiples of `request.unit`, then 1 if a value was cut, all masked.

    An attacker ignores the clip and the limit: nobody can check.
    """
    if is_honest and request.clip:
        update = clipped(update, request.clip)
    values = update.cpu().numpy() * np.float64(request.weight / request.unit)
    limit = request.limit / request.unit if is_honest else LARGEST
    integers = np.empty(len(values) + 1, np.int32)
    integers[-1] = is_honest and not request.clip and max(values.max(), -values.min()) > limit
    # This rounds towards zero, so the update gets no longer, and the clip still bounds it under DP.
    integers[:-1] = values.clip(-limit, limit, out=values)
    if request.is_masked:
        add_masks(integers.view(np.uint32), request.key_seed, request.client, [request.client, *request.neighbours])
    return torch.from_numpy(integers)


def add_masks(integers: Integers, key_seed: int, client: int, partners: list[int], undo: bool = False) -> None:
    """Add in place the mask that the client shares with each partner. With itself as a partner, that is its own mask.

    A mask is the output of AES in counter mode.
    """
    block = np.empty(_BLOCK + 4, "<u4")  # the library wants room for one more block of the cipher
    for partner in partners:
        key = derive(key_seed, "mask", min(client, partner), max(client, partner)).to_bytes(16, "little")
        cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        operation = np.subtract if (partner < client) != undo else np.add
        for start in range(0, len(integers), _BLOCK):
            part = integers[start : start + _BLOCK]
            cipher.update_into(_ZEROS[: part.nbytes], block.data.cast("B"))
            operation(part, block[: len(part)], out=part)


_RESTART_CHANCE = 2.0**-30
"""The most that the expected number of drop-outs may risk leaving too few shares of some key."""
_NOTABLE_CHANCE = 0.01
_PUBLIC_KEYS, _ID, _SHARE, _ENCRYPTION = 2 * 32, 4, 32, 12 + 16
"""Sizes in bytes: two X25519 keys, a client's number, a share of a key, and AES-GCM's nonce and tag."""
_SEALED_SHARES = 2 * (_ID + _SHARE) + _ENCRYPTION


@lru_cache
def graph_for(clients: int, corrupt_share: float, dropouts: float, security_bits: int) -> tuple[int, int]:
    """Return the fewest neighbours, and the lowest threshold for them, that keep a round secret and let it finish.

    A client's key can be rebuilt from `threshold` of its neighbours' shares. Corrupt clients tell the server all they
    know. A round is not secret if some client has so many corrupt neighbours, or if corrupt clients and drop-outs cut
    the ring. Together that has a chance below 2^-`security_bits`. If no smaller graph will do, all are neighbours.
    """
    others = max(0, clients - 1)
    corrupt, dropped = (min(others, math.ceil(round(share * clients, 9))) for share in (corrupt_share, dropouts))
    for count in range(2, others, 2):
        # A cut takes count / 2 clients in a row. Each chance is for one client, and is multiplied by their number.
        allowed = 2.0**-security_bits / clients - min(1, (corrupt + dropped) / clients) ** (count // 2)
        if allowed <= 0:
            continue
        is_too_low = hypergeom.sf(np.arange(count), others, corrupt, count) >= allowed
        threshold = 1 + int(is_too_low.sum())
        if clients * hypergeom.cdf(threshold - 1, others, others - dropped, count) < _RESTART_CHANCE:
            return count, threshold
    return others, min(corrupt + 1, others)


def key_bytes(neighbours: int) -> tuple[int, int]:
    """Return how many bytes of keys and shares a client who answers sends, and how many it receives."""
    sent = _PUBLIC_KEYS + neighbours * (_SEALED_SHARES + _ID + _SHARE)
    return sent, neighbours * (_ID + _PUBLIC_KEYS + _SEALED_SHARES + _ID)


class SecureRound:
    """One secure sum over a cohort. Each client gets a `request`, and the server `add`s what it sends.

    `sizes` has the number of examples of each user who was drawn, and `clip` is the round's bound or 0. With
    `weighted`, each update is multiplied by its user's number of examples.
    """

    is_masked = True
    """The masks cancel exactly, so a simulation in which nothing reads a single update may turn them off."""

    def __init__(
        self, cohorts: Cohorts, seed: int, number: int, sizes: Mapping[int, int], clip: float, weighted: bool
    ) -> None:
        self._options = options = cohorts.options
        self._key_seed, self._clip = derive(seed, "mask keys", number), clip
        self._weights = {user: size if weighted else 1 for user, size in sizes.items()}
        largest, multiples = (clip, self._weights) if clip else (options.clip or options.largest_value, sizes)
        self._limits = {user: largest * multiple for user, multiple in multiples.items()}
        largest_sum = sum(self._limits.values())
        if options.private and clip:
            # How one user's update is rounded must not depend on who else was drawn. No cohort gets larger than this.
            largest_sum = clip * min(len(cohorts.population), 2 * cohorts.size + 100)
        self._unit = largest_sum / LARGEST
        self.sent, self.received = dict.fromkeys(sizes, 0), dict.fromkeys(sizes, 0)
        """The bytes of keys and shares that each user sends and receives."""
        answering = cohorts.answering(number, list(sizes))
        self._agree_on_keys(list(sizes), answering, options.dropouts)
        self.restarted = not self._can_finish(answering)
        """Whether drop-outs made the sum fail, so that those who answered began again, and sent their updates twice."""
        if self.restarted:
            self._key_seed = derive(self._key_seed, "restart")
            self._agree_on_keys(answering, answering, 0)
        self._senders: set[int] = set()
        self._total: Integers | None = None

    def _agree_on_keys(self, clients: Sequence[int], answering: Sequence[int], dropouts: float) -> None:
        """Choose each client's neighbours, and count the bytes."""
        ring, options = generator(self._key_seed, "ring").permutation(clients).tolist(), self._options
        count, self._threshold = graph_for(len(ring), options.corrupt_share, dropouts, options.security_bits)
        reach, has_answered = math.ceil(count / 2), set(answering)
        self._neighbours = {
            user: sorted({ring[(place + step) % len(ring)] for step in range(-reach, reach + 1)} - {user})
            for place, user in enumerate(ring)
        }
        sent, received = key_bytes(count)
        for user in ring:
            self.sent[user] += sent if user in has_answered else sent - count * (_ID + _SHARE)
            self.received[user] += received

    def _can_finish(self, answering: Sequence[int]) -> bool:
        """Return whether enough shares are left, and the answers are linked by masks, so that no partial sum shows."""
        places = {user: place for place, user in enumerate(answering)}
        if len(places) in {0, len(self._neighbours)}:
            return True
        left = {user: [places[one] for one in others if one in places] for user, others in self._neighbours.items()}
        if min(map(len, left.values())) < self._threshold:
            return False
        links = np.array([(place, other) for user, place in places.items() for other in left[user]])
        graph = coo_array((np.ones(len(links)), links.T), shape=(len(places), len(places)))
        return bool(connected_components(graph, return_labels=False) == 1)

    def request(self, user: int) -> MaskingRequest:
        """Return what a user is told."""
        neighbours, weight, limit = self._neighbours[user], self._weights[user], self._limits[user]
        return MaskingRequest(user, neighbours, self._key_seed, weight, limit, self._unit, self._clip, self.is_masked)

    def add(self, user: int, masked: Tensor) -> None:
        """Add what a user sent."""
        self._senders.add(user)
        if self._total is None:
            self._total = _integers(masked).copy()
        else:
            self._total += _integers(masked)

    def unmask(self) -> tuple[Tensor, int] | None:
        """Return the sum of the updates and how many of them were cut, or None if nobody sent one. Call this once."""
        if self._total is None:
            return None
        for user in self._senders if self.is_masked else ():
            dropped = [other for other in self._neighbours[user] if other not in self._senders]
            add_masks(self._total, self._key_seed, user, [user, *dropped], undo=True)
        return self._values(self._total), int(self._total[-1])

    def sum_without(self, user: int, masked: Tensor) -> Tensor:
        """After `unmask`, return the sum of the other users' updates. It takes all keys, so only an audit can do it."""
        assert self._total is not None
        own = _integers(masked).copy()
        add_masks(own, self._key_seed, user, [user, *self._neighbours[user]], undo=True)
        return self._values(self._total - own)

    def _values(self, integers: Integers) -> Tensor:
        return torch.from_numpy((integers[:-1].view(np.int32) * self._unit).astype(np.float32))


def _integers(masked: Tensor) -> Integers:
    return masked.cpu().numpy().view(np.uint32)


def secure_warnings(cohorts: Cohorts, cut_updates: int) -> list[str]:
    """Return warnings if secure aggregation cut some updates, or if a sum may well be one user's update."""
    options, warnings = cohorts.options, []
    users, rate = (len(cohorts.population), cohorts.sampling_rate) if cohorts.is_poisson else (cohorts.size, 1)
    answers = (1 - options.dropouts) * rate
    chance = users * answers * (1 - answers) ** (users - 1)  # of exactly one answer, from public numbers alone
    if cut_updates:
        limit = f"secure_range={options.largest_value:g}"
        warnings.append(f"{cut_updates:,} updates had values beyond {limit}, which were cut, so raise it")
    if options.secure and chance * options.rounds > _NOTABLE_CHANCE:
        warnings.append(
            f"with a probability of {chance:.2g} only one user answers in a round, and the server then sees their "
            "update, so raise cohort"
        )
    return warnings
