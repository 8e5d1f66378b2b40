"""Runs on tables of features, and on numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import silobench
from baselines_fl.client.trainer import Trainer, TrainRequest
from baselines_fl.config.job import Job
from baselines_fl.config.options import CentralOptions, FedAvgOptions, FedLinearOptions
from baselines_fl.methods.single_model import pooled_encoding
from baselines_fl.sites import Sites
from leaf_data.access import Access
from leaf_data.loading import load_federation, load_own_corpus
from leaf_data.options import DataOptions
from leaf_data.readers.features import read_column
from silo_core.context import Context
from tests.support.command_line import call, output_of
from tests.support.tables import patients, run, with_labels

READING = ["local-linear", "local-trees", "fed-linear", "fed-linear-personal", "fed-trees-personal", "fed-linear-dp"]
SEEDED = {"fed-linear-dp": {"secret_seed": False}}
FOREST = "sklearn.ensemble:RandomForestClassifier"


@pytest.mark.parametrize("labels", ["class", "three", "ordinal", "multi-label", "number"])
def test_every_method_learns_every_kind_and_its_saved_model_repeats_the_run(labels):
    table, kind = with_labels(patients(900), labels), labels.replace("three", "class")
    estimator = "sklearn.linear_model:Ridge" if kind in ("number", "ordinal") else "sklearn.naive_bayes:GaussianNB"
    options = SEEDED | {"fedavg": {"rounds": 8, "tune": False}, "local-estimator": {"estimator": estimator}}
    methods = [*READING, "fedavg", "local-estimator"]
    done = run(table.rename_axis("row"), ["user-majority", *methods], kind=kind, options=options, id_column="row")
    scores = done.user_scores.mean() * (-1 if kind in ("number", "ordinal") else 1)
    assert (scores[methods] > scores["user-majority"] + 0.1 * abs(scores["user-majority"])).all(), scores
    is_test = table.index.astype(str).isin(done.predictions["example"])
    history, inputs = (table[side & (table["user"] == "site1")] for side in (~is_test, is_test))
    for name in methods:
        model = silobench.Model(done.folder / "models" / name, trust_code=True).for_user(history, history["label"])
        made = done.predictions.query("method == @name").set_index("example")["prediction"][inputs.index.astype(str)]
        if kind == "number":
            np.testing.assert_allclose(np.float64(model.predict(inputs)), made.astype(float), rtol=1e-6)
            assert len(set(made)) == len(made)
        else:
            assert model.predict(inputs.drop(columns="label").to_dict("records")) == made.tolist()


@pytest.mark.page
def test_few_large_users_are_sites_from_the_file_to_predictions():
    table = with_labels(patients(1500, 4))
    table = pd.concat([table.query("user != 'site3'"), table.query("user == 'site3'")[:16]])
    table.to_csv("table.csv", index=False, sep=";", decimal=",")
    printed = " ".join(output_of("run", "table.csv", "--out", "run", "--looks", "1", "--refits", "0").split())
    verdict, done = printed[printed.index(" On 4 sites") :], silobench.Run("run")
    assert "user" not in verdict and "phone" not in verdict and "noise that hides each record" in verdict
    assert "ε protects one record" in printed and done.decision["population"] == "fixed"
    local, federated = done.decision["finalists"].values()
    for site, own in done.decision["by_site"].items():
        assert own["difference"] == pytest.approx(
            done.user_scores.loc[site, federated] - done.user_scores.loc[site, local]
        )
        assert f"for {site}, {100 * own['difference']:+z.1f} [" in verdict
    assert len(done.decision["by_site"]) == 4 and "site3" not in Path("run/report.html").read_text(encoding="utf-8")
    assert not any(
        "model" in method["options"] or method["options"].get("encoder") for method in done.results["methods"]
    )

    Path("new.csv").write_text("Ward,user,smoker,dose,age\nwest,site0,no,1.5,88\neast,nobody,?,9,21\nnew,site1,,,\n")
    flags = ["--history", "table.csv", "--out", "made.csv"]
    output_of("predict", "run/models/fed-linear-personal", "new.csv", *flags)
    made = pd.read_csv("made.csv")
    assert made["prediction"].tolist()[:2] == ["ill", "well"] and made["p(ill)"].between(0, 1).all() and len(made) == 3
    Path("new.csv").write_text("user,dose,age\nsite0,1.5,88\n")
    assert call("predict", "run", "new.csv")[0] == 2
    output_of("report", "run", "--examples", "--out", "examples.html")
    assert "; ward: west; smoker: " in Path("examples.html").read_text(encoding="utf-8")


def test_federated_sums_give_the_regression_on_the_pooled_rows():
    table = with_labels(patients(400, 5), "three").assign(split=["train"] * 300 + ["test"] * 100).rename_axis("row")
    runs = run(table, ["fed-linear"], id_column="row"), run(table.assign(user="one"), ["local-linear"], id_column="row")
    scores = [np.stack(done.predictions.sort_values("example")["label_scores"]) for done in runs]
    np.testing.assert_allclose(*np.exp(scores), atol=1e-4)


def test_many_users_stay_a_sample_and_are_protected_whole():
    done = run(with_labels(patients(400, 40)), ["local-linear", "fed-linear-dp"], options=SEEDED)
    assert done.decision["population"] == "sampled" and done.decision["by_site"] is None
    assert done.results["methods"][1]["details"]["protected_unit"] == "user"
    assert run(with_labels(patients()), READING[::2], population="sampled").decision["population"] == "sampled"


def test_the_margin_for_numbers_is_a_share_of_their_spread():
    table = with_labels(patients(), "number")
    usual = np.ptp(table["label"].quantile([0.25, 0.75]).to_numpy())
    table.loc[:1, "label"] = 1e9
    assert run(table, ["majority"], kind="number").results["spread"] == pytest.approx(usual, rel=0.1)


def test_equal_features_are_suspect_only_if_the_labels_are_equal_too():
    table = with_labels(patients())
    assert run(table[["user", "ward", "smoker", "label"]], READING[::2]).decision["inputs"] == "all"
    assert run(pd.concat([table, table[:300]]), READING[::2]).decision["inputs"] == "unseen"


@pytest.mark.parametrize("kind", ["class", "number"])
def test_a_text_counts_beside_features_and_alone(tiny_encoder, kind):
    random = np.random.default_rng(0)
    is_good, x = random.random(400) < 0.5, random.normal(size=400)
    table = pd.DataFrame({"user": np.arange(400) % 2, "text": np.where(is_good, "good day", "bad night"), "x": x})
    table["label"] = 4.0 * is_good + 2 * x - 2
    methods = ["local-linear", "fed-linear-personal"]
    options = {name: {"encoder": tiny_encoder} for name in methods}
    if kind == "class":
        both = run(
            with_labels(table.assign(age=0).round(2))[table.columns], methods, options=options, feature_columns="x"
        )
        assert (both.user_scores.mean() > 0.93).all()
        inputs = [{"text": "good day", "x": -0.3}, {"text": "bad night", "x": 0.3}]
        assert silobench.Model(both.folder / "models" / methods[1]).predict(inputs) == ["ill", "well"]
    else:
        alone = run(
            table.assign(label=table["label"] - 1.9 * x), methods, options=options, kind=kind, repeats="legitimate"
        )
        assert (alone.user_scores.mean() < 0.12).all()
        made = silobench.Model(alone.folder / "models" / methods[0]).for_user(table["text"], 4.0 * is_good + 0.25)
        assert float(made.predict(["good day"])[0]) == pytest.approx(4.25, abs=0.02)


def test_an_estimator_can_be_named_as_the_method():
    table = with_labels(patients(200))
    table.loc[table["user"] == "site0", "label"] = "ill"  # one class, which most estimators refuse
    options = {"RandomForestClassifier": {"estimator_options": {"n_estimators": 5}}}
    first, second = (run(table, [FOREST], options=options, out=out) for out in "ab")
    assert first.table["privacy"].tolist() == ["local"] and first.user_scores.loc["site0"].item() == 1
    assert first.predictions["prediction"].equals(second.predictions["prediction"])
    with pytest.raises(silobench.InputError, match="needs a regressor"):
        run(with_labels(patients(200), "number"), [FOREST], kind="number")


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 8, "top_k": 0.5},
        {"secure": True},
        {"strategy": "median"},
        {"epsilon": 50, "secret_seed": False, "rounds": 30},
    ],
)
def test_update_steps_work_on_the_network(options):
    table = with_labels(patients(1200, 60))
    done = run(
        table, ["majority", "fedavg"], options={"fedavg": {"rounds": 15, "tune": False, "learning_rate": 0.4} | options}
    )
    assert done.table["score"].iloc[1] > done.table["score"].iloc[0] + 0.12
    assert 40 < (done.results["methods"][1]["epsilon"] or 50) <= 50


@pytest.mark.parametrize("unit", ["record", "user"])
def test_private_sums_have_the_noise_and_the_epsilon_that_they_claim(unit):
    with_labels(patients(300)).to_csv("table.csv", index=False)
    reading = DataOptions(test_fraction=0.25)
    federation = load_federation(load_own_corpus(Path("table.csv"), reading), ["ill", "well"], reading)
    access, options = (
        Access(federation, federation.population),
        FedLinearOptions(epsilon=2, unit=unit, secret_seed=False),
    )
    with Sites(access, options.of_the_sum(), Context()) as sites:
        sums = [sites.sum(lambda own: np.eye(1, 20_000)[0] * len(own))[0].numpy() for _ in range(6)]
    noise = sites.budget.multiplier
    assert (
        np.std(sums[0][1:]) == pytest.approx(noise, rel=0.03)
        and abs(np.corrcoef(sums[0][1:], sums[1][1:])[0, 1]) < 0.03
    )
    counted = federation.train_sizes.sum() if unit == "record" else 3  # a whole user is clipped to 1
    assert np.mean([total[0] for total in sums]) == pytest.approx(counted, abs=1.5 * noise)
    assert 1.98 < access.ledger.spent[0] <= 2


@pytest.mark.parametrize("secure", [False, True])
def test_for_sites_the_network_protects_records(secure):
    private = {"epsilon": 4, "secret_seed": False, "rounds": 20, "secure": secure}
    compressed = private | {"method": "fedavg", "bits": 8, "secure": False, "rounds": 1}
    done = run(
        with_labels(patients(2000)), ["fedavg", "compressed"], options={"fedavg": private, "compressed": compressed}
    )
    assert [method["details"]["protected_unit"] for method in done.results["methods"]] == ["record", "user"]
    assert done.table["score"].iloc[0] > 0.75 and done.results["methods"][0]["epsilon"] <= 4


def test_one_record_moves_a_sites_update_by_at_most_the_clip():
    with_labels(patients(60, 1)).to_csv("table.csv", index=False)
    reading = DataOptions(test_fraction=0.25)
    federation = load_federation(load_own_corpus(Path("table.csv"), reading), ["ill", "well"], reading)
    encoding = pooled_encoding(Access(federation, federation.population), CentralOptions())
    options, updates = FedAvgOptions(model="mlp", epsilon=1, unit="record", clip=0.1), []
    for most in (30, 31):
        job = Job(federation=federation.folder, options=options, context=Context(), encoding=encoding)
        trainer = Trainer(job.changed(max_examples=most))
        updates.append(trainer.train_client(TrainRequest(0, 1, trainer.learner.flat())).update)
    assert float((updates[1] - updates[0]).norm()) == pytest.approx(0.1, rel=1e-3) and updates[0].norm() > 0.2


def test_sites_with_texts_are_protected_by_the_record_too(tiny_encoder):
    table = pd.DataFrame({"user": np.arange(600) % 3, "label": ["up", "down"] * 300})
    table["text"] = np.where(table["label"] == "up", "good day", "bad night")
    options = {"model": tiny_encoder, "epsilon": 20, "personalise": False, "secret_seed": False}
    done = run(table, ["fed-ridge"], options={"fed-ridge": options})
    assert done.results["methods"][0]["details"]["protected_unit"] == "record" and done.table["score"].item() == 1


def test_a_private_model_has_no_trace_of_a_rare_category_or_value():
    table = with_labels(patients(2000))
    table.loc[:3, ["ward", "age"]] = "secret", 10**6
    done = run(table, ["fed-linear", "fed-linear-dp"])
    plain, private = (
        json.loads((done.folder / "models" / name / "table-model.json").read_bytes())["model"]["encoding"]
        for name in ("fed-linear", "fed-linear-dp")
    )
    # Without noise, too, the four rows of the fourth ward are too few to be encoded.
    assert len(set(plain["category_codes"]) & set(private["category_codes"])) == len(plain["category_codes"]) == 3
    (secret,) = read_column(pa.array(["secret"]), ".")[1]
    assert secret not in private["category_codes"]
    assert private["high"][0] == 128 and done.results["methods"][1]["epsilon"] <= 4


def test_on_school_with_dp_for_each_record_personalising_beats_both(real_data):
    """As in Liu, Hu, Wu and Smith (2022)."""
    private = {"method": "fed-linear", "epsilon": 6, "unit": "record", "secret_seed": False, "secure": False}
    options = {"plain": private | {"personalise": False}, "personalised": private}
    settings = {"user_column": "school", "label_column": "score", "kind": "number", "metric": "mse", "split_seed": 1}
    scores = run(real_data("school/school.csv.gz"), ["local-linear", *options], options=options, **settings).table[
        "score"
    ]
    assert scores.iloc[2] < 0.98 * scores.iloc[:2].min()
