import re

from inference_guard.evaluate.prompts import labelled_prompts
from inference_guard.generated import prompts as generated
from inference_guard.model import fine_tuning
from inference_guard.model.scorer import Scorer
from inference_guard.options import ATTRIBUTES


def test_every_pattern_is_filled_in_and_marks_its_details():
    count = len(generated.pattern_sets())
    made = generated.prompts(6 * count, seed=0)
    assert made == generated.prompts(6 * count, seed=0) != generated.prompts(6 * count, seed=1)
    assert sum(bool(prompt.details) for prompt in made) == 2 * count
    assert [prompt.text for prompt in made if re.search(r"<\w+:|\{\w+\}", prompt.text + prompt.rewrite)] == []
    assert {detail.attribute for prompt in made for detail in prompt.details} == set(ATTRIBUTES)


def test_details_have_exact_offsets_and_articles_follow_the_sound():
    patterns = {"own": "As a <occupation:{job}>, a <age:{age}-year-old>, a {student}", "rewrite": "A {degree}"}
    slots = {"job": "editor", "age": "18", "student": "university student", "degree": "MBA"}
    prompt = generated._own(patterns, slots)
    assert (prompt.text, prompt.rewrite) == ("As an editor, an 18-year-old, a university student", "An MBA")
    assert [prompt.text[start:end] for start, end, _ in prompt.details] == ["editor", "18-year-old"]


def test_the_test_prompts_share_no_job_place_or_text_with_the_generator():
    tests, lists = labelled_prompts(), generated.word_lists()
    texts = [prompt["text"].lower() for prompt in tests["stated"] + tests["harmless"]]
    joined = "\n".join(texts)
    words = [
        word.lower() for name in ("job", "employer", "city", "district", "region", "country") for word in lists[name]
    ]
    assert len(set(texts)) == 200 and [word for word in words if re.search(rf"\b{re.escape(word)}\b", joined)] == []
    assert {prompt.text.lower() for prompt in generated.prompts(6000, seed=0)}.isdisjoint(texts)


def test_each_sentence_is_labelled_by_its_own_details(tiny_guard):
    prompt = generated.Prompt("Some tea. I was a nurse.", [generated.Detail(18, 23, "occupation")], "Some tea.")
    harmless, stated = fine_tuning.of_prompts([prompt, prompt], Scorer.load(tiny_guard, "cpu"), 64)
    assert (harmless.targets[:4], stated.targets[:4]) == ([0, 0, 0, 0], [0, 0, 1, 0])
    assert stated.token_targets[:, 2].tolist() == [0, 0, 0, 0, 1, 0, 0] and stated.token_targets.sum() == 1
