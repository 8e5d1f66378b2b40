import numpy as np
import pytest

from reports.analysis.comparison import Comparison
from reports.analysis.confusions import Confusions
from reports.analysis.verdict import verdict_of
from reports.costs.bill import DEVICES
from reports.render import plain
from reports.sections import users as incentives
from reports.statistics.uncertainty import Measured, joint_intervals, resampled_sums
from reports.wording import decision
from silo_core.metrics import METRICS
from tests.support import runs


def compare(folder, users=200, **chances):
    kinds = {"habit": ("user-majority", "local"), "icl": ("few-shot", "local"), "fl": ("fedavg", "federated")}
    kinds |= {"dp": ("fedavg", "federated-dp"), "pooled": ("few-shot", "pooled"), "everyone": ("majority", "pooled")}
    return Comparison([runs.write(folder, {name: (*kinds[name], p) for name, p in chances.items()}, users)])


@pytest.mark.parametrize(
    ("chances", "headline"),
    [
        ({"habit": 0.5, "icl": 0.6, "fl": 0.8}, "Federate: use fl"),
        ({"habit": 0.5, "icl": 0.8, "fl": 0.6}, "Stay local: use icl"),
        ({"habit": 0.5, "icl": 0.7, "fl": 0.71, "pooled": 1}, "Not decided yet: icl or fl"),
        ({"habit": 0.8, "icl": 0.5, "fl": 0.7}, "Stay local: use habit"),
        ({"habit": 0.7, "icl": 0.78, "fl": 0.55}, "Stay local: use icl"),
        ({"habit": 0.7, "fl": 0.72}, "Not decided yet: habit or fl"),
        ({"habit": 0.6, "fl": 0.75, "everyone": 0.9}, "Federate: use fl"),
        ({"habit": 0.5, "icl": 0.7}, "Not decided yet"),
    ],
)
def test_the_headline(tmp_path, chances, headline):
    assert decision.headline(verdict_of(compare(tmp_path, **chances))) == headline


def test_majorities_are_a_caution_that_no_pooled_method_lifts(tmp_path):
    def cautions(name, **chances):
        comparison = compare(tmp_path / name, **chances)
        said = decision.sentences(comparison, verdict_of(comparison), DEVICES["phone"], ["."])
        return [sentence for sentence in said if sentence.startswith("Caution: No method that reads")]

    (own,) = cautions("a", habit=0.7, fl=0.7)
    assert "the user's own commonest label" in own and cautions("b", habit=0.7, fl=0.7, pooled=0.9) == [own]
    (shared,) = cautions("c", habit=0.6, fl=0.75, everyone=0.9)
    assert "everyone's commonest label" in shared and not cautions("d", habit=0.6, fl=0.75, everyone=0.5)


def test_the_verdicts_interval_grows_with_the_spread_between_seeds(tmp_path):
    def verdict(name, chances):
        both = [{"icl": ("few-shot", "local", 0.7), "fl": ("fedavg", "federated", chance)} for chance in chances]
        seeds = [runs.write(tmp_path / f"{name}{n}", methods, 200, 20, seed=n) for n, methods in enumerate(both)]
        return verdict_of(Comparison(seeds))

    assert verdict("steady", [0.75, 0.75, 0.75]).decision.choice == "federate"
    assert verdict("varied", [0.68, 0.75, 0.82]).decision.choice == "undecided"


def test_with_several_seeds_the_next_step_names_the_method_that_they_chose(tmp_path):
    methods = {"icl": ("few-shot", "local", 0.6), "fl": ("fedavg", "federated", 0.8)}
    comparison = Comparison([runs.write(tmp_path / f"seed-{n}", methods, 200, seed=n) for n in range(2)])
    assert f"silobench predict {tmp_path}/seed-0/models/fl inputs.csv" in plain.verdict_text(comparison)


