import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from privacy_audit import defences
from privacy_audit.attacks.extraction import nasty_loss
from privacy_audit.attacks.run_models import Victim
from privacy_audit.options import GRID


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("soften-0", [0.2, 0.4, 0.4], [0, 1, 0]),
        ("soften-0.5", [0.2, 0.2, 0.6], [1 / 11, 1 / 11, 9 / 11]),
        ("soften-5", [32 / 33, 1 / 33, 0], [2 / 3, 1 / 3, 0]),
        ("top-2", [0.1, 0.6, 0.2, 0.1], [0, 0.75, 0.25, 0]),
        ("top-2", [0.25, 0.25, 0.5], [1 / 3, 0, 2 / 3]),
        ("most-least", [0.3, 0.1, 0.6], [0, 0.49999, 0.50001]),
        ("most-least", [0.5, 0.5], [0.50001, 0.49999]),
        # The odds 32 to the power 0.2 are 2, so the sigmoid is 2/3, and 0.5 * (2/3 - 1/2) changes sides.
        ("reverse-sigmoid", [32 / 33, 1 / 33], [32 / 33 - 1 / 12, 1 / 33 + 1 / 12]),
        ("reverse-sigmoid", [1, 0, 0], [0.6, 0.2, 0.2]),
    ],
)
def test_a_defence_on_paper(name, given, expected):
    assert defences.apply(name, np.array([given], float), None)[0].tolist() == pytest.approx(expected)


def test_noise_is_cut_at_zero_and_has_the_named_deviation():
    answers = defences.perturb(np.array([[0.5, 0.3, 0.2]] * 2), np.array([[0.1, -0.5, 0], [-0.9, -0.4, -0.8]]))
    np.testing.assert_allclose(answers, [[0.75, 0, 0.25], [0, 1, 0]])
    # (0.5 + a) / (1 + a + b) is about 0.5 + (a - b) / 2.
    noisy = defences.apply("noise-0.05", np.full((20_000, 2), 0.5), np.random.default_rng(0))
    assert noisy[:, 0].std() == pytest.approx(0.05 / 2**0.5, rel=0.03)


def test_the_nasty_loss_on_paper():
    # At temperature 4 the victim has (3/4, 1/4), and the teacher (1/2, 1/2).
    targets = torch.tensor([[1, 0, 4 * np.log(3), 0]], dtype=torch.float32)
    divergence = 0.75 * np.log(1.5) + 0.25 * np.log(0.5)
    assert float(nasty_loss(torch.zeros(1, 2), targets)) == pytest.approx(np.log(2) - 0.04 * 16 * divergence)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([0, 1e-300, 1e-9, 0.5, 1, 1 + 2e-16, 3]), min_size=2, max_size=12).filter(any))
def test_answers_are_probabilities_and_all_but_noise_keep_the_top_class(weights):
    plain = np.array([weights], float) / sum(weights)
    for name in GRID:
        answers = defences.apply(name, plain.copy(), np.random.default_rng(0))
        assert answers.min() >= 0 and answers.sum() == pytest.approx(1), name
        assert name.startswith("noise") or answers.argmax() == plain.argmax(), name


def test_a_victim_answers_through_its_defence():
    victim = Victim("v", lambda texts: np.tile([0.3, 0.7], (len(texts), 1)))
    assert victim.answers(["a", "b"], "soften-0", 0).tolist() == [[0, 1]] * 2
    assert victim.answers(["c"], "none", 0).tolist() == [[0.3, 0.7]]
