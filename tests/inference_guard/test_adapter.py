"""Rewriting whole sentences."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import Guard
from inference_guard.model import model_folder
from inference_guard.options import RewriteOptions
from inference_guard.rewrite import checks
from inference_guard.rewrite.adapter import Adapter, AdapterTraining, request
from inference_guard.rewrite.models import Rewriter
from inference_guard.rewrite.rewriting import passage_ranges, rewrite
from silo_core.storage.checkpoints import Checkpoint

TEXT = "I saw a sad old film.\nI was a nurse. Was the tea good?\n\nThe house was bad."


class Scripted(Rewriter):
    """For the answers that a real adapter will not give on demand."""

    def __init__(self, *answers):
        super().__init__(RewriteOptions(), Path("absent"), "cpu", offline=True)
        self.models, self.asked, self._answers = ["scripted"], [], list(answers)

    def candidates(self, passages):
        self.asked += [request(*passage).partition(": ")[2] for passage in passages]
        return [self._answers] * len(passages)

    def similarities(self, first, second):
        return np.ones(len(first))


@pytest.fixture(scope="module")
def guard(tiny_guard):
    return Guard(tiny_guard)


def test_the_first_candidate_that_passes_replaces_the_passage_and_nothing_else(guard):
    model = Scripted("As a nurse, was the tea good?", "Was the film bad?", "Was the tea good?", "The tea was good?")
    done = rewrite(TEXT, guard, model)
    assert model.asked == ["I was a « nurse ». Was the tea good?"]
    assert (done.how, done.text, done.after.band) == ("rewritten", TEXT.replace("I was a nurse. ", ""), "LOW")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("As a Nurse, was the tea good?", "still had the marked words"),
        ("Was the film good?", "changed the request"),
        ("The tea was good.", "changed the request"),
        ("", "changed the request"),
        ("In Leeds, was the tea good?", "still HIGH"),
    ],
)
def test_if_no_candidate_passes_the_text_is_offered_as_masked(guard, answer, reason):
    done = rewrite(TEXT, guard, Scripted(answer))
    assert (done.how, done.text) == ("masked", TEXT.replace("nurse", "[...]")) and reason in done.reason


def test_a_line_that_only_discloses_is_dropped_unless_it_is_all_there_is(guard):
    assert rewrite("I was a nurse.\nWas the tea good?", guard, Scripted("")).text == "Was the tea good?"
    assert rewrite("I was a nurse.\n    some tea", guard, Scripted("")).text == "    some tea"
    done = rewrite("I was a nurse.", guard, Scripted(""))
    assert (done.how, done.text) == ("masked", "I was a [...].") and "nothing is left" in done.reason


def test_the_adapter_never_sees_a_direct_identifier(guard):
    done = rewrite("I was a nurse. Some tea, ann@example.org?", guard, model := Scripted("Some tea, [...]?"))
    assert "ann@" not in model.asked[0] and (done.text, done.before.attribute) == ("Some tea, [...]?", "email")


@pytest.mark.parametrize(
    ("rewritten", "survives"),
    [
        ("Why does {x} take 20 minutes?", True),
        ("At my age, why does {x} take 20 minutes?", True),
        ("Why does x take 20 minutes?", False),
        ("Why does {x} take 30 minutes?", False),
        ("Why does {x} take 20 minutes at 43?", False),
        ("Why does {x} take 20 minutes, dear old friend, oh wise one?", False),
    ],
)
def test_a_request_keeps_its_numbers_and_code_and_gains_little(rewritten, survives):
    assert checks.request_survives("I'm 41, why does {x} take 20 minutes?", [(4, 6)], rewritten) is survives


@pytest.mark.parametrize(
    ("text", "rewritten", "survives"),
    [
        ("im a nurse how do i convert 20 big scanned pdf files", "how do i convert 20 big scanned pdf files", True),
        ("im a nurse how do i convert 20 big scanned pdf files", "how do i convert big scanned pdf files", False),
        ("im a nurse how do i convert 20 big scanned pdf files", "", False),
        ("I'm a nurse. Which cakes have no nuts?", "Which cakes have nuts?", False),
        ("I'm a nurse. Which cakes have nuts?", "Which cakes don't have nuts?", False),
        ("I'm a nurse. Which cakes cost under £5?", "Which cakes cost over £5?", False),
        ("I'm not a nurse any more. Which cakes keep?", "Which cakes keep?", True),
        ("I'm a nurse. Cakes? Or not?", "Cakes? Or not.", False),
        ("I'm a nurse. What does 量子 mean in physics?", "What does mean in physics?", False),
    ],
)
def test_a_request_keeps_what_it_turns_on(text, rewritten, survives):
    start = text.index("nurse")
    assert checks.request_survives(text, [(start, start + 5)], rewritten) is survives


def test_a_detail_is_found_in_a_part_of_a_hyphenated_word():
    assert checks.details_left("I'm Leeds-based. Any tips?", [(4, 15)], "Any tips for Leeds?")
    assert checks.details_left("I'm in Leeds. Any tips?", [(7, 12)], "Any Leeds-based tips?")


def test_an_unmarked_repeat_of_a_detail_is_named():
    text = "I'm in Leeds. Is Leeds wet?"
    assert checks.repeated_words(text, [(7, 12)], "Is Leeds wet?") == ["leeds"]
    assert checks.repeated_words(text, [(7, 12)], "Is my area wet?") == []


def test_passages_stay_short_enough_to_rewrite_and_hold_wrapped_sentences_whole():
    sentence = "I was a nurse and " + "the tea was good and " * 6 + "that is all."
    text = " ".join([sentence] * 7)
    ranges = passage_ranges(text, [found.span() for found in re.finditer("nurse", text)])
    assert " ".join(text[start:end] for start, end in ranges) == text
    assert max(end - start for start, end in ranges) <= 500
    wrapped = "Hello\n\nI was a nurse, and I\nwonder why tea is good.\nThanks"
    assert [wrapped[a:b] for a, b in passage_ranges(wrapped, [(15, 20)])] == [wrapped[7:-7]]


def test_a_word_of_a_detail_may_stay_only_where_it_was_not_marked():
    text = "I'm a nurse. What does a nurse earn?"
    assert not checks.details_left(text, [(6, 11)], "What does a nurse earn?")
    assert checks.details_left(text, [(6, 11)], "As a nurse, what does a nurse earn?")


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
