"""What a run does unasked: its line-up, its models, its caps and weights, and what it says of them."""

import numpy as np
import pytest

import benchmarks
from benchmarks import catalog
from benchmarks.config.settings import resolve
from benchmarks.kind_defaults import KINDS
from benchmarks.runner.plan import plan
from tests.support import data, tweets


def settings_of(task, methods=None, options=None, **given):
    return resolve(task, methods=methods, options=options or {}, config=None, given=given)


def planned_options(task, method, options=None, **given):
    settings = settings_of(task, [method], {method: options or {}}, **given)
    return plan(settings, None, offline=True, allow_remote=False).methods[method].options


def table(path, sizes, label=lambda user, n: "ab"[n % 2]):
    rows = [f"u{user},text {user} {n},{label(user, n)}" for user, size in enumerate(sizes) for n in range(size)]
    return data.write(path, "\n".join(["user,text,label", *rows]))


def test_each_side_has_its_stronger_method_in_the_line_up(tmp_path):
    def names(task, **given):
        return {variant.name for variant in settings_of(task, **given).variants}

    own = table(tmp_path / "a.csv", [4, 4])
    assert "fedavg-frozen" in names("sent140") and "calibrated" in names("20news")
    assert "zero-shot" in names(own) and "zero-shot" in names(own, kind="answer")


@pytest.mark.parametrize(
    ("task", "preset", "model", "frozen"),
    [
        ("20news", "paper", "distilbert", False),
        ("cifar10", "paper", "vit_small", False),
        ("celeba", "paper", "vit_small", False),
        ("20news", "quick", "MiniLM", True),
        ("sent140", "quick", "lstm", False),
    ],
)
def test_the_bounds_train_the_model_of_the_presets_federated_method(task, preset, model, frozen):
    settings = settings_of(task, ["local-only", "central", "personalised"], preset=preset)
    for options in map(settings.options, settings.variants):
        assert model in options.model and options.frozen == frozen


@pytest.mark.parametrize("task", ["own", *(name for name, task in catalog.tasks().items() if task.kind.has_classes)])
def test_a_line_up_has_both_sides_on_one_model_with_the_same_examples_and_one_under_dp(task, tmp_path):
    settings = settings_of(table(tmp_path / "a.csv", [4, 4]) if task == "own" else task)
    options = {variant.name: settings.options(variant) for variant in settings.variants}
    local, federated = ("zero-shot", "fedavg-lm") if task == "sent140" else ("local-ridge", "fed-ridge")
    assert options[local].model == options[federated].model and options["fed-ridge-dp"].epsilon == 4
    assert len({one.max_examples for name, one in options.items() if hasattr(one, "max_examples")}) == 1


def test_neither_side_has_a_cap_on_own_data(tmp_path):
    # After the split, 950 users have 2 training examples and 50 have 399.
    path = table(tmp_path / "a.csv", [3] * 950 + [533] * 50)
    asked = [("fedavg-frozen", {}), ("fedavg-frozen", {"epsilon": 8}), ("prototypes", {})]
    assert {planned_options(path, *one).max_examples for one in asked} == {"all"}


def test_with_made_users_the_default_line_up_leaves_dp_out(tmp_path):
    path = table(tmp_path / "a.csv", [40])
    planned = plan(settings_of(path, partition="iid:4"), None, offline=True, allow_remote=False)
    assert "fed-ridge" in planned.methods and "fed-ridge-dp" not in planned.methods
    with pytest.raises(benchmarks.InputError, match="epsilon cannot go with --partition"):
        planned_options(path, "fed-ridge-dp", partition="iid:4")


def test_private_training_on_own_classes_weighs_them_unless_accuracy_is_asked_for(tmp_path):
    path = table(tmp_path / "a.csv", [10] * 20, lambda user, n: "ab"[n == 0])
    assert planned_options(path, "fedavg-frozen", {"epsilon": 8}).class_weights == "balanced"
    assert planned_options(path, "fedavg-frozen", {"epsilon": 8}, metric="accuracy").class_weights == "none"


