"""Defaults suit the language and the length of a user's own texts."""

import shutil

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks.config.settings import resolve
from benchmarks.runner.plan import plan
from foundation_models.readability import MULTILINGUAL_ENCODER
from tests.support import data as built_in

SENTENCES = {
    "en": ["My parcel has still not arrived", "I was charged twice for this order"],
    "de": ["Mein Paket ist immer noch nicht angekommen", "Die Rechnung wurde doppelt abgebucht"],
    "es": ["No llega", "Cobro doble"],
    "ja": ["荷物がまだ届いていません", "請求が二重になっています"],
}
NAMES = [first + second for first in "Ka Lo Mi Nu Pe Ra So Ti".split() for second in "ra na lo mi sa to da ni".split()]


def table(language, header=""):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=320)
    endings = [" ".join(random.choice(NAMES, 2)) if language == "en" else "" for _ in labels]
    texts = [f"{header}{SENTENCES[language][label]}. {ending}" for label, ending in zip(labels, endings, strict=True)]
    return pd.DataFrame({"user": np.arange(320) % 40, "text": texts, "label": np.array(["parcel", "bill"])[labels]})


def planned(frame, **settings):
    frame.to_csv("a.csv", index=False)
    return plan(resolve("a.csv", **settings), None, offline=True, allow_remote=False).methods


@pytest.mark.parametrize("language", SENTENCES)
def test_every_default_encoder_knows_the_language(language):
    methods = planned(table(language))
    on_encoders = ["similarity", "prototypes", "local-ridge", "fedavg-frozen", "fed-ridge", "fed-ridge-dp"]
    assert {methods[name].options.model == MULTILINGUAL_ENCODER for name in on_encoders} == {language != "en"}


def test_a_chosen_model_and_length_stay():
    chosen = {"model": "sentence-transformers/all-MiniLM-L6-v2", "max_tokens": 32}
    options = planned(table("de"), methods=["fed-ridge"], options={"fed-ridge": chosen})["fed-ridge"].options
    assert options.model_dump(include=set(chosen)) == chosen


@pytest.mark.parametrize(("task", "path"), [("sent140", "sent140"), ("reddit", "reddit")])
def test_real_english_with_its_slang_and_names_is_english(real_data, task, path):
    from benchmarks.data.own_texts import language_of

    assert language_of(built_in.federation(task, data=real_data(path))) is None


def test_an_english_model_is_no_finalist_on_german(tiny_encoder, cli):
    english = {"model": shutil.copytree(tiny_encoder, "all-MiniLM-L6-v2")}
    options = {"local-ridge": english, "fed-ridge": {"model": tiny_encoder, "penalty": 0.01}}
    run = benchmarks.run(table("de"), methods=["user-majority", *options], options=options, repeats="legitimate")
    assert run.decision["finalists"]["local"] == "user-majority" and run.decision["interval"][0] > 0.02
    assert (run.decision["decision"], run.decision["obstacle"]) == ("undecided", "language")
    assert "does not know the texts' language (de)" in " ".join(cli("report", run.folder, "--out=a.md")[1].split())


@pytest.mark.xdist_group("real models")
def test_an_encoder_reads_past_a_common_header_or_there_is_no_verdict(real_model, cli):
    real_model("sentence-transformers/all-MiniLM-L6-v2")
    methods, settings = ["user-majority", "fed-ridge"], {"users": 20, "max_examples": 3}
    read = benchmarks.run(table("en", "thank you for writing " * 33), methods=methods, **settings)
    assert read.decision["scores"]["federated"] > 0.9 and read.results["methods"][1]["details"]["truncated_inputs"] == 0

    cut = benchmarks.run(table("en", "thank you for writing " * 70)[:90:2], methods=methods)
    assert (cut.decision["decision"], cut.decision["obstacle"], cut.decision["more_users"]) == (
        "undecided",
        "cut",
        None,
    )
    assert "most inputs are the same once they are cut" in " ".join(cli("report", cut.folder, "--out=a.md")[1].split())
