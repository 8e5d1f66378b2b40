"""Each study of the paper's claims is killed, resumed, and has its figure's numbers checked against its run folders."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import Run
from leaf_data.images import decode
from tests.support import data, tiny_models, tweets
from tests.support.processes import said, start, status


@pytest.fixture
def study(cli, monkeypatch):
    """Runs a study into `out`, with a kill after its first results, and gives its figure's numbers."""
    monkeypatch.setattr("reports.render.page.SECTIONS", [])  # the runs' own plots take most of the time

    def call(*arguments, kill_at=14):
        command = ["study", *arguments, "--out", "out"]
        assert status(start(*command, signal=signal.SIGKILL, at_write=kill_at)) == -signal.SIGKILL, said()
        finished = sum(len(Run(file.parent).table) for file in Path("out").glob("*/results.json"))
        code, _, notices = cli(*command)
        assert code == 0, notices
        assert notices.count(": already in") == finished > 0
        assert "Using synthetic" not in notices  # a task without real data is left out, unless --data asks for the demo
        assert 'id="study"' in Path("out/report.html").read_text() and Path("out/figures/study.png").is_file()
        return pd.read_csv("out/figures/study.csv")

    return call


def models(**folders):
    return [f"--set={method.replace('_', '-')}.model={folder}" for method, folder in folders.items()]


def by_user(*folders):
    """Each user's accuracy under each method, counted from the predictions, as the mean over these runs."""
    rows = pd.concat(pd.read_parquet(Path("out", folder, "predictions.parquet")) for folder in folders)
    return rows.assign(right=rows["label"] == rows["prediction"]).pivot_table("right", "user", "method")


@pytest.mark.slow
def test_scale(study, tiny_lm, tiny_encoder):
    tiny = models(zero_shot=tiny_lm, similarity=tiny_encoder, fed_ridge=tiny_encoder)
    numbers = study("scale", "--data=demo", "--users=3", "--set=zero-shot.precision=float32", *tiny)
    for task in ("sent140", "20news"):
        own = numbers[numbers["task"] == task].set_index("method")
        assert own["user_mean_accuracy"].to_dict() == pytest.approx(by_user(task).mean().to_dict())
        sizes = {
            one["name"]: round(one["details"]["parameters"] / 1e6, 2) for one in Run(f"out/{task}").results["methods"]
        }
        assert own["parameters, millions"].dropna().to_dict() == {name: sizes[name] for name in own.index[:-1]}
        assert own.loc["all-mpnet-base-v2", "line"] == "bi-encoders" and "smollm2-1_7b-instruct" in own.index


def test_demonstrations(study, tiny_lm):
    tiny = [*models(few_shot=tiny_lm), "--set=few-shot.precision=float32"]
    numbers = study("demonstrations", "--data=demo", "--users=5", *tiny)
    assert numbers.groupby("group", sort=False)["draws"].first().tolist() == [3, 2, 1]
    for row in numbers.to_dict("records"):
        folders = [path.name for path in Path("out").glob(row["group"].partition(",")[0] + "*")]
        scores = by_user(*folders).mean()
        without = scores["paper-0" if row["method"] == "paper-3" else "hint-0"]
        assert (row["without"], row["gain"]) == pytest.approx((without, scores[row["method"]] - without), abs=1e-7)
    draws = [Run(f"out/size-135M-draw-{draw}").predictions.query("method == 'paper-3'") for draw in (1, 2)]
    assert not np.allclose(*(np.stack(rows["label_scores"]) for rows in draws))


def test_label_entropy(study, tiny_lm):
    numbers = study("label-entropy", "--data=demo", "--users=40", *models(few_shot=tiny_lm), kill_at=12)
    scores, entropy = by_user("sent140"), Run("out/sent140").users.set_index("user")["label_entropy"]
    gains = (scores["own-3"] - scores["pooled-3"]).groupby(pd.cut(entropy, [-1, 0, 0.75, 0.95, 2]), observed=True)
    assert len(numbers) > 1 and numbers["users"].tolist() == gains.size().tolist()
    assert numbers["gain"].tolist() == pytest.approx(gains.mean().tolist(), abs=1e-7) and numbers["gain"].any()
    slope = np.polyfit(entropy[scores.index], scores["own-3"] - scores["pooled-3"], 1)[0]
    assert f"changes by {100 * slope:+z.1f} [" in Path("out/report.html").read_text()


@pytest.fixture
def on_tiny_encoder(tiny_encoder):
    return models(**dict.fromkeys(["similarity", "local_ridge", "fed_ridge", "fedavg_frozen"], tiny_encoder))


@pytest.mark.slow
def test_non_iid(study, on_tiny_encoder):
    numbers = study("non-iid", "--data=demo", "--users=10", "--set=fedavg-frozen.rounds=2", *on_tiny_encoder)
    assert sorted(set(numbers["classes a user"])) == [1, 2, 5, 10, 20]
    for count, own in numbers.groupby("classes a user"):
        scores = by_user(f"classes-{count}").mean().to_dict()
        assert own.set_index("method")["user_mean_accuracy"].to_dict() == pytest.approx(scores, abs=1e-7)
    assert Run("out/classes-1").users["label_entropy"].eq(0).all()


