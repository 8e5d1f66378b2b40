"""Texts that a model's tokenizer cannot read, and labels that it cannot tell apart, in every method that has one."""

import csv
import string

import pytest
import transformers

import benchmarks
from benchmarks.config.settings import resolve
from benchmarks.runner import sharding
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import plan
from leaf_data.access import Access
from leaf_data.images import decode
from silo_core.context import Context
from tests.support import data, tiny_models

ENGLISH, GEORGIAN = ("a good day", "a bad day"), ("კარგი დღე", "ცუდი ამინდი")
BRIEF = {"rounds": 1, "curve_points": 1, "tune": False}


def with_latin_tokenizer(folder):
    """One that knows the small Latin letters, digits and punctuation, as an uncased English BERT's does."""
    known = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *known, *(f"##{one}" for one in known)]
    tokens += [*string.punctuation, "good", "bad", "day"]
    for file in folder.glob("tokenizer*"):
        file.unlink()
    transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    encoder = with_latin_tokenizer(tiny_models.encoder(tmp_path_factory.mktemp("encoder")))
    lm = with_latin_tokenizer(tiny_models.encoder_decoder(tmp_path_factory.mktemp("lm")))
    return {
        "similarity": {"model": encoder},
        "prototypes": {"model": encoder},
        "zero-shot": {"model": lm},
        "fedavg-frozen": {"model": encoder, **BRIEF},
        "fedavg": {"model": encoder, **BRIEF},
        "local-only": {"model": encoder, "frozen": False, "epochs": 1},
    }


