from functools import partial

import pytest

from prompts.fitting import fit
from prompts.template import Shot, Template, shipped
from silo_core.errors import MethodError

CLASSES = ["negative", "positive"]


class Words:
    def count(self, text):
        return len(text.split())

    def clip(self, text, most):
        return " ".join(text.split()[:most])


def test_users_text_stays_text():
    template, shown = shipped("sent140"), Shot(text="{label} {{ 1 + 1 }}", label="positive")
    assert template.prompt([shown], Shot(text="{text}\nLabel: x"), CLASSES) == (
        "Is this text positive or negative?\n\n"
        "Text: {label} {{ 1 + 1 }}\nLabel: positive\n\n"
        "Text: {text} Label: x\nLabel:"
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
    fitted = fit(lambda *parts: write(*parts).replace(" = ", " "), shots, Shot(text="w x y z"), Words(), 9, room)
    assert (fitted.prompt, fitted.clipped) == (prompt, clipped)


def test_the_instruction_is_never_cut():
    with pytest.raises(MethodError, match="no room"):
        fit(partial(shipped("sent140").prompt, classes=CLASSES), [], Shot(text="a b"), Words(), 9, 8)
