"""Every method that can win is saved, holds no user's data, and predicts as it did in its run."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks import InputError, Model
from tests.support import data, reviews

pytestmark = pytest.mark.xdist_group("takeaway")
ROUNDS = {"rounds": 4, "cohort": 4, "curve_points": 1, "tune": False}


def line_up(kind, encoder, lm):
    head = {"model": encoder, "frozen": True}
    options = {
        "user-majority": {},
        "similarity": {"model": encoder},
        "local-ridge": {"model": encoder},
        "zero-shot": {"model": lm},
        "few-shot": {"model": lm, "shots": 2},
        "adapted": {"neighbours": 2, "encoder": encoder},
        "fed-ridge": {"model": encoder},
        "fedavg-frozen": head | ROUNDS,
        "personalised": head | ROUNDS | {"batch_size": 4},
        "on-top": {"method": "adapted", "wraps": "fed-ridge"},
        "local-only": head | {"batch_size": 4, "epochs": 2},
        "fedavg": ROUNDS | {"hidden": 8},
        "capped": {"method": "local-ridge", "model": encoder, "max_examples": 3},
        "capped-on-top": {"method": "adapted", "wraps": "fed-ridge", "max_examples": 3},
        "capped-tuning": {"method": "personalised", "max_examples": 3} | head | ROUNDS,
        "ditto": {"method": "fedavg-frozen", "client": "ditto"} | head | ROUNDS,
        "gossip": {"method": "fedavg-frozen", "strategy": "decentralised"} | head | ROUNDS,
    }
    if kind == "class":
        options |= {
            "prototypes": {"model": encoder},
            "calibrated": {"model": lm},
            "decomposed": {"model": lm},
            "central": head | {"tune": False},
            "nearest": {"method": "few-shot", "model": lm, "select": "nearest", "encoder": encoder},
            "fed-ridge-dp": {"model": encoder, "secret_seed": False},
            "lora": {"method": "fedavg", "model": lm, "lora_rank": 2} | ROUNDS,
            "hidden": {"method": "adapted", "wraps": "central", "method_options": {"hidden": 8, "tune": False}},
            "pooled": {"method": "few-shot", "model": lm, "demos": "pooled"},
            "majority": {},
        }
    return options


@pytest.fixture(scope="module", params=reviews.KINDS)
def done(request, tmp_path_factory, tiny_encoder, tiny_lm):
    folder, frame = tmp_path_factory.mktemp("takeaway"), reviews.frame()
    frame.to_csv(folder / "all.csv", index=False)
    frame[frame["side"] == "train"][::-1].to_csv(folder / "history.csv", index=False)
    frame[frame["side"] == "test"][["text", "key", "user"]].to_csv(folder / "new.csv", index=False)
    options = line_up(request.param, tiny_encoder, tiny_lm)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmarks.runner.execution._write_page", lambda run: None)
        given = {"split_column": "side", "id_column": "key", "out": folder / "run"} | reviews.KINDS[request.param]
        run = benchmarks.run(folder / "all.csv", methods=list(options), options=options, **given)
    assert run.failures == {}
    return run


def test_predict_gives_the_runs_own_predictions(done, cli):
    files, can_win = done.folder.parent, done.table.query("privacy != 'pooled' or method == 'central'")["method"]
    assert set(can_win) <= {path.name for path in (done.folder / "models").iterdir()}
    for name in can_win:
        status, out, _ = cli(
            "predict", done.folder / "models" / name, files / "new.csv", "--history", files / "history.csv"
        )
        table = pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False).set_index("key")
        own = done.predictions[done.predictions["method"] == name].set_index("example").loc[table.index]
        assert status == 0 and table["prediction"].tolist() == own["prediction"].tolist(), name
        if name != "user-majority":
            expected = np.exp(np.stack(own["label_scores"]))
            expected /= 1 if done.results["kind"] == "text multi-label" else expected.sum(axis=1, keepdims=True)
            np.testing.assert_allclose(table.filter(like="p(").astype(float), expected, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("done", ["class"], indirect=True)
@pytest.mark.parametrize("name", ["capped", "capped-tuning", "ditto", "gossip"])
def test_what_belongs_to_single_users_is_in_one_folder_that_may_be_removed(done, name, tmp_path):
    frame, whole = reviews.frame(), Model(done.folder / "models" / name)
    shutil.rmtree(shutil.copytree(done.folder / "models" / name, tmp_path / name) / "personal")
    gaps = []
    for user, own in frame[frame["side"] == "train"].groupby("user"):
        both = [model.for_user(own["text"], own["label"], user=user) for model in (whole, Model(tmp_path / name))]
        gaps.append(np.abs(np.subtract(*(model.predict_proba(["good fun"]) for model in both))).max())
    assert max(gaps) > 1e-3


def test_secret_noise_saves_nothing_of_single_users(tiny_encoder):
    options = {"fedavg-frozen": {"model": tiny_encoder, "client": "ditto", "epsilon": 8, "max_examples": 3} | ROUNDS}
    run = benchmarks.run(reviews.frame(), methods=list(options), options=options)
    assert list(run.folder.rglob("model.safetensors")) and not list(run.folder.rglob("personal"))


def test_for_user_gives_that_users_predictor_and_leaves_the_model(done):
    frame, column = reviews.frame().query("user == 'u2'"), done.results["data"]["columns"]["label"]
    own, new = frame[frame["side"] == "train"], frame[frame["side"] == "test"]
    for name in ("local-ridge", "personalised", "on-top"):
        model = Model(done.folder / "models" / name)
        before, predictor = model.predict_proba(new["text"]), model.for_user(own["text"], own[column], user="u2")
        wanted = done.predictions[done.predictions["method"] == name].set_index("example").loc[new["key"]]
        assert predictor.predict(new["text"]) == predictor.predict(list(new["text"])) == wanted["prediction"].tolist()
        assert not np.allclose(predictor.predict_proba(new["text"]), before)
        np.testing.assert_allclose(model.predict_proba(new["text"]), before)
    with pytest.raises(InputError, match="Unknown label 'godo'"):
        model.for_user(["a text"], ["godo"])
    with pytest.raises(InputError, match="2 examples and 1 labels"):
        model.for_user(["a", "b"], own[column][:1])


def test_no_text_or_user_is_saved_and_pooled_methods_are_not(done):
    files = [file for file in done.folder.rglob("*") if file.is_file()]
    assert not [file for file in files if b"secretq" in file.read_bytes()]
    assert not [
        file for file in files if "models" in file.parts and file.suffix == ".json" and '"u2' in file.read_text()
    ]
    assert not (done.folder / "models/pooled").exists() and not (done.folder / "models/majority").exists()


def test_both_sides_learn_and_scores_are_in_the_metrics_unit(done):
    table = done.table.set_index("method")["score"]
    sign = -1 if done.results["metric"] == "mae" else 1
    assert all(sign * table[name] > sign * table["user-majority"] for name in ("local-ridge", "fed-ridge"))
    if sign < 0:
        rows = done.predictions.query("method == 'fed-ridge'")
        assert table["fed-ridge"] == pytest.approx(
            (rows["label"].astype(int) - rows["prediction"].astype(int)).abs().mean()
        )


@pytest.mark.parametrize("done", ["class"], indirect=True)
def test_lora_loads_in_plain_peft(done, tiny_lm):
    import torch
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoTokenizer

    folder = done.folder / "models/lora"
    network, tokenizer = AutoPeftModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(tiny_lm)
    prompt = "Classify the text as bad or good.\n\nText: lovely fun\nLabel:"

    def chance_of_good():
        def probability(word):
            ids, start = tokenizer(prompt + word)["input_ids"], len(tokenizer(prompt)["input_ids"])
            with torch.no_grad():
                scores = network(torch.tensor([ids])).logits[0].log_softmax(-1)
            return float(sum(scores[place - 1, ids[place]] for place in range(start, len(ids))).exp())

        bad, good = probability(" bad") + probability(" Bad"), probability(" good") + probability(" Good")
        return good / (bad + good)

    ours = Model(folder).predict_proba(["lovely fun"])[0, 1]
    assert chance_of_good() == pytest.approx(ours, abs=1e-4)
    with network.disable_adapter():
        assert chance_of_good() != pytest.approx(ours, abs=1e-4)


@pytest.mark.parametrize("done", ["class"], indirect=True)
def test_predict_keeps_every_row_and_overwrites_only_its_own_table(done, cli, tmp_path):
    new = data.write(tmp_path / "new.csv", "Report\n\nMessage;zip\n=good day;007\n;008\nbad;-1\n".encode("utf-16"))
    status, _, errors = cli("predict", done.folder, new, "--out", "out.csv")
    table = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert status == 0 and done.winner.name in errors and "1 row with no input" in errors
    assert table["Message"].tolist() == ["'=good day", "", "bad"] and table["zip"].tolist() == ["007", "008", "-1"]
    assert [bool(made) for made in table["prediction"]] == [True, False, True]
    assert cli("predict", done.winner, new, "--out", "out.csv")[0] == 0
    assert cli("predict", done.winner, new, "--out", "out.parquet")[0] == 0
    assert pd.read_parquet("out.parquet")["Message"][0] == "=good day"
    assert "is an input" in cli("predict", done.winner, new, "--out", new)[2]
    history = data.write(tmp_path / "h.csv", "text,label\na,good\nb,fine")
    assert "Unknown label 'fine'" in cli("predict", done.winner, new, "--history", history)[2]
    assert "it has several users" in cli("predict", done.winner, new, "--history", done.folder.parent / "all.csv")[2]


@pytest.mark.parametrize("done", ["class"], indirect=True)
def test_a_changed_folder_neither_runs_code_nor_sends_texts(done, tmp_path):
    folder = shutil.copytree(done.folder / "models/zero-shot", tmp_path / "model")
    stored = json.loads((folder / "method.json").read_text())
    remote = {"options": stored["options"] | {"base_url": "http://elsewhere.invalid/v1"}}
    for change, message in [
        ({"method": "os:getcwd"}, "trust_code"),
        (remote, "would send"),
        ({"format": 2}, "format 2"),
    ]:
        (folder / "method.json").write_text(json.dumps(stored | change))
        with pytest.raises(InputError, match=message):
            Model(folder)


def test_images_and_next_words_are_predicted_too(tmp_path, tiny_resnet, cli):
    pictures = data.picture_folder(tmp_path / "pictures", users=1)
    options = {"prototypes": {"model": tiny_resnet, "image_size": 16}}
    run = benchmarks.run(data.picture_folder(tmp_path / "all", users=2), methods=["prototypes"], options=options)
    out = cli("predict", run.folder / "models/prototypes", pictures, "--history", pictures)[1]
    table = pd.read_csv(io.StringIO(out))
    assert table["prediction"].tolist() == [name.split("/")[1] for name in table["image"]]

    words = benchmarks.run(reviews.frame(), kind="next-word", methods=["user-majority"])
    assert Model(words.folder / "models/user-majority").for_user(["hello there"]).predict(["well"]) == ["there"]


@pytest.mark.parametrize("done", ["ordinal"], indirect=True)
def test_a_history_may_have_missing_ratings_as_a_runs_table_may(done, cli):
    Path("own.csv").write_text("text,stars\na,N/A\nb,4\nc,NaN\n")
    status, out, err = cli("predict", done.folder / "models/user-majority", "own.csv", "--history", "own.csv")
    assert status == 0 and out.splitlines()[1] == "a,N/A,4" and "2 with a placeholder" in err
