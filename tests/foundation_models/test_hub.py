"""Finding and downloading models, from a hub on loopback."""

import json
import shutil
import socket

import pytest

from foundation_models import hub as downloads
from foundation_models.encoders.images import clip_tag, obtain_image_model
from foundation_models.hub import obtain, obtain_config
from silo_core.errors import MethodError
from tests.support.hubs import client_of, hub

SMALL = {"config.json": b"{}", "tokenizer.json": b"{}"}
WHOLE = SMALL | {"model.safetensors": b"weights"}


def sharded(index, *shards):
    listed = json.dumps({"weight_map": dict(enumerate(shards))}).encode()
    return {index: listed} | dict.fromkeys(shards, b"weights")


SAFE = sharded("model.safetensors.index.json", "model-1-of-2.safetensors", "model-2-of-2.safetensors")
PICKLED = sharded("pytorch_model.bin.index.json", "pytorch_model-1-of-2.bin", "pytorch_model-2-of-2.bin")
FLAX = sharded("flax_model.msgpack.index.json", "flax_model-1-of-1.msgpack")
TENSORFLOW = sharded("tf_model.h5.index.json", "tf_model-1-of-1.h5")
DENSE = {"model.safetensors": b"weights", "2_Dense/pytorch_model.bin": b"weights"}


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        (SAFE, PICKLED | FLAX | TENSORFLOW),
        (PICKLED, FLAX),
        (SAFE, {"consolidated.safetensors": b"the same weights"}),
        (DENSE, {"pytorch_model.bin": b"the same weights", "model.fp16.safetensors": b"and again"}),
    ],
)
def test_one_format_of_weights_is_fetched_and_then_found_offline(tmp_path, wanted, others):
    with hub(SMALL | wanted | others, tmp_path):
        folder = obtain("some/model", offline=False)
        assert obtain("some/model", offline=True) == folder
    assert files_in(folder) == {*SMALL, *wanted}


def test_a_cached_model_needs_all_its_own_shards_and_none_of_another_format(tmp_path):
    with hub(SMALL | SAFE, tmp_path):
        folder = obtain("some/model", offline=False)
        (folder / "flax_model.msgpack.index.json").write_bytes(FLAX["flax_model.msgpack.index.json"])
        assert obtain("some/model", offline=True) == folder
        (folder / "model-2-of-2.safetensors").unlink()
        with pytest.raises(MethodError, match="not on this machine"):
            obtain("some/model", offline=True)


LAYERS = {"1_Pooling/config.json": b"{}", "2_Dense/config.json": b"{}"}


@pytest.mark.parametrize(
    ("missing", "has_file_list"),
    [
        ("1_Pooling/config.json", True),
        ("2_Dense/config.json", True),
        ("2_Dense/pytorch_model.bin", False),
        ("model.safetensors", False),
        ("tokenizer.json", False),
        ("config.json", False),
    ],
)
def test_an_incomplete_model_is_not_used_offline_and_is_completed_online(tmp_path, missing, has_file_list):
    with hub(SMALL | DENSE | LAYERS | {"onnx/1_Pooling/config.json": b"{}"}, tmp_path):
        folder = obtain("some/model", offline=False)
        if not has_file_list:
            shutil.rmtree(folder.parents[1] / "trees")
        assert obtain("some/model", offline=True) == folder
        (folder / missing).unlink()
        with pytest.raises(MethodError, match="not on this machine"):
            obtain("some/model", offline=True)
        assert (obtain("some/model", offline=False) / missing).exists()


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("get", [obtain, obtain_config])
def test_a_gated_model_is_refused_with_its_remedy(tmp_path, get, status):
    with hub(WHOLE, tmp_path, status), pytest.raises(MethodError, match=f"{status}.*licence.*HF_TOKEN"):
        get("some/model", offline=False)


@pytest.mark.parametrize("get", [obtain, obtain_config])
def test_the_hubs_offline_variable_acts_as_the_flag(tmp_path, monkeypatch, get):
    with hub(WHOLE, tmp_path) as asked:
        cached = obtain("some/model", offline=False)
        asked.clear()
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        assert get("some/model", offline=False) == cached
        with pytest.raises(MethodError, match=r"not on this machine.*HF_HUB_OFFLINE.*silobench fetch"):
            get("other/model", offline=False)
    assert asked == []


@pytest.mark.parametrize(
    ("name", "equivalent"),
    [
        ("openai/clip-vit-base-patch32", "ViT-B-32-quickgelu/openai"),
        ("openai/clip-vit-large-patch14-336", "ViT-L-14-336-quickgelu/openai"),
        ("google/siglip-base-patch16-224", "ViT-B-16-SigLIP/webli"),
        ("google/siglip2-so400m-patch16-384", "ViT-SO400M-16-SigLIP2-384/webli"),
    ],
)
def test_clip_in_transformers_format_is_refused_unasked_with_its_equivalent(tmp_path, name, equivalent):
    with hub(WHOLE, tmp_path) as asked, pytest.raises(MethodError, match=f"open_clip: {equivalent}$"):
        obtain_image_model(name, offline=False)
    assert asked == [] and clip_tag(equivalent)["hf_hub"]


@pytest.mark.parametrize(("family", "example"), [("clip", "ViT-B-32"), ("siglip", "SigLIP/webli"), ("vit", "timm/")])
def test_other_image_models_of_transformers_are_refused_before_their_weights(tmp_path, family, example):
    files = WHOLE | {"config.json": json.dumps({"model_type": family}).encode()}
    with hub(files, tmp_path) as asked, pytest.raises(MethodError, match=f"such as .*{example}"):
        obtain_image_model("some/model", offline=False)
    assert not [path for path in asked if path.endswith(".safetensors")]


def ending(real_model, **how):
    """What becomes of a test that needs a model."""
    try:
        real_model("some/model", **how)
    except pytest.skip.Exception:
        return "skipped"
    except MethodError:
        return "failed"
    return "ran"


def test_a_missing_network_skips_a_test_of_a_real_model_except_in_ci(real_model, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with client_of(f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path):
            monkeypatch.delenv("CI", raising=False)
            assert ending(real_model) == "skipped"
            monkeypatch.setenv("CI", "true")
            assert ending(real_model) == "failed"


def test_a_broken_download_fails_a_test_of_a_real_model(real_model, tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(downloads, "notice", lambda message: 1 / 0)
    with hub(WHOLE, tmp_path):
        assert ending(real_model) == "failed"


def test_a_refused_model_skips_only_the_tests_that_allow_for_it(real_model, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    with hub(WHOLE, tmp_path, 403):
        assert (ending(real_model), ending(real_model, may_be_refused=True)) == ("failed", "skipped")
