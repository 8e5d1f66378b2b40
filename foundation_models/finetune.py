"""The training loop with which the audit and the guard fine-tune a pretrained model, and the seeding of PyTorch.

Layers such as dropout always use PyTorch's global random generators, so those are seeded, saved and restored.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from silo_core.errors import MethodError
from silo_core.runtime.progress import notice, progress
from silo_core.seeds import derive
from silo_core.storage.checkpoints import Checkpoint

_WARM_UP_SHARE = 0.1
_BATCHES_SORTED_TOGETHER = 16


def epoch_batches(token_ids: Sequence[Sequence[int]], size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Return one epoch's batches in random order, each as indices into `token_ids`.

    The shuffled texts are sorted by length within groups of 16 batches, so that a batch needs little padding.
    """
    lengths, group_size = np.array([len(ids) for ids in token_ids]), size * _BATCHES_SORTED_TOGETHER
    groups = np.split(random.permutation(len(lengths)), range(group_size, len(lengths), group_size))
    order = np.concatenate([group[np.argsort(lengths[group], kind="stable")] for group in groups])
    batches = np.split(order, range(size, len(order), size))
    return [batches[index] for index in random.permutation(len(batches))]


def fine_tune(
    name: str,
    optimiser: torch.optim.Optimizer,
    batches: Sequence[np.ndarray],
    batch_loss: Callable[[np.ndarray], Tensor],
    max_gradient_norm: float | None = None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Take one optimiser step for each batch, with a progress bar labelled `name`.

    The learning rate rises linearly over the first tenth of the steps, and then falls linearly towards zero. With a
    `checkpoint`, an interrupted training resumes. On the CPU it then ends with the same weights.
    """
    steps, warm_up = len(batches), _WARM_UP_SHARE * len(batches)
    peak_rates = [group["lr"] for group in optimiser.param_groups]
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    trained, first_step = [parameter for parameter in parameters if parameter.requires_grad], 0

    def state(steps_done: int) -> dict[str, Any]:
        """Return all that the next step depends on: the trained weights, the optimiser's state and that of dropout."""
        weights = [parameter.detach() for parameter in trained]
        tensors = {"weights": weights, "optimiser": optimiser.state_dict()["state"], "random": torch.get_rng_state()}
        return tree_map(lambda tensor: tensor.cpu().numpy(), tensors) | {"steps_done": steps_done}

    if checkpoint and (saved := checkpoint.load()):
        first_step, saved = saved["steps_done"], tree_map_only(np.ndarray, torch.from_numpy, saved)
        for parameter, values in zip(trained, saved["weights"], strict=True):
            parameter.data.copy_(values)
        states = {int(index): own for index, own in saved["optimiser"].items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
        torch.set_rng_state(saved["random"])
        notice(f"Resuming {name} after step {first_step:,} of {steps:,}.")
    with progress(name, steps, "steps") as advance:
        advance(first_step)
        for step in range(first_step, steps):
            # transformers' linear schedule has other rates: it starts at zero and does not hold its peak for a step.
            for group, peak in zip(optimiser.param_groups, peak_rates, strict=True):
                group["lr"] = peak * min(1, (step + 1) / warm_up, (steps - step) / (steps - warm_up))
            loss = batch_loss(batches[step])
            if not loss.isfinite():
                raise MethodError(f"the loss of {name} is not finite; lower --learning-rate")
            optimiser.zero_grad()
            loss.backward()
            if max_gradient_norm is not None:
                torch.nn.utils.clip_grad_norm_(parameters, max_gradient_norm)
            optimiser.step()
            if checkpoint:
                checkpoint.offer(partial(state, step + 1), last=step + 1 == steps)
            advance(1)


@contextmanager
def seeded(device: str, seed: int, purpose: str, *where: int | str) -> Iterator[None]:
    """Seed PyTorch for the block, from the seed, purpose and `where`. Afterwards the CPU's state is restored."""
    state = torch.get_rng_state()
    # torch.manual_seed seeds every kind of device, which is too slow to do once for each user.
    (torch.default_generator if device == "cpu" else torch).manual_seed(derive(seed, purpose, *where))
    try:
        yield
    finally:
        torch.set_rng_state(state)


def random_state(device: torch.device) -> torch.Tensor:
    """Return the state of the device's global generator, for a checkpoint."""
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def set_random_state(device: torch.device, state: torch.Tensor) -> None:
    """Restore a state that `random_state` returned."""
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)
