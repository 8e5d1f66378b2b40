"""What a trained model costs each user: the counts from its training, times the measured cost of an example."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from baselines_fl.client import optimisation
from baselines_fl.config.job import Cohorts
from baselines_fl.models.learner import Learner
from baselines_fl.server.usage import UsageCounts
from foundation_models.encoders.encoder import Encoder
from foundation_models.flops import countable, counted
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.federation import Cap
from silo_core.costs import UserCosts, added, by_user, user_costs
from silo_core.runtime.progress import untimed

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
    """What it cost each user of the data, by the names of `silo_core.costs.COSTS`."""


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
