import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file
from scipy.special import softmax
from sentence_transformers import SentenceTransformer

import benchmarks
from baselines_fl.models.networks.head import SCALE
from foundation_models.encoders.text_encoder import TextEncoder
from leaf_data.examples import Examples
from silo_core.context import Context

TEXTS = ["good day", "bad"]
HEAD = {"rounds": 2, "curve_points": 1, "tune": False}


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("intfloat/e5-small-v2", "query: "),
        ("intfloat/multilingual-e5-large", "query: "),
        ("/hub/models--intfloat--e5-base/snapshots/abc", "query: "),
        ("nomic-ai/nomic-embed-text-v1.5", "classification: "),
        ("intfloat/multilingual-e5-large-instruct", "Instruct: Classify the given text\nQuery: "),
        ("intfloat/e5-mistral-7b-instruct", "Instruct: Classify the given text\nQuery: "),
        ("/e5-small/another-model", ""),
    ],
)
def test_the_prefix_that_a_model_was_trained_with_is_known_by_its_name(tiny_encoder, name, prefix):
    assert TextEncoder(name, tiny_encoder, 64, Context()).prefix == prefix


def test_inputs_and_descriptions_get_the_prefix(tiny_encoder, empty_cache):
    name, prefix = "intfloat/e5-small-v2", "query: "
    plain = SentenceTransformer(str(tiny_encoder), device="cpu")
    expected, inputs = (
        plain.encode(TEXTS, prompt=prefix, normalize_embeddings=True),
        Examples(pa.table({"text": TEXTS})),
    )
    # The same files under a name without a prefix fill the cache first.
    TextEncoder("tiny", tiny_encoder, 64, Context()).embed(inputs, "")
    encoder = TextEncoder(name, tiny_encoder, 64, Context())
    np.testing.assert_allclose(encoder.embed(inputs, ""), expected, atol=1e-5)
    np.testing.assert_allclose(encoder.describe(TEXTS), expected, atol=1e-5)


def test_a_saved_head_keeps_the_prefix_that_it_was_trained_with(tiny_encoder, tweet_file, tmp_path):
    e5 = shutil.copytree(tiny_encoder, tmp_path / "e5-small-v2")
    variants = {
        "known": {"model": e5},
        "chosen": {"model": tiny_encoder, "prefix": "query: "},
        "emptied": {"model": e5, "prefix": ""},
        "unknown": {"model": tiny_encoder},
    }
    options = {name: {"method": "fedavg-frozen", **HEAD, **own} for name, own in variants.items()}
    run = benchmarks.run("sent140", data=tweet_file, users=2, methods=list(options), options=options)
    assert [result["options"]["prefix"] is not None for result in run.results["methods"]] == [False, True, True, False]
    # A model.json that names no prefix is that of a head that was trained without one.
    file = run.folder / "models/emptied/model.json"
    facts = json.loads(file.read_text())
    del facts["options"]["prefix"]
    file.write_text(json.dumps(facts))
    chances = {name: benchmarks.Model(run.folder / "models" / name).predict_proba(TEXTS) for name in variants}
    np.testing.assert_allclose(chances["known"], chances["chosen"], atol=1e-5)
    np.testing.assert_allclose(chances["emptied"], chances["unknown"], atol=1e-5)
    assert np.abs(chances["known"] - chances["unknown"]).max() > 1e-3


def with_prompts(model, folder, prompts, default=None):
    """The model as sentence-transformers saves it, with prompts that are left out of the pooling."""
    saved = SentenceTransformer(str(model), device="cpu", prompts=prompts, default_prompt_name=default)
    saved.set_pooling_include_prompt(False)
    saved.save(str(folder), create_model_card=False)
    return folder


@pytest.mark.parametrize(
    ("prompts", "default", "prefix"),
    [
        ({"query": "Is this: ", "Classification": "Label: "}, "query", "Label: "),
        ({"query": "Is this: ", "topic": "Text: "}, "topic", "Text: "),
        ({"query": "Is this: ", "document": ""}, None, "Is this: "),
        ({"query": "", "document": ""}, None, "query: "),
    ],
)
def test_a_models_own_prompt_comes_before_what_its_name_suggests(tiny_encoder, tmp_path, prompts, default, prefix):
    folder = with_prompts(tiny_encoder, tmp_path / "e5-base", prompts, default)
    encoder = TextEncoder(str(folder), folder, 64, Context())
    assert encoder.facts()["prefix"] == prefix
    if prefix in prompts.values():
        expected = SentenceTransformer(str(folder), device="cpu").encode(
            TEXTS, prompt=prefix, normalize_embeddings=True
        )
        np.testing.assert_allclose(encoder.describe(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("default", [None, "topic"])
def test_a_saved_head_has_the_models_own_prompt_only_if_it_was_trained_with_it(
    tiny_encoder, tweet_file, tmp_path, default
):
    folder = with_prompts(tiny_encoder, tmp_path / "own", {"classification": "Label: ", "topic": "Text: "}, default)
    options = {"fedavg-frozen": {"model": folder, **HEAD}}
    run = benchmarks.run("sent140", data=tweet_file, users=2, methods=list(options), options=options)
    saved, plain = run.folder / "models/fedavg-frozen", SentenceTransformer(str(folder), device="cpu")
    weights = {name.rpartition(".")[2]: value for name, value in load_file(saved / "model.safetensors").items()}

    def expected(prompt):
        vectors = plain.encode(TEXTS, prompt=prompt, normalize_embeddings=True)
        return softmax(SCALE * vectors @ weights["weight"].T + weights["bias"], axis=1)

    facts = json.loads((saved / "model.json").read_text())
    assert facts["options"].pop("prefix", None) == "Label: "
    np.testing.assert_allclose(benchmarks.Model(saved).predict_proba(TEXTS), expected("Label: "), atol=1e-5)
    # A head that names no prefix was trained on what sentence-transformers does unasked.
    (saved / "model.json").write_text(json.dumps(facts))
    np.testing.assert_allclose(benchmarks.Model(saved).predict_proba(TEXTS), expected(None), atol=1e-5)


@pytest.mark.parametrize(("task", "method"), [("sent140", "fedavg"), ("cifar10", "prototypes")])
def test_a_prefix_that_would_do_nothing_is_refused(task, method):
    with pytest.raises(benchmarks.InputError, match="prefix is for a frozen encoder of texts"):
        benchmarks.run(task, data="demo", methods=[method], options={method: {"prefix": "query: "}})
