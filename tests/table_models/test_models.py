"""The models of tables, against scikit-learn and known answers."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from leaf_data.examples import CATEGORY_CODES, EMPTY
from leaf_data.kinds import Kind
from leaf_data.targets import Targets
from silo_core.metrics import spread_of
from table_models import encoding, linear
from table_models.encoding import Rows
from table_models.losses import Loss
from table_models.predicting import OwnModel, TableModel
from table_models.trees import Boosting

NUMBER = Loss(Targets(Kind.TABLE_NUMBER, []))


def rows_of(x, wanted, codes=None):
    codes = np.zeros(x.shape, np.uint16) if codes is None else codes
    return Rows(np.where(codes, np.nan, x).astype(np.float32), codes, np.zeros((len(x), 0)), wanted.reshape(len(x), -1))


@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_it_is_logistic_regression(classes):
    random, loss = np.random.default_rng(0), Loss(Targets(Kind.TABLE_CLASS, list(classes)))
    x = random.normal(size=(4000, 5))
    labels = np.array(list(classes))[
        (x @ random.normal(size=(5, len(classes))) + random.gumbel(size=(4000, len(classes)))).argmax(1)
    ]
    rows = rows_of(x * [1, 1e-6, 1e6, 1, 1] + [0, 0, 0, 2000, 0], loss.wanted(labels.tolist()))
    scores = loss.answers(OwnModel(rows, loss, False).outputs(rows), 1)[1]
    assert abs(np.exp(scores) - LogisticRegression().fit(x, labels).predict_proba(x)).mean() < 0.005


def test_stray_values_move_neither_the_fit_nor_the_spread():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3))
    y = x @ [1, 2, 3] + random.normal(0, 0.1, 300)
    dirty_x, dirty_y = x.copy(), y.copy()
    dirty_x[0, 0], dirty_y[1] = 1e9, -1e9
    made = OwnModel(rows_of(dirty_x, dirty_y), NUMBER, False).outputs(rows_of(x, y))[:, 0]
    assert abs(made - y).mean() < 0.1 and spread_of(dirty_y) == pytest.approx(spread_of(y), rel=0.02)
    assert spread_of(np.array([0.0] * 90 + [10, 20, 30, 40, 1e9])) < 40


def test_own_intercepts_keep_differences_between_sites_out_of_the_slope():
    random, problems = np.random.default_rng(0), []
    for level in random.normal(size=30):  # sites with a high x have a low y, although within each the slope is 1
        x = random.normal(2 * level, 1, 40)
        problems.append(
            (np.column_stack([x, np.ones(40)]), (x - 6 * level + random.normal(size=40))[:, None], np.zeros((40, 1)))
        )

    def slope(own_penalty):
        start = linear.Linear(weights=np.zeros((1, 2)), noise=3, own_penalty=own_penalty)
        return linear.fit(lambda statistic: sum(map(statistic, problems)), start, NUMBER).weights[0, 0]

    assert slope(None) < 0 and slope(1.0) == pytest.approx(1, abs=0.07)


def test_stored_trees_find_an_interaction():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 4))
    y = 3.0 * (x[:, 0] > 0.3) * (x[:, 1] > -0.5)
    train, test = rows_of(x[:2000], y[:2000]), rows_of(x[2000:], y[2000:])
    errors = {}
    for trees in (False, True):
        stored = TableModel.model_validate_json(OwnModel(train, NUMBER, trees).model.model_dump_json())
        errors[trees] = abs(stored.outputs(test) - test.wanted).mean()
    assert errors[True] < 0.2 < 0.6 < errors[False]
    assert Boosting((x[:500], np.zeros((500, 1)), np.zeros((500, 1))), NUMBER, 1).fit() is None


@pytest.mark.parametrize("kind", [Kind.TABLE_CLASS, Kind.TABLE_MULTI_LABEL, Kind.TABLE_NUMBER])
def test_no_row_adds_more_than_one_to_a_private_sum(kind):
    """That is the sensitivity for which the noise is calibrated."""
    random, loss = np.random.default_rng(0), Loss(Targets(kind, list("abc") * kind.has_classes))
    labels = {"class": list("abc"), "multi-label": ["a|b|c", "", "b"], "number": ["1", "2", "40"]}[kind.target]
    codes = random.choice([0, 0, EMPTY, 5, CATEGORY_CODES - 1], (600, 4)).astype(np.uint16) * np.uint16([0, 0, 1, 1])
    rows = rows_of(random.normal(size=(600, 4)), loss.wanted(labels * 200), codes)
    strays = rows_of(
        random.normal(size=(600, 4)) * 10.0 ** random.integers(-3, 30, (600, 1)),
        rows.wanted * (1e9 if loss.is_numeric else 1),
        codes,
    )
    norms = []

    def total(statistic, prepared=lambda rows: rows):
        whole = statistic(prepared(rows))
        for row in range(0, 600, 7):
            arrays = [
                np.concatenate([own, stray[[row]]])
                for own, stray in zip(vars(rows).values(), vars(strays).values(), strict=True)
            ]
            norms.append(np.linalg.norm(statistic(prepared(Rows(*arrays))) - whole))
        return whole

    shared = encoding.fit(total, rows, loss, dp_noise=0.5)
    start = linear.Linear(weights=np.zeros((len(shared.start), shared.width)), noise=shared.noise)

    def problem(own):
        return shared.matrix(own), own.wanted, np.tile(shared.start, (len(own), 1))

    linear.fit_privately(lambda statistic: total(statistic, problem), start, loss, shared.typical_length, 0.5)
    assert len(norms) == 6 * 86 and 0.9 < max(norms) < 1 + 1e-6
