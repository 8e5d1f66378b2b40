"""A head and LoRA adapters on the language model that `zero-shot` prompts."""

import json
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import log_softmax
from transformers import AutoModelForCausalLM, AutoTokenizer

import benchmarks
from foundation_models.language.interface import Request
from foundation_models.language.local import LocalModel
from tests.support import data, tiny_models, tweets

LABELS = ["politics", "politics guns", "middle east"]
ROWS = [f"u{n % 6},{['good', 'bad', 'day'][n // 6 % 3]} {n},{LABELS[n // 6 % 3]}" for n in range(72)]
ROUNDS = {"rounds": 3, "cohort": 4, "curve_points": 1, "tune": False, "learning_rate": 0.1}


@pytest.fixture
def run(tmp_path):
    path = data.write(tmp_path / "a.csv", "\n".join(["user,text,label", *ROWS]))

    def call(options, **given):
        done = benchmarks.run(path, methods=list(options), options=options, **given)
        assert done.failures == {}
        return done

    return call


def scores_of(run, method):
    return log_softmax(np.stack(run.predictions.query(f"method == '{method}'")["label_scores"]), axis=1)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_both_start_at_zero_shot_also_with_labels_of_several_tokens(run, tmp_path, architecture):
    lm = tiny_models.language_model(tmp_path / "lm", architecture)
    still = ROUNDS | {"model": lm, "learning_rate": 1e-12, "rounds": 1, "cohort": 1, "round_examples": 2}
    done = run({"zero-shot": {"model": lm}, "fedavg-frozen": still, "fedavg": still | {"lora_rank": 2}}, users=2)
    for method in ("fedavg-frozen", "fedavg"):
        np.testing.assert_allclose(scores_of(done, method).clip(-45), scores_of(done, "zero-shot").clip(-45), atol=2e-3)

    tokens = AutoTokenizer.from_pretrained(lm)("Text: good day\nLabel:", return_tensors="pt")
    states = AutoModelForCausalLM.from_pretrained(lm)(**tokens, output_hidden_states=True).hidden_states
    requests = [Request(f"Text: {text}\nLabel:", (" politics guns", " good")) for text in ("bad", "good day")]
    np.testing.assert_allclose(
        LocalModel(lm, "cpu").score_with_states(requests)[1].state, states[-1][0, -1].detach(), atol=1e-4
    )


def test_the_head_needs_no_second_pass_over_the_test_inputs(run, tiny_lm, empty_cache, monkeypatch):
    asked, score = [], LocalModel.score_with_states
    monkeypatch.setattr(LocalModel, "score_with_states", lambda self, some: asked.extend(some) or score(self, some))
    run({"zero-shot": {"model": tiny_lm}, "fedavg-frozen": ROUNDS | {"model": tiny_lm}})
    assert len(asked) == len(set(asked)) > 18


@pytest.mark.parametrize("model", [{"frozen": True}, {"lora_rank": 2}], ids=["head", "lora"])
def test_every_way_of_training_moves_it_and_the_saved_model_predicts_the_same(run, tiny_lm, model):
    model = model | {"model": tiny_lm}
    federated = model | ROUNDS | {"method": "fedavg"}
    options = {
        "zero-shot": {"model": tiny_lm},
        "plain": federated,
        "private": federated | {"epsilon": 8, "bits": 8, "secret_seed": False, "cohort": 6},
        "attacked": federated | {"attack": "model-replacement", "attackers": 0.2, "strategy": "median", "clip": 1},
        "ditto": federated | {"client": "ditto"},
        "personalised": model | ROUNDS,
        "local-only": model | {"epochs": 1},
        "central": model | {"epochs": 1, "least_steps": 1, "tune": False, "train_users": 3},
    }
    done = run(options)
    for method in list(options)[1:]:
        assert np.abs(scores_of(done, method) - scores_of(done, "zero-shot"))[:, 0].max() > 1e-3, method
    texts = {row.split(",")[1] for row in ROWS}
    for method in ("plain", "private", "central"):
        found = benchmarks.Model(done.folder / "models" / method).predict_proba(sorted(texts))
        assert all(np.abs(found - row).sum(axis=1).min() < 1e-3 for row in np.exp(scores_of(done, method)))
    costs = {result["name"]: result["costs"] for result in done.results["methods"]}
    assert costs["plain"]["shared_bytes"] == costs["zero-shot"]["shared_bytes"] < costs["plain"]["download_bytes"]
    assert 0.3 < costs["plain"]["inference_flops"] / costs["zero-shot"]["inference_flops"] < 3


