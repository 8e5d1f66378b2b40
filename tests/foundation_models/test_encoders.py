import numpy as np
import pyarrow as pa
import pytest
from sentence_transformers import SentenceTransformer

import benchmarks
from foundation_models.encoders.images import clip_tag, obtain_image_model
from foundation_models.encoders.text_encoder import TextEncoder
from leaf_data.examples import Examples
from leaf_data.images import decode
from silo_core.context import Context
from silo_core.errors import MethodError
from tests.support import data, tiny_models

TEXTS = ["good day " * 30, "bad", "good day", "bad", "day day day"]
INPUTS = Examples(pa.table({"text": TEXTS}))
CLIP = "ViT-B-32-quickgelu/openai"


def test_embeddings_are_those_of_sentence_transformers_and_cuts_are_counted(tiny_encoder):
    plain = SentenceTransformer(str(tiny_encoder), device="cpu")
    plain.max_seq_length = 16
    encoder = TextEncoder("tiny", tiny_encoder, 16, Context(use_cache=False))
    expected = [plain.encode(text, normalize_embeddings=True) for text in TEXTS]
    np.testing.assert_allclose(encoder.embed(INPUTS, ""), expected, atol=1e-5)
    assert encoder.count_truncated(INPUTS) == 1


def test_the_cache_knows_the_settings(tiny_encoder, empty_cache):
    encoders = [TextEncoder("tiny", tiny_encoder, most, Context()) for most in (16, 16, 8)]
    first, again, shorter = (encoder.embed(INPUTS, "") for encoder in encoders)
    assert [encoder.result_cache.served for encoder in encoders] == [False, True, False]
    assert np.array_equal(first, again) and not np.allclose(first[0], shorter[0])


def test_texts_are_tokenized_once_for_the_costs_of_all_methods_with_the_same_settings(tiny_encoder):
    first, again, shorter = (TextEncoder("tiny", tiny_encoder, most, Context()) for most in (16, 16, 8))
    flops, unreadable = first.flops(INPUTS), first.count_unreadable(INPUTS)
    again.tokenizer = None  # it would fail if it were used
    assert np.array_equal(again.flops(INPUTS), flops) and again.count_unreadable(INPUTS) == unreadable == 0
    assert shorter.flops(INPUTS)[0] < flops[0] and shorter.flops(INPUTS)[1] == flops[1]
    assert np.array_equal(first.flops(Examples(pa.table({"text": TEXTS[::-1]}))), flops[::-1])


@pytest.mark.slow
def test_a_tiny_trained_clip_from_a_folder_names_unseen_pictures(tmp_path):
    colours = ["red", "green", "blue"] * 8
    (tmp_path / "clip").mkdir()
    pictures = [decode(data.picture(colour, 100 + number)) for number, colour in enumerate(colours)]
    model = {"model": tiny_models.trained_clip(tmp_path / "clip", pictures, colours)}
    folder, methods = data.picture_folder(tmp_path / "pictures"), ["similarity", "prototypes", "fedavg-frozen"]
    run = benchmarks.run(folder, methods=methods, options=dict.fromkeys(methods, model))
    assert run.table["score"].tolist() == [1, 1, 1]
    # The descriptions decide: with them swapped, only blue is left right.
    swapped = data.write(tmp_path / "classes.toml", 'red = "green"\ngreen = "red"')
    guesses = benchmarks.run(folder, methods=["similarity"], options={"similarity": model}, classes=swapped).predictions
    assert (guesses["score"] == (guesses["label"] == "blue")).all()


def test_weights_named_by_tag_load_as_open_clip_would(tmp_path, monkeypatch):
    import json

    import open_clip

    from foundation_models.encoders.images import ImageNetwork

    pictures = [decode(data.picture(colour)) for colour in ("red", "blue")]
    folder = tiny_models.trained_clip(tmp_path, pictures, ["red", "blue"])
    config = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config)
    monkeypatch.setitem(
        open_clip.pretrained._PRETRAINED, "Tiny", {"tag": open_clip.pretrained._pcfg(hf_hub="no/such/")}
    )
    by_tag, by_folder = (ImageNetwork(name, folder, None, "cpu") for name in ("Tiny/tag", str(folder)))
    np.testing.assert_allclose(by_tag.images(iter(pictures))[0], by_folder.images(iter(pictures))[0], atol=1e-5)
    np.testing.assert_allclose(by_tag.texts(["red"])[0], by_folder.texts(["red"])[0], atol=1e-5)


def test_openai_weights_need_quickgelu():
    assert clip_tag(CLIP)["quick_gelu"]
    with pytest.raises(MethodError, match=f"Use {CLIP}"):
        clip_tag("ViT-B-32/openai")


@pytest.mark.slow
def test_clip_has_its_known_accuracy_on_cifar10(real_data):
    try:
        obtain_image_model(CLIP, offline=True)
    except MethodError as error:
        pytest.skip(str(error))
    run = benchmarks.run("cifar10", data=real_data("cifar10"), methods=["similarity"], max_test_examples=1)
    # It is 88.2% on all 10,000 images, which take a quarter of an hour. 100 have a standard error of 3.2 points.
    assert len(run.predictions) == 100 and run.table["score"][0] == pytest.approx(0.882, abs=0.07)
