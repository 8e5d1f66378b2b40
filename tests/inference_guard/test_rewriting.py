"""Placeholders, code, and the removal of asides."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import Guard
from inference_guard.model.adapter import request
from inference_guard.options import RewriteOptions
from inference_guard.rewriting import Rewriter, deleted, rewrite
from inference_guard.scan.code import code_ranges
from inference_guard.scan.placeholders import Placeholders
from inference_guard.scan.results import Span

TEXT = "I saw a sad old film.\nI was a nurse. Was the tea good?\n\nThe house was bad."
MASKED = TEXT.replace("nurse", "[OCCUPATION_1]")


class Scripted(Rewriter):
    """For the answers that a real adapter will not give on demand."""

    def __init__(self, answer="Was the tea good?", needs=False, similarity=1):
        super().__init__(RewriteOptions(), Path("absent"), "cpu", offline=True)
        self.models, self.asked, self._script = ["scripted"], [], (answer, needs, similarity)

    def candidates(self, passages):
        self.asked += [request(*passage).partition(": ")[2] for passage in passages]
        return [[self._script[0]]] * len(passages)

    def needs_details(self, sentences):
        return self._script[1]

    def similarities(self, first, second):
        return np.full(len(first), self._script[2])


@pytest.fixture(scope="module")
def guard(tiny_guard):
    return Guard(tiny_guard)


def test_an_aside_is_removed_and_named_and_nothing_else_changes(guard):
    done = rewrite(TEXT, guard, model := Scripted())
    assert model.asked == ["I was a « nurse ». Was the tea good?"]
    assert (done.how, done.text, done.after.band) == ("rewritten", TEXT.replace("I was a nurse. ", ""), "LOW")
    assert done.removed == ["I was a nurse"] and "“I was a nurse”" in done.reason and "same" not in done.reason


@pytest.mark.parametrize(
    "script",
    [
        {"needs": True},
        {"similarity": 0.2},
        {"answer": "In my job, was the tea good?"},
        {"answer": ""},
    ],
)
def test_a_detail_that_is_needed_or_does_not_go_cleanly_gets_a_placeholder(guard, script):
    done = rewrite(TEXT, guard, Scripted(**script))
    assert (done.how, done.text, done.placeholders) == ("masked", MASKED, {"[OCCUPATION_1]": "nurse"})
    assert "“nurse” by [OCCUPATION_1]. The answer may suffer" in done.reason and done.after.band == "LOW"


@pytest.mark.parametrize(
    "frame",
    [
        "Translate into French. {}",
        "{}\nplease proofread",
        'It was "so. {}"',
        "I saw this:\n{}",
        "> So. {}",
        "```\n{}\n```",
    ],
)
def test_a_text_to_work_on_and_pasted_words_never_reach_the_adapter(guard, frame):
    text, model = frame.format("I was a nurse. Was the tea good?"), Scripted()
    assert rewrite(text, guard, model).text == text.replace("nurse", "[OCCUPATION_1]") and not model.asked


def test_a_sentence_that_is_not_in_the_first_person_has_no_aside(guard):
    text, model = "It was a nurse. Was the tea good?", Scripted()
    assert rewrite(text, guard, model).text == text.replace("nurse", "[OCCUPATION_1]") and not model.asked


def test_a_line_that_only_discloses_is_dropped_unless_it_is_all_there_is(guard):
    assert rewrite("I was a nurse.\n    some tea", guard, Scripted("")).text == "    some tea"
    assert rewrite("I was a nurse.", guard, Scripted("")).text == "I was a [OCCUPATION_1]."


@pytest.mark.parametrize(
    ("text", "new", "gone"),
    [
        ("I'm 41, why does x take 20 minutes?", "Why does x take 20 minutes?", ["I'm 41"]),
        ("I'm 41 and need a bike", "I need a bike", ["I'm 41 and"]),
        ("I'm 41 and want to retire at 50", "I want to retire at my age", []),
        ("I'm 41 with 9000 of debt. What now?", "What now?", []),
        ("I'm 41 and deep in debt. What now?", "What now?", []),
        ("I'm 41. Which cakes have no nuts?", "Which cakes have nuts?", []),
        ("I'm 41. Why is f{x} slow?", "Why is f x slow?", []),
        ("I'm 41. Cakes? Or not?", "Cakes? Or not.", []),
        ("I'm 41. Any tips?", "At 41, any tips?", []),
    ],
)
def test_a_rewrite_may_only_delete_the_detail_and_the_words_that_introduce_it(text, new, gone):
    assert deleted(text, [(4, 6)], new) == gone


@pytest.mark.parametrize(
    ("text", "new", "gone"),
    [
        ("Sir I am 41, any tips?", "Sir I, any tips?", []),
        ("He is young, I'm 41 and have cooked. Who wins?", "He is young, and have cooked. Who wins?", []),
        ("Suggest a bike, I'm 41.", "Suggest a bike.", ["I'm 41"]),
    ],
)
def test_an_aside_starts_or_ends_its_sentence(text, new, gone):
    assert deleted(text, [(text.index("41"), text.index("41") + 2)], new) == gone


CODE = [
    "Warning: the model of the Leeds data failed to converge with max|grad| = 0.04",
    "SELECT id, name, mail, age FROM users WHERE city = 'Leeds' AND mail = 'ann@example.org';",
    "def find(city='Leeds', job='nurse'):\n    # I was a nurse in the day\n    return mail('ann@example.org')",
    "$ ./find --city Leeds --job nurse ann@example.org",
    'curl -d "nurse in Leeds" https://example.org/Leeds?to=ann@example.org',
    "2024-03-15 10:30:45 ERROR the nurse in Leeds saw a bad film with ann@example.org",
    'note = "I was a nurse in Leeds and had tea with ann@example.org"',
    "users:\n  - city: Leeds\n    mail: ann@example.org",
    '{"city": "Leeds", "mail": "ann@example.org"}',
]


@pytest.mark.parametrize("code", CODE)
@pytest.mark.parametrize("frame", ["I was a nurse\n\n{}\n\nWas it bad?", "I was a nurse\n```sh\n{}\n```\nWas it bad?"])
def test_code_stays_as_it_is_but_for_identifiers(guard, code, frame):
    done = rewrite(frame.format(code), guard, Scripted(needs=True))
    assert done.text == frame.replace("nurse", "[OCCUPATION_1]").format(code.replace("ann@example.org", "[EMAIL_1]"))
    assert "in code" in " ".join(done.before.unchecked)


def test_a_detail_that_stays_in_a_comment_is_reported(guard):
    done = rewrite(text := "x = 1  # I was a nurse in the day", guard, Scripted())
    assert (done.how, done.text) == ("unchanged", text) and "still HIGH (occupation)" in done.reason


@pytest.mark.parametrize(
    "text",
    [
        "Job: nurse\ncity: Leeds",
        "```\nDear Sir,\nI was a nurse (in Leeds).\n```",
        "Nurse | Leeds | 2019-2023",
        "I (41F) cook",
        "<question>\n  I am a nurse in Leeds.\n</question>",
        "[2024-05-01 10:00:00] I'm a nurse in Leeds.",
        "ERROR on my laptop. I'm a teacher(Leeds) {and tired}",
    ],
)
def test_forms_letters_and_cvs_are_no_code(text):
    assert code_ranges(text) == []


def test_a_value_has_one_placeholder_wherever_it_stands_as_a_word():
    text = "29 Leeds Mark [CITY_1]: is 29 old in LEEDS? $29, 29 * 3, 2029, Leeds_id, mark my Marks"
    spans = [Span(0, 2, "age", "age"), Span(3, 8, "location", "city"), Span(9, 13, "name", "short_name")]
    placeholders = Placeholders()
    placeholders.reserve(text)
    placeholders.learn(text, spans)
    assert placeholders.hidden(text, spans) == (
        "[AGE_1] [CITY_2] [NAME_1] [CITY_1]: is [AGE_1] old in [CITY_2]? $29, 29 * 3, 2029, Leeds_id, mark my [NAME_1]s"
    )


def test_without_an_adapter_there_are_placeholders_and_with_the_rewriter_none_masks(cli, tiny_guard):
    asked = ["guard", "rewrite", "I was a nurse, ann@example.org", "--model", tiny_guard]
    status, printed, said = cli(*asked)
    assert (status, printed) == (0, "I was a [OCCUPATION_1], [EMAIL_1]\n") and "Not checked: names" in said
    assert cli(*asked, "--rewriter", "none")[1] == "I was a [...], [...]\n"
    assert cli(*asked, "--rewriter", "a/model")[:2] == (2, "")
    assert cli("guard", "rewrite", "Some tea.", "--model", tiny_guard)[1] == "Some tea.\n"
