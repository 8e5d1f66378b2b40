"""The worked examples of CONTRIBUTING.md and docs/extending.md, run as the pages give them."""

import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import silobench
from benchmarks.config.settings import resolve
from benchmarks.data import task_data

ROOT = Path(__file__).parents[2]
PAGES = "".join((ROOT / name).read_text(encoding="utf-8") for name in ("CONTRIBUTING.md", "docs/extending.md"))


@pytest.fixture
def example(cli, monkeypatch):
    """Writes an example's file, runs the command below it, and gives the run."""

    def run(name, *more):
        code, command = re.search(rf"```python\n(# {name}\.py\n.*?)```\s*```sh\n(.*?)```", PAGES, re.DOTALL).groups()
        Path(f"{name}.py").write_text(code)
        monkeypatch.syspath_prepend(Path.cwd())
        sys.modules.pop(name, None)
        status, _, errors = cli(*shlex.split(command)[1:], *more)
        assert status == 0, errors
        return silobench.Run(f"runs/{name}")

    return run


def test_the_way_to_personalise_works_on_three_shared_models(example, tiny_lm, tiny_encoder):
    shared = {"zero-shot": {"model": tiny_lm}, "fed-ridge": {"model": tiny_encoder}, "fedavg": {"rounds": 3}}
    sets = [f"--set={name}.{option}={value}" for name, own in shared.items() for option, value in own.items()]
    run = example("bias", *sets)
    plain = silobench.run("sent140", data="demo", users=20, methods=list(shared), options=shared)
    assert list(run.table["privacy"]) == list(plain.table["privacy"]) == ["local", "federated", "federated"]
    federation = task_data.load(resolve("sent140", given={"data": "demo"}), offline=True).federation
    user = run.users["user"][0]
    number = federation.names(range(len(federation))).index(user)
    history, tests = federation.train([number]), federation.test([number])
    for name in shared:
        model = silobench.Model(plain.folder / "models" / name)
        errors = np.equal.outer(history.labels, model.classes) - model.predict_proba(history.texts)
        wanted = softmax(np.log(model.predict_proba(tests.texts)) + 4 * errors.sum(axis=0) / (len(history) + 2), axis=1)
        rows = run.predictions.query(f"method == 'bias-wraps-{name}' and user == @user")
        np.testing.assert_allclose(np.exp(np.stack(rows["label_scores"])), wanted, atol=1e-4)
        saved = silobench.Model(run.folder / f"models/bias-wraps-{name}", trust_code=True)
        np.testing.assert_allclose(
            saved.for_user(history.texts, history.labels).predict_proba(tests.texts), wanted, atol=1e-4
        )


def test_the_method_adds_each_users_prior_to_the_inner_scores(example):
    run = example("prior", "--set", "fedavg.rounds=10")
    wrapped, inner = (run.predictions.query(f"method == '{name}'") for name in ("prior", "fedavg"))
    shifts = np.diff(np.stack(wrapped["label_scores"]) - np.stack(inner["label_scores"]))[:, 0].round(4)
    # All of a user's examples move alike, and users differ.
    assert set(Counter(user for user, _ in set(zip(wrapped["user"], shifts.round(2), strict=True))).values()) == {1}
    assert len(set(shifts)) > 3
    assert run.results["methods"][0]["privacy"] == "federated"


def test_the_strategy_the_client_and_the_step_each_change_the_model(example):
    run = example("mine")
    own = {"strategy": "mine:Smallest", "client": "mine:Tiring", "steps": "mine:Signs"}
    variants = {"all": own} | {f"no-{left}": {k: v for k, v in own.items() if k != left} for left in own}
    shared = {"method": "fedavg", "model": "mine:Letters", "rounds": 10}
    options = {name: shared | variant for name, variant in variants.items()}
    others = silobench.run("sent140", data="demo", users=20, methods=list(options), options=options)
    scores = np.stack(run.predictions["label_scores"])
    for name, rows in others.predictions.groupby("method"):
        assert np.allclose(np.stack(rows["label_scores"]), scores) == (name == "all"), name

    options = {"fedavg": {"rounds": 2}, "signs": {"method": "fedavg", "rounds": 2, "steps": "mine:Signs"}}
    plain, signs = silobench.run("sent140", data="demo", users=5, methods=list(options), options=options).results[
        "methods"
    ]
    assert signs["details"]["fused_updates"] == 0 < plain["details"]["fused_updates"]  # a step needs single updates


def test_the_task_is_prompted_in_its_own_words_and_can_be_repeated(example, cli, tiny_lm):
    run = example("weather", "--set", f"zero-shot.model={tiny_lm}")
    assert (run.results["task"], run.results["classes"], run.results["data"]["users"]) == (
        "weather",
        ["wet", "dry"],
        20,
    )
    prompt = run.predictions.query("method == 'zero-shot'")["prompt"].iloc[0]
    assert prompt.startswith("Say whether the day was rainy or sunny.\n\nReport: ") and prompt.endswith("The day was")
    assert cli("run", "--config", "runs/weather/run.toml", "--out", "again")[0] == 0
    assert silobench.Run("again").predictions["prediction"].equals(run.predictions["prediction"])