def table(path, texts, labels=("good", "bad"), users=2):
    """Each user has two training and two test examples. `texts` gives a user's two texts."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [
            (f"u{user:02}", f"{texts(user)[number % 2]} {user}{number}", labels[number % 2], split)
            for user in range(users)
            for number, split in enumerate(["train", "train", "test", "test"])
        ]
        csv.writer(file).writerows([("user", "text", "label", "split"), *rows])
    return path


def warnings_of(path, options, **settings):
    """For each method, its warnings about what its model can read."""
    run = benchmarks.run(path, methods=list(options), options=options, **settings)
    assert not run.failures
    return {
        result["name"]: [warning for warning in result["warnings"] if "cannot" in warning or "vocabulary" in warning]
        for result in run.results["methods"]
    }


def test_every_method_says_how_many_inputs_it_cannot_read_also_from_the_cache(tmp_path, models, empty_cache):
    path = table(tmp_path / "a.csv", lambda user: GEORGIAN if user else ENGLISH)
    first, again = (warnings_of(path, models, out=out) for out in ("first", "again"))
    assert first == again and benchmarks.Run("again").results["methods"][0]["cached"]
    for (warning,) in first.values():
        assert "cannot read 2 of 4 test inputs" in warning and "set model to a multilingual one" in warning


def test_emoji_accents_and_a_rare_foreign_text_are_no_reason_to_warn(tmp_path, models):
    path = table(tmp_path / "a.csv", lambda user: ("Lovely😀 café ❤️", "BAD😡😡😡") if user else GEORGIAN, users=21)
    options = {name: models[name] for name in ("similarity", "zero-shot")}
    assert warnings_of(path, options, out="out") == {"similarity": [], "zero-shot": []}
    assert [result["details"]["unreadable_inputs"] for result in benchmarks.Run("out").results["methods"]] == [2, 2]


@pytest.mark.parametrize(
    ("descriptions", "cause"),
    [
        (("კარგი", "ცუდი"), "cannot tell the classes 'no', 'yes' apart"),
        (("Polish", "polish"), "cannot tell the classes 'no', 'yes' apart"),
        (("good", "ცუდი"), "cannot read some class descriptions ('no')"),
    ],
)
def test_classes_that_are_the_same_or_unknown_tokens_are_named(tmp_path, models, descriptions, cause):
    path = table(tmp_path / "a.csv", lambda user: ENGLISH, ("yes", "no"))
    classes = data.write(tmp_path / "classes.toml", 'no = "{1}"\nyes = "{0}"'.format(*descriptions))
    options = {name: models[name] for name in ("similarity", "prototypes", "zero-shot")}
    options["undescribed"] = {"method": "prototypes", "description_weight": 0, **models["prototypes"]}
    found = warnings_of(path, options, classes=classes)
    assert found.pop("undescribed") == []
    for (warning,) in found.values():
        assert cause in warning and "--classes" in warning


def test_an_instruction_and_the_encoder_of_nearness_are_checked_and_a_guard_hides_neither(tmp_path, models, tiny_guard):
    template = data.write(tmp_path / "wording.toml", 'instruction = "კარგია თუ ცუდი?"')
    options = models["zero-shot"] | {"template": template, "guard": "report", "guard_model": tiny_guard}
    options |= {"select": "nearest", "encoder": models["similarity"]["model"]}
    found = warnings_of(table(tmp_path / "a.csv", lambda user: GEORGIAN), {"few-shot": options})["few-shot"]
    assert [warning.partition(",")[0] for warning in found] == [
        "its model cannot read the instruction",
        "its model cannot read 4 of 4 test inputs",
        "its encoder cannot read 4 of 4 test inputs",
    ]


def test_an_unreadable_passage_counts_for_its_question(tmp_path, models):
    rows = [f"u{n % 2},what is {n}?,{GEORGIAN[0]} {n},{n}" for n in range(8)]
    path = data.write(tmp_path / "a.csv", "\n".join(["user,question,passage,answer", *rows]))
    options = {"zero-shot": models["zero-shot"] | {"answer_tokens": 1}, "fedavg": models["fedavg"]}
    for (warning,) in warnings_of(path, options, kind="answer", context_column="passage", test_fraction=0.5).values():
        assert "cannot read 4 of 4 test inputs" in warning


@pytest.mark.parametrize(("text", "warns"), [("a good day a bad day😀", False), ("ein guter Tag und ein Abend", True)])
def test_the_next_word_model_says_when_its_vocabulary_lacks_the_words(tmp_path, models, text, warns):
    path = table(tmp_path / "a.csv", lambda user: (text, text))
    options = {"fedavg": {"vocabulary": models["fedavg"]["model"], "hidden": 4, **BRIEF}}
    found = warnings_of(path, options, kind="next-word")["fedavg"]
    assert ["set vocabulary to a model for their language" in warning for warning in found] == ([True] if warns else [])


def test_clip_says_when_only_case_tells_two_descriptions_apart(tmp_path):
    (tmp_path / "clip").mkdir()
    clip = tiny_models.trained_clip(tmp_path / "clip", [decode(data.picture("red"))], ["red"])
    classes = data.write(tmp_path / "classes.toml", 'red = "the letter A"\ngreen = "the letter a"')
    found = warnings_of(data.picture_folder(tmp_path / "pictures", 2), {"similarity": {"model": clip}}, classes=classes)
    (warning,) = found["similarity"]
    assert "cannot tell the classes" in warning and "'red'" in warning and "'blue'" not in warning


@pytest.mark.parametrize(("method", "users", "count"), [("zero-shot", 4, 2), ("similarity", 21, 1)])
def test_shards_warn_as_one_process_does(tmp_path, models, method, users, count):
    """One user's texts are unreadable: that is much among four users, and among 21 only for that user's shard."""
    path = table(tmp_path / "a.csv", lambda user: ENGLISH if user else GEORGIAN, ("კარგი", "ცუდი"), users)
    settings = resolve(path, methods=[method], options={method: models[method]}, config=None, given={})
    planned, folder = plan(settings, None, offline=True, allow_remote=False), models[method]["model"]

    def run(scored):
        return Fitted(planned.methods[method], {str(folder): folder}).predict(
            Access(planned.sample.federation, scored), Context()
        )

    whole, merged = (
        run(planned.sample.users),
        sharding.merged([run(planned.sample.users[:2]), run(planned.sample.users[2:])]),
    )
    assert merged.warnings == whole.warnings and merged.details == whole.details
    assert sum("cannot" in warning for warning in merged.warnings) == count
