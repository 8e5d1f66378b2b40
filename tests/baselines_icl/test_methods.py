import numpy as np
import pytest

import benchmarks
from leaf_data.kinds import Kind
from leaf_data.targets import Targets
from tests.support import tweets


def test_ties_and_no_labels_go_to_the_first_class():
    assert [Targets(Kind.TEXT_CLASS, ["a", "b"]).usual(labels) for labels in ("bab", "ba", "")] == ["b", "a", "a"]


@pytest.fixture
def prompted(tmp_path, tiny_lm):
    path = tweets.write(tmp_path / "a.csv", tweets.rows(4, lambda user: [2, 4, 20, 20][user]))

    def run(seed=0, **options):
        options = {"few-shot": {"model": tiny_lm, **options}}
        settings = {"min_test_examples": 1, "keep_prompts": True, "seed": seed}
        return benchmarks.run("sent140", data=path, methods=["few-shot"], options=options, **settings)

    return run, tweets.load(path)


def shown(prompt):
    return [line.removeprefix("Text: ") for line in prompt.splitlines() if line.startswith("Text: ")][:-1]


def test_demonstrations_are_the_users_own_training_examples(prompted):
    run, federation = prompted
    first = run()
    for user, prompts in enumerate(rows for _, rows in first.predictions.groupby("user")["prompt"]):
        (texts,) = {frozenset(shown(prompt)) for prompt in prompts}
        assert texts <= set(federation.train([user]).texts) and len(texts) == [1, 2, 3, 3][user]
    assert first.results["methods"][0]["details"]["mean_shots"] == pytest.approx((1 + 2 * 2 + 20 * 3) / 23)
    assert run(seed=1).predictions["prompt"].tolist() != first.predictions["prompt"].tolist()


def test_pooled_demonstrations_change_the_privacy_level(prompted):
    run, federation = prompted
    pooled = run(demos="pooled")
    assert pooled.table["privacy"].tolist() == ["pooled"]
    assert {text for prompt in pooled.predictions["prompt"] for text in shown(prompt)} <= set(
        federation.train(range(4)).texts
    )
    assert run(demos="pooled", shots=0).table["privacy"].tolist() == ["local"]


@pytest.mark.slow
def test_real_models_tell_plain_praise_from_plain_complaint(tmp_path, real_model):
    real_model("all-mpnet-base-v2"), real_model("SmolLM2-135M-Instruct")
    good = [
        "I love this, it is wonderful",
        "What a great and happy day",
        "Best gift ever, thank you",
        "So good!",
    ]
    bad = [
        "I hate this, it is terrible",
        "What an awful, sad day",
        "Worst service ever, never again",
        "So bad.",
    ]
    rows = [(4, "ann", text) for text in good] + [(0, "bob", text) for text in bad]
    path = tweets.write(tmp_path / "a.csv", rows)
    exact = {"exact": {"method": "similarity", "precision": "float32"}}
    methods = ["exact", "similarity", "few-shot"]
    run = benchmarks.run("sent140", data=path, methods=methods, options=exact, min_test_examples=1)
    assert run.table.set_index("method")["score"][["exact", "few-shot"]].tolist() == [1, 1]
    # The encoder gives one text 51% for its class, so in 8 bits the probabilities are compared and not the winner.
    found = {name: np.exp(list(rows)) for name, rows in run.predictions.groupby("method")["label_scores"]}
    assert found["similarity"] == pytest.approx(found["exact"], abs=0.03)
