"""The rewriter adapter and the meaning encoder, with real models."""

import json
import shutil
from pathlib import Path

import pytest

from inference_guard.model import model_folder
from inference_guard.model.adapter import Adapter, AdapterTraining
from inference_guard.options import RewriteOptions
from inference_guard.rewriting import Rewriter
from silo_core.storage.checkpoints import Checkpoint


@pytest.fixture(scope="module")
def with_adapter(tiny_guard, real_model, tmp_path_factory):
    folder, base = (
        shutil.copytree(tiny_guard, tmp_path_factory.mktemp("adapter") / "guard"),
        real_model("flan-t5-small"),
    )
    training = AdapterTraining(str(base), base, pairs=16, seed=0)
    training.fit("cpu", Checkpoint(None, ""))
    training.save(folder / model_folder.ADAPTER)
    return folder, base


@pytest.mark.xdist_group("adapter")
def test_words_that_the_tokenizer_cannot_write_are_put_back(with_adapter):
    folder, base = with_adapter
    adapter, kept = Adapter(base, folder / model_folder.ADAPTER, "cpu"), "why\u2019s f{x} ~ slow 😀 for Łukasz?"
    as_written = adapter._decoded(adapter._tokenizer(kept.replace("\u2019", "'"))["input_ids"])
    assert "{" not in as_written and adapter._restored(f"I'm a nurse, {kept}", as_written) == kept
    moved = adapter._decoded(adapter._tokenizer("Is it for Łukasz?")["input_ids"])
    assert adapter._restored("is it for Łukasz, as a nurse?", moved) == "Is it for Łukasz?"
    assert [len(found) for found in adapter.candidates([("I'm a nurse. Any tips?", [(6, 11)])] * 9)] == [4] * 9


@pytest.mark.xdist_group("adapter")
def test_a_folders_adapter_is_used_unless_it_is_turned_off(cli, with_adapter, tiny_guard, real_model):
    folder, base = with_adapter
    for named, first in [({}, [str(base)]), ({"rewriter": "none"}, [])]:
        assert Rewriter(RewriteOptions(**named), folder, "cpu", offline=True).models[:1] == first
    assert model_folder.version(folder) != model_folder.version(tiny_guard)
    asked = ["guard", "rewrite", "I was a nurse. Was the tea good?", "--model", folder, "--offline", "--json"]
    status, printed, _ = cli(*asked, "--meaning-encoder", real_model("all-MiniLM-L6-v2"))
    assert status == 0 and "nurse" not in json.loads(printed)["text"]


def test_a_request_that_depends_on_a_detail_is_told_from_one_that_does_not(real_model):
    rewriter = Rewriter(RewriteOptions(), Path("absent"), "cpu", offline=True)
    rewriter.models = [str(real_model("all-MiniLM-L6-v2"))] * 2
    assert rewriter.needs_details(["Hello.", "May my landlord raise the rent twice a year?"])
    assert rewriter.needs_details(["I want to retire at 50, so how much must I save?"])
    assert not rewriter.needs_details(["Hello.", "How do I get a wine stain out of linen?"])
