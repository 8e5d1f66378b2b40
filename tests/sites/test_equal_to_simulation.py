"""Real sites give the scores and the verdict of a simulation on their joined files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import silobench
from tests.support import sites, tweets
from tests.support.command_line import output_of

LINEAR = ["--methods", "user-majority,local-linear,fed-linear,fed-linear-personal"]


def both(table, classes, *flags, points=0.004):
    sites.write_files(table)
    sites.init(*(["--classes", classes] if classes else []), *flags)
    sites.finish_in_threads()
    Path("classes.toml").write_text("".join(f'"{name}" = "{name}"\n' for name in classes.split(",") if name))
    output_of("run", "all.csv", "--out", "simulated", *(["--classes", "classes.toml"] if classes else []), *flags)
    sites.assert_same_verdict("real", "simulated", points)
    return silobench.Run("real"), silobench.Run("simulated")


def texts():
    table = pd.DataFrame(tweets.rows(users=3, each=60), columns=["label", "site", "text"])
    return table.assign(site=np.repeat(sites.NAMES, 60), label=np.where(table["label"], "good", "bad"))


def test_a_table_with_further_seeds_and_each_sites_own_gain():
    flags = ["--methods", "local-linear,fed-linear,fed-linear-dp", "--set", "fed-linear-dp.secret_seed=false"]
    real, simulated = both(sites.patients(), "ill,well", *flags, "--set", "fed-linear-dp.epsilon=20", "--margin", "0")
    assert real.decision["folds"] == 4 and real.decision["by_site"] is None
    assert any("further seed" in name for name in real.results["real_sites"]["parts"]["all"]["methods"])
    for name, theirs in simulated.decision["by_site"].items():
        assert list(own := silobench.Run(f"study/{name}/run").decision["by_site"]) == [name]
        assert own[name]["difference"] == pytest.approx(theirs["difference"])
        assert own[name]["interval"] == pytest.approx(theirs["interval"], abs=0.01)


def test_skewed_classes_of_which_one_site_lacks_one():
    table = sites.patients()
    table.loc[(table["lab0"] > 1.5) & (table["site"] != "a"), "label"] = "grave"
    table.loc[table["lab0"] < 0.6, "label"] = "well"
    real, _ = both(table, "grave,ill,well", *LINEAR, points=0.01)
    assert real.results["metric"] == "balanced-accuracy"


def test_numbers_have_the_margin_of_all_sites_spread():
    table = sites.patients()
    table["label"] = (1e6 * (9 + table["lab0"] + table["lab1"] ** 2 + 3 * (table["site"] == "b"))).round()
    real, simulated = both(table, "", "--kind", "number", *LINEAR, points=1e4)
    assert real.results["spread"] == pytest.approx(simulated.results["spread"], rel=0.01)


def test_sites_with_users_of_their_own_of_whom_some_have_no_history():
    table = sites.patients((200, 200, 200))
    table["user"] = [f"u{row // 5 if row % 200 < 125 else row}-{site}" for row, site in enumerate(table["site"])]
    flags = ["--users", "all", "--test-budget", "all", "--test-fraction", "0.5", "--looks", "1", "--margin", "40"]
    sites.write_files(table)
    sites.init("--classes", "ill,well", *LINEAR, *flags)
    sites.finish_in_threads()
    output_of("run", "all.csv", "--out", "simulated", *LINEAR, *flags)
    ours, theirs = (silobench.Run(folder).decision for folder in ("real", "simulated"))
    assert ours["population"] == "sampled" and ours["decision"] == theirs["decision"] == "local"
    # Each site weights its own users with one example, so the means are close and not equal.
    for part in (lambda own: own, lambda own: own["by_history"]["with"], lambda own: own["by_history"]["without"]):
        assert part(ours)["users"] == part(theirs)["users"]
        assert part(ours)["interval"] == pytest.approx(part(theirs)["interval"], abs=0.015)


def test_texts_with_ridge_regression_a_wrapper_and_tuned_federated_averaging(tiny_encoder):
    names = ["local-ridge", "fed-ridge", "fed-ridge-dp", "fedavg-frozen"]
    flags = [word for name in names for word in ("--set", f"{name}.model={tiny_encoder}")]
    for option in ("fedavg-frozen.rounds=4", "fed-ridge-dp.secret_seed=false", "adapted.wraps=fed-ridge"):
        flags += ["--set", option]
    flags += ["--methods", ",".join([*names, "adapted"]), "--refits", "0", "--repeats", "legitimate"]
    real, simulated = both(texts(), "bad,good", *flags, points=0.01)
    rates = [run.results["methods"][3]["details"]["tuned_learning_rate"] for run in (real, simulated)]
    assert rates[0] == rates[1]


def test_a_learning_rate_for_numbers_is_chosen_on_one_scale():
    table = sites.patients()
    table["label"] = (table["lab0"] + table["lab1"]) * np.where(table["site"] == "b", 50, 1)
    flags = ["--kind", "number", "--methods", "local-linear,fedavg", "--set", "fedavg.rounds=2", "--looks", "1"]
    runs = both(table, "", *flags, "--refits", "0", "--feature-columns", "+lab*", points=1)
    ours, theirs = ([trial["score"] for trial in run.results["methods"][1]["details"]["tuning"]] for run in runs)
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_a_network_with_noise_for_each_record():
    options = ["rounds=5", "epsilon=8", "secret_seed=false"]
    flags = [word for option in options for word in ("--set", f"fedavg.{option}")]
    both(sites.patients(), "ill,well", "--methods", "local-linear,fedavg", "--looks", "1", "--refits", "0", *flags)


@pytest.mark.parametrize(("kind", "classes"), [("ordinal", "1,2,3"), ("multi-label", "x,y")])
def test_ratings_and_several_labels(kind, classes):
    table = sites.patients()
    high, low = table["lab0"] > 0.3, table["lab1"] + table["lab2"] > 0
    table["label"] = 1 + high * 1 + low if kind == "ordinal" else np.where(high, np.where(low, "x|y", "x"), "y")
    both(table, classes, "--kind", kind, *LINEAR, "--looks", "1", "--feature-columns", "+lab*,ward", points=0.01)


def test_inputs_that_a_site_has_trained_on_do_not_decide():
    table = sites.patients()
    real, simulated = both(pd.concat([table, table[::3]]), "ill,well", *LINEAR, "--looks", "1", points=0.01)
    assert real.decision["inputs"] == simulated.decision["inputs"] == "unseen"
    assert json.loads(Path("study/a/run/results.json").read_text())["real_sites"]["parts"]["all/unseen/own site"]
