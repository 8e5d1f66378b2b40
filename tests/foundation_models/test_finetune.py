import numpy as np
import pytest
import torch

from foundation_models.finetune import epoch_batches, fine_tune
from silo_core.errors import MethodError


def step_sizes(slope, steps, **settings):
    """How far plain SGD at rate 1 moves one weight down a straight line, in each step."""
    weight, seen = torch.zeros((), dtype=torch.float64, requires_grad=True), []

    def loss(_):
        seen.append(weight.item())
        return slope * weight

    fine_tune("a line", torch.optim.SGD([weight], 1), [np.arange(1)] * steps, loss, **settings)
    return -np.diff([*seen, weight.item()])


def test_the_rate_rises_for_a_tenth_of_the_steps_and_is_never_zero():
    assert step_sizes(1, 20) == pytest.approx([1 / 2, 1, *(np.arange(18, 0, -1) / 18)])


def test_gradients_are_clipped_only_when_asked():
    assert (step_sizes(5, 10)[0], step_sizes(5, 10, max_gradient_norm=2)[0]) == pytest.approx((5, 2))


def test_a_loss_that_is_not_finite_stops_the_training():
    with pytest.raises(MethodError, match="the loss of a line is not finite; lower --learning-rate"):
        step_sizes(float("nan"), 3)


def test_an_epoch_has_each_text_once_in_batches_of_similar_length():
    token_ids = [[0] * (1 + number % 4) for number in range(32)]
    batches = epoch_batches(token_ids, 4, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(32))
    lengths = [{len(token_ids[index]) for index in batch} for batch in batches]
    assert all(len(own) == 1 for own in lengths) and lengths != sorted(lengths, key=min)