def test_the_scope_names_who_could_be_scored_and_notes_count_what_was(cli, tmp_path):
    rows = tweets.rows(20, lambda user: 12 if user < 5 else 2)
    path = tweets.write(tmp_path / "a.csv", [(label, user, "the same words") for label, user, _ in rows])
    status, out, _ = cli(
        "run", "sent140", "--data", path, "--users", 2, "--min-test-examples", 5, "--methods", "majority"
    )
    assert status == 0 and "drawn from the 5 (25.0%) who have 5 or more test examples" in out
    assert "12 of 12 test inputs also appear in the training data" in out


def test_label_entropy_counts_training_labels_only(tmp_path):
    rows = ["ann,a,x,train", "ann,b,x,train", "ann,c,y,test", "bob,d,x,train", "bob,e,y,train", "bob,f,y,test"]
    path = data.write(tmp_path / "a.csv", "\n".join(["user,text,label,split", *rows, "eve,g,x,test"]))
    np.testing.assert_array_equal(benchmarks.run(path, methods=["majority"]).users["label_entropy"], [0, 1, np.nan])


def test_a_private_model_that_learnt_nothing_blames_the_number_of_users(tmp_path):
    path = table(tmp_path / "a.csv", [40] * 23, lambda user, n: f"c{0 if n < 20 else n % 8}")
    options = {"fedavg": {"epsilon": 8, "rounds": 3, "hidden": 4, "curve_points": 1}}
    (result,) = benchmarks.run(path, methods=["fedavg"], options=options, metric="balanced-accuracy").results["methods"]
    assert any("23 users, 23 in a round, are too few" in warning for warning in result["warnings"])


def test_a_model_from_scratch_says_that_it_cannot_split_chinese(tmp_path):
    rows = [f"u{n % 2},我的包裹到现在还没有送到{n},{'ab'[n // 2 % 2]}" for n in range(16)]
    path = data.write(tmp_path / "a.csv", "\n".join(["user,text,label", *rows]))
    run = benchmarks.run(path, methods=["local-only"], options={"local-only": {"model": "lstm", "epochs": 1}})
    assert "script has no spaces" in run.results["methods"][0]["warnings"][0]


def test_a_dry_run_times_a_heads_rounds_on_all_of_a_users_examples(cli, tmp_path, tiny_encoder, monkeypatch):
    from baselines_fl.costs import UsageCounts
    from foundation_models.encoders.text_network import TextNetwork

    trained, embedded, texts = [], set(), TextNetwork.texts
    monkeypatch.setattr(UsageCounts, "add", lambda self, users, size, examples: trained.append(examples))
    monkeypatch.setattr(TextNetwork, "texts", lambda self, some: embedded.update(some) or texts(self, some))
    path = table(tmp_path / "a.csv", [200] * 4)
    assert cli("run", path, "--dry-run", "--methods=fedavg-frozen", f"--set=fedavg-frozen.model={tiny_encoder}")[0] == 0
    assert max(trained) == 150 and len(embedded) < 100


def test_the_progress_bar_counts_the_trials_of_a_search(cli, tmp_path):
    settings = ["--set=fedavg.rounds=1", "--set=fedavg.hidden=2", "--set=fedavg.tune=true"]
    assert "fedavg: trial 2 of 5" in cli("run", table(tmp_path / "a.csv", [8] * 2), "--methods=fedavg", *settings)[2]


def test_sent140_has_few_shot_with_and_without_calibration():
    settings = settings_of("sent140")
    options = {variant.name: settings.options(variant) for variant in settings.variants}
    assert not options["few-shot"].calibrate
    assert options["few-shot-calibrated"] == options["few-shot"].model_copy(update={"calibrate": True})


@pytest.mark.parametrize("line_up", [*catalog.tasks(), *sorted(KINDS)])
def test_every_line_up_has_a_federated_method_that_is_then_personalised(line_up):
    methods = KINDS[line_up].methods if line_up in KINDS else catalog.tasks()[line_up].quick.methods
    assert {"fed-ridge-personal", "fed-linear-personal", "personalised"} & set(methods)