def test_incentives_count_by_the_runs_metric():
    # The local method gets 3 of 4 right by always answering a. The federated one gets 2, but one of each class.
    labels, local, federated = (np.array(list(text), object) for text in ("aaab", "aaaa", "abbb"))
    found = incentives.count_by_class(METRICS["balanced-accuracy"], labels, np.zeros(4, np.intp), local, federated)
    assert found.seen.tolist() == found.by_chance.tolist() == [0, 0, 1]


def test_the_words_say_if_a_finalist_does_not_fit_the_device(tmp_path):
    comparison = compare(tmp_path, icl=0.6, fl=0.9)
    small = DEVICES["phone"].model_copy(update={"memory_gb": 0.03})
    (cost,) = decision.words(comparison, verdict_of(comparison), small, ["."]).cost
    assert "downloads 100 MB and needs 100 MB of memory. It fits the phone only at 4 bits or fewer." in cost


def test_picking_the_best_of_many_does_not_make_a_winner():
    """Eight local methods, all as good as the federated one. An interval for the best alone would often cry wolf."""
    random, all_hold, naive_wins = np.random.default_rng(0), 0, 0
    for _ in range(300):
        scores = random.binomial(6, random.beta(1.4, 0.6, (60, 1)), (60, 9)) / 6
        gaps = scores[:, 1:] - scores[:, :1]
        resampled = resampled_sums(gaps) / 60
        figures = [Measured(gaps[:, n].mean(), resampled[:, n], 60, limits=(-1, 1)) for n in range(8)]
        ends = np.array(joint_intervals(figures))
        all_hold += ((ends[:, 0] <= 0) & (ends[:, 1] >= 0)).all()
        naive_wins += np.quantile(resampled[:, gaps.mean(axis=0).argmax()], 0.025) > 0
    assert all_hold / 300 == pytest.approx(0.95, abs=0.035) and naive_wins / 300 > 0.08


def test_incentives_beside_chance():
    # Sums 2, 0, -1 and 0.
    found = incentives.count(np.array([1.0, 1, 1, -1, -1, 0, 0, 0]), np.repeat(np.arange(4), 2))
    assert found.seen.tolist() == [1, 2, 1]
    # Two of the eight differences, drawn for a user, are above 0 in 3 + 9 of 28 ways and below in 1 + 6.
    assert found.by_chance == pytest.approx(np.array([12, 9, 7]) / 28 * 4, abs=0.1)


def test_precision_and_recall_agree_with_scikit_learn(tmp_path):
    from sklearn.metrics import precision_recall_fscore_support

    run = runs.write(tmp_path, runs.many(1), 30, classes=list("cab"))
    found = Confusions.of(comparison := Comparison([run]), comparison.entries["fedavg-1"])
    precision, recall, _, support = precision_recall_fscore_support(
        run.predictions["label"], run.predictions["prediction"], labels=list("cab")
    )
    np.testing.assert_allclose([found.precision, found.recall, found.support], [precision, recall, support])


def test_the_whole_text_of_a_verdict(tmp_path):
    said = plain.verdict_text(compare(tmp_path, habit=0.5, icl=0.6, fl=0.8, dp=0.55))
    assert " ".join(said.split()) == (
        "Federate: use fl. On 200 users, in mean accuracy of a user, icl (prompted) scores 62.8%, and fl (lstm) 79.9%. "
        "So federating gains +17.1 points (95% interval +12.9 to +21.3). To be worth it, it must gain over 2. "
        "icl sends nothing; a phone downloads 200 MB and needs 200 MB of memory. fl sends model updates (3 MB from a "
        "user who takes part); a phone downloads 3 MB and needs 3 MB of memory. With icl, nothing is revealed. With "
        "fl, the server sees each user's own update, which can reveal their data. With differential privacy (noise "
        "that hides each user in the model; ε=2, lower hides more), dp scores 55.6%, 24.3 points less than fl. "
        "200 users are too few for it. The noise follows from the run's seed, so it is only simulated, and protects no "
        "model. Next, use fl. Most methods can be exported for an app. To predict, given a table of new inputs and a "
        "table of the users' labelled examples: "
        f"silobench predict {tmp_path} inputs.csv --history labelled.csv --out predicted.csv"
    )
