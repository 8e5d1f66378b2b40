"""Train many users' linear heads at once, when each takes several gradient steps.

Every user has their own copy of the weights. One batched matrix product takes the first step of all users, the next
their second step, and so on. Each user gets the same batches as alone, and so the same update up to rounding.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from baselines_fl.client.trainer import ClientUpdate, Trainer, TrainRequest
from baselines_fl.models.networks.head import Head
from leaf_data.examples import Examples
from leaf_data.grouping import Indices

_MOST_VALUES = 2**23
"""How many numbers the embeddings, targets and weights of one group of users may have."""
_PADDING = -1


def is_possible(trainer: Trainer) -> bool:
    """Return whether the trainer's users take plain gradient steps on a head, with no custom code."""
    options = trainer.job.options
    return isinstance(trainer.learner, Head) and options.optimizer == "sgd" and not (trainer.client or options.steps)


def train(trainer: Trainer, requests: Iterable[TrainRequest]) -> Iterator[ClientUpdate]:
    """Yield an update for each request of one round, in order."""
    group: list[TrainRequest] = []
    head, values = trainer.learner, 0
    assert isinstance(head, Head)
    padded = min(trainer.job.options.batch_size, int(trainer.sizes.max()))  # no batch is padded beyond this
    for request in requests:
        own = max(int(trainer.sizes[request.user]), padded) * (head.linear.in_features + len(head.classes)) + 2 * len(
            request.start
        )
        is_special = request.wants_loss or request.attack_scale is not None or request.forged is not None
        if is_special or values + own > _MOST_VALUES:
            yield from _train_group(trainer, head, group)
            group, values = [], 0
        if is_special or own > _MOST_VALUES:
            yield trainer.train_client(request)
        else:
            group.append(request)
            values += own
    yield from _train_group(trainer, head, group)


def _train_group(trainer: Trainer, head: Head, requests: Sequence[TrainRequest]) -> Iterator[ClientUpdate]:
    if not requests:
        return
    options, number = trainer.job.options, requests[0].round
    # With the largest users first, those who still have steps to take are always the first few.
    ordered = sorted(requests, key=lambda request: -trainer.sizes[request.user])
    users = [request.user for request in ordered]
    names = trainer.federation.names(users)
    drawn = [trainer.draw_rows(user, name, number) for user, name in zip(users, names, strict=True)]
    examples = trainer.federation.examples.take(np.concatenate([rows for rows, _ in drawn]))
    steps = _steps(drawn, min(options.batch_size, int(trainer.sizes[users[0]])), options.epochs)
    starts = torch.stack([request.start for request in ordered])
    pull = float(requests[0].config.get("proximal-mu", 0))
    updates = _descend(head, starts, examples, steps, trainer.job.learning_rate(number), pull) - starts
    positions = {user: position for position, user in enumerate(users)}
    for request in requests:
        position = positions[request.user]
        sent = trainer.as_sent(updates[position], trainer.client_context(request, names[position]))
        yield ClientUpdate(sent, options.epochs * int(trainer.sizes[request.user]))


def _steps(drawn: Sequence[tuple[Indices, np.random.Generator]], batch_size: int, epochs: int) -> list[Indices]:
    """Return for each step a matrix with a row for each user who takes it: the positions of their batch's examples."""
    batches, first = [], 0
    for rows, random in drawn:
        order = np.arange(first, first + len(rows))
        own = np.full((epochs, -(-len(rows) // batch_size) * batch_size), _PADDING)
        for epoch in range(epochs):
            if epoch > 0:
                order = order[random.permutation(len(order))]
            own[epoch, : len(order)] = order
        batches.append(own.reshape(-1, batch_size))
        first += len(rows)
    return [np.stack([own[step] for own in batches if step < len(own)]) for step in range(len(batches[0]))]


@torch.no_grad()
def _descend(head: Head, starts: Tensor, examples: Examples, steps: list[Indices], rate: float, pull: float) -> Tensor:
    """Return each user's weights after their steps, as a row like that in `starts`. `pull` is FedProx's mu."""
    inputs, offsets = head.inputs(examples)
    targets = torch.from_numpy(head.targets.matrix(examples.labels)).to(inputs)
    loss_weights = (
        targets @ inputs.new_tensor(head.class_weights) if head.class_weights else inputs.new_ones(len(inputs))
    )
    rates = rate * inputs.new_tensor(head.rate_factors)[:, None, None]
    outputs, width = head.linear.weight.shape
    first_weights, first_biases = starts[:, :-outputs].view(-1, outputs, width), starts[:, -outputs:, None]
    weights, biases = first_weights.clone(), first_biases.clone()
    for step in steps:
        batch, users = torch.from_numpy(step).to(inputs.device), len(step)
        is_real, own_inputs = batch != _PADDING, inputs[batch]
        # The axes are user, learning rate, class and example.
        logits = torch.baddbmm(biases[:users], weights[:users], own_inputs.mT).unflatten(1, (len(rates), -1))
        if isinstance(offsets, Tensor):
            logits += offsets[batch].mT[:, None]
        # For both kinds of cross-entropy, the gradient of a logit is its probability minus its target.
        probabilities = logits.sigmoid_() if head.kind.target == "multi-label" else logits.softmax(dim=2)
        shares = loss_weights[batch] * is_real / is_real.sum(dim=1, keepdim=True)
        errors = probabilities.sub_(targets[batch].mT[:, None]).mul_(shares[:, None, None] * rates).flatten(1, 2)
        if pull:
            weights[:users].lerp_(first_weights[:users], rate * pull)
            biases[:users].lerp_(first_biases[:users], rate * pull)
        weights[:users].baddbmm_(errors, own_inputs, alpha=-1)
        biases[:users] -= errors.sum(dim=2, keepdim=True)
    return torch.cat([weights.flatten(1), biases.flatten(1)], dim=1)
