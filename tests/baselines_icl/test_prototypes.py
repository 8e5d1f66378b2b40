import numpy as np

from baselines_icl.similarity import similarities

AXES = np.eye(2, dtype=np.float32)


def nearest(*arguments, centre):
    return similarities(*arguments, centre).argmax(axis=1).tolist()


def test_own_examples_pull_a_class_towards_them():
    tests, none = np.float32([[0.8, 0.6], [1, 0]]), np.zeros((0, 2), np.float32)
    assert nearest(tests, none, [], AXES, centre=False) == [0, 0]
    # Class 1 becomes (0, 1) + (0.8, 0.6), whose cosine with the first input is 0.89, above class 0's 0.8.
    assert nearest(tests, tests[:1], [1], AXES, centre=False) == [1, 0]


def test_without_descriptions_only_a_class_that_the_user_has_can_win():
    assert nearest(-AXES, AXES[:1], [1], 0 * AXES, centre=True) == [1, 1]
