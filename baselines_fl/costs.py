"""What a model costs each user: counts of what they sent and trained on, times the measured cost of an example."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from baselines_fl.client import optimisation
from baselines_fl.config.job import Cohorts
from baselines_fl.models.learner import Learner
from baselines_fl.steps.secure_aggregation import SecureRound, graph_for, key_bytes
from foundation_models.architectures import countable, counted
from foundation_models.encoders.encoder import Encoder
from leaf_data.access import Access
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.federation.federation import Cap
from silo_core.outcome import UserCosts, added, by_user, user_costs
from silo_core.runtime.progress import untimed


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


SAMPLE = 16
"""On so many examples, the cost of one is measured."""


@dataclass
class Training:
    """The record of how a model was fitted, for its result. It is not saved with the model."""

    max_examples: Cap
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    client_updates: int | None = None
    last_round: int = 0
    costs: dict[str, np.ndarray] = field(default_factory=dict)
    """What it cost each user of the data, by the names of `silo_core.outcome.COSTS`."""


def of_learning(
    learner: Learner, examples: Examples, options: Any, seen: np.ndarray, sizes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the FLOPs and the added memory of users who have `sizes` examples, and train on `seen` over all passes.

    One example's costs are measured on a sample of `examples`. Training holds gradients, AdamW's moments and
    activations.
    """
    sample, activations = _sample(examples), dict[int, int]()
    with untimed(), countable(learner, learner.device):
        held = [*learner.parameters(), *learner.frozen_model.parameters]
        parameters = {value.untyped_storage().data_ptr() for value in held}

        def keep(value: torch.Tensor) -> torch.Tensor:
            if (storage := value.untyped_storage()).data_ptr() not in parameters:
                activations[storage.data_ptr()] = storage.nbytes()
            return value.detach()

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda value: value):
            flops = counted(lambda: optimisation.backward(learner.eval(), sample, 1.0))
        learner.zero_grad()
    count, at_once = max(1, len(sample)), np.minimum(sizes, min(options.batch_size, learner.examples_at_once))
    copies = 3 if options.optimizer == "adamw" else 1
    memory = learner.flat().nbytes * copies + sum(activations.values()) / count * at_once
    return {"training_flops": flops / count * seen, "memory_bytes": memory * (seen > 0)}


def of_traffic(usage: UsageCounts, cohorts: Cohorts, model_bytes: int) -> dict[str, np.ndarray]:
    """Return what each user received and sent. In decentralised training, they exchange models with each neighbour."""
    download, recipients = usage.downloads * model_bytes + usage.key_downloads, 1
    if neighbours := cohorts.options.neighbours:
        # With sampling, a model also comes from the last round's user, and goes to the next round's.
        peers, is_sampled = min(neighbours, cohorts.size - 1), cohorts.sampling_rate < 1
        download, recipients = peers * usage.upload_bytes + download * is_sampled, peers + is_sampled
    return {"download_bytes": download, "upload_bytes": usage.upload_bytes * recipients}


def of_users(
    access: Access, learner: Learner, encoder: Encoder | None, training: Training, own: dict[str, np.ndarray]
) -> UserCosts:
    """Return the scored users' costs: of the training, of their `own` fine-tuning, and of holding and using the model.

    A user who trains a head embeds their examples once.
    """
    users, tests, size = len(access.scored), _sample(access.test_inputs()), _model_bytes(learner)
    with untimed(), countable(learner, learner.device), torch.no_grad():
        inference = counted(lambda: learner.eval().predict(tests)) / len(tests) * access.test_sizes
    spent = {name: values[access.scored] for name, values in training.costs.items()}
    spent["training_flops"] = spent.get("training_flops", np.zeros(users)) + own.get("training_flops", 0)
    spent["memory_bytes"] = np.maximum(spent.get("memory_bytes", 0), own.get("memory_bytes", 0))
    held = {"download_bytes": size, "storage_bytes": size, "memory_bytes": _bytes_in_memory(learner)}
    using = user_costs(users, inference_flops=inference, shared_bytes=learner.frozen_model.file_bytes, **held)
    total = added(using, user_costs(users, **spent))
    if encoder is None:
        return total
    most, chance = training.max_examples, 1 if own else training.details.get("chance_to_be_drawn", 1)
    embedding = by_user(encoder.flops(access.train_inputs(most)), access.train_sizes(most)) * chance
    for_tests = by_user(encoder.flops(access.test_inputs()), access.test_sizes)
    return added(total, encoder.costs(embedding * (spent["training_flops"] > 0), for_tests))


def size_details(learner: Learner, encoder: Encoder | None) -> dict[str, Any]:
    """Return what a result stores about the size of its model."""
    frozen = learner.frozen_model.parameters
    count = sum(value.numel() for value in [*learner.parameters(), *frozen])
    if encoder:
        facts = encoder.facts()
        return facts | {"parameters": facts["parameters"] + count, "model_bytes": facts["model_bytes"] + 4 * count}
    return {"parameters": count} | ({"model_bytes": _bytes_in_memory(learner)} if frozen else {})


def _sample(examples: Examples) -> Examples:
    return examples.take(np.linspace(0, len(examples) - 1, min(len(examples), SAMPLE)).astype(int))


def _model_bytes(learner: Learner) -> int:
    """Return the bytes that a device downloads and stores."""
    own = sum({value.data_ptr(): value.nbytes for value in learner.state_dict().values()}.values())
    return own + learner.frozen_model.file_bytes


def _bytes_in_memory(learner: Learner) -> int:
    frozen = learner.frozen_model
    return _model_bytes(learner) - frozen.file_bytes + sum(value.nbytes for value in frozen.parameters)
