"""Counts of what the users sent, received and trained on."""

import math
from typing import Any

import numpy as np

from baselines_fl.config.job import Cohorts
from baselines_fl.steps.secure_aggregation import SecureRound, graph_for, key_bytes
from leaf_data.grouping import Indices


class UsageCounts:
    """The counts of one training, from which its costs are computed."""

    def __init__(self, users: int) -> None:
        self.downloads, self.uploads, self.upload_bytes, self.examples, self.key_downloads = np.zeros((5, users))
        """Arrays with a count for each user. An example counts each time that it is trained on.

        `key_downloads` has the bytes of keys and shares that a user received for secure aggregation.
        """
        self.cut_updates = 0
        """With secure aggregation, how many updates had values outside its range."""
        self.fused = self.attacks = self.dropouts = self.noisy_rounds = self.trial_uploads = 0

    def add(self, users: int | list[int], upload_bytes: int, examples: int | Indices) -> None:
        """Count one update from each of these users."""
        self.uploads[users] += 1
        self.upload_bytes[users] += upload_bytes
        self.examples[users] += examples

    def add_keys(self, secure: SecureRound) -> None:
        """Count the bytes of a secure round's keys and shares."""
        self.upload_bytes[list(secure.sent)] += list(secure.sent.values())
        self.key_downloads[list(secure.received)] += list(secure.received.values())

    def state(self, anonymous: bool) -> dict[str, Any]:
        """Return the counts for a checkpoint. If `anonymous`, they do not tell who took part."""
        users = np.arange(0) if anonymous else np.flatnonzero(self.downloads)
        state = {name: value[users] if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}
        if anonymous:
            state |= {"fused": 0, "dropouts": 0, "attacks": min(1, self.attacks)}
        return state | {"users": users}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back the counts that `state` returned."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                value[state["users"]] = state[name]
            else:
                setattr(self, name, state[name])

    def add_trial(self, trial: "UsageCounts", users: Indices) -> None:
        """Add the costs of a tuning trial. `users` gives the number here of each of the trial's users."""
        for name in ("downloads", "upload_bytes", "examples", "key_downloads"):
            getattr(self, name)[users] += getattr(trial, name)
        self.trial_uploads += int(trial.uploads.sum())

    def anonymise(self, cohorts: Cohorts, attackers: Indices, sizes: Indices, size: int) -> None:
        """Replace the real counts by expected ones, since they would reveal who was drawn from a secret seed.

        `sizes` has each user's examples in a round, and `size` is the bytes of an update.
        """
        options = cohorts.options
        self.downloads = np.zeros_like(self.downloads)
        self.downloads[cohorts.population] = options.rounds * cohorts.sampling_rate
        self.uploads = self.downloads * (1 - options.dropouts)
        self.upload_bytes, self.examples = self.uploads * size, self.uploads * sizes * options.epochs
        if options.secure:
            neighbours, _ = graph_for(cohorts.size, options.corrupt_share, options.dropouts, options.security_bits)
            sent, received = key_bytes(neighbours)
            self.upload_bytes += self.downloads * sent
            self.key_downloads = self.downloads * received
        self.attacks = math.ceil(self.uploads[attackers].sum())
        self.dropouts = round((self.downloads - self.uploads).sum())
