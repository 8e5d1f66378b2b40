import re

import numpy as np
import pytest

import benchmarks
from baselines_icl.prompter import decompose, groups
from baselines_icl.prompting import calibrated
from foundation_models.language.interface import exclusive
from foundation_models.language.local import LocalModel, PromptTokenizer
from prompts.template import first_words_differ, match, shipped, spellings, summed
from tests.support import data, tweets


def test_calibration_worked_out_on_paper():
    # The content-free inputs average to (0.4, 0.1). So (0.3, 0.2) becomes (0.75, 2), or (3/11, 8/11).
    content_free = np.log([[0.6, 0.1], [0.3, 0.15], [0.3, 0.05]])
    assert np.exp(calibrated(np.log([0.3, 0.2]), content_free)) == pytest.approx([3 / 11, 8 / 11])


def test_a_label_that_a_server_never_lists_does_not_win_by_calibration():
    scores = calibrated(np.array([-1.0, -np.inf]), np.array([[-1.0, -np.inf]] * 3))
    assert np.exp(scores).tolist() == [1, 0]


def test_decomposition_worked_out_on_paper():
    """Asked about all four, this judge says d. In pairs it takes the earlier letter, and a wins."""
    asked = []

    def judge(asks):
        asked.append([group for _, group in asks])
        return [group[-1] if len(group) > 2 else group[0] for _, group in asks]

    assert decompose(1, "abcd", 4, 0, judge) == ["d"]
    assert decompose(1, "abcd", 2, 0, judge) == ["a"]
    _, pairs, (shortlist,) = asked
    assert sorted(sum(pairs, ())) == list("abcd") and shortlist == tuple(sorted(pair[0] for pair in pairs))


@pytest.mark.parametrize(
    ("classes", "size", "prompts"), [(20, 4, 5 + 1), (62, 4, 16 + 4 + 1), (3, 2, 1 + 1), (5, 4, 2 + 1)]
)
def test_every_class_can_win_a_decomposition_of_any_size(classes, size, prompts):
    names, count = [f"c{number}" for number in range(classes)], []

    def judge(asks):
        count.extend(asks)
        return [names[number] if names[number] in group else group[0] for number, group in asks]

    assert decompose(classes, names, size, 1, judge) == names and len(count) == classes * prompts
    assert groups(names, size, 1) == groups(names, size, 1) and len({str(groups(names, size, s)) for s in range(9)}) > 1


def test_a_model_that_names_no_label_gives_no_prediction():
    assert decompose(1, "abcd", 2, 0, lambda asks: [""] * len(asks)) == [""]


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        (" politics guns\n", "g"),
        ("Politics.", "p"),
        (' "politics', "p"),
        ("politicsx", ""),
        ("on politics", ""),
        ("A", "A"),
    ],
)
def test_answers_are_matched_by_the_spellings_that_are_scored(answer, label):
    texts = spellings({"p": " politics", "g": " politics guns", "A": " A", "a": " a"})
    assert texts["p"] == [" politics", " Politics"] and texts["a"] == [" a"]
    assert match(answer, texts) == label and not first_words_differ(texts)


def test_a_first_token_serves_only_classes_that_start_with_different_words():
    assert first_words_differ(spellings({"n": " negative", "p": " positive"}))
    assert not first_words_differ(spellings({"0": " 0", "4": " 4"}))


def test_each_class_of_20news_can_win_with_the_real_tokenizer(real_model):
    """For a model that is sure of a label and then ends its line, each token on that path has probability 0.9."""
    template, tokens = shipped("20news"), PromptTokenizer(real_model("SmolLM2-135M-Instruct"), chat=False)
    texts = list(spellings({name: template.continuation(name) for name in template.classes}).values())
    tails = tokens.encode([text for forms in texts for text in forms])
    for number, forms in enumerate(texts):
        (meant,) = tokens.encode(forms[:1])
        raw = [
            sum(np.log(0.9 if tail[: n + 1] == meant[: n + 1] else 0.001) for n in range(len(tail))) for tail in tails
        ]
        assert summed(np.array(exclusive(raw, tails)), texts).argmax() == number


@pytest.fixture
def prompted(tiny_lm):
    def run(task, method, data="demo", users=2, **options):
        options = {method: {"model": tiny_lm, **options}}
        settings = {"users": users, "min_test_examples": 1, "keep_prompts": True, "no_cache": True}
        done = benchmarks.run(task, data=data, methods=[method], options=options, **settings)
        assert not done.failures
        return done

    return run


