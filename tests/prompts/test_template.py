from functools import partial

import pytest

from prompts.template import Fitter, Shot, Template, shipped
from silo_core.errors import MethodError

CLASSES = ["negative", "positive"]


class Words:
    def count(self, text):
        return len(text.split())

    def clip(self, text, most, keep_end):
        return " ".join(text.split()[-most:] if keep_end else text.split()[:most])


def test_users_text_stays_text():
    template, shown = shipped("sent140"), Shot(text="{label} {{ 1 + 1 }}", label="positive")
    assert template.prompt([shown], Shot(text="{text}\nSentiment: x"), CLASSES) == (
        "Is this text positive or negative?\n\n"
        "Text: {label} {{ 1 + 1 }}\nSentiment: positive\n\n"
        "Text: {text} Sentiment: x\nSentiment:"
    )
    assert template.continuation("positive") == " positive"


@pytest.mark.parametrize(
    ("room", "prompt", "clipped"),
    [
        (10, "Decide. a 1 b 2 w x y z =", False),
        (9, "Decide. b 2 w x y z =", False),
        (6, "Decide. w x y z =", False),
        (4, "Decide. w x =", True),
    ],
)
def test_demonstrations_go_before_the_input_is_cut(room, prompt, clipped):
    write = partial(Template(instruction="Decide.", example="{text} = {label}", separator=" ").prompt, classes=[])
    shots = [Shot(text="a", label="1"), Shot(text="b", label="2")]
    fitted = Fitter(Words(), 9, room).fit(lambda *parts: write(*parts).replace(" = ", " "), shots, Shot(text="w x y z"))
    assert (fitted.prompt, fitted.clipped) == (prompt, clipped)


def test_the_instruction_is_never_cut():
    with pytest.raises(MethodError, match="no room"):
        Fitter(Words(), 9, 8).fit(partial(shipped("sent140").prompt, classes=CLASSES), [], Shot(text="a b"))


def test_a_passage_is_cut_and_not_its_question_and_a_comment_keeps_its_end():
    write = partial(shipped("mrqa").prompt, classes=[])
    asked = Fitter(Words(), 2, 99).fit(write, [], Shot(text="who is it?", context="a b c"))
    assert asked.prompt.endswith("Passage: a b\nQuestion: who is it?\nAnswer:") and asked.clipped
    write = partial(shipped("next-word").prompt, classes=[])
    assert Fitter(Words(), 2, 99, keep_end=True).fit(write, [], Shot(text="a b c")).prompt == "b c"
