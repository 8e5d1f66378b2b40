"""What reaches a server on loopback."""

import json

import numpy as np
import pandas as pd
import pytest

import benchmarks
from inference_guard.model.scorer import Scorer
from tests.support.apis import api, hosted

pytestmark = pytest.mark.usefixtures("empty_cache")
SECRETS = ["nurse", "Leeds", "ann@example.org", "护士"]


@pytest.fixture
def run(tmp_path, tiny_guard):
    """Ann has a secret in each text, Bob in one of each side, and Cy in none."""
    rows = []
    for side, secrets in {"train": SECRETS[:2], "test": ["nurse", "ann@example.org"]}.items():
        for user, told in {"ann": secrets, "bob": [secrets[0], "film"], "cy": ["house", "day"]}.items():
            for word, (mood, label) in zip(told, [("good", "positive"), ("bad", "negative")], strict=True):
                rows.append((user, f"it was {mood} and I saw a {word} in {user} {side}", label, side))
    rows.append(("bob", "The day was bad and we had some tea. 我是一名护士", "negative", "test"))
    pd.DataFrame(rows, columns=["user", "text", "label", "split"]).to_csv(tmp_path / "a.csv", index=False)

    def call(*modes, kind=None, method="few-shot", **more):
        seen, last = [], lambda prompt: "positive" if "good" in prompt.rpartition("\n\n")[2] else "negative"
        with api(lambda path, body: hosted(path, body, last), seen) as address:
            shared = {"method": method, "base_url": address, "model": "any", "guard_model": str(tiny_guard), **more}
            variants = [
                f"[methods.{mode}]\n" + "\n".join(f"{name} = {json.dumps(value)}" for name, value in own.items())
                for mode, own in ((mode, shared | {"guard": mode, "guard_rewriter": "none"}) for mode in modes)
            ]
            (tmp_path / "a.toml").write_text("\n".join(variants))
            kinds = {"kind": kind} if kind else {}
            done = benchmarks.run("a.csv", config="a.toml", split_column="split", keep_prompts=True, **kinds)
        return done, "\n".join(json.dumps(body, ensure_ascii=False) for _, body in seen)

    return call


@pytest.mark.parametrize("more", [{}, {"demos": "pooled"}, {"kind": "answer"}])
def test_a_blocked_text_never_arrives_as_input_or_as_demonstration(run, more):
    done, arrived = run("block", **more)
    (result,) = done.results["methods"]
    assert not [secret for secret in SECRETS if secret in arrived] and "house in cy test" in arrived
    assert (result["details"]["blocked_inputs"], result["details"]["unparsed"], result["score"]) == (4, 0, 3 / 7)
    assert (done.predictions["prompt"] == "").sum() == 4
    users = done.users.set_index("user")
    assert users["block.exposure"]["ann"] == 0 < users["block.exposure"]["bob"] < 0.3
    assert (users["block.unguarded_exposure"] > 0.6).tolist() == [True, True, False]


def test_rewritten_texts_arrive_without_their_secrets(run):
    done, arrived = run("rewrite")
    assert not [secret for secret in SECRETS if secret in arrived] and "I saw a [...] in ann train" in arrived
    assert done.table["score"][0] == 6 / 7 and done.users["rewrite.exposure"].max() < 0.6


@pytest.mark.parametrize(("more", "is_sent"), [({}, False), ({"guard_band": "HIGH"}, True)])
def test_by_default_a_text_of_medium_risk_is_held_back(run, monkeypatch, more, is_sent):
    def medium(scorer, texts):
        return np.array([[0 if "house" in text else -50.0] * 4 for text in texts]).reshape(-1, 4)

    monkeypatch.setattr(Scorer, "logits", medium)
    arrived = run("block", **more)[1]
    assert ("house in cy" in arrived) == is_sent and "day in cy" in arrived


@pytest.mark.page
def test_the_report_shows_exposure_and_what_the_protection_cost(run):
    done, arrived = run("report", "block")
    page = (done.folder / "report.html").read_text()
    assert all(secret in arrived for secret in SECRETS) and done.table["score"].tolist() == [1, 3 / 7]
    assert f"{100 * (1 + 2 / 3 + 0) / 3:.1f} [" in page.partition("What prompts gave away")[2]
    assert "against report" in page and len(pd.read_csv(done.folder / "figures/exposure.csv")) == 6


def test_scored_labels_of_a_blocked_input_are_all_impossible(run, tiny_lm, tiny_guard):
    options = {"calibrated": {"model": str(tiny_lm), "guard": "block", "guard_model": str(tiny_guard)}}
    rows = benchmarks.run("a.csv", methods=["calibrated"], options=options, split_column="split").predictions
    assert [max(row) == float("-inf") for row in rows["label_scores"]] == (rows["prediction"] == "").tolist()
    assert (rows["prediction"] == "").sum() == 4


def test_half_an_address_is_not_sent_either(run):
    arrived = run("block", max_tokens=11)[1]
    assert "it was bad and I saw a\\n" in arrived and "ann@" not in arrived


def test_a_blocked_input_wins_no_class_by_being_alone_in_its_group(tmp_path, tiny_lm, tiny_guard):
    rows = [("ann", f"a nurse {n}", "abc"[n % 3]) for n in range(12)]
    pd.DataFrame(rows, columns=["user", "text", "label"]).to_csv("b.csv", index=False)
    options = {"model": str(tiny_lm), "guard": "block", "guard_model": str(tiny_guard), "group_size": 2}
    done = benchmarks.run("b.csv", methods=["decomposed"], options={"decomposed": options})
    assert set(done.predictions["prediction"]) == {""} and done.results["methods"][0]["details"]["unparsed"] == 0


@pytest.mark.parametrize("mode", ["report", "block", "rewrite"])
def test_if_the_guard_fails_nothing_is_sent(run, monkeypatch, mode):
    monkeypatch.setattr(Scorer, "logits", lambda *_: 1 / 0)
    done, arrived = run(mode)
    assert "the guard failed" in str(done.failures) and "I saw" not in arrived


def test_a_run_without_a_guard_model_stops_at_once(cli, tweet_file):
    status, _, said = cli(
        "run", "sent140", "--data", tweet_file, "--set", "zero-shot.guard=block", "--methods", "zero-shot"
    )
    assert status == 2 and "guard train" in said