def test_calibration_is_scored_once_for_each_set_of_demonstrations(prompted, tweet_file, tiny_lm, monkeypatch):
    scored, score = [], LocalModel.score_with_states
    monkeypatch.setattr(LocalModel, "score_with_states", lambda self, asked: scored.extend(asked) or score(self, asked))
    rows = prompted("sent140", "calibrated", tweet_file, shots=2).predictions
    assert len(scored) == len(rows) + 2 * 3
    first = rows.iloc[0]
    start = first["prompt"].rpartition("Text: ")[0]
    assert list(first["other_prompts"]) == [f"{start}Text: {text}\nSentiment:" for text in ("N/A", "", "[MASK]")]
    by_prompt = {request.prompt: request for request in scored}
    *free, own = np.exp(
        LocalModel(tiny_lm, "cpu").score([by_prompt[p] for p in [*first["other_prompts"], first["prompt"]]])
    )
    ratio = own.reshape(2, 2).sum(axis=1) / np.mean(free, axis=0).reshape(2, 2).sum(axis=1)
    assert np.exp(first["label_scores"]) == pytest.approx(ratio / ratio.sum(), abs=1e-3)


def test_each_decomposed_prompt_lists_and_shows_only_its_group(prompted):
    descriptions = shipped("20news").classes
    row = prompted("20news", "decomposed", users=1, shots=1, demos="public", max_tokens=8).predictions.iloc[0]
    listed = []
    for prompt in [*row["other_prompts"], row["prompt"]]:
        listed.append(re.split(", or |, ", re.match(r"Is the topic (.*)\?", prompt)[1]))
        assert re.search("Topic: (.+)\n", prompt)[1] in listed[-1]
    assert sorted(name for group in listed[:5] for name in group) == sorted(descriptions.values())
    assert [len(set(group) & set(listed[5])) for group in listed[:5]] == [1] * 5
    assert descriptions[row["prediction"]] in listed[5]


def test_the_nearest_own_example_stands_last(prompted, tmp_path, real_model):
    texts = ["my cat purrs", "the kitten purrs", "taxes are due", "the tax is due"] * 4
    path = tweets.write(tmp_path / "a.csv", [(4 * (n % 2), "ann", f"{text} {n}") for n, text in enumerate(texts)])
    encoder = real_model("all-MiniLM-L6-v2")
    for prompt in prompted("sent140", "few-shot", path, shots=2, select="nearest", encoder=encoder).predictions[
        "prompt"
    ]:
        assert len({"tax" in text for text in re.findall("Text: (.*)", prompt)}) == 1


def test_a_users_template_and_public_demonstrations_are_what_the_model_sees(prompted, tmp_path):
    wording = 'instruction = "Mood?"\nexample = "<{text}> {label}"\nseparator = "|"\nclasses = {positive = "up"}\n'
    template = data.write(tmp_path / "a.toml", wording + 'demonstrations = [{text = "yay", label = "positive"}]')
    path = tweets.write(tmp_path / "a.csv", [(0, "ann", "{label} {0} %s")] * 2)
    for instruction, start in [(True, "Mood?|"), (False, "")]:
        run = prompted("sent140", "few-shot", path, template=template, demos="public", instruction=instruction)
        assert (
            run.predictions["prompt"][0] == start + "<yay> up|<{label} {0} %s>" and run.table["privacy"][0] == "local"
        )


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("reddit", {"calibrate": True}, "tasks with classes"),
        ("sent140", {"calibrate": True, "scoring": "generate"}, "needs labels' probabilities"),
        ("sent140", {"select": "nearest", "demos": "pooled"}, "needs demos=own"),
        ("sent140", {"template": "absent.toml"}, "Cannot read"),
        ("sent140", {"input_price": 1}, "for a served model"),
    ],
)
def test_options_that_make_no_sense_are_refused_early(task, options, cause):
    with pytest.raises(benchmarks.InputError, match=cause):
        benchmarks.run(task, data="demo", methods=["few-shot"], options={"few-shot": options})


@pytest.mark.page
def test_a_model_that_was_trained_on_the_task_is_marked(cli, tweet_file, real_model, tmp_path):
    real_model("flan-t5-small")
    arguments = ["--methods=zero-shot", "--set=zero-shot.model=google/flan-t5-small", "--users=2", "--out=out"]
    table = cli("run", "sent140", "--data", tweet_file, *arguments)[1]
    for text in (table, (tmp_path / "out/report.html").read_text()):
        assert "zero-shot (!)" in text and "was trained on Sentiment140" in text


@pytest.mark.parametrize("demos", ["own", "pooled"])
def test_balanced_demonstrations_have_labels_as_even_as_the_examples_allow(tmp_path, tiny_lm, demos):
    rows = [
        (4 if number % 4 and user != "user00" else 0, user, text)
        for number, (_, user, text) in enumerate(tweets.rows(6, 20))
    ]
    path = tweets.write(tmp_path / "a.csv", rows)
    options = {"few-shot": {"model": tiny_lm, "shots": 4, "select": "balanced", "demos": demos}}
    run = benchmarks.run("sent140", data=path, methods=["few-shot"], options=options, keep_prompts=True)
    federation = tweets.load(path)
    for number, (_, prompts) in enumerate(run.predictions.groupby("user")["prompt"]):
        own = federation.train([number]).labels
        negative = 2 if demos == "pooled" else max(min(2, own.count("negative")), 4 - own.count("positive"))
        shown = re.findall("Sentiment: (\\w+)", prompts.iloc[0])
        assert sorted(shown) == ["negative"] * negative + ["positive"] * (4 - negative)
