"""What the users really sent, received and trained on."""

import numpy as np

from leaf_data.grouping import Indices


class Tally:
    def __init__(self, users: int) -> None:
        self.downloads, self.uploads, self.upload_bytes, self.examples = np.zeros((4, users), np.int64)
        """For each user. An example counts each time that it is trained on."""
        self.fused = self.attacks = self.dropouts = self.noisy_rounds = self.trial_uploads = 0

    def add(self, users: int | list[int], upload_bytes: int, examples: int | Indices) -> None:
        self.uploads[users] += 1
        self.upload_bytes[users] += upload_bytes
        self.examples[users] += examples

    def absorb(self, trial: "Tally", users: Indices) -> None:
        """Add the costs of a trial, whose users are these of ours."""
        for name in ("downloads", "upload_bytes", "examples"):
            getattr(self, name)[users] += getattr(trial, name)
        self.trial_uploads += int(trial.uploads.sum())
