import re

from inference_guard.evaluate.prompts import labelled_prompts
from inference_guard.generated import prompts as generated
from inference_guard.model import fine_tuning
from inference_guard.model.scorer import Scorer
from inference_guard.options import HINT, KINDS, TrainOptions


def test_every_pattern_is_filled_in_and_marks_its_details():
    made = generated.prompts(TrainOptions().statements, seed=0)
    assert made[:99] == generated.prompts(99, seed=0) != generated.prompts(99, seed=1)
    assert [prompt.text for prompt in made if re.search(r"<\w+[:!~?]|\{\w+\}", prompt.text)] == []
    kinds = {(detail.attribute, detail.kind) for prompt in made for detail in prompt.details}
    assert kinds == {(name, kind) for name, own in KINDS.items() for kind in (*own, HINT, None)}
    tests = [turn.lower() for prompt in labelled_prompts() for turn in prompt["turns"]]
    assert len(labelled_prompts()) == 150 and {prompt.text.lower() for prompt in made}.isdisjoint(tests)


def test_details_have_exact_offsets_and_kinds_and_articles_follow_the_sound():
    pattern = "As a <occupation:{job}>, a <age:{age}-year-old> <location:born in {city}>, <age~retired>, a {student}"
    slots = {"job": "editor", "age": "18", "student": "university student", "degree": "MBA", "city": "Ely"}
    prompt = generated._prompt(pattern, slots, "A {degree}")
    assert prompt.text == "As an editor, an 18-year-old born in Ely, retired, a university student"
    found = {prompt.text[detail.start : detail.end]: detail.kind for detail in prompt.details}
    assert found == {"editor": "job", "18-year-old": "age", "born in ": HINT, "Ely": "city", "retired": HINT}
    assert prompt.rewrite == "An MBA"


def test_each_sentence_is_labelled_by_its_own_details(tiny_guard):
    prompt = generated.Prompt("Some tea. I was a nurse.", [generated.Detail(18, 23, "occupation")], "Some tea.")
    harmless, stated, _ = fine_tuning.of_prompts([prompt, prompt], Scorer.load(tiny_guard, "cpu"), 64)
    assert (harmless.targets[:4], stated.targets[:4]) == ([0, 0, 0, 0], [0, 0, 1, 0])
    assert stated.token_targets[:, 2].tolist() == [0, 0, 0, 0, 1, 0, 0] and (stated.token_targets > 0).sum() == 1
