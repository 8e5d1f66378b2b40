from pathlib import Path

import numpy as np
import pytest

from benchmarks import Guard
from inference_guard.options import RewriteOptions
from inference_guard.rewrite.models import Rewriter
from inference_guard.rewrite.rewriting import rewrite

TEXT = "We had some tea.  I was a nurse in the day.\nThen I saw a film."


class Scripted(Rewriter):
    """For the answers that a real model will not give on demand."""

    def __init__(self, answer, similarity):
        super().__init__(RewriteOptions(), Path("absent"), "cpu", offline=True)
        self.models = ["scripted"]
        self.asked, self._answer, self._similarity = [], answer, similarity

    def candidates(self, passages):
        self.asked += [text[start:end] for text, details in passages for start, end in details]
        return [[text.replace("nurse", self._answer)] for text, _ in passages]

    def similarities(self, first, second):
        return np.full(len(first), self._similarity)


@pytest.fixture(scope="module")
def guard(tiny_guard):
    return Guard(tiny_guard)


def test_only_the_span_is_rewritten_and_the_whole_is_scored_again(guard):
    done = rewrite(TEXT, guard, model := Scripted("film", 0.9))
    assert model.asked == ["nurse"]
    assert (done.how, done.text) == ("rewritten", TEXT.replace("nurse", "film"))
    assert done.after == guard.scan(done.text) and (done.before.band, done.after.band) == ("HIGH", "LOW")


@pytest.mark.parametrize(
    ("answer", "similarity", "reason"),
    [
        ("nurse", 0.9, "still had the marked words"),
        ("Leeds", 0.9, "still HIGH"),
        ("202-555-0143", 0.9, "changed the request"),
        ("tea", 0.2, "changed the meaning"),
    ],
)
def test_a_rewrite_that_fails_a_check_gives_way_to_masking(guard, answer, similarity, reason):
    done = rewrite(TEXT, guard, Scripted(answer, similarity))
    assert (done.how, done.text, done.after.band) == ("masked", TEXT.replace("nurse", "[...]"), "LOW")
    assert reason in done.reason


def test_identifiers_are_always_masked_and_a_harmless_text_stays(guard):
    model = Scripted("film", 0.9)
    done = rewrite("Some tea, ann@example.org. I was a nurse, 202-555-0143.", guard, model)
    assert done.text == "Some tea, [...]. I was a film, [...]." and model.asked == ["nurse"]
    assert rewrite("Some tea.", guard, model).how == "unchanged" and len(model.asked) == 1


def test_a_guard_without_an_adapter_masks(cli, tiny_guard):
    asked = ["guard", "rewrite", "I was a nurse", "--model", tiny_guard]
    status, printed, said = cli(*asked)
    assert (status, printed) == (0, "I was a [...]\n") and "Masked" in said
    assert cli(*asked, "--rewriter", "a/model")[:2] == (2, "")