def test_lora_sends_only_adapters_and_under_dp_only_their_second_matrix(run, tiny_lm):
    lora = ROUNDS | {"method": "fedavg", "model": tiny_lm, "lora_rank": 2, "lora_layers": 1, "strategy": "fedavg"}
    noise = {"epsilon": 8, "secret_seed": False, "cohort": 6}
    done = run({"shared": lora, "single": lora | {"clip": 1e9}, "private": lora | noise})
    shared, single, private = (
        load_file(done.folder / f"models/{name}/model.safetensors") for name in done.table["method"]
    )
    assert len(shared) == 8 and all("layers/1/self_attn" in name for name in shared)
    assert private.keys() == {name for name in shared if "lora_B" in name}
    # The backward pass that clients share gives the same adapters as training them one by one.
    assert [result["details"]["fused_updates"] for result in done.results["methods"][:2]] == [12, 0]
    torch.testing.assert_close(shared, single, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_lora_and_the_head_train_alike_on_ray(run, tiny_lm):
    pytest.importorskip("ray")
    options = {"fedavg": ROUNDS | {"model": tiny_lm, "lora_rank": 2}, "fedavg-frozen": ROUNDS | {"model": tiny_lm}}
    here, there = (run(options, engine=engine) for engine in ("local", "ray"))
    for method in options:
        np.testing.assert_allclose(scores_of(here, method), scores_of(there, method), atol=2e-3)


@pytest.mark.slow
def test_the_new_methods_have_a_dry_run_and_an_audit(cli, tmp_path, tiny_lm, tiny_encoder):
    path = tweets.write(tmp_path / "tweets.csv", tweets.rows(60, 10))
    sets = [f"{name}.model={tiny_lm}" for name in ("zero-shot", "fedavg-lm", "fedavg")]
    sets += [f"{name}.model={tiny_encoder}" for name in ("local-ridge", "fed-ridge-dp")]
    sets += ["fedavg-lm.rounds=2", "fedavg.lora_rank=2", "fedavg.rounds=2", "fed-ridge-dp.cohort=40"]
    words = ["run", "sent140", "--data", path, "--users=6", *(f"--set={one}" for one in sets)]
    words.append("--methods=zero-shot,adapted,local-ridge,fedavg-lm,fedavg,fed-ridge-dp")
    status, out, _ = cli(*words, "--dry-run")
    assert status == 0 and re.search(r"\nadapted +0 s", out)
    assert cli(*words, "--out=run")[0] == 0
    flags = ["--model", tiny_encoder, "--queries=same-domain", "--epochs=1", "--layers=1"]
    status, _, errors = cli("audit", "run", "--methods=fedavg-lm,fed-ridge-dp", *flags)
    assert status == 0, errors
    victims = json.loads((tmp_path / "run/audit/audit.json").read_text())["victims"]
    assert [victim["level"] for victim in victims] == ["federated", "federated-dp"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lora_rank": 2, "model": "lstm"}, "causal language model"),
        ({"lora_rank": 2, "frozen": True}, "cannot go with frozen"),
        ({"lora_layers": 2}, "need lora_rank"),
    ],
)
def test_lora_options_that_cannot_work_are_refused(run, options, message):
    with pytest.raises(benchmarks.InputError, match=message):
        run({"fedavg": options})
