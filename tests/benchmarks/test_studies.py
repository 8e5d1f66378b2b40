import pandas as pd
import pytest

import benchmarks
from benchmarks import catalog
from benchmarks.runner import study_runs
from tests.support import tweets

NAMES = "table1 model-size granularity prompting personalisation case-study privacy-budget attackers users-needed"
MORE_NAMES = "pretraining opt-out scale demonstrations label-entropy non-iid task-privacy map"


@pytest.mark.slow
def test_every_study_is_listed_and_its_settings_hold(cli):
    assert set(catalog.studies()) == {*NAMES.split(), *MORE_NAMES.split()}
    listing = cli("list")[1]
    for study in catalog.studies().values():
        assert study.name in listing
        for step in () if study.steps_from_data else study.steps:
            assert [variant.name for variant in study_runs._settings(step, {}, {}, {}).variants] == list(step.methods)


def test_a_study_draws_its_figure_resumes_and_keeps_its_folder(cli, tmp_path, tiny_lm, tiny_encoder, monkeypatch):
    monkeypatch.setattr("reports.render.page.SECTIONS", [])  # the run's own plots would take most of the time
    command = ["study", "users-needed", "--data=demo", "--users=4", "--out=out"]
    command += [f"--set=zero-shot.model={tiny_lm}", f"--set=fed-ridge.model={tiny_encoder}"]
    command += [f"--set=fedavg-frozen.{setting}" for setting in (f"model={tiny_encoder}", "rounds=1")]
    command += ["--set=fedavg.rounds=1", "--set=fedavg.hidden=2"]
    assert cli(*command)[0] == 0
    numbers = pd.read_csv("out/figures/study.csv").set_index("method")
    scores = benchmarks.Run("out/sent140").table.set_index("method")["user_mean"]
    assert numbers["user_mean_accuracy"].to_dict() == pytest.approx(scores.to_dict()) and set(numbers["data"]) == {
        "synthetic"
    }
    assert (
        numbers.loc["head-30", "users who train"] == 30 and 'id="study"' in (tmp_path / "out/report.html").read_text()
    )
    assert cli(*command)[2].count("already in") == len(scores)
    status, _, error = cli("study", "attackers", "--data", "demo", "--out", "out")
    assert status == 2 and "does not hold the study attackers" in error
    assert cli("study", "table2")[0] == cli("study", "opt-out", "--set", "regex.value=price")[0] == 2


@pytest.mark.slow
def test_users_opt_out_by_their_held_out_training_examples(cli, tmp_path, tiny_encoder, monkeypatch):
    (tmp_path / "data/sent140").mkdir(parents=True)
    rows = [(4 if user < "user05" else label, user, text) for label, user, text in tweets.rows(30, 20)]
    tweets.write(tmp_path / "data/sent140/a.csv", rows)
    monkeypatch.setenv("SILOBENCH_DATA", str(tmp_path / "data"))
    models = [f"--set={method}.model={tiny_encoder}" for method in ("local-only", "fedavg-frozen")]
    assert cli("study", "opt-out", "--out", "out", *models, "--set=fedavg-frozen.rounds=40")[0] == 0
    held_out, final = benchmarks.Run("out/held-out/sent140"), benchmarks.Run("out/sent140")
    leaving = set(held_out.user_scores.query("alone > everyone").index)
    ties = set(held_out.user_scores.query("alone == everyone").index)
    assert not set(held_out.predictions["example"]) & set(final.predictions["example"])
    assert held_out.users["test_examples"].min() == 5

    def absent(variant):
        return set(final.users["user"][final.users[f"{variant}.upload_bytes"] == 0])

    assert leaving and ties and absent("those-who-stay") == leaving
    controls = [absent(f"random-{number}") for number in (1, 2, 3)]
    assert {len(users) for users in controls} == {len(leaving)} and len(set(map(frozenset, [leaving, *controls]))) == 4


def options_in(study, task, **flags):
    step = next(step for step in catalog.studies()[study].steps if step.task == task)
    settings = study_runs._settings(step, flags, {}, {})
    return {variant.name: settings.options(variant) for variant in settings.variants}


def test_demonstrations_are_studied_without_a_task_description():
    assert {options.instruction for options in options_in("personalisation", "sent140").values()} == {False}


@pytest.mark.parametrize(
    ("task", "model"), [("20news", "distilbert"), ("cifar10", "vit_small"), ("celeba", "vit_small")]
)
@pytest.mark.slow
def test_the_papers_table_trains_the_papers_models_whole(task, model):
    (trained,) = [one for name, one in options_in("table1", task, preset="paper").items() if name.startswith("fedavg")]
    assert model in trained.model and not trained.frozen and options_in("table1", task)["fedavg-frozen"].frozen


def test_a_task_without_real_data_is_left_out_beside_real_ones(tmp_path, monkeypatch):
    (tmp_path / "sent140").mkdir()
    monkeypatch.setenv("SILOBENCH_DATA", str(tmp_path))
    steps = study_runs._steps_to_run(catalog.studies()["table1"], tmp_path / "out", {}, {}, offline=False)
    assert [step.task for step, _ in steps] == ["sent140"]
