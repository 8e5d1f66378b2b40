"""The client's side of secure aggregation (Bonawitz et al. 2017): clip, round to integers, and add masks.

A mask is a vector of random integers. Two neighbouring clients share one, which the first adds and the second
subtracts, so it cancels in the sum. Each client also adds a mask of its own. All arithmetic is modulo 2³².
`server/secure_round.py` is the server's side.

Keys are simulated: they follow from the run's seed, where real clients would agree on them by Diffie-Hellman.
"""

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from torch import Tensor

from baselines_fl.steps.differential_privacy import clipped
from baselines_fl.steps.step import MaskingRequest, StepContext, UpdateStep
from silo_core.seeds import derive

Integers = NDArray[np.uint32]
LARGEST = 2**31 - 1
"""The largest sum that the integers can stand for. Those above it stand for negative numbers."""
_BLOCK = 2**15
"""Masks are made in blocks of so many integers, which stay in the processor's cache."""
_ZEROS = memoryview(bytes(4 * _BLOCK))


class Masking(UpdateStep):
    """The last step on a client. The server can do nothing with its result but add it to the other clients'."""

    def on_client(self, update: Tensor, where: StepContext) -> Tensor:
        """Return the masked integers. The last of them is 1 if a value of the update had to be cut, and else 0."""
        request = where.masking
        assert request is not None
        integers = _as_integers(update, request, is_honest=where.attack_scale is None)
        if request.is_masked:
            add_masks(integers, request.key_seed, request.client, [request.client, *request.neighbours])
        return torch.from_numpy(integers.view(np.int32))


def _as_integers(update: Tensor, request: MaskingRequest, is_honest: bool) -> Integers:
    """Return the update in multiples of `request.unit`. An attacker ignores the clip and the limit: nobody checks."""
    if is_honest and request.clip:
        update = clipped(update, request.clip)
    values = update.cpu().numpy() * np.float64(request.weight / request.unit)
    limit = request.limit / request.unit if is_honest else LARGEST
    was_cut = is_honest and not request.clip and max(values.max(), -values.min()) > limit
    integers = np.empty(len(values) + 1, np.int32)
    # This rounds towards zero, so the update gets no longer, and the clip still bounds it under DP.
    integers[:-1] = values.clip(-limit, limit, out=values)
    integers[-1] = was_cut
    return integers.view(np.uint32)


def add_masks(integers: Integers, key_seed: int, client: int, partners: list[int], undo: bool = False) -> None:
    """Add in place the mask that the client shares with each partner. With itself as a partner, that is its own mask.

    A mask is the output of AES in counter mode.
    """
    block = np.empty(_BLOCK + 4, "<u4")  # the library wants room for one more block of the cipher
    for partner in partners:
        key = derive(key_seed, "mask", min(client, partner), max(client, partner)).to_bytes(16, "little")
        cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        subtracts = (partner < client) != undo
        for start in range(0, len(integers), _BLOCK):
            part = integers[start : start + _BLOCK]
            cipher.update_into(_ZEROS[: part.nbytes], block.data.cast("B"))
            if subtracts:
                part -= block[: len(part)]
            else:
                part += block[: len(part)]