@pytest.mark.slow
def test_task_privacy(study, on_tiny_encoder):
    numbers = study("task-privacy", "--data=demo", "--users=5", "--set=fedavg-frozen.rounds=1", *on_tiny_encoder)
    runs = [Run(file.parent) for file in Path("out").glob("*/results.json")]
    assert len({tuple(run.results["classes"]) for run in runs}) == len(runs) == 6
    scores = by_user(*(run.folder.name for run in runs)).mean()
    for row in numbers.itertuples():
        name = f"{row.method}-{row.schemas}" if row.method.startswith("fed") else row.method
        details = [one["details"] for run in runs for one in run.results["methods"] if one["name"] == name]
        assert row.user_mean_accuracy == pytest.approx(scores[name], abs=1e-7)
        assert row.upload_bytes == pytest.approx(np.mean([one.get("mean_upload_bytes", 0) for one in details]))
        assert row.federations * details[0].get("train_users", 0) == (100 if name != row.method else 0)
    assert len(numbers) == 4 * 6


def test_the_map_of_ones_own_table(study, cli, tiny_lm, tiny_encoder):
    rows = tweets.rows(12, lambda user: 4 if user < 7 else 2)
    pd.DataFrame(rows, columns=["mood", "who", "said"]).replace({0: "bad", 4: "good"}).to_csv("own.csv", index=False)
    columns = ["--user-column=who", "--text-column=said", "--label-column=mood", "--test-fraction=0.5", "--margin=30"]
    tiny = models(
        zero_shot=tiny_lm, **dict.fromkeys(["similarity", "prototypes", "local_ridge", "fed_ridge"], tiny_encoder)
    )
    numbers = study("map", "--data=own.csv", *columns, *tiny)
    places = numbers[numbers["epsilon"] == 4][["run", "users", "examples_a_user"]].round(2).to_numpy().tolist()
    assert places == [
        ["whole", 12, 1.58],
        *(["examples-1", users, 1] for users in (3, 12)),
        *(["examples-2", users, 2] for users in (3, 7)),
    ]
    for row in numbers.itertuples():
        scores = by_user(*(path.name for path in Path("out").glob(f"{row.run}*"))).mean()
        best_local = scores[~scores.index.str.startswith("fed")].max()
        assert row.gain == pytest.approx(scores[row.federated] - best_local, abs=1e-7)
        expected = "federate" if row.gain_ci95_low > 0.3 else "local" if row.gain_ci95_high < 0.3 else "undecided"
        assert row.decision == expected
    assert "the whole: 1.6" in Path("out/tables/map.md").read_text()
    code, printed, _ = cli("study", "map", "--data=own.csv", *columns, *tiny, "--out=out")
    assert code == 0 and "the whole: 1.6" in printed and "fed-ridge-dp" in printed and "fed-ridge-3" not in printed
    Path("other.csv").write_text(Path("own.csv").read_text().replace("day", "night"))
    code, _, error = cli("study", "map", "--data=other.csv", *columns, *tiny, "--out=out")
    assert code == 2 and "holds a run with another task" in error


def test_a_map_of_ratings_gives_the_margin_in_their_unit(cli, tiny_lm, tiny_encoder, monkeypatch):
    monkeypatch.setattr("reports.render.page.SECTIONS", [])
    rows = [(f"user {n % 3}", f"the note is {n} here", 1 + n % 5) for n in range(6)]
    pd.DataFrame(rows, columns=["user", "text", "label"]).to_csv("own.csv", index=False)
    tiny = models(zero_shot=tiny_lm, local_ridge=tiny_encoder, fed_ridge=tiny_encoder)
    code, _, notices = cli("study", "map", "--data=own.csv", "--kind=ordinal", *tiny, "--out=out")
    assert code == 0, notices
    assert "its side of the margin, 0.08." in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scale --data own.csv", "can only be demo"),
        ("non-iid --margin 1", "--margin is for the study map"),
        ("map --data missing.csv", "missing.csv"),
        ("map --data own.csv --kind next-word", "The map needs classes"),
        ("map --data own.csv", "two users or more"),
    ],
)
def test_a_study_refuses_data_that_it_cannot_use(cli, arguments, message):
    data.write(
        Path("own.csv"), "user,text,label\n" + "".join(f"ann,the note is {n} here,{'ab'[n % 2]}\n" for n in range(8))
    )
    code, _, error = cli("study", *arguments.split(), "--out=out")
    assert code == 2 and message in error and not Path("out").exists()


@pytest.mark.slow
def test_tables_1_and_4(study, cli, tmp_path, tiny_resnet, monkeypatch):
    assert cli("data", "export", "cifar10", "--data=demo", "--partition=iid:10", "--out=data/cifar10")[0] == 0
    monkeypatch.setenv("SILOBENCH_DATA", str(tmp_path / "data"))  # the other six tasks are left out
    (tmp_path / "clip").mkdir()
    clip = tiny_models.trained_clip(tmp_path / "clip", [decode(data.picture("red"))], ["red"])
    short = ["--set=fedavg.rounds=1", "--set=fedavg-frozen.rounds=1", "--set=fedavg-frozen.image_size=16"]
    numbers = study("table1", "--users=3", *models(similarity=clip, fedavg_frozen=tiny_resnet), *short)
    assert numbers.set_index("method")["user_mean"].to_dict() == pytest.approx(by_user("cifar10").mean().to_dict())
    (scratch,) = [one for one in Run("out/cifar10").results["methods"] if one["name"] == "from-scratch"]
    assert (scratch["options"]["model"], scratch["privacy"]) == ("cnn", "federated")
    users, train, test = data.counts(data.federation("cifar10", data="demo", partition="iid:10"))
    scored = len(Run("out/cifar10").predictions) // len(numbers)
    assert (
        f"| cifar10 | artificial | {users} | {train / users:.1f} | {test} | {scored} |"
        in Path("out/tables/table4.md").read_text()
    )
