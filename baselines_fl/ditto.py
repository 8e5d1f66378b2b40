"""Ditto (Li et al. 2021), and the example of a custom client. It uses only the public `Turn`.

Beside the shared model w, each user keeps a personal one v that minimises loss(v) + pull/2 |v - w|². The paper
resumes from the last v. Here the offset v - w is kept, since a user may sit out hundreds of rounds while w moves on.
"""

import torch

from baselines_fl.client.trainer import Turn


class Ditto:
    """A client that trains a personal model beside the shared one. `pull` keeps the two close."""

    def __init__(self, pull: float = 0.1) -> None:
        if not pull >= 0:
            raise ValueError("pull must be 0 or more")
        self.pull = pull

    def train(self, turn: Turn) -> None:
        """Update the user's personal model, and then train the shared model as usual."""
        # A personal model changes nothing for others, so it matters only where it is scored.
        if turn.scored:
            shared = {name: value.clone() for name, value in turn.model.state_dict().items()}
            self.personalise(turn)
            for name, value in turn.model.named_parameters():
                turn.state[name] = value.detach() - shared[name]
            turn.model.load_state_dict(shared)
        turn.fit()

    def personalise(self, turn: Turn) -> None:
        """Turn `turn.model` into the user's personal model and train it. Also called once before their predictions."""
        shared = [value.detach().clone() for value in turn.model.parameters()]
        with torch.no_grad():
            for name, value in turn.model.named_parameters():
                value.add_(turn.state.get(name, 0))
        turn.fit(self.pull, towards=shared)
